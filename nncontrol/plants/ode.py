"""One sample of a user's differential equation, compiled or not, with errors counted against each state's size.

Steps are explicit, unless the equation is stiff. Where the state sticks to a jump in the slope, as under dry friction,
no step is short enough. It then slides along the jump, as ``jumps.py`` has it, or as a last resort takes fixed steps.
Nothing is remembered between samples, so any can be replayed. Most samples need only one explicit step, so the other
kinds are compiled when they are first called for, and are called by address.
"""

from typing import NamedTuple

import numpy as np
from scipy.integrate import DOP853

from nncontrol.core.algebra import all_finite, copy, dot, factor_lu, solve_lu
from nncontrol.core.arrays import Array
from nncontrol.core.jit import FUSED, INTERNAL, ZERO, kernel
from nncontrol.core.pointers import bound_array
from nncontrol.core.views import Layout, Matrix, Vector, flat, view
from nncontrol.plants.tracing.checked import Function, evaluate

TOLERANCE, MOST_STEPS = 1e-9, 100_000
STIFF = 100.0  # the fastest rate times the time to go, above which implicit steps are cheaper
SHORTEST = 1e-13  # of the interval: such a step is taken even if a jump in the slope spoils it
WINDOW, CRAWL = 200, 1e-4  # the state is stuck if none of so many steps covers this share of the interval
COLUMNS = 9  # of the extrapolation
GAMMA = 1 + 0.5**0.5

inner = kernel(allocates=False, forceinline=False, **INTERNAL)
inlined = kernel(allocates=False, forceinline=True, **INTERNAL)
fused = kernel(allocates=False, forceinline=True, fastmath=FUSED, **INTERNAL)


class Rule(NamedTuple):
    """A Runge–Kutta tableau, with the weights ``E`` that give its error."""

    A: Array
    B: Array
    C: Array
    E: Array


# Cash and Karp's rule of order five. Dormand and Prince's takes a slope more, which is of no use under the next input.
_A = np.array([
    [0, 0, 0, 0, 0],
    [1 / 5, 0, 0, 0, 0],
    [3 / 40, 9 / 40, 0, 0, 0],
    [3 / 10, -9 / 10, 6 / 5, 0, 0],
    [-11 / 54, 5 / 2, -70 / 27, 35 / 27, 0],
    [1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096],
])  # fmt: skip
_B = np.array([37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771])
FIFTH = Rule(_A, _B, _A.sum(axis=1), _B - [2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4])
# Dormand and Prince's rule of order eight is held to its error of order five, since the usual, smaller estimate lets
# one kink in fifty pass for smooth.
EIGHTH = Rule(*(np.array(getattr(DOP853, name)) for name in ("A", "B", "C", "E5")))


class Equation(NamedTuple):
    """dx/dt = f(t, x, u), with the input held."""

    f: Function
    parameters: Array
    u: Array


class Work(Layout):
    """Room to integrate in."""

    slopes: Matrix  # row 0 is the slope at the step's start
    ends: Matrix
    end_slopes: Matrix
    start_defects: Matrix
    J: Matrix  # the Jacobian, in units of ``scale``
    factors: Matrix
    pivots: Vector
    scale: Vector  # what each state's error is compared with
    limit: Vector  # a trial beyond this comes of an unstable step, and the user's code is spared it
    new: Vector
    trial: Vector
    slid: Vector
    tolerance: float
    most_steps: int
    error: float = 0.0  # of the last step, over the tolerance
    growth: float = 1.0  # the factor for the next step
    span: float = 0.0
    sliding: bool = False  # whether slopes come from ``when_sliding``, which leaves them in ``slid``
    is_held: bool = False  # whether the last of those runs along a jump
    smooth_until: float = 0.0  # from ``when_pulsed``
    next_piece: float = 0.0


def blank_work(n: int, tolerance: float = TOLERANCE, most_steps: int = MOST_STEPS) -> Work:
    tables = (np.zeros((rows, n)) for rows in (len(EIGHTH.C), COLUMNS, COLUMNS, COLUMNS, n, n))
    return Work(*tables, *np.zeros((6, n)), tolerance, most_steps)  # type: ignore[call-arg, arg-type]


@kernel(inline="always")
def integrate(e: Equation, w: Work, x: Array, start: float, span: float) -> bool:
    """Move ``x`` on by ``span``, given its slope in ``w``. Returns False if the solution escapes."""
    w.span, w.sliding = span, False
    _set_scale(e, w, x, span)
    if e.f.trusted and _whole_step(e, w, x, start, span) <= w.tolerance:  # as in most samples
        copy(w.new, x)
        return True
    e.f.when_rough(e.parameters, e.u, flat(w), x, start, span)
    return not w.error


