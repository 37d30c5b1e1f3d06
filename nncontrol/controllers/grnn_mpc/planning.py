"""Planning the inputs: a few Gauss–Newton steps on the learned model, from the last step's plan."""

import numpy as np

from nncontrol.controllers.grnn_mpc import layout as at
from nncontrol.controllers.grnn_mpc.algebra import copy
from nncontrol.controllers.grnn_mpc.fitting import filter_of
from nncontrol.controllers.grnn_mpc.horizon import block_edges, choose_horizon, early_gain
from nncontrol.controllers.grnn_mpc.layout import INTERNAL, table, vector, zeros
from nncontrol.controllers.grnn_mpc.network import new_activations, new_moments, read_regressors, roll_out, shift
from nncontrol.controllers.grnn_mpc.noise import forecast, polynomial
from nncontrol.controllers.grnn_mpc.objective import (
    GOAL_ROWS,
    HIGH,
    LOW,
    STIFFNESS,
    TARGET,
    WEIGHT,
    best_step,
    cost_of,
    sensitivities,
)
from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel

MOST_STEPS, MOST_HALVINGS = 3, 4
SMALL_STEP = 0.01  # a step below this is taken without a trial
OUTPUT_STIFFNESS, RATE_STIFFNESS = 1e3, 1e3
# The move penalty is a sum of these, times: 1 + gain², gain² × misfit, the noise's variance, and the last plan's
# tracking cost. The last keeps the input from thrashing for a sliver of an error that is mostly unavoidable.
LEAST_PENALTY, MISFIT_PENALTY, NOISE_PENALTY, COST_PENALTY = 1e-4, 0.1, 30.0, 0.02
# Inputs may go this share of the range that was tried beyond it; the second part only if the model fits.
LEAST_REACH, EARNED_REACH = 0.05, 0.5


@kernel(**INTERNAL)
def draw(state: Array) -> float:
    """The next number in (0, 1) of Park and Miller's generator, which is exact in floats."""
    state[at.RANDOM] = state[at.RANDOM] * 48271 % 2147483647
    return state[at.RANDOM] / 2147483647


@kernel(inline="always")
def aim(sensors: Array, reference: float, i: int) -> float:
    """Output ``i``'s reference, scaled, and kept within its limits."""
    scaled = (reference - sensors[at.MIDDLE, i]) / sensors[at.HALF_SPAN, i]
    return min(max(scaled, sensors[at.LOWEST, i]), sensors[at.HIGHEST, i])


@kernel(**INTERNAL)
def _predict(params: Array, state: Array, z: Array, inputs: Array, drift: Array, outputs: Array, slopes: Array) -> None:
    terms, centres = table(params, params, at.TERMS), table(params, state, at.CENTRES)
    roll_out(
        params, terms, centres, table(params, state, at.INVERSE_WIDTHS), table(params, state, at.WEIGHTS),
        new_activations(centres), new_moments(terms), z, inputs, drift, outputs, slopes,
    )  # fmt: skip


@kernel(**INTERNAL)
def _skip_dead_time(params: Array, state: Array, slopes: Array) -> tuple[Array, Array, Array]:
    """The regressors, inputs and drift from the first step that a new input can change.

    ``slopes`` gets those along the last step's plan.
    """
    record, row, delay = table(params, state, at.RECORD), int(state[at.ROWS]) - 1, int(state[at.DELAY])
    measured, m, plan = int(params[at.MEASURED]), int(params[at.INPUTS]), table(params, state, at.PLAN)
    past, first = delay + int(params[at.TAPS]) - 1, row - int(record[row, at.AGE])
    z, inputs, drift = vector(slopes.shape[1]), zeros(past + len(plan), m), zeros(delay + len(plan), measured)
    read_regressors(params, record, row, delay, z)
    for i in range(measured):
        shift(params, z, i, record[row, at.SIGNALS + i] - record[max(row - 1, first), at.SIGNALS + i])
        c = polynomial(table(params, state, at.POLES)[i])
        forecast(c, filter_of(params, state, i), table(params, state, at.WEIGHTS)[i], drift, i)
        table(params, state, at.ERRORS)[at.OFFSET, i] = drift[-1, i]
    for j in range(m):
        for k in range(past):
            inputs[k, j] = record[max(row - past + 1 + k, first), at.SIGNALS + measured + j]
        for k in range(len(plan)):
            inputs[past + k, j] = plan[k, j]
    if delay:
        _predict(params, state, z, inputs, drift, zeros(delay, measured), slopes)
    _predict(params, state, z.copy(), inputs[delay:], drift[delay:], zeros(len(plan), measured), slopes)
    return z, inputs[delay:], drift[delay:]


