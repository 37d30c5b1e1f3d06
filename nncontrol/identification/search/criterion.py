"""The one ranking: how well a candidate, with its model of the disturbances, predicts held-out data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nncontrol.core.arrays import Array
from nncontrol.identification.disturbances import growth_of
from nncontrol.identification.search.held_out import held_out_misses, repeats_training
from nncontrol.models.process import ProcessModel
from nncontrol.networks.search.candidates import EXACT, Candidate, Search

_BLOCKS = 8
_CHANCE = 1.5  # standard errors, which luck passes about once in ten
_TOO_SMALL = 0.05  # of the spread


@dataclass
class PredictionSearch(Search):
    """A candidate's error is its RMS error over the ``horizons``, which is what a predictive controller pays for.

    Under feedback the coming inputs tell of the coming disturbances, and a model of the controller would gain by that.
    Beyond the first ``fair`` samples, errors then count only as long as they are too small to have come about so.
    """

    horizons: Sequence[int] = (1,)
    fair: float = np.inf
    full_effort: float = 1.0

    @cached_property
    def repeated(self) -> bool:
        return repeats_training(self.folds[0])

    def price_of_lasting(self, model: Any) -> float:
        """A factor on the score of a richer linear model whose own motion outlasts the log, if no feedback held it.

        Such a motion more often follows a drift than the plant. It cannot be one that grows.
        """
        if self.fair < np.inf or isinstance(model, ProcessModel) or not model.is_linear:
            return 1.0
        growth = (growth_of(model) - 1) * max(len(y) for _, y, _ in self.folds[0].whole)
        return float(np.select([growth > 2, growth > -2], [np.inf, 1.5], 1.0))

    @np.errstate(all="ignore")
    def judged(self, candidate: Candidate) -> Candidate:
        lasting = max(map(self.price_of_lasting, candidate.models))
        if lasting == np.inf:
            return candidate
        pairs = zip(candidate.models, self.folds, strict=True)
        squares = np.concatenate([held_out_misses(model, fold, self.horizons) for model, fold in pairs], axis=1) ** 2
        self.spent += 1.5e-3 * len(self.folds) + 3e-7 * squares.size
        parts = np.array_split(squares, min(_BLOCKS, squares.shape[1]), axis=1)
        whole = np.array([each.mean(axis=1) for each in parts])  # as (blocks, horizons, outputs)
        blocks = _by_block(np.where(np.array(self.horizons)[:, None] > self.fair, np.fmin(whole, _TOO_SMALL**2), whole))

        # The score picks the best of a family. A net grows by small gains, so its whole error counts there.
        score = lasting * np.exp(np.mean(_by_block(whole) if _is_net(candidate) else blocks))
        price = 0.005 if candidate.method == "linear" else 0.02  # ten times the weights must gain 1%, or 5%
        if self.repeated and candidate.method != "linear":  # that rewards memory, so the smallest good fit must win
            score, price = np.hypot(score, 0.01), 0.2
        return replace(candidate, error=np.exp(blocks.mean()), score=score * candidate.size**price, blocks=blocks)

    def add(self, *arguments: Any, **keywords: Any) -> Candidate:
        """A short log gets little work, until a net leads and so shows that more would pay."""
        candidate = super().add(*arguments, **keywords)
        if self.effort < self.full_effort and _is_net(self.best()):
            self.limit, self.effort = self.limit * self.full_effort / self.effort, self.full_effort
        return candidate

    def choice(self, candidates: Iterable[Candidate]) -> Candidate:
        """The best of each family, from the simplest on, takes over if it is better by more than chance."""
        champions: dict[tuple[bool, bool], Candidate] = {}
        for each in sorted(candidates, key=lambda each: each.score):
            champions.setdefault(_family(each), each)
        chosen, *richer = (champions[family] for family in sorted(champions))
        for each in richer:
            chosen = each if beats(each, chosen) else chosen
        return chosen


@np.errstate(invalid="ignore")
def beats(one: Candidate, other: Candidate) -> bool:
    """Whether it is better by 2% and by more than chance, in a paired test on the blocks (Diebold and Mariano's)."""
    gains = other.blocks - one.blocks
    standard_error = np.nan_to_num(np.std(gains) / np.sqrt(_BLOCKS - 1))
    # A curve gains only where it bends, so a large gain may be uneven. Only a process model is worth insisting on.
    margin = min(np.exp(_CHANCE * standard_error), np.inf if isinstance(other.models[0], ProcessModel) else 1.2)
    return bool(1.02 * margin * one.error + 10 * EXACT < other.error)


def _by_block(squares: Array) -> Array:
    """The logarithm of each block's RMS error. Means of these let no noisy output or wild block hide the rest."""
    logarithms = np.log(squares.mean(axis=1) + EXACT**2).mean(axis=1) / 2
    return np.nan_to_num(logarithms, nan=np.inf, posinf=np.inf)


def _family(candidate: Candidate) -> tuple[bool, bool]:
    """From the simplest: process models without curves and with them, other linear models, and nets."""
    return not isinstance(candidate.models[0], ProcessModel), candidate.method != "linear"


def _is_net(candidate: Candidate) -> bool:
    return all(_family(candidate))
