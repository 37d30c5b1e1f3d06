"""The observation that an agent gets, from an env and inside the loop alike."""

import numpy as np

from nncontrol.core.arrays import Array, pack
from nncontrol.core.interface import Interface
from nncontrol.core.jit import kernel

LIMIT = 10.0
MEMORY = 3


def observation_size(interface: Interface, memory: int) -> int:
    return 3 * len(interface.outputs) + memory * (len(interface.measurements) + len(interface.inputs))


def observation_memory(interface: Interface, size: int) -> int:
    """The inverse of ``observation_size``, rounded down."""
    return (size - 3 * len(interface.outputs)) // (len(interface.measurements) + len(interface.inputs))


def observation_arrays(interface: Interface, memory: int) -> tuple[Array, Array]:
    """The kernels' params and state. The state is the observation, then a flag set by the first measurement."""
    measurements, inputs = interface.measurements, interface.inputs
    params = pack(memory, len(inputs), measurements.middle, measurements.half_span, inputs.middle, inputs.half_span)
    unmeasured = np.zeros(observation_size(interface, memory) - memory * len(inputs))
    return params, pack(unmeasured, np.tile(inputs.scale(interface.rest_input), memory), 0)


@kernel(inline="always")
def _limited(value: float) -> float:
    return min(max(value, -LIMIT), LIMIT) if value == value else 0.0


@kernel(inline="always")
def _push(state: Array, at: int, end: int, stride: int, value: float, fill: bool) -> None:
    """Put ``value`` at the front of one channel's history, and move the rest back or ``fill`` it too."""
    while at < end:
        older, state[at] = state[at], value
        value = value if fill else older
        at += stride


@kernel(inline="always")
def observe(params: Array, state: Array, r: Array, y: Array) -> None:
    """Bring the observation up to date: r(k), r(k+1), r(k+1) − y(k), then the measurements, newest first."""
    memory, n, p = int(params[0]), y.size, r.shape[1]
    for i in range(n):
        middle, scale = params[2 + i], 1 / params[2 + n + i]
        _push(state, 3 * p + i, 3 * p + memory * n, n, _limited((y[i] - middle) * scale), not state[-1])
        if i < p:
            state[i] = _limited((r[0, i] - middle) * scale)
            state[p + i] = _limited((r[1, i] - middle) * scale)
            state[2 * p + i] = _limited((r[1, i] - y[i]) * scale)
    state[-1] = 1


@kernel(inline="always")
def remember_input(params: Array, state: Array, u: Array) -> None:
    """Add an applied input to the end of the observation, newest first."""
    m, end = u.size, state.size - 1
    for i in range(m):
        scaled = (u[i] - params[i - 2 * m]) / params[i - m]
        _push(state, end - int(params[0]) * m + i, end, m, scaled, False)


@kernel(inline="always")
def to_physical(action: Array, low: Array, high: Array, u: Array) -> bool:
    """Map an action from [−1, 1], clipped, to the input range. Returns whether it was finite."""
    finite = True
    for i in range(u.size):
        finite &= abs(action[i]) < np.inf
        u[i] = min(max((low[i] + high[i]) / 2 + (high[i] - low[i]) / 2 * action[i], low[i]), high[i])
    return finite
