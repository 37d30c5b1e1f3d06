"""Designs must pass over the task's uncertainty, and are made gentler or refused if they fail there."""

import control as ct
import gymnasium as gym
import numpy as np
import pytest

import nncontrol as nc
from nncontrol.design import worst_case
from nncontrol.design.sign_off import loop_to_check, signed_off
from nncontrol.design.uncertainty import uncertainty_of

s = ct.tf("s")
STEPS = nc.Steps([0, 300, 600], [1, -1, 1.3])
ADAPTIVE = ["adaptive-estimator", "adaptive-grnn"]


def rmse(env, controller):
    observer = nc.make_observer("kalman", env) if controller.states_needed else None
    return nc.simulate(env, controller, observer=observer).metrics()["rmse"]


def valve(form="discrete", rate=0.02, play=0.05, step=0.05, reference=STEPS, steps=900):
    """y⁺ = 0.95 y + 0.1 v, behind a rate limit and backlash, and read in steps."""

    def read(y):
        return step * round(y / step) if step else y

    def update(t, x, u, params):
        y, sent, v, _ = x
        move = min(max(u[0] - sent, -rate), rate)
        slack = min(max(v, sent + move - play), sent + move + play) - v
        if form == "discrete":
            y = 0.95 * y + 0.1 * (v + slack)
            return [y, sent + move, v + slack, read(y)]
        if form == "by direction":
            slack = move if (sent - v) * np.sign(move) >= play else 0
        return [0.1 * v - 0.05 * y, move, slack, -x[3]]

    def output(t, x, u, params):
        return x[3] if form == "discrete" else read(x[0])

    system = ct.nlsys(update, output, inputs=1, outputs=1, states=4, dt=int(form == "discrete"))
    return nc.make_env(system, (-2, 2), (-3, 3), reference, dt=1, steps=steps)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"play": 0, "step": 0},
        {"rate": np.inf},
        {"rate": 0.01, "play": 0.15, "step": 0.1, "reference": 1.01},
        {"form": "continuous", "reference": 1, "steps": 200},
        {"form": "by direction", "reference": 1, "steps": 200},
    ],
    ids=str,
)
def test_a_sticky_valve_is_tuned_as_well_as_by_a_plain_pi(options):
    env = valve(**options)
    run = nc.simulate(env, nc.tune_pid(env))
    assert run.metrics()["rmse"] < rmse(env, nc.PID(0.3, 0.03))
    assert np.abs(run.error[-20:]).max() < 0.15


def test_a_gentler_pid_keeps_the_sensitivity_bound():
    pid = nc.tune_pid(valve(play=0, step=0), peak_sensitivity=1.2)
    sensitivity = ct.feedback(1, pid.to_tf() * ct.tf(0.1, [1, -0.95], 1))
    assert np.abs(sensitivity(np.exp(1j * np.geomspace(1e-3, np.pi, 500)))).max() < 1.21


def rate_limited_integrator():
    def update(t, x, u, params):
        return [x[0] + 0.1 * x[1], x[1] + min(max(u[0] - x[1], -0.005), 0.005)]

    system = ct.nlsys(update, lambda t, x, u, params: x[0], inputs=1, outputs=1, states=2, dt=1)
    return nc.make_env(system, (-2, 2), (-3, 3), 1, steps=600)


def test_a_crossover_that_fails_is_refused_and_not_altered():
    env = rate_limited_integrator()
    with pytest.raises(nc.NotApplicableError, match=r"keeps oscillating .* lower crossover"):
        nc.tune_pid(env, "PI", crossover=0.2, phase_margin=40)
    assert np.abs(nc.simulate(env, nc.tune_pid(env)).error[-50:]).max() < 0.05


@pytest.mark.parametrize("name", ADAPTIVE)
def test_adaptive_laws_are_slowed_for_a_right_half_plane_zero(name):
    plant = ct.combine_tf([[1 / (s + 1), 2 / (s + 3)], [1 / (s + 1), 1 / (s + 1)]])  # its zero is at s = 1
    env = nc.make_env(plant, (-5, 5), (-2, 2), [0.5, 0.3], dt=0.1)
    run = nc.simulate(env, nc.make_controller(name, env))
    assert np.abs(run.error[-1]).max() < 0.02
    assert run.metrics()["time_saturated"] == 0
    with pytest.raises(nc.NotApplicableError, match=r"input's limit|oscillating"):
        nc.make_controller(name, env, lag=0)
    assert nc.make_controller(name, env, gain=1, lag=0).lag == 0


@pytest.mark.parametrize("name", ADAPTIVE)
def test_adaptive_laws_beat_no_control_on_the_pendulum_or_are_refused(name):
    env = gym.make("nncontrol/Pendulum-v0")
    assert rmse(env, nc.make_controller(name, env)) < 0.6 * rmse(env, nc.PID())
    with pytest.raises(nc.NotApplicableError, match="on the model"):
        nc.make_controller(name, env, gain_sign=-1)


def test_a_student_that_fails_is_refused():
    env = nc.make_env(1 / (s - 1), (-5, 5), (-2, 2), 1, dt=0.05, steps=300)
    with pytest.raises(nc.NotApplicableError, match="predictive-grnn diverges"):
        nc.teach_grnn(env, nc.tune_pid(env), samples=2)


def test_lqr_raises_its_effort_until_a_rate_limit_allows_it():
    env = rate_limited_integrator()
    run = nc.simulate(env, nc.make_controller("lqr", env), observer=nc.make_observer("ekf", env))
    assert np.abs(run.error[-50:]).max() < 0.05
    with pytest.raises(nc.NotApplicableError, match="on the model"):
        nc.make_controller("lqr", env, effort=0.1)