@kernel(**INTERNAL)
def _misfit(params: Array, state: Array) -> float:
    """The share of the plant's recent motion that the model has missed."""
    errors, misfit = table(params, state, at.ERRORS), 0.0
    for i in range(errors.shape[1]):
        misfit = max(misfit, errors[at.USUAL, i] / (errors[at.ACTIVITY, i] + 1e-12))
    return min(misfit, 1.0)


@kernel(**INTERNAL)
def _set_goals(params: Array, state: Array, r: Array, edges: Array, gains: Array) -> Array:
    sensors, actuators = table(params, params, at.SENSORS), table(params, params, at.ACTUATORS)
    errors = table(params, state, at.ERRORS)
    p, m, horizon, delay = r.shape[1], gains.size, int(edges[-1]), int(state[at.DELAY])
    goals = zeros(GOAL_ROWS, horizon * p + (edges.size - 1) * m)
    for k in range(horizon):
        for i in range(p):
            c, low, high = k * p + i, sensors[at.LOWEST, i], sensors[at.HIGHEST, i]
            goals[WEIGHT, c], goals[TARGET, c] = 1.0, aim(sensors, r[delay + 1 + k, i], i)
            goals[LOW, c], goals[HIGH, c], goals[STIFFNESS, c] = low, high, OUTPUT_STIFFNESS

    misfit, noise = _misfit(params, state), 0.0
    for i in range(errors.shape[1]):
        noise = max(noise, min(errors[at.USUAL, i], errors[at.FITTED, i]))
    shared = LEAST_PENALTY + min(NOISE_PENALTY * noise, 1.0) + COST_PENALTY * min(state[at.EXPECTED_COST], 3.0)
    for j in range(m):
        weight = shared + gains[j] ** 2 * (LEAST_PENALTY + MISFIT_PENALTY * misfit)
        for block in range(edges.size - 1):
            # A move between long blocks stands for a ramp.
            c, length = horizon * p + block * m + j, (edges[block + 1] - edges[block - 1]) / 2 if block else 1.0
            goals[WEIGHT, c] = params[at.MOVE_PENALTY] * weight / length
            goals[HIGH, c] = actuators[at.RATE_LIMIT, j] * length
            goals[LOW, c], goals[STIFFNESS, c] = -goals[HIGH, c], RATE_STIFFNESS * (weight + gains[j] ** 2)
    return goals


@kernel(**INTERNAL)
def _try_plan(
    params: Array, state: Array, z: Array, inputs: Array, drift: Array, edges: Array, x: Array, values: Array,
    slopes: Array,
) -> None:  # fmt: skip
    """Write the quantities of plan ``x``, and the slopes along it."""
    p, m, horizon = int(params[at.OUTPUTS]), inputs.shape[1], int(edges[-1])
    moves, outputs = table(params, state, at.MOVES), zeros(horizon, drift.shape[1])
    for v in range(x.size):
        block, j = v // m, v % m
        values[horizon * p + v] = x[v] - (x[v - m] if block else moves[at.APPLIED, j] - moves[at.WIGGLE, j])
        for k in range(int(edges[block]), int(edges[block + 1])):
            inputs[int(params[at.TAPS]) - 1 + k, j] = x[v]
    _predict(params, state, z.copy(), inputs, drift, outputs, slopes)
    for k in range(horizon):
        for i in range(p):
            values[k * p + i] = outputs[k, i]


