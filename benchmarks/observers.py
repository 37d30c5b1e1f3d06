"""The learned observer beside a linear Kalman filter and an EKF on the true model.

python benchmarks/observers.py
"""

import time
from dataclasses import replace

import gymnasium as gym
import numpy as np

import nncontrol as nc

SEEDS = range(10)
SETTLED = 20


def observers(env, scenario, **options):
    made = {name: nc.make_observer(name, env, scenario, **options) for name in ("kalman", "bsrnn", "ekf")}
    return {"open loop": replace(made["bsrnn"], correction=False), **made}


def rms(errors):
    return np.sqrt(np.mean(np.square([error[SETTLED:] for error in errors])))


def random_input(seed):
    rng = np.random.default_rng(1000 + seed)
    return lambda r, y: rng.uniform(-1.9, 1.9)


def estimation(process, measurement, dropout=0.0):
    """State RMSE on ARMA under a random input, from a first estimate of (−1, −1) when the state is (1, 1)."""
    env = gym.make("nncontrol/ARMA-v0", steps=500)
    scenario = nc.Scenario(noise=measurement, process_noise=process, dropout=dropout)
    errors = []
    for observer in observers(env, scenario, initial_state=-1).values():
        runs = [nc.simulate(env, random_input(seed), seed, scenario, observer=observer) for seed in SEEDS]
        errors.append(rms([(run.estimate - run.state)[:, 0] for run in runs]))
    return errors


def regulation():
    """RMSE of ARMA's hidden x1 from its reference under LQR."""
    env, scenario = gym.make("nncontrol/ARMA-v0"), nc.Scenario(noise=0.05, process_noise=0.1)
    lqr = nc.make_controller("lqr", env, track="x1")
    errors = []
    for observer in observers(env, scenario, initial_state=-1).values():
        runs = [nc.simulate(env, lqr, seed, scenario, observer=observer) for seed in SEEDS]
        errors.append(rms([run.state[:, :1] - run.reference for run in runs]))
    return errors


def hexacopter():
    """Under LQR with only the angles measured, to 0.01 rad: the errors of the rates, tracking, and µs a step."""
    env, scenario = gym.make("nncontrol/HexacopterAttitude-v0"), nc.Scenario(noise=0.01)
    lqr, rows = nc.make_controller("lqr", env), []
    for observer in observers(env, scenario, sensors=("roll", "pitch", "yaw")).values():
        nc.simulate(env, lqr, observer=observer)
        started = time.process_time()
        runs = [nc.simulate(env, lqr, seed, scenario, observer=observer) for seed in SEEDS]
        step = 1e6 * (time.process_time() - started) / sum(len(run.output) for run in runs)
        if any(run.diverged for run in runs):
            rows.append((np.inf, np.inf, step))
            continue
        rates = rms([(run.estimate - run.state)[:, :3] for run in runs])
        rows.append((rates, rms([run.error for run in runs]), step))
    return zip(*rows, strict=True)


if __name__ == "__main__":
    rates, angles, step = hexacopter()
    table = {
        "ARMA state RMSE, noise 0.1 / 0.05": estimation(0.1, 0.05),
        "ARMA state RMSE, noise 0.02 / 0.05": estimation(0.02, 0.05),
        "ARMA state RMSE, 0.1 / 0.05, 30% missing": estimation(0.1, 0.05, 0.3),
        "ARMA, LQR: RMSE of the hidden state": regulation(),
        "Hexacopter, LQR: RMSE of the rates' estimates, rad/s": rates,
        "Hexacopter, LQR: tracking RMSE, rad": angles,
        "Hexacopter, LQR: µs a step of the whole loop": step,
    }
    print("| | BSRNN, open loop | Linear Kalman | BSRNN | True-model EKF | BSRNN / EKF |\n" + "|---" * 6 + "|")
    for label, row in table.items():
        cells = " | ".join(f"{value:.3g}" if value < np.inf else "diverged" for value in row)
        print(f"| {label} | {cells} | {row[2] / row[3]:.2f} |")
