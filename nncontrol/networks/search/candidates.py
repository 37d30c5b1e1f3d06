"""What every family of models shares: the folds, the score, and a limit on the work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nncontrol.core.arrays import Array
from nncontrol.networks.search.folds import Fold, Stretch
from nncontrol.networks.splines import Recording

Refit = Callable[[Sequence[Recording], Any], Any]

EXACT = 1e-6  # an error below this share of the outputs' spread is rounding


@dataclass(frozen=True, eq=False)
class Candidate:
    """One structure, fitted on every fold.

    Attributes
    ----------
    refit
        Trains the structure on other recordings, starting from one of ``models``.
    size
        Its free weights.
    smoothing
        The weight of the splines' roughness.
    error, score
        The held-out error as a share of the outputs' spread, and what the search ranks by. The lowest wins.
    blocks
        The logarithm of the error in each block of held-out rows, if the search keeps that.
    """

    method: str
    structure: str
    models: Sequence[Any]
    refit: Refit
    size: int
    smoothing: float
    error: float = np.inf
    score: float = np.inf
    blocks: Array | float = np.inf


@dataclass
class Search(ABC):
    """The candidates so far. A family of models takes part by giving each of its candidates to ``add``.

    Work is counted in nominal seconds, from the sizes of the problems and not from a clock, so that the same
    data gives the same model on a slow machine and on a fast one.

    Attributes
    ----------
    horizon
        Recurrences restart from the measurements this often, in training and in scoring.
    scale
        Each output's spread.
    """

    folds: list[Fold]
    horizon: int | None = None
    scale: Array = field(default_factory=lambda: np.ones(1))
    report: Callable[[str, float], None] = lambda structure, spent: None
    effort: float = 1.0
    spent: float = 0.0

    def __post_init__(self) -> None:
        u, y = self.folds[0].train[0]
        self.inputs, self.outputs = u.shape[1], y.shape[1]
        given = self.folds[0].held[0].given
        self.learned = [Stretch(u, y, min(given, len(y) // 2)) for u, y in self.folds[0].train]
        self.candidates: list[Candidate] = []
        self.limit, self.rng = np.inf, np.random.default_rng(0)

    def allow(self, seconds: float) -> None:
        """Give the next stage this much work."""
        self.limit = self.spent + self.effort * seconds

    @property
    def exhausted(self) -> bool:
        return self.spent >= self.limit

    def step_cost(self, rows: int, weights: int) -> float:
        """The work of one Levenberg–Marquardt step."""
        return 1e-6 * (400 + rows * self.outputs * (0.2 + 0.012 * weights + 3e-5 * weights**2) + 1e-4 * weights**3)

    def meter(self, rows: int, weights: int) -> Callable[[Array, float], bool]:
        """A ``stop`` for ``levenberg_marquardt`` that counts its steps, and ends it well past the limit."""

        def stop(_: Array, cost: float) -> bool:
            self.spent += self.step_cost(rows, weights)
            return self.spent > self.limit + 3 * self.effort or cost < EXACT**2 / 100

        return stop

    def rmse(self, model: Any, stretches: Sequence[Stretch]) -> Array:
        """Each output's error, as a share of its spread. It is infinite if the run diverges."""

        def run(s: Stretch) -> Array:
            return model.simulate(s.u, s.y, self.horizon) if self.horizon else model.free_run(s.u, s.y[: s.given])

        with np.errstate(over="ignore", invalid="ignore"):
            errors = np.vstack([(s.y - run(s))[s.given :] for s in stretches]) / self.scale
            return np.nan_to_num(np.sqrt(np.mean(errors**2, axis=0)), nan=np.inf, posinf=np.inf)

    def add(
        self, method: str, structure: str, models: Sequence[Any], refit: Refit, weights: int, smoothing: float = 0.0
    ) -> Candidate:
        """Score a structure of this many free ``weights``, from its model on each fold."""
        self.candidates.append(self.judged(Candidate(method, structure, models, refit, weights, smoothing)))
        self.report(structure, self.spent / self.effort)
        return self.candidates[-1]

    @abstractmethod
    def judged(self, candidate: Candidate) -> Candidate:
        """With its error and its score."""

    def best(self) -> Candidate:
        return min(self.candidates, key=lambda candidate: candidate.score)


def probe(model: Any, stretches: Sequence[Stretch], centre: Array | float = 0.0) -> Array:
    """Free runs on inputs that no model has seen: these played backwards, and mirrored and enlarged about a centre."""
    runs = [
        model.free_run(np.vstack([s.u[: s.given], centre + changed]), s.y[: s.given])
        for s in stretches
        for u in [s.u[s.given :][:3000] - centre]
        for changed in (u[::-1], -u, 1.2 * u)
    ]
    return np.nan_to_num(np.vstack(runs), nan=np.inf)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def describe_lags(lags: Sequence[int]) -> list[str]:
    dead_times = "/".join(str(max(lag - 1, 0)) for lag in lags)
    return [f"dead time of {dead_times} sample(s)"] * (max(lags, default=1) > 1) + ["feedthrough"] * (0 in lags)
