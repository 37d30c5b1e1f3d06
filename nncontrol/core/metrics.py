"""Rise, overshoot and settling: of one step, and of each step in a run, apart from what belongs to other events."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nncontrol.core.arrays import Array, as_floats, positive
from nncontrol.core.errors import NNControlError

# A reference that changes again within this many samples is moving, not stepping.
SHORTEST_STEP = 5
ROUNDING, NEAR = 1e-9, 1e-3  # shares of an output's range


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


def jumps(signal: Array) -> Any:
    """The rows at which a signal steps to a new level; none if it moves."""
    rows = (signal[1:] != signal[:-1]).nonzero()[0] + 1
    return rows[:0] if (rows[1:] - rows[:-1] < SHORTEST_STEP).any() else rows


def find_steps(reference: Array, first_output: float, span: float) -> list[tuple[int, int, float]]:
    """The (first row, end row, starting level) of each step in one channel; none if the reference moves.

    ``span`` is the output's range, which tells a step from rounding even around zero.
    """
    changes = jumps(reference)
    if not changes.size and np.ptp(reference):
        return []
    edges = np.r_[0, changes, reference.size]
    starts = np.r_[first_output, reference[edges[1:-1] - 1]]
    sizes = np.abs(reference[edges[:-1]] - starts)
    # Starting a hair off the set point is no step, and its overshoot would mean nothing.
    smallest = max(0.01 * sizes.max(), 1e-6 * abs(first_output), ROUNDING * span)
    return [
        (int(first), int(end), float(start))
        for first, end, start, size in zip(edges[:-1], edges[1:], starts, sizes, strict=True)
        if size > smallest and end - first >= SHORTEST_STEP
    ]


def steps_in_run(
    reference: Array, output: Array, events: Any, preview: int, dt: float, band: float, span: float = 0.0
) -> Iterator[StepMetrics]:
    """The metrics of each step in one channel.

    A response is judged up to the next of the ``events``, the rows at which any reference or load steps, or up to
    where a controller that sees ``preview`` steps ahead sets out for that. What it has not reached by then is
    looked for in the rest of its step.
    """
    events, set_out = sorted([*events, len(output)]), {}
    # A run that starts near its set point, and is later pushed ten times as far, shows a disturbance and no step.
    held = abs(reference[0] - output[0]) < min(NEAR * span, np.abs(reference - output).max() / 10)
    for first, end, start in find_steps(reference, reference[0] if held else output[0], span):
        target, event = reference[first], int(events[bisect_left(events, first + SHORTEST_STEP)])
        event, progress = min(event, end), (output[first:end] - start) / (target - start)
        onward = np.sign((reference[end] - target) / (target - start)) if end < len(output) else 0
        set_out[end] = first + _before_anticipation(progress, preview if onward else 0, onward, band)
        own_end = set_out[end]
        if event < end:
            own_end = first + _before_anticipation(progress[: event - first], preview, 0, band)
        spans = (set_out.get(first, first), end), (first, set_out[end]), (first, own_end)  # often the same
        found = {rows: step_metrics(output[slice(*rows)], target, dt, start=start, band=band) for rows in set(spans)}
        early, whole, alone = (found[rows] for rows in spans)
        yield StepMetrics(
            early.rise_time,
            (alone if np.isfinite(alone.rise_time) else whole).overshoot,
            (alone if np.isfinite(alone.settling_time) else whole).settling_time,
        )


def _before_anticipation(progress: Array, preview: int, onward: float, band: float) -> int:
    """How many rows of a response, scaled to go from 0 to 1, come before it moves early in the direction ``onward``."""
    earliest = len(progress) - min(preview, len(progress) // 2)
    if earliest == len(progress):
        return earliest
    enters, leaves = np.flatnonzero(np.diff(np.r_[0, np.abs(progress - 1) <= band, 0])).reshape(-1, 2).T
    stays = np.where(leaves >= earliest, leaves - enters, 0)
    # An oscillation passes through the band too, but in less time than it took to rise.
    if stays.max(initial=0) >= max(np.argmax(progress >= 0.9) / 2, SHORTEST_STEP):
        return int(leaves[stays.argmax()])
    turns = np.flatnonzero(onward * np.diff(progress) <= 0)
    return max(earliest, turns[-1] + 2 if turns.size else 0)
