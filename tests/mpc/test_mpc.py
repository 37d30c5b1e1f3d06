"""mpc in the loop."""

from dataclasses import replace

import control as ct
import gymnasium as gym
import numpy as np
import pytest
from scipy.linalg import solve_discrete_are
from scipy.optimize import lsq_linear

import nncontrol as nc
from nncontrol.controllers.mpc.tuning import solve_riccati

s = ct.tf("s")


def built_in(name, **options):
    return gym.make(f"nncontrol/{name}-v0", **options).unwrapped


def test_each_input_is_that_of_scipys_bounded_least_squares():
    N, penalty, delay = 10, 0.02, 2
    system = ct.ss([[0.9, 0.2], [-0.1, 1.0]], [[0.1], [0.3]], [[1, 0]], 0, 1)
    env = nc.make_env(
        system, (-0.5, 0.5), (-2, 2), nc.Steps([0, 20], [0.8, -0.6]), steps=40, delay=delay, preview="all"
    )
    run = nc.simulate(env, nc.MPC(env.plant, N, penalty, textbook=True))
    assert np.sum(np.abs(run.input) == 0.5) > 5

    def outputs(x, u):
        return ct.forced_response(system, U=np.r_[u, 0], X0=x).outputs.ravel()[delay + 1 :] / 2

    inputs, moves = np.r_[np.zeros(delay), run.input[:, 0]], penalty**0.5 * (np.eye(N) - np.eye(N, k=-1)) / 0.5
    effects = np.transpose([outputs(0, u) for u in np.eye(N, N + delay, k=delay)])
    for k, x in enumerate(run.state):
        waiting, r = inputs[k : k + delay], env.task.table(N + delay + 1)[k + delay + 1 :][:N, 0]
        wanted = np.r_[r / 2 - outputs(x, np.r_[waiting, np.zeros(N)]), moves[0] * waiting[-1]]
        best = lsq_linear(np.vstack([effects, moves]), wanted, (-0.5, 0.5), method="bvls")
        assert run.input[k, 0] == pytest.approx(best.x[0], abs=1e-6)


def test_with_the_terminal_cost_one_sample_of_plan_is_the_lqr():
    A, B, C = np.array([[1.1, 0.2], [0, 0.7]]), np.array([[0], [0.5]]), np.array([[1, -0.3]])
    env, penalty = nc.make_env(ct.ss(A, B, C, 0, 1), (-1, 1), (-1, 1), 0.2, steps=30), 100.0
    run = nc.simulate(env, nc.MPC(env.plant, 1, penalty))
    gain = ct.dlqr(np.block([[A, np.zeros((2, 1))], [C @ A, 1]]), np.vstack([B, C @ B]), np.diag([0, 0, 1]), penalty)[0]
    changes = np.column_stack([np.diff(run.state, axis=0, prepend=0), run.output - 0.2])
    assert np.diff(run.input, axis=0, prepend=0) == pytest.approx(-changes @ gain.T, abs=1e-5)


@pytest.mark.parametrize(
    ("system", "delay"),
    [
        (1 / (s - 1), 0.2),
        (1 / s / (s + 1), 0.5),
        ((1 - 2 * s) / (s + 1) ** 3, 0),
        (ct.combine_tf([[1 / (s + 1), 0.5 / (0.3 * s + 1)]]), [0.1, 0.6]),
    ],
    ids=["unstable", "integrating", "inverse response", "two inputs"],
)
def test_a_load_and_a_wrong_gain_leave_no_steady_error(system, delay):
    env = nc.make_env(system, (-3, 3), (-2, 2), 0.6, dt=0.1, delay=delay, steps=1200)
    run = nc.simulate(env, nc.make_controller("mpc", env), scenario=nc.Scenario(disturbance=0.3, gain=1.2, onset=0.2))
    assert np.abs(run.error[-100:]).max() < 1e-4


def test_it_finds_the_load_and_the_noise_and_shows_a_plan_that_comes_true():
    env = nc.make_env(1 / (s + 1) ** 2, (-2, 2), (-2, 2), 1.0, dt=0.1, delay=0.3, steps=800)
    mpc = nc.make_controller("mpc", env)
    calm = nc.simulate(env, mpc, internals=True)
    assert calm.internals["planned_input"][:, 0] == pytest.approx(calm.input)
    assert calm.internals["planned_output"][:-4, 0] == pytest.approx(calm.output[4:])

    run = nc.simulate(env, mpc, scenario=nc.Scenario(noise=0.02, disturbance=0.3), internals=True)
    assert run.internals["load"][[390, 450], 0] == pytest.approx([0, 0.3], abs=0.03)
    assert run.internals["noise"][-1] == pytest.approx(0.02, rel=0.2)


def test_it_swings_a_cart_about_within_the_poles_limit():
    env = built_in("CartPole", reference=nc.Steps([0, 5], [1.5, -1.5]), steps=550)
    run = nc.simulate(env, nc.make_controller("mpc", env))
    assert np.radians(11.5) < np.abs(run.sensors).max() <= np.radians(12)
    assert run.output[[245, -1], 0] == pytest.approx([1.5, -1.5], abs=0.01)


