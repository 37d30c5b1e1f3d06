"""Learn a motor's friction from noisy measurements, and draw how each search found its bandwidth."""

import matplotlib.pyplot as plt
import numpy as np

import nncontrol as nc


def friction(speed):
    """Stribeck's curve: torque in N·m against speed in rad/s."""
    return 0.3 + 0.25 * np.exp(-((speed / 6) ** 2)) + 0.008 * speed


rng = np.random.default_rng(0)
speed = rng.uniform(0, 40, (300, 1))
torque = friction(speed[:, 0]) + rng.normal(0, 0.01 + 0.0005 * speed[:, 0])
grid = np.linspace(0, 46, 300)[:, None]

figure, (fits, searches) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
fits.plot(speed, torque, ".", color="0.7", label="measured")
fits.plot(grid, friction(grid), "k--", label="true")
for name, model in {"plain": nc.GRNN(), "local-linear": nc.GRNN(local_linear=True)}.items():
    mean, std = model.fit(speed, torque).predict(grid, return_std=True)
    fits.plot(grid, mean, label=name)
    error = np.sqrt(np.mean((mean - friction(grid[:, 0])) ** 2))
    print(f"{name}: σ = {model.sigma_[0]:.2f} rad/s, RMSE = {error:.4f} N·m")
fits.fill_between(grid[:, 0], mean - 2 * std, mean + 2 * std, color="C1", alpha=0.2, label="±2 deviations")
fits.set(xlabel="speed, rad/s", ylabel="friction, N·m")
fits.legend()

for name, search in {"differential evolution": "de", "genetic algorithm": "ga"}.items():
    searches.plot(nc.GRNN(search=search).fit(speed, torque).history_["sigma"], ".-", label=name)
searches.set(xlabel="generation", ylabel="best σ, rad/s", xticks=range(0, 21, 5))
searches.legend()
plt.show()
