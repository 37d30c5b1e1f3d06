"""The model of its disturbances that every simulator gets, and the predictions that the two make together.

What a simulator's run leaves of the measurements is taken to be an autoregression, as in a Box–Jenkins model. An
unstable simulator would run away, so it runs as the observer with the least gain that holds it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag, solve_discrete_are
from scipy.signal import fftconvolve

from nncontrol.core.arrays import Array
from nncontrol.models.lagged import LaggedModel
from nncontrol.models.process import ProcessModel
from nncontrol.models.replay import Replay
from nncontrol.networks.search.folds import LEAD
from nncontrol.networks.splines import Lags, Recording

_MOST_ORDER = 24
_LOST = 1e5  # a run this far from its standardised data has diverged


@dataclass(frozen=True, eq=False)
class Disturbances:
    """w(k) = Σ weights[i] w(k − 1 − i) + e(k), where w is the error of the run and e is the innovation.

    ``gain`` (states, outputs) corrects the run by w. That reaches the outputs through the simulator's ``transition``
    and ``readout`` matrices. All three are empty for a simulator that runs freely.

    Weights that suit the next sample can extrapolate wildly. So for each output of a simulator that runs freely, row
    i of ``shrinkage`` is the share of the forecast of w, 2ⁱ samples ahead, that the data bore out.
    """

    weights: Array
    gain: Array
    transition: Array
    readout: Array
    shrinkage: Array = field(default_factory=lambda: np.ones((1, 1)))

    @classmethod
    def holding(cls, simulator: LaggedModel, rows: int) -> Self:
        """White noise, with a gain if a motion of the simulator grows severalfold within these rows."""
        p = len(simulator.interface.outputs)
        return cls(np.empty((0, p, p)), *_observer(simulator, rows))

    @classmethod
    def of(cls, simulator: LaggedModel, recordings: Sequence[Recording]) -> Self:
        white = cls.holding(simulator, max(len(y) for _, y in recordings))
        starts = [(u, y, min(start_rows(simulator), len(y) // 2)) for u, y in recordings]
        return white.fitted([white.errors(simulator, u, y, given)[given:] for u, y, given in starts], np.inf)

    def fitted(self, errors: list[Array], horizon: float) -> Self:
        """To stretches of w, for predictions up to this far ahead."""
        model = replace(self, weights=_autoregression(errors)) if errors else self
        if self.gain.size or not model.weights.size:
            return model
        horizons = 2 ** np.arange(1 + int(np.log2(min(2 * horizon - 1, max(map(len, errors)) / 2))))
        w, past = np.vstack(errors), np.concatenate([np.arange(len(each)) for each in errors]) - len(model.weights)
        forecasts = w - np.concatenate([model.misses(each, horizons) for each in errors], axis=1)
        forecasts[past < horizons[:, None]] = 0
        shares = np.sum(forecasts * w, axis=1) / (np.sum(forecasts**2, axis=1) + 1e-300)
        return replace(model, shrinkage=np.nan_to_num(shares).clip(0, 1))

    def misses(self, errors: Array, horizons: Any) -> Array:
        """What predictions leave of w, as (horizons, rows, outputs): the effect of the innovations that came since."""
        innovations, response = self.innovations(errors), self.impulse_response(min(max(horizons), len(errors)))
        misses = np.array([_convolved(innovations, response[:steps]) for steps in horizons])
        shares = [np.interp(np.log2(horizons), range(len(each)), each) for each in self.shrinkage.T]
        return errors - np.transpose(shares)[:, None] * (errors - misses)

    @np.errstate(over="ignore", invalid="ignore")
    def errors(self, simulator: LaggedModel, u: Array, y: Array, given: int) -> Array:
        """w, for a run that starts from the first ``given`` rows. It is zero on those."""
        state, inputs = simulator.state_after(u, y[:given]), simulator.arriving(u, given - 1, len(y) - 1)
        run = Replay(simulator).follow(state, inputs, y[given:], self.gain)
        return np.pad(y[given:] - run, ((given, 0), (0, 0)))

    def innovations(self, errors: Array) -> Array:
        """They count as zero until there is a past to predict from."""
        result = errors.copy()
        for lag, weight in enumerate(self.weights, 1):
            result[lag:] -= errors[:-lag] @ weight.T
        result[: len(self.weights)] = 0
        return result

    def impulse_response(self, steps: int) -> Array:
        """From the innovations to the outputs, as (steps, outputs, outputs)."""
        # One linear system, whose state is w and its past, and then what the corrections have added to the simulator's
        (order, p, _), n = self.weights.shape, len(self.transition)
        own = p * (order + 1)
        A = block_diag(np.eye(own, k=-p), self.transition)
        A[:p, : own - p], A[own:, :p] = self.weights.transpose(1, 0, 2).reshape(p, -1), self.transition @ self.gain
        states = np.eye(own + n, p)
        while states.shape[1] < p * steps:  # doubling
            states, A = np.hstack([states, A @ states]), A @ A
        return (states[:p] + self.readout @ states[own:]).reshape(p, -1, p).transpose(1, 0, 2)[:steps]

    @np.errstate(over="ignore", invalid="ignore")
    def predict(self, simulator: LaggedModel, u: Array, y: Array, horizon: int) -> Array:
        """Row k from the outputs up to k − ``horizon``. An early row has a run that starts from fewer rows."""
        most, order = min(start_rows(simulator), len(y)), len(self.weights)
        predicted, end = y.copy(), len(y)
        for given in sorted({most, most // 2, most // 4, 1} - {0}, reverse=True):
            first = 1 if given == 1 else min(given + horizon, end)  # once an error of that run has been seen
            errors = self.errors(simulator, u[:end], y[:end], min(given, end))
            predicted[first:end] -= self.misses(np.pad(errors, ((order, 0), (0, 0))), [horizon])[0, order + first :]
            end = first
        return predicted


def start_rows(simulator: LaggedModel) -> int:
    return LEAD + max(max(simulator.past.first_lags) - 1, 0)


def _convolved(innovations: Array, response: Array) -> Array:
    if len(response) > 100:
        return fftconvolve(innovations[:, None], response, axes=0)[: len(innovations)].sum(axis=2)
    misses = np.zeros(innovations.shape)
    for i, j in np.ndindex(response.shape[1:]):
        misses[:, i] += np.convolve(innovations[:, j], response[:, i, j])[: len(misses)]
    return misses


def growth_of(simulator: LaggedModel) -> float:
    """The factor by which a linear simulator's most lasting motion changes in a sample."""
    A = _linear_system(simulator)[0]
    return float(np.abs(np.linalg.eigvals(A)).max()) if np.isfinite(A).all() else np.inf


