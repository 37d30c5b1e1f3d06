"""Checks for lab 3: identifying a plant from a log."""

from typing import Any

import numpy as np
from scipy.signal import lfilter, lfiltic

from checks.marking import Mistake, call, close, exercise, expect, high_or_low, numbers, require, rms

A, B, C, DELAY = 0.9, 0.3, 2.0, 3
U = np.random.default_rng(0).uniform(0, 10, 80)


def _response(delay: int, start: Any) -> Any:
    """The test model's output, after the rows ``start``."""
    drive = B * np.roll(U, delay + 1)[len(start) :] + C
    return np.r_[start, lfilter([1], [1, -A], drive, zi=lfiltic([1], [1, -A], start[-1:]))[0]]


@exercise(1)
def step_test(run: Any, gain: Any, time_constant: Any, dead_time: Any) -> str:
    gain, time_constant, dead_time = numbers((gain, time_constant, dead_time), "The three values", (3,))
    power, temperature, dt = run.input[:, 0], run.output[:, 0], run.interface.dt
    rise, size, stepped = temperature - temperature[0], np.ptp(power), run.time[power.argmax()]
    moved = run.time[np.argmax(rise > 1e-9)] - dt

    def time_to(share: float) -> float:
        return run.time[np.argmax(rise >= share * rise[-1])]

    right = rise[-1] / size
    mistakes = {
        "The gain uses the final temperature. Use the rise above where it started.": temperature[-1] / size,
        "That is the rise in °C. Divide it by the size of the step.": rise[-1],
        "The gain is in °C for each percent of power, so do not turn the step into a fraction.": 100 * right,
        "The gain is upside down: it is output over input.": 1 / right,
    }
    expect(gain, right, mistakes, f"The gain is {high_or_low(gain, right)}. Average the end of the record.", 0.05)
    right = time_to(0.632) - moved
    mistakes = {
        "The time constant is counted from t = 0. Count from when the temperature starts to move.": right + moved,
        "The time constant is in samples. Give seconds.": right / dt,
        "That is about the settling time. The time constant ends at 63% of the rise.": time_to(0.95) - moved,
    }
    hint = f"The gain is right, but the time constant is {high_or_low(time_constant, right)}. Find 63% of the rise."
    expect(time_constant, right, mistakes, hint, 0.1)
    require(abs(dead_time - moved) > 10, "The dead time is counted from t = 0. Count from the step.")
    require(
        abs(dead_time - (moved - stepped)) <= 4,
        f"Only the dead time is off: it is {high_or_low(dead_time, moved - stepped)}. Use the close-up, in seconds.",
    )
    return "All three match the heater's response without noise."


@exercise(2)
def experiment(record: Any, power: Any) -> str:
    power = numbers(power, "my_power", (1200,))
    require(power.min() >= 0 and power.max() <= 100, "The heater takes 0 to 100%, and would clip this input.")
    levels = np.count_nonzero(np.histogram(power, 10, (0, 100))[0] >= 10)
    require(np.ptp(power) >= 60, f"The power spans only {np.ptp(power):.0f}%. A model knows only where it has been.")
    require(levels >= 5, f"The power dwells at only {levels} levels. A line fits any two: use five or more.")
    span = np.ptp(record(power).output[300:])  # after the first warming, which any input gives
    reach = np.ptp(record(np.full(600, 100.0)).output)
    require(
        span > 0.5 * reach,
        f"After warming up, the temperature spans only {span:.0f} of a possible {reach:.0f} °C. "
        "The heater averages out quick changes: hold each level for longer, or move further.",
    )
    jumps = np.count_nonzero(np.diff((np.abs(power[5:] - power[:-5]) > 10).astype(int)) == 1)
    require(jumps >= 8, f"The power makes only {jumps} quick changes. Dead time shows only in those: make 8 or more.")
    return f"{levels} levels, {jumps} quick changes and {span:.0f} °C covered."


