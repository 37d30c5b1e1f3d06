"""The GRNN's arithmetic for one query, callable from other kernels. Nothing here checks its arguments.

A fitted network travels as one array, which `Network.pack` writes and `unpack` reads:

- a header, whose entries are named below;
- the frame, a column a feature: 1/bandwidth, the box around the centres, and a linear trend;
- the table, a column a unit: its centre, its targets less the trend, and its weight;
- for a network reduced by PCA, the inputs' mean and then a row for each component.
"""

import numpy as np

from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel
from nncontrol.networks.grnn.planes import fit_plane
from nncontrol.networks.grnn.vectors import FUSED, TILE, decay, dot, scale_to_unit_sum, smallest

FEATURES, OUTPUTS, UNITS, CAPACITY, MANHATTAN, RIDGE, PROJECTED_INPUTS, HEADER = range(8)
INVERSE, LOW, HIGH, ORIGIN, SLOPES = range(5)


@kernel(fastmath=FUSED)
def _add_squares(centres: Array, low: float, high: float, inverse: float, x: float, out: Array) -> None:
    """Add one feature's squared distances, less that from x to [low, high], which every unit shares.

    Left in, the shared part would round away the differences between units when x is far off.
    """
    edge = min(max(x, low), high)
    beyond = 2 * (x - edge) * inverse
    if abs(beyond) > 1e150:
        beyond = 1e150 if beyond > 0 else -1e150
    for j in range(len(out)):
        gap = (edge - centres[j]) * inverse
        out[j] += gap * (gap + beyond)


@kernel(fastmath=FUSED)
def activations(centres: Array, inverse_widths: Array, x: Array, out: Array) -> None:
    """Write hⱼ = exp(−Dⱼ/2) / Σ exp(−D/2), with Dⱼ = ‖(x − cⱼ)/σ‖², to ``out[:units]``. Allocates nothing.

    ``centres`` is (features, units) and ``inverse_widths`` is 1/σ for each feature. Far from every centre,
    the nearest takes all the weight. A NaN in ``x`` gives NaN.
    """
    features, units = centres.shape
    least = np.inf
    for j in range(units):
        squared = 0.0
        for f in range(features):
            squared += ((x[f] - centres[f, j]) * inverse_widths[f]) ** 2
        out[j] = squared
        least = min(least, squared)
    if least > 1e4:
        least = _far_squares(centres, inverse_widths, x, out)
    total = 0.0
    for j in range(units):
        out[j] = decay(0.5 * (out[j] - least))
    for j in range(units):
        total += out[j]
    factor = 1 / total
    for j in range(units):
        out[j] *= factor


@kernel
def _far_squares(centres: Array, inverse_widths: Array, x: Array, out: Array) -> float:
    squared = out[: centres.shape[1]]
    squared[:] = 0.0
    for f in range(len(centres)):
        low = high = centres[f, 0]
        for centre in centres[f]:
            low, high = min(low, centre), max(high, centre)
        _add_squares(centres[f], low, high, min(inverse_widths[f], 1e100), x[f], squared)
    return smallest(squared)


@kernel
def unpack(packed: Array) -> tuple[Array, Array]:
    """Views of the frame and the table."""
    features, outputs, capacity = int(packed[FEATURES]), int(packed[OUTPUTS]), int(packed[CAPACITY])
    middle = HEADER + (SLOPES + outputs) * features
    rows = features + outputs + 1
    return (
        packed[HEADER:middle].reshape((SLOPES + outputs, features)),
        packed[middle : middle + rows * capacity].reshape((rows, capacity)),
    )


@kernel(fastmath=FUSED)
def distances(frame: Array, table: Array, manhattan: bool, x: Array, out: Array) -> None:
    """D in bandwidths from x to the first ``len(out)`` units, less the D from x to the frame's box."""
    for start in range(0, len(out), TILE):
        part = out[start : start + TILE]
        for j in range(len(part)):
            part[j] = 0.0
        for f in range(frame.shape[1]):
            centres, low, high, inverse = table[f, start:], frame[LOW, f], frame[HIGH, f], frame[INVERSE, f]
            if manhattan:
                edge = min(max(x[f], low), high)
                for j in range(len(part)):
                    part[j] += abs(edge - centres[j]) * inverse
            else:
                _add_squares(centres, low, high, inverse, x[f], part)


@kernel(fastmath=FUSED)
def normalise(h: Array, weights: Array) -> None:
    """Turn distances D into wⱼ exp(−Dⱼ/2) / Σ w exp(−D/2). Counting from the least D avoids 0/0."""
    least = smallest(h)
    for j in range(len(h)):
        h[j] = weights[j] * decay(0.5 * (h[j] - least))
    scale_to_unit_sum(h)


@kernel
def workspace(packed: Array) -> tuple[Array, Array, Array]:
    """The ``prior`` (zero), ``h`` and ``plane`` that `estimate` takes."""
    features, outputs = int(packed[FEATURES]), int(packed[OUTPUTS])
    prior, plane = np.zeros((outputs, features)), np.zeros((outputs + 2, features + outputs))
    return prior, np.empty(int(packed[UNITS])), plane


@kernel
def estimate(
    packed: Array, x: Array, unit: int, kept: float, prior: Array, h: Array, plane: Array, out: Array
) -> None:
    """Predict from the first ``len(h)`` units, leaving their activations in ``h``.

    For leave-one-out, ``unit`` (unless negative) lies at x and keeps only the share ``kept`` of its weight,
    and ``prior`` is the change in the trend's slopes without it.
    """
    frame, table = unpack(packed)
    features, outputs = frame.shape[1], len(frame) - SLOPES
    distances(frame, table, packed[MANHATTAN] > 0, x, h)
    if unit >= 0:
        h[unit] = -2 * np.log(kept)
    normalise(h, table[-1])
    if packed[RIDGE] == 0:
        for output in range(outputs):
            out[output] = dot(h, table[features + output])
    else:
        fit_plane(table, frame[INVERSE], packed[RIDGE], prior, h, x, plane, out)
        for output in range(outputs):
            for f in range(features):
                out[output] += frame[SLOPES + output, f] * (x[f] - frame[ORIGIN, f])


@kernel
def predict_packed(packed: Array, x: Array, out: Array) -> None:
    """Write the prediction at ``x``, in the data's units, to ``out[:outputs]``.

    ``packed`` is the array from `GRNN.packed`, or a contiguous slice that begins with it. It is only
    read. A NaN in ``x`` gives NaN.
    """
    features, inputs = int(packed[FEATURES]), int(packed[PROJECTED_INPUTS])
    point = np.empty(features)
    start = HEADER + (SLOPES + int(packed[OUTPUTS])) * features
    start += (features + int(packed[OUTPUTS]) + 1) * int(packed[CAPACITY])
    for f in range(features):
        point[f] = 0.0 if inputs else x[f]
        for i in range(inputs):
            point[f] += packed[start + (f + 1) * inputs + i] * (x[i] - packed[start + i])
    prior, h, plane = workspace(packed)
    estimate(packed, point, np.int64(-1), 0.0, prior, h, plane, out)
