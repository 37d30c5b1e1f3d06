"""A linear state-space model whose equations also hold splines of learned projections."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from nncontrol.core.arrays import Array, pack
from nncontrol.core.errors import NNControlError
from nncontrol.core.interface import Interface, bare_interface
from nncontrol.core.least_squares import row_blocks
from nncontrol.core.views import lay_out
from nncontrol.models.dynamics import Dynamics
from nncontrol.models.lagged import LaggedModel, Past, past_of
from nncontrol.models.replay import Replay
from nncontrol.models.start import WINDOW, Prior, StartError
from nncontrol.networks.splines import Axis, Basis
from nncontrol.networks.state_space import kernels

_REACH = 1.0
_EMPTY = np.empty((0, 0))


@dataclass(frozen=True, eq=False)
class StateSpace(LaggedModel):
    """A recurrent network with a hidden state x::

        v(k) = (x(k), u(k − lag), 1)
        (x(k+1) − x(k), y(k)) = M · (v(k), s₁(f₁ · v(k)), s₂(f₂ · v(k)), …)

    Each unit is a cubic spline s on [−1, 1] of a projection f · v. With none the model is linear. One covers
    Hammerstein, Wiener and Wiener–Hammerstein systems, friction and a nonlinear spring.

    Attributes
    ----------
    matrix : array, (states + outputs, states + inputs + 1 + units)
    projections : array, (units, states + inputs + 1)
    curves : array, (units, spline weights)
    lags : tuple of int
        Each input's lag. 1 is no dead time, and 0 lets u(k) reach y(k).
    limits : array, (2, outputs)
        The outputs saturate at these, which may be infinite.
    prior : array, (1 + states, states)
        The state's usual value, then a square root of its covariance.
    noise : array, (2, outputs)
        The free-run error's size and its correlation from row to row. They weigh measurements against the prior.
    """

    matrix: Array
    projections: Array
    curves: Array
    lags: tuple[int, ...]
    limits: Array
    prior: Array
    noise: Array

    advance = staticmethod(kernels.advance)
    advance_with_slopes = staticmethod(kernels.advance_with_slopes)
    states_from = Dynamics.states_from  # x is hidden, so it is estimated

    def __post_init__(self) -> None:
        linear, units = self.order + len(self.lags) + 1, len(self.curves)
        shapes = self.matrix.shape, self.projections.shape, self.limits.shape, len(self.prior)
        outputs = self.outputs
        expected = (self.order + outputs, linear + units), (units, linear), (2, outputs), self.order + 1
        if shapes != expected or self.curves.shape[1] < 4:
            raise NNControlError(f"the model's arrays have shapes {shapes}; they must be {expected}")
        for name in ("matrix", "projections", "curves", "limits"):
            object.__setattr__(self, name, np.array(getattr(self, name), float, order="C"))

    @classmethod
    def linear(cls, matrix: Array, lags: tuple[int, ...]) -> "StateSpace":
        """A model with no units and no limits, from [[A − I, B, b], [C, D, d]]."""
        order = matrix.shape[1] - len(lags) - 1
        outputs = np.ones(len(matrix) - order)
        prior = np.vstack([np.zeros(order), np.eye(order)])
        noise = np.array([0.01 * outputs, 0 * outputs])
        limits = np.array([-np.inf * outputs, np.inf * outputs])
        return cls(matrix, np.empty((0, matrix.shape[1])), np.empty((0, 4)), lags, limits, prior, noise)

    @property
    def order(self) -> int:
        return self.prior.shape[1]

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        return not (len(self.curves) or np.isfinite(self.limits).any())

    @property
    def outputs(self) -> int:
        return self.noise.shape[1]

    @property
    def basis(self) -> Basis:
        return unit_basis(*self.curves.shape)

    @property
    def weights(self) -> Array:
        return pack(self.matrix, self.projections, self.curves)

    @property
    def interface(self) -> Interface:
        return bare_interface(len(self.lags), self.outputs)

    @property
    def past(self) -> Past:
        return past_of(((),) * self.outputs + ((1,),) * self.order, tuple((lag,) for lag in self.lags))

    def params(self, centre: Any = 0.0, scale: Any = 1.0) -> Array:
        room = np.zeros(self.matrix.shape[1]), np.zeros(len(self.curves)), np.zeros(len(self.matrix))
        return lay_out(kernels.Weights(self.past.window(None, centre, scale), *self._arrays, *room))

    def initial_state(self) -> Array:
        return pack(np.zeros(self.outputs), self.prior[0], super().initial_state()[self.past.own :])

    def usual_sizes(self) -> Array:
        hidden = np.linalg.norm(self.prior[1:], axis=0) + 1e-12
        return pack(np.ones(self.outputs), hidden, super().usual_sizes()[self.past.own :])

    def state_prior(self, u: Array, row: int) -> Prior:
        mean = pack(np.zeros(self.outputs), self.prior[0], self.past.of_inputs(u, np.array([row])))
        root = np.hstack([np.zeros((self.order, self.outputs)), self.prior[1:]])
        return Prior(mean, root, self.noise[0], self.noise[1], several_minima=not self.is_linear)

    def with_weights(self, weights: Array) -> "StateSpace":
        first, last = self.matrix.size, self.matrix.size + self.projections.size
        return replace(
            self,
            matrix=weights[:first].reshape(self.matrix.shape),
            projections=weights[first:last].reshape(self.projections.shape),
            curves=weights[last:].reshape(self.curves.shape),
        )

    def delayed(self, u: Array) -> Array:
        """u(k − lag). Before the first row, each input is taken to have held its first value."""
        rows = np.maximum(np.arange(len(u))[:, None] - np.array(self.lags), 0)
        return np.take_along_axis(u, rows, axis=0)

    def run(self, v: Array, x0: Array, states: Array = _EMPTY) -> Array:
        """The outputs from the state ``x0``, for inputs ``v`` that are already delayed."""
        y = np.empty((len(v), self.outputs))
        kernels.run(*self._arrays, v, x0.copy(), np.empty((self.order, 0)), states, y, np.empty((0, 0, 0)))
        return y

    def sensitivities(self, v: Array, x0: Array, width: int) -> Iterator[tuple[slice, Array, Array]]:
        """The same run in blocks: their rows, y, and ∂y/∂(x0, weights), which has ``width`` columns."""
        x, carried, outputs = x0.copy(), np.eye(self.order, width), self.outputs
        for rows in row_blocks(0, len(v), outputs * width):
            y = np.empty((rows.stop - rows.start, outputs))
            sensitivity = np.empty((*y.shape, width))
            kernels.run(*self._arrays, v[rows], x, carried, _EMPTY, y, sensitivity)
            yield rows, y, sensitivity

    def start_of(self, v: Array, y: Array) -> Array:
        """The likeliest x at the first of these rows, for inputs ``v`` that are already delayed."""
        prompt, known = replace(self, lags=(1,) * len(self.lags)), np.cumprod(~np.isnan(y[:WINDOW, 0])).sum()
        return StartError(Replay(prompt), prompt.state_prior(v, 0), v[:known], y[:known]).likeliest()[self.outputs :]

    @property
    def _arrays(self) -> tuple[Array, Array, Array, Array, Array]:
        return self.basis.packed, self.matrix, self.projections, self.curves, self.limits


@cache
def unit_basis(units: int, size: int) -> Basis:
    """``units`` cubic splines on [−1, 1], of ``size`` weights each."""
    axes = tuple(Axis(unit, np.linspace(-1, 1, size - 2), 3, _REACH) for unit in range(units))
    return Basis(-np.ones(units), np.ones(units), axes, tuple((unit,) for unit in range(units)), linear=False)
