"""Designing for a plant that has no equations: one short experiment, and the model that ``identify`` finds in it."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

import nncontrol
from nncontrol.controllers.coercion import as_controller
from nncontrol.controllers.custom import Custom
from nncontrol.core.arrays import Array, whole
from nncontrol.core.errors import NNControlError, NotApplicableError
from nncontrol.core.scoring import LIMIT_TOLERANCE, broken_limits, excess_over_limits
from nncontrol.design.probes import LOOP_ROOM, Dithered, OutOfBounds, Pulses
from nncontrol.design.stand_in import stand_in_for
from nncontrol.plants.episode import draw_episode
from nncontrol.plants.scenario import Scenario
from nncontrol.simulation.env import ControlEnv
from nncontrol.simulation.run import ControllerError, Run
from nncontrol.simulation.simulate import check_parts, run_episode
from nncontrol.simulation.wrappers import as_wrapped

FEWEST, USUAL_MOST = 400, 2000  # samples; the first is for each input
OPEN_LOOP = 0.5  # the share of them
SET_POINTS = (0.5, 0.8, 0.2, 0.65)  # across the reference's range
DITHER, DITHER_STEPS = 0.02, 40  # a share of the input's range, and how often it changes
ATTEMPTS, SHORTEST_RUN = 3, 40
STREAM = 11  # keeps the experiment's noise apart from that of any run with a plain seed

_latest: WeakKeyDictionary[Any, "Experiment | str"] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class Experiment:
    """What ``experiment`` returns.

    Attributes
    ----------
    model, env
        The model from ``identify``, and the plant's task on it, for whatever needs equations.
    runs
        All that were made, stopped ones included.
    """

    model: Any
    env: ControlEnv
    runs: tuple[Run, ...]

    @property
    def samples(self) -> int:
        """How many the plant was run for, in all."""
        return sum(len(run.input) for run in self.runs)

    def __repr__(self) -> str:
        return f"{limits_passed(self.runs)}{self.samples:,} samples in {len(self.runs)} run(s). {self.model}"


def limits_passed(runs: Iterable[Run]) -> str:
    """A sentence for each run that broke a limit."""
    text = ""
    for i, run in enumerate(runs, 1):
        if broken := broken_limits(run):
            text += f"Run {i} of the experiment broke {', and '.join(broken)}. "
            if excess_over_limits(run)[-1].max() > LIMIT_TOLERANCE:
                text += "It ended beyond the limit, so the plant may have gone further. "
    return text


def experiment(
    env: Any, samples: int | None = None, controller: Any = None, *, method: str = "linear", seed: int = 0
) -> Experiment:
    """Run a short, bounded experiment on the plant, and identify a model from it.

    In its first half, growing pulses move one input at a time about its rest value. In the second, a gentle PID
    from those takes the plant through four set points in the reference's range. Both leave room before the limits,
    for a dead time of up to a tenth of the samples for each input. A run is stopped when a measurement comes
    within 1% of its range of a limit, or passes its range by a quarter; it is then made again at a third of the
    size, twice at most. If a limit was passed even so, the result's summary says that first.

    Designs for a plant without equations use its latest experiment, and run this one if there is none.

    Parameters
    ----------
    samples
        The most that it may take. By default the task's length, from 400 for each input up to 2,000.
    controller
        Closes the loop throughout, in place of the pulses and the PID. An unstable plant needs one.
    method
        For ``identify``.
    seed
        For the plant, and for the noise and quantisation of the env's scenario. No run has the same noise.

    Raises
    ------
    NotApplicableError
        If the plant cannot be kept in bounds, or no model explains the data. The error's ``runs`` holds the data.
    """
    env = as_wrapped(env, "an experiment")
    inputs = len(env.interface.inputs)
    usual = max(FEWEST * inputs, min(env.task.length, USUAL_MOST))
    trials = _Trials(env, whole(usual if samples is None else samples, "samples", 100 * inputs), seed)
    if controller is not None:
        controller = as_controller(controller, env.interface, env.form)
        check_parts(env.interface, controller, None)
    else:
        trials.pulses(round(OPEN_LOOP * trials.left))
        controller = trials.gentle_pid()
    if controller is not None:
        trials.closed_loop(controller)
    elif not trials.stopped:
        trials.pulses(trials.left)
    if not (model := trials.identify(method)).simulates:
        raise trials.failure("no model was found that is fit to design on")
    _latest[env.plant] = found = Experiment(model, stand_in_for(env, model), tuple(trials.runs))
    return found


def designed_by_experiment(env: ControlEnv, design: Callable[[ControlEnv], Any]) -> Any:
    """The controller that ``design`` makes for the model from the plant's experiment."""
    found = experiment_on(env)
    controller = design(stand_in_for(env, found.model))
    return replace(controller, interface=env.interface, model_use=f"experiment, {found.samples:,} samples")


def experiment_on(env: ControlEnv) -> Experiment:
    """The plant's latest. One that failed is not repeated unasked, since the plant may be a rig."""
    plant = env.plant
    if plant not in _latest:
        try:
            if passed := limits_passed(experiment(env).runs):  # nobody sees the summary of this one
                warnings.warn(passed.strip(), stacklevel=1)
        except NotApplicableError as reason:
            _latest[plant] = str(reason)
            raise
    if isinstance(found := _latest[plant], str):
        raise NotApplicableError(found)
    return found