@kernel(inline="always")
def improve_plan(params: Array, state: Array, r: Array, gains: Array) -> None:
    """Improve the plan, and write each input's early gain."""
    plan, moves = table(params, state, at.PLAN), table(params, state, at.MOVES)
    rate_limits, m, p = table(params, params, at.ACTUATORS)[at.RATE_LIMIT], gains.size, r.shape[1]
    steps = max(len(plan), int(state[at.DELAY]))
    slopes = np.empty((steps * int(params[at.MEASURED]), len(table(params, state, at.CENTRES))))
    z, inputs, drift = _skip_dead_time(params, state, slopes)
    limited = False
    for j in range(m):
        gains[j] = early_gain(params, slopes, j)
        limited |= rate_limits[j] < 2
    horizon = choose_horizon(params, slopes, limited)
    edges = block_edges(int(state[at.STEP]), horizon)
    goals = _set_goals(params, state, r, edges, gains)

    size, count = (edges.size - 1) * m, goals.shape[1]
    work, values = zeros(7, size), vector(count)
    x, trial, step, low, high, down, up = work[0], work[1], work[2], work[3], work[4], work[5], work[6]
    for v in range(size):
        # The model is trusted only a little beyond the inputs whose effect it has seen.
        j = v % m
        least, most = moves[at.LEAST_TRIED, j], moves[at.MOST_TRIED, j]
        reach = 0.02 + (LEAST_REACH + EARNED_REACH * max(1 - 5 * _misfit(params, state), 0.0)) * (most - least)
        low[v], high[v] = max(least - reach, -1.0), min(most + reach, 1.0)
        low[v] = max(low[v], moves[at.USUAL_INPUT, j] - state[at.ENVELOPE])
        high[v] = min(high[v], moves[at.USUAL_INPUT, j] + state[at.ENVELOPE])
        if v < m:
            slowest, fastest = moves[at.APPLIED, j] - rate_limits[j], moves[at.APPLIED, j] + rate_limits[j]
            low[v], high[v] = min(max(low[v], slowest), fastest), max(min(high[v], fastest), slowest)
        x[v] = min(max(plan[int(edges[v // m]), j], low[v]), high[v])
    _try_plan(params, state, z, inputs, drift, edges, x, values, slopes)
    cost = cost_of(goals, values)

    for _ in range(MOST_STEPS):
        for v in range(size):
            step[v], down[v], up[v] = 0.0, low[v] - x[v], high[v] - x[v]
        hoped = best_step(goals, values, sensitivities(params, slopes, edges), down, up, step)
        largest = 0.0
        for v in range(size):
            largest = max(largest, abs(step[v]))
        if largest < SMALL_STEP and hoped < np.inf:
            for v in range(size):
                x[v] += step[v]
            break
        found = np.inf
        for halvings in range(MOST_HALVINGS):
            for v in range(size):
                trial[v] = min(max(x[v] + step[v] * 0.4**halvings, low[v]), high[v])
            _try_plan(params, state, z, inputs, drift, edges, trial, values, slopes)
            found = cost_of(goals, values)
            if found < cost or not hoped < 0.99 * cost:
                break
        if not found < cost:
            break
        cost = found
        copy(trial, x)
        if found - hoped < 0.05 * found:
            break

    state[at.EXPECTED_COST] = 0.0
    for c in range(horizon * p):
        state[at.EXPECTED_COST] += (values[c] - goals[TARGET, c]) ** 2
    state[at.EXPECTED_COST] = min(cost, state[at.EXPECTED_COST])
    if horizon < len(plan):
        # Descent stalls where the gain vanishes, as in a dead zone. So try a leap, from the worst miss on.
        worst = 0
        for c in range(horizon * p):
            if abs(values[c] - goals[TARGET, c]) > 2 * abs(values[worst] - goals[TARGET, worst]):
                worst = c
        if abs(values[worst] - goals[TARGET, worst]) > 0.01:
            j, share = int(draw(state) * m), draw(state)
            copy(x, trial)
            for v in range(j, size, m):
                if edges[v // m + 1] > worst // p:
                    trial[v] = low[v] + share * (high[v] - low[v])
            _try_plan(params, state, z, inputs, drift, edges, trial, values, slopes)
            if cost_of(goals, values) < cost:
                copy(trial, x)

    for v in range(size):
        block = v // m
        for k in range(int(edges[block]), int(edges[block + 1]) if v < size - m else len(plan)):
            plan[k, v % m] = x[v]
