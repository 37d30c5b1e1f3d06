"""A fast path for values alone, where every term is a cubic curve or surface on evenly spaced knots.

A free run cannot be vectorised over time, so its speed is that of one evaluation. This one needs no search for
the span and no list of active functions, and its loops have fixed lengths.
"""

import numpy as np

from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel
from nncontrol.networks.splines.kernels import (
    AXES,
    AXIS_ROW,
    HEADER,
    LINEAR,
    TERM_ROW,
    TERMS,
    Indices,
    confine,
)

at = np.uint64  # an unsigned index needs no test for being negative


@kernel
def plan(basis: Array) -> tuple[Indices, Array, Indices]:
    """The tables that ``evaluate`` would otherwise decode at every step, with room for its scratch values.

    For each axis: its column, last span, first knot, first polynomial and present span; its ends, reach and
    spans per unit, and four values. For each term: its first weight, its axes (−1 for none) and row length.
    """
    rows = HEADER + 2 * int(basis[LINEAR])
    axes, numbers = np.empty((int(basis[AXES]), 5), np.int64), np.empty((int(basis[AXES]), 8))
    for axis in range(len(axes)):
        row = rows + AXIS_ROW * axis
        spans, knots = int(basis[row + 2]), int(basis[row + 4])
        low, high = basis[knots], basis[knots + spans]
        axes[axis, 0], axes[axis, 1], axes[axis, 2], axes[axis, 3] = basis[row], spans - 1, knots, knots + spans + 1
        numbers[axis, 0], numbers[axis, 1] = low, high
        numbers[axis, 2], numbers[axis, 3] = basis[row + 3], spans / (high - low)
    terms = np.empty((int(basis[TERMS]), 4), np.int64)
    for term in range(len(terms)):
        row = rows + AXIS_ROW * len(axes) + TERM_ROW * term
        members = int(basis[row + 2])
        last = int(basis[members + int(basis[row + 1]) - 1])
        terms[term, 0], terms[term, 1] = basis[row], last
        terms[term, 2], terms[term, 3] = basis[members] if basis[row + 1] == 2 else -1, axes[last, 1] + 4
    return axes, numbers, terms


@kernel(allocates=False, fastmath={"contract"})
def evaluate(
    basis: Array, weights: Array, z: Array, axes: Indices, numbers: Array, terms: Indices, values: Array
) -> None:
    """Write each output's value at ``z`` into ``values``."""
    for axis in range(len(axes)):
        low = numbers[axis, 0]
        inside, beyond, _ = confine(z[at(axes[axis, 0])], low, numbers[axis, 1], numbers[axis, 2])
        position = (inside - low) * numbers[axis, 3]
        span = min(int(position if position > 0 else 0.0), axes[axis, 1])  # NaN must not become an index
        t = inside - basis[at(axes[axis, 2] + span)]
        cube, square, line = t * t * (t + 3 * beyond), t * (t + 2 * beyond), t + beyond
        first = axes[axis, 3] + 16 * span
        axes[axis, 4] = span
        for function in range(4):
            c = first + 4 * function
            numbers[axis, 4 + function] = (basis[at(c)] * cube + basis[at(c + 1)] * square) + (
                basis[at(c + 2)] * line + basis[at(c + 3)]
            )

    linear = int(basis[LINEAR])
    for output in range(len(weights)):
        total = weights[output, 0] if linear else 0.0
        for column in range(linear):
            gain = weights[output, at(1 + column)] * basis[at(HEADER + linear + column)]
            total += gain * (z[column] - basis[at(HEADER + column)])
        for term in range(len(terms)):
            last = at(terms[term, 1])
            corner = terms[term, 0] + axes[last, 4]
            if terms[term, 2] < 0:
                total += _four(weights, output, corner, numbers, last)
                continue
            other, stride, part = at(terms[term, 2]), terms[term, 3], 0.0
            corner += stride * axes[other, 4]
            for function in range(4):
                part += numbers[other, 4 + function] * _four(weights, output, corner + stride * function, numbers, last)
            total += part
        values[output] = total


@kernel(inline="always")
def _four(weights: Array, output: int, first: int, numbers: Array, axis: np.uint64) -> float:
    return (weights[output, at(first)] * numbers[axis, 4] + weights[output, at(first + 1)] * numbers[axis, 5]) + (
        weights[output, at(first + 2)] * numbers[axis, 6] + weights[output, at(first + 3)] * numbers[axis, 7]
    )
