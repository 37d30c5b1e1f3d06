"""The observers that can be made by name."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from nncontrol.core.arrays import Array, pack, per_channel
from nncontrol.core.disk_cache import compile_ahead
from nncontrol.core.errors import NNControlError, NotApplicableError, unknown_name
from nncontrol.core.layout import signed
from nncontrol.core.model import Model, model_of
from nncontrol.core.periodic import unwrapped
from nncontrol.core.protocols import FilterKernels
from nncontrol.design.experiments import TRAINING_STREAM, excited_runs
from nncontrol.design.operating_points import operating_points
from nncontrol.design.stand_in import stand_in_for
from nncontrol.design.uncertainty import carried_over
from nncontrol.models.fitted import FittedModel
from nncontrol.models.replay import Replay
from nncontrol.networks.splines import Lags, spread
from nncontrol.observers import ekf
from nncontrol.observers.base import KalmanObserver
from nncontrol.observers.extended import ExtendedKalmanFilter
from nncontrol.observers.kalman import KalmanFilter
from nncontrol.observers.true_state import TrueState
from nncontrol.plants.episode import MOST_RECORDED, draw_episode, process_noise_std
from nncontrol.plants.linear import tallies
from nncontrol.plants.roles import with_disturbances
from nncontrol.plants.scenario import Scenario, get_scenario
from nncontrol.plants.systems import is_linear
from nncontrol.plants.trimming import OperatingPoint
from nncontrol.plants.wired import as_wired
from nncontrol.simulation.env import ControlEnv, unwrap
from nncontrol.simulation.loop import THE_LOOP
from nncontrol.simulation.run import Run

OBSERVERS = {
    "bsrnn": "an extended Kalman filter on a BSRNN learned from simulated runs",
    "kalman": "a linear Kalman filter on the plant's best linear model",
    "ekf": "an extended Kalman filter on the plant's own equations",
    "state": "no estimate, but the plant's true state",
}
OPTIONS = {"bsrnn": ["correction", "controller", "samples", "seed"], "ekf": ["model"]}
DRIFT = 0.003  # of half the input range, a step
LEAST_NOISE = 1e-4  # of half a measurement's range
MOST_STATES = 100
FAULTS = (
    "disturbance", "gain", "delay", "plant_disturbances", "parameters", "backlash", "dead_zone", "bias",
    "output_disturbance",
)  # fmt: skip


def make_observer(
    name: str,
    env: Any,
    scenario: str | Scenario | None = None,
    *,
    sensors: Sequence[str] | None = None,
    **options: Any,
) -> Any:
    """The named observer of the plant's state, designed for ``env`` under the noise of ``scenario``.

    ``"bsrnn"`` learns from simulated runs, in which it sees the true states but neither the equations nor the
    noise levels. ``"ekf"`` is told both. ``"kalman"`` takes the linearisation at the middle operating point, or
    the least-squares linear model of those runs if that estimates better. None knows a scenario's faults.
    ``"state"`` estimates nothing: the controller reads the plant's true state.

    Parameters
    ----------
    sensors
        The names of the measurements to use. By default all.
    **options
        Settings of ``KalmanObserver``, such as ``initial_state``, which is by default where runs start.
        ``"bsrnn"`` also takes ``correction``, and the ``controller``, ``samples`` and ``seed`` of its runs.
        ``"ekf"`` also takes any ``model`` that ``mpc`` does, in place of the plant's equations. A fitted one brings
        its process noise.
    """
    if name not in OBSERVERS:
        raise unknown_name("observer", name, OBSERVERS)
    env = unwrap(env)
    interface, measurements = env.interface, env.interface.measurements
    scenario = env.scenario if scenario is None else get_scenario(scenario, env)
    if name == "state":
        names = model_of(env.plant, "reading the true state").state_names
        if options or sensors is not None:
            raise NNControlError("the true state takes no settings; leave them out")
        if len(names) > MOST_RECORDED:
            raise NotApplicableError(f"{env.plant.name} has {len(names)} states; a run shows at most {MOST_RECORDED}")
        return TrueState(names)
    if name == "ekf" and "model" not in options:  # while the plant's equations are compiled
        compile_ahead(*signed(FilterKernels, correct=ekf.correct, predict=ekf.predict), THE_LOOP)
    known = [field.name for field in fields(KalmanObserver) if field.name != "interface"] + OPTIONS.get(name, [])
    for key in options.keys() - set(known):
        raise unknown_name(f"{name} setting", key, known)
    white, step = (per_channel(scenario.typical(key), measurements.names, key) for key in ("noise", "quantisation"))
    noise = np.maximum(np.hypot(white, step / np.sqrt(12)), LEAST_NOISE * measurements.half_span)
    settings: dict[str, Any] = {
        "drift": 0.0 if _only_white_noise(scenario, env) else DRIFT * interface.inputs.half_span,
        "sensors": None if sensors is None else _positions(sensors, measurements.names),
        "interface": interface,
    }
    if isinstance(model := options.pop("model", None), FittedModel):
        return ExtendedKalmanFilter(_as_the_plant(model, env), **settings | {"measurement_noise": noise} | options)
    if model is not None:
        stand_in = stand_in_for(env, model)
        stand_in.interface.require(interface, "the model")
        env, scenario = stand_in, carried_over(scenario, env.plant, model_of(stand_in.plant, "the ekf observer"))

    plant = model_of(env.plant, f"the {name} observer")
    if not 0 < len(plant.state_names) <= MOST_STATES:
        raise NotApplicableError(
            f"{plant.name} has {len(plant.state_names)} states; an observer takes 1 to {MOST_STATES}"
        )
    starts = _starts(env, plant, scenario)
    settings["initial_state"] = starts.mean(axis=0)
    if name == "bsrnn":
        return _learned(env, scenario, settings | options)

    points = operating_points(env)
    point = points[len(points) // 2]
    process = np.diag(process_noise_std(plant, scenario.typical("process_noise")) ** 2)
    process += (effects := point.model.E * _unknown_disturbances(env, noise, sensors)) @ effects.T
    settings |= {"process_noise": process if effects.any() else np.sqrt(np.diag(process)), "measurement_noise": noise}
    reach = _reach(point, interface.inputs.half_span)
    if name == "ekf" or len(starts) > 1:
        settings["initial_std"] = 0.01 * reach + process + (np.cov(starts.T) if len(starts) > 1 else 0)
    if name == "kalman":
        whole = pack(point.state, plant.initial_state()[len(point.state) :])
        measured = (replay := Replay(plant)).ahead(whole[None], point.input[None], 0)[0]
        replay.run(whole, point.input[None])
        growing = tallies(point.model.A, point.model.C[: len(interface.outputs)])
        settings["motion"] = growing * (whole[: len(point.state)] - point.state)
        levels = dict(zip(plant.disturbance_names, as_wired(plant).disturbance_levels, strict=True))
        tangent = KalmanFilter(point.model, point.state, point.input, measured, plant.state_names, levels, **settings)
        # The least-squares model has no place for disturbances, and its runs cannot cover a growing state.
        exact = is_linear(plant) or interface.measured_disturbances or growing.any()
        return replace(tangent if exact else _best_linear(tangent, env, scenario), **options)
    scale = np.maximum(np.abs(point.state), np.sqrt(np.diag(reach)))
    return ExtendedKalmanFilter(plant, np.where(scale > 0, scale, 1), **settings | options)


def _as_the_plant(fitted: FittedModel, env: ControlEnv) -> Any:
    """A fitted model with the plant's terminals. Its further inputs, if it has any, are the measured disturbances."""
    interface, model = env.plant.interface, with_disturbances(fitted, env.interface)
    replace(model.interface, dt=fitted.dt if fitted.knows_dt else interface.dt).require(interface, "the model")
    return model


