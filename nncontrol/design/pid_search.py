"""The search for PID gains, one loop at a time with the others closed. Everything here is in scaled units.

It minimises the summed absolute error after a step in the load and one in the set point, within the bounds of
``LoopSearch.merits``.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from nncontrol.core.arrays import Array
from nncontrol.core.jit import ANY_ORDER, kernel
from nncontrol.design.constrained import Constraint, Merits, Transients, band_peaks, least_error
from nncontrol.design.linear_pid import Block, law_block
from nncontrol.design.loops import grid_for, pid_terms
from nncontrol.models.paths import Paths

NOISE_GAIN = 20  # an error of 1% of the output range moves the input by at most 20% of its range
LOAD = 0.05  # of the input's range
USUAL_PEAK, OVERSHOOT, OVERSHOOT_PRICE = 1.6, 0.08, 5
DELAY_RISK = 0.95  # of |T| |z − 1|; below 1 it proves stability under one more sample of dead time, and is cautious
INNER_SHARE = 0.7  # of the robustness; the outer loop of a cascade needs the rest
NOISE_PRICE = 0.05  # so a calmer input wins where the errors are about equal
SLOWEST = 1e-5  # radians a sample
SEEDS = 600
UNSTABLE = 1e4


@dataclass(frozen=True)
class Goal:
    """What a loop is tuned for.

    ``terms`` says which of kp, ki, kd and tf are used, and ``steps`` has the usual step of each loop's set point.
    A ``moving`` reference has none to ring after, and is followed with an error proportional to 1 / ki. A loop tuned
    ``alone`` ignores what it does to the others.
    """

    terms: tuple[bool, bool, bool, bool]
    peak: float
    crossover: float | None = None
    phase_margin: float | None = None
    moving: bool = False
    alone: bool = False
    steps: tuple[float, ...] = ()
    weights: tuple[float, ...] = ()
    inner: tuple[int, ...] = ()  # the loops that get their set points from outer ones
    inner_integral: bool = True

    def of_loop(self, loop: int) -> "Goal":
        return replace(self, terms=(True, self.inner_integral, *self.terms[2:])) if loop in self.inner else self

    def for_inner_loops(self) -> "Goal":
        return replace(self, peak=1 + (self.peak - 1) * INNER_SHARE)


@kernel(fastmath=ANY_ORDER)
def _largest_entries(others: np.ndarray, coupling: np.ndarray, effort: np.ndarray) -> Array:
    """The largest |S|² of any entry, where S = others − effort · coupling, for each element of ``effort``."""
    peaks = np.zeros(effort.shape)
    for i in range(len(effort)):
        for entry in range(len(others)):
            for at in range(others.shape[1]):  # innermost, so that it runs in vectors
                value = others[entry, at] - effort[i, at] * coupling[entry, at]
                square = value.real**2 + value.imag**2
                peaks[i, at] = square if square > peaks[i, at] else peaks[i, at]
    return peaks


def _absolute(areas: Array, whole: Array) -> Array:
    """The integral of an error's size, as a mean over the points. What its ``whole`` integral adds comes later."""
    return np.mean(np.abs(areas).sum(axis=2) + np.abs(whole - areas.sum(axis=2)), axis=1)


def search_grid(models: list[Paths], count: int = 240) -> Array:
    """The frequencies that resolve the models, and a few more down to where even a slow loop has settled."""
    grid = grid_for(models, count)
    return np.union1d(grid, grid[0] / 1.4 ** np.arange(1, np.log(grid[0] * models[0].dt / SLOWEST) / np.log(1.4)))


class Behind(NamedTuple):
    """What lies between a loop's law and the plant's input, each as (points, frequencies, loops) or a number.

    ``effort`` leads from the law to the input, and ``load`` from a load to where the law acts. ``sensitivity`` is that
    of an inner loop. The sensitivity at the input is the product of both loops'.
    """

    effort: Any = 1.0
    load: Any = 1.0
    sensitivity: Any = 1.0


