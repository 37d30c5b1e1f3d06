"""The extended Kalman filter without settings, as mpc needs it.

It estimates a load, a gain and a further dead time for each input, a bias for each measurement, and the model's
doubtful parameters. It notices when a load, a bias or a gain jumps, and finds each measurement's noise as it goes.

What is still wrong with the model shows while the plant moves. Further sensors can tell which state went astray, so
with them that doubt is noise on the states. The loop's own sensors cannot, and fast corrections through a wrong model
ring. So a measurement counts for less while it moves, by as much as the model has been early or late.
"""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from nncontrol.core.algebra import LOOPS, all_finite, copy, long_dot, multiply
from nncontrol.core.arrays import Array, pack
from nncontrol.core.interface import Interface
from nncontrol.core.jit import kernel
from nncontrol.core.model import Kernel, Model
from nncontrol.core.periodic import nearest_turn
from nncontrol.core.views import Layout, Matrix, Scratch, Vector, flat, view
from nncontrol.observers import ekf, jumps
from nncontrol.observers.extended import ExtendedKalmanFilter

# Of a load, a bias and a gain, in half ranges and for one sample.
DRIFTS, JUMPS, JUMP_CHANCES = (1e-4, 1e-5, 1e-3), (0.1, 0.01, 0.3), (1e-3, 1e-4, 1e-3)
STATE_DRIFT, LATENESS_DRIFT, PARAMETER_DRIFT = 1e-5, 3e-3, 1e-3
LEAST_GAIN, MOST_GAIN = 2 / 3, 2.5  # a model that is early looks too strong, and believing that makes matters worse
BEYOND_DOUBT = 4  # how much further an estimate may go: samples of dead time, and times a parameter's doubt
MOTION_DOUBT = 0.2  # the share of a state's change that is noise
FIRST_NOISE, LEAST_NOISE, NOISE_MEMORY = 0.005, 0.0005, 200  # in half ranges, and samples
FIRST_TIMING_ERROR, LEAST_TIMING_ERROR, MOST_TIMING_ERROR, TIMING_MEMORY = 0.5, 0.03, 2.0, 500  # in samples
TIMING_LASTS = 10  # samples, so that it weighs as much as so many independent errors
MOTION_MEMORY = 0.5
UNREST_MEMORY, PACES = (0.2, 0.9), 3
SPREAD_AHEAD = 4  # samples, in which feedback can begin to answer an error


@dataclass(frozen=True)
class Doubts:
    """How far the plant may be from the model: in its gain, as a share, and in its dead time, in samples.

    ``parameters`` has the lowest, the model's and the highest value of each. They are the model's last disturbances,
    in units of half their ranges.
    """

    gain: float = 0.2
    delay: int = 1
    parameters: dict[str, tuple[float, float, float]] = field(default_factory=dict)


class Estimator(Layout):
    filter: ekf.Assumptions
    correct: Annotated[Kernel, Vector, Vector, Vector, Vector]
    predict: Annotated[Kernel, Vector, Vector, Vector]
    test: jumps.Test
    least_noise: Vector
    unrest_memory: float
    most_lateness: float
    motion_doubt: float
    nominal: Vector  # each parameter's value in the model, and the unit and the ends of its estimated change
    units: Vector
    least_change: Vector
    most_change: Vector
    R: Scratch[Vector]
    before: Scratch[Vector]  # the estimated measurement
    effects: Scratch[Matrix]
    spare: Scratch[Matrix]


class Findings(Layout):
    belief: ekf.Belief
    hypotheses: jumps.Hypotheses
    uncorrected: Vector  # the state before the last measurement
    noise: Vector  # each sensor's standard deviation
    scatter: Vector  # its variance as seen, with no first guess and no floor
    spread: Vector  # the recent peak of the standard deviation of its prediction, a few samples ahead
    parameters: Vector
    last_innovations: Vector
    motion: Vector  # of each estimated measurement, over the last two samples or so
    unrest: Vector  # the recent peak of its square
    timing_error: Vector
    timing_weight: Vector


