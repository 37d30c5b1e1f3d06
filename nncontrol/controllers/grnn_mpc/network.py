"""The model of one step: Δy = a linear part + a sum of local-linear GRNNs, each along one regressor.

The regressors z are, for each measurement, y(k), its first differences and y(k−1); then, for each input, its
taps u(k−d), u(k−d−1), …. A *term* (s, t) is Σⱼ hⱼ(z_s) wⱼ · z_t, where h are normalised Gaussians. For
t = CONSTANT the last factor is 1, and for t = s it is the distance z_s − cⱼ from the unit's centre. A
measurement's weights are one for each regressor, and then a unit's worth for each of its terms.
"""

import numpy as np

from nncontrol.controllers.grnn_mpc import layout as at
from nncontrol.controllers.grnn_mpc.layout import (
    AGE,
    INPUTS,
    INTERNAL,
    MEASURED,
    ORDER,
    SIGNALS,
    TAPS,
    UNITS,
    zeros,
)
from nncontrol.core.arrays import Array, pack
from nncontrol.core.interface import Interface
from nncontrol.core.jit import kernel
from nncontrol.networks.grnn.kernels import activations
from nncontrol.networks.grnn.vectors import ANY_ORDER

CONSTANT = -1
# Predictions stop here, far outside any range, so that an unstable model overflows nothing.
FARTHEST = 1e3
# Later in a plan, a term is extended along its slope while its regressor stays within this many widths.
NEAR = 0.03


def structure(interface: Interface, units: int) -> tuple[Array, dict[int, Array]]:
    """The leading sizes of the params, and three tables with a row for each measurement.

    They hold its terms, as pairs (s, t) laid end to end; which regressors and terms it may use; and the prior
    mean of its linear weights.
    """
    outputs, measured, inputs = len(interface.outputs), len(interface.measurements), len(interface.inputs)
    # More measurements show more of the state, so each needs fewer lags.
    order, taps = {1: (4, 5), 2: (3, 4)}.get(measured, (2, 3))
    spans = interface.measurements.half_span
    each = order + 1
    levels = [i * each for i in range(measured)]
    pushes = [measured * each + j * taps for j in range(inputs)]
    positions, rates = levels[:outputs], levels[outputs:]
    linear, rows = np.ones((measured, measured * each + inputs * taps)), []
    prior = np.zeros_like(linear)
    for i, y in enumerate(levels):
        change, last, u = y + 1, y + order, pushes[0]
        terms = [(signal, CONSTANT) for signal in levels + pushes]
        if rates and i < outputs:
            # An output moves by its measured rate. Other regressors would only be rivals for the same part.
            terms = [(position, rate) for position in positions for rate in rates]
            linear[i] = np.isin(np.arange(linear.shape[1]), [*rates, rates[i] + 1])
            prior[i, rates[i]] = interface.dt * spans[outputs + i] / spans[i]
        elif rates:
            linear[i, : rates[0]] = np.arange(rates[0]) % each == 0
        else:
            terms += [(y, change), (change, CONSTANT)]
        if measured == inputs == 1:
            terms += [(y, u), (y, y), (last, CONSTANT), (last, change), (y, u + 1), (u, u), (u + 1, CONSTANT), (u, y)]
        rows.append(terms if units else [])
    most = max(map(len, rows))
    padded = [np.ravel(terms + terms[:1] * (most - len(terms))) for terms in rows]
    allowed = np.hstack([linear, [np.arange(most) < len(terms) for terms in rows]])
    tables = {at.TERMS: np.array(padded, dtype=float), at.ALLOWED: allowed, at.PRIOR: prior}
    return pack(outputs, measured, inputs, order, taps, units), tables


@kernel(inline="always")
def shift(params: Array, z: Array, i: int, change: float) -> None:
    """Move measurement ``i``'s regressors on by one sample, in which it changed by ``change``."""
    order = int(params[ORDER])
    at = i * (order + 1)
    z[at + order] = z[at]
    z[at] += change
    for lag in range(1, order):
        z[at + lag], change = change, change - z[at + lag]


@kernel(allocates=False, **INTERNAL)
def read_regressors(params: Array, record: Array, row: int, delay: int, z: Array) -> None:
    """The regressors that predict ``row`` of the record. Before a run's first row, the plant was at rest."""
    measured, order, taps = int(params[MEASURED]), int(params[ORDER]), int(params[TAPS])
    first = row - int(record[row, AGE])
    for i in range(measured):
        at = i * (order + 1)
        for lag in range(order):
            z[at + lag] = record[max(row - 1 - lag, first), SIGNALS + i]
        z[at + order] = z[at + 1]
        for done in range(1, order):
            for lag in range(order - 1, done - 1, -1):
                z[at + lag] = z[at + lag - 1] - z[at + lag]
    for j in range(int(params[INPUTS])):
        for lag in range(taps):
            z[measured * (order + 1) + j * taps + lag] = record[max(row - delay - lag, first), SIGNALS + measured + j]


