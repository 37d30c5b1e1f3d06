"""A model identified from data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nncontrol.core.arrays import Array, as_signal, whole
from nncontrol.core.errors import NNControlError
from nncontrol.core.files import PathLike, write_atomically
from nncontrol.core.interface import Interface
from nncontrol.identification import prediction
from nncontrol.identification.dynamics import Dynamics, Lagged, free_run, input_lags
from nncontrol.identification.validation import SIMULATES_FROM, Validation

if TYPE_CHECKING:
    from nncontrol.identification.plant import ModelPlant


@dataclass(frozen=True, eq=False, repr=False)
class IdentifiedModel:
    """What ``nncontrol.identify`` returns. Its methods work in the data's units.

    Attributes
    ----------
    method, structure
        ``"linear"``, ``"grnn"`` or ``"bsrnn"``, and the chosen model in words.
    simulator, predictor
        The dynamics that run freely, and those that predict from measurements. A predictor with more inputs
        than the plant reads the simulator's free run too. Both work on standardised signals.
    interface
        The sample time, and the signals' names and ranges in the data.
    centre, scale
        The mean and standard deviation of each output, and then of each input.
    correlation_time
        Roughly how many samples the slowest output takes to change.
    validation
        The scores on held-out data.
    notes
        What a user should know of the data.
    """

    method: str
    structure: str
    simulator: Dynamics
    predictor: Lagged
    interface: Interface
    centre: Array
    scale: Array
    correlation_time: int
    validation: Validation
    notes: tuple[str, ...] = ()

    @property
    def dt(self) -> float:
        return self.interface.dt

    @property
    def simulates(self) -> bool:
        """Whether the free run of every output can be trusted. If not, this is only a predictor."""
        return all(self.validation.simulates)

    @property
    def dead_time(self) -> Array:
        """Each input's dead time in seconds, beyond the one sample that any input takes to act."""
        return self.dt * np.maximum(np.array(input_lags(self.simulator)) - 1, 0)

    @property
    def verdict(self) -> str:
        """Whether the model simulates its data, in a sentence or two."""
        names, fits = self.interface.outputs.names, self.validation.fit()[2]
        scores = [f"{name} {percent(fit)}" for name, fit in zip(names, fits, strict=True)]
        if self.simulates:
            return f"The model simulates the data. Free-run fit on held-out data: {', '.join(scores)}."
        for i in np.flatnonzero((fits >= SIMULATES_FROM) & np.logical_not(self.validation.simulates)):
            scores[i] += " (but poor on the training part)"
        failing = [name for name, good in zip(names, self.validation.simulates, strict=True) if not good]
        return (
            f"No model simulates {', '.join(failing)}. Free-run fit on held-out data: {', '.join(scores)}. "
            "This is the best predictor found: use it a few steps ahead, and not to design a controller. "
            "For a simulator, record again with more excitation."
        )

    def simulate(self, u: Any, y0: Any) -> Array:
        """Run freely on the inputs ``u``, after the measured rows ``y0``.

        ``y0`` holds the outputs at the first rows of ``u``. Twenty rows or so fix the starting state well, and
        should cover any dead time. Returns (``len(u)``, outputs), beginning with ``y0``.
        """
        if np.ndim(y0) == 0 or (np.ndim(y0) == 1 and len(self.interface.outputs) > 1):
            y0 = [np.ravel(y0)]
        u, standard = self._standardised(u, y0, "y0")
        if not 0 < len(standard) <= len(u):
            raise NNControlError(f"y0 has {len(standard)} rows; give from 1 to the {len(u)} rows that u has")
        y = self._physical(free_run(self.simulator, u, standard))
        y[: len(standard)] = as_signal(y0, "y0")
        return y

    def predict(self, u: Any, y: Any, horizon: int = 1) -> Array:
        """Row k predicts ``y[k]`` from the outputs up to k − ``horizon`` and the inputs up to k.

        The first rows, for which the model's lags reach back before the data, repeat the last known output.
        """
        u, y = self._standardised(u, y, "y")
        if len(u) != len(y):
            raise NNControlError(f"u has {len(u)} rows and y has {len(y)}; give one row a sample in both")
        return self._physical(prediction.predict(self.predictor, self.simulator, u, y, whole(horizon, "horizon")))

    def to_plant(self, **options: Any) -> "ModelPlant":
        """The simulator as a plant, at rest. ``options`` are those of ``nncontrol.make_env``."""
        from nncontrol.identification.plant import model_plant

        return model_plant(self, **options)

    def save_html(self, path: PathLike) -> None:
        """Write the validation report as one self-contained page."""
        from nncontrol.reports.identification import identification_page

        write_atomically(path, identification_page(self))

    def __repr__(self) -> str:
        signals = " → ".join(", ".join(side.names) for side in (self.interface.inputs, self.interface.outputs))
        return f"{self.verdict}\n{signals}, every {self.dt:g} s. {self.method}: {self.structure}."

    def _standardised(self, u: Any, y: Any, y_name: str) -> tuple[Array, Array]:
        signals = as_signal(u, "u"), as_signal(y, y_name)
        for signal, name, side in zip(
            signals, ("u", y_name), (self.interface.inputs, self.interface.outputs), strict=True
        ):
            if signal.shape[1] != len(side) or not len(signal):
                raise NNControlError(
                    f"{name} has shape {signal.shape}; give one row a sample and one column for each of "
                    f"{', '.join(side.names)}"
                )
        p = len(self.interface.outputs)
        return (signals[0] - self.centre[p:]) / self.scale[p:], (signals[1] - self.centre[:p]) / self.scale[:p]

    def _physical(self, y: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.centre[: y.shape[1]] + self.scale[: y.shape[1]] * y


def percent(fit: float) -> str:
    """A fit, with enough digits to tell 99.9% from 99.99%."""
    if not fit > -1000:
        return "diverges"
    return f"{fit:.{0 if fit < 90 else 1 if fit < 99.5 else 2}f}%"
