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
    """The inverse of :func:`observation_size`, rounded down."""
    return (size - 3 * len(interface.outputs)) // (len(interface.measurements) + len(interface.inputs))


def observation_arrays(interface: Interface, memory: int) -> tuple[Array, Array]:
    """The kernels' params and state. The state is the observation, then a flag set by the first measurement."""
    measurements, inputs = interface.measurements, interface.inputs
    params = pack(
        memory, len(inputs), measurements.middle, measurements.half_span, inputs.middle, inputs.half_span
    )
    unmeasured = np.zeros(observation_size(interface, memory) - memory * len(inputs))
    return params, pack(unmeasured, np.tile(inputs.scale(interface.rest_input), memory), 0)


@kernel(inline="always")
def _limited(value: float) -> float:
    return min(max(value, -LIMIT), LIMIT) if value == value else 0.0


@kernel(inline="always")
def _push(history: Array, values: Array, middle: Array, half_span: Array) -> None:
    n = values.size
    for i in range(history.size - 1, n - 1, -1):
        history[i] = history[i - n]
    for i in range(n):
        history[i] = _limited((values[i] - middle[i]) / half_span[i])


@kernel(inline="always")
def observe(params: Array, state: Array, r: Array, y: Array) -> None:
    """Bring the observation up to date: r(k), r(k+1), r(k+1) − y(k), then the measurements, newest first."""
    memory, n, p = int(params[0]), y.size, r.shape[1]
    middle, half_span = params[2 : 2 + n], params[2 + n : 2 + 2 * n]
    for i in range(p):
        state[i] = _limited((r[0, i] - middle[i]) / half_span[i])
        state[p + i] = _limited((r[1, i] - middle[i]) / half_span[i])
        state[2 * p + i] = _limited((r[1, i] - y[i]) / half_span[i])
    for _ in range(1 if state[-1] else memory):
        _push(state[3 * p : 3 * p + memory * n], y, middle, half_span)
    state[-1] = 1


@kernel(inline="always")
def remember_input(params: Array, state: Array, u: Array) -> None:
    """Add an applied input to the end of the observation, newest first."""
    m = u.size
    _push(state[-1 - int(params[0]) * m : -1], u, params[-2 * m : -m], params[-m:])


@kernel(inline="always")
def to_physical(action: Array, low: Array, high: Array, u: Array) -> bool:
    """Map an action from [−1, 1], clipped, to the input range. Returns whether it was finite."""
    finite = True
    for i in range(u.size):
        finite &= abs(action[i]) < np.inf
        u[i] = min(max((low[i] + high[i]) / 2 + (high[i] - low[i]) / 2 * action[i], low[i]), high[i])
    return finite
