"""Fitting the weights to the whole record, with the evidence deciding how much each part may matter.

Each linear weight, and each term's units together, has its own ridge. MacKay's rule moves the ridges towards
the highest marginal likelihood, which switches off whatever the data do not call for.
"""

import numpy as np

from nncontrol.controllers.grnn_mpc import layout as at
from nncontrol.controllers.grnn_mpc.algebra import (
    back_substitute,
    cholesky,
    in_fours,
    invert_triangle,
)
from nncontrol.controllers.grnn_mpc.layout import INTERNAL, table, vector, zeros
from nncontrol.controllers.grnn_mpc.network import new_activations, read_regressors, write_features
from nncontrol.controllers.grnn_mpc.noise import polynomial, whiten
from nncontrol.controllers.grnn_mpc.record import starts_afresh
from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel
from nncontrol.networks.grnn.vectors import add_products, dot

TILE = 136  # rows whose products are summed together; not a power of two, which would thrash the cache
# Ridges are kept as multiples of their features' mean square.
FIRST_RIDGE, FIRST_UNIT_RIDGE, LEAST_RIDGE, SWITCHED_OFF, FORBIDDEN = 1e-5, 1e-3, 1e-11, 100.0, 1e12
# No residual is taken to be smaller than this, nor than this share of its target.
RESOLUTION, RELATIVE_RESOLUTION = 1e-8, 1e-4
# Units that chase a misfit below this share of the target get wild between the samples. With several
# measurements there are cross terms that no unit can fit, and the share is larger.
UNIT_RESOLUTION, COUPLED_UNIT_RESOLUTION = 0.01, 0.04
SAMPLES_FOR_UNITS = 25
SPARSITY = 3.0  # ridges are this many times MacKay's, so that a part must clearly earn its place
LARGEST_VARIANCE = 25.0  # of any weight's prior


@kernel(**INTERNAL)
def filter_of(params: Array, state: Array, i: int) -> Array:
    return table(params, state, at.FILTERS)[i * at.FILTER_ROWS : (i + 1) * at.FILTER_ROWS]


@kernel(**INTERNAL)
def root_of(params: Array, state: Array, i: int) -> Array:
    """S, where SᵀS times the fitted variance is the covariance of measurement ``i``'s weights."""
    roots = table(params, state, at.ROOTS)
    return roots[i * roots.shape[1] : (i + 1) * roots.shape[1]]


@kernel(**INTERNAL)
def replay(params: Array, state: Array, i: int, start: int, scales: Array, products: Array, brief: Array) -> None:
    """Pass the record, from row ``start``, through measurement ``i``'s filter.

    Where there are ``scales``, the filtered rows times those are summed into ``products``, and ``brief`` gets
    the raw rows in brief: the regressors, the present units' total, and the target.
    """
    record, centres = table(params, state, at.RECORD), table(params, state, at.CENTRES)
    terms, widths = table(params, params, at.TERMS)[i], table(params, state, at.INVERSE_WIDTHS)
    memory, c = filter_of(params, state, i), polynomial(table(params, state, at.POLES)[i])
    regressors, size, rows = len(centres), memory.shape[1] - 1, int(state[at.ROWS])
    z, raw, active = vector(regressors), vector(size + 1), new_activations(centres)
    unit_weights, unit_features = table(params, state, at.WEIGHTS)[i][regressors:], raw[regressors:]
    tile, filled = zeros(len(products), TILE), 0
    for row in range(start, rows):
        at_rest = record[row, at.AGE] == 0
        read_regressors(params, record, row, int(state[at.DELAY]), z)
        write_features(terms, centres, widths, z, active, raw)
        raw[size] = 0.0 if at_rest else record[row, at.SIGNALS + i] - record[row - 1, at.SIGNALS + i]
        whiten(c, memory, raw, starts_afresh(record, row))
        if scales.size:
            for s in range(regressors):
                brief[row, s] = z[s]
            brief[row, regressors], brief[row, regressors + 1] = dot(unit_weights, unit_features), raw[size]
            for j in range(size + 1):
                tile[j, filled] = scales[row] * memory[1, j]
            filled += 1
            if filled == TILE or row == rows - 1:
                add_products(tile, filled, products)
                filled = 0


@kernel(inline="always")
def _group(j: int, regressors: int, units: int) -> int:
    """Which ridge weight ``j`` has."""
    return j if j < regressors else regressors + (j - regressors) // units


@kernel(inline="always")
def _alternates(weights: Array, level: int, last_lag: int) -> bool:
    """Whether a measurement's weights on its own past have a pole near or beyond z = −1."""
    at_minus_one = weights[last_lag] - 2
    for s in range(level, last_lag):
        at_minus_one -= weights[s] * 2.0 ** (s - level)
    return at_minus_one > -0.1


