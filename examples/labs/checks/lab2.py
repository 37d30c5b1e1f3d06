"""Checks for lab 2: GRNN regression and its bandwidth."""

from typing import Any

import numpy as np

import nncontrol as nc
from checks.marking import Mistake, call, exercise, expect, numbers, require, rms

X = np.array([0.0, 0.4, 1.1, 1.5, 2.3, 3.0])
Y = np.array([1.0, 3.0, 2.0, -1.0, 0.5, 4.0])
SIGMA = 0.6


def _network(x: Any, y: Any, query: Any, sigma: float, **options: Any) -> Any:
    return nc.GRNN(sigma=sigma, **options).fit(x[:, None], y).predict(np.reshape(query, (-1, 1)))


def _judge_mean(grnn: Any) -> None:
    queries = np.array([0.2, 1.0, 2.6])
    answers = [call(grnn, X, Y, query, SIGMA) for query in queries]
    gaps = np.abs(queries[:, None] - X)
    plain, unsquared = np.exp(-0.5 * (gaps / SIGMA) ** 2), np.exp(-0.5 * gaps / SIGMA**2)
    mistakes = {
        "The weights do not sum to one. Divide by their sum.": plain @ Y,
        "You divided by the number of samples. Divide by the sum of the weights.": plain @ Y / len(Y),
        "Your bells are too narrow: the 2 in 2σ² is missing.": _network(X, Y, queries, SIGMA / 2**0.5),
        "σ is not squared in your exponent.": _network(X, Y, queries, SIGMA**0.5),
        "`/ 2 * sigma**2` multiplies by σ². Put brackets around the denominator.": _network(X, Y, queries, 1 / SIGMA),
        "The distance is not squared.": unsquared @ Y / unsquared.sum(axis=1),
        "Far samples weigh most: the exponent needs its minus sign.": (1 / plain) @ Y / (1 / plain).sum(axis=1),
    }
    hint = "The prediction is off. Take one weight for each sample, and then the weighted mean of y."
    expect(answers, _network(X, Y, queries, SIGMA), mistakes, hint)


@exercise(1)
def prediction(grnn: Any) -> str:
    _judge_mean(grnn)
    return "Your network agrees with nc.GRNN."


@exercise(2)
def far_away(grnn: Any) -> str:
    _judge_mean(grnn)
    for query, sigma in ((100.0, 0.1), (-50.0, 0.1), (1.28, 0.001)):
        answer = call(grnn, X, Y, query, sigma, finite=False)
        require(np.isfinite(answer), f"At x = {query:g} with σ = {sigma:g} the result is still 0/0 or ∞/∞.")
        mistakes = {
            "Far away you predict 0. A small number added to the denominator hides the 0/0, but does not cure it.": 0,
            "Far away you predict the mean of y. The formula's limit is something else.": Y.mean(),
        }
        hint = f"At x = {query:g} with σ = {sigma:g}, one sample should outweigh all the others. Which?"
        expect(answer, Y[np.abs(X - query).argmin()], mistakes, hint)
    return "Far from the data your network gives the nearest sample's target, as the formula does."


def _left_out(x: Any, y: Any, sigma: float) -> Any:
    """Each sample's error when the others predict it."""
    squares = np.subtract.outer(x, x) ** 2 + np.diag(np.full(len(x), np.inf))
    weights = np.exp((squares.min(axis=1, keepdims=True) - squares) / (2 * sigma**2))
    return y - weights @ y / weights.sum(axis=1)


@exercise(3)
def leave_one_out(function: Any) -> str:
    answer, errors = call(function, X, Y, SIGMA), _left_out(X, Y, SIGMA)
    mistakes = {
        "This is the training error: each sample still helps to predict itself.": rms(Y - _network(X, Y, X, SIGMA)),
        "This is the mean square. Take its root.": rms(errors) ** 2,
        "This is the mean absolute error. Square, average, and take the root.": np.abs(errors).mean(),
        "You summed the squares. Average them before the root.": np.linalg.norm(errors),
    }
    expect(answer, rms(errors), mistakes, "The error is off. Remove sample i from both x and y, and predict at x[i].")
    return "That is the leave-one-out error."


@exercise(4)
def bandwidth(x: Any, y: Any, sigma: Any) -> str:
    sigma = numbers(sigma, "best_sigma")
    require(sigma > 0, "A bandwidth is positive.")
    scores = {each: rms(_left_out(x, y, each)) for each in np.geomspace(0.01, 3, 80)}
    best = min(scores, key=lambda each: scores[each])
    excess = rms(_left_out(x, y, sigma)) / scores[best] - 1
    fault = "too narrow, and follows the noise" if sigma < best else "too wide, and smooths the curve away"
    require(excess < 0.02, f"The leave-one-out error is {excess:.0%} above its least. This σ is {fault}.")
    return "No other bandwidth is more than 2% better."


@exercise(5)
def local_line(function: Any) -> str:
    queries = np.array([0.2, 1.0, 2.9])
    answers = [call(function, X, Y, query, SIGMA) for query in queries]

    def lines(sigma: float, centred: bool = True) -> Any:
        roots = np.exp(-0.25 * ((X - queries[:, None]) / sigma) ** 2)
        return np.array([np.polyfit(X - centred * q, Y, 1, w=root) for q, root in zip(queries, roots, strict=True)])

    mistakes = {
        "This is still the weighted mean. Fit a slope as well.": _network(X, Y, queries, SIGMA),
        "Your weights are squared. polyfit and lstsq square what multiplies a row, so give them the root.": lines(
            SIGMA / 2**0.5
        )[:, 1],
        "You returned the slope. The prediction is the line's height at the query.": lines(SIGMA)[:, 0],
        "This is the line's height at x = 0. Measure x from the query.": lines(SIGMA, centred=False)[:, 1],
        "This is one line through all the data. The weights are not used.": lines(np.inf)[:, 1],
    }
    right = _network(X, Y, queries, SIGMA, local_linear=True)
    expect(answers, right, mistakes, "The prediction is off. Minimise Σ wᵢ (yᵢ − c − m (xᵢ − x))², and return c.", 1e-3)
    return "Your network agrees with nc.GRNN(local_linear=True)."


@exercise(6)
def bandwidths(training: Any, validation: Any, sigmas: Any) -> str:
    sigmas = numbers(sigmas, "sigmas", (3,))
    require((sigmas > 0).all(), "Bandwidths are positive. To ignore a feature, make its σ very large.")

    def error(model: Any) -> float:
        return rms(model.fit(*training).predict(validation[0]) - validation[1])

    yours, target = error(nc.GRNN(sigma=sigmas)), 1.1 * error(nc.GRNN(per_feature=True))
    if yours > target:
        require(np.ptp(sigmas) > 0, "One σ cannot suit rad/s, °C and mV at once. Start from each feature's spread.")
        _, word, name = min(
            (error(nc.GRNN(sigma=sigmas * factor**axis)), "wider" if factor > 1 else "narrower", name)
            for axis, name in zip(np.eye(3), ("speed", "temperature", "supply"), strict=True)
            for factor in (0.03, 0.6, 1.6, 30)
        )
        raise Mistake(
            f"The validation RMSE is {yours:.3f}; it should be below {target:.3f}. Try a {word} σ for {name}."
        )
    return f"The validation RMSE is {yours:.3f}, within 10% of what the gradient search finds."
