import control as ct
import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nncontrol as nc

s = ct.tf("s")


def commands(pid, references, outputs, dt, limit=1e9):
    interface = nc.Interface(dt, nc.Channels.of("u", (-limit, limit)), nc.Channels.of("y", (-1, 1)))
    law, inputs = pid.start(interface), interface.inputs
    pairs = np.array(np.broadcast_arrays(references, outputs), dtype=float).T
    return [law.step(np.array([[r]]), np.array([y]), np.empty(0), inputs.low, inputs.high)[0] for r, y in pairs]


def test_integral_follows_the_sample_time():
    assert commands(nc.PID(ki=1), np.ones(1000), 0, 0.001)[-1] == pytest.approx(1)


def test_no_windup():
    u = commands(nc.PID(1, 1), [10] * 100 + [-0.5], 0, 0.1, limit=1)
    assert u[-2] == 1
    assert u[-1] < 0


def test_no_derivative_kick():
    assert commands(nc.PID(kd=1), [0, 5, 5], [0, 0, 0.1], 0.1) == pytest.approx([0, 0, -1])


@given(*[st.floats(0.1, 3)] * 3, st.floats(0, 0.5), st.floats(0, 1))
def test_law_is_its_transfer_function(kp, ki, kd, tf, b):
    pid, y = nc.PID(kp, ki, kd, tf, b), np.r_[0, np.sin(np.arange(30))]
    expected = ct.forced_response(pid.to_tf(0.1), inputs=-y).outputs
    np.testing.assert_allclose(commands(pid, 0, y, 0.1), expected, atol=1e-8)
    assert commands(pid, [1], 0, 0.1)[0] == pytest.approx(b * kp + 0.1 * ki)
    assert pid.to_tf()(2j) == pytest.approx(kp + ki / 2j + kd * 2j / (1 + tf * 2j))


def linear_env(plant, dt, **options):
    return nc.make_env(plant, (-20, 20), (-2, 2), 1, dt=dt, steps=3000, **options)


@pytest.mark.parametrize(
    ("plant", "dt", "delay"),
    [
        (1 / (s + 1) ** 3, 0.05, 0),
        (1 / s**2, 0.02, 0),
        (1 / (s - 1), 0.01, 0.1),
        (1 / (s**2 - 4), 0.01, 0),
        (-2 / (5 * s + 1) / (s + 1), 0.1, 0),
        (1 / (s + 1), 0.1, 5),
        ((1 - 2 * s) / (s + 1) ** 3, 0.1, 0),
        (1 / (s**2 + 0.1 * s + 1), 0.1, 2),
    ],
)
def test_tuned_loop_keeps_its_bound_by_python_control(plant, dt, delay):
    env = linear_env(plant, dt, delay=delay)
    pid = nc.tune_pid(env)
    loop = ct.ss(pid.to_tf()) * ct.c2d(ct.ss(plant), dt) * ct.ss(ct.tf([1, 0], 1, dt) ** -round(delay / dt))
    sensitivity = ct.feedback(1, loop)
    assert np.abs(sensitivity.poles()).max() < 1
    assert np.abs(sensitivity(np.exp(1j * np.geomspace(1e-3, np.pi, 500)))).max() < 1.63
    metrics = nc.simulate(env, pid).metrics()
    assert metrics["overshoot"] < 15
    assert np.isfinite(metrics["settling_time"])


def test_crossed_loops_are_paired():
    plant = ct.combine_tf([[0.1 / (s + 1), 2 / (s + 2)], [-1 / (s + 1) ** 2, 0.2 / (s + 3)]])
    env = nc.make_env(plant, (-5, 5), (-2, 2), [1, 0.5], dt=0.05)
    pid = nc.tune_pid(env)
    assert pid.ki[0, 1] < 0 < pid.ki[1, 0]
    assert np.abs(nc.simulate(env, pid).error[-1]).max() < 1e-6


def test_matlab_pidtune_example():
    pid = nc.tune_pid(linear_env(1 / (s + 1) ** 3, 0.001), kind="PI", crossover=0.5205, phase_margin=60)
    assert (pid.kp, pid.ki, pid.kd) == pytest.approx((1.137, 0.454, 0), abs=1e-3)


@pytest.mark.parametrize("options", [{"crossover": 1}, {"phase_margin": 45}, {"kind": "PD", "crossover": 1.5}])
def test_crossover_and_phase_margin_are_met(options):
    pid = nc.tune_pid(linear_env(1 / (s + 1) ** 3, 0.001), **options)
    _, phase_margin, _, crossover = ct.margin(pid.to_tf(0) / (s + 1) ** 3)
    assert phase_margin == pytest.approx(options.get("phase_margin", 60), abs=0.3)
    assert crossover == pytest.approx(options.get("crossover", crossover), rel=0.01)


@pytest.mark.parametrize(
    ("plant", "options", "message"),
    [
        (1 / s**3, {}, "no PID that stabilises"),
        (1 / (s**2 - 1), {"kind": "PI"}, "no PI that stabilises"),
        (
            1 / (s + 1) ** 3,
            {"kind": "PI", "crossover": 3},
            "no stable PI has a phase margin of 60° at 3 rad/s",
        ),
        (1 / (s + 1), {"crossover": 1e3}, "Nyquist"),
    ],
)
def test_impossible_requests_are_refused(plant, options, message):
    with pytest.raises(nc.NNControlError, match=message):
        nc.tune_pid(linear_env(plant, 0.02), **options)


def test_hexacopter_roll_step():
    env = gym.make("nncontrol/HexacopterAttitude-v0", reference=[np.radians(20), 0, 0], steps=300)
    metrics = nc.simulate(env, nc.tune_pid(env)).metrics(band=0.05)
    assert metrics["settling_time"] <= 1
    assert metrics["overshoot"] <= 15