def _starts(env: ControlEnv, plant: Model, scenario: Scenario) -> Array:
    """The named states at the start: one row, or a sample where each run draws its own."""
    only = Scenario(**{key: getattr(scenario, key) for key in ("x0", "y0", "constant_reference", "random_steps")})
    drawn = (only.x0 is not None or only.y0 is not None) and only.is_random
    starts = np.tile(plant.initial_state()[: len(plant.state_names)], (20 if drawn else 1, 1))
    rng = np.random.default_rng([0, TRAINING_STREAM])
    for start in starts:
        if (x0 := draw_episode(plant, env.task, only, rng).x0) is not None:
            start[: len(x0)] = x0
    return starts


def _unknown_disturbances(env: ControlEnv, noise: Array, sensors: Sequence[str] | None) -> Array:
    """What the filter does not know of each disturbance: its sensor's noise, or else its size in the task."""
    table = draw_episode(env.plant, env.task, Scenario(), np.random.default_rng(0)).upsets.disturbances
    sizes, interface = np.sqrt(np.mean(table**2, axis=0)), env.interface
    for name in interface.disturbances:
        if sensors is None or name in ([sensors] if isinstance(sensors, str) else sensors):
            sizes[env.plant.disturbance_names.index(name)] = noise[interface.measurements.names.index(name)]
    return sizes


