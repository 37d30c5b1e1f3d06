"""One sample of mpc: estimate, plan from there, and apply the plan's first input.

The planner knows only the model. So it plans the input as the model feels it, with its estimated gain and load, and
the outputs without their biases.
"""

from math import hypot
from typing import Annotated

import numpy as np

from nncontrol.controllers.mpc.start import RestSearch
from nncontrol.controllers.predictive.calming import calmed
from nncontrol.controllers.predictive.planner import Plan, Planner
from nncontrol.controllers.predictive.trend import Trend, continue_reference
from nncontrol.controllers.spare import spare_penalty
from nncontrol.core.algebra import LOOPS, all_finite, copy
from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel
from nncontrol.core.model import Kernel
from nncontrol.core.views import Indices, Layout, Matrix, Scratch, Vector, flat, view
from nncontrol.observers.ekf import known_disturbances
from nncontrol.observers.self_tuning import Estimator, Findings

Step = Annotated[Kernel, Vector, Vector, Vector]

OUTSIDE = 0.01  # of a half range
NOISE_MARGIN, SPREAD_MARGIN = 2.0, 3.0  # in standard deviations
MOST_MARGIN = 1 / 8  # of a measurement's range, or of the room between its limits


class Settings(Layout):
    """The large kernels are called by address, which spares compiling them a second time."""

    find_start: Annotated[Kernel, Vector, Vector, Vector, Vector]
    correct: Step
    move_on: Step
    predict: Step
    cut_horizon: Step
    improve: Step
    estimator: Estimator
    planner: Planner
    search: RestSearch
    inverse: Indices  # the outputs that first go the wrong way
    rows: Indices  # the measurements that the model knows
    seen: Scratch[Vector]
    low: Vector
    high: Vector
    largest_move: Vector
    lowest: Vector
    highest: Vector
    back_off: float
    is_cautious: bool  # whether to stay inside those by the noise and the prediction's spread
    least_penalty: Vector
    most_penalty: Vector
    continues: bool  # whether a smooth reference goes on beyond what is announced
    zones: Matrix
    target_input: Vector


class Memory(Layout):
    planned_input: Matrix  # from now on
    planned_output: Matrix  # each measurement, one sample after each of those inputs has left the dead time
    load: Vector
    gain: Vector
    lateness: Vector
    parameters: Vector
    bias: Vector
    noise: Vector
    move_penalty: Vector
    _last_input: Vector
    _usual_input: Vector
    _expected_input: Vector
    _findings: Findings
    _plan: Plan
    _trend: Trend
    _started: bool


@kernel(**LOOPS)
def _pose(g: Settings, s: Memory, r: Array) -> None:
    p, plan, belief, m = g.planner, s._plan, s._findings.belief, s.load.size
    copy(belief.state, p.state)
    copy(s.move_penalty, plan.move_penalty)
    for j, gain in enumerate(s.gain):
        load = s.load[j] - (gain - 1) * belief.last_arrived[j]  # the gain acts on the change since then
        plan.low[j], plan.high[j] = gain * g.low[j] + load, gain * g.high[j] + load
        plan.last_input[j], p.largest_move[j] = gain * s._last_input[j] + load, gain * g.largest_move[j]
        p.usual_input[j] = gain * s._usual_input[j] + load
        p.lateness[j] = s.lateness[j]
        if p.spare_penalty.size:
            p.allocation.target[j] = gain * g.target_input[j] + load
            p.spare_penalty[j] = spare_penalty(g.least_penalty[j], s.move_penalty[j], len(plan.inputs))
        for age in range(len(p.past_inputs)):
            p.past_inputs[-1 - age, j] = gain * belief.in_transit[age * m + j] + load
    known_disturbances(g.estimator.filter, belief, p.disturbances[0])
    for k in range(1, len(p.disturbances)):
        copy(p.disturbances[0], p.disturbances[k])
    if g.continues:
        continue_reference(s._trend, r, plan.delay + 1, p.reference)
    for k in range(0 if g.continues else len(p.reference)):
        copy(r[plan.delay + 1 + k], p.reference[k])
    for i in range(p.lowest.size):
        noise = min(s.noise[i], s._findings.scatter[i] ** 0.5)
        margin = g.is_cautious * hypot(NOISE_MARGIN * noise, SPREAD_MARGIN * s._findings.spread[i])
        margin = max(margin, g.back_off * 2 * p.output_scale[i])
        margin = min(margin, MOST_MARGIN * min(g.highest[i] - g.lowest[i], 2 * p.output_scale[i]))
        p.lowest[i], p.highest[i] = g.lowest[i] + margin - s.bias[i], g.highest[i] - margin - s.bias[i]
        if i < r.shape[1]:  # a set point right on the plan's limit would make the input jump at each touch
            low, high = p.lowest[i] + margin / 2, p.highest[i] - margin / 2
            for k in range(len(p.reference)):
                p.reference[k, i] = min(max(p.reference[k, i] - s.bias[i], low), high)
            p.zones[0, i], p.zones[1, i] = g.zones[0, i] - s.bias[i], g.zones[1, i] - s.bias[i]


