"""The process plants, against their equations written out again and against published operating points."""

import control as ct
import gymnasium as gym
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import nncontrol as nc


def plant(name, **parameters):
    return gym.make(f"nncontrol/{name}-v0", **parameters).unwrapped.plant


def drive(plant, inputs):
    state, params = plant.initial_state(), plant.params()
    for u in inputs:
        plant.advance(params, state, np.atleast_1d(np.array(u, float)), np.zeros(len(plant.disturbance_names)))
    return state


def test_narendra_plants_by_hand():
    assert drive(plant("CubicInput"), [1, 2]) == pytest.approx([1 / 2 + 8])
    assert drive(plant("NarendraSecondOrder"), [1, 2, 0]) == pytest.approx([2 * 1 * 4.5 / 6, 2])


def motor(x, u):
    return (0.0603 * x[1] - 1e-4 * x[0] - 0.1 * np.tanh(x[0] / 5)) / 1.34e-4, (
        u - 1.16 * x[1] - 0.0603 * x[0]
    ) / 0.33e-3


def pendulum(x, u):
    return x[1], -15 * np.sin(x[0]) - 1.5 * x[1] + 3 * u


def heater(x, u):
    return (0.012 * (23 - x) + 0.9 * 5.67e-8 * 12e-4 * (296.15**4 - (x + 273.15) ** 4) + 0.01 * u) / 2


def reactor(x, u):
    rate = 7.2e10 * np.exp(-8750 / x[0]) * x[1]
    return (350 - x[0] + 5e4 / 239 * rate + 500 / 239 * (u - x[0])) / 60, (1 - x[1] - rate) / 60


def tanks(x, u):
    q = np.array([0.071, 0.057, 0.071, 0.057]) * np.sqrt(2 * 981 * x)
    a, b = 3.33 * u[0], 3.35 * u[1]
    return (np.array([q[2] + 0.7 * a, q[3] + 0.6 * b, 0.4 * b, 0.3 * a]) - q) / [28, 32, 28, 32]


@pytest.mark.parametrize(
    ("name", "slope", "u"),
    [
        ("DCMotor", motor, 12),
        ("Pendulum", pendulum, 4),
        ("Heater", heater, 80),
        ("StirredTank", reactor, 295),
        ("StirredTank", reactor, 330),  # it ignites
        ("QuadrupleTank", tanks, [5, 1]),
    ],
)
def test_against_an_implicit_solver(name, slope, u):
    ours = plant(name)
    span = (0, 40 * ours.interface.dt)
    exact = solve_ivp(lambda t, x: slope(x, u), span, ours.initial_state(), method="LSODA", rtol=1e-10, atol=1e-12)
    assert drive(ours, [u] * 40) == pytest.approx(exact.y[:, -1], rel=1e-4)


def test_the_reactor_starts_at_its_published_rest():
    assert drive(plant("StirredTank"), [300] * 100) == pytest.approx([324.475443, 0.877253], rel=1e-6)


@pytest.mark.parametrize(("name", "outside"), [("QuadrupleTank", 0), ("QuadrupleTankNMP", 1)])
def test_the_split_moves_a_zero_across(name, outside):
    point = nc.operating_points(gym.make(f"nncontrol/{name}-v0", reference=[12.5, 13.0]))[0]
    zeros = ct.zeros(point.system)
    assert len(zeros) == 2
    assert np.sum(np.abs(zeros) > 1) == outside


def test_the_heater_waits_out_its_dead_time():
    run = nc.simulate(gym.make("nncontrol/Heater-v0", steps=20), nc.PID(kp=100))
    assert np.flatnonzero(run.output[:, 0] > 23)[0] == 6
    with pytest.raises(nc.NNControlError, match="multiple of 2"):
        plant("Heater", dead_time=3)
