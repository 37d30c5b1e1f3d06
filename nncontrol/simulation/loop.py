"""The closed loop, written and compiled once. It calls each part through its address, in Python if need be."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import typeof

from nncontrol.core.algebra import copy, within
from nncontrol.core.arrays import Array
from nncontrol.core.jit import kernel
from nncontrol.core.layout import kernels_in
from nncontrol.core.model import Kernel
from nncontrol.core.protocols import NO_FILTER, Actuators, Filter, FilterKernels, Law, LawKernels, actuators_of, control
from nncontrol.core.views import Layout, Matrix, Vector, lay_out, view
from nncontrol.plants.episode import Episode, recorded_states
from nncontrol.plants.process import Bench, Course, Process, drive, read

FINISHED, DIVERGED, BAD_INPUT, BAD_ESTIMATE, STOPPED = range(5)


class Histories(NamedTuple):
    """What an engine fills in, a row a step."""

    truth: Array  # the outputs and sensors without noise
    measurement: Array
    command: Array
    input: Array
    state: Array
    estimate: Array
    estimate_std: Array


def empty_record(episode: Episode, estimated: int, observer: Filter) -> Histories:
    """States that are given without a filter are the true ones."""
    interface = episode.interface
    p, m, n = len(interface.measurements), len(interface.inputs), len(recorded_states(episode.plant))
    widths = (p, p, m, m, n, estimated, estimated)
    # One block, because NumPy gets a large one in huge pages; page faults would cost as much as the loop.
    block = np.empty((sum(widths), episode.steps))
    edges = pairwise(accumulate(widths, initial=0))
    record = Histories(*(block[first:end].reshape(episode.steps, end - first) for first, end in edges))
    if estimated and observer is NO_FILTER:
        return record._replace(estimate=record.state, estimate_std=np.zeros_like(record.state))
    return record


class Position(Layout):
    """Where the run is, which an exception would not tell."""

    step: int
    controllers_turn: bool


class Feedback(Layout):
    """Everything between the sensors and the actuators, but for the arrays of the law and the observer."""

    law: LawKernels
    observer: FilterKernels
    note: Annotated[Kernel, Vector]  # given the law's state after each step
    noting: bool
    filtering: bool
    announced: int
    window: Matrix  # the reference as the law sees it, if it reads further than is announced
    actuators: Actuators
    applied: Vector
    seen: Vector


@kernel(allocates=False)
def _held(known: Array, window: Array) -> None:
    """Fill the window with the known rows, and then with the last of them."""
    for j in range(known.shape[1]):
        last = known[-1, j]
        for k in range(len(known)):
            window[k, j] = known[k, j]
        for k in range(len(known), len(window) if window[-1, j] != last else 0):
            window[k, j] = last


@kernel(allocates=False, nogil=True)
def closed_loop(
    plant_params: Array, plant_state: Array, law_params: Array, law_state: Array, filter_params: Array,
    filter_state: Array, wiring: Array, record: Histories, position: Array,
) -> int:  # fmt: skip
    """Measure, correct, estimate, control, predict, advance. Returns how the run ended."""
    bench, course = view(Bench, plant_params), view(Course, plant_state)
    feedback, progress = view(Feedback, wiring), view(Position, position)
    law, observer, actuators, reference = feedback.law, feedback.observer, feedback.actuators, bench.reference
    observed, rows, noting, window = feedback.filtering, feedback.announced + 1, feedback.noting, feedback.window
    applied = feedback.applied

    for k in range(len(record.truth)):
        progress.step = k
        y, x, u = record.measurement[k], record.estimate[k], record.input[k]
        if not read(bench, course, record.truth[k], y):
            return DIVERGED
        copy(course.state, record.state[k])
        if observed:
            observer.correct(filter_params, filter_state, y)
            y = feedback.seen
            observer.estimate(filter_params, filter_state, x, record.estimate_std[k], y)
            if not (within(x, x[:0], x[:0]) and within(y, x[:0], x[:0])):
                return BAD_ESTIMATE

        r = reference[k : k + rows]
        if len(window) > rows:
            _held(r, window)
            r = window
        progress.controllers_turn = True
        if not control(law, law_params, law_state, r, y, x, actuators, applied, record.command[k], u):
            return BAD_INPUT
        progress.controllers_turn = False

        if noting:
            feedback.note(law_state)
        if observed:
            observer.predict(filter_params, filter_state, u)
        drive(bench, course, u)
    progress.step = len(record.truth)
    return FINISHED


_ROW, _TABLE = np.empty(0), np.empty((0, 0))
THE_LOOP = closed_loop, tuple(map(typeof, [*[_ROW] * 7, Histories(*[_TABLE] * 7), _ROW]))  # to be compiled ahead


def kernels_of(*parts: Process | Law | Filter) -> list[Any]:
    """All that a run of these parts may call."""
    own = [f for part in parts if not isinstance(part, Process) for f in vars(part.kernels).values() if f is not None]
    return own + kernels_in(*(array for part in parts for array in (part.params, part.state)))


def run_loop(
    episode: Episode, process: Process, law: Law, observer: Filter, preview: int, record: Histories, progress: Array,
    note: Callable[[Law], None] | None, *, from_python: bool,
) -> int:  # fmt: skip
    """Fill ``record``. With ``from_python`` even the compiled kernels of the law and the observer are called so."""
    interface = episode.interface
    kernels: Any = law.kernels, observer.kernels
    if from_python:
        kernels = [type(group)(*(f and partial(f) for f in vars(group).values())) for group in kernels]
    noting: Any = note and (lambda state: note(law))
    feedback = Feedback(
        *kernels, note=noting, noting=bool(note), filtering=observer is not NO_FILTER,
        announced=min(episode.announced, preview), window=np.zeros((preview + 1, len(interface.outputs))),
        actuators=actuators_of(interface), applied=interface.rest_input, seen=np.zeros(len(interface.measurements)),
    )  # type: ignore[misc]  # fmt: skip
    arrays = process.params, process.state, law.params, law.state, observer.params, observer.state
    return closed_loop(*arrays, lay_out(feedback), record, progress)
