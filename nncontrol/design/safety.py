"""The safety filter, around a controller or as an env's wrapper."""

from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np

from nncontrol.controllers.agent import Agent
from nncontrol.controllers.coercion import as_controller, is_agent
from nncontrol.controllers.designer import as_designer
from nncontrol.controllers.observation import ObservationForm
from nncontrol.controllers.safety.backup import MOVE_PENALTY, Backup, limits_only
from nncontrol.controllers.safety.law import FilteredLaw
from nncontrol.core.arrays import Array
from nncontrol.core.errors import NNControlError, NotApplicableError
from nncontrol.core.interface import Interface
from nncontrol.core.jit import kernel
from nncontrol.core.protocols import Controller, Law
from nncontrol.core.task_law import start_law
from nncontrol.design.mpc import levels_of, with_doubts
from nncontrol.design.stand_in import behind_terminals, stand_in_for
from nncontrol.plants.task import Task
from nncontrol.simulation.env import ControlEnv, unwrap
from nncontrol.simulation.training import UNSEEN, ActionAid
from nncontrol.simulation.vector import ControlVectorEnv
from nncontrol.simulation.wrappers import as_wrapped


@dataclass(frozen=True, eq=False, repr=False)
class SafetyFilter(Controller):
    """Changes a controller's or an agent's input as little as keeps the task's limits, and leaves a safe one as it is.

    An input is safe if ``mpc``'s planner can go on from it to a rest within the limits. ``SafetyFilter(env)`` is the
    same filter as a wrapper for training, around one env or a native vector env; see ``SafeAction``.

    Parameters
    ----------
    controller
        Any controller or agent.
    model
        Whatever ``mpc`` takes as one. An env also brings its uncertainty, and the levels at which the plant works.

    Attributes
    ----------
    stepped_in
        On ``run.controller``: the share of that run's samples at which it changed the input.
    """

    controller: Any
    model: Any = None
    backup: Backup | None = field(default=None, kw_only=True)
    stepped_in: float = field(default=np.nan, kw_only=True)

    def __new__(cls, controller: Any = None, model: Any = None, **_: Any) -> Any:
        if isinstance(controller, ControlVectorEnv):
            return ControlVectorEnv(SafeAction(controller.env, model), controller.num_envs, controller.steps)
        if isinstance(controller, gym.vector.VectorEnv):
            raise NNControlError("only the native vector env takes a filter; wrap each single env, or the one inside")
        return SafeAction(controller, model) if isinstance(controller, gym.Env) else super().__new__(cls)

    def __post_init__(self) -> None:
        if self.model is None and self.backup is None:
            raise NNControlError("the filter needs a model to predict with, as in nc.SafetyFilter(controller, env)")
        if isinstance(self.controller, str) or as_designer(self.controller):
            raise NNControlError(
                "the filter takes a controller that is made already; for one on each plant, give "
                "nc.designer(lambda env: nc.SafetyFilter(nc.make_controller(name, env), env))"
            )
        if is_agent(self.controller) and not isinstance(self.controller, Agent):
            object.__setattr__(self, "controller", Agent(self.controller, filtered=True))

    def for_plant(self, interface: Interface, form: ObservationForm | None) -> "SafetyFilter":
        """With the backup designed, so that a study's copies need not do that again."""
        backup = self.backup if self.backup and _suits(self.backup, interface) else None
        if backup is None and self.model is None:
            raise NotApplicableError(
                "this filter was saved for another sample time, or other ranges or limits; make a new one, as in "
                "nc.SafetyFilter(saved.controller, env)"
            )
        controller = as_controller(self.controller, interface, form)
        return replace(self, controller=controller, backup=backup or design_backup(self.model, interface))

    def as_saved(self) -> "SafetyFilter":
        """An env cannot be saved, but the backup that is designed on it holds all that the filter needs."""
        is_env = isinstance(self.model, gym.Env)
        backup = self.backup or (design_backup(self.model, unwrap(self.model).interface) if is_env else None)
        return replace(self, model=None, backup=backup) if backup else self

    @property
    def name(self) -> str:
        inner = self.controller
        return f"filtered {inner.name if isinstance(inner, Controller) else getattr(inner, '__name__', 'controller')}"

    @property
    def interface(self) -> Interface | None:  # type: ignore[override]
        return getattr(self.controller, "interface", None)

    @property
    def preview(self) -> int:
        return getattr(self.controller, "preview", 0)

    @property
    def states_needed(self) -> int:
        return getattr(self.controller, "states_needed", 0)

    @property
    def model_use(self) -> str:  # type: ignore[override]
        return f"{getattr(self.controller, 'model_use', 'not stated')}; a model in the filter"

    def start(self, interface: Interface) -> Law:
        ready = self.for_plant(interface, None)
        assert ready.backup is not None
        law = FilteredLaw(ready.controller.start(interface), ready.backup, interface)
        law.started_for = interface, ready.preview, ready.states_needed
        return law

    def trained(self, law: Law) -> Any:
        assert isinstance(law, FilteredLaw)
        return replace(
            self, controller=as_controller(self.controller).trained(law.inside), stepped_in=law.share_changed
        )

    def __repr__(self) -> str:
        return f"SafetyFilter({self.controller!r})"


