"""Feed back states that no sensor measures, through an observer learned from simulated runs."""

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np

import nncontrol as nc


def rms(error):
    return np.sqrt(np.mean(error[20:] ** 2))


# The ARMA plant shows only y = sin x(k) + 0.1 x(k−1). Here x itself must follow the reference.
env = gym.make("nncontrol/ARMA-v0", steps=300)
noisy = nc.Scenario(noise=0.05, process_noise=0.1, dropout=0.1)
lqr = nc.make_controller("lqr", env, track="x1")
for name in ("kalman", "ekf", "bsrnn"):
    run = nc.simulate(env, lqr, scenario=noisy, observer=nc.make_observer(name, env, noisy, initial_state=-1))
    x = run.state[:, 0]
    print(
        f"{name:>6}: estimation RMSE {rms(run.estimate[:, 0] - x):.3f}, regulation {rms(run.reference[:, 0] - x):.3f}"
    )
run.plot()

# The hexacopter without its gyros: the body rates come from angles that are 0.01 rad off.
env = gym.make("nncontrol/HexacopterAttitude-v0", steps=1000)
noisy = nc.Scenario(noise=0.01)
observer = nc.make_observer("bsrnn", env, noisy, sensors=("roll", "pitch", "yaw"))
run = nc.simulate(env, nc.make_controller("lqr", env), scenario=noisy, observer=observer)
print(f"hexacopter: rate RMSE {rms((run.estimate - run.state)[:, :3]):.3f} rad/s")
run.plot()
plt.show()