class _Trials:
    """The runs so far, and how many samples are left."""

    def __init__(self, env: ControlEnv, samples: int, seed: int) -> None:
        self.env, self.left, self.stopped = env, samples, ""
        self.runs: list[Run] = []
        self.rng = np.random.default_rng([whole(seed, "seed", 0), STREAM])

    @property
    def usable(self) -> list[Run]:
        return [run for run in self.runs if len(run.input) >= SHORTEST_RUN]

    def pulses(self, samples: int) -> None:
        self._attempt(samples, lambda steps, size: (Pulses(steps, size), self._set_points(steps, 0)))

    def closed_loop(self, controller: Any) -> None:
        height = 2 * DITHER * self.env.interface.inputs.half_span
        if self.runs:  # a plant that answered to small pulses gets less
            height = np.minimum(height, np.ptp(self.runs[-1].input, axis=0) / 8)
        nncontrol.online(controller, self.env.interface)  # compiles before a rig starts

        def plan(steps: int, size: float) -> tuple[Dithered, Array]:
            turns = np.cumsum(self.rng.random((steps, len(height))) < DITHER_STEPS / steps, axis=0)
            return Dithered(controller, (-1) ** turns * size * height), self._set_points(steps, size)

        self._attempt(self.left, plan)

    def _set_points(self, steps: int, size: float) -> Array:
        """Each output takes them in another order. A smaller size keeps them nearer to where the plant starts.

        They leave room before a limit, for the overshoot of a loop that is tuned on a first, rough model.
        """
        (low, high), p = self.env.task.operating_range(), len(self.env.interface.outputs)
        levels = low + (high - low) * np.column_stack([np.roll(SET_POINTS, i) for i in range(p)])
        start = next((run.measurement[0, :p] for run in self.runs if len(run.input)), (low + high) / 2)
        lowest, highest = (start + LOOP_ROOM * (ends[:p] - start) for ends in self.env.interface.safe_range)
        levels = levels.clip(lowest, highest)
        return (start + size * (levels - start))[np.arange(steps) * len(levels) // steps]

    def _attempt(self, samples: int, plan: Callable[[int, float], tuple[Any, Array]]) -> None:
        env, spare = self.env, self.left - samples
        scenario = Scenario(**{name: env.scenario.typical(name) for name in ("noise", "quantisation")})
        for attempt in range(ATTEMPTS):
            if (steps := self.left - spare) < SHORTEST_RUN:
                return
            policy, reference = plan(steps, 3.0**-attempt)
            run, self.stopped = self._run(env, policy, reference, scenario)
            self.runs.append(run)
            self.left -= len(run.input)
            # A loop that broke a limit may be unstable, and would then do so again at any size.
            if not self.stopped or (isinstance(policy, Dithered) and broken_limits(run)):
                return

    def _run(self, env: ControlEnv, policy: Any, reference: Array, scenario: Scenario) -> tuple[Run, str]:
        """The run, and what stopped it early, if anything."""
        task = replace(env.task.following(reference, len(reference)), disturbances={})
        try:
            run = run_episode(draw_episode(env.plant, task, scenario, self.rng, 0), Custom(policy))
            stopped = f"it {run.status}" if run.diverged else ""
        except ControllerError as error:
            if not isinstance(error.__cause__, OutOfBounds):
                raise
            run, stopped = error.run, str(error.__cause__)
        return replace(run, controller=None, title=f"experiment on {env.plant.name}"), stopped

    def gentle_pid(self) -> Any:
        """For the runs so far, or None."""
        with suppress(NotApplicableError):
            model = self.identify("linear")
            # The guard stands behind a model that is still only a guess.
            guess = stand_in_for(self.env, replace(model, rivals=()))
            on_task = stand_in_for(self.env, model) if model.simulates else guess
            # Short pulses say little about far set points, and more of the same pulses would say no more.
            at_start = guess.with_task(guess.task.following(self._set_points(guess.task.steps, 0), guess.task.steps))
            for stand_in in (on_task, at_start):
                for kind in ("PI", "PID"):
                    with suppress(NotApplicableError):
                        pid = nncontrol.tune_pid(stand_in, kind, peak_sensitivity=1.3, parts=False)
                        return replace(pid, interface=self.env.interface)
        return None

    def identify(self, method: str) -> Any:
        """A model of the outputs, and of the sensors as far as the last one that has a limit."""
        interface, runs = self.env.interface, self.usable
        names = interface.measurements.names[: len(interface.measurements) - interface.measured_disturbances]
        count = max(i + 1 for i, name in enumerate(names) if i < len(interface.outputs) or name in interface.limits)
        if not runs:
            raise self.failure("no run lasted")
        # A run's first input is already a step from the rest input, which a row before it shows.
        u = [np.vstack([interface.rest_input, run.input]) for run in runs]
        y = [np.vstack([run.measurement[0], run.measurement])[:, :count] for run in runs]
        signals: dict[str, Any] = {"input_names": interface.inputs.names, "output_names": names[:count]}
        signals["periodic"] = interface.terms_of(names[:count])["periodic"]
        try:
            return nncontrol.identify(u, y, interface.dt, method, **signals)
        except NNControlError as error:
            raise self.failure(str(error).partition(";")[0]) from error

    def failure(self, what: str) -> NotApplicableError:
        cause = f" (a run was stopped when {self.stopped})" if self.stopped else ""
        error = NotApplicableError(
            f"{limits_passed(self.runs)}{self.env.plant.name} has no equations, and in an experiment on it "
            f"{what}{cause}; give make_env a u0 at which it can rest, or first call nc.experiment(env) with more "
            "samples= or a stabilising controller="
        )
        error.runs = tuple(self.runs)  # type: ignore[attr-defined]
        return error
