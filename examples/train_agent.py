"""Train a Stable-Baselines3 agent on Sine, and compare it with the PID and the GRNN controllers.

Needs the [agents] extra. Run: python examples/train_agent.py [STEPS]
"""

import sys

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import nncontrol as nc

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 120_000
torch.set_num_threads(1)  # the network is too small to gain from more

# Train on random steps, so that the sine on which it is scored is new to it.
practice = nc.Scenario("practice", random_steps=250)
envs = make_vec_env(lambda: gym.make("nncontrol/Sine-v0", scenario=practice, steps=2000), n_envs=8, seed=0)
agent = PPO(
    "MlpPolicy",
    VecNormalize(envs),
    n_steps=128,
    batch_size=256,
    gamma=0.5,  # an action has done its work after one step
    learning_rate=lambda remaining: 1e-3 * remaining,
    policy_kwargs={"log_std_init": -2},
    seed=0,
    device="cpu",
).learn(steps)

controllers = {name: name for name in ("pid", "predictive-grnn", "adaptive-estimator", "adaptive-grnn")}
controllers |= {"ppo": agent, "do nothing": nc.PID()}
study = nc.compare(gym.make("nncontrol/Sine-v0"), controllers, ["nominal", "noise", "random-steps"], seeds=2)
print(study)
study.save_html("agent.html")

errors = study.summary().query("scenario == 'nominal'").set_index("controller").rmse
print(f"The agent's error is {errors['ppo'] / errors['do nothing']:.3f} of the do-nothing error.")
