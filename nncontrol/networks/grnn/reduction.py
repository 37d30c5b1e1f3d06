"""Smaller networks: by error-based growth, by k-means, and by principal components."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from math import exp
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.utils.validation import check_is_fitted

from nncontrol.core.arrays import Array, as_signal, per_channel, positive, whole
from nncontrol.core.errors import NNControlError
from nncontrol.networks.grnn.estimator import GRNN
from nncontrol.networks.grnn.memory import grown
from nncontrol.networks.grnn.network import Network, centred, scales, varies
from nncontrol.networks.grnn.search import Trials, ridges_for, scan
from nncontrol.networks.grnn.validation import (
    LeaveOneOut,
    folds_error,
    merge_copies,
    scored_rows,
    standardise_targets,
)

Builder = Callable[[Network, np.ndarray], Network]  # a small network from the chosen rows of a full one


@dataclass(frozen=True)
class Reduction:
    """A network ``before`` and ``after`` it was shrunk, and the two errors on the samples of the first."""

    before: GRNN
    after: GRNN
    train_mse: tuple[float, float]

    def report(self, X_test: Any = None, y_test: Any = None) -> pd.DataFrame:
        """Size and mean squared error, before and after. ``size`` counts the numbers that a network holds."""
        rows = {}
        for name, model, error in zip(("before", "after"), (self.before, self.after), self.train_mse, strict=True):
            units, features = model.centres_.shape
            size = model.centres_.size + model.targets_.size + model.weights_.size
            size += 0 if model.projection_ is None else model.projection_.size
            rows[name] = {"units": units, "features": features, "size": size, "train_mse": error}
            if X_test is not None or y_test is not None:
                if X_test is None or y_test is None:
                    raise NNControlError("a test error needs both X_test and y_test")
                predicted, true = as_signal(model.predict(X_test), "ŷ"), as_signal(y_test, "y_test")
                if true.shape != predicted.shape:
                    raise NNControlError(f"y_test has shape {true.shape}; give {predicted.shape}, as X_test needs")
                rows[name]["test_mse"] = float(np.mean((predicted - true) ** 2))
        return pd.DataFrame.from_dict(rows, orient="index")


def shrink_by_growth(model: GRNN, tolerance: Any = None) -> Reduction:
    """Go through the samples in order, and keep those that the ones kept so far miss by over ``tolerance``.

    The tolerance is in the targets' units: one, or one for each output. By default it is the leave-one-out
    RMSE, and at least 2% of the targets' standard deviation. On noisy data this keeps the outliers: prefer
    `shrink_by_kmeans`, which averages them.
    """
    full = _network_of(model)
    if tolerance is None:
        tolerance = 0.02 * scales(full.targets, full.weights)
        distinct = merge_copies(full)
        if len(distinct.weights) > 1:
            left_out = LeaveOneOut(distinct, _rng(model))
            errors = left_out.shares @ left_out.residuals(full.lengths, full.ridge) ** 2
            tolerance = np.maximum(tolerance, np.sqrt(errors))
    tolerance = per_channel(tolerance, tuple(f"y{i}" for i in range(len(full.slopes))), "tolerance")
    if (tolerance < 0).any():
        raise NNControlError(f"tolerance is the largest error to overlook, so it must be ≥ 0; got {tolerance}")
    keep = grown(full, tolerance)

    def build(network: Network, rows: np.ndarray) -> Network:
        return network.take(rows[keep[rows]] if keep[rows].any() else rows[:1])

    return _thin(model, full, build)


def shrink_by_kmeans(model: GRNN, units: int) -> Reduction:
    """Replace each of at most ``units`` clusters by one unit with its mean centre, mean target and weight."""
    full = _network_of(model)
    points = centred(full.centres, full.weights) * _metric(full)[0]
    count = min(whole(units, "units"), len(np.unique(points, axis=0)))
    labels = KMeans(count, n_init=1, random_state=model.random_state).fit_predict(points, None, full.weights)

    def build(network: Network, rows: np.ndarray) -> Network:
        part, (_, first, cluster) = network.take(rows), np.unique(labels[rows], True, True)
        weights = np.bincount(cluster, part.weights).astype(float)

        def means(columns: Array) -> Array:
            offsets = (columns - columns[first][cluster]) * (part.weights / weights[cluster])[:, None]
            return columns[first] + np.column_stack([np.bincount(cluster, column) for column in offsets.T])

        return replace(part, centres=means(part.centres), targets=means(part.targets), weights=weights)

    return _thin(model, full, build)


def shrink_by_pca(model: GRNN, components: float = 0.95) -> Reduction:
    """Keep every unit, but only this many principal components, or this share (below 1) of the variance.

    The features are measured in bandwidths first. The smaller network still takes the original features.
    """
    full = _network_of(model)
    features = len(full.lengths)
    inverse, length = _metric(full)
    points = centred(full.centres, full.weights) * inverse * np.sqrt(full.weights / full.weights.sum())[:, None]
    variances, directions = np.linalg.eigh(points.T @ points)
    if positive(components, "components") < 1:
        explained = np.cumsum(variances[::-1])
        count = 1 + int(np.sum(explained < components * explained[-1]))
    elif (count := whole(components, "components")) > features:
        raise NNControlError(f"components is {count} but there are only {features} features; ask for fewer")
    rotation = directions.T[::-1][:count] * inverse
    if model.projection_ is None:
        origin, whole_rotation = full.centres[0], rotation
        centres = (full.centres - origin) @ rotation.T
    else:
        origin, whole_rotation = model.projection_[0], rotation @ model.projection_[1:]
        centres = full.centres @ rotation.T
    slopes = np.zeros((len(full.slopes), count))
    small = replace(full, centres=centres, lengths=np.full(count, length), slopes=slopes).with_trend()
    distinct = standardise_targets(merge_copies(small))
    if model._searches and len(distinct.weights) > 1:
        error = LeaveOneOut(distinct, _rng(model)).error
        small = _retuned(model, small, Trials(error, np.ones(count), small.ridge))
    reduction = _finish(model, full, small, centres)
    reduction.after.projection_ = np.vstack([origin, whole_rotation])
    reduction.after.least_std_ = model.least_std_.copy()  # the units still show the noise
    return reduction


def _network_of(model: GRNN) -> Network:
    if not isinstance(model, GRNN):
        raise NNControlError(f"only a fitted GRNN can be shrunk; got {type(model).__name__}")
    check_is_fitted(model)
    return model._network()


def _rng(model: GRNN) -> np.random.Generator:
    return np.random.default_rng(model.random_state)


def _metric(network: Network) -> tuple[Array, float]:
    """Factors that give all features one length, and that length. The widest then has unit deviation."""
    changing = varies(network.centres)
    if not changing.any():
        return np.zeros(len(changing)), 1.0
    length = (network.lengths / scales(network.centres, network.weights))[changing].min()
    return changing * length / network.lengths, float(length)


def _thin(model: GRNN, full: Network, build: Builder) -> Reduction:
    """Build the network of fewer units. They lie further apart, so a searched σ is found anew."""
    small = build(full, np.arange(len(full.weights)))
    if model._searches and len(small.weights) > 1:
        standard, rng = standardise_targets(full), _rng(model)
        parts = np.array_split(rng.permutation(len(full.weights)), min(5, len(full.weights)))
        error = folds_error(standard, parts, build, rng)
        small = _retuned(model, small, Trials(error, full.lengths / _metric(full)[1], full.ridge))
    return _finish(model, full, small, full.centres)


def _retuned(model: GRNN, network: Network, trials: Trials) -> Network:
    scan(trials, ridges_for(network) if network.ridge and model.ridge is None else ())
    width, ridge = trials.best()
    return replace(network, lengths=trials.lengths * exp(width), ridge=ridge)


def _finish(model: GRNN, full: Network, small: Network, samples: Array) -> Reduction:
    """``samples`` are the full network's centres as the small one sees them."""
    rows = scored_rows(len(samples), len(samples), _rng(model))
    errors = [
        np.average((network.predict(queries[rows]) - full.targets[rows]) ** 2, axis=0, weights=full.weights[rows])
        for network, queries in ((full, full.centres), (small, samples))
    ]
    after = deepcopy(model)
    after._store(deepcopy(small))
    after.least_std_ = np.maximum(model.least_std_, np.sqrt(errors[1]))
    return Reduction(model, after, (float(errors[0].mean()), float(errors[1].mean())))
