"""The likelihood of one output's process model, and its maximum: the prediction-error method.

The Kalman filter's innovations give the exact likelihood, whether the plant settles, integrates or runs away. Since the
disturbances are modelled, feedback does not bias it. The numerators enter linearly, and are solved for directly
(variable projection). The rest is found by Fisher scoring.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nncontrol.core.arrays import Array
from nncontrol.core.least_squares import NormalEquations, levenberg_marquardt
from nncontrol.identification.process.parameters import ProcessParameters
from nncontrol.identification.process.predictor import OneStepPredictor
from nncontrol.identification.process.series import DEAD_TIME_PRICE, Series
from nncontrol.models.element import Element


@dataclass(frozen=True, eq=False)
class Likelihood(ProcessParameters):
    """A problem for ``levenberg_marquardt``. ``held_gain`` is an input, and the gain that it must have."""

    held_gain: tuple[int, float] | None = None

    @cached_property
    def _predictor(self) -> OneStepPredictor:
        return OneStepPredictor(self)

    @cached_property
    def _columns(self) -> Array:
        """What each coefficient takes off the innovations."""
        predictor = self._predictor
        columns = [predictor.errors(-each, 0 * predictor.y) for each in np.eye(len(predictor.owners))]
        return np.reshape(columns, (len(columns), self.series.rows))

    @cached_property
    def _free(self) -> np.ndarray:
        """The coefficients that are not held."""
        held = self.gain_places[self.held_gain[0]] if self.held_gain else -1
        return np.arange(len(self._columns)) + len(self.weights) != held

    @cached_property
    def _solution(self) -> tuple[Array, Array]:
        """The likeliest coefficients, and the innovations that they leave."""
        predictor, columns = self._predictor, self._columns[self._free]
        coefficients = np.where(self._free, 0.0, self.held_gain[1] if self.held_gain else 0.0)
        errors, weighted = predictor.errors(coefficients, predictor.y), columns / predictor.variances
        coefficients[self._free] = solved = NormalEquations(weighted @ columns.T, weighted @ errors).solve(
            damping=1e-13
        )
        return coefficients, errors - solved @ columns

    @cached_property
    def elements(self) -> tuple[Element, ...]:
        numerators = (self._solution[0][self._predictor.owners == j] for j in range(len(self.shapes)))
        return tuple(s.with_numerator(each) if s.order else s for s, each in zip(self.shapes, numerators, strict=True))

    @cached_property
    def variance(self) -> float:
        """The sensor's."""
        return max(float(np.mean(self._solution[1] ** 2 / self._predictor.variances)), self.series.floor**2)

    @cached_property
    def deviance(self) -> float:
        """−2 log likelihood, up to a constant."""
        variances = self.variance * self._predictor.variances
        deviance = float(np.sum(self._solution[1] ** 2 / variances + np.log(variances)))
        return deviance if np.isfinite(deviance) else np.inf

    @property
    def size(self) -> int:
        """How many parameters the plant has."""
        return len(self.weights) - len(self.noise) + len(self._predictor.owners)

    @property
    def takes_drift_for_plant(self) -> bool:
        """Whether a slow zero all but cancels a pole that never settles. No loop could hold such a pair."""
        slow = 10 / self.series.longest
        terms = (np.abs(e.numerator) * slow ** np.arange(len(e.numerator)) for e in self.elements if not e.settles)
        return any(each.argmax() for each in terms)

    @cached_property
    def bic(self) -> float:
        """The deviance, and a price for each parameter.

        A zero, an unstable pole, a resonance, a dead zone and a trend cost more: each mimics much else.
        """
        # Beside a pole as slow as the log, a trend is the plant's own motion, which the simulator would then lack.
        settles = all(e.settles and e.settling_time < 2 * self.series.longest for e in self.elements)
        if self.takes_drift_for_plant or (self.trend and not settles):
            return np.inf
        mimics = float(self.trend + bool(self.dead_zone))
        for element in self.elements:
            zeros, unstable = len(element.numerator) - 1, any(lag < 0 for lag in element.lags)
            mimics += zeros + unstable + (element.damping is not None) / 2
        prices = np.log(self.series.rows) * (self.size + mimics)
        return self.deviance + prices + DEAD_TIME_PRICE * sum(shape.dead_time for shape in self.shapes)

    # What the fit tells of the data

    def left_to(self, j: int) -> Series:
        """The series of input ``j`` alone, without what the other inputs cause."""
        predictor, series = self._predictor, self.series
        left = predictor.run(self._solution[0] * (predictor.owners != j), predictor.y, feedback=False)[0]
        return replace(series, u=series.u[[j]], y=left, dead_times=series.dead_times[[j]])

    @cached_property
    def _late(self) -> Array:
        """The filter's run late in the last recording, by when it has told the level from the start."""
        return self._predictor.run(self._solution[0], self._predictor.y)[:, self.series.edges[-2:].sum() // 2 :]

    def offsets(self) -> Array:
        """With the inputs at zero: the output's level, and its slope if it integrates."""
        (_, load, level), predictor = self._late.mean(axis=1), self._predictor
        level += self._solution[0] @ (predictor.owners < 0) * self.series.time[-self._late.shape[1] :].mean()
        gains = np.array([element.gain for element in self.elements])
        effects = predictor.load_sizes * load - gains * predictor.u[:, self.series.edges[-2]]
        return np.bincount([shape.integrates for shape in self.shapes], effects, 2) + np.array([level, 0])

    def free_run_noise(self) -> tuple[float, float]:
        """The size of a free run's error, and its correlation from row to row."""
        errors, load, level = self._late
        quick, slow = np.var(errors) + self.series.floor**2, np.var(level + self._predictor.load_sizes.sum() * load)
        return np.sqrt(quick + slow), min(slow / (quick + slow), 1 - 1e-6)

    # The search for the maximum

    @property
    def gain_places(self) -> dict[int, int]:
        """For each input that acts, where its gain is in the ``information``."""
        owners = self._predictor.owners.tolist()
        return {j: len(self.weights) + owners.index(j) for j in owners if j >= 0}

    @cached_property
    def information(self) -> NormalEquations:
        """Fisher's, with the score. Its rows are the weights, the coefficients, and last the sensor's variance."""
        (coefficients, errors), variances, step = self._solution, self._predictor.variances, 1e-5
        count, deviations = len(self.weights), np.sqrt(self.variance * variances)
        # The slopes of the predictions, and of the logarithms of their variances
        of_means, of_variances = np.zeros((2, count + len(coefficients) + 1, len(errors)))
        for i, nudge in enumerate(step * np.eye(count)):
            other = OneStepPredictor(self.with_weights(self.weights + nudge))
            of_means[i] = (errors - other.errors(coefficients, other.y)) / step
            of_variances[i] = (other.variances / variances - 1) / step
        of_means[count:-1] = self._columns * self._free[:, None]
        of_variances[-1] = self.variance > self.series.floor**2
        of_means /= deviations
        gram = of_means @ of_means.T + of_variances @ of_variances.T / 2
        # A little more information keeps a weight that the data says nothing of from leaping to its bound.
        gram[:count, :count] += np.diag(np.minimum(0.1, 30 / (np.subtract(*self.bounds) ** 2 + 1)))
        standard = errors / deviations
        return NormalEquations(gram, of_means @ standard + of_variances @ (standard**2 - 1) / 2)

    @cached_property
    def _latest(self) -> dict[bytes, "Likelihood"]:
        return {}

    def moved(self, weights: Array) -> "Likelihood":
        """``with_weights``, which keeps its latest answer: the search asks for a cost and then for the slopes there."""
        if np.array_equal(weights, self.weights):
            return self
        if (key := weights.tobytes()) not in self._latest:
            self._latest.clear()
            self._latest[key] = self.with_weights(weights)
        return self._latest[key]

    def cost(self, weights: Array) -> float:
        return float(np.exp(self.moved(weights).deviance / self.series.rows)) if np.isfinite(weights).all() else np.inf

    def blocks(self, weights: Array) -> Iterator[tuple[Array, Array]]:
        """A square root of the weights' information, once the coefficients have made up for what they can."""
        whole, n = self.moved(weights).information, len(weights)
        made_up = NormalEquations(whole.gram[n:, n:], whole.gram[n:, :n]).solve(damping=1e-11)
        gram = whole.gram[:n, :n] - whole.gram[:n, n:] @ made_up
        try:
            root = np.linalg.cholesky(gram + 1e-9 * np.diag(np.diag(whole.gram)[:n]))
        except np.linalg.LinAlgError:  # rounding has won, and the search ends here
            yield np.full((n, n), np.nan), np.zeros(n)
        else:
            yield root.T, np.linalg.solve(root, whole.moment[:n])

    def refined(
        self, iterations: int = 25, held: int | list[int] | slice = slice(0), gain: float = 0.2
    ) -> "Likelihood":
        """The nearest maximum, to about this ``gain`` in deviance, without moving the weights ``held``."""
        low, high = map(np.copy, self.bounds)
        low[held] = high[held] = self.weights[held]
        start, tolerance = self.weights.clip(low, high), gain / self.series.rows
        best = levenberg_marquardt(self, start, iterations=iterations, tolerance=tolerance, bounds=(low, high))
        return self.moved(best.weights)

    def drifting(self, share: float) -> "Likelihood":
        """With a level that wanders by at least this share of the output's range in the longest recording."""
        least = np.log1p((share * np.ptp(self.series.y)) ** 2 * self.series.longest / self.variance)
        return replace(self, least_drift=float(least)).refined(3)
