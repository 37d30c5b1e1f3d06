from dataclasses import replace

import control as ct
import gymnasium as gym
import numpy as np
import pytest

import nncontrol as nc
from nncontrol.design.observers import make_observer
from nncontrol.observers.bsrnn import BSRNNObserver

NOISY = nc.Scenario(noise=0.05, process_noise=0.1)


@pytest.fixture(scope="module")
def arma():
    return gym.make("nncontrol/ARMA-v0", steps=500)


@pytest.fixture(scope="module")
def observers(arma):
    return {name: make_observer(name, arma, NOISY, initial_state=-1) for name in ("bsrnn", "kalman", "ekf")}


def rms(error):
    return np.sqrt(np.mean(np.square(error)))


def test_on_arma_the_learned_observer_is_near_the_true_ekf_and_beats_the_linear_filter(arma, observers):
    rng = np.random.default_rng(5)
    run = nc.simulate(arma, lambda r, y: rng.uniform(-1.9, 1.9), scenario=NOISY)
    contenders = observers | {"open": replace(observers["bsrnn"], correction=False)}
    results = {name: observer.filter(run.input, run.measurement) for name, observer in contenders.items()}
    error = {name: rms((result.state - run.state)[20:]) for name, result in results.items()}
    assert error["bsrnn"] < 1.1 * error["ekf"] < error["kalman"] < error["open"]
    inside = np.abs(results["bsrnn"].state - run.state) < 2 * results["bsrnn"].std
    assert 0.9 < inside[20:].mean() < 0.99


def test_lqr_regulates_the_hidden_state_as_well_through_the_learned_observer(arma, observers):
    lqr = nc.make_controller("lqr", arma, track="x1")
    runs = [nc.simulate(arma, lqr, scenario=NOISY, observer=observers[name]) for name in ("bsrnn", "ekf")]
    learned, true = (rms((run.state[:, :1] - run.reference)[20:]) for run in runs)
    assert learned < 1.15 * true
    assert learned < 0.14  # the process noise alone gives 0.1


@pytest.mark.parametrize("name", ["bsrnn", "kalman", "ekf"])
def test_the_three_engines_agree_through_missing_measurements(observers, name):
    env, scenario = gym.make("nncontrol/ARMA-v0", steps=40), replace(NOISY, dropout=0.3)
    lqr = nc.make_controller("lqr", env)
    first, *others = (
        nc.simulate(env, lqr, 1, scenario, engine, observers[name]) for engine in ("compiled", "python", "control")
    )
    missing = np.isnan(first.measurement[:, 0])
    assert first.estimate_std[missing, 0].mean() > 1.5 * first.estimate_std[~missing, 0].mean()
    for run in others:
        assert run.estimate == pytest.approx(first.estimate, abs=1e-9)
        assert run.input == pytest.approx(first.input, abs=1e-9)


@pytest.mark.parametrize("name", ["bsrnn", "kalman"])
def test_a_saved_observer_and_controller_give_the_same_run(arma, observers, name, tmp_path):
    parts = {"controller": nc.make_controller("lqr", arma, track="x1"), "observer": observers[name]}
    for key, part in parts.items():
        nc.save(part, tmp_path / key)
    loaded = {key: nc.load(tmp_path / key) for key in parts}
    before, after = (nc.simulate(arma, scenario=NOISY, **each) for each in (parts, loaded))
    assert np.array_equal(before.estimate, after.estimate)


def test_compare_trains_an_observer_by_name_and_reports_its_estimates(arma, tmp_path):
    study = nc.compare(arma, ["lqr"], scenarios=[NOISY], seeds=2, observer="bsrnn", n_jobs=1)
    study.save_html(tmp_path / "report.html")
    assert (study.table.rmse_last80 < 0.2).all()
    assert "True and estimated states" in (tmp_path / "report.html").read_text("utf-8")


def test_the_hexacopter_flies_on_rates_estimated_from_noisy_angles():
    env, scenario = gym.make("nncontrol/HexacopterAttitude-v0", steps=700), nc.Scenario(noise=0.01)
    observer = make_observer("bsrnn", env, scenario, sensors=("roll", "pitch", "yaw"), samples=6000)
    # The gyros are ruined, to show that they are not used.
    blind = nc.Scenario(noise=[0.01] * 3 + [100] * 3)
    run = nc.simulate(env, nc.make_controller("lqr", env), scenario=blind, observer=observer)
    assert not run.diverged
    assert rms((run.estimate - run.state)[20:, :3]) < 0.07  # differencing the angles gives 1.4
    assert np.abs(run.error[290]).max() < 0.03


def test_the_gain_is_python_controls():
    system = ct.ss([[0.9, 0.2], [0, 0.7]], [[0], [1]], [[1, 0]], 0, 0.5)
    env = nc.make_env(system, input_range=(-2, 2), output_range=(-4, 4), reference=1)
    lqr = nc.make_controller("lqr", env, effort=3, integral_time=5)
    expected = ct.dlqr(system, np.diag([1, 0, 0.01]) / 16, 3 / 4, integral_action=system.C)[0]
    assert np.c_[lqr.gain, lqr.integral_gain] == pytest.approx(expected)


@pytest.mark.parametrize("delay", [0, 1.5, 1.55])
def test_a_step_barely_overshoots_and_a_disturbance_leaves_no_error(delay):
    env = nc.make_env(
        ct.tf(2, [1, 2, 1]), input_range=(-3, 3), output_range=(-2, 2), reference=1, dt=0.1, delay=delay, steps=1600
    )
    observer = make_observer("kalman", env)
    run = nc.simulate(env, nc.make_controller("lqr", env), scenario="disturbance", observer=observer)
    assert 0.99 < run.output[:800].max() < 1.06
    assert run.output[800:].max() > 1.05
    assert run.output[-1, 0] == pytest.approx(1, abs=1e-3)


def test_the_integral_does_not_wind_up():
    reference = np.r_[np.full(300, 1.9), np.zeros(60)]
    env = nc.make_env(ct.tf(0.2, [1, -0.8], 1), input_range=(-1, 1), output_range=(-2, 2), reference=reference)
    run = nc.simulate(env, nc.make_controller("lqr", env), observer=make_observer("kalman", env))
    assert run.input[299, 0] == 1
    assert run.input[300, 0] < 0


def test_state_feedback_refuses_states_that_are_not_the_plants(arma):
    run = nc.simulate(arma, nc.PID(0.5, 0.3), scenario=NOISY)
    latent = BSRNNObserver(nc.BSRNN(hidden=2, knots=0, pairwise=False).fit(run.input, run.measurement))
    lqr = nc.make_controller("lqr", arma)
    with pytest.raises(nc.NNControlError, match="estimates latent 1, latent 2"):
        nc.simulate(arma, lqr, observer=latent)
    with pytest.raises(nc.NNControlError, match="observer="):
        nc.simulate(arma, lqr)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [("kalmann", {}, "did you mean"), ("ekf", {"samples": 9}, "setting"), ("ekf", {"sensors": ["z"]}, "sensor")],
)
def test_unknown_names_are_refused(arma, name, options, message):
    with pytest.raises(nc.NNControlError, match=message):
        make_observer(name, arma, **options)