@kernel(allocates=False)
def when_rough(handle: int, parameters: Array, u: Array, work: Array, x: Array, t: float, span: float) -> None:
    w = view(Work, work)
    w.error = not _in_steps(Equation(view(Function, bound_array(handle)), parameters, u), w, x, t, span)


@kernel(inline="always")
def _in_steps(e: Equation, w: Work, x: Array, start: float, span: float) -> bool:
    """Steps whose length follows their error."""
    done, h, longest, rate, rated, may_stick = 0.0, span, 0.0, 0.0, -WINDOW, True
    if e.f.may_jump:  # a state that is stuck already need not find its jump again, in ever shorter steps
        e.f.when_sliding(e.parameters, e.u, flat(w), x, start, span)
        w.sliding = w.is_held
        if w.is_held:
            copy(w.slid, w.slopes[0])
    if (w.sliding or not e.f.trusted) and _guarded_step(e, w, x, start, span, FIFTH) <= w.tolerance:
        copy(w.new, x)
        return True
    for step in range(1, w.most_steps):
        t, left = start + done, span - done
        h = left / np.ceil(left / h)
        stiff = _is_stiff(rate, left, h)
        if stiff:
            e.f.when_stiff(e.parameters, e.u, flat(w), x, t, h)
        error, growth = (w.error, w.growth) if stiff else _explicit_step(e, w, x, t, h)
        if error <= 1 or (h < SHORTEST * span and error < 1e4):
            copy(w.new, x)
            if h == left:
                return True
            done, longest = done + h, max(longest, h)
            if not _slope(e, w, t + h, x, w.slopes[0]):
                return False
            _set_scale(e, w, x, span)
            if stiff or _is_stiff(rate, left, h * growth):
                rate = _fastest_rate(e, w, x, t + h)
        elif h < SHORTEST * span:
            break
        elif not stiff and step >= rated + 8 and growth * h < left / 4:
            rate, rated = _fastest_rate(e, w, x, t), step
            growth = 1.0 if _is_stiff(rate, left, h) else growth
        h = max(h * growth, SHORTEST * span / 2)
        if h < CRAWL * span and e.f.may_jump and not w.sliding:
            w.sliding = True
            _slope(e, w, start + done, x, w.slopes[0])
        if step % WINDOW == 0:
            # Steps are as short in a violent transient, but there the equation's own rates explain them.
            if may_stick and longest < CRAWL * span and longest * _fastest_rate(e, w, x, start + done) < 0.01:
                if _gets_through(e, w, x, start + done, span - done):
                    return True
                may_stick, rate = False, 0.0
                _slope(e, w, start + done, x, w.slopes[0])
            longest = 0.0
    return may_stick and _gets_through(e, w, x, start + done, span - done)


@kernel(allocates=False)
def when_stiff(handle: int, parameters: Array, u: Array, work: Array, x: Array, t: float, h: float) -> None:
    w = view(Work, work)
    w.error, w.growth = _implicit_step(Equation(view(Function, bound_array(handle)), parameters, u), w, x, t, h)


@kernel(allocates=False)
def when_stuck(handle: int, parameters: Array, u: Array, work: Array, x: Array, t: float, span: float) -> None:
    w = view(Work, work)
    w.error = not _in_fixed_steps(Equation(view(Function, bound_array(handle)), parameters, u), w, x, t, span)


@inner
def _gets_through(e: Equation, w: Work, x: Array, t: float, span: float) -> bool:
    w.sliding = False
    e.f.when_stuck(e.parameters, e.u, flat(w), x, t, span)
    return not w.error


@inner
def _is_stiff(rate: float, left: float, h: float) -> bool:
    return rate * left > STIFF and rate * h > 2


@inlined
def _slope(e: Equation, w: Work, t: float, x: Array, slope: Array) -> bool:
    limit = w.limit
    for i in range(x.size):
        if not abs(x[i]) <= limit[i]:
            return False
    if not w.sliding:
        return evaluate(e.f, e.parameters, t, x, e.u, slope)
    e.f.when_sliding(e.parameters, e.u, flat(w), x, t, w.span)
    copy(w.slid, slope)
    return all_finite(slope)


@inlined
def _set_scale(e: Equation, w: Work, x: Array, span: float) -> None:
    sizes, used = e.f.sizes, 1e-5  # a run may use only a small part of the plant's range
    for i in range(x.size):
        used = max(used, abs(x[i]) / sizes[i])
    for i in range(x.size):
        w.scale[i] = max(abs(x[i]), 0.1 * min(used, 1.0) * sizes[i])
        w.limit[i] = 1e3 * (abs(x[i]) + sizes[i]) + 1e-9 * span * abs(w.slopes[0, i])


