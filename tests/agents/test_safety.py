import pickle

import control as ct
import gymnasium as gym
import numpy as np
import pytest

import nncontrol as nc

TANKS = ct.ss(0.9 * np.eye(2), 0.2 * np.eye(2), np.eye(2), 0, 1, outputs=["a", "b"])


def tanks(**options):
    return nc.make_env(TANKS, (-1, 1), (-2, 2), [0, 0], **{"steps": 60, "limits": {"a": (None, 1)}} | options)


class Reckless:
    def __init__(self, hold):
        self.hold = hold

    def reset(self, interface):
        self.inputs, self.samples = interface.inputs, 0

    def act(self, r, y):
        if self.samples % self.hold == 0:
            self.u = np.random.uniform(self.inputs.low, self.inputs.high)
        self.samples += 1
        return self.u


@pytest.mark.parametrize("name", ["CartPole", "StirredTank"])
def test_random_inputs_keep_the_limits(name):
    env = gym.make(f"nncontrol/{name}-v0", steps=600, scenario="noise")
    entries = {f"{hold}": nc.SafetyFilter(Reckless(hold), env) for hold in (1, 25)} | {"bare": Reckless(25)}
    metrics = {"steps in": lambda run: getattr(run.controller, "stepped_in", 0)}
    found = nc.compare(env, entries, seeds=2, metrics=metrics, robustness=False, n_jobs=1).summary()
    assert found.worst_violation[:2].max() < 0.01 < found.worst_violation[2]
    assert 0 < found["steps in"][1] < 1


@pytest.mark.parametrize("model", [TANKS, tanks()], ids=["system", "env"])
def test_only_the_unsafe_input_changes_and_only_as_far_as_it_must(model):
    gentle = np.r_[np.tile([0.4, 0.4, -0.4, -0.4], 10), np.zeros(40)]  # the model proves itself on these
    wishes = iter(np.r_[gentle, np.ones(40)])
    run = nc.simulate(tanks(steps=120), nc.SafetyFilter(lambda r, y: [next(wishes), 0.7], model), internals=True)
    np.testing.assert_array_equal(run.input[:, 1], 0.7)
    # Alone, a = 2 (1 − 0.9ᵏ) would pass 1 at k = 7. Holding it there takes an input of 0.5.
    # The margin is still wide after the step, so the filter may step in from k = 4.
    np.testing.assert_array_equal(run.input[:84, 0], np.r_[gentle, np.ones(4)])
    assert 0.99 < run.output[-1, 0] <= run.output[:, 0].max() < 1.001
    assert run.input[-1, 0] == pytest.approx(0.5, abs=0.01)
    assert run.controller.stepped_in == run.internals["stepped_in"].mean() == np.sum(run.input[80:, 0] < 1) / 120


def test_the_reactor_does_not_ignite_where_its_cooling_is_weaker_and_later():
    env = gym.make("nncontrol/StirredTank-v0", steps=300)
    run = nc.simulate(env, nc.SafetyFilter(lambda r, y: 330, env), scenario=nc.Scenario(gain=0.8, delay=1, onset=0))
    assert 380 < run.output.max() < 400.6


def test_a_safe_controller_is_left_as_it_is():
    env = gym.make("nncontrol/StirredTank-v0", steps=700, scenario="noise")
    run = nc.simulate(env, nc.SafetyFilter(nc.PID(4, 0.1), env), engine="compiled")
    np.testing.assert_array_equal(run.command, nc.simulate(env, nc.PID(4, 0.1)).command)
    assert run.controller.stepped_in == 0


def test_it_brakes_in_time_through_a_dead_time_and_a_rate_limit():
    s = ct.tf("s")
    env = nc.make_env(
        1 / s**2, (-1, 1), (-50, 50), 0, dt=0.1, steps=400, delay=0.5, rate_limit=1, limits={"y[0]": (-40, 40)}
    )
    run = nc.simulate(env, nc.SafetyFilter(lambda r, y: 1.0, env))
    assert 36 < run.output.max() < 40.1


