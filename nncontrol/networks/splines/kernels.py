"""Evaluating a sum of tensor-product B-splines, touching only the functions that are active.

A basis reaches these kernels as one float64 array, ``Basis.packed``: a header, the linear part's centres and
gains, a row for each axis, a row for each term, and then the tables that those rows point to.
"""

from math import hypot

import numpy as np
from numpy.typing import NDArray

from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel

Indices = NDArray[np.int64]

COLUMNS, LINEAR, AXES, TERMS, SIZE, ACTIVE, WIDTH, EVEN_CUBIC, HEADER = range(9)
AXIS_ROW = 5  # column, degree, spans, reach, where its knots and then its polynomials start
TERM_ROW = 3  # first weight, number of axes, where their list starts
VALUE = -1  # in place of a column to differentiate by


@kernel
def workspace(basis: Array) -> tuple[Array, Indices, Array]:
    """The scratch arrays ``local``, ``index`` and ``value`` that the kernels below fill."""
    active = int(basis[ACTIVE])
    local = np.empty((int(basis[AXES]), 1 + 2 * int(basis[WIDTH])))
    return local, np.empty(active, np.int64), np.empty(active)


@kernel(inline="always")
def confine(point: float, low: float, high: float, reach: float) -> tuple[float, float, float]:
    """The nearest point of the range, how far along the tangent to go on from it, and that distance's slope."""
    if point < low or point > high:
        end = low if point < low else high
        ratio = reach / hypot(reach, point - end)
        return end, (point - end) * ratio, ratio * ratio * ratio
    return point, 0.0, 1.0


@kernel(inline="always")
def locate(basis: Array, z: Array, local: Array) -> None:
    """For each axis at ``z``: its first active function, then the active functions' values and slopes."""
    rows = HEADER + 2 * int(basis[LINEAR])
    for axis in range(int(basis[AXES])):
        row = rows + AXIS_ROW * axis
        point, width = z[int(basis[row])], int(basis[row + 1]) + 1
        spans, reach, knots = int(basis[row + 2]), basis[row + 3], int(basis[row + 4])

        inside, beyond, fade = confine(point, basis[knots], basis[knots + spans], reach)

        span, count = 0, spans
        while count > 1:
            half = count >> 1
            span += half if inside >= basis[knots + span + half] else 0
            count -= half

        offset = inside - basis[knots + span]
        at = knots + spans + 1 + span * width * width
        local[axis, 0] = span
        for function in range(width):
            height, slope = 0.0, 0.0
            for power in range(width):
                slope = slope * offset + height
                height = height * offset + basis[at + function * width + power]
            local[axis, 1 + function] = height + slope * beyond
            local[axis, 1 + width + function] = slope * fade


@kernel(allocates=False)
def expand(basis: Array, z: Array, local: Array, by: int, index: Indices, value: Array) -> int:
    """List the active functions after ``locate``, or their derivatives by one column. Returns how many."""
    linear = int(basis[LINEAR])
    count = 0
    if linear and by == VALUE:
        index[0], value[0] = 0, 1.0
        for column in range(linear):
            index[1 + column] = 1 + column
            value[1 + column] = (z[column] - basis[HEADER + column]) * basis[HEADER + linear + column]
        count = 1 + linear
    elif linear:
        index[0], value[0] = 1 + by, basis[HEADER + linear + by]
        count = 1

    axis_rows = HEADER + 2 * linear
    term_rows = axis_rows + AXIS_ROW * int(basis[AXES])
    for term in range(int(basis[TERMS])):
        row = term_rows + TERM_ROW * term
        order, members = int(basis[row + 1]), int(basis[row + 2])
        wanted = by == VALUE
        for member in range(order):
            wanted |= basis[axis_rows + AXIS_ROW * int(basis[members + member])] == by
        if not wanted:
            continue

        # A Kronecker product, grown in place from its end.
        index[count], value[count] = int(basis[row]), 1.0
        length, stride = 1, 1
        for member in range(order - 1, -1, -1):
            axis = int(basis[members + member])
            about = axis_rows + AXIS_ROW * axis
            width = int(basis[about + 1]) + 1
            source = 1 + width if basis[about] == by else 1
            first = int(local[axis, 0])
            for function in range(width - 1, -1, -1):
                factor, shift = local[axis, source + function], (first + function) * stride
                for entry in range(length):
                    # Unsigned, so that no test for a negative index is compiled into the innermost loop.
                    old, new = np.uint64(count + entry), np.uint64(count + function * length + entry)
                    index[new] = index[old] + shift
                    value[new] = value[old] * factor
            length *= width
            stride *= int(basis[about + 2]) + width - 1
        count += length
    return count


@kernel(allocates=False)
def activate(basis: Array, z: Array, local: Array, index: Indices, value: Array) -> int:
    """List the functions that are active at ``z``, and return how many."""
    locate(basis, z, local)
    return expand(basis, z, local, np.int64(VALUE), index, value)  # type: ignore[arg-type]


@kernel(inline="always")
def weigh(weights: Array, output: int, count: int, index: Indices, value: Array) -> float:
    """One output's weighted sum of the listed functions."""
    total = 0.0
    for entry in range(count):
        total += weights[output, np.uint64(index[entry])] * value[entry]
    return total


@kernel(allocates=False)
def differentiate(
    basis: Array, weights: Array, z: Array, local: Array, index: Indices, value: Array, jacobian: Array
) -> None:
    """Fill ``jacobian`` (outputs, columns) after ``activate``, whose list it overwrites."""
    for column in range(len(z)):
        count = expand(basis, z, local, column, index, value)
        for output in range(len(weights)):
            jacobian[output, column] = weigh(weights, output, count, index, value)


@kernel
def activate_rows(basis: Array, points: Array, indices: Indices, values: Array) -> None:
    """The active functions at each row of ``points``."""
    local = workspace(basis)[0]
    for row in range(len(points)):
        activate(basis, points[row], local, indices[row], values[row])