@kernel(**INTERNAL)
def fit(params: Array, state: Array, i: int, scales: Array, samples: float, rounds: int, brief: Array) -> float:
    """Fit measurement ``i``, counting the record as ``samples`` samples. Returns twice the log evidence.

    A ridge of zero starts afresh.
    """
    weights, ridges = table(params, state, at.WEIGHTS)[i], table(params, state, at.RIDGES)[i]
    allowed, prior = table(params, params, at.ALLOWED)[i], table(params, params, at.PRIOR)[i]
    size, units, regressors = weights.size, int(params[at.UNITS]), prior.size
    products = zeros(in_fours(size + 1), in_fours(size + 1))
    replay(params, state, i, at.FIRST_ROW, scales, products, brief)
    # What is fitted is the weights' distance from their prior means.
    for s in range(regressors):
        if prior[s]:
            products[size, size] += prior[s] * (prior[s] * products[s, s] - 2 * products[size, s])
            for j in range(size):
                products[size, j] -= prior[s] * products[max(s, j), min(s, j)]
    target_power = abs(products[size, size]) + 1e-100
    floor = samples * RESOLUTION**2 + RELATIVE_RESOLUTION**2 * target_power
    resolution = UNIT_RESOLUTION if params[at.MEASURED] == 1 else COUPLED_UNIT_RESOLUTION

    with_units = samples >= SAMPLES_FOR_UNITS and state[at.STEP] >= state[at.LINEAR_UNTIL]
    groups, used = (ridges.size, size) if with_units else (regressors, regressors)
    factor, inverse = zeros(used + 1, used + 1), zeros(used, used)
    power, spread, penalty = vector(groups), vector(used), vector(used)
    for j in range(used):
        group = _group(j, regressors, units)
        power[group] += products[j, j] / (1 if j < regressors else units) + 1e-30
        if not allowed[group]:
            ridges[group] = FORBIDDEN
        elif not ridges[group] > 0:
            ridges[group] = FIRST_RIDGE if j < regressors else FIRST_UNIT_RIDGE

    evidence = variance = 0.0
    level = i * (int(params[at.ORDER]) + 1)
    last_lag = level + int(params[at.ORDER])
    highest = last_lag - 1
    for turn in range(rounds + last_lag - level):
        for j in range(used + 1):
            for k in range(j + 1):
                factor[j, k] = products[size if j == used else j, size if k == used else k]
        for j in range(used):
            group = _group(j, regressors, units)
            penalty[j] = ridges[group] * power[group]
            factor[j, j] += penalty[j]
        cholesky(factor, used + 1)
        back_substitute(factor, used, weights)
        invert_triangle(factor, inverse)
        variance = (factor[used, used] ** 2 + floor) / samples
        evidence = -samples * np.log(variance)
        for j in range(used):
            evidence -= np.log(factor[j, j] ** 2 / penalty[j])
            spread[j] = 0.0
        if highest > level + 1 and _alternates(weights, level, last_lag):
            # Such a pole, cancelled by a zero, trims the one-step miss and ruins every longer prediction.
            ridges[highest], highest = FORBIDDEN, highest - 1
            continue
        if turn >= rounds - 1:
            break
        for j in range(used):
            for k in range(j + 1):
                spread[k] += inverse[j, k] ** 2
        for group in range(groups):
            first = group if group < regressors else regressors + (group - regressors) * units
            freedom = squares = 1e-100
            for j in range(first, first + (1 if group < regressors else units)):
                freedom += max(1 - penalty[j] * spread[j], 1e-12)
                squares += weights[j] ** 2
            unresolved = 0.0 if group < regressors else resolution**2 * target_power / samples
            ridge = max((variance + unresolved) * SPARSITY * freedom / squares, variance / LARGEST_VARIANCE)
            ridge /= power[group]
            if group >= regressors:
                # No term is expected to be larger than the target, so terms do not cancel each other.
                ridge = max(ridge, variance * units / target_power)
            if allowed[group] and not highest < group < last_lag:
                ridges[group] = min(max(ridge, LEAST_RIDGE), SWITCHED_OFF)

    root = root_of(params, state, i)
    for j in range(size):
        alive = j < used and ridges[_group(j, regressors, units)] < SWITCHED_OFF
        weights[j] = (weights[j] if alive else 0.0) + (prior[j] if j < regressors else 0.0)
        for k in range(size):
            root[k, j] = inverse[k, j] if alive and k < used else 0.0
    table(params, state, at.ERRORS)[at.FITTED, i] = variance
    return evidence
