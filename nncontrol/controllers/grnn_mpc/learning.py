"""Learning from each new sample: a Kalman update of the weights, and now and then a review."""

import numpy as np

from nncontrol.controllers.grnn_mpc import layout as at
from nncontrol.controllers.grnn_mpc.fitting import filter_of, replay, root_of
from nncontrol.controllers.grnn_mpc.layout import INTERNAL, table, vector, zeros
from nncontrol.controllers.grnn_mpc.network import FARTHEST
from nncontrol.controllers.grnn_mpc.noise import FLUSH
from nncontrol.controllers.grnn_mpc.record import JOLT, fade, make_room
from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel
from nncontrol.networks.grnn.vectors import FUSED, dot

FIRST_REVIEW = 8
LONGEST_WAIT = 200
SHORTEST_WAIT = 25
RECENT_SAMPLES, USUAL_SAMPLES = 10, 200
UNSETTLED_ROWS = 12
FAR_OUT = 1.3
JOLT_RATIO = 3000  # a squared miss this many times the usual is a disturbance, and no lesson
ALARM = 10  # squared misses that stay this many times their expected size mean that the plant has changed
# With many measurements an alarm is more often a cross term than a change, so less is forgotten.
FADING, COUPLED_FADING = 0.1, 0.7
LARGE_MISS, SMALLEST_ENVELOPE = 0.03, 0.35
DITHER_EFFECT = 0.03  # how far the full dither moves the output


@kernel(fastmath=FUSED)
def kalman_update(root: Array, weights: Array, features: Array, miss: float, noise: float) -> float:
    """Potter's square-root update, which rounding cannot make indefinite. Returns the miss's variance.

    The weights' covariance is ``rootᵀ root``, in the units of ``noise``.
    """
    size = weights.size
    work = zeros(2, size)
    seen, gain = work[0], work[1]
    for j in range(size):
        value = seen[j] = dot(root[j], features)
        for k in range(size):
            gain[k] += value * root[j, k]
    variance = noise + dot(seen, seen)
    for j in range(size):
        weights[j] += gain[j] * miss / variance
        share = seen[j] / (variance + np.sqrt(variance * noise))
        for k in range(size):
            root[j, k] -= share * gain[k]
    return variance


@kernel(**INTERNAL)
def _note(params: Array, state: Array, y: Array) -> None:
    """Add a row to the record."""
    record, sensors = table(params, state, at.RECORD), table(params, params, at.SENSORS)
    applied = table(params, state, at.MOVES)[at.APPLIED]
    if state[at.ROWS] == len(record):
        make_room(params, state)
    row, step = int(state[at.ROWS]), state[at.STEP]
    record[row, at.AGE], record[row, at.TRUST] = record[row - 1, at.AGE] + 1 if step else 0.0, 1.0
    for i in range(y.size):
        scaled = (y[i] - sensors[at.MIDDLE, i]) / sensors[at.HALF_SPAN, i]
        record[row, at.SIGNALS + i] = min(max(scaled, -FARTHEST), FARTHEST)
        for back in range(int(min(record[row, at.AGE], params[at.ORDER])) + 1):
            # What the plant does far outside its range says little of how it behaves inside.
            far = abs(record[row - back, at.SIGNALS + i]) / FAR_OUT
            record[row, at.TRUST] = min(record[row, at.TRUST], 1 / max(far, 1.0) ** 4)
    for j in range(applied.size):
        record[row, at.SIGNALS + y.size + j] = applied[j]
    state[at.ROWS] += 1
    if record[row, at.AGE] == step:
        # The plant may not have started at rest, so the first rows are left out once they can be spared.
        record[row - int(step) + int(min(step / 3, 5 + step / 20, UNSETTLED_ROWS)), at.TRUST] = 0.0


