"""Setting up grnn-mpc for a plant: from the gain's sign alone, or on a model."""

from dataclasses import replace
from typing import Any

import numpy as np

from nncontrol.controllers.grnn_mpc.controller import GRNNMPC
from nncontrol.controllers.grnn_mpc.model import LearnedModel
from nncontrol.controllers.grnn_mpc.on_model import LearningMPC
from nncontrol.core.arrays import Array
from nncontrol.core.errors import NNControlError
from nncontrol.core.model import Model
from nncontrol.design.from_experiment import experiment_on
from nncontrol.design.loops import plain, real_gain, scaled_models, working_grid
from nncontrol.design.mpc import mpc_within
from nncontrol.design.operating_points import operating_points
from nncontrol.design.stand_in import stand_in_for
from nncontrol.plants.scenario import Scenario
from nncontrol.simulation.env import ControlEnv
from nncontrol.simulation.simulate import simulate

STEPS, LEVELS = 1400, 14
MODEL_WEIGHT = 0.2  # a sample from the model counts for this much of one from the plant
NOISE = 0.005  # of a half range; after a rehearsal without any, real noise would look like a change of the plant


def from_cold(env: ControlEnv, gain_sign: Any, options: dict[str, Any]) -> GRNNMPC:
    model_use = "none"
    if backup := options.get("backup"):  # it holds the plant during the probing, so no sign is needed
        gain_sign, model_use = 1, f"the backup's: {backup.model_use}"
    elif gain_sign is None and not isinstance(env.plant, Model):
        found = experiment_on(env)
        gain_sign, model_use = find_gain_sign(stand_in_for(env, found.model)), f"gain's sign, {found.samples:,} samples"
    elif gain_sign is None:
        gain_sign, model_use = find_gain_sign(env), "gain's sign"
    return GRNNMPC(gain_sign, **options, interface=env.interface, model_use=model_use)


def from_model(env: ControlEnv, model: Any, gain_sign: Any, options: dict[str, Any]) -> GRNNMPC | LearningMPC:
    """It keeps the model, and has no use for the settings of the probing."""
    if isinstance(model, LearnedModel) and (stride := round(model.dt / env.interface.dt, 6)) > 1 and not stride % 1:
        return _rehearsed(from_cold(env, gain_sign, options), model, env)
    kept = {name: value for name, value in options.items() if name not in ("horizon", "dither", "longest_delay")}
    return LearningMPC(mpc_within(env, model, options.get("horizon")), **kept, interface=env.interface)


def find_gain_sign(env: ControlEnv) -> Any:
    """The sign of each output's gain from the input of the same number, in the middle of the reference."""
    models = scaled_models(operating_points(env), env.interface)
    gain: Array = real_gain(models[len(models) // 2], working_grid(models, 100)[0])
    return plain(np.where(np.diag(gain) < 0, -1.0, 1.0))


def _rehearsed(controller: GRNNMPC, model: LearnedModel, env: ControlEnv) -> GRNNMPC:
    """The controller after it has run on ``model``, through random steps across the range of ``env``'s reference.

    A model that was learned in strides has another sample time than the plant, which only this learner can plan with.
    """
    interface, rng = env.interface, np.random.default_rng(0)
    stand_in, measured = _stand_in(env, model), interface.measurements
    low, high = env.task.operating_range()
    start = env.plant.initial_measurement()[: low.size] if isinstance(env.plant, Model) else env.task.table(0)[0]
    levels = np.vstack([start, rng.uniform(low, high, (LEVELS - 1, low.size))])
    loads = {
        name: rng.uniform(*measured.ranges()[name], (LEVELS, 1)).repeat(STEPS // LEVELS, axis=0)
        for name in interface.disturbances
    }
    task = stand_in.task.following(levels.repeat(STEPS // LEVELS, axis=0), STEPS).announcing("all")
    stand_in = ControlEnv(stand_in.plant, replace(task, disturbances={}).on(stand_in.plant, loads))
    noise = env.scenario.typical("noise") if env.scenario.has("noise") else NOISE * measured.half_span
    scenario = Scenario(noise=noise, y0="reference")
    run = simulate(stand_in, replace(controller, interface=None, backup=None), scenario=scenario)
    if run.diverged or run.controller.model is None:
        outcome = run.status if run.diverged else "showed no effect of the input"
        raise NNControlError(f"the rehearsal on the model {outcome}; give the controller that learned it")
    _, weights, *_ = run.controller.record.T
    weights[weights > 0] *= MODEL_WEIGHT
    return replace(run.controller, interface=interface, backup=controller.backup, model_use="rehearsed on a model")


def _stand_in(env: ControlEnv, model: LearnedModel) -> ControlEnv:
    """``env``'s task on the model, with every measurement and the model's sample time."""
    interface = replace(env.interface, dt=model.dt)
    plant: Any = stand_in_for(ControlEnv(env.plant, replace(env.task, interface=interface)), model).plant
    known = plant.interface.measurements.names + plant.disturbance_names
    if missing := [name for name in interface.measurements.names if name not in known]:
        raise NNControlError(f"the model lacks {', '.join(missing)}; give one with all that the plant measures")
    return ControlEnv(plant, replace(env.task, interface=replace(interface, rest=plant.interface.rest)))
