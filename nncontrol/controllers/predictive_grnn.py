"""A GRNN that was taught by another controller (GRNN chapter, §6.1)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nncontrol.controllers import pid_law
from nncontrol.controllers.pid import PID
from nncontrol.controllers.pid_law import Gains, Terms, command, integrate, take_in
from nncontrol.core.algebra import copy, dot
from nncontrol.core.arrays import Array, pack, whole
from nncontrol.core.delay import shift_in
from nncontrol.core.errors import NNControlError, unknown_name
from nncontrol.core.interface import Interface
from nncontrol.core.jit import kernel
from nncontrol.core.layout import signed
from nncontrol.core.protocols import Controller, Law, LawKernels
from nncontrol.core.task_law import as_shown
from nncontrol.core.views import Layout, Matrix, Scratch, Vector, flat, lay_out, view
from nncontrol.networks.grnn.kernels import activations
from nncontrol.networks.grnn.predictor import Predictor, predict, predictor_of

if TYPE_CHECKING:
    from nncontrol.networks.grnn import GRNN

FEATURES = ("output", "static", "history", "errors", "changes")


class Planes(Layout):
    """A GRNN whose targets are planes, which is far quicker than fitting one at each step."""

    centres: Matrix  # a column a unit
    inverse_widths: Vector
    coefficients: Matrix  # for each input: a row for each feature, and then one for the constant
    activations: Scratch[Vector]


class Settings(Layout):
    """The features are a ``teacher``'s terms, or the last ``depth`` rows of signals and the inputs between them."""

    network: Vector  # a `Predictor`
    on_errors: bool
    on_changes: bool
    teacher: Gains
    low: Vector
    high: Vector
    largest_move: Vector
    depth: int
    past_inputs: int
    planes: Planes
    signals: Scratch[Vector]  # the measurement, and then any references


class Memory(Layout):
    features: Vector
    terms: Terms
    _applied: Vector
    _started: bool


