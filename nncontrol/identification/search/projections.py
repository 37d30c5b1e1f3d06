"""Growing splines on learned projections into the linear state-space models."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from nncontrol.core.arrays import Array
from nncontrol.identification.search.hidden import Branch, enter, improve, least_error, on_fold
from nncontrol.identification.search.linear import Leads
from nncontrol.networks import state_space as ss
from nncontrol.networks.search.candidates import EXACT, Search

_GRID = np.linspace(-1, 1, 41)
_SHAPES = (_GRID**2, np.tanh(3 * _GRID))  # an even bend and an odd one
_SIZES = (4, 8, 14, 26, 50)
_PLATEAU = 1.03


def search_projections(search: Search, found: Leads) -> None:
    """Give several orders one unit each, and then keep enlarging the best while that helps.

    A nonlinearity can hide modes from a linear fit, so orders above the best linear one are tried as well.
    """
    usable = list(filter(_is_sound, found.linear))
    if not usable:
        return
    least = min(branch.candidate.error for branch in usable)
    usable = [branch for branch in usable if branch.candidate.error <= max(1, least)]
    plateau = next(i for i, branch in enumerate(usable) if branch.candidate.error <= _PLATEAU * least)
    limits = _saturation(search)
    orders = dict.fromkeys([plateau, plateau + 1, 1, plateau + 3, max(plateau - 1, 0), plateau + 2])
    seeds: list[Branch] = []
    started = search.spent
    for tried, branch in enumerate(usable[i] for i in orders if i < len(usable)):
        if tried and search.spent > (started + search.limit) / 2:
            break
        if limits is not None:
            fits = [replace(fit, model=replace(fit.model, limits=limits)) for fit in branch.fits]
            saturating = enter(search, [improve(search, fit) for fit in fits])
            branch = saturating if saturating.candidate.error < _PLATEAU * branch.candidate.error else branch
        seeds.append(enter(search, list(_with_unit(search, branch.fits))))
    _grow(search, min(seeds, key=lambda seed: seed.candidate.score), found.least_lags)


def _grow(search: Search, branch: Branch, least_lags: Sequence[int]) -> None:
    """Hill climbing: take every move that lowers the score, until a whole round brings none."""

    def gains(starts: Iterable[ss.FittedRun]) -> bool:
        nonlocal branch
        if search.exhausted or branch.candidate.error < 10 * EXACT or not _is_sound(branch):
            return False
        moved = enter(search, [improve(search, start) for start in starts])
        branch = moved if moved.candidate.score < 0.99 * branch.candidate.score else branch
        return branch is moved

    def gains_by_knots(sizes: Iterable[int]) -> bool:
        start = branch
        for size in sizes:
            if not gains(ss.respan(fit, size) for fit in branch.fits):
                break
        return branch is not start

    def with_state(fit: ss.FittedRun) -> ss.FittedRun:
        return least_error([improve(search, ss.add_state(fit, rate, search.rng), 8) for rate in (0.7, 0.3, 0.05)])

    before = None
    while branch is not before:
        before = branch
        gains(_with_unit(search, branch.fits))
        at = _SIZES.index(branch.fits[0].model.curves.shape[1])
        if not gains_by_knots(_SIZES[at + 1 :]):
            gains_by_knots(reversed(_SIZES[:at]))
        gains(map(with_state, branch.fits))
        # A linear model's misfit can hide a quick response, so each input is read a sample sooner as well.
        for i in np.flatnonzero(np.greater(branch.fits[0].model.lags, least_lags)).tolist():
            folds = zip(branch.fits, search.folds, strict=True)
            gains(on_fold(ss.hasten(fit.model, i), fold) for fit, fold in folds)


def _is_sound(branch: Branch) -> bool:
    return all(np.isfinite(fit.error) for fit in branch.fits)


def _with_unit(search: Search, fits: list[ss.FittedRun]) -> Iterator[ss.FittedRun]:
    """Successive halving among starts for one more unit: a few steps for all, more for the best, the rest for one.

    The later folds try only the starts that did best on the first.
    """
    tried: Sequence[int] = ()
    for fit in fits:
        starts = list(product(_projections(search, fit), _SHAPES))
        affordable = 2 / (5 * search.step_cost(fit.rows, fit.model.weights.size + 20))
        tried = tried or range(len(starts))[: max(int(affordable), 4)]
        grown = {i: improve(search, ss.add_unit(fit, *starts[i]), 5) for i in tried}
        tried = sorted(grown, key=lambda i: grown[i].error)[:3]
        best = least_error([improve(search, grown[i], 12) for i in tried[: 3 if fit is fits[0] else 1]])
        yield improve(search, ss.respan(best, best.model.curves.shape[1]))


def _projections(search: Search, fit: ss.FittedRun) -> list[Array]:
    """Where nonlinearities usually sit: on outputs, inputs and the outputs' rates. Then some at random."""
    model, n = fit.model, fit.model.order
    linear = model.matrix[:, : model.projections.shape[1]]
    axes = np.eye(linear.shape[1])
    random = search.rng.normal(size=(4, n)) / fit.spreads[:n] @ axes[:n]
    return [*linear[n:], *axes[n:-1], *(linear[n:, :n] @ linear[:n]), *random]


def _saturation(search: Search) -> Array | None:
    """The extremes at which an output dwells, as an overflow or a sensor at the end of its range does."""
    y = np.vstack([y for fold in search.folds for _, y in fold.train])
    extremes = np.array([y.min(axis=0), y.max(axis=0)])
    counts = np.array([np.sum(np.abs(y - end) < 1e-3 * np.ptp(y, axis=0), axis=0) for end in extremes])
    dwells = counts > max(0.015 * len(y), 4 * len(search.folds))
    return np.where(dwells, extremes, [[-np.inf], [np.inf]]) if dwells.any() else None
