"""Running any model from any state: freely, a few steps ahead of many states, and with its slopes."""

from typing import Any

import numpy as np

from nncontrol.core.algebra import copy, multiply
from nncontrol.core.arrays import Array, pack
from nncontrol.core.jit import kernel
from nncontrol.core.model import Model
from nncontrol.core.views import lay_out, view
from nncontrol.models.equations import Equations, advance_with_slopes, equations_of, measure_with_slopes


class Replay:
    """A model made ready to be called many times, with no disturbance. Inputs are those that leave its dead time.

    It holds the addresses of kernels, so make one where it is needed and do not store it.
    """

    def __init__(self, model: Model, sizes: Any = 1.0) -> None:
        self._equations = equations_of(model, sizes)
        self._arrays = lay_out(self._equations), model.params()
        self._outputs, self._columns = self._equations.trial_output.size, self._equations.nudges.size

    def run(self, state: Array, u: Array) -> Array:
        """Move ``state`` on through the rows of ``u``. Returns the measurement after each."""
        y = np.empty((len(u), self._outputs))
        _follow(*self._arrays, state, u, y, y[:0], y)
        return y

    def follow(self, state: Array, u: Array, y: Array, gain: Array) -> Array:
        """``run`` as an observer: ``gain`` times the error against ``y`` corrects the leading states at each row."""
        run = np.empty(y.shape)
        _follow(*self._arrays, state, u, np.require(y, float, ["C", "W"]), gain, run)
        return run

    def ahead(self, states: Array, u: Array, steps: int) -> Array:
        """Move each ``states[i]`` on through ``u[i : i + steps]``. Returns the last measurement of each run."""
        y = np.empty((len(states), self._outputs))
        _ahead(*self._arrays, states, u, steps, y)
        return y

    def slopes(self, state: Array, u: Array) -> Array:
        """[[A, B], [C, 0]] at this state and input."""
        n = self._columns - u.size
        F, H = np.zeros((n, self._columns)), np.zeros((self._outputs, n))
        _slopes(*self._arrays, pack(state), pack(u), F, H)
        return np.vstack([F, np.pad(H, ((0, 0), (0, u.size)))])

    def sensitivities(self, state: Array, u: Array, directions: Array) -> tuple[Array, Array]:
        """The measurements of a run, and their slopes (rows, outputs, directions) as its start moves.

        Each row of ``directions`` moves the leading states. The states after those must not depend on them.
        """
        n = self._columns - u.shape[1]
        y, slopes = np.empty((len(u), self._outputs)), np.empty((len(u), self._outputs, len(directions)))
        F, H = np.zeros((n, self._columns)), np.zeros((self._outputs, n))
        _sensitivities(*self._arrays, state.copy(), u, F, H, directions.T.copy(), directions.T.copy(), y, slopes)
        return y, slopes


@kernel(allocates=False)
def _follow(equations: Array, params: Array, state: Array, u: Array, y: Array, gain: Array, run: Array) -> None:
    model = view(Equations, equations)
    for k in range(len(u)):
        copy(u[k], model.arriving)
        model.advance(params, state, model.arriving, model.calm)
        model.measure(params, state, run[k])
        for i in range(len(gain)):
            for j in range(y.shape[1]):
                state[i] += gain[i, j] * (y[k, j] - run[k, j])


@kernel(allocates=False)
def _ahead(equations: Array, params: Array, states: Array, u: Array, steps: int, y: Array) -> None:
    model = view(Equations, equations)
    for i in range(len(states)):
        for k in range(i, i + steps):
            copy(u[k], model.arriving)
            model.advance(params, states[i], model.arriving, model.calm)
        model.measure(params, states[i], y[i])


@kernel(allocates=False)
def _slopes(equations: Array, params: Array, state: Array, u: Array, F: Array, H: Array) -> None:
    model = view(Equations, equations)
    measure_with_slopes(model, params, state, model.trial_output, H)
    advance_with_slopes(model, params, state, u, model.calm, F)


@kernel(allocates=False)
def _sensitivities(
    equations: Array, params: Array, state: Array, u: Array, F: Array, H: Array, S: Array, spare: Array, y: Array,
    slopes: Array,
) -> None:  # fmt: skip
    """S(k+1) = F S(k), and the slopes are H S."""
    model = view(Equations, equations)
    for k in range(len(u)):
        copy(u[k], model.arriving)
        advance_with_slopes(model, params, state, model.arriving, model.calm, F)
        multiply(F, S, spare, S.shape[1])
        S, spare = spare, S
        measure_with_slopes(model, params, state, y[k], H)
        multiply(H, S, slopes[k], S.shape[1])
