"""The three kernels of the law. All the work is in ``sense``."""

import numpy as np

from nncontrol.controllers.grnn_mpc import layout as at
from nncontrol.controllers.grnn_mpc.layout import INTERNAL, table, vector
from nncontrol.controllers.grnn_mpc.learning import DITHER_EFFECT, FADING, learn
from nncontrol.controllers.grnn_mpc.planning import aim, draw, improve_plan
from nncontrol.controllers.grnn_mpc.record import fade
from nncontrol.controllers.grnn_mpc.review import review
from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel

# The probing grows quickly up to a safe size, and slowly from there, as a share of half the input range.
FIRST_PROBE, SAFE_PROBE, QUICK_GROWTH, SLOW_GROWTH = 0.02, 0.18, 1.2, 1.01
LIVELY = 0.08  # an output that changes by this much in a sample is probed enough
HOLDING_GAIN = 3.5  # feedback that keeps an unstable plant near its start, as a multiple of the probe's size
LARGEST_DITHER, DITHER_SAMPLES = 0.2, 45
STUCK_ERROR, LOST_ERROR, STUCK_SAMPLES, LINEAR_SAMPLES = 0.04, 0.5, 50, 100


@kernel(**INTERNAL)
def _watch(params: Array, state: Array, errors: Array) -> None:
    """Notice an error that lasts, sooner if an input has room. A wrong bump in the model may be holding the plant.

    So the units rest for a while, the dither comes back, and the next wait is twice as long. If a large
    error outlasts that too, the old samples fade.
    """
    room, worst = False, 0.0
    for u in table(params, state, at.PLAN)[0]:
        room |= abs(u) < 0.98
    for error in errors:
        worst = max(worst, abs(error))
    if worst < STUCK_ERROR:
        state[at.STUCK] = state[at.PATIENCE] = 0
    state[at.STUCK] += 1.0 if room else 0.25
    if state[at.STUCK] > (STUCK_SAMPLES + state[at.DELAY]) * 2 ** state[at.PATIENCE]:
        state[at.STUCK], state[at.CURIOSITY], state[at.NEXT_REVIEW] = 0, 1, 0
        state[at.LINEAR_UNTIL] = state[at.STEP] + LINEAR_SAMPLES
        if state[at.PATIENCE] and worst > LOST_ERROR:
            fade(table(params, state, at.RECORD), int(state[at.ROWS]), FADING)
        state[at.PATIENCE] += 1


@kernel(**INTERNAL)
def _command(params: Array, state: Array, errors: Array, gains: Array) -> None:
    """The plan's first input plus a random square wave: the dither or, with a gentle push, the probing."""
    record, moves, row = table(params, state, at.RECORD), table(params, state, at.MOVES), int(state[at.ROWS]) - 1
    signs, rates = table(params, params, at.SENSORS)[at.SIGN], table(params, params, at.ACTUATORS)[at.RATE_LIMIT]
    planned, p = table(params, state, at.PLAN)[0], errors.size
    for j in range(gains.size):
        # The longer the probing has shown nothing, the slower the plant must be.
        if draw(state) < (0.4 if state[at.KNOWN] else 2 / (4 + row / 8) + 0.1):
            moves[at.DIRECTION, j] = -moves[at.DIRECTION, j]
        wiggle = moves[at.DIRECTION, j] * (0.5 + 0.5 * draw(state))
        if state[at.KNOWN]:
            wiggle *= params[at.DITHER] * state[at.CURIOSITY] * min(LARGEST_DITHER, DITHER_EFFECT / gains[j])
        else:
            i = j % p
            strayed = record[row, at.SIGNALS + i] - record[0, at.SIGNALS + i]
            if signs.size > p:
                strayed += 3 * record[row, at.SIGNALS + p + i]  # a measured rate gives damping
            push = min(max(0.5 * np.tanh(5 * errors[i]) - HOLDING_GAIN * strayed, -2.0), 2.0)
            wiggle = state[at.PROBE] * (wiggle + signs[i] * push)
        last = moves[at.APPLIED, j]
        moves[at.COMMAND, j] = min(max(planned[j] + wiggle, last - rates[j], -1.0), last + rates[j], 1.0)
        moves[at.WIGGLE, j] = moves[at.COMMAND, j] - planned[j]


@kernel
def sense(params: Array, state: Array, r: Array, y: Array, x: Array) -> None:
    """Learn from ``y``, then plan; or, until the inputs' effect has been seen, probe."""
    if learn(params, state, y):
        review(params, state)
    plan, moves = table(params, state, at.PLAN), table(params, state, at.MOVES)
    record, sensors, row = table(params, state, at.RECORD), table(params, params, at.SENSORS), int(state[at.ROWS]) - 1
    gains, errors = vector(plan.shape[1]), vector(r.shape[1])
    for j in range(gains.size):
        felt = record[row - int(min(state[at.DELAY], record[row, at.AGE])), at.SIGNALS + y.size + j]
        moves[at.LEAST_TRIED, j] = min(moves[at.LEAST_TRIED, j], felt)
        moves[at.MOST_TRIED, j] = max(moves[at.MOST_TRIED, j], felt)
        for k in range(len(plan) - 1):
            plan[k, j] = plan[k + 1, j]
    for i in range(errors.size):
        errors[i] = aim(sensors, r[0, i], i) - record[row, at.SIGNALS + i]

    if state[at.KNOWN]:
        improve_plan(params, state, r, gains)
        _watch(params, state, errors)
        state[at.CURIOSITY] *= 1 - 1 / DITHER_SAMPLES if state[at.CURIOSITY] > 1e-9 else 0.0
    else:
        probe = max(state[at.PROBE], FIRST_PROBE)
        growth = QUICK_GROWTH if probe < SAFE_PROBE else SLOW_GROWTH
        for i in range(errors.size):
            if abs(record[row, at.SIGNALS + i] - record[max(row - 1, 0), at.SIGNALS + i]) > LIVELY:
                growth = 1 / QUICK_GROWTH
        state[at.PROBE] = min(probe * growth, 1.0)
    _command(params, state, errors, gains)
    state[at.STEP] += 1


@kernel
def act(params: Array, state: Array, r: Array, y: Array, x: Array, u: Array) -> None:
    actuators, moves = table(params, params, at.ACTUATORS), table(params, state, at.MOVES)
    for j in range(u.size):
        u[j] = actuators[at.MIDDLE, j] + actuators[at.HALF_SPAN, j] * moves[at.COMMAND, j]


@kernel
def update(params: Array, state: Array, r: Array, y: Array, x: Array, u: Array) -> None:
    actuators, moves = table(params, params, at.ACTUATORS), table(params, state, at.MOVES)
    for j in range(u.size):
        moves[at.APPLIED, j] = (u[j] - actuators[at.MIDDLE, j]) / actuators[at.HALF_SPAN, j]