def new_estimator(
    model: Model,
    interface: Interface,
    doubts: Doubts,
    states: Array,
    gains: Array,
    pace: int,
    weights: ekf.LearnedWeights | None = None,
) -> tuple[Estimator, Findings]:
    """``states`` are their usual sizes, and the loop takes ``pace`` samples to follow a step.

    ``gains`` say how far each input moves the outputs, in half ranges. A strong input's load must drift less.
    """
    measured, m = interface.measurements.half_span, len(gains)
    sizes = interface.inputs.half_span, measured[: len(model.interface.measurements)], np.ones(m)
    load, bias, gain = (drift * size for drift, size in zip(DRIFTS, sizes, strict=True))
    plain = ExtendedKalmanFilter(
        model, states, bias, gain, drift=load / np.maximum(gains, 1), process_noise=STATE_DRIFT * states,
        measurement_noise=FIRST_NOISE * measured, interface=interface,
    ).start(interface)  # fmt: skip
    assumptions, belief, counts, zero = plain.settings, plain.memory, list(map(len, sizes)), 0 * bias
    assert isinstance(assumptions, ekf.Assumptions) and isinstance(belief, ekf.Belief)
    low, nominal, high = np.reshape(list(doubts.parameters.values()), (-1, 3)).T
    units, latest, has_further_sensors = (high - low) / 2, doubts.delay + BEYOND_DOUBT, len(zero) > m
    reach = np.minimum(BEYOND_DOUBT * units, np.abs(nominal) / 2)  # which keeps a mass from changing its sign
    belief.P[-m:, -m:] += doubts.gain**2 * np.eye(m)
    ekf.also_estimate(
        assumptions, belief, interface.rest_input, latest,
        spreads=pack(np.full(m, max(doubts.delay, 0.5)), np.ones(units.size)),
        drifts=pack(np.full(m, LATENESS_DRIFT), np.full(units.size, PARAMETER_DRIFT)), weights=weights,
    )  # fmt: skip
    test, hypotheses = jumps.new_test(
        len(belief.P), len(states), m, np.repeat(JUMPS, counts) * pack(*sizes), np.repeat(JUMP_CHANCES, counts)
    )
    estimator = Estimator(
        assumptions, ekf.correct_with_noise, ekf.predict, test, LEAST_NOISE * sizes[1],
        float(np.clip(1 - PACES / pace, *UNREST_MEMORY)), latest, MOTION_DOUBT * has_further_sensors, nominal, units,
        np.minimum(low - nominal, -reach) / units, np.maximum(high - nominal, reach) / units,
        R=zero, before=zero, effects=assumptions.H, spare=assumptions.H,
    )  # fmt: skip
    findings = Findings(
        belief, hypotheses, uncorrected=belief.state, noise=FIRST_NOISE * sizes[1], scatter=zero, spread=zero,
        parameters=nominal, last_innovations=zero, motion=zero, unrest=zero,
        timing_error=zero + FIRST_TIMING_ERROR * (not has_further_sensors), timing_weight=zero,
    )  # fmt: skip
    return estimator, findings


@kernel(**LOOPS)
def _learn_noise(e: Estimator, s: Findings, i: int) -> None:
    """From the change in the innovation, which a load hardly touches. A rare large one counts for little."""
    innovation, expected, variance = e.filter.innovations[i], e.filter.variances[i], s.noise[i] ** 2
    ratio = min((innovation - s.last_innovations[i]) ** 2 / (2 * expected), 9.0)
    memory = min(4 + s.hypotheses.samples / 2, NOISE_MEMORY)
    variance *= 1 + variance / expected * (ratio - 1) / memory
    s.scatter[i] += (ratio * expected - s.scatter[i]) / memory
    s.noise[i], s.last_innovations[i] = max(variance**0.5, e.least_noise[i]), innovation


