"""The search for the worst case within an uncertainty.

Most effects are monotonic, so the worst case tends to lie in a corner, where random draws hardly ever come. The search
screens corners by an orthogonal design, tries those that a regression predicts to be worst, and climbs from the worst
one range at a time. What runs are left go inside the box, for effects that are not monotonic.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import fields, replace
from itertools import count
from typing import Any

import numpy as np
from scipy.linalg import hadamard

from nncontrol.core.arrays import Array
from nncontrol.core.digest import digest
from nncontrol.core.model import Model
from nncontrol.design.closed_loop import NOMINAL, ClosedLoop
from nncontrol.design.faults import judge
from nncontrol.design.judgement import Fault, Judgement
from nncontrol.design.ranges import Box
from nncontrol.observers.true_state import TrueState
from nncontrol.plants.scenario import Scenario
from nncontrol.reports.wording import listed
from nncontrol.simulation.run import Run

FEWEST_RUNS, BRIEF_RUNS = 5, 55
MOST_NAMED = 14
BRIEF_TIME = 0.8  # seconds
Values = tuple[float, ...]  # one for each range
MOST_REMEMBERED = 256
_passed: dict[str, Any] = {}  # where each brief search that found no fault has ended, by a digest of all that it read


class CaseSearch:
    """``nominal`` is the outcome on the model. ``tried`` has that of each point of the box so far."""

    def __init__(self, loop: ClosedLoop, uncertainty: Scenario, nominal: Judgement | None = None) -> None:
        if isinstance(loop.observer, TrueState):  # another model has other states
            uncertainty = replace(uncertainty, alternative=0)
        self.loop, self.uncertainty, self.box = loop, uncertainty, Box(uncertainty, loop.plant, loop.interface)
        self.nominal = nominal or judge(loop, NOMINAL)
        self.tried: dict[Values, Judgement] = {}
        self.worst: Values | None = None  # None stands for the model itself
        self.runs, self._effects = 1, dict[Values, Array]()
        self._rng = np.random.default_rng(0)
        self._models = next((i for i, each in enumerate(self.box.ranges) if each.field == "alternative"), None)
        pairs = zip(self.box.ranges, self.box.nominal, strict=True)
        own = {**loop.plant.parameters(), **vars(NOMINAL)}
        if not self.box.words(self.box.nominal) and all(own.get(e.key or e.field) == value for e, value in pairs):
            self._keep(self.box.nominal, self.nominal)

    @property
    def outcome(self) -> Judgement:
        """That of the worst case so far."""
        return self.nominal if self.worst is None else self.tried[self.worst]

    def scenario(self) -> Scenario:
        name = "worst case"
        return Scenario(name) if self.worst is None else self.box.scenario(self.worst, name)

    def words(self) -> str:
        """How the worst case differs from the model."""
        return "" if self.worst is None else listed(self.box.words(self.worst), MOST_NAMED)

    def at(self, values: Values) -> Judgement:
        if values not in self.tried:
            self.runs += 1
            self._keep(values, judge(self.loop, self.box.scenario(values), self._is_suspect))
        return self.tried[values]

    def _is_suspect(self, run: Run) -> bool:
        """Where runs are costly, only one that errs or moves the input more than any before may hide an oscillation."""
        known = [effects[:2] for effects in self._effects.values() if np.isfinite(effects).all()]
        return not (self.loop.is_costly and known) or bool(np.any(self._effects_of(run)[:2] > np.max(known, axis=0)))

    def _effects_of(self, run: Run | None) -> Array:
        """Three signs of a coming fault: the error, the input's movement, and how near a limit comes."""
        if run is None or run.diverged:
            return np.full(3, np.inf)
        interface, truth = run.interface, np.hstack([run.output, run.sensors])
        movement = np.abs(np.diff(run.input, axis=0) / interface.inputs.half_span).sum()
        low, high = interface.safe_range
        nearness = np.max(np.maximum(low - truth, truth - high) / interface.measurements.half_span)
        error = np.log(self.loop.score(run) + 1e-12)
        return np.array([error, np.log(movement + 1e-12), nearness if np.isfinite(nearness) else error])

    def _keep(self, values: Values, outcome: Judgement) -> None:
        self._effects[values] = self._effects_of(outcome.run)
        if outcome.severity > self.outcome.severity:
            if self.worst is not None:
                self.tried[self.worst] = _without_runs(self.outcome)
            self.worst, self.tried[values] = values, outcome
        else:
            self.tried[values] = _without_runs(outcome)

    def fails_beyond(self, tolerated: Fault) -> bool:
        return self.outcome.is_to_blame and self.outcome.fault > tolerated

    def go(
        self, runs: int, tolerated: Fault = Fault.DIVERGENCE, seconds: float = np.inf, fewest: int = 0
    ) -> "CaseSearch":
        """Make so many more runs, or as many as fit in the ``seconds`` and at least the ``fewest``.

        It stops at a fault beyond the ``tolerated``. An identified model's alternatives each get one run on top.
        """
        loop, first_time = self.loop, self._models is not None and len(self.tried) < len(self._alternatives)
        sure = self.runs + (len(self._alternatives) - 1 if first_time else 0)
        last, end, repeats = sure + runs, sum(loop.times) + seconds, 0
        affordable = min(runs, seconds / (loop.step_time * loop.task.length))
        for positions in self._proposals(int(affordable) // 2):
            spent = self.runs >= last or (sum(loop.times) > end and self.runs >= sure + fewest)
            if spent or repeats > 200 or self.fails_beyond(tolerated):
                break  # many repeats mean that the box has no more points
            values = self.box.values(positions)
            repeats = repeats + 1 if values in self.tried else 0
            self.at(values)
        return self

    def go_briefly(self, tolerated: Fault = Fault.DIVERGENCE, runs: int = BRIEF_RUNS) -> "CaseSearch":
        """As far as a design or a comparison can wait for. A search that a design has passed is not made again."""
        key = self._digest(runs)
        if key and (known := _passed.get(key)):
            self.tried, self.worst, self.runs, self._effects, self._rng = deepcopy(known)
            if self.worst is not None:
                self.tried[self.worst] = replace(self.outcome, run=self.loop.run(self.scenario()))
            return self
        self.go(runs, tolerated, BRIEF_TIME, FEWEST_RUNS)
        if key and not self.outcome.fault:
            if len(_passed) >= MOST_REMEMBERED:
                _passed.clear()
            tried = {values: _without_runs(outcome) for values, outcome in self.tried.items()}
            _passed[key] = deepcopy((tried, self.worst, self.runs, self._effects, self._rng))
        return self

    def _digest(self, runs: int) -> str | None:
        """None if the search has begun, or if the loop's runs need not repeat themselves."""
        loop = self.loop
        if self.runs > 1 or loop.copies or not isinstance(loop.plant, Model):
            return None
        task = [loop.reference, *(getattr(loop.task, field.name) for field in fields(loop.task))]
        return digest([loop.plant, task, loop.controller, loop.observer, loop.bounds, self.uncertainty, runs])

    def without_each(self) -> dict[str, Judgement]:
        """For each range that is off its nominal value in the worst case, the outcome with only that one put back."""
        worst, found = self.worst, {}
        for i, (each, nominal) in enumerate(zip(self.box.ranges, self.box.nominal, strict=True)):
            if worst is not None and worst[i] != nominal:
                found[each.name] = self.at((*worst[:i], nominal, *worst[i + 1 :]))
        return found if self.worst == worst else self.without_each()

    @property
    def _alternatives(self) -> Array:
        """Their positions."""
        models = self.box.ranges[self._models or 0]
        return np.linspace(0, 1, round(models.high - models.low) + 1)

    def _proposals(self, screened: int) -> Iterator[Array]:
        size = len(self.box.ranges)
        yield from self._on_each_alternative(np.ones(size))
        yield np.ones(size)
        design = (hadamard(1 << size.bit_length())[1:, 1 : size + 1] + 1) / 2
        for corner in self._rng.permutation(design)[: max(screened, 2)]:
            yield self._on_worst_alternative(corner)
        for turn in count():
            if turn < 3:
                for effect in range(3):
                    yield self._on_worst_alternative(1.0 * (self._slopes()[:, effect] >= 0))
            yield from self._climb()
            yield self._on_worst_alternative(self._rng.integers(2, size=size).astype(float))
            yield self._rng.random(size)
            yield np.clip(
                self._here + self._rng.normal(0, 0.25, size) * (self._rng.random(size) < 2 / max(size, 1)), 0, 1
            )

    @property
    def _here(self) -> Array:
        """The position of the worst point that was tried."""
        return self.box.positions(max(self.tried, key=lambda values: self.tried[values].severity))

    def _on_each_alternative(self, positions: Array) -> Iterator[Array]:
        for model in () if self._models is None else self._alternatives:
            yield np.where(np.arange(len(positions)) == self._models, model, positions)

    def _on_worst_alternative(self, positions: Array) -> Array:
        """Alternatives have no order, so corners say nothing of them."""
        return np.where(np.arange(len(positions)) == self._models, self._here, positions)

    def _slopes(self) -> Array:
        """Of each effect along each range, by least squares. A run that was lost counts as the worst on all."""
        positions = np.array([self.box.positions(values) for values in self._effects])
        effects = np.array(list(self._effects.values()))
        finite = np.isfinite(effects)
        known = np.where(finite, effects, effects.min(axis=0, where=finite, initial=np.inf))
        known = np.nan_to_num(known, posinf=0)
        effects = np.where(finite, known, known.max(axis=0) + np.ptp(known, axis=0) + 1e-9)
        return np.linalg.lstsq(positions - positions.mean(axis=0), effects - effects.mean(axis=0))[0]

    def _climb(self) -> Iterator[Array]:
        """Move each range to its other end in turn, those first that the regression is least sure of."""
        gains = self._slopes()[:, 0] * (1 - 2 * self._here)
        for i in np.argsort(-gains):
            if i == self._models:
                yield from self._on_each_alternative(self._here)
            else:
                here = self._here
                here[i] = here[i] < 0.5
                yield here


def _without_runs(outcome: Judgement) -> Judgement:
    return replace(outcome, run=None, paused=None)
