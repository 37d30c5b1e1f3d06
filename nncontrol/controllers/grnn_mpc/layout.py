"""Where the kernels find things in ``params`` and ``state``. Every signal here is scaled so that its range is ±1.

``params`` starts with the sizes, then gives the start and shape of each table, then holds the constant tables.
``state`` starts with single numbers, and then holds the tables that change.
"""

import numpy as np

from nncontrol.core.arrays import Array, pack
from nncontrol.core.jit import kernel

OUTPUTS, MEASURED, INPUTS, ORDER, TAPS, UNITS, HORIZON, LONGEST_DELAY, MOVE_PENALTY, DITHER, SIZES = range(11)
STEP, ROWS, DELAY, RANDOM, NEXT_REVIEW, LAST_REVIEW, REVIEWS, KNOWN, PROBE, CURIOSITY, EXPECTED_COST, JOLTED, NUMBERS = range(13)

# Numba would compile `table` anew for each plain int.
(
    SENSORS, ACTUATORS, TERMS, ALLOWED, PRIOR,  # constant
    RECORD, CENTRES, INVERSE_WIDTHS, WEIGHTS, RIDGES, POLES, ROOTS, FILTERS, ERRORS, PLAN, MOVES, TABLES,
) = np.arange(17)  # fmt: skip

# Rows of SENSORS (a column a measurement) and of ACTUATORS (a column an input).
MIDDLE, HALF_SPAN, LOWEST, HIGHEST, SIGN, SENSOR_ROWS = range(6)
MIDDLE, HALF_SPAN, RATE_LIMIT = range(3)
# Columns of RECORD. The measurements y(k) follow, and then the inputs u(k−1) that came just before them.
AGE, TRUST, SIGNALS = range(3)
# Rows of ERRORS, a column a measurement: variances, all but the first being running means.
FITTED, RECENT, USUAL, ACTIVITY, EXPECTED, OFFSET, BASELINE, ERROR_ROWS = range(8)
# Rows of MOVES, a column an input.
COMMAND, APPLIED, WIGGLE, DIRECTION, LEAST_TRIED, MOST_TRIED, MOVE_ROWS = range(7)

# Compiling takes a third less without the wrappers that let Python call a kernel. Never call these from Python.
INTERNAL = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

CAPACITY = 1536
NOISE_ORDER = 4
FILTER_ROWS = NOISE_ORDER + 2
TUNE = SIZES + 3 * TABLES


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
    start = SIZES + index.size + len(T)
    for name, values in constant.items():
        index[name] = start, *values.shape
        start += values.size
    start = NUMBERS
    for name, shape in shapes.items():
        index[name] = start, *shape
        start += shape[0] * shape[1]
    return pack(sizes, index, list(T.values()), *constant.values()), np.zeros(start)


T = dict(
    width=1.2, margin=0.1, sparse=3.0, active=0.03, nunits=25, vcap=25, known=40, pmax=0.93,  # 0-7
    lam0=1e-4, lamrho=0.1, lamnoise=30, gsteps=4, terminal=1, dith=0.03, dithtau=45, reach=0.5,  # 8-15
    fade=0.3, surprise=10, pmin=0.5, probe=0.25, grow=1.2, fb=4, dprior=2, tau=200,  # 16-23
    a=0, b=0, c=1e-4, d=0, e=0, f=1,  # 24-29
    res=1e-4, lamcost=0.02, offtau=20, revert=0.8, small=0.01, lazy=0.03, g=12, h=0.01,  # 30-37
    jolt=3000, grow2=10, revive=0.5, oldest=0.2, decay=0.03, # 38-42
)
