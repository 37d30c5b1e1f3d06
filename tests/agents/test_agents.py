import control as ct
import gymnasium as gym
import numpy as np
import pytest

import nncontrol as nc

ROUGH = nc.Scenario(noise=0.01, process_noise=0.001, random_steps=3, delay=1, gain=1.1, parameters={"a": (0.1, 0.3)})


def sine(**options):
    return gym.make("nncontrol/Sine-v0", **{"steps": 60, "scenario": "noise", **options})


def episode(env, act, seed=1):
    observation, info = env.reset(seed=seed)
    outputs, done = [], False
    while not done:
        outputs.append(info["output"])
        observation, _, terminated, truncated, info = env.step(act(observation))
        done = terminated or truncated
    return np.array(outputs)


def mixing_agent(observation):
    """Depends on every entry, so that any difference in what it sees shows."""
    return np.array([0.03 * np.sin(np.arange(observation.size) + 1) @ observation], dtype=np.float32)


class Recurrent:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        state = observation[2] + (0 if episode_start[0] else state)
        return np.array([0.05 * state]), state


@pytest.mark.parametrize("engine", ["python", "control"])
def test_an_agent_sees_what_it_saw_in_the_env(engine):
    env = sine(memory=5)
    np.testing.assert_array_equal(nc.simulate(env, mixing_agent, 1, engine=engine).output, episode(env, mixing_agent))


@pytest.mark.parametrize("engine", ["python", "control"])
def test_recurrent_state_is_carried(engine):
    errors = []

    def integrating(observation):
        errors.append(observation[2])
        return [0.05 * sum(errors)]

    run = nc.simulate(sine(), Recurrent(), 1, engine=engine)
    np.testing.assert_allclose(run.output, episode(sine(), integrating), atol=1e-6)


@pytest.mark.parametrize("controller", [nc.PID(0.01, 1, 1e-5), nc.AdaptiveEstimator(15), nc.AdaptiveGRNN(15)])
def test_a_controller_drives_a_plain_loop_episode_after_episode(controller):
    env, agent = sine(), nc.as_agent(controller, sine())
    for seed in (1, 2):
        np.testing.assert_allclose(episode(env, agent, seed), nc.simulate(env, controller, seed).output, atol=1e-5)


def test_residual_agent_is_the_same_in_the_wrapper_and_in_the_loop():
    env = nc.ResidualAction(sine(), nc.PID(0.01, 1))
    run = nc.simulate(sine(), env.controller(mixing_agent), 1)
    np.testing.assert_array_equal(run.output, episode(env, mixing_agent))
    np.testing.assert_allclose(episode(env, lambda _: [0]), nc.simulate(sine(), nc.PID(0.01, 1), 1).output, atol=1e-5)


def test_demonstrations_never_span_a_reset():
    data = nc.demonstrations(sine(), nc.PID(0.01, 1), episodes=2)
    assert np.flatnonzero(data["truncated"]).tolist() == [59, 119]
    follows = (data["next_observations"][:-1] == data["observations"][1:]).all(axis=1)
    assert np.flatnonzero(~follows).tolist() == [59]
    np.testing.assert_allclose(data["actions"][:60] / 2, nc.simulate(sine(), nc.PID(0.01, 1)).input, atol=1e-6)


def assert_same_steps(native, plain):
    def same(ours, theirs):
        *arrays, infos = ours
        for mine, other in zip(arrays, theirs, strict=False):
            np.testing.assert_array_equal(mine, other)
        assert infos.keys() == theirs[-1].keys()
        for key, value in infos.items():
            np.testing.assert_array_equal(value, theirs[-1][key])

    same(native.reset(seed=5), plain.reset(seed=5))
    native.action_space.seed(0)
    ended = 0
    for _ in range(40):
        actions = native.action_space.sample()
        result = native.step(actions)
        same(result, plain.step(actions))
        ended += (result[2] | result[3]).sum()
    assert ended >= 6


@pytest.mark.parametrize(
    ("plant", "scenario"),
    [("Sine", "nominal"), ("Nonaffine", ROUGH), ("HexacopterAttitude", "gusts"), ("Heater", "disturbance")],
)
def test_vector_env_equals_single_envs(plant, scenario):
    native, plain = (
        gym.make_vec(f"nncontrol/{plant}-v0", 3, vectorization_mode=mode, steps=15, scenario=scenario)
        for mode in (None, "sync")
    )
    assert isinstance(native, nc.ControlVectorEnv)
    assert_same_steps(native, plain)


def test_vector_env_of_a_python_plant_that_fails():
    def make():
        system = ct.nlsys(lambda t, x, u, p: 2 * x + u, lambda t, x, u, p: x, inputs=1, outputs=1, states=1, dt=1)
        return nc.make_env(system, (-1, 1), (-1, 1), 0, bound=20)

    assert_same_steps(nc.ControlVectorEnv(make(), 3), gym.vector.SyncVectorEnv([make] * 3))


def test_a_regulator_starts_afresh_although_its_episode_ends_where_the_next_begins():
    lag = ct.ss(0.5, 0.5, 1, 0, 1)
    env = nc.make_env(lag, (-4, 4), (0, 3), 1, x0=1, u0=1, steps=200, scenario=nc.Scenario(disturbance=1, onset=0.1))
    agent = nc.as_agent(nc.PID(0.2, 0.3), env)
    np.testing.assert_array_equal(episode(env, agent), episode(env, agent))
