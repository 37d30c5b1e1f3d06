"""Checks for lab 5: BSRNN observers."""

from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline

from checks.marking import call, close, exercise, expect, numbers, require

KNOTS = np.linspace(-1, 2, 7)
WEIGHTS = np.array([0.3, -1.0, 0.4, 2.3, 1.8, -0.4, 0.9])


@exercise(1)
def basis(hats: Any) -> str:
    x = np.array([-1.0, -0.8, 0.1, 0.5, 1.9])
    answer = call(hats, x, KNOTS, shape=(len(x), len(KNOTS)))
    require(answer.min() > -1e-9, "Some values are negative. A hat is zero beyond its neighbouring knots.")
    gaps = np.abs(x[:, None] - KNOTS)
    mistakes = {
        "Your hats are 1 wide on each side, whatever the knots. Divide by the spacing.": np.maximum(1 - gaps, 0),
        "Your hats are too narrow. Each should reach its neighbours' knots.": np.maximum(1 - 4 * gaps, 0),
    }
    hint = f"A hat is 1 at its knot and 0 at the next, so each row sums to 1. One of yours gives {answer[2].sum():.3g}."
    expect(answer, make_interp_spline(KNOTS, np.eye(len(KNOTS)), k=1)(x), mistakes, hint)
    return "At most two hats are active at a point, and they sum to one."


@exercise(2)
def slope(function: Any) -> str:
    x = np.array([-0.9, 0.1, 0.95, 1.7])
    answers = [call(function, each, KNOTS, WEIGHTS) for each in x]
    spline, spacing = make_interp_spline(KNOTS, WEIGHTS, k=1), KNOTS[1] - KNOTS[0]
    right = spline(x, 1)
    require(
        not close(answers[1:3], spline(x[1:3] + spacing, 1)) and not close(answers[1:3], spline(x[1:3] - spacing, 1)),
        "That is the slope of the neighbouring interval. Check your index: knots[j] ≤ x < knots[j + 1].",
    )
    mistakes = {
        "That is the rise over one interval. Divide by the interval's width.": right * spacing,
        "The sign is wrong: take the right weight minus the left.": -right,
        "That is the spline's value, not its slope.": spline(x),
    }
    expect(answers, right, mistakes, "The slope is off. Only the weights on either side of x matter.")
    return "That is the spline's derivative."


@exercise(3)
def prediction(predicted_variance: Any) -> str:
    variance, slope, noise = 0.09, -0.7, 0.2
    answer = call(predicted_variance, variance, slope, noise)
    # Four equally likely cases have the same variance as the Gaussians do.
    carried = np.var(slope * np.sqrt(variance) * np.array([-1, 1]))
    right = np.var(np.add.outer(slope * np.sqrt(variance) * np.array([-1, 1]), [-noise, noise]))
    mistakes = {
        "The slope is not squared. It scales the error, so its square scales the variance.": slope * variance
        + noise**2,
        "The noise is given as a standard deviation. Variances add, so square it.": carried + noise,
        "The process noise is missing. The filter would grow sure of itself and stop listening.": carried,
        "The slope is not used. The dynamics stretch or shrink the old error.": variance + noise**2,
        "That is the standard deviation. Return the variance.": np.sqrt(right),
    }
    expect(answer, right, mistakes, "The variance is off. Find that of F·e + w, for independent e and w.")
    return "The old error is scaled by the slope, and the noise adds to it."


@exercise(4)
def correction(correct: Any) -> str:
    x, variance, innovation, slope, noise = 0.4, 0.09, 0.25, 0.6, 0.2
    moved, left = call(correct, x, variance, innovation, slope, noise, shape=(2,))

    def posterior(slope: float, noise: float) -> tuple[float, float]:
        """Bayes' rule on a grid."""
        grid = np.linspace(-3, 3, 2001)
        density = np.exp(-0.5 * grid**2 / variance - 0.5 * ((innovation - slope * grid) / noise) ** 2)
        mean = np.average(grid, weights=density)
        return mean, np.average((grid - mean) ** 2, weights=density)

    shift, spread = posterior(slope, noise)
    mistakes = {
        "The estimate moves away from the measurement. Check the sign.": -shift,
        "The sensor's noise is given as a standard deviation. Square it.": posterior(slope, noise**0.5)[0],
        "The gain ignores the sensor's slope H.": posterior(1, noise)[0],
        "The gain lacks the H in its numerator.": shift / slope,
        "You returned the change. Add it to the estimate.": shift - x,
    }
    expect(moved - x, shift, mistakes, "The new estimate is off. Is H squared in the gain's denominator?", 1e-4)
    mistakes = {
        "The estimate is right, but the variance has not shrunk. A measurement adds information.": variance,
        "The estimate is right, but the variance shrinks by K, where it should by K·H.": variance
        * (1 - shift / innovation),
    }
    expect(left, spread, mistakes, "The estimate is right, but the new variance is not.", 1e-4)
    return "That is the mean and variance that Bayes' rule gives."


@exercise(5)
def coverage(function: Any) -> str:
    std = np.linspace(0.2, 0.4, 10)
    scores = np.array([0.1, -0.5, 0.8, 1.2, -1.5, 1.9, -2.5, -3.0, 2.2, 0.3])
    truth = np.arange(10.0)
    answer = call(function, truth, truth + scores * std, std)
    mistakes = {
        "That is a percentage. Return a fraction.": 70,
        "That is a count. Divide by the number of samples.": 7,
        "That is the share within one standard deviation. Use two.": 0.4,
        "That is the share outside the band.": 0.3,
    }
    require(
        not close(answer, 0.8) and not close(answer, 0.9), "Errors on one side always pass. Take the absolute value."
    )
    expect(answer, 0.7, mistakes, "The share is off. Compare each error with twice that sample's own deviation.")
    return "An honest Gaussian filter scores about 0.95."


@exercise(6)
def tuning(estimate_with: Any, log: Any, process_noise: Any) -> str:
    process_noise = numbers(process_noise, "my_process_noise")
    require(process_noise > 0, "A standard deviation must be positive here.")
    found = estimate_with(process_noise)
    inside = np.mean(np.abs(found.state[:, 0] - log.state[:, 0]) < 2 * found.std[:, 0])
    result = f"The band holds the true state {inside:.1%} of the time. "
    require(inside >= 0.92, result + "The filter is overconfident: it trusts its model too much.")
    require(inside <= 0.96, result + "The band is wider than it need be: the filter trusts its model too little.")
    return result + "The filter is honest about its error."
