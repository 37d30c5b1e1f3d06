"""The review: every so often the model is refitted to the record, and rivals may take its place.

A rival has another dead time or other noise poles. Cheap, nearly linear fits propose them, and the evidence
of the full fit decides.
"""

import numpy as np

from nncontrol.controllers.grnn_mpc import layout as at
from nncontrol.controllers.grnn_mpc.algebra import cholesky, copy, gram, in_fours
from nncontrol.controllers.grnn_mpc.fitting import fit
from nncontrol.controllers.grnn_mpc.layout import INTERNAL, table, vector, zeros
from nncontrol.controllers.grnn_mpc.noise import polynomial, whiten
from nncontrol.controllers.grnn_mpc.record import count_samples, row_scales, starts_afresh
from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel

WARM_ROUNDS, FRESH_ROUNDS = at.unspecialised(3), at.unspecialised(6)
SCREENED_TAPS = 2
# The first noise pole keeps the integral action from being deadbeat, and the limit keeps it from being idle.
LEAST_FIRST_POLE, LARGEST_POLE = 0.5, 0.93
# Units cover at least this span, and reach this share of it beyond either end. Their width is in spacings.
LEAST_SPAN, OVERHANG, WIDTH = 0.02, 0.1, 1.2
DELAY_PRIOR = 4.0  # twice the log evidence that a dead time must gain for each e-fold of its length
SIGNIFICANT = 22.0  # the same for the inputs' effect, against none
BASELINE_GROWTH = 10.0


