"""Trials of state-space models: what the linear and the spline ones share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nncontrol.networks import state_space as ss
from nncontrol.networks.search.candidates import Candidate, Search, counted, describe_lags
from nncontrol.networks.search.folds import count_rows
from nncontrol.networks.splines import Recording

MOST_RECORDINGS = 40  # each has its own starting state to fit


class Branch(NamedTuple):
    """A candidate with its fit on each fold, from which larger ones can grow."""

    candidate: Candidate
    fits: list[ss.FittedRun]


def longest(recordings: Sequence[Recording]) -> list[Recording]:
    return sorted(recordings, key=lambda recording: -len(recording[1]))[:MOST_RECORDINGS]


def improve(search: Search, fit: ss.FittedRun, smoothing: float = 0.0, iterations: int = 40) -> ss.FittedRun:
    """``smoothing`` is the penalty on the units, as a share of the error."""
    meter = search.meter(fit.rows, fit.model.weights.size + fit.starts.size)
    return ss.refine(fit, smoothing * min(fit.error, 1.0), iterations, meter)


def least_error(fits: Sequence[ss.FittedRun]) -> ss.FittedRun:
    return min(fits, key=lambda fit: fit.error)


def enter(search: Search, fits: list[ss.FittedRun], smoothing: float = 0.0) -> Branch:
    """Score one fit a fold as a candidate."""
    models = [fit.model for fit in fits]
    first = models[0]
    units, saturates = len(first.curves), bool(np.isfinite(first.limits).any())

    def refit(recordings: Sequence[Recording], start: ss.StateSpace) -> ss.StateSpace:
        eased = smoothing * fits[0].rows / count_rows(recordings)  # the same prior counts for less against more data
        fit = least_error([improve(search, ss.FittedRun.of(model, longest(recordings)), eased, 3) for model in models])
        if units and np.isfinite(fit.error):
            fit = ss.respan(fit, first.curves.shape[1])
        return improve(search, fit, eased).model

    parts = [f"State space of order {first.order}"]
    if units:
        parts += [f"{counted(units, 'spline')} of {first.curves.shape[1]} weights", f"smoothing {smoothing:.0e}"]
    parts += ["saturation"] * saturates + describe_lags(first.lags)
    method = "bsrnn" if units or saturates else "linear"
    weights = first.weights.size - first.order**2  # a change of coordinates alters nothing
    return Branch(search.add(method, ", ".join(parts), models, refit, weights, smoothing), fits)