@fused
def _form_trial(w: Work, x: Array, h: float, rule: Rule, stage: int) -> None:
    k, trial = w.slopes, w.trial
    for i in range(x.size):
        total = 0.0
        for j in range(stage):
            total += rule.A[stage, j] * k[j, i]
        trial[i] = x[i] + h * total


@fused
def _stage(e: Equation, w: Work, x: Array, t: float, h: float, stage: int) -> None:
    _form_trial(w, x, h, FIFTH, stage)
    e.f.compiled(e.parameters, t + FIFTH.C[stage] * h, w.trial, e.u, w.slopes[stage])


@fused
def _conclude(w: Work, x: Array, h: float, rule: Rule) -> float:
    """Form the new state from the stages. Returns its error."""
    k, new, scale, largest = w.slopes, w.new, w.scale, 0.0
    for i in range(x.size):
        total = error = 0.0
        for j in range(len(rule.C)):
            total, error = total + rule.B[j] * k[j, i], error + rule.E[j] * k[j, i]
        new[i] = x[i] + h * total
        largest = max(largest, h * abs(error) / max(scale[i], abs(new[i]))) if abs(new[i]) < np.inf else np.inf
    return largest


@kernel(inline="always")
def _whole_step(e: Equation, w: Work, x: Array, t: float, h: float) -> float:
    """One step of order five on a program, which cannot raise or hang. Written out, the stages' sums are unrolled."""
    _stage(e, w, x, t, h, ZERO + 1)
    _stage(e, w, x, t, h, ZERO + 2)
    _stage(e, w, x, t, h, ZERO + 3)
    _stage(e, w, x, t, h, ZERO + 4)
    _stage(e, w, x, t, h, ZERO + 5)
    return _conclude(w, x, h, FIFTH)


@fused
def _guarded_step(e: Equation, w: Work, x: Array, t: float, h: float, rule: Rule) -> float:
    for stage in range(1, len(rule.C)):
        _form_trial(w, x, h, rule, stage)
        if not _slope(e, w, t + rule.C[stage] * h, w.trial, w.slopes[stage]):
            return np.inf
    return _conclude(w, x, h, rule)


@kernel(inline="always")
def _explicit_step(e: Equation, w: Work, x: Array, t: float, h: float) -> tuple[float, float]:
    """Returns the error over the tolerance, and the factor for the next step."""
    error = _guarded_step(e, w, x, t, h, EIGHTH) / w.tolerance
    return error, min(max(0.9 / error ** (1 / 6), 0.1), 6.0)


@inner
def _fastest_rate(e: Equation, w: Work, x: Array, t: float) -> float:
    """Find the Jacobian, and estimate its spectral radius. Of two differences the smaller is kept, to omit a jump."""
    here, near, far, trial, scale, J, nudge = w.slopes[0], w.slopes[1], w.slopes[2], w.trial, w.scale, w.J, 1e-7
    for j in range(x.size):
        copy(x, trial)
        trial[j] += nudge * scale[j]
        finite = _slope(e, w, t, trial, near)
        trial[j] += nudge * scale[j]
        finite &= _slope(e, w, t, trial, far)
        for i in range(x.size):
            first, second = near[i] - here[i], far[i] - near[i]
            J[i, j] = (second if abs(first) > 2 * abs(second) else first) / (nudge * scale[i]) if finite else 0.0
        w.new[j] = np.cos(1.0 + 2 * j)
    rate, direction = 1.0, w.new
    for power in range(8):
        for i in range(x.size):
            far[i] = dot(J[i], direction)
        length = np.sqrt(dot(far, far))
        if not 0 < length < np.inf:
            return 0.0
        for i in range(x.size):
            direction[i] = far[i] / length
        rate *= length**0.25 if power >= 4 else 1.0
    return rate


@inner
def _factor(w: Work, h: float) -> bool:
    """Factor I − h J. Returns False if a growing mode is too fast for h, since an implicit step would damp it."""
    J, factors = w.J, w.factors
    for i in range(len(J)):
        for j in range(len(J)):
            factors[i, j] = (i == j) - h * J[i, j]
    return factor_lu(factors, w.pivots) > 0


@inner
def _damp(w: Work, slope: Array) -> None:
    """slope ← (I − h J)⁻¹ slope, for the h that was last factored."""
    scale = w.scale
    for i in range(slope.size):
        slope[i] /= scale[i]
    solve_lu(w.factors, w.pivots, slope)
    for i in range(slope.size):
        slope[i] *= scale[i]


