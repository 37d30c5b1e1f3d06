"""The models that fit the data about as well as one that is not a process model."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.linalg import hadamard

from nncontrol.core.arrays import Array
from nncontrol.core.least_squares import NormalEquations, Problem
from nncontrol.identification.grnn_recurrence import GRNNRecurrence
from nncontrol.identification.search.hidden import longest
from nncontrol.models.lagged import LaggedModel
from nncontrol.networks.search.folds import count_rows
from nncontrol.networks.splines import Recording
from nncontrol.networks.splines.free_run import FreeRunError
from nncontrol.networks.state_space import FittedRun, StateSpace

_SIGNS = hadamard(8)[1:]  # each row has as many of one sign as of the other
_REACH = 1.5  # standard errors for each; the furthest of them all then lies about 2.5 out


def rivals_of(model: Any, recordings: Sequence[Recording], horizon: int) -> list[LaggedModel]:
    """A GRNN is trained again on halves of the data. Weights are moved as other data would have moved them."""
    if isinstance(model, GRNNRecurrence):
        parts = [np.array_split(np.arange(len(y)), _SIGNS.shape[1]) for _, y in recordings]
        halves = (
            [
                (u[rows], y[rows])
                for (u, y), own in zip(recordings, parts, strict=True)
                for rows, sign in zip(own, signs, strict=True)
                if sign > 0
            ]
            for signs in (*_SIGNS[:4], *-_SIGNS[:4])
        )
        return [GRNNRecurrence.fit(model.lags, half, model.network.sigma) for half in halves]
    entries = count_rows(recordings) * recordings[0][1].shape[1]
    if isinstance(model, StateSpace):
        run = FittedRun.of(model, longest(recordings))
        return list(_bootstrap(run, run.weights, entries, lambda weights: run.moved(weights).model, run.penalty))
    error = FreeRunError(model, recordings, np.ones(recordings[0][1].shape[1]), 1 if model.is_linear else horizon)
    return list(_bootstrap(error, model.map.weights.ravel(), entries, model.with_weights))


def _bootstrap(
    problem: Problem, weights: Array, entries: int, model_at: Callable[[Array], Any], penalty: Array | float = 0.0
) -> Iterator[Any]:
    """The wild block bootstrap, with one Gauss–Newton step for each draw. It allows for errors that are correlated."""
    blocks, gram, row = _SIGNS.shape[1], np.zeros((len(weights),) * 2), 0
    moments = np.zeros((len(weights), blocks))
    for jacobian, residual in problem.blocks(weights):
        block = (row + np.arange(len(residual))) * blocks // entries
        gram, row = gram + jacobian.T @ jacobian, row + len(residual)
        moments += jacobian.T @ (residual[:, None] * (block[:, None] == np.arange(blocks)))
    cost, gram, moments = problem.cost(weights), np.nan_to_num(gram), np.nan_to_num(moments)
    dampings = 10.0 ** np.arange(-9, 4, 2)
    steps = np.array([NormalEquations(gram, _REACH * moments @ _SIGNS.T).solve(penalty, each).T for each in dampings])
    for draw in np.concatenate([steps, -steps], axis=1).transpose(1, 0, 2):
        # A step is damped until the cost is about as quadratic as was assumed.
        sound = (step for step in draw if problem.cost(weights + step) < 1.02 * cost + 3 * step @ gram @ step)
        yield model_at(weights + next(sound, 0.0))
