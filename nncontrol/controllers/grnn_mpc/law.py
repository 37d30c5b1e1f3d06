"""The three kernels of the law. All the work is in ``sense``."""

import numpy as np

from nncontrol.controllers.grnn_mpc import layout as at
from nncontrol.controllers.grnn_mpc.layout import TUNE, table, vector
from nncontrol.controllers.grnn_mpc.learning import learn
from nncontrol.controllers.grnn_mpc.planning import draw, improve_plan
from nncontrol.controllers.grnn_mpc.review import review
from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel

FIRST_PROBE = 0.02


@kernel
def sense(params: Array, state: Array, r: Array, y: Array, x: Array) -> None:
    """Learn from ``y``, then plan; or, until the inputs' effect has been seen, probe."""
    if learn(params, state, y):
        review(params, state)
    plan, moves, record = table(params, state, at.PLAN), table(params, state, at.MOVES), table(params, state, at.RECORD)
    sensors, actuators = table(params, params, at.SENSORS), table(params, params, at.ACTUATORS)
    m, p, row = plan.shape[1], r.shape[1], int(state[at.ROWS]) - 1
    for j in range(m):
        felt = record[row - int(min(state[at.DELAY], record[row, at.AGE])), at.SIGNALS + y.size + j]
        moves[at.LEAST_TRIED, j] = min(moves[at.LEAST_TRIED, j], felt)
        moves[at.MOST_TRIED, j] = max(moves[at.MOST_TRIED, j], felt)
        for k in range(len(plan) - 1):
            plan[k, j] = plan[k + 1, j]

    gains = vector(m)
    if state[at.KNOWN]:
        improve_plan(params, state, r, gains)
        state[at.CURIOSITY] *= 1 - 1 / params[TUNE + 14]
        if state[at.CURIOSITY] < 1e-9:
            state[at.CURIOSITY] = 0
    else:
        probe = max(state[at.PROBE], FIRST_PROBE)
        state[at.PROBE] = min(probe * (params[TUNE + 20] if probe < params[TUNE + 19] else 1.01), 1.0)

    for j in range(m):
        if draw(state) < (0.4 if state[at.KNOWN] else 2 / (4 + row / 8) + 0.1):
            moves[at.DIRECTION, j] = -moves[at.DIRECTION, j]
        wiggle = moves[at.DIRECTION, j] * (0.5 + 0.5 * draw(state))
        if state[at.KNOWN]:
            wiggle *= params[at.DITHER] * state[at.CURIOSITY] * min(params[TUNE + 28] or 0.2, params[TUNE + 13] / gains[j])
        else:
            i = j % p
            now = record[row, at.SIGNALS + i]
            error = (r[0, i] - sensors[at.MIDDLE, i]) / sensors[at.HALF_SPAN, i] - now
            push = 0.5 * np.tanh(5 * error) + params[TUNE + 21] * (record[row - int(record[row, at.AGE]), at.SIGNALS + i] - now)
            if y.size > p:
                push = 0.5 * np.tanh(5 * error) + params[TUNE + 21] * (record[row - int(record[row, at.AGE]), at.SIGNALS + i] - now - record[row, at.SIGNALS + p + i] * 3)
            wiggle = state[at.PROBE] * (wiggle + sensors[at.SIGN, i] * min(max(push, -2.0), 2.0))
        last, rate = moves[at.APPLIED, j], actuators[at.RATE_LIMIT, j]
        moves[at.COMMAND, j] = min(max(plan[0, j] + wiggle, last - rate, -1.0), last + rate, 1.0)
        moves[at.WIGGLE, j] = moves[at.COMMAND, j] - plan[0, j]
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