class LoopSearch:
    """The gains of all loops as rows of (kp, ki, kd, tf, b), and the means to improve one row."""

    def __init__(self, models: list[Paths], frequencies: Array, behind: Behind | None = None) -> None:
        self.frequencies, self.dt = frequencies, models[0].dt
        self.models = [model.rational() for model in models]
        self.plant = np.array([model.response(frequencies) for model in models])
        self._behind = [np.broadcast_to(part, self.plant.shape[:3]) for part in behind or Behind()]
        # Where dead time turns the phase faster than the grid can follow, the bounds assume the worst phase.
        lags = np.diag(models[0].dead_times())
        self._unresolved = [np.flatnonzero(np.gradient(frequencies) * self.dt * lag > 0.45) for lag in lags]
        self._integral = pid_terms(frequencies, self.dt, np.zeros(1))[0]
        self.gains = np.zeros((self.plant.shape[-1], 5))

    @cached_property
    def _transients(self) -> Transients:
        return Transients(self.frequencies * self.dt)

    def controller(self, gains: Array) -> np.ndarray:
        """The frequency response of each row of gains."""
        kp, ki, kd, tf, _ = gains.T[..., None]
        return kp + ki * self._integral + kd / (self._integral + tf)

    def sensitivity(self) -> np.ndarray:
        """(I + G C)⁻¹, as (points, frequencies, loops, loops)."""
        return np.linalg.inv(np.eye(len(self.gains)) + self.plant * self.controller(self.gains).T[:, None, :])

    def from_outside(self, loops: list[int], c: float) -> Behind:
        """For outer loops that give these ones their set points, on whose derivative they put the weight ``c``."""
        kp, ki, kd, tf, b = self.gains[loops].T
        integral, own = self._integral[:, None], self.sensitivity()[..., loops, loops]
        law = b * kp + ki * integral + c * kd / (integral + tf)
        return Behind(law * own, 1 / law, own)

    def pace(self) -> float:
        """The slowest loop's bandwidth, in radians a sample."""
        own = np.abs(np.diagonal(self.sensitivity(), axis1=2, axis2=3)).max(axis=(0, 2))
        return float(self.frequencies[np.argmax(own > 0.7)] * self.dt)

    def law(self, c: float = 0.0) -> Block:
        kp, ki, kd, tf, b = self.gains.T
        return law_block(np.diag(kp), np.diag(ki), np.diag(kd), tf / (tf + self.dt), b, c + 0 * b, self.dt)

    def _poles(self) -> list[np.ndarray]:
        law = self.law()
        return [np.linalg.eigvals(law.around(model).A) for model in self.models]

    def pole_sizes(self) -> Array:
        return np.abs(np.concatenate(self._poles()))

    def _integral_sign(self, gains: Array) -> float:
        """The sign that the open loop's ki must have, or 0 if ``gains`` do not tell.

        The characteristic polynomial at z = 1 is proportional to ki, and is positive in a stable loop.
        """
        self.gains[self._loop] = gains
        distances = 1 - self._poles()[0]
        sign = np.sign(gains[1] * np.prod(distances / np.abs(distances)).real)
        return float(sign) if np.abs(distances).min() > 1e-7 else 0.0

    def _instability(self, loop: int, gains: Array) -> float:
        """Zero if stable. It counts the unstable poles, since loops not yet closed may leave some."""
        self.gains[loop] = gains
        excess = self.pole_sizes() - 1
        unstable = excess[excess > 1e-9]
        return UNSTABLE * (unstable.size + np.tanh(np.log1p(unstable.max() * 1e9) / 20)) if unstable.size else 0.0

    def open(self, loop: int) -> None:
        """Open one loop, and note what it sees with the others closed."""
        self.gains[loop] = 0
        self._loop, self._others = loop, self.sensitivity()
        self._reach = (self._others @ self.plant)[..., loop]
        self._seen = self._reach[..., loop]
        coupling = self._reach[..., :, None] * self._others[..., None, loop, :]
        self._flat_others, self._coupling = (
            np.ascontiguousarray(table.reshape(self._seen.size, -1).T) for table in (self._others, coupling)
        )

    def merits(self, gains: Array, goal: Goal, timed: bool = True) -> Merits:
        """Of each row of gains for the open loop, not counting stability. Unless ``timed``, the error is 1 / ki."""
        to_input, from_load, inner = (part[..., self._loop] for part in self._behind)
        controller, unresolved = self.controller(gains)[:, None], self._unresolved[self._loop]
        loop = controller * self._seen
        loop[..., unresolved] = -np.minimum(np.abs(loop[..., unresolved]), 0.999)
        own = 1 / (1 + loop)
        effort, at_input = controller * own, own * inner
        tracking, noise = np.abs(1 - own), np.abs(effort * to_input)
        if goal.alone or len(self.gains) == 1:
            peak = np.abs(own)
        else:
            squares = _largest_entries(self._flat_others, self._coupling, effort.reshape(len(gains), -1))
            peak = np.sqrt(squares).reshape(own.shape)
        delay_risk = np.abs(1 - at_input) * 2 * np.sin(self.frequencies * self.dt / 2)
        reach = self._seen * own
        own_peak = (goal.for_inner_loops() if self._loop in goal.inner else goal).peak
        peak = np.maximum(peak / goal.peak, np.abs(at_input) / own_peak)
        resonance = band_peaks(np.abs(reach) / self.frequencies)
        bounds = [
            Constraint(1.003 * band_peaks(peak), 30),  # the true peak lies between the grid's points
            Constraint(band_peaks(tracking) / (0.85 * own_peak), 6),
            Constraint(band_peaks(delay_risk) / (1.25 if goal.moving else DELAY_RISK), 6),
            Constraint(band_peaks(noise) / NOISE_GAIN, 4),
            Constraint(resonance * np.abs(gains[:, 1:2]) / (2 if timed or goal.moving else 1), 6),
        ]
        error = 1 / np.abs(gains[:, 1]) if goal.terms[1] else resonance.max(axis=1)
        if timed and goal.terms[1] and not goal.moving:
            reach[..., unresolved] = 0  # its mean over the phase
            kp, ki, _, _, b = gains.T[..., None]
            areas = self._transients.areas(reach * from_load * self._integral)
            error = 2 * LOAD * _absolute(areas, (from_load[:, 0] / ki).real)
            if self._is_weighted(goal):
                set_point = (b * kp + ki * self._integral)[:, None]
                areas = self._transients.areas((1 - reach * set_point) * self._integral)
                error += goal.steps[self._loop] * _absolute(areas, ((1 - b) * kp + (1 / self._seen[:, 0]).real) / ki)
                bounds.append(
                    Constraint(
                        (1 - areas / self._transients.lengths / self.dt).max(axis=2) / (1 + OVERSHOOT), OVERSHOOT_PRICE
                    )
                )
        return Merits(np.log(error) + NOISE_PRICE * np.log(noise.max(axis=(1, 2))), bounds)

    def _handicap(self, gains: Array, goal: Goal) -> Array:
        """A derivative, or terms that oppose each other, must earn their place."""
        opposed = (gains[..., :3] > 0).any(axis=-1) & (gains[..., :3] < 0).any(axis=-1)
        price = (
            10 if not goal.inner_integral else 0.02 if goal.moving else 0.2
        )  # such terms can stand in for an integral
        return 0.03 * (gains[..., 2] != 0) + price * opposed

    def cost(self, gains: Array, goal: Goal) -> Array:
        """A quick rank of each row of gains, for choosing where to start."""
        return self.merits(gains, goal, timed=False).ranks() + self._handicap(gains, goal)

    def _ranked(self, candidates: Array, goal: Goal, wanted: int) -> list[tuple[float, Array]]:
        """The best few, with stability counted. Poles are dear, so they are found in order of cost."""
        blocks = np.array_split(candidates, -(-len(candidates) // 32))
        costs = np.concatenate([self.cost(block, goal) for block in blocks])
        ranked, hopeless = [], candidates[:, 1] * self._integral_sign(candidates[costs.argmin()]) < 0
        for i in np.lexsort([costs, hopeless]):
            instability = self._instability(self._loop, candidates[i])
            ranked.append((instability + costs[i] * (1e-3 if instability else 1), candidates[i]))
            wanted -= not instability
            if not wanted:
                break
        return sorted(ranked, key=lambda pair: pair[0])

    def improve(self, loop: int, goal: Goal) -> bool:
        """Retune one loop. Returns False if no gains have the crossover and phase margin that were asked for."""
        previous = self.gains[loop].copy()
        self.open(loop)
        with np.errstate(all="ignore"):
            if goal.crossover or goal.phase_margin:
                candidates = self._placed(goal)
                if not len(candidates):
                    return False
                best = self._with_best_weight(self._ranked(candidates, goal, 1)[0][1], goal)
            else:
                seeds = self._seeds(goal)
                starts = [gains for _, gains in self._ranked(seeds, goal, 2)[:2]]
                starts = [previous, starts[0]] if previous.any() else starts
                if goal.terms[1] and goal.terms[2]:
                    starts.append(self._ranked(seeds[: SEEDS // 3] * [1, 1, 0, 0, 1], goal, 1)[0][1])
                found = [self._polished(start, goal) for start in starts]
                best = min(found, key=lambda pair: pair[0])[1]
                if goal.terms[2] and not best[2]:  # a good PI may gain from a derivative
                    time = abs(best[0] / best[1]) / 8 if best[1] else self.dt
                    for kd in best[0] * time, -best[0] * time:
                        found.append(self._polished(best + np.array([0, 0, kd / 4, time / 5, 0]), goal))
                best = min(found, key=lambda pair: pair[0])[1]
        self.gains[loop] = best * [1, 1, 1, best[3] > 0.01 * self.dt, 1]
        return True

    def _is_weighted(self, goal: Goal) -> bool:
        """Whether the set-point weight is free. Otherwise it is 1."""
        return bool(goal.terms[1] and not goal.moving and goal.steps and goal.steps[self._loop])

    def _with_best_weight(self, gains: Array, goal: Goal) -> Array:
        candidates = np.column_stack([np.tile(gains[:4], (21, 1)), np.linspace(1, 0, 21)])
        return candidates[self.merits(candidates, goal).ranks().argmin()] if self._is_weighted(goal) else gains

    def _seeds(self, goal: Goal) -> Array:
        """Controllers of random shape, each sized to cross over near a random frequency."""
        rng = np.random.default_rng(0)
        at = rng.integers(len(self.frequencies) // 6, len(self.frequencies), SEEDS)
        w = self.frequencies[at]
        shapes = 10 ** rng.uniform([-0.7, -2, -1.5, -1.3], [0, 0.3, 0.5, 0], (SEEDS, 4))
        gains = shapes * np.column_stack([np.ones(SEEDS), w, 1 / w, 1 / w]) * goal.terms
        # Resonant and non-minimum-phase plants can need terms of opposite signs.
        gains[:, :3] *= rng.choice([-1, 1], (SEEDS, 1)) * rng.choice([-1, 1], (SEEDS, 3), p=[0.1, 0.9])
        gains = np.column_stack([gains, np.ones(SEEDS)])
        size = np.abs(self.controller(gains)[np.arange(SEEDS), at]) * np.abs(self._seen[:, at]).max(axis=0)
        gains[:, :3] *= (10 ** rng.uniform(-0.7, 0.3, SEEDS) / size)[:, None]
        return gains[np.isfinite(gains).all(axis=1)]

    def _polished(self, start: Array, goal: Goal) -> tuple[float, Array]:
        """The rank and the gains of the nearest optimum. Gains keep their signs, so logarithms are searched."""
        used, weighted = np.flatnonzero(start[:4]), self._is_weighted(goal)

        def gains_at(points: Array) -> Array:
            gains = np.tile(start, (len(points), 1))
            gains[:, used] *= np.exp(points[:, : used.size].clip(-12, 12))
            gains[:, 4] = points[:, -1] if weighted else 1
            return gains

        def instability(point: Array) -> float:
            return self._instability(self._loop, gains_at(point[None])[0])

        def unsteadiness(point: Array) -> float:
            return instability(point) + 1e-3 * min(self.cost(gains_at(point[None]), goal).item(), UNSTABLE)

        point: Array = np.zeros(used.size + weighted)
        if instability(point):
            simplex = np.vstack([point, -0.5 * np.eye(point.size)])
            options = {"initial_simplex": simplex, "maxfev": 60 * used.size, "xatol": 3e-3, "fatol": 1e-3}
            found = minimize(unsteadiness, point, method="Nelder-Mead", options=options)
            if instability(point := found.x.clip(-12, 12)):
                return found.fun, gains_at(np.r_[point[: used.size], [1.0] * weighted][None])[0]
        low, high = np.full((2, point.size), [[-12.0], [12.0]])
        if weighted:
            point[-1], low[-1], high[-1] = self._with_best_weight(gains_at(point[None])[0], goal)[4], 0, 1
        rank, point = least_error(
            lambda points: self.merits(gains_at(points), goal), point, low, high, lambda point: not instability(point)
        )
        return rank + self._handicap(start, goal).item(), gains_at(point[None])[0]

    def _placed(self, goal: Goal) -> Array:
        """Gains that cross over with the phase margin asked for, at the middle operating point."""
        margin = np.radians(goal.phase_margin or 60)
        at = (
            np.searchsorted(self.frequencies, [goal.crossover])
            if goal.crossover
            else np.arange(len(self.frequencies) - 1)
        )
        w, seen = self.frequencies[at], self._seen[len(self._seen) // 2, at]
        needed = -np.exp(1j * margin) / seen
        tf = 0.1 / w
        basis = np.array([np.ones(len(w)), *pid_terms(w, self.dt, tf)])
        has_p, has_i, has_d, _ = goal.terms
        found = []

        def keep(gains: Array, valid: Any) -> None:
            valid = valid & ((gains >= 0).all(axis=0) | (gains <= 0).all(axis=0)) & (gains[1] != 0 if has_i else True)
            found.append(np.vstack([gains, tf * (gains[2] != 0), np.ones(len(w))]).T[valid])

        def solve(other: int, ki: Array) -> None:
            gains = np.array([0 * w, ki, 0 * w])
            remainder = needed - ki * basis[1]
            gains[other] += remainder.imag / basis[other].imag
            gains[0] = (needed - gains[1] * basis[1] - gains[2] * basis[2]).real
            keep(gains, np.isfinite(gains).all(axis=0))

        if has_p and has_i:
            solve(1, 0 * w)
        if has_d:
            for share in np.outer([-1, 1], np.geomspace(0.02, 1, 12)).ravel() if has_i else [0]:
                solve(2, share * np.abs(needed) * w)
        # Where the plant lags too little for that margin, the most lagging term alone has more.
        for sign in (-1, 1):
            term = 1 if has_i else 0
            gains = np.eye(3)[:, [term]] * sign / np.abs(basis[term] * seen)
            keep(gains, np.angle(-gains[term] * basis[term] * seen) >= margin)
        return np.vstack(found)
