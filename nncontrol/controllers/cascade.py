"""The outer loop of a cascade: an error in each output becomes a set point for its measured rate."""

from typing import Any

import numpy as np

from nncontrol.core.arrays import Array, pack, per_channel
from nncontrol.core.errors import NNControlError
from nncontrol.core.interface import Interface
from nncontrol.core.jit import kernel


def cascade_params(outer_gain: Any, interface: Interface) -> Array:
    """The gains, then the rate limits. Zeros stand for no cascade."""
    outputs = interface.outputs
    if outer_gain is None:
        return np.zeros(2 * len(outputs))
    if interface.rates is None:
        raise NNControlError("outer_gain makes a cascade, but this plant's rates are not measured; leave it out")
    return pack(per_channel(outer_gain, outputs.names, "outer_gain"), interface.rates.half_span)


@kernel(inline="always")
def inner_signals(params: Array, r: Array, y: Array, j: int) -> tuple[float, float, float]:
    """For loop ``j``: the set point now, the furthest one in sight, and the value that should follow them."""
    p = r.shape[1]
    limit = params[p + j]
    if limit == 0:
        return r[0, j], r[-1, j], y[j]
    rate = min(max(params[j] * (r[-1, j] - y[j]), -limit), limit)
    return rate, rate, y[p + j]
