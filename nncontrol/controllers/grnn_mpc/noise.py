"""The model of what the network leaves unexplained: (1 − q⁻¹) v = C(q⁻¹) e, with e white.

The difference gives integral action. The poles of C are those of an observer: near zero it trusts each
measurement, and near one it averages. Features and target both pass through (1 − q⁻¹) / C before any fit, so
that measurement noise does not bias the weights.

A filter's memory is a row with the last raw features and target, the last few filtered rows, and a leaky sum
of them.
"""

from nncontrol.controllers.grnn_mpc.layout import FILTER_ROWS, INTERNAL, NOISE_ORDER, vector
from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel
from nncontrol.networks.grnn.vectors import FUSED, dot

# Added and taken away again, it turns a decayed value to zero before it becomes a slow subnormal number.
FLUSH = 1e-30
# What v has gained in the last 20 samples or so may be misfit, so a forecast lets it pass within about five.
LEAK, PASSING = 0.95, 0.8


@kernel(**INTERNAL)
def polynomial(poles: Array) -> Array:
    """The coefficients of C, from q⁰ on."""
    coefficients = vector(NOISE_ORDER + 1)
    coefficients[0] = 1
    for i in range(NOISE_ORDER):
        for lag in range(NOISE_ORDER, 0, -1):
            coefficients[lag] -= poles[i] * coefficients[lag - 1]
    return coefficients


@kernel(allocates=False, fastmath=FUSED, **INTERNAL)
def whiten(
    c: Array,
    memory: Array,
    raw: Array,
    at_rest: bool,
) -> None:
    """Take in one raw row. The result is ``memory[1]``."""
    c1, c2, c3, c4 = c[1], c[2], c[3], c[4]
    last, first, second, third, fourth = memory[0], memory[1], memory[2], memory[3], memory[4]
    recent = memory[5]
    if at_rest:
        for j in range(raw.size):
            last[j] = raw[j]
            first[j] = second[j] = third[j] = fourth[j] = recent[j] = 0.0
        return
    for j in range(raw.size):
        value = raw[j] - last[j] - c1 * first[j] - c2 * second[j] - c3 * third[j] - c4 * fourth[j]
        fourth[j], third[j], second[j] = third[j], second[j], first[j]
        last[j], first[j] = raw[j], (value + FLUSH) - FLUSH
        recent[j] = LEAK * (recent[j] + value) + FLUSH


@kernel(**INTERNAL)
def forecast(c: Array, memory: Array, weights: Array, drift: Array, i: int) -> None:
    """Write the expected v of each coming step to column ``i`` of ``drift``."""
    misses = vector(FILTER_ROWS)
    for lag in range(FILTER_ROWS):
        misses[lag] = memory[lag, weights.size] - dot(weights, memory[lag])
    passing = (1 + c[1] + c[2] + c[3] + c[4]) * misses[NOISE_ORDER + 1]
    value, share = misses[0], 1.0
    for k in range(len(drift)):
        for lag in range(k + 1, NOISE_ORDER + 1):
            value += c[lag] * misses[lag - k]
        drift[k, i] = value - (1 - share) * passing
        share = share * PASSING if share > FLUSH else 0.0