@kernel(**LOOPS)
def _learn_timing(e: Estimator, s: Findings, i: int) -> None:
    """By least squares: the part of the squared innovation that nothing else explains, against the squared motion."""
    a, unrest, squared = e.filter, s.unrest[i], s.timing_error[i] ** 2
    unexplained = a.innovations[i] ** 2 - s.noise[i] ** 2 - (a.variances[i] - e.R[i])
    miss = min(max(unexplained, 0.0), 100 * unrest) - squared * unrest
    s.timing_weight[i] = (1 - 1 / TIMING_MEMORY) * s.timing_weight[i] + unrest**2
    squared += unrest * miss / (s.timing_weight[i] + (100 * e.least_noise[i]) ** 4)
    s.timing_error[i] = min(max(squared, 0.0) ** 0.5, MOST_TIMING_ERROR)


@kernel(**LOOPS)
def _keep_plausible(e: Estimator, s: Findings) -> None:
    belief = s.belief
    for j in range(belief.lateness.size):
        belief.gain_error[j] = min(max(belief.gain_error[j], LEAST_GAIN - 1), MOST_GAIN - 1)
        belief.lateness[j] = min(max(belief.lateness[j], 0.0), e.most_lateness)
    for j, unit in enumerate(e.units):
        belief.parameters[j] = min(max(belief.parameters[j], e.least_change[j]), e.most_change[j])
        s.parameters[j] = e.nominal[j] + unit * belief.parameters[j]


@kernel(**LOOPS)
def _find_spread(e: Estimator, s: Findings) -> None:
    """From G P Gᵀ, where G = H Fᵏ.

    It rises at once and fades at the loop's pace. It grows with the last move, so a margin that followed it both ways
    would cause the next move, and the input would chatter along a limit.
    """
    effects, spare, P = e.effects, e.spare, s.belief.P
    for i in range(len(effects)):
        copy(e.filter.H[i], effects[i])
    for _ in range(SPREAD_AHEAD):
        multiply(effects, e.filter.F, spare, len(P))
        effects, spare = spare, effects
    multiply(effects, P, spare, len(P))
    for i in range(len(effects)):
        now = max(long_dot(effects[i], spare[i]), 0.0) ** 0.5
        s.spread[i] = max(now, now + e.unrest_memory * (s.spread[i] - now))


@kernel(allocates=False)
def correct(params: Array, state: Array, y: Array) -> None:
    e, s = view(Estimator, params), view(Findings, state)
    for i, noise in enumerate(s.noise):
        e.R[i] = noise**2 + TIMING_LASTS * (LEAST_TIMING_ERROR**2 + s.timing_error[i] ** 2) * s.unrest[i]
    copy(s.belief.state, s.uncorrected)
    e.correct(flat(e.filter), flat(s.belief), y, e.R)
    for i, used in enumerate(e.filter.variances):
        if used:
            jumps.weigh(e.test, s.hypotheses, e.filter, i)
            _learn_noise(e, s, i)
            _learn_timing(e, s, i)
    if jumps.has_jumped(e.test, s.hypotheses):
        jumps.take_jump(e.test, s.hypotheses, e.filter, s.belief)
    _keep_plausible(e, s)


@kernel(allocates=False)
def predict(params: Array, state: Array, u: Array) -> None:
    e, s = view(Estimator, params), view(Findings, state)
    a, P = e.filter, s.belief.P
    a.model.measure(a.params, s.belief.state, e.before)
    e.predict(flat(a), flat(s.belief), u)
    a.model.measure(a.params, s.belief.state, a.expected)
    defined = all_finite(s.belief.state) and all_finite(a.expected) and all_finite(e.before)
    if not defined:  # noise has taken the estimate out of the model's domain
        copy(s.uncorrected, s.belief.state)
    for i in range(s.motion.size if defined else 0):
        s.motion[i] = MOTION_MEMORY * s.motion[i] + nearest_turn(a.expected[i] - e.before[i], 0.0, a.model.periods[i])
        s.unrest[i] = max(e.unrest_memory * s.unrest[i], s.motion[i] ** 2)
    for i in range(len(a.AB) if defined else 0):
        P[i, i] += (e.motion_doubt * (s.belief.state[i] - a.before[i])) ** 2
    jumps.carry(e.test, s.hypotheses, a)
    _find_spread(e, s)
