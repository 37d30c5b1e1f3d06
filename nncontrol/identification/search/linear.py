"""Linear models: output-error state-space models of rising order, and ARX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from nncontrol.identification.search.criterion import PredictionSearch, beats
from nncontrol.identification.search.hidden import Branch, enter, improve, least_error, longest, on_fold
from nncontrol.networks import splines as sp
from nncontrol.networks import state_space as ss
from nncontrol.networks.search.candidates import Candidate, Search, describe_lags
from nncontrol.networks.search.folds import Fold, correlation_time, count_rows

ARX_ORDERS = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20)  # a run is often given no more than 20 rows to start from
_SOONER = 0, 2, ARX_ORDERS[-1], 10**9
_MOST_STATES, _HIGH_ORDER_WORK = 48, 3.0


@dataclass
class Leads:
    """What earlier families tell later ones. A lag of 1 is no dead time, and 0 is feedthrough."""

    lags: tuple[int, ...]
    given: bool  # whether the user gave the dead times
    feedback: bool
    linear: list[Branch] = field(default_factory=list)  # the state-space model of each order

    @property
    def least_lags(self) -> tuple[int, ...]:
        """In a closed loop y(k) explains u(k) as well as the reverse, and feedthrough would model the controller."""
        return self.lags if self.given else (int(self.feedback),) * len(self.lags)


def search_linear(search: PredictionSearch, found: Leads) -> None:
    """Output error is the best estimate under sensor noise, and ARX where disturbances enter with the input."""
    # A model of higher order may take the end of a dead time for a faint start of the response. And where a
    # path is weak, the dead time may be false altogether.
    sooner = (np.maximum(np.array(found.lags) - samples, found.least_lags) for samples in _SOONER)
    best = {search_arx(search, lags): lags for lags in dict.fromkeys(tuple(each.tolist()) for each in sooner)}
    arx = next(each for each in best if not any(beats(other, each) for other in best))
    found.lags = lags = best[arx] if arx.error <= 1.1 * search.best().error else found.lags
    for fits in zip(*(_ladder(search, fold, lags) for fold in search.folds), strict=False):
        found.linear.append(enter(search, list(fits)))
        since_best = len(found.linear) - 1 - np.argmin([branch.candidate.score for branch in found.linear])
        if (
            since_best > 2 + search.outputs
            or len(found.linear) == 8 + 2 * search.outputs
            or (search.exhausted and len(found.linear) > search.outputs)
        ):
            break
    if all(arx.error < 0.9 * each.error for each in search.candidates if not isinstance(each.models[0], sp.Recurrence)):
        _search_high_orders(search, lags, found.linear[-1].fits[0].model.order)


def search_arx(search: Search, lags: tuple[int, ...]) -> Candidate:
    """Try each order that the data can support, and give the best."""
    rows, candidates = min(count_rows(fold.train) for fold in search.folds), []
    given = min(stretch.given for fold in search.folds for stretch in fold.held)
    for order in ARX_ORDERS:
        if order > 1 and (order > given or 3 * order * (search.inputs + search.outputs) > rows):
            break
        models = [sp.fit_arx(arx_lags(search.outputs, order, lags, order), fold.train) for fold in search.folds]
        structure = ", ".join([f"ARX of order {order}", *describe_lags(lags)])
        candidates.append(search.add("linear", structure, models, _refit_arx, models[0].map.weights.size))
    return min(candidates, key=lambda candidate: candidate.score)


def _search_high_orders(search: Search, lags: tuple[int, ...], order: int) -> None:
    """A structure with many modes needs more states than can be refined one by one. Leap, and refine the best."""
    search.allow(_HIGH_ORDER_WORK)
    branches: list[Branch] = []
    while (order := round(1.3 * order) + 1) <= _MOST_STATES:
        fits = [next(subspace_starts(search, fold, lags, order)) for fold in search.folds]
        branches.append(enter(search, [fit.calibrated() for fit in fits]))
        if fits[0].model.order < order or search.exhausted:
            break
    if branches and not search.exhausted:
        best = min(branches, key=lambda branch: branch.candidate.score)
        enter(search, [improve(search, fit, iterations=4) for fit in best.fits])


def _refit_arx(recordings: Sequence[sp.Recording], like: sp.Recurrence) -> sp.Recurrence:
    return sp.fit_arx(like.lags, recordings)


def subspace_starts(search: Search, fold: Fold, lags: tuple[int, ...], lowest: int = 0) -> Iterator[ss.FittedRun]:
    """Subspace models of rising order, from ``lowest`` or else one state for each output."""
    recordings = longest(fold.train)
    rows, channels = count_rows(recordings), search.inputs + search.outputs
    horizon = min(20, (len(recordings[0][1]) - max(lags)) // 4, rows // (8 * channels), 120 // channels)
    search.spent += search.step_cost(rows, 3 * horizon * channels) / search.outputs
    fits = ss.subspace_models(recordings, lags, max(horizon, 1), lowest or search.outputs)
    return (on_fold(fit.model, fold) for fit in fits)


def _ladder(search: Search, fold: Fold, lags: tuple[int, ...]) -> Iterator[ss.FittedRun]:
    """Each order starts from the subspace model and from the order below, and keeps the better."""
    subspace = subspace_starts(search, fold, lags)
    starts = [next(subspace), on_fold(_plain_lags(search.outputs, lags, correlation_time(fold.train)), fold)]
    while starts:
        fit = improve(search, least_error([improve(search, start, iterations=8) for start in starts]))
        yield fit
        starts = list(islice(subspace, 1))
        if np.isfinite(fit.error):
            starts.append(ss.add_state(fit, min(2 * float(fit.rates[0] / fit.spreads[0]), 0.7), search.rng))


def _plain_lags(outputs: int, lags: tuple[int, ...], time: float) -> ss.StateSpace:
    """One lag for each output, which nothing drives yet. A smooth input can lead a subspace estimate far astray."""
    own = np.vstack([-np.eye(outputs) / time, np.eye(outputs)])
    return ss.StateSpace.linear(np.pad(own, ((0, 0), (0, len(lags) + 1))), lags)


def arx_lags(outputs: int, output_order: int, lags: Sequence[int], input_order: int) -> sp.Lags:
    inputs = tuple(tuple(range(lag, max(lag, 1) + input_order)) for lag in lags)
    return sp.Lags((tuple(range(1, 1 + output_order)),) * outputs, inputs)