def test_the_controller_does_not_wind_up_against_the_filter():
    env = tanks(steps=200)
    env = env.with_task(env.task.tracking(nc.Steps([0, 150], [[1.8, 0], [0.5, 0]]), 200))
    run = nc.simulate(env, nc.SafetyFilter(nc.PID(0.5, 0.1), env))
    assert run.output[160, 0] < 0.8


def test_every_engine_and_a_live_loop_give_the_same_run():
    env = tanks(steps=15)
    guarded = nc.SafetyFilter(lambda r, y: [1, 0.2] - 0.1 * y, env)
    run = nc.simulate(env, guarded)
    np.testing.assert_allclose(nc.simulate(env, pickle.loads(pickle.dumps(nc.SafetyFilter(nc.PID(), env)))).input, 0)
    np.testing.assert_allclose(nc.simulate(env, guarded, engine="control").input, run.input, atol=1e-9)
    live = nc.online(guarded, env)
    np.testing.assert_allclose([live([0, 0], y) for y in run.measurement], run.input, atol=1e-9)


def test_the_wrapper_is_the_same_filter():
    env, action = tanks(scenario="noise"), np.array([1, -0.25], np.float32)
    run, wrapped = nc.simulate(env, nc.SafetyFilter(lambda seen: action, env), seed=3), nc.SafetyFilter(env)
    wrapped.reset(seed=3)
    infos = [wrapped.step(action)[-1] for _ in range(30)]
    wrapped = pickle.loads(pickle.dumps(wrapped))
    infos += [wrapped.step(action)[-1] for _ in range(30)]
    np.testing.assert_allclose([info["input"] for info in infos], run.input, atol=1e-9)
    assert np.mean([info["stepped_in"] for info in infos]) == run.controller.stepped_in
    np.testing.assert_allclose(nc.simulate(wrapped, lambda seen: action, seed=3).input, run.input, atol=1e-9)


@pytest.mark.parametrize("aid", [nc.SafetyFilter, lambda env: nc.ResidualAction(env, nc.PID(0.5, 0.1))])
def test_an_aid_on_the_native_vector_env_equals_gymnasiums(aid):
    env = tanks(steps=12, scenario=nc.Scenario(noise=0.01, y0=nc.Uniform(0, 0.9)))
    native = nc.ControlVectorEnv(aid(env), 2)
    usual = gym.vector.SyncVectorEnv([lambda: aid(pickle.loads(pickle.dumps(env)))] * 2)
    np.testing.assert_array_equal(native.reset(seed=0)[0], usual.reset(seed=0)[0])
    for actions in np.random.default_rng(0).uniform(0.5, 1, (30, 2, 2)):
        ours, theirs = native.step(actions), usual.step(actions)
        np.testing.assert_allclose(ours[0], theirs[0], atol=1e-7)
        np.testing.assert_array_equal(ours[-1].get("stepped_in"), theirs[-1].get("stepped_in"))


def test_a_vector_env_takes_the_filter_itself():
    envs = nc.SafetyFilter(nc.ControlVectorEnv(tanks(), 2))
    envs.reset(seed=0)
    infos = [envs.step(np.array([[1, 0], [0.3, 0]]))[-1] for _ in range(20)]
    assert max(info["cost"].max() for info in infos) < 1e-3
    assert infos[-1]["stepped_in"].tolist() == [True, False]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: nc.SafetyFilter(nc.PID()), "needs a model"),
        (lambda: nc.SafetyFilter("pid", tanks()), "made already"),
        (lambda: nc.SafetyFilter(tanks(limits=None)), "no limits"),
        (lambda: nc.simulate(nc.SafetyFilter(tanks()), nc.PID()), "changes actions"),
        (lambda: nc.simulate(tanks(), nc.SafetyFilter(lambda r, y: [np.nan, 0], tanks())), "NaN"),
    ],
)
def test_misuse_is_refused(call, cause):
    with pytest.raises(nc.NNControlError, match=cause):
        call()
