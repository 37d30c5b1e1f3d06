import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from nncontrol import NNControlError
from nncontrol.networks.grnn import GRNN, validation


def sample(rows=200, features=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (rows, features))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] ** 2 + 0.2 * rng.normal(size=rows)


def left_out(model):
    return validation.LeaveOneOut(validation.merge_copies(model._network()), np.random.default_rng(0))


@parametrize_with_checks([GRNN(), GRNN(local_linear=True)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_pipeline_grid_search_and_data_frames():
    X, y = sample()
    frame = pd.DataFrame(X, columns=["a", "b"])
    grid = GridSearchCV(make_pipeline(StandardScaler(), GRNN()), {"grnn__sigma": [1e-3, 0.15, 5]})
    assert grid.fit(frame, y).best_params_ == {"grnn__sigma": 0.15}
    with pytest.raises(NNControlError, match="same order"):
        GRNN().fit(frame, y).predict(frame[["b", "a"]])


@pytest.mark.parametrize("local_linear", [False, True])
def test_the_search_reports_the_error_of_refitting_without_each_row(local_linear):
    X, y = sample(30)
    X[1] = X[0]  # a repeated measurement
    model = GRNN(local_linear=local_linear, ridge=0.7).fit(X, y)
    for sigma, error in list(zip(*model.history_.values(), strict=True))[::4]:
        refitted = cross_val_predict(GRNN(sigma, local_linear, ridge=0.7), X, y, cv=LeaveOneOut())
        assert error == pytest.approx(np.mean((refitted - y) ** 2) / y.var())


def test_k_folds_of_one_row_are_leave_one_out():
    X, y = sample(30)
    assert_allclose(GRNN(search="kfold", folds=30).fit(X, y).sigma_, GRNN().fit(X, y).sigma_)


@pytest.mark.parametrize(
    ("search", "slack"), [("loo", 1e-3), ("de", 1e-3), ("ga", 1e-3), ("kfold", 0.05), ("holdout", 0.2)]
)
def test_each_search_finds_the_best_of_a_fine_grid(search, slack):
    X, y = sample()
    model = GRNN(search=search).fit(X, y)
    error = left_out(model).error
    best = min(error(width * X.std(axis=0), 0.0) for width in np.geomspace(0.02, 2, 200))
    assert error(model.sigma_, 0.0) < best * (1 + slack)
    assert model.history_["sigma"].shape == (len(model.history_["error"]), 2)
    if search in ("de", "ga"):
        assert model.history_["error"][-1] < model.history_["error"][0]


def test_duplicate_rows_do_not_collapse_sigma():
    X, y = sample()
    assert_allclose(GRNN().fit(np.r_[X, X], np.r_[y, y]).sigma_, GRNN().fit(X, y).sigma_)


def test_repeated_measurements_at_a_few_levels_are_not_smoothed_together():
    rng = np.random.default_rng(0)
    x = np.repeat(np.arange(6.0), 100)
    y = rng.random(600) < np.where(x % 2, 0.9, 0.1)
    assert_allclose(GRNN().fit(x[:, None], y).predict([[2], [3]]), [0.1, 0.9], atol=0.08)


def test_noise_free_samples_on_a_grid_are_interpolated():
    x, between = np.linspace(0, 6, 61), np.linspace(0.5, 5.5, 333)
    error = GRNN().fit(x[:, None], np.sin(x)).predict(between[:, None]) - np.sin(between)
    assert np.abs(error).max() < 0.025  # the nearest sample is off by 0.05


def test_a_large_table_is_scored_on_a_sample(monkeypatch):
    X, y = sample(3000)
    exact = GRNN().fit(X, y).sigma_
    monkeypatch.setattr(validation, "_PAIRS", 1)
    model = GRNN().fit(X, y)
    assert len(left_out(model).units) == 2000
    assert_allclose(model.sigma_, exact, rtol=0.15)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("local_linear", [False, True])
def test_the_gradient_matches_finite_differences(local_linear, metric):
    X, y = sample(50, 3)
    X[1] = X[0]
    model = GRNN(1, local_linear, metric=metric, ridge=0.5).fit(X, np.c_[y, X[:, 2] ** 2], np.linspace(2, 1, 50))
    rows, lengths = left_out(model), np.array([0.4, 0.7, 1.5])
    errors = [[rows.error(lengths * np.exp(s * d), model.ridge_) for s in (1, -1)] for d in 1e-6 * np.eye(3)]
    assert_allclose(rows.error_and_gradient(lengths, model.ridge_)[1], np.dot(errors, [1, -1]) / 2e-6, atol=1e-7)


@pytest.mark.parametrize("local_linear", [False, True])
def test_a_bandwidth_for_each_feature_finds_those_that_matter(local_linear):
    X, y = sample(400, 5)
    model, test = GRNN(local_linear=local_linear, per_feature=True).fit(X, y), sample(500, 5, seed=1)
    assert model.relevance_[2:].max() < 0.3 * model.relevance_[:2].min()
    assert 1 - model.score(*test) < 0.4 * (1 - GRNN(local_linear=local_linear).fit(X, y).score(*test))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sigma": 0}, "sigma must be a number > 0"),
        ({"sigma": [1, 2, 3]}, "each of the 2 features"),
        ({"sigma": 1, "spread": 1}, "only one"),
        ({"sigma": 1, "per_feature": True}, "leave out sigma"),
        ({"metric": "manhatan"}, "did you mean 'manhattan'"),
        ({"search": "grid"}, "unknown search"),
        ({"folds": 1}, "folds must be"),
        ({"ridge": -1}, "ridge must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(NNControlError, match=message):
        GRNN(**settings).fit(*sample(10))


def test_nan_is_refused_with_its_row():
    X, y = sample(10)
    model = GRNN().fit(X, y)
    X[3, 1] = np.nan
    for call in (lambda: model.predict(X), lambda: model.partial_fit(X, y), lambda: GRNN().fit(X, y)):
        with pytest.raises(NNControlError, match="X is NaN or infinite in row 3"):
            call()
    with pytest.raises(NNControlError, match=r"y .*NaN"):
        GRNN().fit(X[:, :1], X[:, 1])
