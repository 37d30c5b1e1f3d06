"""The model of what a simulator leaves, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy.signal import dimpulse, lfilter

from nncontrol.identification.disturbances import Disturbances


def free(*weights):
    return Disturbances(np.reshape(weights, (-1, 1, 1)), np.empty((0, 1)), np.empty((0, 0)), np.empty((1, 0)))


def test_the_impulse_response_passes_through_the_observer():
    gain, A, C = np.array([[0.5], [0.1]]), np.array([[1.05, 0.2], [0.0, 0.7]]), np.array([[1.0, 2.0]])
    held = Disturbances(np.reshape([0.9, -0.3], (2, 1, 1)), gain, A, C)
    expected = lfilter([1], [1, -0.9, 0.3], dimpulse((A, A @ gain, C, 1, 1), n=37)[1][0][:, 0])
    np.testing.assert_allclose(held.impulse_response(37)[:, 0, 0], expected, atol=1e-12)


def test_the_misses_of_a_known_lag_have_their_closed_form():
    w = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(40_000, 1)), axis=0)
    horizons = np.array([1, 3, 10, 200])
    variances = np.mean(free().fitted([w], np.inf).misses(w, horizons) ** 2, axis=(1, 2))
    assert variances == pytest.approx((1 - 0.81**horizons) / (1 - 0.81), rel=0.06)


@pytest.mark.parametrize("seed", range(4))
def test_a_smooth_disturbance_is_not_extrapolated_further_than_the_data_bears_out(seed):
    w = lfilter([1], np.poly([0.97] * 3), np.random.default_rng(seed).normal(size=(500, 1)), axis=0)[200:]
    model = free().fitted([w], np.inf)
    for horizon in (16, 64, 128):
        rows = slice(horizon + len(model.weights), None)
        assert np.linalg.norm(model.misses(w, [horizon])[0, rows]) <= 1.001 * np.linalg.norm(w[rows])
