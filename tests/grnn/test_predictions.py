import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax

from nncontrol.networks.grnn import GRNN
from nncontrol.networks.grnn.kernels import activations, predict_packed
from nncontrol.networks.grnn.vectors import decay

seeds = st.integers(0, 10_000)
both = pytest.mark.parametrize("local_linear", [False, True])


def sample(seed, rows=40, features=3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    y = np.column_stack([np.sin(2 * X[:, 0]), X.prod(axis=1)]) + 0.1 * rng.normal(size=(rows, 2))
    return X, y, rng.uniform(0.5, 3, rows), rng.normal(size=(7, features))


def test_decay_is_the_exponential():
    t = np.r_[0, np.geomspace(1e-12, 299, 2000)]
    assert_allclose([decay(2 * value) for value in t], np.exp(-t), rtol=1e-13)
    assert decay(np.inf) == decay(1e300) == 0


@given(seeds, st.integers(1, 1100), st.integers(1, 5), st.sampled_from(["euclidean", "manhattan"]))
def test_prediction_is_the_chapters_formula(seed, rows, features, metric):
    X, y, w, queries = sample(seed, rows, features)
    D = cdist(3 * queries, X, "sqeuclidean" if metric == "euclidean" else "cityblock")
    expected = softmax(np.log(w) - D / (2 * 0.6**2), axis=1) @ y
    assert_allclose(GRNN(0.6, metric=metric).fit(X, y, w).predict(3 * queries), expected, atol=1e-11)


@given(seeds, st.integers(30, 1100), st.integers(1, 5))
def test_local_linear_is_weighted_least_squares(seed, rows, features):
    X, y, w, queries = sample(seed, rows, features)
    sigma = np.linspace(1, 2, features)
    for x, got in zip(queries, GRNN(sigma, local_linear=True).fit(X, y, w).predict(queries), strict=True):
        root = np.sqrt(w * np.exp(-0.5 * (((X - x) / sigma) ** 2).sum(axis=1)))[:, None]
        assert_allclose(got, np.linalg.lstsq(root * np.c_[np.ones(rows), X - x], root * y)[0][0], atol=1e-6)


def test_spread_is_matlabs():
    # newgrnn's activation is exp(−(0.8326 d / spread)²): a half at one spread.
    assert GRNN(spread=2).fit([[0], [2]], [0, 3]).predict([[0]]) == pytest.approx(1)
    x = np.array([1, 2, 3, 5, 6, 7])
    assert GRNN(spread=0.1).fit(x[:, None], x**2).predict([[4]]) == pytest.approx(17)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("far", [100, 1e20, 1e300])
def test_a_far_query_gets_the_nearest_target(far, metric):
    assert_allclose(GRNN(0.1, metric=metric).fit([[0], [1]], [10, 20]).predict([[far], [-far]]), [20, 10])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("power", [9, 100, 300])
def test_tiny_sigma_is_nearest_neighbour_and_huge_is_the_mean(power, metric):
    X, y = [[0], [1], [3]], [10, 20, 60]
    assert_allclose(GRNN(10.0**-power, metric=metric).fit(X, y).predict([[0.4], [2], [9]]), [10, 40, 60])
    assert_allclose(GRNN(10.0**power, metric=metric).fit(X, y).predict([[0.4], [9]]), 30)


@pytest.mark.parametrize("power", [9, 300])
def test_local_linear_with_extreme_sigma_follows_the_overall_slope(power):
    X, y = [[0], [1], [3]], [10, 20, 60]
    line = np.polyfit([0, 1, 3], y, 1)
    assert GRNN(10.0**power, True).fit(X, y).predict([[9]]) == pytest.approx(np.polyval(line, 9))
    assert GRNN(10.0**-power, True).fit(X, y).predict([[0.4]]) == pytest.approx(10 + 0.4 * line[0])


@both
def test_offsets_units_and_constant_columns_change_nothing(local_linear):
    X, y, _, queries = sample(0)
    X, queries = np.round(X * 1024) / 1024, np.round(queries * 1024) / 1024  # exact beside 1e9

    def disguise(X):
        return np.c_[X * [1, 1e-170, 1e170] + [1e9, 0, 0], np.full(len(X), 0.1)]

    expected = GRNN(local_linear=local_linear).fit(X, y).predict(queries)
    assert_allclose(GRNN(local_linear=local_linear).fit(disguise(X), y).predict(disguise(queries)), expected)


@both
def test_one_sample_and_constant_targets(local_linear):
    model = GRNN(local_linear=local_linear, per_feature=True)
    assert_allclose(model.fit([[1, 2]], [7]).predict([[1, 2], [50, -3]]), 7)
    assert_allclose(model.fit([[1], [2], [4]], [7, 7, 7]).predict([[3], [50]]), 7)
    assert_allclose(model.fit([[1], [1], [1]], [1, 2, 6]).predict([[1], [50]]), 3)


@pytest.mark.parametrize("features", [3, 30])
def test_a_linear_target_is_exact_with_collinear_and_constant_features(features):
    rng = np.random.default_rng(0)
    X, slopes = rng.normal(size=(600, features)), rng.normal(size=features)
    X[:, 1], X[:, 2] = 2 * X[:, 0], 5
    outside = 3 * X[:50] - 2 * X[50:100]
    model = GRNN(local_linear=True).fit(X, X @ slopes + 1)
    assert_allclose(model.predict(outside), outside @ slopes + 1, atol=1e-9)


@both
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_jacobian_matches_finite_differences(local_linear, metric):
    X, y, w, queries = sample(1)
    model = GRNN([0.5, 0.8, 2], local_linear, metric=metric, ridge=0.5).fit(X, y, w)
    steps = [model.predict(2 * queries + d) - model.predict(2 * queries - d) for d in 1e-6 * np.eye(3)]
    assert_allclose(model.jacobian(2 * queries), np.stack(steps, axis=-1) / 2e-6, atol=1e-7)


def test_jacobian_is_zero_where_one_unit_has_all_the_weight():
    assert_array_equal(GRNN(1e-30).fit([[0], [1]], [0.1, 0.7], [3, 7]).jacobian([[0.2], [1e9]]), [[0], [0]])


@both
def test_the_packed_network_predicts_the_same(local_linear):
    X, y, w, queries = sample(2)
    model, out = GRNN(local_linear=local_linear).fit(100 * X + 5, y, w), np.empty(2)
    for x in 100 * queries:
        predict_packed(model.packed(), x, out)
        assert_allclose(out, model.predict([x])[0])
    predict_packed(model.packed(), np.array([0, np.nan, 0]), out)
    assert np.isnan(out).all()


@given(seeds, st.integers(1, 40), st.integers(1, 6), st.sampled_from([1, 300]))
def test_activations_are_a_softmax(seed, units, features, reach):
    X, _, _, queries = sample(seed, units, features)
    x, inverse, out = reach * queries[0], np.linspace(1, 3, features), np.full(units + 1, -1.0)
    activations(np.ascontiguousarray(X.T), inverse, x, out)
    assert_allclose(out, [*softmax(-0.5 * (((X - x) * inverse) ** 2).sum(axis=1)), -1], atol=1e-9)


@pytest.mark.parametrize(
    ("x", "inverse", "expected"),
    [(1e30, 1, [0, 1]), (-1e300, 1, [1, 0]), (0.4, 1e200, [1, 0]), (np.nan, 1, [np.nan] * 2)],
)
def test_activations_at_the_edges(x, inverse, expected):
    out = np.empty(2)
    activations(np.array([[0.0, 1.0]]), np.array([float(inverse)]), np.array([x]), out)
    assert_allclose(out, expected)


def test_threads_change_nothing():
    X, y, _, _ = sample(3, rows=3000)
    assert_array_equal(GRNN(0.3, n_jobs=3).fit(X, y).predict(X), GRNN(0.3, n_jobs=1).fit(X, y).predict(X))


def test_kernels_load_without_scikit_learn_and_from_the_disk_cache():
    predict_packed(GRNN(1).fit([[0]], [0]).packed(), np.zeros(1), np.zeros(1))
    script = """
import sys, numba
from nncontrol.networks.grnn.kernels import predict_packed
predict_packed.compile((numba.float64[::1],) * 3)
assert "sklearn" not in sys.modules and not predict_packed.stats.cache_misses
"""
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


@both
def test_the_deviation_follows_the_noise_and_rises_far_away(local_linear):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 4000)
    y = np.sin(x) + np.where(x < 0, 0.05, 0.3) * rng.normal(size=4000)
    model = GRNN(local_linear=local_linear).fit(x[:1500, None], y[:1500])
    assert_allclose(model.predict([[-1.5], [1.5], [50]], return_std=True)[1], [0.05, 0.3, y.std()], rtol=0.25)
    mean, std = model.predict(x[1500:, None], return_std=True)
    assert 0.93 < np.mean(np.abs(mean - y[1500:]) < 1.96 * std) < 0.97


def test_distance_is_to_the_nearest_sample_in_deviations():
    X, y, _, queries = sample(4)
    expected = cdist(queries / X.std(axis=0), X / X.std(axis=0)).min(axis=1)
    assert_allclose(GRNN().fit(X, y).distance(queries), expected)
