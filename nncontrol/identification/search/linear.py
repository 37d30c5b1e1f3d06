"""Linear models: output-error state-space models of rising order, and ARX. They also settle the dead times."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from nncontrol.identification.data import count_rows
from nncontrol.identification.search.hidden import Branch, describe_lags, enter, improve, least_error, longest
from nncontrol.identification.search.trials import Search, afresh
from nncontrol.networks import splines as sp
from nncontrol.networks import state_space as ss

ARX_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_WORTH_A_DEAD_TIME = 0.97


def search_output_error(search: Search, guess: tuple[int, ...], fixed: bool, feedback: bool) -> list[Branch]:
    """One branch for each order, with the best input lags. ``guess`` is the estimated or ``fixed`` lags."""
    low = 2 * search.outputs + 1
    tried: dict[tuple[int, ...], float] = {}

    def score(lags: tuple[int, ...]) -> float:
        if lags not in tried:
            tried[lags] = np.inf if tried and search.exhausted else _best(_orders(search, lags, low)).score
        return tried[lags]

    lags = guess
    if not fixed:
        for start in (tuple(1 + (lag - 1) // 2 for lag in guess), (1,) * len(guess)):
            lags = start if _WORTH_A_DEAD_TIME * score(start) <= score(lags) else lags
        for channel in range(len(lags)):
            for step, needed in ((1, _WORTH_A_DEAD_TIME**2), (-1, 1.01)):
                while 1 <= (moved := _moved(lags, channel, step))[channel] <= guess[channel] + 3:
                    rival = min(score(lags), *tried.values()) if step < 0 else score(lags)
                    if not score(moved) < needed * rival:
                        break
                    lags = moved
        # Under feedback, y(k) explains u(k) just as well, and feedthrough would model the controller.
        direct = tuple(0 if lag == 1 else lag for lag in lags)
        if not feedback and score(direct) < 0.9 * score(lags):
            lags = direct
    search.trials.clear()  # those with other lags must not win by chance
    search.allow(4)
    return _orders(search, lags, 7 + 3 * search.outputs)


def _moved(lags: tuple[int, ...], channel: int, step: int) -> tuple[int, ...]:
    return tuple(lag + step * (i == channel) for i, lag in enumerate(lags))


def _best(branches: Sequence[Branch]) -> Branch:
    return min(branches, key=lambda branch: branch.score)


def _orders(search: Search, lags: tuple[int, ...], highest: int) -> list[Branch]:
    """Each order starts both from the subspace model and from the order below, and keeps the better."""
    ladders = [_ladder(search, longest(fold.train), lags) for fold in search.folds]
    branches: list[Branch] = []
    for fits in zip(*ladders, strict=False):
        branches.append(enter(search, list(fits)))
        if len(branches) == highest or (search.exhausted and len(branches) >= search.outputs):
            break
    return branches


def _ladder(search: Search, recordings: list[sp.Recording], lags: tuple[int, ...]) -> Iterator[ss.Fit]:
    rows, channels = count_rows(recordings), search.inputs + search.outputs
    horizon = max(
        min(20, (len(recordings[0][1]) - max(lags)) // 4, rows // (8 * channels), 120 // channels), 1
    )
    search.spent += search.step_cost(rows, 3 * horizon * channels) / search.outputs
    subspace = ss.subspace_models(recordings, lags, horizon)
    fit = improve(search, next(subspace))
    while True:
        yield fit
        starts = [start] if (start := next(subspace, None)) else []
        if np.isfinite(fit.error):
            starts.append(ss.add_state(fit, min(2 * float(fit.rates[0] / fit.spreads[0]), 0.7), search.rng))
        if not starts:
            return
        fit = least_error([improve(search, start) for start in starts])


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
