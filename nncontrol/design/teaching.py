"""Teaching a GRNN to do what another controller does."""

import dataclasses
from itertools import chain
from typing import Any

import numpy as np

from nncontrol.controllers.coercion import as_controller
from nncontrol.controllers.mpc.controller import MPC
from nncontrol.controllers.pid import PID
from nncontrol.controllers.predictive_grnn import PredictiveGRNN
from nncontrol.core.arrays import Array, whole
from nncontrol.core.errors import NNControlError, NotApplicableError, unknown_name
from nncontrol.core.model import model_of
from nncontrol.core.protocols import Controller
from nncontrol.design.averaging import averaged, without_levels
from nncontrol.design.distilling import distil, far_apart
from nncontrol.design.mpc import calmer, design_mpc
from nncontrol.design.sign_off import signed_off
from nncontrol.design.tuning import tune_pid
from nncontrol.networks.grnn import GRNN
from nncontrol.plants.draws import Loads
from nncontrol.plants.episode import Episode, draw_episode
from nncontrol.plants.scenario import Scenario
from nncontrol.simulation.env import ControlEnv, unwrap
from nncontrol.simulation.run import Run
from nncontrol.simulation.simulate import check_fit, run_episode

LONGEST_LESSON = 3000
SAMPLES, DISTILLED_SAMPLES = 400, 16
REMEDY = "give another teacher, other features or more samples"


def teach_grnn(
    env: Any,
    teacher: Any = None,
    *,
    features: str | None = None,
    samples: int | None = None,
    local_linear: bool = True,
    sigma: float | None = None,
    runs: list[Run] | None = None,
    seed: int = 0,
) -> PredictiveGRNN:
    """A GRNN controller that imitates ``teacher``: a controller, ``"mpc"``, or by default the tuned PID.

    The teacher tracks random steps across the operating range, quick and slow, with and without noise and
    disturbances: the GRNN is only as good as that coverage. The env's own reference is not among them.
    A student of ``mpc`` then drives too, and learns what the teacher would have done where it went.

    Parameters
    ----------
    features
        See ``PredictiveGRNN``. By default ``"errors"`` for a PID and ``"changes"`` for ``mpc``; for another
        teacher, whichever of ``"static"`` and ``"history"`` follows it more closely on a run that was not taught.
    samples
        How many of the teacher's steps the network keeps. They are chosen to lie far apart. By default 400, or 16
        on ``"changes"``.
    local_linear, sigma
        As in ``GRNN``.
    runs
        Learn from these runs of the teacher instead. The result is then not tried on the plant.
    """
    env = unwrap(env)
    given = any(setting is not None for setting in (teacher, features, samples, sigma)) or not local_linear
    if isinstance(teacher, str):
        if teacher not in ("pid", "mpc"):
            raise unknown_name("teacher", teacher, ("pid", "mpc"))
        teacher = design_mpc(env) if teacher == "mpc" else None
    try:
        teacher = _usual_teacher(env) if teacher is None else as_controller(teacher, env.interface, env.form)
    except NotApplicableError as reason:
        raise NotApplicableError(f"there is no PID to teach it: {reason}") from reason
    rng = np.random.default_rng([whole(seed, "seed", 0), 1])  # apart from the streams of simulate's seeds
    on_model = runs is None
    if runs is None:
        check_fit(env, Scenario(), teacher, None, "auto")
    school = env
    if on_model and env.interface.input_levels:  # the student learns the mean that the teacher asks for
        school = ControlEnv(averaged(env.plant, env.task), without_levels(env.task))
        teacher = averaged(teacher, env.task)
    if features == "changes" or (features is None and on_model and isinstance(teacher, MPC)):
        if not (on_model and local_linear and sigma is None):
            raise NNControlError("a student on 'changes' drives in its lessons; leave out runs, sigma and local_linear")
        ahead, use = env.task.announced(teacher.preview), f"taught by {teacher.name}"
        lessons, exams = (_lessons(school, teacher.preview, rng, calm=True) for _ in range(2))
        blank, units = (
            PredictiveGRNN(None, "changes", ahead, None, env.interface, use),
            DISTILLED_SAMPLES if samples is None else samples,
        )
        refusals = []
        # A small error in copying a high gain can oscillate. A calmer teacher is slower, so it only replaces a refusal.
        for tutor in chain([teacher], calmer(teacher) if isinstance(teacher, MPC) else ()):
            try:
                best, *others = distil(blank, tutor, lessons, exams[:3], whole(units, "samples", 2))
                return signed_off(env, best, others[:3], REMEDY, given=given)
            except NotApplicableError as refusal:
                refusals.append(refusal)
        raise refusals[0]
    if runs is None:
        runs = [run_episode(episode, teacher) for episode in _lessons(school, teacher.preview, rng)]
    conditioning = teacher if isinstance(teacher, PID) and not teacher.is_composed else None

    students = []
    for name in [features] if features else ["errors"] if conditioning else ["static", "history"]:
        student = PredictiveGRNN(None, name, teacher.preview, conditioning, env.interface, f"taught by {teacher.name}")
        X, u = _examples(student, runs, whole(SAMPLES if samples is None else samples, "samples", 2))
        # A nonlinear law bends in only some of its features, which a bandwidth for each can find.
        for per_feature in (False,) if conditioning or sigma is not None else (False, True):
            network = GRNN(sigma=sigma, local_linear=local_linear, per_feature=per_feature).fit(X, u)
            students.append(dataclasses.replace(student, network=network))
    if len(students) > 1:
        exam = _lessons(school, teacher.preview, rng)[0]
        answer = run_episode(exam, teacher)
        students.sort(key=lambda student: _distance(student, exam, answer))
    if not on_model:
        return students[0]
    return signed_off(env, students[0], students[1:], REMEDY, given=given)


