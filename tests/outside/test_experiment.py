import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import nncontrol as nc

EXAMPLE = Path(__file__).parents[2] / "examples" / "heater_rig.py"


class Linear:
    """y⁺ = pole y + gain u, which keeps all that it was given and gave."""

    def __init__(self, pole, gain):
        self.pole, self.gain, self.u, self.seen = pole, np.atleast_2d(gain), [], []

    def reset(self, seed):
        self.y = np.zeros(len(self.gain))
        return self.y

    def step(self, u):
        self.y = self.pole * self.y + self.gain @ u
        self.u.append(u), self.seen.append(self.y)
        return self.y

    def env(self, reference=0.5, **options):
        ones = np.ones(len(self.gain))
        simulator = nc.Simulator(self.reset, self.step)
        return nc.make_env(simulator, (-ones, ones), (-ones, ones), reference, dt=1, steps=150, **options)


def test_on_tclab_the_pid_from_the_experiment_beats_the_usual_pi():
    env = runpy.run_path(str(EXAMPLE))["env"]
    tuned, usual = (nc.simulate(env, pid).metrics() for pid in (nc.tune_pid(env), nc.PID(8, 8 / 160)))
    assert tuned["rmse"] < usual["rmse"]
    assert tuned["iae"] < 0.95 * usual["iae"]


def test_two_heaters_get_a_closed_loop_although_short_pulses_leave_their_coupling_open():
    lab = nc.Simulator.of(runpy.run_path(str(EXAMPLE))["Heaters"], inputs=["Q1", "Q2"], outputs=["T1", "T2"])
    env = nc.make_env(lab, (0, 100), (20, 80), nc.Steps([0, 600], [[45, 35], [55, 40]]), dt=1, steps=1200)
    assert nc.experiment(env).runs[-1].output[:, 0].max() > 40
    tuned, usual = (nc.simulate(env, pid).metrics() for pid in (nc.tune_pid(env), nc.PID(8, 8 / 160)))
    assert tuned["iae"] < usual["iae"]


def test_the_example_says_that_no_board_was_found(monkeypatch):
    def no_board():
        raise RuntimeError("No Arduino device found.")

    monkeypatch.setattr("tclab.TCLab", no_board)
    names = {}
    exec(EXAMPLE.read_text().replace("\nBOARD = False", "\nBOARD = True"), names)
    with pytest.raises(RuntimeError, match="No Arduino") as caught:
        nc.experiment(names["env"])
    assert not hasattr(caught.value, "__notes__")


def test_all_designs_share_one_experiment_whose_samples_the_table_gives():
    plant = Linear(0.9, [[-0.2, 0.05], [0.04, 0.3]])
    study = nc.compare(plant.env([0.5, -0.3], scenario="noise"), ["pid", "adaptive-grnn", "mpc", "lqr"], seeds=1)
    assert len(plant.u) == 800  # the study's own runs are on copies
    assert set(study.ranking().model_use) == {"experiment, 800 samples", "–"}
    assert (study.table.rmse_last80 < 0.02).all()


@pytest.mark.parametrize(("pole", "gain"), [(0.8, 4.0), (1.0, 0.02)], ids=["high gain", "integrator"])
def test_it_keeps_the_limits_and_finds_the_plant(pole, gain):
    plant = Linear(pole, gain)
    found = nc.experiment(plant.env(0.3, limits={"y1": (-0.5, 0.7)}, rate_limit=0.1))
    assert found.samples == len(plant.u) <= 400
    assert -0.5 < np.min(plant.seen) < np.max(plant.seen) < 0.7
    assert max(np.abs(np.diff(run.input, axis=0)).max() for run in found.runs) <= 0.1 + 1e-12
    assert_allclose(found.model.linearise()(np.exp(0.2j)), gain / (np.exp(0.2j) - pole), rtol=0.02)


def test_sensors_without_limits_and_measured_disturbances_stay_out_of_the_model():
    plant = Linear(0.9, [[0.2, 0.1], [0.0, 0.0]])
    roles = {"disturbances": {"load": nc.Steps([0, 60], [0, 0.3])}, "sensors": {"still": (-1, 1), "load": (-1, 1)}}
    env = nc.make_env(nc.Simulator(plant.reset, plant.step), (-1, 1), (-1, 1), 0.5, dt=1, steps=150, **roles)
    for name in ("pid", "mpc"):
        assert_allclose(nc.simulate(env, nc.make_controller(name, env)).output[-1], 0.5, atol=1e-3)


