"""Steepest descent as Chan, Cheung, Jin and Zhang (1998) train their networks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from nncontrol.core.arrays import Array, positive, whole
from nncontrol.core.errors import NNControlError, unknown_name

Blocks = Callable[[Array], Iterable[tuple[Any, Array]]]
"""From weights to blocks of rows (S, r), where S = ∂ŷ/∂w is dense or sparse and r = y − ŷ."""


@dataclass(frozen=True)
class GradientDescent:
    """The paper's training: w ← w + η Sᵀr, which lowers E = ‖r‖².

    Parameters
    ----------
    rate : float
        η, or only the first η if ``adaptive``.
    adaptive : bool
        Use eq. 15, η = ‖Sᵀr‖² / ‖S Sᵀr‖². It is the exact line search where the net is linear in w.
    gradient : {"truncated", "full"}
        Whether S has the second term of eq. 12: the weights' effect through the outputs that are fed back.
    update : {"batch", "step"}
        Change the weights once an epoch, or after every sample.
    epochs : int
        The most passes over the data.
    tolerance : float
        Stop when E or \\|ΔE\\|/E is below it.
    goal : float
        Stop when E is below it.
    """

    rate: float = 0.01
    adaptive: bool = True
    gradient: Literal["truncated", "full"] = "truncated"
    update: Literal["batch", "step"] = "batch"
    epochs: int = 1000
    tolerance: float = 1e-6
    goal: float = 0.0

    def __post_init__(self) -> None:
        positive(self.rate, "rate")
        whole(self.epochs, "epochs")
        positive(self.tolerance, "tolerance", or_zero=True)
        positive(self.goal, "goal", or_zero=True)
        if self.gradient not in ("truncated", "full"):
            raise unknown_name("gradient", self.gradient, ("truncated", "full"))
        if self.update not in ("batch", "step"):
            raise unknown_name("update", self.update, ("batch", "step"))


@dataclass(frozen=True, eq=False)
class History:
    """``error[k]`` is E after k epochs. ``rate[k]`` is the η of the next epoch, or the mean of its steps'."""

    error: Array
    rate: Array

    @property
    def epochs(self) -> int:
        return len(self.rate)


def descend(blocks: Blocks, start: Array, settings: GradientDescent) -> tuple[Array, History]:
    """The best weights met on the way from ``start``: in a recurrent net E rises in many epochs.

    To update at each step, ``blocks`` must give one sample at a time and see changes made to its weights.
    """
    weights, best, least = start.copy(), start, np.inf
    errors: list[float] = []
    rates: list[float] = []
    with np.errstate(over="ignore", invalid="ignore"):
        while True:
            error, direction = 0.0, np.zeros_like(weights)
            for slopes, residual in blocks(weights):
                error += float(residual @ residual)
                direction += slopes.T @ residual
            if not np.isfinite(error) or (errors and error > 1e12 * errors[0]):
                cause = "lower the rate" if errors else "scale the data down"
                raise NNControlError(f"training diverged in epoch {len(rates)}; {cause}, or use training=None")
            if error < least:
                best, least = weights.copy(), error
            settled = bool(errors) and abs(error - errors[-1]) < settings.tolerance * errors[-1]
            errors.append(error)
            if settled or error <= max(settings.tolerance, settings.goal) or len(rates) == settings.epochs:
                return best, History(np.array(errors), np.array(rates))

            adaptive = settings.adaptive and bool(rates)
            if settings.update == "batch":
                rate = _line_search(direction, (s for s, _ in blocks(weights))) if adaptive else settings.rate
                weights += rate * direction
                rates.append(rate)
            else:
                used = []
                for slopes, residual in blocks(weights):
                    direction = slopes.T @ residual
                    used.append(_line_search(direction, [slopes]) if adaptive else settings.rate)
                    weights += used[-1] * direction
                rates.append(float(np.mean(used)))


def _line_search(direction: Array, blocks: Iterable[Any]) -> float:
    curvature = sum(np.square(slopes @ direction).sum() for slopes in blocks)
    return float(direction @ direction / curvature) if curvature > 0 else 0.0


def descend_static(design: Any, targets: Array, settings: GradientDescent) -> tuple[Array, History]:
    """Train a net without feedback from zero, given its sparse ``design``. Weights are (outputs, size)."""
    outputs = targets.shape[1]
    slopes = sparse.csr_array(sparse.kron(design, sparse.eye_array(outputs)))
    step = outputs if settings.update == "step" else targets.size
    parts = [(slopes[k : k + step], targets.ravel()[k : k + step]) for k in range(0, targets.size, step)]
    weights, history = descend(lambda w: ((s, y - s @ w) for s, y in parts), np.zeros(slopes.shape[1]), settings)
    return weights.reshape(-1, outputs).T, history
