"""Turning what users pass into float64 arrays of a known shape."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nncontrol.core.errors import NNControlError

Array = NDArray[np.floating[Any]]  # always float64; NumPy types its own results no more closely


def as_floats(value: Any, name: str) -> Array:
    """A finite float64 copy of ``value``."""
    try:
        array = np.array(value, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise NNControlError(f"{name} must be numbers in a regular array; got {value!r:.80}") from error
    if not np.isfinite(array).all():
        where = f" in row {np.argwhere(~np.isfinite(array))[0, 0]}" if array.ndim else ""
        raise NNControlError(f"{name} is NaN or infinite{where}; give finite numbers")
    return array


def as_signal(value: Any, name: str) -> Array:
    """``value`` as (steps, channels). A flat array is one channel."""
    array = as_floats(value, name)
    if array.ndim not in (1, 2):
        raise NNControlError(f"{name} has shape {array.shape}; give one row a step and one column a channel")
    return array[:, None] if array.ndim == 1 else array


def per_channel(value: Any, names: tuple[str, ...], name: str) -> Array:
    """One number for each of the named channels. A single number serves them all."""
    array = as_floats(value, name)
    if array.ndim > 1 or array.size not in (1, len(names)):
        raise NNControlError(
            f"{name} has {array.size} values but there are {len(names)} channels ({', '.join(names)}); "
            "give one value, or one for each"
        )
    return np.broadcast_to(array, len(names)).copy()


def positive(value: Any, name: str, *, or_zero: bool = False) -> float:
    """``value`` as a finite float above zero."""
    array = as_floats(value, name)
    if array.ndim or array < 0 or (array == 0 and not or_zero):
        raise NNControlError(f"{name} must be a number {'≥' if or_zero else '>'} 0; got {value!r}")
    return float(array)


def whole(value: Any, name: str, least: int = 1) -> int:
    """``value`` as an int of at least ``least``."""
    array = as_floats(value, name)
    if array.ndim or array != np.floor(array) or array < least:
        raise NNControlError(f"{name} must be a whole number ≥ {least}; got {value!r}")
    return int(value)


def pack(*parts: Any) -> Array:
    """Numbers and arrays laid end to end, as kernels take their parameters and state."""
    return np.concatenate([np.empty(0), *(np.ravel(part) for part in parts)], dtype=float)
