"""A network's error on rows that it was not given, as a function of its bandwidths."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nncontrol.core.arrays import Array
from nncontrol.networks.grnn.batches import gradient_rows, leave_out_rows, share_rows
from nncontrol.networks.grnn.network import Network, centred, scales, whiten

Error = Callable[[Array, float], float]  # of the lengths and the ridge

# Up to 8,000 rows, all are scored. Beyond that a sample is, so that the time grows linearly.
_PAIRS, _FEWEST_SCORED = 8000**2, 2000


def merge_copies(network: Network) -> Network:
    """Sort the units, and make identical ones a single heavier unit. Predictions do not change."""
    rows = np.hstack([network.centres, network.targets])
    order = np.lexsort(rows.T[::-1])
    rows = rows[order]
    starts = np.flatnonzero(np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)])
    return replace(network.take(order[starts]), weights=np.add.reduceat(network.weights[order], starts))


def standardise_targets(network: Network) -> Network:
    """With targets of unit variance, so that every output counts alike in an error."""
    scale = scales(network.targets, network.weights)
    targets = centred(network.targets, network.weights) / scale
    return replace(network, targets=targets, slopes=network.slopes / scale[:, None])


def scored_rows(rows: int, units: int, rng: np.random.Generator) -> np.ndarray:
    """Which of ``rows`` queries to score against a network of ``units``."""
    count = max(_FEWEST_SCORED, _PAIRS // units)
    return np.arange(rows) if rows <= count else np.sort(rng.choice(rows, count, replace=False))


class LeaveOneOut:
    """Each unit of a network from `merge_copies`, predicted by the others.

    Copies of a row leave together, or each would be predicted by its twin and σ would collapse. But where one
    centre has several different targets, the rows are repeated measurements, and they leave one at a time.
    """

    def __init__(self, network: Network, rng: np.random.Generator) -> None:
        self.network = network
        self.units = units = scored_rows(len(network.centres), len(network.centres), rng)
        self.queries, self.targets = network.centres[units], network.targets[units]
        weights = network.weights[units]
        self.shares = weights / weights.sum()
        same = (network.centres[1:] == network.centres[:-1]).all(axis=1)
        repeated = (np.r_[same, False] | np.r_[False, same])[units]
        self.kept = repeated * np.maximum(1 - 1 / weights, 0)
        self.priors = np.zeros((len(units), *network.slopes.shape))
        if network.ridge:
            self.priors[:] = self._changes_of_trend()

    def _changes_of_trend(self) -> Array:
        """The change in the trend's slopes when each row leaves, by the Sherman–Morrison formula."""
        network, units, leaving = self.network, self.units, 1 - self.kept
        basis, to_slopes = whiten(network.centres, network.weights)
        basis, share = basis[units], network.weights[units] / network.weights.sum()
        offsets = centred(network.centres, network.weights)[units]
        residuals = centred(network.targets, network.weights)[units] - offsets @ network.slopes.T
        rest = 1 - leaving * (share + (basis**2).sum(axis=1))
        # A row that alone fixes a slope has no residual to take back, and keeps its effect on the trend.
        size = np.where(rest > 1e-9, leaving * np.sqrt(share) / np.maximum(rest, 1e-9), 0.0)
        return -(size[:, None] * residuals)[:, :, None] * (basis @ to_slopes)[:, None, :]

    def residuals(self, lengths: Array, ridge: float) -> Array:
        packed = replace(self.network, lengths=lengths, ridge=ridge).pack()
        out = np.empty_like(self.targets)
        rows = self.queries, self.units, self.kept, self.priors, out
        share_rows(leave_out_rows, packed, *rows, n_jobs=self.network.n_jobs)
        return out - self.targets

    def error(self, lengths: Array, ridge: float) -> float:
        return float(np.mean(self.shares @ self.residuals(lengths, ridge) ** 2))

    def error_and_gradient(self, lengths: Array, ridge: float) -> tuple[float, Array]:
        """The gradient is with respect to the lengths' logarithms."""
        packed = replace(self.network, lengths=lengths, ridge=ridge).pack()
        out, gradients = np.empty_like(self.targets), np.empty_like(self.queries)
        rows = self.queries, self.units, self.kept, self.priors, self.targets, out, gradients
        share_rows(gradient_rows, packed, *rows, n_jobs=self.network.n_jobs)
        return float(np.mean(self.shares @ (out - self.targets) ** 2)), self.shares @ gradients / out.shape[1]


def folds_error(
    network: Network,
    parts: list[np.ndarray],
    build: Callable[[Network, np.ndarray], Network],
    rng: np.random.Generator,
) -> Error:
    """The weighted mean squared error on each part's rows, of a network built from all the other rows."""
    rows, held = np.arange(len(network.weights)), np.concatenate(parts)
    scored = held[scored_rows(len(held), len(rows), rng)]
    folds = [(build(network, np.delete(rows, part)), network.take(np.intersect1d(part, scored))) for part in parts]

    def error(lengths: Array, ridge: float) -> float:
        total = 0.0
        for trained, unseen in folds:
            predicted = replace(trained, lengths=lengths, ridge=ridge).predict(unseen.centres)
            total += np.mean(unseen.weights @ (predicted - unseen.targets) ** 2)
        return float(total / network.weights[scored].sum())

    return error


def split_error(network: Network, method: str, folds: int, rng: np.random.Generator) -> Error:
    """The error by ``"holdout"`` of a random 30% of the rows, or by ``"kfold"``."""
    order = rng.permutation(len(network.weights))
    holdout = order[: round(0.3 * len(order))]
    parts = [holdout] if method == "holdout" else np.array_split(order, min(folds, len(order)))
    return folds_error(network, parts, lambda whole, rows: whole.take(rows).with_trend(), rng)
