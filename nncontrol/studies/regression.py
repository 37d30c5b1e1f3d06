"""The GRNN chapter's regression experiments (Tables 1–3 and Figure 2) on any table."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler

from nncontrol.core.arrays import Array, positive, whole
from nncontrol.core.errors import NNControlError, unknown_name
from nncontrol.core.files import PathLike
from nncontrol.identification.logs.formats import open_table
from nncontrol.networks.grnn import GRNN, Reduction, shrink_by_growth, shrink_by_kmeans, shrink_by_pca

_FEWEST_ROWS, _MOST_CATEGORIES = 10, 50


@dataclass(frozen=True)
class Split:
    """Training and test rows, both standardised by the training rows' means and deviations."""

    X: Array
    y: Array
    X_test: Array
    y_test: Array


@dataclass(frozen=True)
class RegressionStudy:
    """Each field is a DataFrame. Errors are mean squared errors of standardised targets.

    Attributes
    ----------
    kmeans, pca, growth
        Tables 1 and 2, and the same for Algorithm 1: size and errors before and after shrinking.
    comparison
        Table 3: training time, with the bandwidth search in it, and errors, a row for each model.
    searches
        Figure 2: ``method``, ``step``, ``sigma`` and ``mse``, the best so far at each step of each search.
    """

    kmeans: pd.DataFrame
    pca: pd.DataFrame
    growth: pd.DataFrame
    comparison: pd.DataFrame
    searches: pd.DataFrame


