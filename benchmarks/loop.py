"""The closed loop and the envs, each beside its peer in the same run: python benchmarks/loop.py"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import control as ct
import gymnasium as gym
import numpy as np

import nncontrol as nc

DT, KP, KI = 0.01, 0.01, 1.0


def best(work, repeats=5):
    """The shortest time of several, after a first call that may compile."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def interconnect_step(plant, steps=2000):
    """Seconds a step for a PI loop as a python-control user would write it."""
    pi = ct.nlsys(
        lambda t, x, u, p: x + KI * DT * (u[0] - u[1]),
        lambda t, x, u, p: np.clip(x + (KP + KI * DT) * (u[0] - u[1]), -0.5, 0.5),
        inputs=["r", "y"], outputs="u", states=1, dt=DT,
    )  # fmt: skip
    loop = ct.interconnect([plant, pi], inplist="r", outlist="y")
    t = np.arange(steps) * DT
    return best(lambda: ct.input_output_response(loop, t, 2 * np.sin(0.1 * np.pi * t)), 3) / steps


def our_step(env, controller):
    return best(lambda: nc.simulate(env, controller)) / env.task.steps


def env_step(env, steps=150):
    action = np.zeros(env.action_space.shape, np.float32) - 0.1

    def episode():
        for _ in range(steps):
            env.step(action)

    def timed():
        env.reset(seed=0)
        start = time.perf_counter()
        episode()
        return time.perf_counter() - start

    return min(timed() for _ in range(30)) / steps


def vector_step(name, count=1024):
    envs = gym.make_vec(name, count, vectorization_mode="vector_entry_point")
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(100)]
    return best(lambda: [envs.step(action) for action in actions], 8) / 100 / count


def command(*words):
    with tempfile.TemporaryDirectory() as folder:
        return best(lambda: subprocess.run(words, cwd=folder, check=True, capture_output=True), 3)


def main():
    names = {"inputs": "u", "outputs": "y"}
    sine = ct.nlsys(lambda t, x, u, p: 0.8 * np.sin(x) + 15 * u, lambda t, x, u, p: x, states=1, dt=DT, **names)
    linear = ct.c2d(ct.ss(ct.tf(10, [1, 3, 3, 1]), **names), DT)
    wave, pid = nc.SineWave(2, 0.05), nc.PID(KP, KI)
    built_in, peer = gym.make("nncontrol/Sine-v0", steps=100_000), interconnect_step(sine)

    def own(system, steps):
        return nc.make_env(system, (-0.5, 0.5), (-30, 30), wave, steps=steps)

    pendulum, cartpole = env_step(gym.make("Pendulum-v1").unwrapped), vector_step("CartPole-v1")
    rows = [
        ("PID on Sine", our_step(built_in, pid), "`interconnect`", peer),
        ("Adaptive GRNN on Sine", our_step(built_in, nc.AdaptiveGRNN(gain=15)), "`interconnect`", peer),
        (
            "PID on a linear plant",
            our_step(own(linear, 100_000), nc.PID(KP, 0.01)),
            "`interconnect`",
            interconnect_step(linear),
        ),
        ("PID on an `nlsys`", our_step(own(sine, 10_000), pid), "`interconnect`", peer),
    ]
    for name in ("Sine", "Nonaffine", "ARMA", "SecondOrderSine"):
        rows.append(
            (
                f"`env.step`, {name}",
                env_step(gym.make(f"nncontrol/{name}-v0")),
                "Pendulum-v1, unwrapped",
                pendulum,
            )
        )
    for name in ("Sine", "ARMA"):
        rows.append((f"1,024 envs, {name}", vector_step(f"nncontrol/{name}-v0"), "vectorised CartPole", cartpole))
    again = command(str(Path(sys.executable).with_name("nncontrol")), "compare", "Sine")
    rows.append(
        (
            "`nncontrol compare Sine`, second run",
            again,
            "`import control`",
            command(sys.executable, "-c", "import control"),
        )
    )

    def shown(seconds):
        return f"{seconds:.2f} s" if seconds > 0.1 else f"{seconds * 1e6:.3g} µs"

    print("| Work | Ours | Peer | Peer's time | Peer ÷ ours |\n|---|---|---|---|---|")
    for work, ours, name, theirs in rows:
        ratio = f"{theirs / ours:,.{0 if theirs > 10 * ours else 2}f}"
        print(f"| {work} | {shown(ours)} | {name} | {shown(theirs)} | {ratio} |")


if __name__ == "__main__":
    main()
