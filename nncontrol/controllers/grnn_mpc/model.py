"""What the controller has learned, as a model and as a plant."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nncontrol.controllers.grnn_mpc import layout as at
from nncontrol.controllers.grnn_mpc.layout import lay_out, table, vector, zeros
from nncontrol.controllers.grnn_mpc.network import new_activations, new_moments, roll_out, shift, structure
from nncontrol.core.arrays import Array, as_floats, as_signal, pack, whole
from nncontrol.core.errors import NNControlError
from nncontrol.core.interface import Channels, Interface
from nncontrol.core.jit import kernel
from nncontrol.core.protocols import Plant, measure_leading


@kernel
def advance(params: Array, state: Array, u: Array, w: Array) -> None:
    """The state is the last few measurements and then the last few inputs, newest first, in physical units."""
    sensors, actuators = table(params, params, at.SENSORS), table(params, params, at.ACTUATORS)
    centres, order, taps = table(params, params, at.CENTRES), int(params[at.ORDER]), int(params[at.TAPS])
    measured, m = sensors.shape[1], u.size
    z, inputs, outputs, held = vector(len(centres)), zeros(taps, m), zeros(1, measured), order * measured
    for i in range(measured):
        for lag in range(order - 1, -1, -1):
            scaled = (state[lag * measured + i] - sensors[at.MIDDLE, i]) / sensors[at.HALF_SPAN, i]
            shift(params, z, i, scaled - z[i * (order + 1)])
    for j in range(m):
        for lag in range(taps):
            value = state[held + (lag - 1) * m + j] if lag else u[j]
            inputs[taps - 1 - lag, j] = (value - actuators[at.MIDDLE, j]) / actuators[at.HALF_SPAN, j]
    terms = table(params, params, at.TERMS)
    roll_out(
        params, terms, centres, table(params, params, at.INVERSE_WIDTHS), table(params, params, at.WEIGHTS),
        new_activations(centres), new_moments(terms), z, inputs, table(params, params, at.ERRORS), outputs,
        zeros(measured, z.size),
    )  # fmt: skip
    for k in range(state.size - 1, held - 1, -1):
        state[k] = state[k - m] if k >= held + m else u[k - held]
    for k in range(held - 1, measured - 1, -1):
        state[k] = state[k - measured]
    for i in range(measured):
        state[i] = sensors[at.MIDDLE, i] + sensors[at.HALF_SPAN, i] * outputs[0, i]


@dataclass(frozen=True, eq=False, repr=False)
class LearnedModel:
    """The model that ``GRNNMPC`` plans with. It is good where the run went, and a guess elsewhere.

    Its methods work in physical units. Where rates are measured, they follow the outputs in ``y``.

    Attributes
    ----------
    interface
        The signals, and the ranges that scale them to ±1.
    delay
        Samples before the first input tap. Leading taps may be zero, so the true dead time can be a little more.
    centres, inverse_widths
        The Gaussian units along each regressor.
    weights
        For each measurement: the linear weights, and then each GRNN's.
    offset
        The constant in each measurement's step, which includes any disturbance at the end of the run.
    start
        The measurements that ``to_plant`` starts from.
    """

    interface: Interface
    delay: int
    centres: Array
    inverse_widths: Array
    weights: Array
    offset: Array
    start: Array

    @property
    def dt(self) -> float:
        return self.interface.dt

    @cached_property
    def _params(self) -> Array:
        measurements, inputs, units = self.interface.measurements, self.interface.inputs, np.shape(self.centres)[-1]
        sizes, tables = structure(self.interface, units)
        measured, regressors = tables[at.PRIOR].shape
        learned = {
            at.CENTRES: (self.centres, (regressors, units)),
            at.INVERSE_WIDTHS: (self.inverse_widths, (regressors,)),
            at.WEIGHTS: (self.weights, (measured, regressors + tables[at.TERMS].shape[1] // 2 * units)),
            at.ERRORS: (self.offset, (measured,)),
        }
        for name, (values, shape) in learned.items():
            if np.shape(values) != shape:
                raise NNControlError(f"the model holds an array of shape {np.shape(values)} where {shape} belongs")
            tables[name] = np.atleast_2d(as_floats(values, "the model"))
        tables[at.INVERSE_WIDTHS] = tables[at.INVERSE_WIDTHS].T
        tables[at.SENSORS] = np.array([measurements.middle, measurements.half_span])
        tables[at.ACTUATORS] = np.array([inputs.middle, inputs.half_span])
        return lay_out(pack(sizes, np.zeros(at.SIZES - sizes.size)), tables, {})[0]

    def _lags(self) -> tuple[np.ndarray, np.ndarray]:
        """How far back the state reaches, in measurements and in inputs."""
        return np.arange(int(self._params[at.ORDER])), np.arange(1, int(self._params[at.TAPS]))

    def _signals(self, u: Any, y: Any, y_name: str) -> tuple[Array, Array]:
        signals = as_signal(u, "u"), as_signal(y, y_name)
        sides = self.interface.inputs, self.interface.measurements
        for signal, name, side in zip(signals, ("u", y_name), sides, strict=True):
            if signal.shape[1] != len(side) or not len(signal):
                raise NNControlError(
                    f"{name} has shape {signal.shape}; give one row a sample and one column for each of "
                    f"{', '.join(side.names)}"
                )
        return signals

    def _run(self, u: Array, y: Array, last: int, out: Array) -> None:
        """Fill ``out`` with the rows after row ``last`` of ``y``. Before the first row, signals are held."""
        y_lags, u_lags = self._lags()
        state = pack(y[np.maximum(last - y_lags, 0)], u[np.maximum(last - self.delay - u_lags, 0)])
        for k, row in enumerate(out, last):
            advance(self._params, state, u[max(k - self.delay, 0)], row[:0])
            row[:] = state[: row.size]

    def simulate(self, u: Any, y0: Any) -> Array:
        """Run freely on the inputs ``u``, after the measured rows ``y0``. Returns ``len(u)`` rows."""
        one_row = np.ndim(y0) == 0 or (np.ndim(y0) == 1 and len(self.interface.measurements) > 1)
        u, y0 = self._signals(u, [np.ravel(y0)] if one_row else y0, "y0")
        if len(y0) > len(u):
            raise NNControlError(f"y0 has {len(y0)} rows; give from 1 to the {len(u)} rows that u has")
        y = np.pad(y0, ((0, len(u) - len(y0)), (0, 0)))
        self._run(u, y, len(y0) - 1, y[len(y0) :])
        return y

    def predict(self, u: Any, y: Any, horizon: int = 1) -> Array:
        """Row k predicts ``y[k]`` from the outputs up to k − ``horizon``. The first rows repeat ``y[0]``."""
        (u, y), horizon = self._signals(u, y, "y"), whole(horizon, "horizon")
        if len(u) != len(y):
            raise NNControlError(f"u has {len(u)} rows and y has {len(y)}; give one row a sample in both")
        predicted, ahead = np.tile(y[0], (len(y), 1)), np.empty_like(y[:horizon])
        for k in range(horizon, len(y)):
            self._run(u, y, k - horizon, ahead)
            predicted[k] = ahead[-1]
        return predicted

    def to_plant(self, input_range: Any = None, output_range: Any = None, u0: Any = None, **others: Any) -> Plant:
        """The model as a plant, for ``nncontrol.make_env`` and ``nncontrol.to_iosys``."""
        if others:
            raise NNControlError(f"a learned model has its own {', '.join(others)}; leave that out")
        own = self.interface
        inputs = own.inputs if input_range is None else Channels.of(own.inputs.names, input_range, "input_range")
        outputs = own.outputs if output_range is None else Channels.of(own.outputs.names, output_range, "output_range")
        rest = own.rest_input.clip(inputs.low, inputs.high) if u0 is None else u0
        return LearnedPlant(self, dataclasses.replace(own, inputs=inputs, outputs=outputs, rest=rest))

    def __repr__(self) -> str:
        regressors, units = self.centres.shape
        terms = np.count_nonzero(self.weights[:, regressors :: max(units, 1)])
        linear = np.count_nonzero(self.weights[:, :regressors])
        return f"a learned model with {linear} linear weights, {terms} GRNNs and a delay of {self.delay} samples"


@dataclass(frozen=True, eq=False)
class LearnedPlant(Plant):
    """A ``LearnedModel`` in the loop."""

    model: LearnedModel
    terminals: Interface

    measure = staticmethod(measure_leading)
    advance = staticmethod(advance)

    @property
    def interface(self) -> Interface:
        return self.terminals

    @property
    def delay(self) -> int:  # type: ignore[override]
        return self.model.delay

    @property
    def state_names(self) -> tuple[str, ...]:  # type: ignore[override]
        sides = zip((self.interface.measurements, self.interface.inputs), self.model._lags(), strict=True)
        return tuple(f"{name}(k-{lag})" if lag else name for side, lags in sides for lag in lags for name in side.names)

    @property
    def noisy_states(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.interface.measurements.names

    def parameters(self) -> dict[str, Any]:
        return {}

    def params(self) -> Array:
        return self.model._params.copy()

    def initial_state(self) -> Array:
        y_lags, u_lags = self.model._lags()
        return pack(np.tile(self.model.start, y_lags.size), np.tile(self.interface.rest_input, u_lags.size))