@inner
def _extrapolate(table: Array, column: int, latest: Array) -> None:
    """Add a result to Neville's scheme, which leaves the best estimate in row 0 and the next best in row 1."""
    copy(latest, table[column])
    for row in range(column - 1, -1, -1):
        for i in range(latest.size):
            table[row, i] = table[row + 1, i] + (row + 2) / (column - row) * (table[row + 1, i] - table[row, i])


@inner
def _size(w: Work, error: Array) -> float:
    largest = 0.0
    for i in range(error.size):
        largest = max(largest, abs(error[i]) / max(w.scale[i], abs(w.new[i])))
    return largest


@inner
def _implicit_step(e: Equation, w: Work, x: Array, t: float, h: float) -> tuple[float, float]:
    """The linearly implicit Euler rule in 2, 3, 4, … parts, extrapolated to parts of no length."""
    slope, expected, defect, new, error = w.slopes[1], w.slopes[2], w.slopes[3], w.new, np.inf
    for column in range(COLUMNS):
        parts = column + 2
        if not _factor(w, h / parts):
            return np.inf, 0.1
        copy(x, new)
        copy(w.slopes[0], expected)
        for part in range(parts):
            if not _slope(e, w, t + (part + 1) * h / parts, new, slope):
                return np.inf, 0.1
            for i in range(x.size if part < 2 else 0):
                defect[i] = slope[i] - expected[i] + (defect[i] if part else 0.0)
            if part == parts - 1:
                _extrapolate(w.end_slopes, column, expected)
            _damp(w, slope)
            for i in range(x.size):
                new[i], expected[i] = new[i] + h / parts * slope[i], slope[i]
        _extrapolate(w.start_defects, column, defect)
        _extrapolate(w.ends, column, new)
        copy(w.ends[0], new)
        if not all_finite(new):
            return np.inf, 0.1
        for i in range(x.size):
            slope[i] = new[i] - w.ends[1, i]
        before, error = error, _size(w, slope) / w.tolerance if column else np.inf
        if error <= 1:
            # A jump within the first or last part fools every column alike, but leaves a defect in the slope there.
            if not _slope(e, w, t + h, new, slope):
                return np.inf, 0.1
            for i in range(x.size):
                slope[i] -= w.end_slopes[0, i]
            copy(w.start_defects[0], defect)
            for _ in range(parts):  # what dies away within the step does not count
                _damp(w, slope)
                _damp(w, defect)
            error = max(error, h / parts * max(_size(w, slope), _size(w, defect)) / (30 * w.tolerance))
            if error <= 1:
                return error, 6.0 if column < 4 else 2.5 if column < COLUMNS - 2 else 1.3
        if column > 1 and error * min(error / before, 1.0) ** float(COLUMNS - 1 - column) > 100:
            break  # at this pace the remaining columns will not do
    return error, 0.1 if error > 1e4 else 0.3


@inner
def _in_fixed_steps(e: Equation, w: Work, x: Array, t: float, span: float) -> bool:
    """Take ever more steps until two results agree, which shows that they are stable."""
    coarse, fine, reach = w.ends[0], w.ends[1], 0.0
    for i in range(x.size):
        w.limit[i] = np.inf
    for count in (32, 512, 4096, 32768):
        coarse_reach, reach = reach, _rosenbrock(e, w, x, fine, t, span, count)
        agree = count > 32 and all_finite(fine)
        for i in range(x.size):
            agree &= abs(fine[i] - coarse[i]) <= 0.05 * min(reach, coarse_reach) * e.f.sizes[i]
        copy(fine, x if agree else coarse)
        if agree:
            return True
    return False


@inner
def _rosenbrock(e: Equation, w: Work, start: Array, x: Array, t: float, span: float, count: int) -> float:
    """Heun's rule, damped where the equation is stiff. Returns how far the slopes could take the state, in sizes."""
    h, first, second, trial, reach, stiff = span / count, w.slopes[0], w.slopes[1], w.trial, 0.0, False
    copy(start, x)
    for k in range(count):
        finite = _slope(e, w, t + k * h, x, first)
        if finite and k % 64 == 0:
            stiff = _fastest_rate(e, w, x, t + k * h) * h > 1 and _factor(w, GAMMA * h)
        if stiff:
            _damp(w, first)
        for i in range(x.size):
            trial[i] = x[i] + h * first[i]
        if not (finite and _slope(e, w, t + (k + 1) * h, trial, second)):
            x[0] = np.nan
            break
        for i in range(x.size):
            second[i] -= 2 * first[i]
        if stiff:
            _damp(w, second)
        for i in range(x.size):
            x[i] += h * (1.5 * first[i] + 0.5 * second[i])
            reach = max(reach, (abs(start[i]) + span * max(abs(first[i]), abs(second[i]))) / e.f.sizes[i])
    return reach
