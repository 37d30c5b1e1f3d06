"""How far to plan, and in what blocks."""

import numpy as np

from nncontrol.controllers.grnn_mpc import layout as at
from nncontrol.controllers.grnn_mpc.layout import INTERNAL, vector
from nncontrol.controllers.grnn_mpc.network import shift
from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel
from nncontrol.networks.grnn.vectors import dot

SHORTEST_HORIZON = 12
EARLY_SAMPLES = 4
LET_GO = at.unspecialised(-1)
DIED_AWAY, RUN_AWAY = 0.02, 9.0


@kernel(**INTERNAL)
def _respond(params: Array, slopes: Array, source: int, sizes: Array) -> None:
    """The largest output at each step of the linear model with these slopes, which vary along the plan.

    It responds to a step of input ``source`` or, for ``LET_GO``, to being let go from a displaced rest.
    """
    measured, each, taps = int(params[at.MEASURED]), int(params[at.ORDER]) + 1, int(params[at.TAPS])
    z, changes = vector(slopes.shape[1]), vector(measured)
    if source < 0:
        for i in range(int(params[at.OUTPUTS])):
            z[i * each] = z[(i + 1) * each - 1] = (-0.7) ** i
    for k in range(sizes.size):
        if source >= 0 and k < taps:
            z[measured * each + source * taps + k] = 1.0
        for i in range(measured):
            changes[i] = dot(z, slopes[k * measured + i])
        sizes[k] = 0.0
        for i in range(measured):
            shift(params, z, i, changes[i])
            if i < params[at.OUTPUTS]:
                sizes[k] = max(sizes[k], abs(z[i * each]))


@kernel(**INTERNAL)
def early_gain(params: Array, slopes: Array, source: int) -> float:
    """How far a unit step of one input moves the outputs in its first few samples."""
    sizes, gain = vector(EARLY_SAMPLES), 1e-9
    _respond(params, slopes, source, sizes)
    for size in sizes:
        gain = max(gain, size)
    return gain


@kernel(**INTERNAL)
def choose_horizon(params: Array, slopes: Array, limited: bool) -> int:
    """Until the plant's own motion has died away, but not so long that an unstable one runs away.

    With ``limited`` rates, even a quick plant takes its time.
    """
    sizes, horizon = vector(int(params[at.HORIZON])), 0
    _respond(params, slopes, LET_GO, sizes)
    least = 1.0
    for k in range(sizes.size):
        least = min(least, max(sizes[k], 0.1))
        if not sizes[k] < RUN_AWAY * least:
            return min(max(k, SHORTEST_HORIZON // 2), sizes.size)
        if limited or sizes[k] > DIED_AWAY:
            horizon = k
    return min(horizon + SHORTEST_HORIZON, sizes.size)


@kernel
def block_edges(step: int, horizon: int) -> Array:
    """Where the plan's blocks of constant input start, and then the horizon.

    Blocks double in length with distance. Their edges are fixed in time, so a block splits as it comes near,
    and the last step's plan is always a plan of this step.
    """
    edges, count, ahead = np.zeros(horizon + 1), 0, 0
    while ahead < horizon:
        length = 1
        while 6 * length <= ahead and (step + ahead) % (2 * length) == 0:
            length *= 2
        ahead += length
        count += 1
        edges[count] = min(ahead, horizon)
    return edges[: count + 1]