@kernel(**INTERNAL)
def place_units(params: Array, state: Array) -> None:
    """Spread each regressor's units evenly over the values that it has taken."""
    record, centres = table(params, state, at.RECORD), table(params, state, at.CENTRES)
    widths = table(params, state, at.INVERSE_WIDTHS)
    measured, each, units = int(params[at.MEASURED]), int(params[at.ORDER]) + 1, centres.shape[1]
    for s in range(len(centres)):
        is_input = s >= measured * each
        column = at.SIGNALS + (measured + (s - measured * each) // int(params[at.TAPS]) if is_input else s // each)
        is_change = not is_input and s % each == 1
        low, high = np.inf, -np.inf
        for row in range(int(state[at.ROWS])):
            value = record[row, column]
            if is_change:
                value -= record[row - (record[row, at.AGE] > 0), column]
            low, high = min(low, value), max(high, value)
        low, high = min(max(low, -2.0), 1.0), max(min(high, 2.0), -1.0)
        span = max(high - low, LEAST_SPAN) * (1 + 2 * OVERHANG)
        for j in range(units):
            centres[s, j] = (low + high) / 2 + span * (j / (units - 1) - 0.5)
        widths[s, 0] = (units - 1) / span / WIDTH


@kernel(**INTERNAL)
def _filtered(record: Array, raw: Array, poles: Array) -> Array:
    """The columns of ``raw`` after the noise filter, as rows."""
    c, memory = polynomial(poles), zeros(at.FILTER_ROWS, raw.shape[1])
    rows = zeros(in_fours(raw.shape[1]), len(raw))
    for row in range(len(raw)):
        whiten(c, memory, raw[row], starts_afresh(record, row))
        for j in range(raw.shape[1]):
            rows[j, row] = memory[1, j]
    return rows


@kernel(**INTERNAL)
def _misfit(rows: Array, target: int) -> float:
    """The log of what a least-squares fit of row ``target`` on those before it leaves over."""
    products = gram(rows, rows.shape[1])
    floor = 1e-10 * products[target, target] + 1e-14
    for j in range(target):
        products[j, j] *= 1 + 1e-10
        products[j, j] += 1e-20
    cholesky(products, target + 1)
    return np.log(products[target, target] ** 2 + floor)


@kernel(**INTERNAL)
def propose_poles(params: Array, record: Array, brief: Array, scales: Array, samples: float, poles: Array) -> bool:
    """Improve ``poles`` by a pattern search. Returns whether they moved."""
    trial, best, moved = vector(at.NOISE_ORDER), np.inf, False
    # The first move is none. The next two shift all poles together, and the others one each.
    move, tries = -1, 0
    # With measured rates each equation is of first order, and more poles would only make its filter sluggish.
    used = 2 if params[at.MEASURED] > params[at.OUTPUTS] else at.NOISE_ORDER
    while move < 2 * (at.NOISE_ORDER + 1) and tries < 24:
        for j in range(at.NOISE_ORDER):
            trial[j] = poles[j]
            if move >= 0 and j < used and move // 2 in (0, j + 1):
                gap = (1 - poles[j]) * (1 / 0.65 if move % 2 else 0.65)
                trial[j] = min(max(1 - gap, LEAST_FIRST_POLE if j == 0 else 0.0), LARGEST_POLE)
        differs = move < 0
        for j in range(at.NOISE_ORDER):
            differs |= abs(trial[j] - poles[j]) > 1e-9
        if differs:
            tries += 1
            rows = _filtered(record, brief, trial)
            for j in range(len(rows)):
                for row in range(len(brief)):
                    rows[j, row] *= scales[row]
            cost = samples * _misfit(rows, brief.shape[1] - 1)
            if cost < best - 2:
                best = cost
                if move >= 0:
                    copy(trial, poles)
                    moved = True
                    continue
        move += 1
    return moved


@kernel(**INTERNAL)
def screen_delays(
    params: Array, record: Array, brief: Array, scales: Array, samples: float, poles: Array, costs: Array
) -> None:
    """Write the misfit of a short linear model with each dead time and, last, with no input."""
    measured, inputs, each = int(params[at.MEASURED]), int(params[at.INPUTS]), int(params[at.ORDER]) + 1
    count, kept = len(brief), measured * (each - 1)
    raw = zeros(count, kept + inputs + 1)
    for row in range(count):
        for j in range(kept):
            raw[row, j] = brief[row, j + j // (each - 1)]
        for j in range(inputs):
            raw[row, kept + j] = record[row, at.SIGNALS + measured + j]
        raw[row, -1] = brief[row, -1]
    filtered = _filtered(record, raw, poles)
    target = kept + inputs * SCREENED_TAPS
    rows = zeros(in_fours(target + 1), count)
    for row in range(count):
        for j in range(kept):
            rows[j, row] = scales[row] * filtered[j, row]
        rows[target, row] = scales[row] * filtered[kept + inputs, row]
    for delay in range(costs.size):
        for j in range(inputs * SCREENED_TAPS):
            lag = count if delay == costs.size - 1 else min(delay + j % SCREENED_TAPS, count)
            source, shifted, scale = filtered[kept + j // SCREENED_TAPS], rows[kept + j][lag:], scales[lag:]
            for row in range(lag):
                rows[kept + j, row] = 0.0
            for row in range(count - lag):
                shifted[row] = scale[row] * source[row]
        costs[delay] = max(samples - target - 1, 0.0) * _misfit(rows, target)


@kernel(inline="always")
def _fit_all(params: Array, state: Array, scales: Array, samples: Array, rounds: int, briefs: Array) -> float:
    evidence = -DELAY_PRIOR * np.log(1 + state[at.DELAY])
    for i in range(samples.size):
        brief = briefs[i * scales.size : (i + 1) * scales.size]
        evidence += fit(params, state, i, scales, samples[i], rounds, brief)
    return evidence


@kernel(inline="always")
def review(params: Array, state: Array) -> None:
    """Refit the model, try its rivals, and judge whether the inputs' effect has been seen."""
    record, measured, count = table(params, state, at.RECORD), int(params[at.MEASURED]), int(state[at.ROWS])
    scales = row_scales(params, state)
    samples = count_samples(params, record, scales)
    briefs = zeros(measured * count, len(table(params, state, at.CENTRES)) + 2)
    place_units(params, state)
    evidence = _fit_all(params, state, scales, samples, WARM_ROUNDS, briefs)
    state[at.REVIEWS] += 1

    poles, moved = table(params, state, at.POLES).copy(), False
    costs = vector(min(int(params[at.LONGEST_DELAY]), count - 1) + 2)
    own, responding = vector(costs.size), 0
    for i in range(measured):
        brief = briefs[i * count : (i + 1) * count]
        if samples[i] > brief.shape[1] + 4:
            moved |= propose_poles(params, record, brief, scales, samples[i], poles[i])
        if i >= measured - params[at.OUTPUTS]:  # where rates are measured, they are what the inputs move
            screen_delays(params, record, brief, scales, samples[i], poles[i], own)
            best = np.inf
            for delay in range(costs.size):
                costs[delay] += own[delay]
                best = min(best, own[delay])
            responding += own[-1] - best > SIGNIFICANT + 4 * params[at.INPUTS]
    present, screened = int(state[at.DELAY]), 0
    for delay in range(costs.size - 1):
        costs[delay] += DELAY_PRIOR * np.log(1.0 + delay)
        if costs[delay] < costs[screened]:
            screened = delay
    if responding >= (1 if count > 80 else min(params[at.INPUTS], params[at.OUTPUTS])):
        state[at.KNOWN] = 1

    # A rival with the new poles, then one with fresh ridges and the screened dead time or a neighbour.
    turn = int(state[at.REVIEWS]) % 4
    other = screened if screened != present and turn % 2 == 0 else present + (0, -1, 0, 1)[turn]
    if screened != present and count < 200:
        other = screened
    rival = vector(state.size)
    for fresh in range(0 if moved else 1, 2):
        copy(state, rival)
        if fresh:
            rival[at.DELAY] = min(max(other, 0), params[at.LONGEST_DELAY])
            table(params, rival, at.RIDGES).fill(0.0)
        copy(poles.ravel(), table(params, rival, at.POLES).ravel())
        found = _fit_all(params, rival, scales, samples, FRESH_ROUNDS if fresh else WARM_ROUNDS, briefs)
        if found > evidence or evidence != evidence:
            evidence = found
            copy(rival, state)
    # What counts as a surprise rises only slowly, so that alarms go on while old and new rows disagree.
    errors = table(params, state, at.ERRORS)
    for i in range(measured):
        most = BASELINE_GROWTH * errors[at.BASELINE, i] if count > 300 and errors[at.BASELINE, i] else np.inf
        errors[at.BASELINE, i] = min(errors[at.FITTED, i], most)
