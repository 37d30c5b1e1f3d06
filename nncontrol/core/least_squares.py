"""Penalised least squares, linear and non-linear. Nothing here knows what is being fitted."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nncontrol.core.arrays import Array

BLOCK_ENTRIES = 2**19  # 4 MB of Jacobian at a time
MAX_DENSE = 3000  # weights in one dense system of equations


def row_blocks(start: int, stop: int, width: int, step: int | None = None) -> Iterator[slice]:
    """Cut a range of rows, each of ``width`` numbers, into blocks of bounded memory or of ``step``."""
    step = step or max(BLOCK_ENTRIES // width, 16)
    return (slice(first, min(first + step, stop)) for first in range(start, stop, step))


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """JᵀJ and Jᵀr, whose size does not depend on the number of rows."""

    gram: Array
    moment: Array

    @classmethod
    def accumulate(cls, blocks: Iterable[tuple[Array, Array]]) -> "NormalEquations":
        """Sum over blocks of rows (J, r)."""
        gram = moment = np.zeros(())
        for jacobian, residual in blocks:
            gram = gram + jacobian.T @ jacobian
            moment = moment + jacobian.T @ residual
        return cls(gram, moment)

    def solve(self, penalty: Array | float = 0.0, damping: float = 0.0) -> Array:
        """The w of (A + damping · diag A) w = Jᵀr, where A = JᵀJ + penalty. A may be singular."""
        matrix = self.gram + penalty
        diagonal = matrix.diagonal()
        scale = np.where(diagonal > 0, diagonal, 1.0) ** -0.5
        matrix = matrix * scale * scale[:, None]
        matrix.flat[:: len(matrix) + 1] += damping + 1e-14
        return (scale * np.linalg.solve(matrix, (scale * self.moment.T).T).T).T


class Problem(Protocol):
    """Residuals r(w) = target − prediction(w), in whatever scale the cost should have."""

    def cost(self, weights: Array) -> float:
        """‖r‖². Infinity or NaN where the model diverges."""

    def blocks(self, weights: Array) -> Iterable[tuple[Array, Array]]:
        """Blocks of rows (∂prediction/∂w, r). Each is used before the next is asked for."""


@dataclass(frozen=True, eq=False)
class Solution:
    """The best ``weights``, and the penalised cost at the start and after each accepted step."""

    weights: Array
    costs: list[float]


def levenberg_marquardt(
    problem: Problem,
    start: Array,
    penalty: Array | None = None,
    *,
    iterations: int = 30,
    tolerance: float = 1e-3,
    stop: Callable[[Array, float], bool | None] | None = None,
    bounds: tuple[Array, Array] | None = None,
) -> Solution:
    """Minimise ‖r(w)‖² + wᵀ penalty w. The cost never rises, and a start that diverges is returned as it is.

    It ends when two steps running gain less than ``tolerance`` of the cost, when no step gains anything, or
    when ``stop(weights, cost)``, called after each step, returns True. The weights stay within any ``bounds``.
    """
    matrix = np.zeros((len(start),) * 2) if penalty is None else penalty

    def total(weights: Array) -> float:
        cost = problem.cost(weights) + float(weights @ matrix @ weights)
        return cost if np.isfinite(cost) else np.inf

    with np.errstate(over="ignore", invalid="ignore"):
        weights, costs, damping, stalls = start, [total(start)], 1e-6, 0
        while len(costs) <= iterations and np.isfinite(costs[-1]) and stalls < 2:
            local = NormalEquations.accumulate(problem.blocks(weights))
            if not np.isfinite(local.gram).all():
                break
            local = NormalEquations(local.gram + matrix, local.moment - matrix @ weights)
            if bounds is not None:  # a weight that presses against its bound sits this step out
                free = np.where(local.moment > 0, weights < bounds[1], weights > bounds[0]) & (bounds[0] < bounds[1])
                local = NormalEquations(local.gram * free * free[:, None], local.moment * free)
            while damping < 1e6:
                trial = weights + local.solve(damping=damping)
                trial = trial if bounds is None else trial.clip(*bounds)
                if (cost := total(trial)) < costs[-1]:
                    break
                damping *= 10
            else:
                break
            stalls = stalls + 1 if cost > (1 - tolerance) * costs[-1] else 0
            weights, damping = trial, max(damping / 10, 1e-14)
            costs.append(cost)
            if stop is not None and stop(weights, cost):
                break
    return Solution(weights, costs)
