"""Well-excited logs with several inputs and outputs, beside a well-chosen ARX model."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import nncontrol as nc


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("several_channels")


def share_of_arx(benchmark, train, test):
    model = nc.identify(*train, 1.0, "linear", effort=0.2)
    return benchmark.error(model.simulate, *test) / benchmark.error(benchmark.best_arx(*train)[1], *test)


def test_short_drifting_thermal_records_are_followed_as_well_as_by_arx(benchmark):
    assert np.median([share_of_arx(benchmark, *benchmark.draw("thermal", seed)) for seed in range(5)]) < 1


def test_a_log_without_feedback_gives_no_richer_model_that_runs_away(benchmark):
    model = nc.identify(*benchmark.draw("thermal", 3014)[0], 1.0, "linear")
    assert model.poles.real.max() < 2 / 386  # the log's rows


def test_a_periodic_input_does_not_cost_a_mechanism_its_modes(benchmark):
    rng = np.random.default_rng(0)
    u = np.vstack([np.tile(rng.normal(size=(750, 1)), (6, 1)), rng.normal(size=(1000, 1))])
    y = sum(np.outer(benchmark.mode(u[:, 0], w, 0.02), rng.normal(size=2)) for w in np.linspace(0.3, 2.6, 9))
    y = benchmark.disturbed(rng, y, 0.05)
    assert share_of_arx(benchmark, (u[:4500], y[:4500]), (u[4500:], y[4500:])) < 1.05