def _linear_system(simulator: LaggedModel) -> tuple[Array, Array]:
    """A and C."""
    n, p = len(simulator.physical_states), len(simulator.interface.outputs)
    slopes = Replay(simulator).slopes(simulator.initial_state(), np.zeros(simulator.past.inputs))
    return slopes[:n, :n], slopes[-p:, :n]


def _observer(simulator: LaggedModel, rows: int) -> tuple[Array, Array, Array]:
    """The gain, A and C. They are empty unless a motion grows severalfold within these rows."""
    p = len(simulator.interface.outputs)
    if (simulator.is_linear or isinstance(simulator, ProcessModel)) and growth_of(simulator) > 1 + 2 / rows:
        A, C = _linear_system(simulator)
        with suppress(ValueError, np.linalg.LinAlgError):  # no observer holds it, which its errors will show
            P = solve_discrete_are(A.T, C.T, 1e-9 * np.eye(len(A)), np.eye(p))
            return np.linalg.solve(C @ P @ C.T + np.eye(p), C @ P).T.copy(), A, C
    return np.empty((0, p)), np.empty((0, 0)), np.empty((p, 0))


def _autoregression(errors: list[Array]) -> Array:
    """One Cholesky factor gives the regression of every order."""
    p, rows = errors[0].shape[1], sum(map(len, errors))
    most = min(_MOST_ORDER, 100 // p, rows // (10 * p), max(map(len, errors)) // 3)
    if most < 1 or not all(np.abs(each).max(initial=0) < _LOST for each in errors):
        return np.empty((0, p, p))
    past, now = Lags.of([most] * p, []).table([(each[:, :0], each) for each in errors])
    table = np.hstack([past.reshape(-1, p, most).transpose(0, 2, 1).reshape(len(now), -1), now])
    gram = table.T @ table
    root = np.linalg.cholesky(gram + np.diag(1e-13 * np.diag(gram) + 1e-20))
    left = np.cumsum(root[-p:, ::-1] ** 2, axis=1)[:, ::-1][:, ::p]  # each output's squared error, for each order
    order = int(np.argmin(len(now) * np.log(left).sum(axis=0) + 2 * p**2 * np.arange(most + 1)))
    n = order * p
    weights = np.linalg.solve(root[:n, :n].T, root[-p:, :n].T).T
    growth = np.abs(np.linalg.eigvals(np.vstack([weights, np.eye(n)])[:n])).max(initial=1.0)
    growth = growth if growth > 1 + 20 / rows else 1.0  # the roots of a load that is integrated lie just about 1
    return weights.reshape(p, order, p).transpose(1, 0, 2) / growth ** np.arange(1, order + 1)[:, None, None]
