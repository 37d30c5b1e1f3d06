import gymnasium as gym
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

import nncontrol as nc
from nncontrol_envs.hexacopter import SPIN, HexacopterAttitude


def fly(plant, u, steps, thrust_loss=0.0, rates=(1.0, -2.0, 1.5)):
    state = plant.initial_state()
    state[:3] = rates
    w = np.r_[0, 0, 0, np.broadcast_to(thrust_loss, 6)]
    for _ in range(steps):
        plant.advance(plant.params(), state, np.array(u, dtype=float), w)
    return state


def attitude(state):
    return Rotation.from_quat(state[9:], scalar_first=True)


def test_momentum_is_conserved_without_air():
    plant = HexacopterAttitude(rotor_inertia=1e-4, substeps=16)

    def momentum(state):
        body = np.array([plant.inertia_x, plant.inertia_y, plant.inertia_z]) * state[:3]
        return attitude(state).apply(body + np.array([0, 0, plant.rotor_inertia * np.dot(SPIN, state[3:9])]))

    start, end = (fly(plant, [0.3, 0, 0.1], steps, thrust_loss=1) for steps in (0, 300))
    assert np.abs(end[:3] - start[:3]).max() > 0.1
    np.testing.assert_allclose(momentum(end), momentum(start), atol=1e-8)


def test_integrator_is_of_fourth_order():
    *coarse, exact = (fly(HexacopterAttitude(substeps=n), [0.3, -0.2, 0.05], 5)[:3] for n in (4, 8, 16, 256))
    errors = np.linalg.norm(np.subtract(coarse, exact), axis=1)
    np.testing.assert_allclose(np.log2(errors[:-1] / errors[1:]), 4, atol=0.2)


def test_hover_linearisation_is_a_double_integrator_behind_the_motor_lag():
    env = gym.make("nncontrol/HexacopterAttitude-v0", reference=0, lag_up=0.02, lag_down=0.02, rotor_inertia=0)
    (point,) = nc.operating_points(env)
    z = np.exp(1j * np.array([0.01, 0.1, 1]))
    for axis, inertia in enumerate([env.plant.inertia_x, env.plant.inertia_y, env.plant.inertia_z]):
        held = expm(0.01 * np.array([[0, 1, 0, 0], [0, 0, 1 / inertia, 0], [0, 0, -50, 50], [0, 0, 0, 0]]))
        expected = [np.linalg.solve(point_z * np.eye(3) - held[:3, :3], held[:3, 3])[0] for point_z in z]
        np.testing.assert_allclose(point.model.at(z)[:, axis, axis], expected, rtol=1e-3)


def test_angles_agree_with_scipy():
    plant, y = HexacopterAttitude(), np.empty(6)
    state = fly(plant, [0, 0, 0], 40)
    plant.measure(plant.params(), state, y)
    np.testing.assert_allclose(y[:3], attitude(state).as_euler("xyz"), atol=1e-12)


def test_a_weak_front_left_rotor_drops_that_corner():
    plant = HexacopterAttitude()
    lost = 0.3 * plant.mass * 9.81 / 6
    torque = lost * np.array([-plant.arm * 0.5, plant.arm * np.sqrt(3) / 2, plant.torque_ratio])
    rates = fly(plant, [0, 0, 0], 1, [0.3, 0, 0, 0, 0, 0], rates=0)[:3]
    assert rates == pytest.approx(0.01 * torque / [plant.inertia_x, plant.inertia_y, plant.inertia_z], rel=1e-2)


def test_rotors_saturate():
    speeds = fly(HexacopterAttitude(), [50, 0, 0], 60, rates=0)[3:9]
    assert (speeds.min(), speeds.max()) == pytest.approx((0, 838), abs=1e-3)