def _unwrapped(runs: list[Run]) -> list[Run]:
    return [replace(run, measurement=unwrapped(run.measurement, run.interface.periods)) for run in runs]


def _learned(env: ControlEnv, scenario: Scenario, settings: dict[str, Any]) -> KalmanObserver:
    from nncontrol.networks.bsrnn import BSRNN  # which waits for scikit-learn
    from nncontrol.observers.bsrnn import BSRNNObserver

    experiment = {key: settings.pop(key) for key in ("controller", "samples", "seed") if key in settings}
    runs = _unwrapped(excited_runs(env, scenario, **experiment))
    own = len(env.plant.interface.measurements)
    # The states are exact, so one step ahead the residual is the process noise and least squares is efficient.
    delay, rest = env.plant.delay, env.interface.rest_input
    apart = delay if env.interface.disturbances else 0  # the disturbances do not pass the inputs' dead time
    u = [
        np.c_[np.vstack([np.tile(rest, (apart, 1)), run.input])[: len(run.input)], run.measurement[:, own:]]
        for run in runs
    ]
    model = BSRNN(lags=1, dead_time=delay - apart, mode="series-parallel")
    model.fit(u, [run.measurement[:, :own] for run in runs], [run.state for run in runs])
    return BSRNNObserver(model, names=env.plant.state_names, delay=apart, **settings)


def _best_linear(tangent: KalmanFilter, env: ControlEnv, scenario: Scenario) -> KalmanFilter:
    """The better on simulated runs of ``tangent`` and the filter of their least-squares linear model."""
    try:
        runs = _unwrapped(excited_runs(env, scenario))
    except NotApplicableError:
        return tangent
    model, n = tangent.model, len(tangent.state_names)
    lags = Lags.of([1] * n, [1] * len(env.interface.inputs), model.delay)
    before, after = lags.table([(run.input, run.state) for run in runs])
    y = np.vstack([run.measurement[lags.depth :] for run in runs])
    centre, level = before.mean(axis=0), y.mean(axis=0)
    before, after, y = before - centre, after - centre[:n], y - level
    AB, C = np.linalg.lstsq(before, after)[0].T, np.linalg.lstsq(after, y)[0].T
    fitted = replace(
        tangent,
        model=replace(model, A=AB[:, :n], B=AB[:, n:], C=C),
        state=centre[:n],
        input=centre[n:],
        measurement=level,
        process_noise=np.atleast_2d(np.cov((after - before @ AB.T).T)),
        measurement_noise=np.maximum((y - after @ C.T).std(axis=0), tangent.measurement_noise),
    )

    def error(candidate: KalmanFilter) -> float:
        errors = [candidate.filter(run.input, run.measurement).state - run.state for run in runs]
        return float(np.mean(np.square(np.vstack(errors) / spread([after]))))

    return min(tangent, fitted, key=error)


def _only_white_noise(scenario: Scenario, env: ControlEnv) -> bool:
    """Whether process noise is all that moves the state off the model. Otherwise offsets must stand in."""
    unmeasured = env.task.disturbances.keys() - set(env.interface.disturbances)
    return scenario.has("process_noise") and not unmeasured and not any(map(scenario.has, FAULTS))


def _positions(sensors: Sequence[str], names: tuple[str, ...]) -> tuple[int, ...]:
    chosen = [sensors] if isinstance(sensors, str) else sensors
    for sensor in chosen:
        if sensor not in names:
            raise unknown_name("sensor", sensor, names)
    return tuple(names.index(sensor) for sensor in chosen)


def _reach(point: OperatingPoint, inputs: Array) -> Array:
    """The state's covariance after ten steps of white inputs of this size: a scale for each state."""
    effects = np.hstack([np.linalg.matrix_power(point.model.A, k) @ point.model.B * inputs for k in range(10)])
    return effects @ effects.T
