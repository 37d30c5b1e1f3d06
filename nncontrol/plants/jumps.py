"""Jumps in a differential equation's slope, placed exactly with the help of its graph.

A jump in time, such as a pulse's edge, ends a piece of the sample. A jump in the state, such as dry friction's at rest,
may hold the state from both sides. The slope is then Filippov's: the mix of those on its two sides that runs along it.
"""

import numpy as np

from nncontrol.core.algebra import all_finite, copy, dot, factor_lu, solve_lu
from nncontrol.core.arrays import Array
from nncontrol.core.jit import INTERNAL, kernel
from nncontrol.core.pointers import bound_array
from nncontrol.core.views import view
from nncontrol.plants.ode import SHORTEST, Equation, Work
from nncontrol.plants.tracing.checked import Function, evaluate

# As shares of the state's size: how near a jump counts as on it, and how far to each side its slopes are taken.
NEAR, BESIDE = 1e-6, 1e-11


@kernel(no_cfunc_wrapper=True)
def when_pulsed(handle: int, parameters: Array, u: Array, work: Array, x: Array, t: float, span: float) -> None:
    """Find by bisection the last time at which the equation's phases are those at ``t``, and the first after that."""
    f, w = view(Function, bound_array(handle)), view(Work, work)
    now, then = np.empty(f.phase_count), np.empty(f.phase_count)
    f.phases(parameters, t, x, u, now)
    low, high, trial = t, t + span, t + span
    while True:
        f.phases(parameters, trial, x, u, then)
        changed = False
        for i in range(now.size):
            changed |= now[i] < then[i] or then[i] < now[i]
        low, high = (low, trial) if changed else (trial, high)
        trial = (low + high) / 2
        if high - low <= SHORTEST * span or not low < trial < high:
            break
    w.smooth_until, w.next_piece = low - (0 if low == high else 1e-15 * abs(low)), high  # stages must not round up


@kernel(no_cfunc_wrapper=True)
def when_sliding(handle: int, parameters: Array, u: Array, work: Array, x: Array, t: float, span: float) -> None:
    f, w = view(Function, bound_array(handle)), view(Work, work)
    table = np.empty(f.surface_count * (x.size + 2))
    f.surfaces(parameters, t, x, u, table)
    surfaces = table.reshape(f.surface_count, x.size + 2)
    count = _gather_near(surfaces, w.scale)
    while count:
        loose = _slide(Equation(f, parameters, u), w, x, t, surfaces[:count])
        if loose < 0:
            break
        count -= 1
        copy(surfaces[count], surfaces[loose])
    w.is_held = count > 0
    if not w.is_held:
        evaluate(f, parameters, t, x, u, w.slid)


@kernel(allocates=False, **INTERNAL)
def _gather_near(surfaces: Array, scale: Array) -> int:
    """Move the different surfaces that are near to the top, and count them.

    Each row is g, ∂g/∂x and ∂g/∂t. It is rescaled so that g is a distance, with each state in units of its size.
    """
    count = 0
    for row in surfaces:
        for j in range(scale.size):
            row[1 + j] *= scale[j]
        normal = row[1:-1]
        length = np.sqrt(dot(normal, normal))
        for j in range(row.size):
            row[j] /= length
        is_new = abs(row[0]) < NEAR
        for earlier in surfaces[:count]:
            is_new &= abs(dot(normal, earlier[1:])) < 1 - 1e-9
        if is_new:
            copy(row, surfaces[count])
            count += 1
    return count


@kernel(**INTERNAL)
def _slide(e: Equation, w: Work, x: Array, t: float, surfaces: Array) -> int:
    """Write the slope that keeps the state on all these surfaces, and return −1. Or return one that lets it go."""
    k, n = len(surfaces), x.size
    across = _crossings(surfaces, w.scale)
    base, point, jumps = np.empty(n), np.empty(n), np.empty((k, n))
    for j in range(n):
        base[j] = x[j]
        for i in range(k):
            base[j] -= (surfaces[i, 0] + BESIDE) * across[i, j]
    evaluate(e.f, e.parameters, t, base, e.u, w.slid)
    for i in range(k):
        for j in range(n):
            point[j] = base[j] + 2 * BESIDE * across[i, j]
        evaluate(e.f, e.parameters, t, point, e.u, jumps[i])
        for j in range(n):
            jumps[i, j] -= w.slid[j]

    # The share of each jump that makes dg/dt = −g / span, so that the state also settles onto the surface.
    effects, shares, pivots = np.empty((k, k)), np.empty(k), np.empty(k)
    for i in range(k):
        shares[i] = -surfaces[i, 0] / w.span - surfaces[i, -1] - _approach(surfaces[i], w.slid, w.scale)
        for other in range(k):
            effects[i, other] = _approach(surfaces[i], jumps[other], w.scale)
        if not effects[i, i] < 0:
            return i
    factor_lu(effects, pivots)
    solve_lu(effects, pivots, shares)
    loosest = 0
    for i in range(k):
        loosest = i if abs(shares[i] - 0.5) > abs(shares[loosest] - 0.5) else loosest
    if not (all_finite(shares) and 0 <= shares[loosest] <= 1):
        return loosest
    for i in range(k):
        for j in range(n):
            w.slid[j] += shares[i] * jumps[i, j]
    return -1


@kernel(allocates=False, **INTERNAL)
def _approach(surface: Array, slope: Array, scale: Array) -> float:
    """dg/dt under this slope of the state."""
    total = 0.0
    for j in range(scale.size):
        total += surface[1 + j] * slope[j] / scale[j]
    return total


@kernel(**INTERNAL)
def _crossings(surfaces: Array, scale: Array) -> Array:
    """For each surface, the least move of the state that changes its g by 1, and no other's."""
    k = len(surfaces)
    products, pivots, column, across = np.empty((k, k)), np.empty(k), np.empty(k), np.empty((k, scale.size))
    for i in range(k):
        for other in range(k):
            products[i, other] = dot(surfaces[i, 1:-1], surfaces[other, 1:])
    factor_lu(products, pivots)
    for j in range(scale.size):
        for i in range(k):
            column[i] = surfaces[i, 1 + j] * scale[j]
        solve_lu(products, pivots, column)
        for i in range(k):
            across[i, j] = column[i]
    return across
