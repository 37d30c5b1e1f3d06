"""Fitting a state-space model, and the state at the start of each recording, by its free-run error."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from nncontrol.core.arrays import Array, pack
from nncontrol.core.least_squares import levenberg_marquardt
from nncontrol.networks.splines import Recording
from nncontrol.networks.state_space.model import StateSpace

_MOST_ALIKE = 20  # rows that count as one


@dataclass(frozen=True, eq=False)
class FittedRun:
    """A model on its data. It is a problem for ``levenberg_marquardt`` in (starts, weights).

    Attributes
    ----------
    recordings
        From ``delayed``, with outputs of about unit size. The run goes through rows of NaN, and is not scored there.
    starts : array, (recordings, states)
    """

    model: StateSpace
    recordings: Sequence[Recording]
    starts: Array

    @classmethod
    def of(cls, model: StateSpace, recordings: Sequence[Recording]) -> "FittedRun":
        """Put a model on recordings, with each start estimated from the first rows."""
        data = delayed(model, recordings)
        return cls(model, data, np.array([model.start_of(v, y) for v, y in data]))

    @cached_property
    def rows(self) -> int:
        return sum(len(y) for _, y in self.recordings)

    @cached_property
    def scored(self) -> list[np.ndarray]:
        return [~np.isnan(y[:, 0]) for _, y in self.recordings]

    @cached_property
    def error(self) -> float:
        """The mean square error, summed over the outputs."""
        with np.errstate(over="ignore", invalid="ignore"):
            runs = zip(self.recordings, self.starts, self.scored, strict=True)
            total = sum(float(np.sum((y - self.model.run(v, x0))[at] ** 2)) for (v, y), x0, at in runs) / self.rows
        return total if np.isfinite(total) else np.inf

    @cached_property
    def trajectory(self) -> tuple[Array, Array]:
        """(x, u, 1) at every row, and the output error where it is scored."""
        terms, errors = [], []
        for (v, y), x0 in zip(self.recordings, self.starts, strict=True):
            states = np.empty((len(v), self.model.order))
            errors.append(y - self.model.run(v, x0, states))
            terms.append(np.column_stack([states, v, np.ones(len(v))]))
        return np.vstack(terms), np.vstack(errors)[np.concatenate(self.scored)]

    @cached_property
    def rates(self) -> Array:
        """The usual size of each equation's left side: a state's change in a step, or an output."""
        changes = np.abs(np.diff(self.trajectory[0][:, : self.model.order], axis=0))
        return pack(changes.mean(axis=0) + 1e-12, np.ones(self.model.outputs))

    @cached_property
    def spreads(self) -> Array:
        """The standard deviation of each state."""
        return self.trajectory[0][:, : self.model.order].std(axis=0) + 1e-12

    @property
    def weights(self) -> Array:
        return pack(self.starts, self.model.weights)

    @property
    def penalty(self) -> Array:
        """The prior that the units are smooth and weak, as a quadratic form in the ``weights``.

        It counts against the independent rows, which are fewer where the error is slow.
        """
        model, memory = self.model, self.model.noise[1].mean()
        independent = self.rows / min((1 + memory) / (1 - memory), _MOST_ALIKE)
        effect = np.zeros(model.matrix.shape)
        effect[:, model.projections.shape[1] :] = self.rates[:, None] ** -2
        diagonal = np.diag(pack(0 * self.starts, effect, 0 * model.projections))
        return 3 * min(self.error, 1.0) / independent * block_diag(diagonal, model.basis.roughness.toarray() / 100)

    def moved(self, weights: Array) -> "FittedRun":
        starts, rest = weights[: self.starts.size], weights[self.starts.size :]
        return FittedRun(self.model.with_weights(rest), self.recordings, starts.reshape(self.starts.shape))

    def cost(self, weights: Array) -> float:
        return self.moved(weights).error

    def blocks(self, weights: Array) -> Iterator[tuple[Array, Array]]:
        fit, n, scale = self.moved(weights), self.model.order, self.rows**-0.5
        width = n + len(weights) - self.starts.size
        for i, ((v, y), x0) in enumerate(zip(self.recordings, fit.starts, strict=True)):
            for rows, predicted, sensitivity in fit.model.sensitivities(v, x0, width):
                unseen = ~self.scored[i][rows]
                sensitivity *= scale
                sensitivity[unseen] = 0.0
                jacobian = sensitivity.reshape(-1, width)
                if len(self.recordings) > 1:
                    narrow, jacobian = jacobian, np.zeros((len(jacobian), len(weights)))
                    jacobian[:, i * n : (i + 1) * n] = narrow[:, :n]
                    jacobian[:, self.starts.size :] = narrow[:, n:]
                yield jacobian, scale * np.where(unseen[:, None], 0.0, y[rows] - predicted).ravel()

    def calibrated(self) -> "FittedRun":
        """The same fit, with the model's prior and noise taken from it."""
        if not np.isfinite(self.error):
            return self
        terms, errors = self.trajectory
        states = terms[:, : self.model.order]
        _, sizes, directions = np.linalg.svd(states - states.mean(axis=0), full_matrices=False)
        prior = np.vstack([states.mean(axis=0), sizes[:, None] * directions / np.sqrt(len(states))])
        variance = np.mean(errors**2, axis=0) + 1e-24
        memory = 1 - np.mean(np.diff(errors, axis=0) ** 2, axis=0) / (2 * variance)
        noise = np.array([np.sqrt(variance), memory.clip(0, 1 - 1e-12)])
        return replace(self, model=replace(self.model, prior=prior, noise=noise))


def delayed(model: StateSpace, recordings: Sequence[Recording]) -> list[Recording]:
    """Each recording's delayed inputs and outputs, from the first row where all are known."""
    first = max(model.lags)
    return [(model.delayed(u)[first:], y[first:]) for u, y in recordings if len(y) > first + 1]


def refine(fit: FittedRun, iterations: int = 30, stop: Callable[[Array, float], bool] | None = None) -> FittedRun:
    """Lower the free-run error, with the units' ``penalty``."""
    if not np.isfinite(fit.error):
        return fit
    best = levenberg_marquardt(fit, fit.weights, fit.penalty, iterations=iterations, stop=stop)
    return fit.moved(best.weights).calibrated()
