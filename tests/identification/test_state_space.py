from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import dlsim, lfilter

from nncontrol.networks import state_space as ss


def random_fit(seed, units=2):
    rng = np.random.default_rng(seed)
    matrix = 0.1 * rng.normal(size=(5, 6))
    matrix[:3, :3] -= 0.5 * np.eye(3)
    recordings = [(rng.normal(size=(40, 2)), rng.normal(size=(40, 2))) for _ in range(2)]
    fit = ss.FittedRun(ss.StateSpace.linear(matrix, (1, 3)), recordings, rng.normal(size=(2, 3)))
    for _ in range(units):
        fit = ss.add_unit(fit, rng.normal(size=6), rng.normal(size=4))
    model = fit.model
    return replace(fit, model=model.with_weights(model.weights + 0.02 * rng.normal(size=model.weights.size)))


def test_a_linear_model_is_scipys():
    fit = random_fit(0, units=0)
    matrix, v = fit.model.matrix, fit.recordings[0][0]
    system = matrix[:3, :3] + np.eye(3), matrix[:3, 3:], matrix[3:, :3], matrix[3:, 3:], 1
    expected = dlsim(system, np.column_stack([v, np.ones(40)]), x0=fit.starts[0])[1]
    np.testing.assert_allclose(fit.model.run(v, fit.starts[0]), expected, atol=1e-12)


def test_sensitivities_match_finite_differences():
    fit = random_fit(1)
    fit = replace(fit, model=replace(fit.model, limits=np.array([[-0.2, -np.inf], [0.2, np.inf]])))
    weights = np.r_[fit.starts.ravel(), fit.model.weights]

    def residuals(weights):
        return np.concatenate([residual for _, residual in fit.blocks(weights)])

    nudges = 1e-6 * np.eye(len(weights))
    expected = np.column_stack([residuals(weights - d) - residuals(weights + d) for d in nudges]) / 2e-6
    np.testing.assert_allclose(np.vstack([block for block, _ in fit.blocks(weights)]), expected, atol=1e-7)


@given(st.integers(0, 1000))
def test_growing_a_model_does_not_change_it(seed):
    fit, rng = random_fit(seed), np.random.default_rng(seed)
    assert ss.add_state(fit, 0.3, rng).error == pytest.approx(fit.error, rel=1e-12)
    assert ss.add_unit(fit, rng.normal(size=6), rng.normal(size=4)).error == pytest.approx(fit.error, rel=1e-12)
    assert ss.respan(fit, 26).error == pytest.approx(fit.error, rel=1e-3)

    model, sooner, u = fit.model, ss.hasten(fit.model, 1), fit.recordings[0][0]
    expected = model.run(model.delayed(u), fit.starts[0])
    assert sooner.lags == (1, 2)
    np.testing.assert_allclose(sooner.run(sooner.delayed(u), np.r_[fit.starts[0], u[0, 1]]), expected, atol=1e-12)


def test_the_subspace_model_has_the_true_poles():
    u = np.random.default_rng(0).normal(size=(300, 1))
    y = lfilter([0, 1, 0.5], [1, -1.5, 0.7], u, axis=0)
    model = next(ss.subspace_models([(u[:150], y[:150]), (u[160:], y[160:])], (1,), 5, lowest=2)).model
    np.testing.assert_allclose(np.poly(model.matrix[:2, :2] + np.eye(2)), [1, -1.5, 0.7], atol=1e-8)


def test_only_a_cubic_curve_is_continued_as_one():
    z = np.linspace(-1, 1, 400)
    fit = ss.FittedRun(ss.StateSpace.linear(np.zeros((2, 3)), (1,)), [(z[:, None], z[:, None])], np.zeros((1, 1)))

    def static(shape):
        model = ss.add_unit(fit, np.array([0, 1.0, 0]), shape).model
        return replace(model, matrix=np.array([[0, 0, 0, 0], [0, 0, 0, 1.0]]))

    wider = 1.35 * z[:, None]
    np.testing.assert_allclose(ss.continue_cubics(static(z**3)).run(wider, np.zeros(1)), wider**3, atol=1e-3)
    saturating = static(np.tanh(5 * z))
    assert ss.continue_cubics(saturating) is saturating


def test_a_run_goes_through_rows_that_are_hidden_from_it():
    u = np.random.default_rng(0).normal(size=(300, 1))
    y = lfilter([0, 0.1], [1, -0.9], u, axis=0)
    y[100:200] = np.nan
    start = ss.StateSpace.linear(np.array([[-0.5, 0.2, 0.0], [1.0, 0.0, 0.0]]), (1,))
    fit = ss.refine(ss.FittedRun.of(start, [(u, y)]))
    assert fit.error < 1e-12 and 1 + fit.model.matrix[0, 0] == pytest.approx(0.9)
