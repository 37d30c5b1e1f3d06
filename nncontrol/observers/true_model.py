"""The extended Kalman filter on the plant's own equations: what a learned observer can at best hope to match."""

from dataclasses import dataclass
from functools import cache
from inspect import unwrap
from typing import Any

import numpy as np
from numba.extending import is_jitted

from nncontrol.core.arrays import Array, pack
from nncontrol.core.errors import NNControlError
from nncontrol.core.jit import kernel
from nncontrol.core.protocols import Filter, Kernel, Plant
from nncontrol.observers.base import KalmanObserver
from nncontrol.observers.ekf import correct_with, estimate_with, predict_with

STEP = 1e-5  # of central differences, relative to a value's size

# model: the sizes of the plant's whole state, of its disturbances and of the steps; the steps; its params.
# memory: the plant's unnamed states, then the inputs in its dead time, oldest first.


@dataclass(frozen=True, eq=False)
class ExtendedKalmanFilter(KalmanObserver):
    """An extended Kalman filter on ``plant`` (``env.unwrapped.plant``), linearised by central differences.

    It starts by default from the plant's initial state, as uncertain as one step's process noise. The other
    keywords are those of ``KalmanObserver``. It holds the plant's code, so ``nc.save`` cannot store it.

    Parameters
    ----------
    scale
        The usual size of each state, which sets the steps of the differences. By default 1.
    """

    plant: Plant
    scale: Any = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.plant, Plant):
            raise NNControlError(f"a {type(self.plant).__name__} is not a plant; give env.unwrapped.plant")
        object.__setattr__(self, "interface", self.plant.interface)
        super().__post_init__()

    @property
    def name(self) -> str:
        return "ekf"

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.plant.interface.inputs), len(self.plant.interface.measurements)

    @property
    def state_names(self) -> tuple[str, ...]:
        return self.plant.state_names

    def _start(self, rest: Array) -> Filter:
        plant, n, noise = self.plant, len(self.state_names), self._noise()
        start = plant.initial_state()
        steps = STEP * pack(np.broadcast_to(self.scale, n), plant.interface.inputs.half_span)
        model = pack(len(start), len(plant.disturbance_names), len(steps), steps, plant.params())
        memory = pack(start[n:], np.tile(rest, plant.delay))
        compiled = is_jitted(plant.measure) and is_jitted(plant.advance)
        kernels = (_compiled_kernels if compiled else _kernels)(plant.measure, plant.advance)
        return Filter(*self._arrays(noise, model, memory, start[:n], noise[0]), *kernels)


@kernel
def _nudged(model: Array, x: Array, n: int, memory: Array, column: int, sign: float) -> Array:
    """The plant's whole state, with one step added to ``column`` if that is a named state."""
    state = np.empty(int(model[0]))
    for i in range(len(state)):
        state[i] = x[i] + (sign * model[3 + i] if i == column else 0.0) if i < n else memory[i - n]
    return state


@kernel
def _reaching(model: Array, x: Array, n: int, queue: Array, u: Array, column: int, sign: float) -> Array:
    """The input that reaches the plant, with one step added if ``column`` is an input's offset."""
    reaching = np.empty(len(u))
    for i in range(len(u)):
        nudge = sign * model[3 + column] if n + i == column else 0.0
        reaching[i] = (queue[i] if len(queue) else u[i]) + x[n + i] + nudge
    return reaching


@kernel
def _move_on(state: Array, u: Array, following: Array, memory: Array) -> None:
    n, m = len(following), len(u)
    for i in range(n):
        following[i] = state[i]
    for i in range(len(memory)):
        if n + i < len(state):
            memory[i] = state[n + i]
        else:
            memory[i] = memory[i + m] if i + m < len(memory) else u[i + m - len(memory)]


def _kernels(measure: Kernel, advance: Kernel, compiled: bool = False) -> tuple[Kernel, Kernel, Kernel]:
    """``correct``, ``estimate`` and ``predict`` for one plant's kernels."""
    finish: Any = kernel(cache=False) if compiled else lambda function: function
    steps: list[Kernel] = [correct_with, estimate_with, predict_with]
    corrected, estimated, predicted = steps if compiled else map(unwrap, steps)

    @finish
    def observe(model: Array, x: Array, memory: Array, y: Array, H: Array) -> None:
        params, n, below = model[3 + int(model[2]) :], len(x), np.empty(len(y))
        for column in range(H.shape[1]):
            measure(params, _nudged(model, x, n, memory, column, 1.0), y)
            measure(params, _nudged(model, x, n, memory, column, -1.0), below)
            for i in range(len(y)):
                H[i, column] = (y[i] - below[i]) / (2 * model[3 + column])
        measure(params, _nudged(model, x, n, memory, n, 0.0), y)

    @finish
    def transition(model: Array, x: Array, memory: Array, u: Array, following: Array, F: Array) -> None:
        params, n, calm = model[3 + int(model[2]) :], len(following), np.zeros(int(model[1]))
        queue = memory[int(model[0]) - n :]
        for column in range(len(x) + 1):
            for sign in (1.0, -1.0):
                state = _nudged(model, x, n, memory, column, sign)
                advance(params, state, _reaching(model, x, n, queue, u, column, sign), calm)
                if column == len(x):  # past the last column nothing is nudged
                    _move_on(state, u, following, memory)
                    return
                for i in range(n):
                    F[i, column] += sign * state[i] / (2 * model[3 + column])

    @finish
    def correct(params: Array, state: Array, y: Array) -> None:
        corrected(observe, params, state, y)

    @finish
    def estimate(params: Array, state: Array, x: Array, std: Array, y: Array) -> None:
        estimated(observe, params, state, x, std, y)

    @finish
    def predict(params: Array, state: Array, u: Array) -> None:
        predicted(transition, params, state, u)

    return correct, estimate, predict


@cache
def _compiled_kernels(measure: Kernel, advance: Kernel) -> tuple[Kernel, Kernel, Kernel]:
    return _kernels(measure, advance, compiled=True)
