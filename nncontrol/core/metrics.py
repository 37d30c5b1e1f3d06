"""Scores of a response, from its true output."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nncontrol.core.arrays import Array, as_floats, positive
from nncontrol.core.errors import NNControlError

METRICS = (
    "rmse", "rmse_last80", "iae", "itae", "effort", "input_variation", "time_saturated",
    "rise_time", "overshoot", "settling_time",
)  # fmt: skip

# A reference that changes again within this many samples is moving, not stepping.
SHORTEST_STEP = 5


@dataclass(frozen=True)
class StepMetrics:
    """Times are in seconds, and infinite where the level is not reached. Overshoot is in % of the step."""

    rise_time: float
    overshoot: float
    settling_time: float

    def __str__(self) -> str:
        rise, settling = (
            f"{time:.4g} s" if np.isfinite(time) else "not reached" for time in (self.rise_time, self.settling_time)
        )
        return f"rise {rise}, overshoot {self.overshoot:.3g}%, settling {settling}"


def step_metrics(
    output: Any, target: float, dt: float = 1.0, *, start: float | None = None, band: float = 0.02
) -> StepMetrics:
    """Rise (10% to 90%), overshoot and settling of a step from ``start`` to ``target``.

    All are measured against the set point and the step's size, never against where the output ends up.
    ``start`` is the first output unless given.

    >>> print(step_metrics([5, 4, 2.8, 3, 3], target=3))
    rise 1 s, overshoot 10%, settling 3 s
    """
    y = as_floats(output, "output").ravel()
    if not y.size:
        raise NNControlError("output is empty; give one value a step")
    origin = y[0] if start is None else start
    if origin == target:
        raise NNControlError(f"a step from {origin:g} to {target:g} has no size; give another start or target")
    progress = (y - origin) / (target - origin)
    rise = (np.argmax(progress >= 0.9) - np.argmax(progress >= 0.1)) * dt if progress.max() >= 0.9 else np.inf
    outside = np.flatnonzero(np.abs(progress - 1) > positive(band, "band"))
    settled = outside[-1] + 1 if outside.size else 0
    settling = settled * dt if settled < y.size else np.inf
    return StepMetrics(float(rise), float(100 * max(progress.max() - 1, 0)), float(settling))


def find_steps(reference: Array, first_output: float) -> list[tuple[int, int, float]]:
    """The (first row, end row, starting level) of each step in one channel; none if the reference moves."""
    edges = np.r_[0, np.flatnonzero(np.diff(reference)) + 1, reference.size]
    if np.any(np.diff(edges)[1:-1] < SHORTEST_STEP):
        return []
    starts = np.r_[first_output, reference[edges[1:-1] - 1]]
    sizes = np.abs(reference[edges[:-1]] - starts)
    # Starting a hair off the set point is no step, and its overshoot would mean nothing.
    smallest = max(0.01 * sizes.max(), 1e-6 * abs(first_output))
    return [
        (int(first), int(end), float(start))
        for first, end, start, size in zip(edges[:-1], edges[1:], starts, sizes, strict=True)
        if size > smallest and end - first >= SHORTEST_STEP
    ]


def score(reference: Array, output: Array, u: Array, saturated: Any, dt: float, band: float) -> dict[str, float]:
    """Every metric in ``METRICS``; see ``nncontrol.Run.metrics``."""
    error = reference - output
    absolute = np.abs(error).sum(axis=1)
    steps = [
        step_metrics(y[first:end], r[first], dt, start=start, band=band)
        for r, y in zip(reference.T, output.T, strict=True)
        for first, end, start in find_steps(r, y[0])
    ]
    values = (
        np.sqrt(np.mean(error**2)),
        np.sqrt(np.mean(error[len(error) // 5 :] ** 2)),
        absolute.sum() * dt,
        np.sum(np.arange(len(error)) * absolute) * dt**2,
        np.sum(u**2) * dt,
        np.abs(np.diff(u, axis=0)).sum(),
        np.sum(saturated) * dt,
        *(max((getattr(step, name) for step in steps), default=np.nan) for name in METRICS[-3:]),
    )
    return dict(zip(METRICS, map(float, values), strict=True))
