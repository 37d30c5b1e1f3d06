"""Finding the bandwidths. Searches move a *width*: the logarithm of a factor common to all the lengths."""

from dataclasses import dataclass, field, replace
from math import exp, log

import numpy as np
from scipy.optimize import differential_evolution, minimize, minimize_scalar

from nncontrol.core.arrays import Array
from nncontrol.networks.grnn.network import Network, scales
from nncontrol.networks.grnn.validation import (
    Error,
    LeaveOneOut,
    merge_copies,
    split_error,
    standardise_targets,
)

SEARCHES = ("loo", "holdout", "kfold", "de", "ga")

_RIDGES = (1.0, 100.0, 10.0, 0.1, 1e-2, 1e-4)  # in units' weights; a search starts from the first
_GRID = (1000, 10, 3, 1, 0.3, 0.1, 0.03, 0.01)
_NARROWEST = log(1e-7)
_BOUNDS = log(1e-3), log(100)  # for the evolutionary searches
_POPULATION = 10
_EXACT = 1e-20  # a standardised squared error below this is rounding


@dataclass
class Trials:
    """The errors of the widths and ridges tried so far, in order."""

    error: Error
    lengths: Array
    ridge: float
    errors: dict[tuple[float, float], float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.first_ridge = self.ridge

    def cost(self, width: float, ridge: float | None = None) -> float:
        """The error's logarithm, tilted slightly so that the smoothest of equally good networks wins."""
        trial = float(width), self.ridge if ridge is None else ridge
        if trial not in self.errors:
            self.errors[trial] = self.error(self.lengths * exp(width), trial[1])
        # One outlier's luck can favour a weak ridge, so each tenfold cut must gain over 1%.
        caution = 5e-3 * max(log(self.first_ridge / trial[1]), 0) if trial[1] else 0.0
        return log(self.errors[trial] + _EXACT) - 1e-3 * width + caution

    def best(self) -> tuple[float, float]:
        return min(self.errors, key=lambda trial: self.cost(*trial))

    def choose_ridge(self, ridges: tuple[float, ...]) -> None:
        width, _ = self.best()
        for ridge in ridges:
            self.cost(width, ridge)
        _, self.ridge = self.best()


def ridges_for(network: Network) -> tuple[float, ...]:
    return tuple(float(ridge * network.weights.mean()) for ridge in _RIDGES)


def scan(trials: Trials, ridges: tuple[float, ...] = ()) -> None:
    """A coarse grid, because the error may have several minima, and then Brent's method around its best."""
    widths = [log(factor) for factor in _GRID]
    trials.cost(widths[0])
    if min(trials.errors.values()) < _EXACT:
        return
    best = min(widths, key=trials.cost)
    while best == widths[-1] > _NARROWEST:
        widths.append(best - log(3))
        best = min(widths, key=trials.cost)
    if best == widths[0]:
        return  # one mean or one plane suits all the data, and there is nothing to refine
    trials.choose_ridge(ridges)
    at = widths.index(best)
    bounds = widths[min(at + 1, len(widths) - 1)], widths[max(at - 1, 0)]
    minimize_scalar(trials.cost, bounds=bounds, method="bounded", options={"xatol": 0.03})


def evolve(trials: Trials, generations: int, rng: np.random.Generator) -> list[tuple[float, float]]:
    """Differential evolution. Returns the best trial of each generation."""
    leaders: list[tuple[float, float]] = []
    differential_evolution(
        lambda width: trials.cost(width[0]),
        [_BOUNDS],
        maxiter=generations,
        popsize=_POPULATION,
        tol=0,
        atol=1e-6,
        polish=False,
        seed=rng,
        callback=lambda intermediate_result: leaders.append(trials.best()),
    )
    return [min(list(trials.errors)[:_POPULATION], key=lambda trial: trials.cost(*trial)), *leaders]


def breed(trials: Trials, generations: int, rng: np.random.Generator) -> list[tuple[float, float]]:
    """A genetic algorithm: tournaments of two, blend crossover, Gaussian mutation, and one elite."""
    low, high = _BOUNDS
    population = low + (high - low) * (np.arange(_POPULATION) + rng.random(_POPULATION)) / _POPULATION
    leaders = []
    for _ in range(generations + 1):
        ranked = np.array(sorted(population, key=trials.cost))
        leaders.append(trials.best())
        mothers, fathers = ranked[rng.integers(_POPULATION, size=(2, 2, _POPULATION)).min(axis=0)]
        children = mothers + rng.uniform(-0.5, 1.5, _POPULATION) * (fathers - mothers)
        children += (rng.random(_POPULATION) < 0.2) * rng.normal(0, 0.5, _POPULATION)
        population = np.r_[ranked[0], np.clip(children[1:], low, high)]
    return leaders


def descend(left_out: LeaveOneOut, common: Array, scale: Array, ridge: float) -> list[tuple[Array, float]]:
    """L-BFGS on one length a feature, with the exact gradient. Returns each step's lengths and error."""
    steps = [(common, left_out.error(common, ridge))]
    # Wide bandwidths have a smoother error with fewer false minima; far wider, its gradient vanishes.
    start = 3 * np.minimum(common, scale)

    def cost(widths: Array) -> tuple[float, Array]:
        lengths = scale * np.exp(widths)
        error, gradient = left_out.error_and_gradient(lengths, ridge)
        if error < steps[-1][1]:
            steps.append((lengths, error))
        return log(error + _EXACT), gradient / (error + _EXACT)

    bounds = [(_NARROWEST - 2, log(_GRID[0]))] * len(scale)
    options = {"maxfun": 60, "ftol": 1e-4, "gtol": 1e-4}
    minimize(cost, np.log(start / scale), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return steps


def search(
    network: Network,
    method: str,
    *,
    per_feature: bool,
    free_ridge: bool,
    folds: int,
    generations: int,
    rng: np.random.Generator,
) -> tuple[Network, list[tuple[Array, float]]]:
    """The network with its best lengths and ridge, and the lengths and error at each step on the way."""
    distinct = standardise_targets(merge_copies(network)).with_trend()
    scale = scales(distinct.centres, distinct.weights)
    if len(distinct.centres) == 1:
        return replace(network, lengths=scale), []
    left_out = LeaveOneOut(distinct, rng)
    error = split_error(distinct, method, folds, rng) if method in ("holdout", "kfold") else left_out.error
    ridges = ridges_for(distinct) if free_ridge else ()
    trials = Trials(error, scale, ridges[0] if ridges else network.ridge)
    if method in ("de", "ga"):
        path = (evolve if method == "de" else breed)(trials, generations, rng)
        trials.choose_ridge(ridges)
        if trials.best() != path[-1]:
            path.append(trials.best())
    else:
        scan(trials, ridges)
        path = list(trials.errors)
    history = [(scale * exp(trial[0]), trials.errors[trial]) for trial in path]
    width, ridge = trials.best()
    lengths = scale * exp(width)
    if per_feature and trials.errors[width, ridge] > _EXACT:
        history += descend(left_out, lengths, scale, ridge)
        lengths = history[-1][0]
    return replace(network, lengths=lengths, ridge=ridge), history
