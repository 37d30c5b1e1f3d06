"""The network as published: one tensor basis, clamped to its range and trained by gradient descent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from nncontrol.core.arrays import Array
from nncontrol.networks.bsrnn.hidden import HiddenLearner, Started
from nncontrol.networks.bsrnn.system import OutputError, Readout, RecurrentSystem, present
from nncontrol.networks.splines import Basis, Lags, Recording, Recurrence, SplineMap, span_of, tensor_basis
from nncontrol.networks.splines.basis import refuse_large
from nncontrol.networks.splines.descent import Blocks, GradientDescent, History, descend, descend_static

HIDDEN_MARGIN = 0.2  # a hidden state ranges further than the linear model's does


@dataclass(frozen=True)
class TensorTraining:
    """Trains each of the paper's nets with one degree, one count of inner knots and one rule."""

    degree: int
    knots: int
    rule: GradientDescent

    def dynamics(self, lags: Lags, recordings: Sequence[Recording], parallel: bool) -> tuple[Recurrence, History]:
        """Learn a recurrence of measured signals, from zero weights."""
        points, targets = lags.table(recordings)
        basis = self._basis(*span_of(points))
        model = Recurrence(lags, SplineMap(basis, np.zeros((targets.shape[1], basis.size))))
        horizon = None if parallel else 1
        if self.rule.update == "batch" and (self.rule.gradient == "truncated" or not parallel):
            blocks = _sparse_blocks(model, recordings, horizon)
        else:
            system = RecurrentSystem(model, SplineMap.affine(present(lags)))
            blocks = self._problem(system, recordings, [x for _, x in recordings], horizon=horizon).blocks
        weights, history = descend(blocks, model.map.weights.ravel(), self.rule)
        return model.with_weights(weights), history

    def readout(self, states: Array, y: Array) -> SplineMap:
        """Learn the output map from measured states."""
        basis = self._basis(*span_of(states))
        return SplineMap(basis, descend_static(basis.design(states), y, self.rule)[0])

    def hidden(self, lags: Lags, recordings: Sequence[Recording], known: Readout | None) -> tuple[Started, History]:
        """Learn from outputs alone. Zero weights have no gradient here, so it starts from a linear model."""
        refuse_large((self.knots + self.degree + 1) ** len(lags.taps))
        learner = HiddenLearner(lags, recordings, known)
        dynamics, readout = learner.linear.system.dynamics, learner.linear.system.readout
        if known is None and isinstance(readout, SplineMap):
            readout = self._as_tensor(readout)
        system = RecurrentSystem(Recurrence(lags, self._as_tensor(dynamics.map)), readout)
        problem = self._problem(system, recordings, learner.linear.starts, joint=known is None, skip=learner.skip)
        weights, history = descend(problem.blocks, problem.weights, self.rule)
        return Started(problem.at(weights), learner.linear.starts), history

    def _basis(self, low: Array, high: Array) -> Basis:
        refuse_large((self.knots + self.degree + 1) ** len(low))
        return tensor_basis(list(np.linspace(low, high, self.knots + 2).T), self.degree)

    def _as_tensor(self, linear: SplineMap) -> SplineMap:
        margin = HIDDEN_MARGIN * (linear.basis.high - linear.basis.low) / 2
        basis = self._basis(linear.basis.low - margin, linear.basis.high + margin)
        grid = np.meshgrid(*(axis.centres for axis in basis.axes), indexing="ij")
        return SplineMap(basis, linear(np.column_stack([each.ravel() for each in grid])).T)

    def _problem(
        self, system: RecurrentSystem, recordings: Sequence[Recording], starts: Sequence[Array], **options: Any
    ) -> OutputError:
        return OutputError(
            system,
            recordings,
            starts,
            factor=np.ones(recordings[0][1].shape[1]),
            truncated=self.rule.gradient == "truncated",
            step=1 if self.rule.update == "step" else None,
            **options,
        )


def _sparse_blocks(model: Recurrence, recordings: Sequence[Recording], horizon: int | None) -> Blocks:
    """The truncated gradient, which needs only the basis functions that the run makes active."""

    def blocks(weights: Array) -> Iterator[tuple[Any, Array]]:
        for u, x in recordings:
            run = model.with_weights(weights).simulate(u, x, horizon)
            design = model.map.basis.design(model.lags.regressors(u, x if horizon else run))
            slopes = design if x.shape[1] == 1 else sparse.block_diag([design] * x.shape[1], "csr")
            yield slopes, (x - run)[model.lags.depth :].T.ravel()

    return blocks