def study_regression(
    table: pd.DataFrame | PathLike,
    targets: str | Sequence[str],
    *,
    test_share: float = 0.3,
    clusters: int | None = None,
    components: float = 0.95,
    seed: int = 0,
) -> RegressionStudy:
    """Run all the experiments on one random split of a DataFrame, or a file that ``read_log`` could read.

    Every column but the ``targets`` is a feature. ``clusters`` is a tenth of the training rows by default,
    and at most 300. ``components`` is a number of them, or a share of the variance.
    """
    split = split_table(table, targets, test_share=test_share, seed=seed)
    full = GRNN(random_state=seed).fit(split.X, split.y)
    clusters = min(300, max(1, len(split.X) // 10)) if clusters is None else clusters
    return RegressionStudy(
        kmeans=_reduction_table(shrink_by_kmeans(full, clusters), split),
        pca=_reduction_table(shrink_by_pca(full, components), split),
        growth=_reduction_table(shrink_by_growth(full), split),
        comparison=compare_regressors(split, seed),
        searches=trace_searches(split, seed),
    )


def split_table(
    table: pd.DataFrame | PathLike, targets: str | Sequence[str], *, test_share: float = 0.3, seed: int = 0
) -> Split:
    """Split a table at random and standardise it. A column of text becomes one feature for each value."""
    if positive(test_share, "test_share") > 0.8:
        raise NNControlError(f"test_share is the share of rows held out, at most 0.8; got {test_share}")
    X, y = _features_and_targets(*_read(table, [targets] if isinstance(targets, str) else list(targets)))
    X, X_test, y, y_test = train_test_split(X, y, test_size=test_share, random_state=whole(seed, "seed", 0))
    features, outputs = StandardScaler().fit(X), StandardScaler().fit(y)
    y, y_test = (outputs.transform(part) for part in (y, y_test))
    if y.shape[1] == 1:
        y, y_test = y[:, 0], y_test[:, 0]
    return Split(features.transform(X), y, features.transform(X_test), y_test)


def compare_regressors(split: Split, seed: int = 0) -> pd.DataFrame:
    """Table 3: GRNNs against a back-propagation network of ten tanh units, and two baselines."""
    models = {
        "GRNN": GRNN(random_state=seed),
        "GRNN, σ per feature": GRNN(per_feature=True, random_state=seed),
        "GRNN, local-linear": GRNN(local_linear=True, random_state=seed),
        "back-propagation": back_propagation(seed),
        "linear": LinearRegression(),
        "mean": DummyRegressor(),
    }
    rows = {}
    for name, model in models.items():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # its budget is fixed
            clone(model).fit(split.X[:50], split.y[:50])  # compiling and importing are not training
            start = perf_counter()
            model.fit(split.X, split.y)
        rows[name] = {
            "train_seconds": perf_counter() - start,
            "train_mse": np.mean((model.predict(split.X) - split.y) ** 2),
            "test_mse": np.mean((model.predict(split.X_test) - split.y_test) ** 2),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")


def back_propagation(seed: int = 0) -> Any:
    """The baseline network: ten tanh units, trained by at most 200 steps of L-BFGS, with weight decay.

    The decay is the prior of unit variance for noise of unit variance. Without it, a small table is overfit.
    """
    return MLPRegressor(hidden_layer_sizes=(10,), activation="tanh", solver="lbfgs", alpha=1.0, random_state=seed)


def trace_searches(split: Split, seed: int = 0) -> pd.DataFrame:
    """Figure 2: the best σ, in standard deviations, and its validation error as each search goes on."""
    rows = []
    for method in ("de", "ga", "holdout", "kfold", "loo"):
        history = GRNN(search=method, random_state=seed).fit(split.X, split.y).history_
        for step in range(len(history["error"])):
            best = np.argmin(history["error"][: step + 1])
            rows.append((method, step, history["sigma"][best, 0], history["error"][best]))
    return pd.DataFrame(rows, columns=["method", "step", "sigma", "mse"])


def _reduction_table(reduction: Reduction, split: Split) -> pd.DataFrame:
    table = reduction.report(split.X_test, split.y_test).rename_axis("network")
    return table.assign(reduction_percent=100 * (1 - table["size"] / table.loc["before", "size"]))


def _read(table: pd.DataFrame | PathLike, targets: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """The table, and the targets as it spells them."""
    if isinstance(table, pd.DataFrame):
        return table.rename(columns=str), targets
    file, columns = open_table(table), []
    for i in range(len(file.names)):
        text = file.text(i)
        if text.notna().any():
            # A column of mostly numbers is numeric, so that a typo in it is an error and not a category.
            numeric = text.str.fullmatch(r"[-+−]?[\d.,]+([eE][-+]?\d+)?").mean() > 0.5
            columns.append(pd.Series(file.numbers(i) if numeric else text, file.cells.index, name=file.name(i)))
    return pd.concat(columns, axis=1).dropna(how="all"), [file.name(file.find(name)) for name in targets]


def _features_and_targets(table: pd.DataFrame, targets: list[str]) -> tuple[Array, Array]:
    targets = [str(name) for name in targets]
    for name in targets:
        if name not in table.columns:
            raise unknown_name("target column", name, table.columns)
    if table.columns.has_duplicates:
        raise NNControlError("two columns of the table share a name; rename one")
    if not targets or len(set(targets)) == table.shape[1]:
        raise NNControlError("the study needs at least one target column and one other column")
    if len(table) < _FEWEST_ROWS:
        raise NNControlError(f"the table has {len(table)} rows; the study needs at least {_FEWEST_ROWS}")
    text = [name for name in table.columns if not pd.api.types.is_numeric_dtype(table[name])]
    for name, column in table.items():
        missing = column.isna() if name in text else ~np.isfinite(column.astype(float))
        if missing.any():
            row = table.index[missing][0]
            raise NNControlError(f"column {name!r} is empty or infinite in row {row}; fill or drop that row")
        if name in text and (name in targets or column.nunique() > _MOST_CATEGORIES):
            raise NNControlError(
                f"column {name!r} is not numeric; make it so or drop it. "
                f"Only a feature of at most {_MOST_CATEGORIES} different values may be text"
            )
    features = pd.get_dummies(table.drop(columns=targets), columns=text)
    return features.to_numpy(dtype=float), table[targets].to_numpy(dtype=float)