@kernel(**INTERNAL)
def _adapt_envelope(params: Array, state: Array, misses: Array) -> None:
    """Draw the inputs in when large ones cause large misses, and let them out again when they do not.

    Several inputs may share actuators, and the model has no term for the limits that they then share.
    """
    moves, baselines = table(params, state, at.MOVES), table(params, state, at.ERRORS)[at.BASELINE]
    strayed, missed = 0.0, False
    for j in range(moves.shape[1]):
        away = moves[at.APPLIED, j] - moves[at.USUAL_INPUT, j]
        moves[at.USUAL_INPUT, j] += away / (5 * USUAL_SAMPLES)
        strayed = max(strayed, abs(away))
    for i in range(misses.size - int(params[at.OUTPUTS]), misses.size):  # the rates, where they are measured
        missed |= misses[i] ** 2 > max(16 * baselines[i], LARGE_MISS**2)
    if missed and strayed > SMALLEST_ENVELOPE and state[at.STEP] > 30:
        state[at.ENVELOPE] = max(0.85 * min(state[at.ENVELOPE], 1.2 * strayed), SMALLEST_ENVELOPE)
    elif strayed > 0.9 * state[at.ENVELOPE]:
        state[at.ENVELOPE] *= 1.001


@kernel(inline="always")
def learn(params: Array, state: Array, y: Array) -> bool:
    """Record the measurement ``y``, and bring the model up to date. Returns whether a review is due."""
    _note(params, state, y)
    record, errors = table(params, state, at.RECORD), table(params, state, at.ERRORS)
    row, step = int(state[at.ROWS]) - 1, state[at.STEP]
    misses, nothing = vector(y.size), zeros(0, 0)
    state[at.JOLTED] = max(state[at.JOLTED] - 1, 0)
    for i in range(y.size):
        replay(params, state, i, row, nothing.ravel(), nothing, nothing)
        weights, features = table(params, state, at.WEIGHTS)[i], filter_of(params, state, i)[1]
        misses[i] = features[weights.size] - dot(weights, features)
        usual = max(errors[at.USUAL, i], errors[at.BASELINE, i] / 10, 1e-13)
        if step > 100 and misses[i] ** 2 > JOLT_RATIO * usual:
            state[at.JOLTED] = params[at.TAPS]

    if params[at.INPUTS] > 2:
        _adapt_envelope(params, state, misses)

    surprise, memory = 0.0, min(USUAL_SAMPLES, 2 + step / 4)
    for i in range(y.size):
        weights, filtered = table(params, state, at.WEIGHTS)[i], filter_of(params, state, i)
        squared, fitted = misses[i] ** 2, errors[at.FITTED, i]
        errors[at.USUAL, i] += (squared - errors[at.USUAL, i]) / memory + FLUSH
        errors[at.ACTIVITY, i] += (filtered[1, -1] ** 2 - errors[at.ACTIVITY, i]) / memory + FLUSH
        if state[at.JOLTED]:
            record[row, at.TRUST] = JOLT
            filtered[1:].fill(0.0)
        elif fitted:
            noise = max(1.0, errors[at.RECENT, i] / fitted)
            spread = kalman_update(root_of(params, state, i), weights, filtered[1], misses[i], noise) - noise
            expected = errors[at.BASELINE, i] + fitted * spread + 1e-8
            errors[at.RECENT, i] += (squared - errors[at.RECENT, i]) / RECENT_SAMPLES + FLUSH
            ratio = min(squared / expected, 3 * ALARM)  # capped, so that no single sample raises the alarm
            errors[at.SURPRISE, i] += (ratio - errors[at.SURPRISE, i]) / RECENT_SAMPLES + FLUSH
            surprise = max(surprise, errors[at.SURPRISE, i])

    wait = min(max(step // 8, row // 64, 2), LONGEST_WAIT)
    alarmed = surprise > ALARM and step - state[at.LAST_REVIEW] >= min(wait, SHORTEST_WAIT)
    if alarmed:
        # The plant may have changed: what it did before counts for less, and the dither comes back.
        fade(record, row - SHORTEST_WAIT, FADING if y.size <= 2 else COUPLED_FADING)
        for i in range(y.size):
            revived = min(0.5 * np.sqrt(errors[at.RECENT, i]) / DITHER_EFFECT, 1.0)
            state[at.CURIOSITY] = max(state[at.CURIOSITY], revived)
    due = (alarmed or step >= state[at.NEXT_REVIEW]) and row >= FIRST_REVIEW
    if due:
        state[at.LAST_REVIEW], state[at.NEXT_REVIEW] = step, step + wait
        errors[at.SURPRISE].fill(0.0)
    return due
