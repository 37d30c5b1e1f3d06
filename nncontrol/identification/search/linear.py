"""Linear models: output-error state-space models of rising order, and ARX."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from nncontrol.identification.data import count_rows
from nncontrol.identification.search.hidden import Branch, describe_lags, enter, improve, least_error, longest
from nncontrol.identification.search.trials import Search, afresh
from nncontrol.networks import splines as sp
from nncontrol.networks import state_space as ss

ARX_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24)


def search_output_error(search: Search, lags: tuple[int, ...]) -> list[Branch]:
    """A branch for each order. Each starts from the subspace model and from the order below."""
    branches: list[Branch] = []
    ladders = [_ladder(search, longest(fold.train), lags) for fold in search.folds]
    for fits in zip(*ladders, strict=False):
        branches.append(enter(search, list(fits)))
        if len(branches) == 8 + 2 * search.outputs or (search.exhausted and len(branches) > search.outputs):
            break
    return branches


def subspace_starts(search: Search, recordings: list[sp.Recording], lags: tuple[int, ...]) -> Iterator[ss.Fit]:
    """Subspace models of rising order, from one state for each output."""
    rows, channels = count_rows(recordings), search.inputs + search.outputs
    horizon = min(20, (len(recordings[0][1]) - max(lags)) // 4, rows // (8 * channels), 120 // channels)
    search.spent += search.step_cost(rows, 3 * horizon * channels) / search.outputs
    return ss.subspace_models(recordings, lags, max(horizon, 1), search.outputs)


def _ladder(search: Search, recordings: list[sp.Recording], lags: tuple[int, ...]) -> Iterator[ss.Fit]:
    subspace = subspace_starts(search, recordings, lags)
    starts = [next(subspace)]
    while starts:
        fit = improve(search, least_error([improve(search, start, iterations=8) for start in starts]))
        yield fit
        starts = list(islice(subspace, 1))
        if np.isfinite(fit.error):
            starts.append(ss.add_state(fit, min(2 * float(fit.rates[0] / fit.spreads[0]), 0.7), search.rng))


def search_arx(search: Search, lags: tuple[int, ...]) -> None:
    """One-step least squares, which is the best estimate where disturbances enter with the input."""
    rows = min(count_rows(fold.train) for fold in search.folds)
    given = min(stretch.given for fold in search.folds for stretch in fold.held)
    for order in ARX_ORDERS:
        if order > 1 and (order > given or 5 * order * (search.inputs + search.outputs) > rows):
            break
        fit = partial(fit_arx, arx_lags(search.outputs, order, lags, order))
        structure = ", ".join([f"ARX of order {order}", *describe_lags(lags)])
        search.add("linear", structure, [fit(fold.train) for fold in search.folds], afresh(fit))


def arx_lags(outputs: int, output_order: int, lags: Sequence[int], input_order: int) -> sp.Lags:
    inputs = tuple(tuple(range(lag, max(lag, 1) + input_order)) for lag in lags)
    return sp.Lags((tuple(range(1, 1 + output_order)),) * outputs, inputs)


def fit_arx(lags: sp.Lags, recordings: Sequence[sp.Recording]) -> sp.Recurrence:
    points, targets = lags.table(recordings)
    return sp.Recurrence(lags, sp.fit_map(sp.Basis(*sp.span_of(points)), points, targets))
