"""Sequential learning, and shrinking."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from nncontrol import NNControlError
from nncontrol.networks.grnn import GRNN, shrink_by_growth, shrink_by_kmeans, shrink_by_pca
from nncontrol.networks.grnn.kernels import predict_packed

both = pytest.mark.parametrize("local_linear", [False, True])


def sample(rows, seed=0, noise=0.0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (rows, 2))
    return X, np.sin(X[:, 0]) * X[:, 1] + noise * rng.normal(size=rows)


@both
def test_without_forgetting_the_latest_samples_are_kept(local_linear):
    X, y = sample(90)
    model = GRNN(0.5, local_linear, forgetting=0, max_units=50).partial_fit(X[:30], y[:30])
    assert_allclose(model.predict(X), GRNN(0.5, local_linear).fit(X[:30], y[:30]).predict(X))
    model.partial_fit(X[30:], y[30:])
    assert_allclose(model.predict(X), GRNN(0.5, local_linear).fit(X[40:], y[40:]).predict(X))


def test_a_sample_fades_its_neighbours_by_the_stated_law():
    model = GRNN(1, forgetting=0.2).fit([[0], [1], [50]], [0, 0, 0]).partial_fit([[0]], [1])
    assert_allclose(model.weights_, [0.8, 1 - 0.2 * np.exp(-0.5), 1, 1])


@given(st.lists(st.integers(1, 59), unique=True, max_size=4))
def test_how_the_stream_is_cut_does_not_matter(cuts):
    X, y = sample(60, noise=0.1)
    model = GRNN(max_units=20)
    for rows in np.split(np.arange(60), sorted(cuts)):
        assert len(model.partial_fit(X[rows], y[rows]).centres_) <= 20
    assert_allclose(model.predict(X), GRNN(max_units=20).partial_fit(X, y).predict(X))


@both
def test_a_change_is_learned_where_it_is_seen_and_the_rest_is_remembered(local_linear):
    rng = np.random.default_rng(0)
    everywhere, right = rng.uniform(-3, 3, (1000, 1)), rng.uniform(1, 3, (3000, 1))
    model = GRNN(local_linear=local_linear, max_units=300)
    model.partial_fit(everywhere, np.sin(everywhere[:, 0]) + 0.05 * rng.normal(size=1000))
    model.partial_fit(right, 2 + np.sin(right[:, 0]) + 0.05 * rng.normal(size=3000))
    assert len(model.centres_) == 300
    assert_allclose(model.predict([[-2], [2]]), [np.sin(-2), 2 + np.sin(2)], atol=0.1)


def test_partial_fit_keeps_a_larger_fitted_network_and_checks_its_input():
    X, y = sample(60)
    model = GRNN(max_units=10).fit(X[:40], y[:40])
    assert len(model.partial_fit(X[40:], y[40:]).centres_) == 40
    with pytest.raises(NNControlError, match="2 outputs but the network has 1"):
        model.partial_fit(X, X)
    with pytest.raises(NNControlError, match="forgetting"):
        GRNN(forgetting=1).partial_fit(X, y)


def test_growth_is_algorithm_1():
    X, y = sample(150)
    kept = [0]
    for i in range(1, 150):
        h = np.exp(-((X[kept] - X[i]) ** 2).sum(axis=1) / (2 * 0.3**2))
        if abs(h @ y[kept] / h.sum() - y[i]) > 0.2:
            kept.append(i)
    assert_array_equal(shrink_by_growth(GRNN(0.3).fit(X, y), 0.2).after.centres_, X[kept])


def test_k_means_units_are_weighted_cluster_means():
    model = GRNN(1).fit([[0], [1], [10], [12]], [1, 5, 10, 20], [3, 1, 1, 1])
    small = shrink_by_kmeans(model, 2).after
    units = np.c_[small.centres_, small.targets_, small.weights_]
    assert_allclose(units[np.argsort(units[:, 0])], [[0.25, 2, 4], [11, 15, 2]])


def test_pca_matches_scikit_learns_and_still_takes_the_original_features():
    X, y = sample(100)
    X = np.c_[X, X.sum(axis=1) + 0.1 * np.sin(9 * y)] + 50
    small, out = shrink_by_pca(GRNN(0.4).fit(X, y), 2).after, np.empty(1)
    assert_allclose(small.predict(X), make_pipeline(PCA(2), GRNN(0.4)).fit(X, y).predict(X))
    assert_allclose(shrink_by_pca(small, 2).after.predict(X), small.predict(X))
    predict_packed(small.packed(), X[5], out)
    assert_allclose(out, small.predict(X[5:6]))
    slopes = (small.predict(X[0] + 1e-6 * np.eye(3)) - small.predict(X[0] - 1e-6 * np.eye(3))) / 2e-6
    assert_allclose(small.jacobian(X[:1])[0], slopes, atol=1e-6)


@both
@pytest.mark.parametrize("shrink", [shrink_by_growth, lambda m: shrink_by_kmeans(m, 60), shrink_by_pca])
def test_a_reduction_reports_true_sizes_and_errors(shrink, local_linear):
    (X, y), (X_test, y_test) = sample(500, noise=0.1), sample(300, seed=1, noise=0.1)
    X, X_test = np.tile(X, 2), np.tile(X_test, 2)
    model = GRNN(local_linear=local_linear).fit(X, y)
    reduction = shrink(model)
    report = reduction.report(X_test, y_test)
    for name, network in (("before", model), ("after", reduction.after)):
        assert report.loc[name, "train_mse"] == pytest.approx(np.mean((network.predict(X) - y) ** 2))
        assert report.loc[name, "test_mse"] == pytest.approx(np.mean((network.predict(X_test) - y_test) ** 2))
    assert report.loc["before", "size"] == 500 * 6 > 1.4 * report.loc["after", "size"]
    assert report.loc["after", "test_mse"] < 0.05 * y.var()
    assert np.median(reduction.after.predict(X_test, return_std=True)[1]) > 0.08


@pytest.mark.parametrize("X", [[[1, 2]], [[1, 2], [1, 2], [1, 2]], [[1, 2], [3, 2]]])
def test_degenerate_networks_can_be_shrunk(X):
    model = GRNN(local_linear=True).fit(X, np.full(len(X), 7))
    for reduction in (shrink_by_growth(model), shrink_by_kmeans(model, 5), shrink_by_pca(model)):
        assert reduction.after.predict([[0, 0]]) == pytest.approx(7)


def test_outdated_units_are_forgotten_even_where_sigma_reaches_no_neighbour():
    X = np.random.default_rng(0).uniform(-1, 1, (1200, 6))
    model = GRNN(0.05, max_units=200).partial_fit(X[:400], np.zeros(400)).partial_fit(X[400:], np.ones(800))
    assert model.targets_.mean() > 0.97
    model = GRNN(0.05, max_units=200).partial_fit(X[:400], np.zeros(400)).partial_fit(X[400:] + 9, np.ones(800))
    assert 0.15 < model.targets_.mean() < 0.85  # an abandoned region and a new one both keep units
