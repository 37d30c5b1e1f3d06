"""The controller's settings."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from nncontrol.controllers.mpc.law import Memory, Settings, act, sense, update
from nncontrol.controllers.mpc.start import find_start, new_search
from nncontrol.controllers.mpc.tuning import Tuning, tune
from nncontrol.controllers.predictive.calming import LEAST_PENALTY, MOST_PENALTY
from nncontrol.controllers.predictive.descent import improve
from nncontrol.controllers.predictive.planner import count_watched, new_planner
from nncontrol.controllers.predictive.rollout import cut_horizon, predict
from nncontrol.controllers.predictive.trend import new_trend
from nncontrol.controllers.spare import has_spare_inputs, steady_rows
from nncontrol.core.arrays import Array, per_channel, positive, whole
from nncontrol.core.disk_cache import compile_ahead
from nncontrol.core.errors import NNControlError, NotApplicableError
from nncontrol.core.interface import Interface
from nncontrol.core.layout import signed
from nncontrol.core.model import Model
from nncontrol.core.protocols import Controller, Law, LawKernels
from nncontrol.observers import ekf, self_tuning
from nncontrol.observers.ekf import LearnedWeights
from nncontrol.observers.self_tuning import Doubts
from nncontrol.plants.posed import as_posed
from nncontrol.plants.prediction import for_prediction
from nncontrol.plants.systems import is_linear
from nncontrol.plants.wired import trusted_inputs

MOST_STATES, LONGEST_HORIZON = 300, 500
SOFTNESS = 1e-5
REUSE = 0.1  # the share of its usual size by which a state moves before its slopes are found again
RESERVE = 0.4
TOLERANCE = 1e-3  # of a prediction, as a share of the plant's motion


def with_sensors(interface: Interface, names: tuple[str, ...]) -> Interface:
    """Only those of its sensors that are among ``names``, and their limits."""
    kept = tuple(name for name in interface.measurements.names[len(interface.outputs) :] if name in names)
    return replace(
        interface, rates=None, sensors=interface.measurements.only(kept) or None,
        measured_disturbances=sum(name in kept for name in interface.disturbances),
        limits={name: ends for name, ends in interface.limits.items() if name in interface.outputs.names + kept},
        **interface.terms_of(interface.inputs.names + interface.outputs.names + kept),
    )  # fmt: skip


LARGE_KERNELS = [
    *signed(Settings, improve=improve, correct=self_tuning.correct),
    *signed(LawKernels, sense=sense),
    *signed(Settings, find_start=find_start, move_on=self_tuning.predict, predict=predict, cut_horizon=cut_horizon),
    *signed(self_tuning.Estimator, predict=ekf.predict, correct=ekf.correct_with_noise),
]


@dataclass(frozen=True, eq=False, repr=False)
class MPC(Controller):
    """Constrained predictive control on any model, with its own estimator of the state and the loads.

    Each step it minimises Σ ‖y − r‖² + λ ‖Δu‖² over a horizon, with every range scaled to ±1, and applies the first
    input. It keeps the ranges, rate limits and limits of the env that it runs on.
    ``make_controller("mpc", env)`` builds one, and tries it.

    Parameters
    ----------
    model
        ``env.unwrapped.plant``, or another model with the plant's signals and ranges.
        ``nc.save`` stores the controller if it can store the model.
    horizon
        The samples to plan for, after the dead time. By default, as long as a usual step takes.
    move_penalty
        λ, as one number or one for each input. By default it is small, and rises while noise or a wrong model
        moves the input. One that you give stays fixed.
    textbook
        Solve just that problem. Otherwise an LQR's cost stands for all that follows the horizon, the input is
        constant in ever longer blocks, and on an unstable plant the plan leaves some input in reserve.
    levels
        Outputs at which the plant will work, one set a row. The horizon and the terminal cost are found at the
        hardest of them, and by default where the model starts.
    doubts
        How far the plant may be from the model. ``make_controller`` takes that from the task's ``uncertainty``.
    back_off
        How far at least the plan stays inside each limit, as a share of that signal's range, up to an eighth.
    """

    model: Model
    horizon: int | None = None
    move_penalty: Any = None
    textbook: bool = False
    levels: Array | None = None
    interface: Interface | None = None
    model_use: str = "equations"
    doubts: Doubts = field(default_factory=Doubts)
    back_off: float = 0.0

    name = "mpc"
    predicts_through_gaps = True

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model):
            raise NNControlError(
                f"a {type(self.model).__name__} is not a model; give env.unwrapped.plant, or use "
                "nc.make_controller('mpc', env, model=...)"
            )
        if not 0 < (n := len(self.model.state_names)) <= MOST_STATES:
            raise NotApplicableError(f"mpc takes 1 to {MOST_STATES} states, and {self.model.name} has {n}; raise dt")
        object.__setattr__(self, "model", for_prediction(self.model, TOLERANCE))
        if self.horizon is not None:
            object.__setattr__(self, "horizon", whole(self.horizon, "horizon"))
            if (self.horizon or 0) > LONGEST_HORIZON:
                raise NNControlError(f"horizon is {self.horizon}, above the limit of {LONGEST_HORIZON}; lower it")
        positive(self.back_off, "back_off", or_zero=True)
        if self.move_penalty is not None and self._penalties[0].min() <= 0:
            raise NNControlError(f"move_penalty must be above 0; got {self.move_penalty}")
        if self.interface is not None:
            self._known_part(self.interface)

    @cached_property
    def tuning(self) -> Tuning:
        """The horizon, and what else was found from the model."""
        price = 0.0 if self.move_penalty is None else self._penalties[0].min()
        interface = self.interface or self.model.interface
        return tune(as_posed(self.model, interface), interface, self.levels, self.horizon, price)

    @property
    def _penalties(self) -> tuple[Array, Array]:
        """The least and the most."""
        if self.move_penalty is None:
            return LEAST_PENALTY * self.tuning.gains**2, MOST_PENALTY * self.tuning.gains**2
        fixed = per_channel(self.move_penalty, self.model.interface.inputs.names, "move_penalty")
        return fixed, fixed

    @property
    def preview(self) -> int:
        return self.model.delay + self.tuning.horizon

    def _known_part(self, interface: Interface) -> Interface:
        """The run's interface without any sensors that the model lacks."""
        own, names = self.model.interface, interface.measurements.names
        lacking = names[len(own.measurements) : len(names) - interface.measured_disturbances]
        if limited := [name for name in lacking if name in interface.limits]:
            raise NotApplicableError(
                f"the model does not predict {limited[0]}, so mpc cannot keep its limits; give a model that does"
            )
        known = with_sensors(interface, tuple(name for name in names if name not in lacking))
        own.require(with_sensors(known, names[: len(own.measurements)]), "the model")
        return known

    def start(self, interface: Interface) -> Law:
        return self.law(interface, *self.layouts(interface, self.posed(interface)), act, update, sense)

    def posed(self, interface: Interface) -> Model:
        """Its model, with what the task states about the signals."""
        return as_posed(self.model, self._known_part(interface))

    def layouts(
        self, interface: Interface, model: Model, weights: LearnedWeights | None = None
    ) -> tuple[Settings, Memory]:
        """For a run that predicts with ``model``: its own, or that with a learner's ``weights``."""
        compile_ahead(*LARGE_KERNELS)
        known, tuning, inputs, rest = self._known_part(interface), self.tuning, interface.inputs, interface.rest_input
        (least, most), horizon, nonlinear = self._penalties, tuning.horizon, not is_linear(model)
        estimator, findings = self_tuning.new_estimator(
            model, known, self.doubts, tuning.state_sizes, tuning.gains, tuning.pace, weights
        )
        refined: dict[str, Any] = {"ending": tuning.ending, "reserve": RESERVE * tuning.unstable}
        refined["most_growth"] = tuning.most_growth if nonlinear else np.inf
        spare = None
        if has_spare_inputs(known) and (known.input_targets or not self.textbook):
            held, watched = np.isnan(known.zone_ends[0]), count_watched(model.interface, *interface.safe_range)
            spare = steady_rows(tuning.linear, known, held, watched)
        planner, plan = new_planner(
            model, horizon, longest_delay=model.delay + int(estimator.most_lateness),
            limits=interface.safe_range, softness=SOFTNESS, restarts=nonlinear, sizes=tuning.state_sizes, reuse=REUSE,
            steady_rows=spare, **{"fine": horizon} if self.textbook else refined,
        )  # fmt: skip
        rows = np.array([interface.measurements.names.index(name) for name in known.measurements.names])
        low, high = trusted_inputs(self.model, inputs)
        deviations = is_linear(self.model) and self.model_use == "given model"
        settings = Settings(
            find_start, self_tuning.correct, self_tuning.predict, predict, cut_horizon, improve, estimator, planner,
            search=new_search(model, known, tuning.state_sizes, tuning.rests, deviations),
            inverse=tuning.inverse[: 0 if self.textbook else None], rows=rows, seen=np.zeros(len(rows)),
            low=low, high=high, largest_move=interface.largest_move, lowest=planner.lowest,
            highest=planner.highest, is_cautious=not self.textbook, back_off=self.back_off, least_penalty=least,
            most_penalty=most, continues=not self.textbook, zones=known.zone_ends, target_input=known.target_input,
        )  # fmt: skip
        memory = Memory(
            planned_input=np.tile(rest, (horizon, 1)), planned_output=planner.outputs, load=0 * rest, gain=0 * rest + 1,
            lateness=0 * rest, parameters=findings.parameters, bias=0 * findings.noise, noise=findings.noise,
            move_penalty=least, _last_input=rest, _usual_input=rest, _expected_input=rest, _findings=findings,
            _plan=plan, _trend=new_trend(known), _started=False,
        )  # fmt: skip
        return settings, memory

    def __repr__(self) -> str:
        inside = f", {100 * self.back_off:g}% of the range inside its limits" if self.back_off else ""
        return f"<mpc on {self.model.name}, planning over {self.tuning.horizon} samples{inside}>"
