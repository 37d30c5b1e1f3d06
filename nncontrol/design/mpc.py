"""Designing mpc for an env: a model with the plant's terminals, and its sign-off on that."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nncontrol.controllers.mpc.controller import LONGEST_HORIZON, MPC, TOLERANCE
from nncontrol.core.arrays import Array
from nncontrol.core.model import Model, model_of
from nncontrol.design.sign_off import signed_off
from nncontrol.design.stand_in import stand_in_for
from nncontrol.design.uncertainty import uncertainty_of
from nncontrol.observers.self_tuning import Doubts
from nncontrol.plants.draws import Uniform
from nncontrol.plants.posed import as_posed
from nncontrol.plants.prediction import SPEED, for_prediction
from nncontrol.plants.scenario import parameter_values
from nncontrol.plants.systems import is_linear
from nncontrol.plants.trimming import points_at
from nncontrol.simulation.env import ControlEnv, unwrap

BACK_OFFS = 0.005, 0.01, 0.02, 0.04  # of each range


def design_mpc(
    env: Any, model: Any = None, horizon: int | None = None, move_penalty: Any = None, textbook: bool = False
) -> MPC:
    """An ``MPC`` that passes on its model, with the task's reference, limits and uncertainty.

    ``model`` is by default the plant's own. It may be a fitted model, a python-control system, a ``Plant`` or another
    env. It has the plant's inputs, and may have the measured disturbances as further ones. It gives the outputs, and
    then at least the sensors that have limits. Signals are matched by name, or else by position. The other settings
    are those of ``MPC``.
    """
    return _signed_off(unwrap(env), *_draft(unwrap(env), model, horizon, move_penalty, textbook))


def mpc_within(env: ControlEnv, model: Any, longest_horizon: int | None) -> MPC:
    """The same with the usual settings, but for a horizon that would be too long."""
    stand_in, design = _draft(env, model)
    if longest_horizon is not None and design.tuning.horizon > longest_horizon:
        design = replace(design, horizon=longest_horizon)
    return _signed_off(env, stand_in, design, longest_horizon or LONGEST_HORIZON)


def _draft(
    env: ControlEnv, model: Any, horizon: int | None = None, move_penalty: Any = None, textbook: bool = False
) -> tuple[ControlEnv, MPC]:
    """The task on the model, and a design for that."""
    use = "equations" if model is None else "given model"
    stand_in = env if model is None else stand_in_for(env, model)
    levels = levels_of(stand_in)
    model, doubts = with_doubts(stand_in, levels)
    return stand_in, MPC(model, horizon, move_penalty, textbook, levels, env.interface, use, doubts)


def _signed_off(env: ControlEnv, stand_in: ControlEnv, design: MPC, longest_horizon: int = LONGEST_HORIZON) -> MPC:
    given = stand_in is not env or design.horizon is not None or design.move_penalty is not None or design.textbook
    repairs = _repairs(design, given, longest_horizon)
    return signed_off(stand_in, design, repairs, "change horizon or move_penalty", given=given)


def levels_of(env: ControlEnv) -> Array:
    """The outputs at which the plant will work, one set a row."""
    low, high = env.task.extremes()
    return (
        np.linspace(low, high, 5) if np.any(low < high) and not is_linear(env.plant) else np.array([(low + high) / 2])
    )


def with_doubts(env: ControlEnv, levels: Array) -> tuple[Model, Doubts]:
    """The model to predict with, in which the parameters that are in doubt can be estimated."""
    model, stated = model_of(env.plant, "mpc"), uncertainty_of(env)
    ranges = {name: ends for name, ends in parameter_values(stated).items() if isinstance(ends, Uniform)}
    nominal = dict(model.parameters())
    if isinstance(stated.speed, Uniform):
        ranges[SPEED], nominal[SPEED] = stated.speed, 1.0
    varied = {name: nominal[name] + (ends.high - ends.low) / 2 for name, ends in ranges.items() if name in nominal}
    starts = (
        [point.state for point in points_at(as_posed(model, env.interface), levels) if point]
        if not is_linear(model)
        else []
    )
    predictor = for_prediction(model, TOLERANCE, starts, varied)
    gain = np.max(np.subtract(stated.gain.high, stated.gain.low)) / 2 if isinstance(stated.gain, Uniform) else 0.0
    names = predictor.disturbance_names[len(model.disturbance_names) :]
    estimated = {name: (ranges[name].low, float(nominal[name]), ranges[name].high) for name in names}
    return predictor, Doubts(max(gain, Doubts.gain), stated.longest_delay, estimated)


def _repairs(design: MPC, given: bool, longest_horizon: int) -> Iterator[MPC]:
    """A longer plan sees the limits sooner. A shorter or a calmer one stays where the model's slopes hold.

    A load that no input can meet in time carries the plant past a limit unless the plan keeps away from it. That
    gives up set points near the limit, so it comes last, and only in place of a refusal.
    """
    longer = design.horizon or min(2 * design.tuning.horizon, longest_horizon, LONGEST_HORIZON)
    if design.horizon is None:
        yield replace(design, horizon=longer)
    if design.horizon is None and not is_linear(design.model):
        yield replace(design, horizon=max(2 * design.tuning.horizon // 3, 2))
    yield from calmer(design)
    for share in BACK_OFFS if design.interface and design.interface.limits and not given else ():
        yield replace(design, back_off=share)


def calmer(design: MPC) -> Iterator[MPC]:
    """The same design under ever heavier move penalties, unless it was given one."""
    for share in (0.01, 1.0, 100.0) if design.move_penalty is None else ():
        yield replace(design, move_penalty=share * design.tuning.gains**2)
