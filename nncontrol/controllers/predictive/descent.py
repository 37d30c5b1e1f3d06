"""Improving a plan by Gauss–Newton steps, each on the model's slopes along it."""

import numpy as np

from nncontrol.controllers.predictive.planner import GOLDEN, Plan, Planner
from nncontrol.controllers.predictive.posing import pose
from nncontrol.controllers.predictive.quadratic import cost_of, solve
from nncontrol.controllers.predictive.rollout import find_slopes, roll_out
from nncontrol.core.algebra import LOOPS, ROUNDING, add_scaled, clear, copy, dot, multiply, rescale
from nncontrol.core.arrays import Array
from nncontrol.core.jit import NO, kernel
from nncontrol.core.views import view

MOST_TRIALS, BACKTRACKING = 4, 0.4
RESTART_ERROR = 0.01


@kernel(**LOOPS)
def _adopt(p: Planner, plan: Plan, levels: Array) -> int:
    """Clip ``levels`` to the hard limits, and make them the plan. Returns the first sample that this changes."""
    q, inputs, m, changed = p.program, plan.inputs, p.input_scale.size, plan.horizon
    own = q.size // m - len(plan.tail)
    for j, scale in enumerate(p.input_scale):
        before = plan.last_input[j] / scale
        for block in range(own + len(plan.tail)):
            v = block * m + j
            move = q.high[q.size + v]
            level = levels[v] = min(max(levels[v], q.low[v], before - move), q.high[v], before + move)
            q.value[v], q.value[q.size + v], before = level, level - before, level
            if block >= own:
                plan.tail[block - own, j] = level * scale
                continue
            for k in range(p.edges[block], p.edges[block + 1] if block < own - 1 else len(inputs)):
                if abs(inputs[k, j] - level * scale) > ROUNDING * scale:
                    changed = min(changed, k)
                inputs[k, j] = level * scale
    return changed


@kernel(**LOOPS)
def _evaluate(p: Planner, params: Array, plan: Plan, levels: Array, sloped: bool) -> float:
    """Adopt ``levels``, and return their cost."""
    q, watched = p.program, p.output_scale.size
    roll_out(p, params, plan, _adopt(p, plan, levels), plan.horizon, sloped)
    for i in range(watched):
        per_unit = 1 / p.output_scale[i]
        for k in range(plan.horizon):
            q.value[2 * q.size + k * watched + i] = p.outputs[k, i] * per_unit
    end, named, change = plan.horizon, p.state_slopes.shape[1], p.deviations[0]
    for i in range(named):
        change[i] = p.states[end, i] - p.states[end - 1, i]
    moves = q.value[2 * q.size - plan.tail.size : 2 * q.size]
    for row, T in enumerate(p.ending.terms):
        term = dot(change, T) + dot(moves, T[named + watched :])
        for i in range(watched):
            reference = p.reference[end - 1, i] if i < p.reference.shape[1] else 0.0
            term += T[named + i] * (p.outputs[end - 1, i] - reference)
        q.value[q.count - len(p.ending.terms) + row] = term
    return cost_of(q, q.value)


@kernel(forceinline=True, **LOOPS)
def _add_arrivals(p: Planner, k: int, block: int, S: Array) -> None:
    """S += B ∂u(k)/∂levels. The input that arrives at step ``k`` was sent in this block, or in an earlier one."""
    AB, m = p.state_slopes[k], p.input_scale.size
    for j, late in enumerate(p.lateness):
        share, sent_in = late - int(late), block
        for sent, part in ((k - int(late), 1 - share), (k - int(late) - 1, share)):
            if part and sent >= 0:
                while p.edges[sent_in] > sent:
                    sent_in -= 1
                for i in range(len(S)):
                    S[i, sent_in * m + j] += AB[i, len(S) + j] * (part * p.input_scale[j])