def test_its_input_does_not_chatter_while_it_rides_a_limit():
    env = built_in("CartPole", reference=nc.Steps([0, 1, 5.5], [0, 1.5, -1]), steps=500)
    moves = np.diff(nc.simulate(env, nc.make_controller("mpc", env)).input[:, 0])
    reversals = (moves[1:] * moves[:-1] < 0) & (np.minimum(np.abs(moves[1:]), np.abs(moves[:-1])) > 2)
    assert reversals.sum() < 8


def test_it_backs_away_from_a_limit_by_the_noise_and_no_further():
    env = nc.make_env(ct.tf(1, [2, 3, 1]), (-4, 4), (-2, 2), 1.5, dt=0.1, limits={"y[0]": (None, 1)})
    mpc = nc.make_controller("mpc", env)
    quiet, noisy = (nc.simulate(env, mpc, scenario=nc.Scenario(noise=size)) for size in (0, 0.02))
    assert 0.995 < quiet.output[-1, 0] <= 1
    assert noisy.output[300:].mean() == pytest.approx(1 - 3 * 0.02, abs=0.015)
    assert noisy.status == "ok"


def test_it_holds_the_reactor_where_that_is_unstable():
    env = built_in("StirredTank", reference=350, steps=300, rate_limit=3, uncertainty=nc.Scenario())
    run = nc.simulate(env, nc.make_controller("mpc", env), scenario="noise")
    assert run.output.max() < 353
    assert np.abs(run.error[100:]).max() < 1


def test_a_measured_disturbance_is_met_before_it_shows():
    system = ct.tf([[[1], [1]]], [[[1, 1], [2, 1]]], inputs=["u", "d"])
    errors = []
    for sensors in ({}, {"d": (-1, 1)}):
        task = {"disturbances": {"d": nc.Steps([0, 2], [0, 0.5])}, "sensors": sensors, "delay": {"u": 1, "d": 1.5}}
        env = nc.make_env(system, (-2, 2), (-1, 1), 0.0, dt=0.1, steps=100, **task)
        errors.append(np.abs(nc.simulate(env, nc.make_controller("mpc", env)).error).max())
    assert errors[1] < 0.01 * errors[0]


def test_a_run_that_starts_at_rest_elsewhere_has_no_bump():
    env = built_in("QuadrupleTank", reference=[15, 14], steps=50)
    run = nc.simulate(env, nc.MPC(env.plant), scenario=nc.Scenario(y0="reference"))
    assert np.ptp(run.input, axis=0).max() < 1e-4


def test_it_controls_on_a_fitted_model_and_is_saved_with_it(tmp_path):
    env = nc.make_env(2 / (s + 1), (-1, 1), (-2, 2), nc.Steps([0, 30], [1, -0.5]), dt=0.2, steps=300)
    u = np.random.default_rng(0).uniform(-1, 1, 200)
    y = ct.forced_response(ct.c2d(1.7 / (1.2 * s + 1), 0.2), U=u).outputs
    mpc = nc.make_controller("mpc", env, model=nc.BSRNN(lags=1).fit(u, y))
    run = nc.simulate(env, mpc)
    assert np.abs(run.error[[140, -1]]).max() < 2e-3
    nc.save(mpc, tmp_path / "mpc.nnc")
    assert nc.simulate(env, nc.load(tmp_path / "mpc.nnc")).input == pytest.approx(run.input)


def test_a_model_of_past_outputs_is_planned_on_for_the_whole_horizon():
    system, u = ct.c2d(1 / (s + 1) ** 3, 0.1), np.random.default_rng(0).uniform(-2, 2, 40).repeat(10)
    model = nc.BSRNN(lags=3).fit(u, ct.forced_response(system, U=u).outputs)
    env = nc.make_env(system, (-3, 3), (-2, 2), 1.0, steps=100)
    run = nc.simulate(env, nc.make_controller("mpc", env, model=model, horizon=30), internals=True)
    assert run.internals["planned_output"][0, -1] == pytest.approx(1, abs=0.1)


def test_it_keeps_the_loops_contract():
    env = built_in("Heater")
    mpc = nc.make_controller("mpc", env, model=ct.tf(0.6, [120, 1]))
    nc.check_controller(mpc, env, steps=15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": ct.tf(1, [1, -0.5], 0.5)}, "sample time"),
        ({"model": ct.tf([[[1], [1]]], [[[1, 1], [1, 1]]])}, "only those that are moved or measured"),
        ({"model": 1 / s**2}, "does not predict angle"),
        ({"model": "cart.nnc"}, "give a fitted model"),
        ({"move_penalty": 0}, "above 0"),
        ({"horizon": 0}, "horizon"),
    ],
)
def test_what_does_not_fit_is_refused(options, message):
    with pytest.raises(nc.NNControlError, match=message):
        nc.make_controller("mpc", built_in("CartPole"), **options)


