"""From recordings to a validated model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nncontrol.core.arrays import Array, per_channel, positive
from nncontrol.core.errors import NNControlError, unknown_name
from nncontrol.core.interface import Channels, Interface
from nncontrol.identification import data
from nncontrol.identification.drift import final_offset
from nncontrol.identification.dynamics import Dynamics, input_lags
from nncontrol.identification.model import IdentifiedModel
from nncontrol.identification.prediction import Predictors, linear_predictors, one_step_errors
from nncontrol.identification.search import run
from nncontrol.identification.search.finish import MOST_ROWS, finish
from nncontrol.identification.search.trials import Search, Trial, free_run_rmse
from nncontrol.identification.validation import good_enough, validate
from nncontrol.networks.splines import Recording
from nncontrol.networks.state_space import StateSpace

METHODS = ("auto", "linear", "grnn", "bsrnn")
_FEEDBACK = (
    "The inputs depend on past outputs, as under feedback. Unless the loop was excited from outside, a model "
    "may describe the controller as much as the plant."
)
_REPEATED = (
    "The held-out input repeats the training input, so the scores flatter any model. The smallest model with "
    "about 99% fit was preferred; check it on another input."
)
_FEEDTHROUGH = (
    "An input reaches an output within the same sample. As a plant, the model is one sample later than the data."
)


def identify(
    u: Any,
    y: Any,
    dt: float,
    method: str = "auto",
    *,
    dead_time: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    effort: float = 1.0,
    progress: bool = True,
) -> IdentifiedModel:
    """Find a model of a plant from its measured inputs and outputs.

    The order, dead time, method and smoothing are chosen by the free-run error on held-out parts of the data,
    and the linear model is kept where it is as good. The same data always gives the same model.

    Parameters
    ----------
    u, y
        Arrays of (samples, channels), or lists of them for several recordings. Row k of ``y`` is measured
        before row k of ``u`` is applied.
    dt
        The sample time, in seconds.
    method
        ``"linear"`` (ARX and output error), ``"grnn"``, ``"bsrnn"``, or ``"auto"`` to try them all.
    dead_time
        In seconds: one number, or one for each input. By default it is estimated, up to 200 samples.
    input_names, output_names
        For reports and for python-control.
    effort
        Scales the work that the search may do. At 1 it takes about a minute at most.
    progress
        Show a progress bar in a terminal or notebook.

    Returns
    -------
    IdentifiedModel
        Check its ``simulates`` before trusting a free run.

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
    recordings = data.as_recordings(u, y)
    inputs, outputs = (np.vstack(signal) for signal in zip(*recordings, strict=True))
    channels = _channels(inputs, input_names, "input", "u"), _channels(outputs, output_names, "output", "y")
    interface = Interface(dt, *channels)
    dead_times = _dead_samples(dead_time, interface, max(len(y) for _, y in recordings))
    centre, scale = (
        np.r_[outputs.mean(axis=0), inputs.mean(axis=0)],
        np.r_[outputs.std(axis=0), inputs.std(axis=0)],
    )
    p = outputs.shape[1]
    recordings = [((u - centre[p:]) / scale[p:], (y - centre[:p]) / scale[:p]) for u, y in recordings]
    effort = positive(effort, "effort")

    # The matrices are small: more threads only wait for each other, and would change the rounding.
    with (
        threadpool_limits(1),
        _progress_bar(progress, effort * run.TOTAL) as report,
        np.errstate(all="ignore"),
    ):
        search, feedback = run.run_search(recordings, method, dead_times, effort, report)
        search.allow(run.FINAL)
        trial, simulator = finish(search, None if method == "auto" else method, recordings)
        report("Validating", effort * run.TOTAL)
        model = _assemble(search, method, trial, simulator, recordings, interface, centre, scale)
    doubts = {_FEEDBACK: feedback, _REPEATED: search.repeated, _FEEDTHROUGH: min(input_lags(simulator)) == 0}
    model = replace(model, notes=tuple(note for note, applies in doubts.items() if applies))
    return _as_at_the_end(model, recordings[0]) if model.simulates and len(recordings) == 1 else model


def _as_at_the_end(model: IdentifiedModel, recording: Recording) -> IdentifiedModel:
    """The plant will next be as it was last, so the model takes on any drift of its outputs' levels."""
    names = model.interface.outputs.names
    offset = final_offset(model.simulator, recording) * model.scale[: len(names)]
    offset[np.abs(offset) < 0.1 * model.validation.rmse["model"][2]] = 0.0
    notes = [
        f"The level of {name} drifts. The model has it as at the end of the data, {size:+.2g} from the average."
        for name, size in zip(names, offset, strict=True)
        if size
    ]
    centre = model.centre + np.pad(offset, (0, len(model.interface.inputs)))
    return replace(model, centre=centre, notes=(*model.notes, *notes))


