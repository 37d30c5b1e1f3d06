"""Checking the signals and counts that a BSRNN is given."""

from typing import Any

import numpy as np

from nncontrol.core.arrays import Array, as_signal, whole
from nncontrol.core.errors import NNControlError
from nncontrol.networks.splines import Recording


def read_recordings(u: Any, y: Any, states: Any) -> tuple[list[Recording], list[Array] | None]:
    """The recordings (u, y), and their states if any are given."""
    inputs, outputs = _signals(u, "u"), _signals(y, "y")
    measured = None if states is None else _signals(states, "states")
    for name, signals in (("y", outputs), ("states", measured or inputs)):
        rows, wanted = [len(each) for each in signals], [len(each) for each in inputs]
        if rows != wanted:
            raise NNControlError(f"{name} has {rows!s:.80} rows but u has {wanted!s:.80}; give one row a step of each")
    if not outputs[0].shape[1]:
        raise NNControlError("y has no columns; give at least one output")
    return list(zip(inputs, outputs, strict=True)), measured


def channel_counts(value: Any, channels: int, name: str, least: int, most: int) -> list[int]:
    """One whole number for each channel. A single number serves them all."""
    counts = [whole(each, name, least) for each in ([value] * channels if np.isscalar(value) else value)]
    if len(counts) != channels or max(counts, default=0) > most:
        raise NNControlError(
            f"{name} is {value!r}; give one count up to {most}, or one for each of {channels} channels"
        )
    return counts


def _signals(value: Any, name: str) -> list[Array]:
    several = isinstance(value, list | tuple) and len(value) and all(getattr(each, "ndim", 0) for each in value)
    signals = [as_signal(each, name) for each in (value if several else [value])]
    if len({signal.shape[1] for signal in signals}) > 1:
        raise NNControlError(f"the recordings of {name} differ in their columns; give the same channels in each")
    return signals