def _usual_teacher(env: ControlEnv) -> PID:
    """A plain PID wherever one holds the plant, since its student keeps the integral."""
    try:
        return tune_pid(env, parts=False)
    except NotApplicableError:
        return tune_pid(env)


def _lessons(env: ControlEnv, preview: int, rng: np.random.Generator, calm: bool = False) -> list[Episode]:
    """``calm`` ones have little noise and no hurry, which would make a teacher that adapts change its law."""
    plant, interface = model_of(env.plant, "teaching"), env.interface
    steps = min(max(env.task.steps, 600), LONGEST_LESSON)
    low, high = env.task.operating_range()
    # Reach back to where a run starts, and a little beyond the reference, but not beyond the output range.
    start, margin = plant.initial_measurement()[: len(low)], 0.1 * (high - low)
    ends = np.array(env.task.widened(low, high, margin))
    wide = np.clip(
        [np.minimum(ends[0], start), np.maximum(ends[1], start)],
        interface.outputs.low,
        interface.outputs.high,
    )
    noise = 0.01 * interface.measurements.half_span
    load = np.repeat(rng.uniform(-0.2, 0.2, (10, len(interface.inputs))), -(-steps // 10), axis=0)
    steps_in = {name: Loads(interface.measurements.only((name,)).half_span / 2) for name in interface.disturbances}
    plans = [
        (ends, Scenario(random_steps=10)),
        (ends, Scenario(random_steps=30, disturbance=load * interface.inputs.half_span, plant_disturbances=steps_in)),
        (wide, Scenario(random_steps=30, noise=noise)),
        (ends, Scenario(random_steps=steps // 4, noise=noise)),
    ]
    if calm:
        quick, slow, loads = steps // 25, steps // 40, Loads(0.1 * interface.inputs.half_span)
        plans = [
            (ends, Scenario(random_steps=quick)),
            (ends, Scenario(random_steps=slow, disturbance=loads, plant_disturbances=steps_in)),
            (ends, Scenario(random_steps=slow, noise=0.3 * noise)),
            (ends, Scenario(random_steps=quick)),
        ]
    return [
        draw_episode(plant, env.task.following(limits, steps), scenario, rng, preview) for limits, scenario in plans
    ]


def _examples(student: PredictiveGRNN, runs: list[Run], count: int) -> tuple[Array, Array]:
    """Features and commands, thinned to ``count`` rows that cover them evenly."""
    usable = [run for run in runs if len(run.output) > student.lookahead]
    if not usable or all(run.diverged for run in usable):
        raise NotApplicableError("the teacher diverged on every teaching run; give a teacher that controls the plant")
    interface, tables = usable[0].interface, [student.features_of(run) for run in usable]
    X = np.vstack(tables)
    u = np.vstack([run.command[: len(table)] for run, table in zip(usable, tables, strict=True)])
    y = np.vstack([run.output[: len(table)] for run, table in zip(usable, tables, strict=True)])
    # A teacher's own clipping is a corner that the loop's clipping gives for free, unless it is the whole law.
    clipped = ((u == interface.inputs.low) | (u == interface.inputs.high)).any(axis=1)
    wanted = (np.abs(interface.outputs.scale(y)) < 2).all(axis=1) & (~clipped | (clipped.mean() > 0.8))
    X, u = X[wanted], u[wanted]
    chosen = far_apart(X, count)
    return X[chosen], u[chosen]


def _distance(student: Controller, exam: Episode, answer: Run) -> float:
    run = run_episode(exam, student)
    if len(run.output) < len(answer.output):
        return np.inf
    return float(np.mean(((run.output[: len(answer.output)] - answer.output) / run.interface.outputs.half_span) ** 2))
