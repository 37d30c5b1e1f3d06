"""The three kinds of dynamics that a model can hold, and running any of them freely."""

import numpy as np

from nncontrol.core.arrays import Array
from nncontrol.identification.grnn_recurrence import GRNNRecurrence
from nncontrol.networks.splines import Recurrence
from nncontrol.networks.state_space import StateSpace

Lagged = Recurrence | GRNNRecurrence
Dynamics = Lagged | StateSpace


def free_run(dynamics: Dynamics, u: Array, y0: Array) -> Array:
    """The rows ``y0``, then the run that follows them. Before its first row the plant is taken to be at rest."""
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(dynamics, StateSpace):
            return dynamics.simulate(u, y0)
        depth = dynamics.lags.depth
        u, history = (np.pad(signal, ((depth, 0), (0, 0)), mode="edge") for signal in (u, y0))
        return np.vstack([y0, dynamics.simulate(u[len(y0) :], history[len(y0) :])[depth:]])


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
