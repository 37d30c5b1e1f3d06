"""The README's example. It writes the README's plot to comparison.png."""

import gymnasium as gym

import nncontrol as nc

env = gym.make("nncontrol/Pendulum-v0")
controllers = {
    "pid": nc.tune_pid(env),  # tuned on the true model
    "grnn-mpc": nc.make_controller("grnn-mpc", env, gain_sign=1),  # learns as it goes
}
study = nc.compare(env, controllers, scenarios=["random-steps"], seeds=2)
print(study)
study.plot().savefig("comparison.png")
