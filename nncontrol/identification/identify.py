"""From recordings to a validated model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nncontrol.core.arrays import Array, per_channel, positive
from nncontrol.core.errors import NNControlError, unknown_name
from nncontrol.core.interface import Channels, Interface, numbered
from nncontrol.core.periodic import unwrapped
from nncontrol.identification import data
from nncontrol.identification.angles import periods_of
from nncontrol.identification.assembly import DataUnits, assembled
from nncontrol.identification.ceiling import rows_before_limit
from nncontrol.identification.glitches import without_glitches
from nncontrol.identification.logs import Log
from nncontrol.identification.model import IdentifiedModel
from nncontrol.identification.notes import angle_notes, left_out_notes, search_notes
from nncontrol.identification.search import run

METHODS = ("auto", "linear", "grnn", "bsrnn")


def identify(
    u: Any,
    y: Any = None,
    dt: float | None = None,
    method: str = "auto",
    *,
    setpoints: Any = None,
    dead_time: Any = None,
    periodic: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    effort: float = 1.0,
    progress: bool = True,
) -> IdentifiedModel:
    """Find a model of a plant from its measured inputs and outputs.

    A process model is fitted first: a gain, a few lags and a dead time for each path. The plant may integrate or be
    unstable, and the log may be of a closed loop. A richer model takes its place if it predicts held-out parts of the
    data better by more than chance. The same data always gives the same model.

    Parameters
    ----------
    u, y
        Arrays of (samples, channels), or lists of them for several recordings. Row k of ``y`` is measured
        before row k of ``u`` is applied. Or give the result of ``read_log`` alone, which has all of these, the
        names and any set points.
    dt
        The sample time, in seconds.
    method
        ``"linear"`` (process models, ARX and output error), ``"grnn"``, ``"bsrnn"``, or ``"auto"`` to try them all.
    setpoints
        For a log of a closed loop: the set points, with the same rows as ``y``.
    dead_time
        In seconds: one number, or one for each input. By default it is estimated.
    periodic
        The periods of outputs that wrap, by name, such as ``{"count": 4096}``. An angle that plainly wraps at 360 or
        2π needs none. The model is of the output counted on through every turn.
    input_names, output_names
        For reports and for python-control.
    effort
        Scales the work that the search may do. At 1 it takes a few seconds for 1,500 rows, and under a minute for any.
    progress
        Show a progress bar in a terminal or notebook.

    Returns
    -------
    IdentifiedModel
        Print it, or check its ``simulates`` and ``doubts``, before you design on it.

    Examples
    --------
    >>> from scipy.signal import lfilter
    >>> u = np.random.default_rng(0).normal(size=400)
    >>> y = lfilter([0, 0, 0, 0.5], [1, -0.8], u)
    >>> model = identify(u, y, dt=0.1)
    >>> model.method, model.dead_time, model.simulates
    ('linear', array([0.2]), True)
    """
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    log = u if isinstance(u, Log) else None
    if (log is None) == (y is None) or (log is None) == (dt is None):
        raise NNControlError("give identify the inputs, the outputs and dt, or else the result of read_log alone")
    if log is not None:
        u, y, dt, setpoints = log.u, log.y, log.dt, log.r if setpoints is None else setpoints
        input_names, output_names = input_names or log.input_names, output_names or log.output_names
    recordings = data.as_recordings(u, y)
    input_names = _names(input_names, recordings[0][0].shape[1], "input", "u")
    output_names = _names(output_names, recordings[0][1].shape[1], "output", "y")
    periodic = periods_of([y for _, y in recordings], output_names, periodic)
    periods = np.array([periodic.get(name, 0.0) for name in output_names])
    recordings, glitches = without_glitches([(u, unwrapped(y, periods)) for u, y in recordings])
    setpoints = [] if setpoints is None else data.as_setpoints(setpoints, recordings)
    sound = [~mask[:, : y.shape[1]] for mask, (_, y) in zip(glitches, recordings, strict=True)]
    if log is not None:
        sound = [each & recording.measured[:, None] for each, recording in zip(sound, log.recordings, strict=True)]
    ends = [rows_before_limit(recording) for recording in recordings]
    recordings, sound = [(u[:end], y[:end]) for (u, y), end in zip(recordings, ends, strict=True)], _cut(sound, ends)
    inputs, outputs = (np.vstack(signal) for signal in zip(*recordings, strict=True))
    channels = _channels(inputs, input_names, "input"), _channels(outputs, output_names, "output")
    interface = Interface(positive(dt, "dt"), *channels, periodic=periodic)
    dead_times = _dead_samples(dead_time, interface, max(len(y) for _, y in recordings))
    centre, scale = (
        np.r_[outputs.mean(axis=0), inputs.mean(axis=0)],
        np.r_[outputs.std(axis=0), inputs.std(axis=0)],
    )
    p = outputs.shape[1]
    recordings = [((u - centre[p:]) / scale[p:], (y - centre[:p]) / scale[:p]) for u, y in recordings]
    dataset = data.Dataset(recordings, np.vstack(sound), dead_times, setpoints and _cut(setpoints, ends))
    effort = positive(effort, "effort")

    # The matrices are small: more threads only wait for each other, and would change the rounding.
    with (
        threadpool_limits(1),
        _progress_bar(progress) as report,
        np.errstate(all="ignore"),
    ):
        outcome = run.run_search(dataset, method, effort, report)
        candidates = [each for each in outcome.search.candidates if method in ("auto", each.method)]
        if not candidates:
            raise NNControlError(f"the data shows nothing for {method} to learn; use method='auto' or 'linear'")
        model = assembled(outcome, outcome.search.choice(candidates), recordings, DataUnits(interface, centre, scale))
    notes = (
        *angle_notes(interface),
        *left_out_notes(glitches, ends, interface, log),
        *search_notes(outcome, model),
        *model.notes,
    )
    sources = () if log is None else tuple(dict.fromkeys(recording.source for recording in log.recordings))
    return replace(model, notes=notes, sources=sources)


def _cut(signals: list[np.ndarray], ends: list[int]) -> list[np.ndarray]:
    return [signal[:end] for signal, end in zip(signals, ends, strict=True)]


def _names(names: Sequence[str] | None, count: int, kind: str, letter: str) -> tuple[str, ...]:
    if names is None:
        names = [letter] if count == 1 else numbered(letter, count)
    names = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(set(names)) != count or len(names) != count:
        raise NNControlError(f"{kind}_names is {names}; give {count} different names, one for each column")
    return names


def _channels(signal: Array, names: tuple[str, ...], kind: str) -> Channels:
    for name, column in zip(names, signal.T, strict=True):
        if np.ptp(column) <= 1e-13 * np.abs(column).max():
            before = ". If it was stepped as the log began, add a first row with its earlier value" * (kind == "input")
            raise NNControlError(
                f"{kind} {name!r} is constant, so nothing can be learned of it; leave it out, or record with it "
                f"varying{before}"
            )
    return Channels(names, signal.min(axis=0), signal.max(axis=0))


def _dead_samples(dead_time: Any, interface: Interface, longest: int) -> Array | None:
    if dead_time is None:
        return None
    samples = np.round(per_channel(dead_time, interface.inputs.names, "dead_time") / interface.dt, 6)
    if samples.min() < 0 or samples.max() > longest // 2:
        raise NNControlError(
            f"dead_time must be from 0 to half of the longest recording, {longest // 2 * interface.dt:g} s; "
            f"got {dead_time}"
        )
    return samples


@contextmanager
def _progress_bar(shown: bool) -> Iterator[Callable[[str, float], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    hidden = not (shown and (console.is_terminal or console.is_jupyter))
    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("Identifying", total=1.02)
        yield lambda structure, share: bar.update(task, description=structure[:60], completed=min(share, 1))
