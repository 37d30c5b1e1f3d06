"""Growing splines on learned projections into the linear state-space models."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from nncontrol.core.arrays import Array
from nncontrol.identification.search.criterion import beats
from nncontrol.identification.search.hidden import Branch, enter, improve, least_error, longest
from nncontrol.identification.search.linear import Leads
from nncontrol.networks import state_space as ss
from nncontrol.networks.search.candidates import EXACT, Search

_GRID = np.linspace(-1, 1, 41)
_SHAPES = (_GRID**2, np.tanh(3 * _GRID))  # an even bend and an odd one
_SIZES = (4, 8, 14, 26, 50)
_PLATEAU = 1.03
_PRECISE = 0.05  # only a model this close can tell feedthrough from chance


def search_projections(search: Search, found: Leads) -> None:
    """Give several orders one unit each, and then keep enlarging the best while that helps.

    A nonlinearity can hide modes from a linear fit, so orders above the best linear one are tried as well.
    """
    usable = [branch for branch in found.linear if all(np.isfinite(fit.error) for fit in branch.fits)]
    if not usable:
        return
    least = min(branch.candidate.error for branch in usable)
    usable = [branch for branch in usable if branch.candidate.error <= max(1, least)]
    plateau = next(i for i, branch in enumerate(usable) if branch.candidate.error <= _PLATEAU * least)
    smoothing = min(3 / usable[0].fits[0].rows, 0.01)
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
        seeds.append(enter(search, list(_with_unit(search, branch.fits, smoothing)), smoothing))
    # A beam of two, since the best first unit need not lead to the best model.
    for branch in sorted(seeds, key=lambda seed: seed.candidate.score)[:2]:
        _grow(search, branch, found.least_lags)


def _grow(search: Search, branch: Branch, least_lags: Sequence[int]) -> None:
    """Hill climbing: take every move that lowers the score, until a whole round brings none."""

    def gains(starts: Iterable[ss.FittedRun], surely: bool = False, factor: float = 1.0) -> bool:
        nonlocal branch
        if (
            search.exhausted
            or branch.candidate.error < 10 * EXACT
            or not all(np.isfinite(f.error) for f in branch.fits)
        ):
            return False
        smoothing = factor * branch.candidate.smoothing
        moved = enter(search, [improve(search, start, smoothing) for start in starts], smoothing)
        if moved.candidate.score < 0.99 * branch.candidate.score and (
            not surely or beats(moved.candidate, branch.candidate)
        ):
            branch = moved
        return branch is moved

    def with_state(fit: ss.FittedRun) -> ss.FittedRun:
        starts = (ss.add_state(fit, rate, search.rng) for rate in (0.7, 0.3, 0.05))
        return least_error([improve(search, start, branch.candidate.smoothing, 8) for start in starts])

    before = None
    while branch is not before:
        before = branch
        gains(_with_unit(search, branch.fits, branch.candidate.smoothing))
        at = _SIZES.index(branch.fits[0].model.curves.shape[1])
        for factor in (0.1, 10):
            if gains((ss.respan(fit, _SIZES[at]) for fit in branch.fits), factor=factor):
                break
        for size in (*_SIZES[at + 1 : at + 2], *_SIZES[:at][-1:]):
            if gains(ss.respan(fit, size) for fit in branch.fits):
                break
        gains(map(with_state, branch.fits))
        # A linear model's misfit can hide a quick response, so each input is read a sample sooner as well.
        for i, lag in enumerate(branch.fits[0].model.lags):
            if lag > max(least_lags[i], branch.candidate.error > _PRECISE):
                folds = zip(branch.fits, search.folds, strict=True)
                gains(
                    (ss.FittedRun.of(ss.hasten(fit.model, i), longest(fold.train)) for fit, fold in folds), surely=True
                )


def _with_unit(search: Search, fits: list[ss.FittedRun], smoothing: float) -> Iterator[ss.FittedRun]:
    """Successive halving among starts for one more unit: a few steps for all, more for the best, the rest for one.

    The later folds try only the starts that did best on the first.
    """
    tried: Sequence[int] = ()
    for fit in fits:
        starts = list(product(_projections(search, fit), _SHAPES))
        affordable = 2 / (5 * search.step_cost(fit.rows, fit.model.weights.size + 20))
        tried = tried or range(len(starts))[: max(int(affordable), 4)]
        grown = {i: improve(search, ss.add_unit(fit, *starts[i]), smoothing, 5) for i in tried}
        tried = sorted(grown, key=lambda i: grown[i].error)[:3]
        best = least_error([improve(search, grown[i], smoothing, 12) for i in tried[: 3 if fit is fits[0] else 1]])
        yield improve(search, ss.respan(best, best.model.curves.shape[1]), smoothing)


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
