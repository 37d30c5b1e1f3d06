"""The extended Kalman filter, for any model that gives its values and slopes.

A model is two kernels. ``x`` is the state followed by one unknown offset for each input, and ``memory`` holds
whatever the model must remember that is not uncertain, such as inputs on their way through a dead time.

- ``transition(model, x, memory, u, following, F)`` writes the next state and ∂following/∂x, and moves
  ``memory`` on;
- ``observe(model, x, memory, y, H)`` is given the state alone. It writes the measurement and, unless ``H`` is
  empty, ∂y/∂state.
"""

import numpy as np
from scipy.linalg import block_diag

from nncontrol.core.arrays import Array, pack
from nncontrol.core.jit import kernel
from nncontrol.core.protocols import Kernel

# Just below 1, so that an offset which the sensors cannot see keeps a finite variance.
OFFSET_MEMORY = 1 - 1e-6


def pack_params(process: Array, drift: Array, measurement: Array, model: Array) -> Array:
    """From Q, the offsets' deviation a step, and the measurements' variances. Infinity ignores a sensor."""
    sizes = len(process), len(process) + len(drift), len(measurement)
    return pack(sizes, block_diag(process, np.diag(drift**2)), measurement, model)


def pack_state(state: Array, covariance: Array, drift: Array, memory: Array) -> Array:
    """From the first estimate and its covariance, which may cover the offsets too."""
    if len(covariance) == len(state):
        covariance = block_diag(covariance, np.diag(drift**2))
    return pack(state, np.zeros(len(drift)), covariance, memory)


@kernel
def _parts(params: Array, state: Array) -> tuple[int, Array, Array, Array, Array, Array, Array]:
    """The state's size, then Q, R and the model, then x, P and the model's memory."""
    n, size, p = int(params[0]), int(params[1]), int(params[2])
    noise, covariance = 3 + size * size, size + size * size
    return (
        n, params[3:noise].reshape(size, size), params[noise : noise + p], params[noise + p :],
        state[:size], state[size:covariance].reshape(size, size), state[covariance:],
    )  # fmt: skip


@kernel
def _assimilate(x: Array, P: Array, y: Array, expected: Array, H: Array, R: Array) -> None:
    """K = P hᵀ/(h P hᵀ + r); x += K (y − ŷ); P = (I − K h) P (I − K h)ᵀ + K r Kᵀ, one sensor at a time.

    So a sensor that is missing is simply left out. Joseph's form keeps P positive when r is tiny.
    """
    size, n = len(x), H.shape[1]
    moved, gain = np.zeros(size), np.empty(size)
    for sensor in range(len(y)):
        h, innovation, variance = H[sensor], y[sensor] - expected[sensor], R[sensor]
        for i in range(size):
            gain[i] = _dot(P[i], h)
        innovation -= _dot(moved, h)
        variance += _dot(gain, h)
        if np.isnan(y[sensor]) or not 0 < variance < np.inf:
            continue
        for i in range(size):
            gain[i] /= variance
            moved[i] += gain[i] * innovation
        for i in range(size):
            for j in range(size):
                P[i, j] -= gain[i] * gain[j] * variance
            left = _dot(P[i, :n], h) - gain[i] * R[sensor]
            for j in range(size):
                P[i, j] -= left * gain[j]
    for i in range(size):
        x[i] += moved[i]


@kernel
def _propagate(x: Array, P: Array, following: Array, F: Array, Q: Array) -> None:
    """x = f(x); P = F P Fᵀ + Q, with the offsets' rows of f and F filled in here."""
    size, n = len(x), len(following)
    for i in range(size):
        x[i] = following[i] if i < n else OFFSET_MEMORY * x[i]
        if i >= n:
            F[i, i] = OFFSET_MEMORY
    half = np.empty((size, size))
    for i in range(size):
        for j in range(size):
            half[i, j] = _dot(F[i], P[j])
    for i in range(size):
        for j in range(i + 1):
            P[i, j] = P[j, i] = _dot(half[i], F[j]) + Q[i, j]


@kernel(allocates=False)
def _dot(longer: Array, other: Array) -> float:
    total = 0.0
    for i in range(len(other)):
        total += longer[i] * other[i]
    return total


@kernel(inline="always")
def correct_with(observe: Kernel, params: Array, state: Array, y: Array) -> None:
    n, _, R, model, x, P, memory = _parts(params, state)
    expected, H = np.empty(len(y)), np.empty((len(y), n))
    observe(model, x[:n], memory, expected, H)
    _assimilate(x, P, y, expected, H, R)


@kernel(inline="always")
def estimate_with(observe: Kernel, params: Array, state: Array, estimate: Array, std: Array, y: Array) -> None:
    n, _, _, model, x, P, memory = _parts(params, state)
    for i in range(n):
        estimate[i], std[i] = x[i], np.sqrt(max(P[i, i], 0.0))
    observe(model, x[:n], memory, y, np.empty((0, 0)))


@kernel(inline="always")
def predict_with(transition: Kernel, params: Array, state: Array, u: Array) -> None:
    n, Q, _, model, x, P, memory = _parts(params, state)
    following, F = np.empty(n), np.zeros(P.shape)
    transition(model, x, memory, u, following, F)
    _propagate(x, P, following, F, Q)
