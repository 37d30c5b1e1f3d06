"""Trials of state-space models: what the linear and the spline ones share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nncontrol.identification.search.held_out import lead_of
from nncontrol.networks import state_space as ss
from nncontrol.networks.search.candidates import Candidate, Search, counted, describe_lags, probe
from nncontrol.networks.search.folds import Fold
from nncontrol.networks.splines import Recording

MOST_RECORDINGS = 40  # each has its own starting state to fit


class Branch(NamedTuple):
    """A candidate with its fit on each fold, from which larger ones can grow."""

    candidate: Candidate
    fits: list[ss.FittedRun]


def longest(recordings: Sequence[Recording]) -> list[Recording]:
    return sorted(recordings, key=lambda recording: -len(recording[1]))[:MOST_RECORDINGS]


def on_fold(model: ss.StateSpace, fold: Fold) -> ss.FittedRun:
    """It runs through the held-out rows as it will when it is scored, but does not see their outputs."""
    recordings = []
    for u, y, held in fold.whole:
        if not held.all():
            hidden = held & (np.arange(len(y)) >= lead_of(fold, y))
            end = np.flatnonzero(~held)[-1] + 1
            recordings.append((u[:end], np.where(hidden[:, None], np.nan, y)[:end]))
    return ss.FittedRun.of(model, longest(recordings))


def improve(search: Search, fit: ss.FittedRun, iterations: int = 40) -> ss.FittedRun:
    return ss.refine(fit, iterations, search.meter(fit.rows, fit.weights.size))


def least_error(fits: Sequence[ss.FittedRun]) -> ss.FittedRun:
    return min(fits, key=lambda fit: fit.error)


def enter(search: Search, fits: list[ss.FittedRun]) -> Branch:
    """Score one fit a fold as a candidate."""
    models = [fit.model for fit in fits]
    first = models[0]
    units, saturates = len(first.curves), bool(np.isfinite(first.limits).any())

    def refit(recordings: Sequence[Recording], _: ss.StateSpace) -> ss.StateSpace:
        """From each fold's model. They fit about alike, so keep the one nearest the rest on new inputs."""
        refitted = []
        for model in models:
            fit = improve(search, ss.FittedRun.of(model, longest(recordings)), 3)
            fit = ss.respan(fit, first.curves.shape[1]) if units and np.isfinite(fit.error) else fit
            refitted.append(improve(search, fit).model)
        runs = np.array([probe(model, search.learned[:3]) for model in refitted]).clip(-1e3, 1e3)
        return refitted[np.argmin(((runs - np.median(runs, axis=0)) ** 2).mean(axis=(1, 2)))]

    parts = [f"State space of order {first.order}"]
    if units:
        parts += [f"{counted(units, 'spline')} of {first.curves.shape[1]} weights"]
    parts += ["saturation"] * saturates + describe_lags(first.lags)
    method = "bsrnn" if units or saturates else "linear"
    weights = first.weights.size - first.order**2  # a change of coordinates alters nothing
    return Branch(search.add(method, ", ".join(parts), models, refit, weights), fits)
