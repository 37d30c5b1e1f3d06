"""Where the kernels find things in ``params`` and ``state``. Every signal here is scaled so that its range is ±1.

``params`` starts with the sizes, then gives the start and shape of each table, then holds the constant tables.
``state`` starts with single numbers, and then holds the tables that change.

Every module of kernels imports a kernel from here, so that a change to these constants renews its cache.
"""

from typing import cast

import numpy as np

from nncontrol.core.arrays import Array, pack
from nncontrol.core.jit import kernel


def unspecialised(number: int) -> int:
    """A constant to pass to kernels. For each plain int, Numba would compile them anew."""
    return cast(int, np.int64(number))


OUTPUTS, MEASURED, INPUTS, ORDER, TAPS, UNITS, HORIZON, LONGEST_DELAY, MOVE_PENALTY, DITHER, SIZES = range(11)
(
    STEP, ROWS, DELAY, RANDOM, NEXT_REVIEW, LAST_REVIEW, REVIEWS,
    KNOWN,  # whether the inputs' effect has been seen
    PROBE, CURIOSITY,  # the size of the probing before that, and the share of the dither that is left after it
    EXPECTED_COST,  # the last plan's tracking cost
    JOLTED,  # how many more rows belong to a jolt
    STUCK, PATIENCE, LINEAR_UNTIL,  # how long an error has lasted, and what was done about it
    ENVELOPE,  # how far several inputs may stray together from their usual values
    NUMBERS,
) = range(17)  # fmt: skip

(
    SENSORS, ACTUATORS, TERMS, ALLOWED, PRIOR,  # constant
    RECORD, CENTRES, INVERSE_WIDTHS, WEIGHTS, RIDGES, POLES, ROOTS, FILTERS, ERRORS, PLAN, MOVES, TABLES,
) = map(unspecialised, range(17))  # fmt: skip

# Rows of SENSORS (a column a measurement) and of ACTUATORS (a column an input).
MIDDLE, HALF_SPAN, LOWEST, HIGHEST, SIGN, SENSOR_ROWS = range(6)
MIDDLE, HALF_SPAN, RATE_LIMIT = range(3)
# Columns of RECORD. The measurements y(k) follow, and then the inputs u(k−1) that came just before them.
AGE, TRUST, SIGNALS = range(3)
# Rows of ERRORS, a column a measurement.
(
    FITTED,  # the variance that the last fit left over
    BASELINE,  # the same, but slow to rise
    RECENT, USUAL,  # mean squared misses, over a short and a long time
    ACTIVITY,  # the mean square of what was to be predicted
    SURPRISE,  # recent squared misses over their expected size
    OFFSET,  # the lasting part of the miss
    ERROR_ROWS,
) = range(8)  # fmt: skip
# Rows of MOVES, a column an input.
COMMAND, APPLIED, WIGGLE, DIRECTION, LEAST_TRIED, MOST_TRIED, USUAL_INPUT, MOVE_ROWS = range(8)

# Kernels with these options compile sooner, but only other kernels may call them.
INTERNAL = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

FIRST_ROW = unspecialised(0)
CAPACITY = 1536
NOISE_ORDER = 4
FILTER_ROWS = NOISE_ORDER + 2


@kernel
def table(params: Array, array: Array, name: int) -> Array:
    """A view of one table of ``array``, which is ``params`` or ``state``."""
    at = SIZES + 3 * name
    start, rows, columns = int(params[at]), int(params[at + 1]), int(params[at + 2])
    return array[start : start + rows * columns].reshape((rows, columns))


@kernel(**INTERNAL)
def zeros(rows: int, columns: int) -> Array:
    return np.zeros((rows, columns))


@kernel(**INTERNAL)
def vector(size: int) -> Array:
    return np.zeros(size)


def lay_out(sizes: Array, constant: dict[int, Array], shapes: dict[int, tuple[int, int]]) -> tuple[Array, Array]:
    """The params, and a state of zeros."""
    index = np.zeros((TABLES, 3))
    start = SIZES + index.size
    for name, values in constant.items():
        index[name] = start, *values.shape
        start += values.size
    start = NUMBERS
    for name, shape in shapes.items():
        index[name] = start, *shape
        start += shape[0] * shape[1]
    return pack(sizes, index, *constant.values()), np.zeros(start)