def _assemble(
    search: Search, method: str, trial: Trial, simulator: Dynamics, recordings: list[Recording],
    interface: Interface, centre: Array, scale: Array,
) -> IdentifiedModel:  # fmt: skip
    """Give the simulator a predictor, and score both."""
    linear, folds = search.best("linear"), search.folds
    arx = linear_predictors(folds, linear.models, with_guide=False)
    predicting, predictors = _best_predictors(search, method, trial, arx)
    baseline = predictors if trial is linear and predicting == "linear" else _guided_if_better(search, linear, arx)
    pairs = {
        name: list(zip(each.models, its.models, strict=True))
        for name, each, its in (("model", trial, predictors), ("linear", linear, baseline))
    }
    pace = data.correlation_time(recordings)
    if len(folds) == 1:  # the search saw only a sample of the held-out rows
        held = data.split(recordings, data.FOLDS - 1, max(folds[0].held[0].given - data.LEAD, 0)).held
        most = MOST_ROWS // 2 // len(held) + held[0].given
        folds = [data.Fold([], [replace(s, u=s.u[:most], y=s.y[:most]) for s in held])]
    horizon = int(min(np.clip(pace, 10, 25), max(len(s.y) for s in folds[0].held) // 4 + 2))
    validation = validate(folds, pairs, horizon, centre, scale)

    # A held-out part can be too quiet to fail on, so the model must also follow the data that it has learned.
    spread = np.vstack([stretch.y for stretch in search.learned]).std(axis=0).clip(1)
    follows = good_enough(free_run_rmse(simulator, search.learned), np.sqrt(predictors.errors), spread)
    simulates = tuple(map(bool, follows & validation.simulates))
    validation = replace(
        validation, simulates=simulates, tried=_summary(search, trial, validation.spread / scale[: len(spread)])
    )

    predictor = predictors.refit(data.liveliest(recordings, MOST_ROWS), simulator)
    named = (
        (trial.method, trial.structure) if all(simulates) or method != "auto" else (predicting, predictors.structure)
    )
    return IdentifiedModel(*named, simulator, predictor, interface, centre, scale, pace, validation)


def _guided_if_better(search: Search, trial: Trial, arx: Predictors) -> Predictors:
    if any(fold.held[0].given < data.LEAD for fold in search.folds):  # too short for a free run to settle
        return arx
    guided = linear_predictors(search.folds, trial.models, with_guide=True)
    return guided if guided.beats(arx, 0.98) else arx


def _best_predictors(search: Search, method: str, chosen: Trial, arx: Predictors) -> tuple[str, Predictors]:
    """ARX, the same reading the free run, or a nonlinear model of lags: whichever is clearly the best."""
    best = _guided_if_better(search, chosen, arx)
    name = "linear" if best is arx else chosen.method
    rivals = []
    for trial in search.trials:
        models = [model for model in trial.models if not isinstance(model, StateSpace)]
        if models and trial.method != "linear" and method in ("auto", trial.method):
            rivals.append((one_step_errors(models, search.folds), trial, models))
    if rivals:
        _, trial, models = min(rivals, key=lambda rival: np.nan_to_num(np.log(rival[0]).sum(), nan=np.inf))

        def refit(recordings: Sequence[Recording], simulator: Dynamics) -> Any:
            return simulator if trial is chosen else trial.refit(recordings, models[0])

        rival = Predictors(trial.structure, models, one_step_errors(models, search.folds, MOST_ROWS), refit)
        if rival.beats(best):
            return trial.method, rival
    return name, best


def _summary(search: Search, chosen: Trial, spread: Array) -> tuple[tuple[str, str, float], ...]:
    """The chosen trial, then the best of each kind of structure."""
    kinds: dict[tuple[str, str], Trial] = {}
    for trial in [chosen, *sorted(search.trials, key=lambda trial: trial.score)]:
        kinds.setdefault((trial.method, trial.structure.split()[0]), trial)
    usual = np.exp(np.mean(np.log(spread)))
    return tuple((t.method, t.structure, float(100 * (1 - t.error / usual))) for t in kinds.values())


def _channels(signal: Array, names: Sequence[str] | None, kind: str, letter: str) -> Channels:
    count = signal.shape[1]
    if names is None:
        names = [letter] if count == 1 else [f"{letter}{i + 1}" for i in range(count)]
    names = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(set(names)) != count or len(names) != count:
        raise NNControlError(f"{kind}_names is {names}; give {count} different names, one for each column")
    for name, column in zip(names, signal.T, strict=True):
        if np.ptp(column) <= 1e-13 * np.abs(column).max():
            raise NNControlError(
                f"{kind} {name!r} is constant, so nothing can be learned of it; leave it out, or record with it varying"
            )
    return Channels(names, signal.min(axis=0), signal.max(axis=0))


def _dead_samples(dead_time: Any, interface: Interface, longest: int) -> tuple[int, ...] | None:
    if dead_time is None:
        return None
    samples = np.round(per_channel(dead_time, interface.inputs.names, "dead_time") / interface.dt)
    if samples.min() < 0 or samples.max() > longest // 5:
        raise NNControlError(
            f"dead_time must be from 0 to a fifth of the longest recording, {longest // 5 * interface.dt:g} s; "
            f"got {dead_time}"
        )
    return tuple(map(int, samples))


@contextmanager
def _progress_bar(shown: bool, total: float) -> Iterator[Callable[[str, float], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    hidden = not (shown and (console.is_terminal or console.is_jupyter))
    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("Identifying", total=1.02 * total)
        yield lambda structure, spent: bar.update(task, description=structure[:60], completed=min(spent, total))