@kernel(**LOOPS)
def _linearise(p: Planner) -> None:
    """Condense the model: S(k+1) = A S(k) + B ∂u(k)/∂levels, where S = ∂x/∂levels. The outputs' slopes are C S."""
    q, m, watched = p.program, p.input_scale.size, p.output_scale.size
    S, following, slopes = p.sensitivities[0], p.sensitivities[1], q.slopes
    for i in range(len(S)):
        clear(S[i])
        clear(following[i])
    for block in range(q.size // m - p.ending.edges.size):
        begun = (block + 1) * m  # later blocks have had no effect yet
        for k in range(p.edges[block], p.edges[block + 1]):
            multiply(p.state_slopes[k], S, following, begun)
            _add_arrivals(p, k, block, following)
            S, following = following, S
            rows = slopes[k * watched : (k + 1) * watched]
            multiply(p.output_slopes[k], S, rows, q.size)
            for i in range(watched):
                rescale(rows[i, :begun], 1 / p.output_scale[i])
    terms, named, tail = p.ending.terms, len(S), q.size - m * p.ending.edges.size
    if len(terms):
        end = q.count - 2 * q.size - len(terms)
        for i in range(named):
            add_scaled(following[i], -1.0, S[i])  # the state's last change, with the other sign
            rescale(following[i], -1.0)
        multiply(terms, following, slopes[end : end + len(terms)], q.size)
        for row, T in enumerate(terms):
            for i in range(watched):
                add_scaled(slopes[end + row, : q.size], T[named + i] * p.output_scale[i], slopes[end - watched + i])
            for v, slope in enumerate(T[named + watched :]):
                slopes[end + row, tail + v] += slope
                slopes[end + row, tail + v - m] -= slope


@kernel(**LOOPS)
def _descend(p: Planner, params: Array, plan: Plan) -> tuple[float, bool]:
    """Gauss–Newton steps with backtracking. Returns the cost, and whether the last step was too small to be tried.

    The best levels end up in the first row of ``levels``.
    """
    q, levels, trial = p.program, p.levels[0], p.levels[1]
    cost = _evaluate(p, params, plan, levels, not p.reuse)
    for _ in range(p.iterations):
        find_slopes(p, params, plan)
        _linearise(p)
        solve(q)
        hoped, largest, found = cost_of(q, q.expected), 0.0, np.inf
        for v in range(q.size):
            largest = max(largest, abs(q.step[v]))
        if largest < p.tolerance and hoped < np.inf:
            add_scaled(levels[: q.size], 1.0, q.step)
            return hoped, True
        for attempt in range(MOST_TRIALS):
            for v in range(q.size):
                trial[v] = levels[v] + BACKTRACKING**attempt * q.step[v]
            found = _evaluate(p, params, plan, trial, NO)
            if found < cost or not hoped < (1 - p.tolerance) * cost:
                break
        if not found < cost:
            break
        copy(trial, levels)
        cost = found
        if found - hoped <= 5 * p.tolerance * found:  # the linearisation held, so another step would gain little
            break
    return cost, False


@kernel(**LOOPS)
def _propose_restart(p: Planner, plan: Plan, levels: Array, trial: Array) -> bool:
    """Descent stalls where the gain vanishes. So from any large error on, try one input at quite another level."""
    q, m, start, worst = p.program, p.input_scale.size, 0, RESTART_ERROR / 2
    for c in range(2 * q.size, q.count - len(p.ending.terms)):
        error = q.weight[c] * abs(q.value[c] - q.target[c])
        if error > 2 * worst:
            start, worst = (c - 2 * q.size) // p.output_scale.size, error
    if worst <= RESTART_ERROR:
        return False
    copy(levels, trial)
    for block in range(q.size // m):
        if p.edges[block + 1] > start:
            v = block * m + plan._age % m
            trial[v] = q.low[v] + (q.high[v] - q.low[v]) * (plan._age * GOLDEN % 1)
    return True


@kernel(allocates=False)
def improve(planner: Array, params: Array, kept: Array) -> None:
    """Improve the plan that ``predict`` has run. Its first row is then the input to apply."""
    p, plan = view(Planner, planner), view(Plan, kept)
    pose(p, plan)
    levels, trial = p.levels[0], p.levels[1]
    plan.cost, is_settled = _descend(p, params, plan)
    is_short = plan.horizon < len(plan.inputs)  # which makes a restart cheap
    if (p.restarts or is_short) and _propose_restart(p, plan, levels, trial):
        found, is_settled = _evaluate(p, params, plan, trial, NO), False
        if found < plan.cost:
            copy(trial, levels)
            plan.cost = found
    changed = _adopt(p, plan, levels)
    if p.restarts and not is_settled:  # leave the outputs of the plan, and not those of a trial that failed
        roll_out(p, params, plan, changed, plan.horizon, NO)