@kernel(inline="always")
def activate(centres: Array, inverse_widths: Array, z: Array, s: int, active: Array) -> None:
    """Bring row ``s`` of ``active`` up to date: the activations, their mean centre, and the z_s they are for."""
    units = centres.shape[1]
    activations(centres[s : s + 1], inverse_widths[s], z[s : s + 1], active[s])
    mean = 0.0
    for j in range(units):
        mean += active[s, j] * centres[s, j]
    active[s, units], active[s, units + 1] = mean, z[s]


@kernel(**INTERNAL)
def new_activations(centres: Array) -> Array:
    active = zeros(len(centres), centres.shape[1] + 2)
    for s in range(len(active)):
        active[s, -1] = np.nan
    return active


@kernel(allocates=False, **INTERNAL)
def write_features(
    terms: Array, centres: Array, inverse_widths: Array, z: Array, active: Array, features: Array
) -> None:
    """What one measurement's weights multiply."""
    units = centres.shape[1]
    for s in range(z.size):
        features[s] = z[s]
    for term in range(terms.size // 2):
        s, t = int(terms[2 * term]), int(terms[2 * term + 1])
        if active[s, units + 1] != z[s]:
            activate(centres, inverse_widths, z, s, active)
        factor, own = 1.0 if t == CONSTANT else z[t], 1.0 if t == s else 0.0
        own_features = features[z.size + term * units :]
        for j in range(units):
            own_features[j] = active[s, j] * (factor - own * centres[s, j])


@kernel(inline="always")
def _sum_units(active: Array, weights: Array, centres: Array, moments: Array, i: int, term: int) -> None:
    """Keep Σ h w, Σ h w c and Σ h w c², under the z_s that they are for. They hold while its activations do."""
    level = first = second = 0.0
    for j in range(centres.size):
        share = active[j] * weights[j]
        level += share
        first += share * centres[j]
        second += share * centres[j] ** 2
    moments[0, i, term], moments[1, i, term] = active[-1], level
    moments[2, i, term], moments[3, i, term] = first, second


@kernel(**INTERNAL)
def new_moments(terms: Array) -> Array:
    return np.full((4, len(terms), terms.shape[1] // 2), np.nan)


@kernel(allocates=False, fastmath=ANY_ORDER, **INTERNAL)
def roll_out(
    params: Array, terms: Array, centres: Array, inverse_widths: Array, weights: Array, active: Array,
    moments: Array, z: Array, inputs: Array, drift: Array, outputs: Array, slopes: Array,
) -> None:  # fmt: skip
    """Run the model on from ``z``, which it changes, for as many rows as ``outputs`` has.

    ``inputs`` starts with the oldest tap of the first step, and ``drift`` is added to each change. ``slopes``
    gets ∂Δy/∂z, with a row for each step and measurement.
    """
    measured, taps, units = int(params[MEASURED]), int(params[TAPS]), int(params[UNITS])
    each = int(params[ORDER]) + 1
    first_tap = measured * each
    for k in range(len(outputs)):
        near = NEAR if k > 2 else 0.0
        for j in range(inputs.shape[1]):
            for lag in range(taps):
                z[first_tap + j * taps + lag] = inputs[k + taps - 1 - lag, j]
        for i in range(measured):
            row, change = k * measured + i, drift[k, i]
            for s in range(z.size):
                slopes[row, s] = weights[i, s]
                change += weights[i, s] * z[s]
            for term in range(terms.shape[1] // 2):
                at = z.size + term * units
                if weights[i, at] == 0:  # the term is switched off
                    continue
                s, t = int(terms[i, 2 * term]), int(terms[i, 2 * term + 1])
                if not abs(active[s, units + 1] - z[s]) * inverse_widths[s, 0] <= near:
                    activate(centres, inverse_widths, z, s, active)
                factor, own = 1.0 if t == CONSTANT else z[t], 1.0 if t == s else 0.0
                if moments[0, i, term] != active[s, units + 1]:
                    _sum_units(active[s], weights[i, at:], centres[s], moments, i, term)
                level, first, second = moments[1, i, term], moments[2, i, term], moments[3, i, term]
                value, moment = factor * level - own * first, factor * first - own * second
                slope = (moment - value * active[s, units]) * inverse_widths[s, 0] ** 2
                change += value + slope * (z[s] - active[s, units + 1])
                slopes[row, s] += slope
                if t != CONSTANT:
                    slopes[row, t] += level
            outputs[k, i] = change
        for i in range(measured):
            now = z[i * each]
            after = min(max(now + outputs[k, i], -FARTHEST), FARTHEST)
            shift(params, z, i, after - now)
            outputs[k, i] = after