@kernel(**LOOPS)
def _lead_back(p: Planner, i: int) -> None:
    """An output that first goes the wrong way can only come back inside its limit by passing it further.

    A plan under that limit would put this off for ever. So it aims just inside the limit, and is free of it.
    """
    y, margin = p.outputs[0, i], OUTSIDE * p.output_scale[i]
    if y > p.highest[i] + margin:
        p.reference[:, i], p.highest[i] = p.highest[i] - 2 * margin, np.inf
    elif y < p.lowest[i] - margin:
        p.reference[:, i], p.lowest[i] = p.lowest[i] + 2 * margin, -np.inf


@kernel(**LOOPS)
def _hold(plan: Plan) -> None:
    for k in range(len(plan.inputs)):
        copy(plan.last_input, plan.inputs[k])


@kernel(**LOOPS)
def _plan(g: Settings, s: Memory) -> None:
    """Where the model cannot be run to the plan's end, the plan starts afresh: from the middle of the input range,
    and then from the last input and half as long. It grows again by a sample a step.
    """
    p, plan, model = g.planner, s._plan, g.estimator.filter.params
    plan.horizon = min(plan.horizon + 1, len(plan.inputs))
    afresh = False
    while True:
        g.predict(flat(p), model, flat(plan))
        for i in g.inverse:
            _lead_back(p, i)
        if p.most_growth < np.inf:
            g.cut_horizon(flat(p), model, flat(plan))
        g.improve(flat(p), model, flat(plan))
        if plan.cost < np.inf:
            return
        afresh = not afresh
        if afresh:
            for j in range(s.load.size):
                plan.inputs[:, j] = (plan.low[j] + plan.high[j]) / 2
            continue
        _hold(plan)
        if plan.horizon == 1:
            return
        plan.horizon //= 2


@kernel(allocates=False)
def sense(params: Array, state: Array, r: Array, y: Array, x: Array) -> None:
    g, s = view(Settings, params), view(Memory, state)
    belief, plan = s._findings.belief, s._plan
    for i, row in enumerate(g.rows):
        g.seen[i] = y[row]
    if not s._started:
        if not all_finite(g.seen[: r.shape[1]]):
            return
        g.find_start(flat(g.search), flat(g.estimator.filter), flat(belief), g.seen)
    g.correct(flat(g.estimator), flat(s._findings), g.seen)
    for j, error in enumerate(belief.gain_error):
        s.gain[j], s.load[j] = 1 + error, belief.offset[j]
    copy(belief.bias, s.bias)
    copy(belief.lateness, s.lateness)
    copy(s._findings.parameters, s.parameters)
    copy(s._findings.noise, s.noise)

    _pose(g, s, r)
    if not s._started:
        s._started = True
        _hold(plan)
    _plan(g, s)
    for k in range(len(plan.inputs)):
        for j in range(s.load.size):
            change = (plan.inputs[k, j] - plan.last_input[j]) / s.gain[j]
            s.planned_input[k, j] = min(max(s._last_input[j] + change, g.low[j]), g.high[j])
        for i in range(s.bias.size):
            s.planned_output[k, i] = g.planner.outputs[min(k, plan.horizon - 1), i] + s.bias[i]


@kernel(allocates=False)
def act(params: Array, state: Array, r: Array, y: Array, x: Array, u: Array) -> None:
    copy(view(Memory, state).planned_input[0], u)


@kernel(allocates=False)
def update(params: Array, state: Array, r: Array, y: Array, x: Array, u: Array) -> None:
    g, s = view(Settings, params), view(Memory, state)
    if not s._started:
        return
    for j in range(u.size):
        revision = 2 * (s.planned_input[0, j] - s._expected_input[j]) / (g.high[j] - g.low[j])
        s.move_penalty[j] = calmed(s.move_penalty[j], revision, g.least_penalty[j], g.most_penalty[j])
        s._usual_input[j] += (u[j] - s._usual_input[j]) / (2 * len(s.planned_input))
        s._expected_input[j], s._last_input[j] = s.planned_input[min(1, len(s.planned_input) - 1), j], u[j]
    g.move_on(flat(g.estimator), flat(s._findings), u)
