"""The controller's settings, and what it has learned."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nncontrol.controllers.grnn_mpc.allocating import new_spare_inputs
from nncontrol.controllers.grnn_mpc.handover import backed, new_handover, start_backup
from nncontrol.controllers.grnn_mpc.law import ASKED, Memory, Settings, act, sense, update
from nncontrol.controllers.grnn_mpc.learner import learn, new_learner
from nncontrol.controllers.grnn_mpc.model import LEARNED, LearnedModel, as_modelled
from nncontrol.controllers.grnn_mpc.network import advance, new_network
from nncontrol.controllers.grnn_mpc.options import GRNNPlanning
from nncontrol.controllers.grnn_mpc.probing import new_probe
from nncontrol.controllers.grnn_mpc.review import new_workspace, review
from nncontrol.controllers.grnn_mpc.stride import LONGEST_STRIDE, new_stride
from nncontrol.controllers.grnn_mpc.supervisor import new_supervisor
from nncontrol.controllers.grnn_mpc.trust import new_trust
from nncontrol.controllers.predictive.descent import improve
from nncontrol.controllers.predictive.planner import count_watched, new_planner
from nncontrol.controllers.predictive.rollout import predict
from nncontrol.controllers.predictive.trend import new_trend
from nncontrol.core.arrays import Array, as_floats, pack, per_channel, positive
from nncontrol.core.disk_cache import compile_ahead
from nncontrol.core.errors import NNControlError
from nncontrol.core.interface import Channels, Interface
from nncontrol.core.layout import signed
from nncontrol.core.protocols import Law, LawKernels
from nncontrol.core.views import view
from nncontrol.models.equations import Equations

RESUMED_DITHER = 0.1
GUARD_MARGIN = 0.05  # half ranges
REUSE = 0.03  # how many widths a plan extends a GRNN along its tangent, which saves a sixth of the time


def _scaled(interface: Interface) -> Interface:
    """The same signals, each with a range of ±1."""
    sides = {name: getattr(interface, name) for name in ("inputs", "outputs", "rates", "sensors")}
    unit: Any = {name: Channels.of(side.names, (-1, 1)) for name, side in sides.items() if side}
    rest = interface.inputs.scale(interface.rest_input).clip(-1, 1)
    targets = dict(zip(interface.inputs.names, interface.inputs.scale(interface.target_input).clip(-1, 1), strict=True))
    stated = {name: targets[name] for name in interface.input_targets}
    return Interface(interface.dt, **unit, rest=rest, weights=interface.weights, input_targets=stated)


LARGE_KERNELS = [
    *signed(Settings, improve=improve),
    *signed(LawKernels, sense=sense),
    *signed(Settings, review=review, learn=learn),
    *signed(Equations, advance=advance),
    *signed(Settings, predict=predict),
]


@dataclass(frozen=True, eq=False, repr=False)
class GRNNMPC(GRNNPlanning):
    """Predictive control on a model that it learns as it goes: a linear part plus local-linear GRNNs.

    It needs only the plant's ranges and sample time. Dead time, order, noise and nonlinearity are learned. Each
    step it minimises Σ ‖y − r‖² + λ ‖Δu‖² over a horizon, with every range scaled to ±1, and applies the first
    input. λ follows the model's gain and errors.

    Parameters
    ----------
    gain_sign
        +1 if more input raises the output and −1 if it lowers it, or one of those for each output, whose input
        is taken to be the one of the same number. It steers only the first few samples of probing.
    rate_limit
        The most that each input may change, in its units per second. The task's own limit holds too.
    output_limits
        Soft limits ``(low, high)``, each None, a number or one number an output. They add to the task's limits.
    move_penalty
        Multiplies λ. Raise it for a calmer input.
    dither
        Multiplies the random wiggle that follows the probing, and dies away.
    horizon
        The most steps to plan for, after the dead time. On a slow plant a step becomes several samples.
    longest_delay
        The longest dead time to look for, in steps.
    units
        Gaussian units in each GRNN. With 0 the model is linear.
    model
        The ``LearnedModel``, once a run has seen the inputs' effect.
    record
        The samples that it learns from, in physical units. Each row holds the samples since the plant was at
        rest, the row's weight, the measurements, and the inputs and measured disturbances that came just
        before them.
    ridges, noise_poles
        For each measurement: how strongly each part of the model is held at zero, and the noise filter.
    backup
        A controller that drives until the model is proven, and again whenever the plan goes wrong.
    """

    gain_sign: Any = 1
    rate_limit: Any = None
    output_limits: Any = None
    move_penalty: float = 1.0
    dither: float = 1.0
    horizon: int = 100
    longest_delay: int = 60
    units: int = 8
    model: LearnedModel | None = None
    record: Array | None = None
    ridges: Array | None = None
    noise_poles: Array | None = None
    interface: Interface | None = None
    model_use: str = "none"
    backup: Any = None

    def __post_init__(self) -> None:
        if not np.isin(as_floats(self.gain_sign, "gain_sign"), (-1, 1)).all():
            raise NNControlError(f"gain_sign must be 1 or -1, or one of those for each output; got {self.gain_sign}")
        positive(self.dither, "dither", or_zero=True)
        self._require_whole("horizon", 2, 1000)
        self._require_whole("longest_delay", 0, 250)
        if self.model is not None and not isinstance(self.model, LearnedModel):
            raise NNControlError(
                "model holds what this controller learned; to start from another kind of model, use "
                "nc.make_controller('grnn-mpc', env, model=...)"
            )
        super().__post_init__()
        if self.interface is not None:
            per_channel(self.gain_sign, self.interface.outputs.names, "gain_sign")

    @property
    def preview(self) -> int:
        return max(self.longest_delay + self.horizon, self.backup.preview if self.backup else 0)

    def start(self, interface: Interface) -> Law:
        compile_ahead(*LARGE_KERNELS)
        tightened, modelled = self._tightened(interface), as_modelled(interface)
        signs = per_channel(self.gain_sign, interface.outputs.names, "gain_sign")
        lowest, highest = map(interface.measurements.scale, tightened.safe_range)
        unmoved = np.full(interface.measured_disturbances, np.inf)
        moves = pack(tightened.largest_move / interface.inputs.half_span, unmoved)
        y, u, moved, scaled = modelled.measurements, modelled.inputs, len(interface.inputs), _scaled(modelled)
        net, rest, zero, still = new_network(scaled, self.units, REUSE), scaled.rest_input, 0 * y.low, 0 * u.low
        model = LearnedModel(scaled, 0, *(getattr(net, name) for name in LEARNED), zero)  # type: ignore[call-arg]
        spare, watched = new_spare_inputs(interface, scaled), count_watched(scaled, lowest, highest)
        planner, plan = new_planner(
            model, self.horizon, longest_delay=self.longest_delay, largest_move=moves, limits=(lowest, highest),
            steady_rows=np.zeros((watched, len(u))) if spare.weight.size else None,
        )  # fmt: skip
        planner.disturbances = np.zeros((self.preview, len(y)))  # the drift
        # Each output is displaced by another amount, so that no mode hides behind a symmetry.
        displacement = model.held(np.r_[(-0.7) ** np.arange(signs.size), zero[signs.size :]], still)
        backup = start_backup(self.backup, interface)
        standing_by, handover = new_handover(backup, tightened, planner, range(len(y)), GUARD_MARGIN)
        learner = new_learner(net, len(u), moved, len(interface.rates or ()), self.longest_delay)
        settings = Settings(
            learn, review, predict, improve, planner, y.middle, y.half_span, u.middle, u.half_span, lowest, highest,
            interface.outputs.scale(interface.zone_ends), moves, signs, rest[:moved], displacement, self.move_penalty,
            self.dither, standing_by, spare, np.zeros((self.preview + 1, signs.size)), new_workspace(learner),
        )  # fmt: skip
        memory = Memory(
            learner, plan, new_supervisor(moved, signs.size), new_stride(len(y), len(u)), handover,
            new_trust(rest[:moved], len(y)), new_probe(moved, signs.size), zero, rest, 0 * signs, zero,
            new_trend(scaled), learner,
        )  # fmt: skip
        if self.model is not None and self.record is not None:
            stride = memory.stride.samples = min(max(round(self.model.dt / interface.dt), 1), LONGEST_STRIDE)
            self.model.interface.require(dataclasses.replace(modelled, dt=stride * interface.dt), self.name)
            self._resume(memory, self.model, y, u)
        return backed(self.law(interface, settings, memory, act, update, sense), backup)

    def _resume(self, memory: Memory, model: LearnedModel, y: Channels, u: Channels) -> None:
        """Put back the record and the model's form. The first step refits the weights to them."""
        fit, record, past = memory.learner.fit, memory.learner._record, as_floats(self.record, "record")
        shape = len(record.ages), 2 + len(y) + len(u)
        if past.shape[1:] != shape[1:] or not 0 < len(past) <= shape[0]:
            raise NNControlError(f"record has shape {past.shape}, but must fit in {shape}")
        rows = record.rows = len(past)
        # The kernels look back as far as a row's age says.
        record.ages[:rows], record.weights[:rows] = past[:, 0].clip(0, np.arange(rows)), past[:, 1]
        record.outputs[:rows], tried = y.scale(past[:, 2 : -len(u)]), u.scale(past[:, -len(u) :])
        record.inputs[:rows] = tried
        for table, values in ((fit._ridges, self.ridges), (fit._poles, self.noise_poles)):
            if values is not None and np.shape(values) == table.shape:  # not after a change of `units`
                table[:] = values
        memory._trust.least_tried, memory._trust.most_tried = tried.min(axis=0), tried.max(axis=0)
        fit.dead_time[:] = np.minimum(np.add(model.delay, model.extra_delays or 0), self.longest_delay)
        memory.learner.significance = 1.0
        memory.learner._responds, memory.supervisor._dither = True, RESUMED_DITHER
        memory.supervisor.planning, memory._review = not self.backup, ASKED

    def trained(self, law: Law) -> Self:
        assert law.started_for
        interface, s = law.started_for[0], view(Memory, law.state)
        if not (s.learner._responds and s.learner._samples):
            return self
        fit, past, net = s.learner.fit, s.learner._record, s.learner.fit._network
        modelled = dataclasses.replace(as_modelled(interface), dt=s.stride.samples * interface.dt)
        delays = fit.dead_time.astype(int)
        y, u = modelled.measurements.unscale(past.outputs), modelled.inputs.unscale(past.inputs)
        learned: Any = map(np.copy, (net.centres, net.inverse_widths, net.weights, s._drift, y[0]))
        extra = tuple((delays - delays.min()).tolist()) if np.ptp(delays) else ()
        return dataclasses.replace(
            self, model=LearnedModel(modelled, int(delays.min()), *learned, extra), interface=interface,  # type: ignore
            record=np.column_stack([past.ages, past.weights, y, u])[: past.rows].copy(),
            ridges=fit._ridges.copy(), noise_poles=fit._poles.copy(),
        )  # fmt: skip

    def __repr__(self) -> str:
        return f"<grnn-mpc: {self.model or 'starts from cold'}>"