@kernel(allocates=False, forceinline=True)
def _take_changes(g: Settings, s: Memory, r: Array, y: Array) -> None:
    """The features are the coming errors, the measurement, its last changes, and then the last inputs."""
    p, first = r.shape[1], min(len(r) - 1, 1)
    errors = (len(r) - first) * p
    for i in range(errors):
        s.features[i] = r[first + i // p, i % p] - y[i % p]
    for i in range(y.size):
        g.signals[i] = y[i] - s.features[errors + i] if s._started else 0.0
        s.features[errors + i] = y[i]
    shift_in(s.features[errors + y.size : errors + g.depth * y.size], g.signals)
    s._started = True


@kernel(allocates=False)
def sense(params: Array, state: Array, r: Array, y: Array, x: Array) -> None:
    """Bring the features up to date."""
    g, s, p = view(Settings, params), view(Memory, state), r.shape[1]
    if g.on_changes:
        _take_changes(g, s, r, y)
        return
    if g.on_errors:
        take_in(g.teacher, s.terms, r, y, p)
        for j in range(p):
            s.features[j], s.features[p + j] = s.terms.error[j], s.terms.slope[j]
            s.features[2 * p + j] = s.terms.weighted[j] - s.terms.error[j]
        for i in range(s._applied.size):
            s.features[3 * p + i] = s.terms.integral[i] + (s.terms.feedforward[i] if s.terms.feedforward.size else 0.0)
        return
    for i in range(g.signals.size):
        g.signals[i] = y[i] if i < y.size else r[(i - y.size) // p, (i - y.size) % p]
    for _ in range(1 if s._started else g.depth):
        shift_in(s.features[: g.depth * g.signals.size], g.signals)
    s._started = True


@kernel(allocates=False)
def act(params: Array, state: Array, r: Array, y: Array, x: Array, u: Array) -> None:
    predict(view(Predictor, view(Settings, params).network), view(Memory, state).features, u)


@kernel(allocates=False)
def act_on_planes(params: Array, state: Array, r: Array, y: Array, x: Array, u: Array) -> None:
    net, features = view(Settings, params).planes, view(Memory, state).features
    activations(net.centres, net.inverse_widths, features, net.activations)
    for j in range(u.size):
        rows = net.coefficients[j * (features.size + 1) :]
        u[j] = dot(net.activations, rows[features.size])
        for i, feature in enumerate(features):
            u[j] += feature * dot(net.activations, rows[i])


@kernel(allocates=False)
def update(params: Array, state: Array, r: Array, y: Array, x: Array, u: Array) -> None:
    g, s = view(Settings, params), view(Memory, state)
    if not g.on_errors:
        shift_in(s.features[s.features.size - g.past_inputs * u.size :], u)
        return
    for i in range(u.size):  # the sum of errors stops where the teacher's would have
        asked, last = command(g.teacher, s.terms, i, r.shape[1])[0], s._applied[i]
        reached = min(max(asked, last - g.largest_move[i], g.low[i]), last + g.largest_move[i], g.high[i])
        integrate(g.teacher, s.terms, i, r.shape[1], reached)
        s._applied[i] = u[i]
    if g.teacher.has_spare:
        g.teacher.draw_to_targets(g.teacher.resting, u, s.terms.integral)


@kernel(allocates=False)
def miss(params: Array, state: Array) -> None:
    pid_law.miss(params, flat(view(Memory, state).terms))


@kernel(allocates=False)
def absorb(params: Array, state: Array, change: Array) -> None:
    """Only a PID's student has an integral to take it up."""
    if view(Settings, params).on_errors:
        pid_law.absorb(params, flat(view(Memory, state).terms), change)


@kernel(allocates=False)
def replay(params: Array, state: Array, reference: Array, measurement: Array, applied: Array, table: Array) -> None:
    """Write the features at each step of a recorded run."""
    for k in range(len(table)):
        r, y, x = reference[k : k + len(reference) - len(table) + 1], measurement[k], state[:0]
        sense(params, state, r, y, x)
        copy(view(Memory, state).features, table[k])
        update(params, state, r, y, x, applied[k])


LARGE_KERNELS = signed(LawKernels, act=act, sense=sense)


@dataclass(frozen=True, eq=False)
class PredictiveGRNN(Controller):
    """u = GRNN(features). ``teach_grnn`` builds one.

    Parameters
    ----------
    network
        A fitted ``GRNN`` from the features to the input.
    features
        - ``"errors"``: e, Δe and Σe, filtered, weighted and limited as in the PID ``conditioning``, whose
          feedforward joins Σe;
        - ``"static"``: the measurement and the reference;
        - ``"history"``: those at the last three steps, and the last two inputs;
        - ``"changes"``: the coming errors, the measurement and its last changes, and the last inputs. The network
          then gives, for each input, the slopes and the constant of a plane in those;
        - ``"output"``: the measurement alone, as in the chapter. It fits one run and cannot track.
    lookahead
        How many steps ahead the reference is read.
    depth, past_inputs
        For ``"changes"``: how many samples of the measurement and of the input they reach over.
    """

    network: "GRNN | None"
    features: str = "static"
    lookahead: int = 0
    conditioning: PID | None = None
    interface: Interface | None = None
    model_use: str = "none"
    depth: int = 2
    past_inputs: int = 1

    name = "predictive-grnn"

    @property
    def preview(self) -> int:
        return self.lookahead

    def _layouts(self, interface: Interface) -> tuple[Settings, Memory]:
        """The settings without the network, and the memory before a run."""
        if self.features not in FEATURES:
            raise unknown_name("features", self.features, FEATURES)
        on_errors, inputs, p = self.features == "errors", interface.inputs, len(interface.outputs)
        if on_errors and (self.conditioning is None or self.conditioning.is_composed):
            raise NNControlError("the 'errors' features need a plain PID as the teacher; use 'static' or 'history'")
        gains, terms = (self.conditioning or PID()).layouts(interface)
        width = len(interface.measurements) + (0 if self.features == "output" else p * (self.lookahead + 1))
        depth, past_inputs, errors = (3, 2, 0) if self.features == "history" else (1, 0, 0)
        if on_changes := self.features == "changes":
            depth, past_inputs = whole(self.depth, "depth"), whole(self.past_inputs, "past_inputs")
            width, errors = len(interface.measurements), p * max(self.lookahead, 1)
        features = pack(np.zeros(errors + depth * width), np.tile(interface.rest_input, past_inputs))
        planes = Planes(np.empty((0, 0)), np.empty(0), np.empty((0, 0)), np.empty(0))
        features = np.zeros(3 * p + len(inputs)) if on_errors else features
        settings = Settings(
            np.empty(0), on_errors, on_changes, gains, inputs.low, inputs.high, interface.largest_move, depth,
            past_inputs, planes, signals=np.zeros(width),
        )  # fmt: skip
        return settings, Memory(features, terms, interface.rest_input, False)

    def features_of(self, run: Any) -> Array:
        """The features at each step of ``run``, except the last ``lookahead``."""
        settings, memory = self._layouts(run.interface)
        table = np.empty((len(run.reference) - self.lookahead, memory.features.size))
        replay(
            lay_out(settings),
            lay_out(memory),
            *as_shown(run.interface, run.reference, run.measurement),
            run.input,
            table,
        )
        return table

    def start(self, interface: Interface) -> Law:
        settings, memory = self._layouts(interface)
        size = memory.features.size
        needed = size, len(interface.inputs) * (size + 1 if settings.on_changes else 1)
        probe = getattr(self.network, "n_features_in_", None) == needed[0]
        if self.network is None or not probe or self.network.predict(np.zeros((1, needed[0]))).size != needed[1]:
            raise NNControlError(f"network must be a fitted GRNN from {needed[0]} features to {needed[1]} value(s)")
        if settings.on_changes:
            net = self.network
            settings.planes = Planes(net.centres_.T, 1 / net.sigma_, net.targets_.T, np.zeros(len(net.centres_)))
            return self.law(interface, settings, memory, act_on_planes, update, sense)
        settings.network = lay_out(predictor_of(self.network.packed()))
        return self.law(interface, settings, memory, act, update, sense, miss=miss, absorb=absorb)
