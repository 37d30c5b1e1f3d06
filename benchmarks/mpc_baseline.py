"""The strongest PID for grnn_mpc.py: its gains and a reference lead are optimised on the very run it is scored on."""

import dataclasses

import numpy as np
from scipy.optimize import differential_evolution, minimize

import nncontrol as nc
from nncontrol.plants.episode import draw_episode
from nncontrol.simulation.simulate import run_episode

LONGEST_LEAD = 100


def random_steps(env, noisy):
    noise = 0.005 * env.interface.measurements.half_span if noisy else 0.0
    return nc.Scenario("random steps", noise=noise, random_steps=20)


def score(run):
    """The RMSE over the second half, as a share of half the output range."""
    if run.diverged:
        return np.inf
    error = run.error[len(run.error) // 2 :] / run.interface.outputs.half_span
    return float(np.sqrt(np.mean(error**2)))


def best_pid_score(env, tuned, scenario, seed):
    """Search each loop's kp, ki, kd, filter, set-point weight and outer gain, from the ``tuned`` PID."""
    interface = env.interface
    p, dt = len(interface.outputs), interface.dt
    episode = draw_episode(env.plant, env.task, scenario, np.random.default_rng(seed), LONGEST_LEAD)
    kp, ki, kd, tf = tuned.matrices(len(interface.inputs), p)
    shape = np.where(kp.any(axis=0), kp, ki * dt)
    slope = np.where(kd.any(axis=0), kd, shape * dt)

    def cost(x):
        a, b, c, lag, weight, outer = x[1:].reshape(6, p)
        # sinh spans decades of either sign, and zero.
        pid = nc.PID(
            shape * np.sinh(a) / 10, ki * 10**b, slope * np.sinh(c) / 10, dt * np.expm1(lag), weight,
            None if tuned.outer_gain is None else tuned.outer_gain * 10**outer,
        )  # fmt: skip
        led = dataclasses.replace(episode, reference=episode.reference[round(np.expm1(x[0])) :])
        run = dataclasses.replace(run_episode(led, pid), reference=episode.reference[: episode.steps])
        return np.log(min(score(run), 1e3) + 1e-12)

    bounds = [(-4, 7), (-3, 2), (-4, 7), (0, 4), (0, 1.5), (-0.7, 0.7)]
    bounds = np.array([(0, np.log1p(LONGEST_LEAD)), *np.repeat(bounds, p, axis=0)])
    start = np.r_[
        np.log(2 + env.plant.delay), 3 * kp.any(axis=0), np.zeros(p), 3 * kd.any(axis=0), np.log1p(tf / dt),
        np.ones(p), np.zeros(p),
    ]  # fmt: skip
    rng = np.random.default_rng(0)
    population = start + np.ptp(bounds, axis=1) * rng.normal(0, 0.15, (40, len(start)))
    population[0] = start
    found = differential_evolution(
        cost, bounds, init=population.clip(*bounds.T), maxiter=60 * p, tol=0, atol=1e-3, recombination=0.9,
        polish=False, rng=rng,
    )  # fmt: skip
    # The lead is a whole number, and the gains that suit one lead do not suit the next.
    lead = round(np.expm1(found.x[0]))
    best = found.fun
    for other in {max(lead - 1, 0), lead, lead + 1}:
        polished = minimize(
            lambda x, other=other: cost(np.r_[np.log1p(other), x]), found.x[1:], method="Nelder-Mead",
            bounds=bounds[1:], options={"maxfev": 400 * p, "adaptive": True},
        )  # fmt: skip
        best = min(best, polished.fun)
    return float(np.exp(best))