def _suits(backup: Backup, interface: Interface) -> bool:
    """Only the input before the run may differ from what it was designed for."""
    assert backup.interface is not None
    ours, theirs = (
        [each.dt, each.inputs.ranges(), each.measurements.ranges(), each.limits, each.largest_move.tolist()]
        for each in (backup.interface, interface)
    )
    return ours == theirs


def design_backup(model: Any, interface: Interface) -> Backup:
    """The plan that keeps the limits of ``interface``, on whatever ``mpc`` takes as a model."""
    if not interface.limits:
        raise NotApplicableError("the task has no limits for a safety filter to keep; give the env limits=")
    interface = limits_only(interface)
    if isinstance(model, gym.Env):
        own = unwrap(model)
        task = replace(own.task, interface=interface, disturbances={}, zones=None, input_targets=None)
        stand_in = stand_in_for(ControlEnv(own.plant, task), own)
    else:
        plant = behind_terminals(model, interface)
        outputs = interface.outputs
        level = plant.initial_measurement()[: len(outputs)].clip(outputs.low, outputs.high)
        stand_in = ControlEnv(plant, Task.of(plant.interface, level, None))
    levels = levels_of(stand_in)
    predictor, doubts = with_doubts(stand_in, levels)
    backup = Backup(predictor, None, MOVE_PENALTY, False, levels, interface, doubts=doubts)
    backup.as_filter(interface)  # any refusal comes now, and copies take the tuning along
    return backup


@kernel(allocates=False)
def _pass_on(params: Array, state: Array, r: Array, y: Array, x: Array, u: Array) -> None:
    for j in range(u.size):
        u[j] = x[j]


class _Wish(Controller):
    """An agent outside the loop, whose input comes in the place of an observer's states."""

    def start(self, interface: Interface) -> Law:
        return Law(np.empty(0), np.empty(0), _pass_on)


class SafeAction(ActionAid):
    """What ``SafetyFilter(env, model)`` returns. Each action passes the filter, by default on the env's own model.

    ``info["stepped_in"]`` says whether the filter changed the step's action, and ``info["input"]`` is what was applied.
    """

    def __init__(self, env: Any, model: Any = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, model=model, _disable_deepcopy=True)
        super().__init__(env)
        inner = as_wrapped(env, "the safety filter", UNSEEN)
        self.filter = SafetyFilter(_Wish(), inner if model is None else model).for_plant(inner.interface, None)

    def new_episode(self, interface: Interface) -> Any:
        return _Guard(start_law(self.filter, interface), interface)


@dataclass
class _Guard:
    law: Law
    interface: Interface

    def __call__(self, action: Array, observation: Array, measurement: Array) -> tuple[Array, dict[str, Any]]:
        inputs, law = self.interface.inputs, self.law
        u = law.step(self.interface.outputs.middle, measurement, inputs.unscale(action), inputs.low, inputs.high)
        stepped_in = bool(law.signals()["stepped_in"])
        return inputs.scale(u) if stepped_in else action, {"stepped_in": stepped_in}