def test_a_small_grnn_learns_to_swing_the_pendulum_as_mpc_does(tmp_path):
    env = built_in("Pendulum", reference=nc.Steps([0, 4, 8], [0.5, -1, 1]), steps=600)
    student = nc.make_controller("predictive-grnn", env, teacher="mpc")
    rivals = student, nc.make_controller("mpc", env)
    taught, teacher = (nc.simulate(env, controller, scenario="disturbance") for controller in rivals)
    assert taught.metrics()["rmse"] < 1.1 * teacher.metrics()["rmse"]
    assert abs(taught.error[-1, 0]) < 0.02 * 2 * env.interface.outputs.half_span[0]
    nc.save(student, tmp_path / "student.nnc")
    again = nc.simulate(env, nc.load(tmp_path / "student.nnc"), scenario="disturbance")
    assert again.input == pytest.approx(taught.input)


def test_a_calmer_mpc_teaches_where_copies_of_the_usual_one_oscillate():
    env = built_in("Heater")
    held = env.with_task(env.task.following(np.full((1500, 1), 45.0), 1500))
    run = nc.simulate(held, nc.teach_grnn(env, "mpc"))
    assert np.ptp(run.input[-300:]) < 1 and np.abs(run.error[-300:]).max() < 0.3


def test_a_dead_time_that_the_model_lacks_leaves_no_oscillation():
    env = nc.make_env(1 / (s + 1) ** 2, (-4, 4), (-2, 2), nc.Steps([0, 30], [1, -0.5]), dt=0.1, steps=600)
    run = nc.simulate(env, nc.make_controller("mpc", env), scenario=nc.Scenario(delay=2))
    assert np.abs(run.error[-100:]).max() < 0.005


def test_it_finds_the_gain_and_bridges_missing_measurements():
    env = nc.make_env(1 / (s + 1), (-4, 4), (-2, 2), nc.Steps([0, 5, 10], [1, -1, 1]), dt=0.1, steps=150)
    mpc = nc.make_controller("mpc", env)
    run = nc.simulate(env, mpc, scenario=nc.Scenario(gain=1.5, onset=0), internals=True)
    assert run.internals["gain"][-1] == pytest.approx(1.5, abs=0.02)

    live, y, pole = nc.online(mpc, env), 0.0, np.exp(-0.1)
    for k in range(60):
        y = pole * y + (1 - pole) * (live(1.0, np.nan if k % 3 == 1 else y)[0] + 0.3)
    assert y == pytest.approx(1, abs=0.01)


def test_it_fills_a_tank_whose_model_is_undefined_below_empty_and_shows_the_plan_that_it_chose():
    tank = ct.nlsys(lambda t, x, u, params: u - np.sqrt(x), None, inputs=1, outputs=1, states=1)
    env = nc.make_env(tank, (0, 2), (0, 3), 2.0, dt=0.2, steps=60)
    mpc = nc.make_controller("mpc", env)
    assert np.abs(nc.simulate(env, mpc, scenario="noise").error[-10:]).max() < 0.02
    run = nc.simulate(env, mpc, internals=True)
    planned = run.internals["planned_input"][3]
    replay = nc.Scenario(x0=run.state[3], disturbance=np.resize(planned, (61, 1)))
    outputs = nc.simulate(env, nc.PID(), scenario=replay).output[1 : len(planned) + 1]
    assert run.internals["planned_output"][3] == pytest.approx(outputs, abs=5e-3)  # it predicts by a cheaper rule


def test_a_cart_that_starts_beyond_its_track_comes_back():
    env = built_in("CartPole", reference=0.0, steps=400)
    run = nc.simulate(env, nc.MPC(env.plant), scenario=nc.Scenario(x0=[-2.5, 0.05, 0, 0]))
    assert abs(run.output[-1, 0]) < 0.01


@pytest.mark.parametrize("hidden", [0.5, 1.3])
def test_the_riccati_solution_is_scipys_even_with_a_motion_that_the_cost_does_not_see(hidden):
    rng = np.random.default_rng(0)
    A, B, Q = rng.normal(size=(4, 4)), rng.normal(size=(4, 2)), np.diag([1.0, 1, 1, 0])
    A[:, 3] = 0, 0, 0, hidden
    expected = solve_discrete_are(A, B, Q, 3 * np.eye(2))
    np.testing.assert_allclose(solve_riccati(A, B @ B.T / 3, Q), expected, atol=1e-5)


def test_it_backs_off_from_a_limit_that_a_load_would_carry_the_plant_past():
    env = built_in("Column", limits={"top": (-0.5, 1), "bottom": (-0.5, 0.5)}, steps=1400)
    mpc, case = nc.make_controller("mpc", env), nc.Scenario(gain=1.2, delay=1, speed=1.1, onset=0)
    backed_off, plain = (nc.simulate(env, law, scenario=case).output for law in (mpc, replace(mpc, back_off=0)))
    assert backed_off[:, 1].max() < 0.52 < 0.55 < plain[:, 1].max()
