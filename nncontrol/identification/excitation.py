"""Test signals for an identification experiment. Each returns (steps, channels), within ± ``amplitude``."""

from typing import Any

import numpy as np
from scipy.signal import max_len_seq

from nncontrol.core.arrays import Array, per_channel, positive, whole
from nncontrol.core.errors import NNControlError


def prbs(steps: int, amplitude: Any = 1.0, *, hold: int = 1, seed: int = 0) -> Array:
    """A maximum-length binary sequence that switches at most every ``hold`` samples.

    It has power up to about 0.44 / (``hold`` · dt) Hz. Two levels cannot show a nonlinearity of the input:
    use ``multisine`` for that. Give one ``amplitude`` for each channel; the channels are uncorrelated.

    >>> np.unique(prbs(100, 2.0, hold=5))
    array([-2.,  2.])
    """
    steps, hold, amplitudes = whole(steps, "steps", 2), whole(hold, "hold"), _amplitudes(amplitude)
    bits = -(-steps // hold)
    register = max((bits * len(amplitudes)).bit_length(), 2)
    state = np.random.default_rng(seed).integers(0, 2, register)
    state[0] = 1
    sequence = max_len_seq(register, state, bits * len(amplitudes))[0].reshape(len(amplitudes), bits).T
    return amplitudes * (2.0 * np.repeat(sequence, hold, axis=0)[:steps] - 1)


def multisine(steps: int, dt: float, band: tuple[float, float], amplitude: Any = 1.0, *, seed: int = 0) -> Array:
    """One period of equal sines across ``band``, in hertz, with random phases chosen for a low peak.

    The channels take the frequencies in turn, so that they are exactly uncorrelated.
    """
    steps, amplitudes = whole(steps, "steps", 2), _amplitudes(amplitude)
    low, high = _band(band, dt)
    frequencies = np.fft.rfftfreq(steps, dt)
    lines = np.flatnonzero((frequencies >= low) & (frequencies <= high))
    if len(lines) < len(amplitudes):
        raise NNControlError(f"{steps} steps leave {len(lines)} frequencies in {band} Hz; widen it or add steps")
    rng = np.random.default_rng(seed)

    def draw(own: np.ndarray) -> Array:
        spectrum = np.zeros(len(frequencies), complex)
        spectrum[own] = np.exp(2j * np.pi * rng.random(len(own)))
        return np.fft.irfft(spectrum, steps)

    columns = [
        min((draw(lines[i :: len(amplitudes)]) for _ in range(20)), key=lambda signal: np.abs(signal).max())
        for i in range(len(amplitudes))
    ]
    return amplitudes * np.column_stack(columns) / np.abs(columns).max(axis=1)


def chirp(steps: int, dt: float, band: tuple[float, float], amplitude: Any = 1.0, *, sweeps: int = 4) -> Array:
    """Sines that sweep ``band``, in hertz, up and down again, so that every quarter of the data holds all of it.

    The first channel makes ``sweeps`` sweeps and each later one makes one more, which keeps them apart.
    """
    steps, sweeps, amplitudes = whole(steps, "steps", 2), whole(sweeps, "sweeps"), _amplitudes(amplitude)
    low, high = _band(band, dt)
    progress = np.arange(steps)[:, None] / steps * (sweeps + np.arange(len(amplitudes)))
    frequencies = high - (high - low) * np.abs(progress % 2 - 1)
    return amplitudes * np.sin(2 * np.pi * dt * np.cumsum(frequencies, axis=0))


def _amplitudes(amplitude: Any) -> Array:
    return per_channel(amplitude, ("u",) * max(np.size(amplitude), 1), "amplitude")


def _band(band: tuple[float, float], dt: float) -> tuple[float, float]:
    nyquist = 0.5 / positive(dt, "dt")
    if np.shape(band) != (2,) or not 0 < band[0] < band[1] < nyquist:
        raise NNControlError(f"band must be (low, high) in hertz, between 0 and {nyquist:g}; got {band!r}")
    return band
