"""The experiments of Chan, Cheung, Jin and Zhang, "B-Spline Recurrent Neural Network and Its Application to
Modelling of Non-linear Dynamic Systems", American Control Conference, 1998, pp. 78–82."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nncontrol.core.arrays import Array
from nncontrol.networks.bsnn import BSNN
from nncontrol.networks.bsrnn import BSRNN, GradientDescent, History


def tables() -> pd.DataFrame:
    """Tables 1 and 2 (example 2): learning sin²x at a constant rate of 0.01, and at the adaptive rate.

    The columns are ``table``, ``rate``, ``inner_knots``, ``epochs`` and ``error``. As in the paper, the
    epochs are the updates plus one.
    """
    x = np.arange(0, 2 * np.pi, 0.1)
    rows = []
    for table, rate in ((1, "constant"), (2, "adaptive")):
        for knots in (20, 30, 40):
            training = GradientDescent(rate=0.01, adaptive=rate == "adaptive", epochs=10_000)
            net = BSNN(1, knots, domain=(0, 2 * np.pi), training=training).fit(x[:, None], np.sin(x) ** 2)
            history = _history(net)
            rows.append((table, rate, knots, history.epochs + 1, history.error[-1]))
    return pd.DataFrame(rows, columns=["table", "rate", "inner_knots", "epochs", "error"])


def example_1_signals(seed: int = 0, samples: int = 100) -> tuple[Array, Array]:
    """u and y of eq. 13 and 14."""
    noise, x = np.random.default_rng(seed).normal(0, 0.01, samples + 1), np.zeros(samples)
    x[1] = 1.0
    for k in range(2, samples):
        x[k] = 0.5 * np.sin(x[k - 1]) - 0.1 * x[k - 2] + noise[k]
    return noise[1:], 100 * x  # our u(k) acts on x(k+1)


def example_1(seed: int = 0, samples: int = 100, epochs: int = 50) -> pd.DataFrame:
    """Figure 4: E by epoch with and without the second term of eq. 12, for 1 and 2 inner knots.

    The plant is x(k) = 0.5 sin x(k−1) − 0.1 x(k−2) + u(k), y = 100 x, with u white of deviation 0.01. The
    paper gives neither its rate nor its sample count: both a constant 0.01 and the adaptive rate are run.
    The columns are ``inner_knots``, ``rate``, ``gradient``, ``epoch`` and ``error``.
    """
    u, y = example_1_signals(seed, samples)
    rows = []
    for knots in (1, 2):
        for rate in ("constant", "adaptive"):
            for gradient in ("truncated", "full"):
                training = GradientDescent(0.01, rate == "adaptive", gradient, epochs=epochs, tolerance=0)
                errors = _history(BSRNN(2, 1, knots=knots, training=training).fit(u, y)).error
                rows += [(knots, rate, gradient, epoch, error) for epoch, error in enumerate(errors)]
    return pd.DataFrame(rows, columns=["inner_knots", "rate", "gradient", "epoch", "error"])


def arma_output(state: Array) -> Array:
    """y(k) = sin x(k) + 0.1 x(k−1), from rows (x(k), x(k−1))."""
    return np.sin(state[:, 0]) + 0.1 * state[:, 1]


def arma_response(u: Array) -> tuple[Array, Array]:
    """x and y of example 3's plant, x(k+1) = 0.01 x + 0.4 sin 3x + 0.5 u, from x(1) = x(0) = 1."""
    x = np.ones(len(u) + 1)
    for k in range(1, len(u)):
        x[k + 1] = 0.01 * x[k] + 0.4 * np.sin(3 * x[k]) + 0.5 * u[k - 1]
    return x[1:], arma_output(np.column_stack([x[1:], x[:-1]]))


def two_sines(samples: int = 100, periods: tuple[float, float] = (10, 25)) -> Array:
    """u(i) = sin(2πi/10) + sin(2πi/25) for i from 1: example 3's input, or the same with other periods."""
    return np.sin(2 * np.pi * np.arange(1, samples + 1)[:, None] / periods).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Example3:
    """Figure 6. Its panels are (a) the state and its estimate, (b) their difference, (c) ``history.rate``,
    (d) ``history.error``, (e) the output and its estimate, and (f) their difference."""

    state: Array
    state_estimate: Array
    output: Array
    output_estimate: Array
    history: History
    net: BSRNN


def example_3(epochs: int = 1000) -> Example3:
    """Train the paper's 343 weights on 100 samples of the ARMA plant, until E < 0.001."""
    u = two_sines()
    x, y = arma_response(u)
    training = GradientDescent(rate=0.95, epochs=epochs, goal=1e-3, tolerance=0)
    net = BSRNN(lags=2, output_map=arma_output, training=training)
    # One row before the run holds x(0) = 1, so that the first step is learned too.
    net.fit(np.r_[0, u], np.r_[0, y], states=np.r_[1, x])
    estimate = net.simulate_states(u, x0=1)
    return Example3(x, estimate[:, 0], y, arma_output(estimate), _history(net), net)


def generalisation(nets: dict[str, BSRNN] | None = None, seed: int = 0) -> pd.DataFrame:
    """Free-run RMSE of y on inputs unlike example 3's, by default for the paper's net and for ``BSRNN()``.

    The columns are ``model``, ``other_sines`` and ``uniform``.
    """
    if nets is None:
        x, y = arma_response(two_sines())
        nets = {"paper": example_3().net, "default": BSRNN().fit(two_sines(), y, states=x)}
    inputs = two_sines(500, (7, 33)), np.random.default_rng(seed).uniform(-1.9, 1.9, 500)
    rows = [
        (name, *(np.sqrt(np.mean((net.simulate(u, x0=1)[:, 0] - arma_response(u)[1]) ** 2)) for u in inputs))
        for name, net in nets.items()
    ]
    return pd.DataFrame(rows, columns=["model", "other_sines", "uniform"])


def _history(net: Any) -> History:
    return net.history_
