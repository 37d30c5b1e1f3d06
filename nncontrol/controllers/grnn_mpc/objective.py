"""The cost of a plan, and its Gauss–Newton step.

The cost is a sum over *quantities*: each predicted output, and then each move from one block's input to the
next. A table has a column for each, with its weight, target and soft limits. A plan is a row of blocks' inputs.
"""

import numpy as np

from nncontrol.controllers.grnn_mpc import layout as at
from nncontrol.controllers.grnn_mpc.algebra import gram, in_fours, solve_in_box
from nncontrol.controllers.grnn_mpc.layout import INTERNAL, vector, zeros
from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel
from nncontrol.networks.grnn.vectors import FUSED

WEIGHT, TARGET, LOW, HIGH, STIFFNESS, GOAL_ROWS = range(6)
LIMIT_ROUNDS = 6


@kernel(**INTERNAL)
def cost_of(goals: Array, values: Array) -> float:
    cost = 0.0
    for c in range(values.size):
        excess = max(goals[LOW, c] - values[c], values[c] - goals[HIGH, c], 0.0)
        cost += goals[WEIGHT, c] * (values[c] - goals[TARGET, c]) ** 2 + goals[STIFFNESS, c] * excess**2
    return cost


@kernel(fastmath=FUSED, **INTERNAL)
def sensitivities(params: Array, slopes: Array, edges: Array) -> Array:
    """∂quantity/∂plan, with a row for each entry of the plan."""
    p, measured, m = int(params[at.OUTPUTS]), int(params[at.MEASURED]), int(params[at.INPUTS])
    order, taps = int(params[at.ORDER]), int(params[at.TAPS])
    horizon, size, first_tap = int(edges[-1]), (edges.size - 1) * m, measured * (order + 1)
    result, dz, changes = zeros(size, horizon * p + size), zeros(first_tap, size), zeros(measured, size)
    blocks, block = vector(horizon), 0
    for k in range(horizon):
        block += k >= edges[block + 1]
        blocks[k], begun = block, (block + 1) * m
        for i in range(measured):
            row = k * measured + i
            for v in range(begun):
                changes[i, v] = 0.0
            for s in range(first_tap):
                slope = slopes[row, s]
                if slope:
                    for v in range(begun):
                        changes[i, v] += slope * dz[s, v]
            for j in range(m):
                for lag in range(min(taps, k + 1)):
                    changes[i, int(blocks[k - lag]) * m + j] += slopes[row, first_tap + j * taps + lag]
        for i in range(measured):
            level = i * (order + 1)
            for v in range(begun):
                dz[level + order, v] = dz[level, v]
                dz[level, v] += changes[i, v]
            for s in range(level + 1, level + order):
                for v in range(begun):
                    dz[s, v], changes[i, v] = changes[i, v], changes[i, v] - dz[s, v]
            if i < p:
                for v in range(begun):
                    result[v, k * p + i] = dz[level, v]
    for v in range(size):
        result[v, horizon * p + v] = 1.0
        if v >= m:
            result[v - m, horizon * p + v] = -1.0
    return result


@kernel(fastmath=FUSED, **INTERNAL)
def best_step(goals: Array, values: Array, jacobian: Array, low: Array, high: Array, step: Array) -> float:
    """Write the step, between ``low`` and ``high``, that is best for the linearised plan. Returns its cost."""
    size, count = jacobian.shape
    rows, work = zeros(in_fours(size + 1), count), zeros(3, count)
    scales, sides, expected = work[0], work[1], work[2]
    for c in range(count):
        expected[c] = values[c]
    for turn in range(LIMIT_ROUNDS):
        # A soft limit that the last round broke pulls its quantity from now on.
        changed = turn == 0
        for c in range(count):
            if not sides[c] and not goals[LOW, c] <= expected[c] <= goals[HIGH, c]:
                sides[c], changed = LOW if expected[c] < goals[LOW, c] else HIGH, True
        if not changed:
            break
        for c in range(count):
            weight, pull = goals[WEIGHT, c], goals[WEIGHT, c] * (goals[TARGET, c] - values[c])
            if sides[c]:
                weight += goals[STIFFNESS, c]
                pull += goals[STIFFNESS, c] * (goals[int(sides[c]), c] - values[c])
            scales[c] = np.sqrt(weight)
            rows[size, c], expected[c] = pull / scales[c], values[c]
        for v in range(size):
            for c in range(count):
                rows[v, c] = scales[c] * jacobian[v, c]
        solve_in_box(gram(rows, count), low, high, step)
        for v in range(size):
            for c in range(count):
                expected[c] += step[v] * jacobian[v, c]
    return cost_of(goals, expected)
