"""The three kinds of dynamics that a model can hold, and running any of them freely."""

import numpy as np

from nncontrol.core.arrays import Array
from nncontrol.identification.grnn_recurrence import GRNNRecurrence
from nncontrol.networks.splines import Recurrence
from nncontrol.networks.state_space import StateSpace

Lagged = Recurrence | GRNNRecurrence
Dynamics = Lagged | StateSpace

_WINDOW = 40
_MOST_UNKNOWNS = 15
_NUDGE = 1e-7


def free_run(dynamics: Dynamics, u: Array, y0: Array) -> Array:
    """The rows ``y0``, then the run that follows them. Before its first row the plant is taken to be at rest."""
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(dynamics, StateSpace):
            return dynamics.simulate(u, y0)
        depth = dynamics.lags.depth
        first = max(len(y0) - depth - _WINDOW, 0)
        if isinstance(dynamics, Recurrence) and (start := denoised_start(dynamics, u[first:], y0[first:])) is not None:
            return np.vstack([y0, dynamics.simulate(u[first:], start)[len(y0) - first :]])
        u, history = (np.pad(signal, ((depth, 0), (0, 0)), mode="edge") for signal in (u, y0))
        return np.vstack([y0, dynamics.simulate(u[len(y0) :], history[len(y0) :])[depth:]])


def denoised_start(model: Recurrence, u: Array, y: Array) -> Array | None:
    """The first ``depth`` outputs from which the free run best follows the next rows of ``y``.

    A run from noisy samples carries their noise, amplified, and an integrator never forgets it. If the errors
    are disturbances and not sensor noise, one-step prediction follows ``y`` more closely, and there is None.
    """
    depth, own = model.lags.depth, max(map(max, model.lags.outputs))
    y = y[: depth + _WINDOW]
    u, start = u[: len(y)], y[:depth]
    if len(y) < depth + 2 * own + 2 or own * y.shape[1] > _MOST_UNKNOWNS:
        return None

    def misses(change: Array) -> Array:
        moved = np.vstack([start[:-own], start[-own:] + change.reshape(own, -1)])
        return (model.simulate(u, moved) - y).ravel()

    nudges = _NUDGE * np.eye(own * y.shape[1])
    base = misses(0 * nudges[0])
    slopes = np.column_stack([(misses(nudge) - base) / _NUDGE for nudge in nudges])
    if not np.isfinite(slopes).all():
        return None
    change = -np.linalg.lstsq(slopes, base)[0]
    if not np.sum(misses(change) ** 2) < np.sum((model.simulate(u, y, 1) - y) ** 2):
        return None
    return np.vstack([start[:-own], start[-own:] + change.reshape(own, -1)])


def input_lags(dynamics: Dynamics) -> tuple[int, ...]:
    """How many samples each input takes to reach an output. 1 is no dead time."""
    return dynamics.lags if isinstance(dynamics, StateSpace) else tuple(map(min, dynamics.lags.inputs))


def size(dynamics: Dynamics) -> int:
    """The number of values that were fitted."""
    if isinstance(dynamics, StateSpace):
        return dynamics.weights.size - dynamics.order**2  # a change of coordinates alters nothing
    if isinstance(dynamics, Recurrence):
        return dynamics.map.weights.size
    return dynamics.network.targets_.size