@pytest.mark.parametrize(
    ("plant", "options"),
    [
        (1 / (s + 1), {"reference": 1.9}),
        (1 / (s - 1), {"reference": 1.9}),
        (1 / (s + 1), {"reference": 0}),
        (5 / (s - 1), {"reference": 0, "x0": 0.01}),
        (5 / (s + 1) ** 3, {"reference": nc.SineWave(1, 0.3)}),
        (5 * (1 - 2 * s) / (s + 1) ** 2, {"reference": 1, "steps": 10}),
        (1 / (5000 * s + 1), {"reference": 0.5, "steps": 100}),
    ],
    ids=["out of reach", "unstable and out of reach", "at rest", "unstable", "too quick", "too short", "slow"],
)
def test_a_task_that_nothing_could_do_is_not_blamed_on_the_design(plant, options):
    env = nc.make_env(plant, (-1, 1), (-2, 2), dt=0.1, **options)
    for name in ("pid", "lqr"):
        assert nc.make_controller(name, env).name == name


@pytest.mark.parametrize(
    ("pid", "fault"), [(nc.PID(-0.5), "further than it began"), (nc.PID(0, -1), "limit"), (nc.PID(0, 3), "oscillating")]
)
def test_the_reason_names_the_fault(pid, fault):
    with pytest.raises(nc.NotApplicableError, match=fault):
        signed_off(nc.make_env(1 / (s + 1) ** 3, (-5, 5), (-2, 2), 1, dt=0.1), pid)


def quick_lag(**options):
    return nc.make_env(1 / (s + 1), (-20, 20), (-2, 2), 1, dt=0.05, steps=400, **options)


@pytest.mark.parametrize("name", ["pid", "predictive-grnn", *ADAPTIVE, "lqr"])
def test_a_design_is_made_gentler_for_the_stated_uncertainty(name):
    doubted, late = quick_lag(uncertainty=nc.Scenario(gain=(1, 2), delay=(0, 5))), nc.Scenario(gain=2, delay=5, onset=0)
    observer = "kalman" if name == "lqr" else None
    bold, gentle = (nc.make_controller(name, env) for env in (quick_lag(uncertainty=nc.Scenario()), doubted))
    swings = [np.ptp(nc.simulate(doubted, each, 0, late, observer=observer).input[-60:]) for each in (bold, gentle)]
    assert swings[0] > 4 > swings[1]
    assert nc.assess(doubted, gentle).passed


def test_a_refusal_names_the_case_and_given_settings_are_spared_an_assumed_doubt():
    def env(**options):  # one more sample of dead time leaves no PID that holds it
        return nc.make_env(ct.tf(1, [1, -2.2], 1), (-20, 20), (-2, 2), 0.1, steps=200, **options)

    with pytest.raises(nc.NotApplicableError, match=r"with .*1 more sample of delay.*pid diverges.* usual doubt"):
        nc.tune_pid(env())
    assert nc.simulate(env(), nc.tune_pid(env(uncertainty=nc.Scenario()))).status == "ok"
    assert nc.simulate(env(), nc.tune_pid(env(), "PI")).status == "ok"
    with pytest.raises(nc.NotApplicableError, match="stated uncertainty"):
        nc.tune_pid(env(uncertainty=nc.Scenario(delay=(0, 1))), "PI")


@pytest.mark.parametrize(
    ("options", "excuse"),
    [
        ({"limits": {"y[0]": (None, 0.9)}}, "the set point itself breaks it"),
        ({"limits": {"y[0]": (None, 1.5)}, "x0": 1.8}, "it starts beyond the limit"),
    ],
)
def test_a_limit_that_nothing_could_keep_fails_the_assessment_but_not_the_design(options, excuse):
    env = quick_lag(**options)
    found = nc.assess(env, nc.tune_pid(env))
    assert not found.passed and f"({excuse})" in found.verdict()


def test_a_case_in_which_the_set_point_is_out_of_reach_is_not_blamed_on_the_design():
    env = nc.make_env(1 / (s - 1), (-1, 1), (-2, 2), 0.6, dt=0.02, uncertainty=nc.Scenario(gain=(0.55, 1)))
    assert "(no input in range can hold the set point)" in nc.assess(env, nc.tune_pid(env)).verdict()


def test_a_design_on_another_model_keeps_what_is_stated_of_the_plant():
    doubt = nc.Scenario(parameters={"mass": (0.9, 1.1)}, delay=(0, 1))
    env = gym.make("nncontrol/Pendulum-v0", steps=200, uncertainty=doubt)
    assert not nc.simulate(env, nc.make_controller("mpc", env, model=nc.operating_points(env)[0].system)).diverged


def test_a_passed_search_is_not_repeated_until_the_loop_changes(monkeypatch):
    lag = {"share": 0.1}
    system = ct.nlsys(lambda t, x, u, p: x + lag["share"] * (u - x), inputs=1, states=1, dt=1)
    env, pid = nc.make_env(system, (-5, 5), (-2, 2), 1, steps=200), nc.PID(2, 0.2)
    monkeypatch.setattr(worst_case, "_passed", {})
    loops = [loop_to_check(env, pid) for _ in range(2)]
    first, again = (worst_case.CaseSearch(loop, uncertainty_of(env)).go_briefly() for loop in loops)
    assert len(loops[1].times) < len(loops[0].times) / 5
    assert first.go(5).tried.keys() == again.go(5).tried.keys() and first.words() == again.words()
    np.testing.assert_array_equal(first.outcome.run.output, again.outcome.run.output)
    lag["share"] = 0.9
    assert worst_case.CaseSearch(loop_to_check(env, pid), uncertainty_of(env)).go_briefly().outcome.is_to_blame
