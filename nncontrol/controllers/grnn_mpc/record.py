"""The record: a fixed number of past samples, from which the model is refitted.

A full record gives up a stretch in which nothing happened, or else one in which the inputs hardly moved, or else
its oldest rows. So no time at one set point, or on a slow ramp, makes the controller forget how the plant moves.
"""

import numpy as np

from nncontrol.controllers.grnn_mpc import layout as at
from nncontrol.controllers.grnn_mpc.layout import INTERNAL, table, vector
from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel

JOLT = -1.0  # in place of a weight, it marks a row in which a disturbance struck
LEAST_TRUST = 1e-4
DROPPED = 64
OLDEST_DISCOUNT = 0.2  # the oldest rows go unless others have less than this share of their input motion
FASTEST_FADING = 0.03
MOVING = 0.03  # a row counts in full if its squared change is this share of the mean
MARGIN = 8  # rows on either side of a cut that must be still too
# A stretch is still if it varies by less than this many times the noise, plus this share of the whole record.
STILL_NOISE, STILL_SHARE = 3.0, 1e-5


@kernel(inline="always")
def starts_afresh(record: Array, row: int) -> bool:
    """Whether the noise filter forgets its past here: at the start of a run, and in a jolt."""
    return record[row, at.AGE] == 0 or record[row, at.TRUST] == JOLT


@kernel(**INTERNAL)
def _input_motion(params: Array, record: Array, start: int, end: int) -> float:
    """How much these rows can teach: their inputs' squared moves, by the rows' weights."""
    total = 0.0
    for row in range(max(start, 1), end):
        for column in range(at.SIGNALS + int(params[at.MEASURED]), record.shape[1]):
            total += max(record[row, at.TRUST], 0.0) * (record[row, column] - record[row - 1, column]) ** 2
    return total


@kernel(**INTERNAL)
def fade(record: Array, rows: int, factor: float) -> None:
    """Lower the weight of the first ``rows`` rows."""
    for row in range(rows):
        if record[row, at.TRUST] > LEAST_TRUST:
            record[row, at.TRUST] *= factor


@kernel(**INTERNAL)
def _variance(record: Array, column: int, start: int, end: int) -> float:
    total = squares = 0.0
    for row in range(start, end):
        value = record[row, column] - record[start, column]
        total += value
        squares += value**2
    return squares / (end - start) - (total / (end - start)) ** 2


@kernel(**INTERNAL)
def make_room(params: Array, state: Array) -> None:
    """Drop some rows. Those after them then count as a new run, which starts at rest."""
    record, noise = table(params, state, at.RECORD), table(params, state, at.ERRORS)[at.FITTED]
    rows, length = len(record), DROPPED + 2 * MARGIN + int(state[at.DELAY])
    still = vector(noise.size)
    for i in range(noise.size):
        still[i] = STILL_NOISE * noise[i] + STILL_SHARE * _variance(record, at.SIGNALS + i, at.FIRST_ROW, rows)
    cut, stillest = 0, 1.0
    # The newest rows stay: the planner reads its past from them.
    for start in range(0, rows - length - DROPPED, 2 * MARGIN):
        motion = 0.0
        for i in range(noise.size):
            motion = max(motion, _variance(record, at.SIGNALS + i, start, start + length) / still[i])
        if motion < stillest:
            cut, stillest = start + MARGIN, motion
    unsettled = MARGIN
    if not cut:
        unsettled, dullest = max(DROPPED, int(state[at.DELAY]) + MARGIN), np.inf
        for start in range(0, rows - 3 * DROPPED - length, DROPPED):
            motion = _input_motion(params, record, start, start + DROPPED + unsettled) * (
                1.0 if start else OLDEST_DISCOUNT
            )
            if motion < dullest:
                cut, dullest = start, motion
    # Old rows lose weight as fast as new ones bring something to replace them.
    news = _input_motion(params, record, rows - DROPPED, rows) / (
        _input_motion(params, record, at.FIRST_ROW, rows) + 1e-30
    )
    lively = False
    for i in range(noise.size):
        lively |= _variance(record, at.SIGNALS + i, rows - DROPPED, rows) > 10 * still[i]
    if lively:
        fade(record, rows, 1 - min(news, FASTEST_FADING))
    for row in range(cut, rows - DROPPED):
        for column in range(record.shape[1]):
            record[row, column] = record[row + DROPPED, column]
        record[row, at.AGE] = min(record[row, at.AGE], row - cut)
        if row - cut < unsettled:
            record[row, at.TRUST] = 0.0
    state[at.ROWS] = rows - DROPPED


@kernel(**INTERNAL)
def row_scales(params: Array, state: Array) -> Array:
    """The square root of each row's weight in a fit."""
    record, scales = table(params, state, at.RECORD), vector(int(state[at.ROWS]))
    for row in range(scales.size):
        scales[row] = np.sqrt(max(record[row, at.TRUST], 0.0))
    return scales


@kernel(**INTERNAL)
def count_samples(params: Array, record: Array, scales: Array) -> Array:
    """How many samples the record is worth for each measurement. Rows in which it stood still tell nothing."""
    samples = vector(int(params[at.MEASURED]))
    for i in range(samples.size):
        power = 1e-30
        for row in range(1, scales.size):
            power += (scales[row] * (record[row, at.SIGNALS + i] - record[row - 1, at.SIGNALS + i])) ** 2
        least = MOVING * power / scales.size
        for row in range(1, scales.size):
            change = record[row, at.SIGNALS + i] - record[row - 1, at.SIGNALS + i]
            samples[i] += scales[row] ** 2 * min(change**2 / least, 1.0)
        samples[i] = max(samples[i], min(scales.size / 2, 8.0))
    return samples
