"""The GRNN beside pyGRNN, statsmodels, scikit-learn's MLP and chunked NumPy.

python benchmarks/grnn.py [speed] [memory] [scaling] [accuracy] [per-feature] [--data FOLDER]

Without names, everything runs but ``per-feature``, in which pyGRNN takes minutes. Memory needs Linux.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import timeit
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyGRNN
from printing import header, row
from sklearn.model_selection import GridSearchCV
from statsmodels.nonparametric.kernel_regression import KernelReg

from nncontrol.networks.grnn import GRNN
from nncontrol.networks.grnn.kernels import predict_packed
from nncontrol.studies.regression import back_propagation, split_table

SIGMA = 0.5
TARGETS = {"abalone": ["rings"], "building": ["wbe", "wbcw", "wbhw"]}


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 6))
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * rng.normal(size=rows)


def best(work, repeat=5, number=1):
    return min(timeit.repeat(work, repeat=repeat, number=number)) / number


def chunked_numpy(X, y, queries, threads=1, chunk=64):
    """Squared distances by one matrix product for each chunk of queries."""
    scaled, half_squares = X.T / SIGMA**2, 0.5 * (X**2).sum(axis=1) / SIGMA**2

    def part(start):
        exponents = queries[start : start + chunk] @ scaled - half_squares
        exponents -= exponents.max(axis=1, keepdims=True)
        np.exp(exponents, out=exponents)
        return exponents @ y / exponents.sum(axis=1)

    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(part, range(0, len(queries), chunk))))


def speed(_):
    (X, y), (queries, _) = sample(10_000), sample(10_000, seed=1)
    ours, single = GRNN(SIGMA).fit(X, y), GRNN(SIGMA, n_jobs=1).fit(X, y)
    peer = pyGRNN.GRNN(sigma=SIGMA, calibration="none").fit(X, y)
    stats = KernelReg(y, X, "c" * 6, reg_type="lc", bw=[SIGMA] * 6, rng=0)
    expected, seconds = ours.predict(queries), best(lambda: ours.predict(queries), 15)
    header("10,000 queries, 10,000 samples", "Seconds", "× ours", "Largest difference")
    row("nncontrol", seconds, 1, 0)
    for name, predict, repeat in (
        ("nncontrol, one thread", lambda: single.predict(queries), 5),
        ("chunked NumPy", lambda: chunked_numpy(X, y, queries), 5),
        ("chunked NumPy on a thread a core", lambda: chunked_numpy(X, y, queries, os.cpu_count()), 5),
        ("pyGRNN", lambda: peer.predict(queries), 2),
        ("statsmodels, timed on a twentieth", lambda: stats.fit(queries[:500])[0], 1),
    ):
        got = predict()
        taken = best(predict, repeat) * len(queries) / len(got)
        row(name, taken, taken / seconds, np.abs(got - expected[: len(got)]).max())

    ours, out, x = GRNN(SIGMA).fit(X[:1000], y[:1000]), np.empty(1), queries[0]
    packed, peer = ours.packed(), peer.fit(X[:1000], y[:1000])
    seconds = best(lambda: predict_packed(packed, x, out), 9, 1000)
    header("One query, 1,000 samples", "µs", "× ours")
    row("predict_packed, called from Python", 1e6 * seconds, 1)
    for name, model in (("GRNN.predict", ours), ("pyGRNN", peer)):
        taken = best(lambda model=model: model.predict(queries[:1]), 9, 100)
        row(name, 1e6 * taken, taken / seconds)


def memory(_):
    script = """
import re, numpy as np
{}
def status(name): return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
X = np.random.default_rng(0).normal(size=({}, 6))
model.fit(X, X[:, 0]).predict(X[:2])
with open("/proc/self/clear_refs", "w") as file: file.write("5")
before = status("VmRSS")
model.predict(X[:10_000])
print(status("VmHWM") - before)
"""
    ours = f"import nncontrol as nc; model = nc.GRNN({SIGMA})"
    peer = f"import pyGRNN; model = pyGRNN.GRNN(sigma={SIGMA}, calibration='none')"
    header("10,000 queries", "Samples", "Rise in peak memory, MiB")
    for name, make, rows in (
        ("nncontrol", ours, 10_000),
        ("nncontrol", ours, 100_000),
        ("pyGRNN", peer, 10_000),
    ):
        run = subprocess.run([sys.executable, "-c", script.format(make, rows)], capture_output=True, check=True)
        row(name, f"{rows:,}", f"{float(run.stdout):.1f}")


def scaling(_):
    GRNN().fit(*sample(100))
    header("Rows, with the search for σ", "Seconds", "× the first")
    times = []
    for rows in (20_000, 200_000):
        X, y = sample(rows)
        times.append(best(lambda X=X, y=y: GRNN().fit(X, y), 2))
        row(f"{rows:,}", times[-1], times[-1] / times[0])


def score(data, name, models, seed=0):
    split = split_table(data / "regression" / f"{name}.csv", TARGETS[name], seed=seed)
    header(f"{name}, split {seed}", "Fit, seconds", "× the first", "Test MSE")
    times = []
    for label, model in models.items():
        with contextlib.redirect_stdout(io.StringIO()):  # pyGRNN reports its progress
            repeat = 1 if isinstance(model, pyGRNN.GRNN) else 3
            times.append(best(lambda model=model: model.fit(split.X, split.y), repeat))
        error = np.mean((model.predict(split.X_test) - split.y_test) ** 2)
        row(label, times[-1], times[-1] / times[0], f"{error:.4f}")


class OneBandwidth(pyGRNN.GRNN):
    """pyGRNN with one σ, which it cannot fit alone, found by a grid search with five folds."""

    def fit(self, X, y):
        grid = {"sigma": list(np.arange(0.1, 1.01, 0.05))}
        search = GridSearchCV(pyGRNN.GRNN(calibration="none"), grid, scoring="neg_mean_squared_error", cv=5)
        self.sigma, self.calibration = search.fit(X, y).best_params_["sigma"], "none"
        return super().fit(X, y)


def accuracy(data):
    for name in TARGETS:
        models = {
            "GRNN()": GRNN(),
            "GRNN(per_feature=True)": GRNN(per_feature=True),
            "GRNN(local_linear=True)": GRNN(local_linear=True),
            "MLP, 10 units": back_propagation(),
        }
        if name == "abalone":  # pyGRNN takes one output only
            models["pyGRNN, 19 bandwidths × 5 folds"] = OneBandwidth()
        score(data, name, models)


def per_feature(data):
    score(data, "abalone", {"GRNN(per_feature=True)": GRNN(per_feature=True), "pyGRNN": pyGRNN.GRNN()})


if __name__ == "__main__":
    parts = {f.__name__.replace("_", "-"): f for f in (speed, memory, scaling, accuracy, per_feature)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts)[:-1])
    parser.add_argument("--data", type=Path, default=os.environ.get("NNCONTROL_DATA"))
    options = parser.parse_args()
    if set(options.parts) - set(parts):
        parser.error(f"choose from: {', '.join(parts)}")
    if options.data is None and {"accuracy", "per-feature"} & set(options.parts):
        parser.error("give --data, a folder with regression/abalone.csv and regression/building.csv")
    warnings.simplefilter("ignore")
    for part in options.parts:
        parts[part](options.data)
