"""Small dense linear algebra. At these sizes plain loops beat LAPACK's overhead, and never start threads."""

import numpy as np

from nncontrol.controllers.grnn_mpc.layout import INTERNAL, zeros
from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel
from nncontrol.networks.grnn.vectors import ANY_ORDER, add_products

MOST_EXCHANGES = 30


@kernel(**INTERNAL)
def copy(source: Array, target: Array) -> None:
    for i in range(source.size):
        target[i] = source[i]


@kernel(**INTERNAL)
def in_fours(count: int) -> int:
    """``count`` rounded up to what ``add_products`` takes."""
    return (count + 3) // 4 * 4


@kernel(**INTERNAL)
def gram(rows: Array, count: int) -> Array:
    """The lower triangle of R Rᵀ, R being ``rows[:, :count]``."""
    products = zeros(len(rows), len(rows))
    add_products(rows, count, products)
    return products


@kernel(allocates=False, fastmath=ANY_ORDER, **INTERNAL)
def cholesky(matrix: Array, size: int) -> None:
    """Overwrite the leading lower triangle with its factor. A pivot lost in rounding is kept above zero."""
    for j in range(size):
        total = 0.0
        for k in range(j):
            total += matrix[j, k] ** 2
        matrix[j, j] = np.sqrt(max(matrix[j, j] - total, 1e-13 * matrix[j, j] + 1e-100))
        inverse, pivot = 1 / matrix[j, j], matrix[j]
        # Four rows share each pass, because starting a loop costs as much as running one this short.
        for i in range(j + 1, size, 4):
            last = size - 1
            a, b, c, d = matrix[i], matrix[min(i + 1, last)], matrix[min(i + 2, last)], matrix[min(i + 3, last)]
            sum_a = sum_b = sum_c = sum_d = 0.0
            for k in range(j):
                sum_a += a[k] * pivot[k]
                sum_b += b[k] * pivot[k]
                sum_c += c[k] * pivot[k]
                sum_d += d[k] * pivot[k]
            left = a[j] - sum_a, b[j] - sum_b, c[j] - sum_c, d[j] - sum_d
            a[j], b[j], c[j], d[j] = left[0] * inverse, left[1] * inverse, left[2] * inverse, left[3] * inverse


@kernel(fastmath=ANY_ORDER, **INTERNAL)
def back_substitute(factor: Array, size: int, solution: Array) -> None:
    """Solve A x = b from the factor of [[A, b], [bᵀ, c]], A having ``size`` rows."""
    for i in range(size):
        solution[i] = factor[size, i]
    for i in range(size - 1, -1, -1):
        value = solution[i] = solution[i] / factor[i, i]
        for k in range(i):
            solution[k] -= factor[i, k] * value


@kernel(allocates=False, fastmath=ANY_ORDER, **INTERNAL)
def invert_triangle(factor: Array, inverse: Array) -> None:
    """Write L⁻¹ for as many rows of the lower triangle L as ``inverse`` has."""
    size = len(inverse)
    for i in range(size):
        for j in range(size):
            inverse[i, j] = 0.0
        scale = 1 / factor[i, i]
        target, whole = inverse[i], i // 4 * 4
        for k in range(0, whole, 4):
            a, b, c, d = inverse[k], inverse[k + 1], inverse[k + 2], inverse[k + 3]
            shares = factor[i, k], factor[i, k + 1], factor[i, k + 2], factor[i, k + 3]
            for j in range(k + 4):
                target[j] -= scale * (shares[0] * a[j] + shares[1] * b[j] + shares[2] * c[j] + shares[3] * d[j])
        for k in range(whole, i):
            share = factor[i, k] * scale
            for j in range(k + 1):
                target[j] -= share * inverse[k, j]
        inverse[i, i] = scale


@kernel
def solve_in_box(products: Array, low: Array, high: Array, x: Array) -> None:
    """Minimise ½ xᵀA x − bᵀx within bounds, by active sets, from a feasible ``x``.

    ``products`` is the lower triangle of A, with b as the next row. Every exchange lowers the cost, so
    stopping early still leaves a usable ``x``.
    """
    size = x.size
    factor, work = zeros(size + 1, size + 1), zeros(4, size)
    pull, step, held, free = work[0], work[1], work[2], work[3]
    for i in range(size):
        held[i] = x[i] <= low[i] or x[i] >= high[i]
    settled = False
    for _ in range(MOST_EXCHANGES):
        for i in range(size):
            pull[i] = products[size, i] - products[i, i] * x[i]
            for j in range(i):
                pull[i] -= products[i, j] * x[j]
                pull[j] -= products[i, j] * x[i]
        if settled:
            best, gain = -1, 0.0
            for i in range(size):
                inwards = x[i] < high[i] if pull[i] > 0 else x[i] > low[i]
                if held[i] and inwards and pull[i] ** 2 / products[i, i] > gain:
                    best, gain = i, pull[i] ** 2 / products[i, i]
            if best < 0:
                return
            held[best] = 0

        count = 0
        for i in range(size):
            if not held[i]:
                free[count] = i
                count += 1
        for a in range(count):
            factor[count, a] = pull[int(free[a])]
            for b in range(a + 1):
                factor[a, b] = products[int(free[a]), int(free[b])]
        cholesky(factor, count + 1)
        back_substitute(factor, count, step)

        share, blocking = 1.0, -1
        for a in range(count):
            i = int(free[a])
            room = (high[i] if step[a] > 0 else low[i]) - x[i]
            if abs(step[a]) * share > abs(room):
                share, blocking = room / step[a], a
        for a in range(count):
            i = int(free[a])
            x[i] = min(max(x[i] + share * step[a], low[i]), high[i])
            if a == blocking:
                x[i], held[i] = high[i] if step[a] > 0 else low[i], 1
        settled = blocking < 0