@exercise(3)
def arx(fit_arx: Any) -> str:
    y = _response(DELAY, np.full(DELAY + 2, 20.0))
    u, y = U[DELAY + 1 :], y[DELAY + 1 :]
    answer = call(fit_arx, u, y, DELAY, shape=(3,))

    def fitted(delay: int) -> Any:
        k = np.arange(delay, len(y) - 1)
        return np.linalg.pinv(np.c_[y[k], u[k - delay], k**0]) @ y[k + 1]

    right = np.array([A, B, C])
    if not close(answer, right):
        require(not close(np.sort(answer), np.sort(right)), "The values are right, but return them as a, b, c.")
        require(not close(answer[0], 1), "You found a = 1: the target is y(k) itself. It should be y(k+1).")
        require(answer[2] != 0, "The constant c is missing. Give the regressors a column of ones.")
        require(not close(answer, fitted(0), 0.05), "The dead time is not used. Row k needs u(k − d).")
        require(
            abs(answer[1]) > 0.5 * B,
            "On exact data b comes out near zero, so u is shifted by the wrong count. y(k+1) goes with u(k − d).",
        )
        raise Mistake("On exact data the parameters are a little off. Use only rows for which u(k − d) exists.")
    return "You recover the parameters of a test system exactly."


@exercise(4)
def free_run(function: Any) -> str:
    measured = 30 + np.random.default_rng(1).normal(size=len(U))
    answer, start = call(function, (A, B, C), DELAY, U, measured, shape=U.shape), measured[: DELAY + 1]
    require(close(answer[: DELAY + 1], start), "The first d + 1 values should be the measured ones.")
    one_step = np.r_[start, A * measured[DELAY:-1] + B * U[: -DELAY - 1] + C]
    mistakes = {
        "This is the one-step prediction: it reads the measured y(k). Feed back the model's own output.": one_step,
        "The input acts one sample early. ŷ(k+1) takes u(k − d).": _response(DELAY - 1, start),
        "The input acts one sample late. ŷ(k+1) takes u(k − d).": _response(DELAY + 1, start),
        "The dead time is not used.": _response(0, start),
    }
    expect(answer, _response(DELAY, start), mistakes, "The run is off. Are all three terms there, c included?")
    return "Your model runs on its own output."


@exercise(5)
def fit(function: Any) -> str:
    y = 40 + U
    model = y + np.sin(np.arange(len(y))) + 0.5
    answer, ratio = call(function, y, model), rms(y - model) / y.std()
    mistakes = {
        "That is a fraction. Give percent.": 1 - ratio,
        "That is R², which squares both norms and looks better than it is.": 100 * (1 - ratio**2),
        "Subtract the mean in the denominator, or the score depends on where 0 °C lies.": 100
        * (1 - rms(y - model) / rms(y)),
        "That is the misfit. A perfect model should score 100.": 100 * ratio,
        "A standard deviation forgives a constant error. Use the norm.": 100 * (1 - np.std(y - model) / y.std()),
    }
    expect(answer, 100 * (1 - ratio), mistakes, "The score is off. The mean of y should score 0, and y itself 100.")
    return "A perfect model scores 100, and the mean scores 0."


@exercise(6)
def simc(function: Any) -> str:
    dt = 0.5
    for gain, lag, delay in ((3.0, 60.0, 4), (0.5, 5.0, 6)):
        # Sampling a known continuous plant runs the student's conversion backwards.
        a, dead_time = np.exp(-dt / lag), delay * dt
        kp, ki = call(function, a, gain * (1 - a), delay, dt, shape=(2,))
        right = lag / (2 * gain * dead_time)
        mistakes = {
            "kp treats b as the steady gain. Set y(k+1) = y(k) to find that.": right / (1 - a),
            "kp is off by the sample time: τ is in samples, and should be in seconds.": right / dt,
            "kp is off by the sample time: θ is in samples, and should be in seconds.": right * dt,
        }
        expect(kp, right, mistakes, f"kp is {high_or_low(kp, right)} on a test plant. Check K, τ and θ in turn.", 0.06)
        reset = min(lag, 8 * dead_time)
        mistakes = {
            "kp is right, but you returned Ti. The controller takes ki = kp / Ti.": reset,
            "kp is right, but Ti should be the smaller of τ and 8θ.": right / max(lag, 8 * dead_time),
        }
        expect(ki, right / reset, mistakes, f"kp is right, but ki is {high_or_low(ki, right / reset)}.", 0.06)
    return "Those are the SIMC gains, on a slow plant and on one dominated by dead time."