def test_a_plant_that_runs_away_is_stopped_and_not_tried_again_unasked():
    plant = Linear(1.5, 1.0)
    env = plant.env()
    with pytest.raises(nc.NotApplicableError, match=r"stopped when y1 reached.*controller=") as caught:
        nc.tune_pid(env)
    assert len(caught.value.runs) == 3
    samples = len(plant.u)
    with pytest.raises(nc.NotApplicableError):
        nc.make_controller("mpc", env)
    assert len(plant.u) == samples < 100
    assert np.abs(plant.seen).max() < 1.5 * 1.5 + 0.1  # one step past the guard


def test_an_unstable_plant_is_identified_under_a_given_controller():
    upright = nc.from_gymnasium(
        gym.make("Pendulum-v1"), lambda seen, _: np.arctan2(seen[1], seen[0]), options={"x_init": 0.1, "y_init": 0.1}
    )
    env = nc.make_env(upright, output_range=(-1, 1), reference=0.1, scenario=nc.Scenario(noise=0.001))
    poles = nc.experiment(env, controller=nc.PID(15, 10, 3, b=0.3)).model.linearise().poles()
    assert_allclose(np.log(np.abs(poles).max()) / 0.05, np.sqrt(15), rtol=0.15)  # θ'' = 15 sin θ + 3 u
    assert_allclose(nc.simulate(env, nc.tune_pid(env)).output[-50:], 0.1, atol=0.01)


class Oven:
    """Two lags behind a dead time, from 50° at an input of 30. After a run it goes on at that input."""

    def __init__(self, gain, lag, delay):
        self.gain, self.lag, self.delay, self.seen = gain, lag, delay, []

    def reset(self, seed):
        self.coil, self.air, self.line = 0.0, 0.0, [0.0] * self.delay
        return 50.0

    def step(self, u):
        self.line.append(u[0] - 30)
        self.coil += (self.gain * self.line.pop(0) - self.coil) / self.lag
        self.air += (self.coil - self.air) / 3
        self.seen.append(50 + self.air)
        return self.seen[-1]

    def close(self):
        for _ in range(200):
            self.step([30])

    def env(self, limits, inputs=(0, 100)):
        plant = nc.Simulator(self.reset, self.step, self.close, outputs="T")
        reference, noise = np.repeat([limits[1] - 2, 55], 200), nc.Scenario(noise=0.05)
        return nc.make_env(plant, inputs, (0, 100), reference, dt=1, u0=30, limits={"T": limits}, scenario=noise)


@settings(max_examples=3)
@given(st.floats(1, 6), st.floats(2, 40), st.integers(5, 40), st.floats(60, 90))
def test_it_keeps_the_limits_behind_a_dead_time(gain, lag, delay, limit):
    oven = Oven(gain, lag, delay)
    found = nc.experiment(oven.env((40, limit)))
    assert 40 < min(oven.seen) < max(oven.seen) < limit
    assert_allclose(found.model.gain, gain, rtol=0.1)
    assert repr(found).startswith("400 samples")


def test_a_plant_that_starts_at_a_limit_is_moved_away_from_it():
    oven = Oven(2, 20, 20)
    found = nc.experiment(oven.env((50, 90), inputs=(30, 100)))
    assert 50 <= min(oven.seen) < 58 < max(oven.seen) < 90
    assert_allclose(found.model.gain, 2, rtol=0.05)


def test_a_limit_that_was_passed_comes_first_with_the_true_peak():
    oven = Oven(2, 10, 25)
    found = nc.experiment(oven.env((None, 70)), 800, nc.PID(1.5, 0.05))
    assert max(oven.seen) > 72 and len(found.runs) == 1
    assert repr(found).startswith(f"Run 1 of the experiment broke the limit of 70 on T: {max(oven.seen):.4g} at ")


def test_so_it_does_in_a_refusal_and_in_a_design_that_ran_the_experiment():
    with pytest.raises(nc.NotApplicableError, match=r"^Run 1 of the experiment broke the limit of 0.5"):
        nc.tune_pid(Linear(1.5, 1.0).env(0.3, limits={"y1": (-0.5, 0.5)}))

    class Knocked(Oven):
        def step(self, u):
            return super().step(u) + 25 * (len(self.seen) == 150)

    with pytest.warns(UserWarning, match="^Run 1 of the experiment broke the limit of 70"):
        nc.tune_pid(Knocked(2, 10, 5).env((None, 70)))
