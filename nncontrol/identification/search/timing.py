"""Settling how many samples each input takes to act, by the free-run error of small linear models."""

from functools import partial
from itertools import islice

import numpy as np

from nncontrol.identification.search.hidden import enter, improve, longest
from nncontrol.identification.search.linear import arx_lags, fit_arx, subspace_starts
from nncontrol.identification.search.trials import EXACT, Search, afresh

Lags = tuple[int, ...]

_GREATLY, _CLEARLY, _SLIGHTLY = 0.7, 0.9, 0.998
_ABSORBED = 5  # a few more states stand in for a dead time this short


def settle_lags(search: Search, guess: Lags, feedback: bool) -> tuple[Lags, bool]:
    """Each input's lag, where 1 is no dead time; and whether a lag of 0 could be believed."""
    scores: dict[Lags, float] = {}

    def score(lags: Lags) -> float:
        if lags not in scores:
            scores[lags] = _score(search, lags)
        return scores[lags]

    # Under a smooth input a dead time and a fast lag look alike, and a needless dead time spoils every model.
    sharp, prompt = _is_sharp(search), (1,) * len(guess)
    guess = guess if sharp else tuple(lag if lag > _ABSORBED else 1 for lag in guess)
    lags = guess if score(guess) < (1 / _SLIGHTLY if sharp else _GREATLY) * score(prompt) else prompt
    for channel in (i for i, lag in enumerate(lags) if lag > 1):
        for step, needed in ((1, _SLIGHTLY if sharp else _CLEARLY), (-1, _SLIGHTLY)):
            while not search.exhausted:
                moved = tuple(lag + step * (i == channel) for i, lag in enumerate(lags))
                if not (1 <= moved[channel] <= guess[channel] + 3 and score(moved) < needed * score(lags)):
                    break
                lags = moved
    # In a closed loop y(k) explains u(k) as well as the reverse, and feedthrough would model the controller.
    believable = not feedback and (score(lags) < 0.3 or _is_designed(search))
    direct = tuple(0 if lag == 1 else lag for lag in lags)
    if believable and score(direct) < _CLEARLY * score(lags):
        lags = direct
    search.trials.clear()  # those with other lags must not win by chance
    return lags, believable


def _score(search: Search, lags: Lags) -> float:
    """The best of one, two and three states an output, and under sharp inputs of a short ARX model."""
    p = search.outputs
    orders = [islice(subspace_starts(search, longest(fold.train), lags), 0, 2 * p + 1, p) for fold in search.folds]
    branches = [enter(search, [improve(search, fit, 0, 12) for fit in fits]) for fits in zip(*orders, strict=False)]
    if _is_sharp(search):
        solve = partial(fit_arx, arx_lags(p, 3, lags, 3))
        arx = search.add("linear", "ARX of order 3", [solve(fold.train) for fold in search.folds], afresh(solve))
        return min(arx.score, *(branch.score for branch in branches))
    # Held-out scores scatter with the linear model's misfit, and would favour some dead time by chance.
    return min(float(np.mean([(fit.error / p + EXACT**2) ** 0.5 for fit in branch.fits])) for branch in branches)


def _is_sharp(search: Search) -> bool:
    """Whether every input has power up to the highest frequencies, as steps and white noise have."""
    u = longest(search.folds[0].train)[0][0]
    return bool(np.all(np.diff(u, 2, axis=0).std(axis=0) > np.diff(u, axis=0).std(axis=0)))


def _is_designed(search: Search) -> bool:
    """Whether every input is white or mostly held, as a test signal is and a controller's output is not."""
    u = longest(search.folds[0].train)[0][0]
    changes = np.diff(u, axis=0)
    return bool(np.all((np.mean(changes == 0, axis=0) > 0.4) | (changes.var(axis=0) > 1.6 * u.var(axis=0))))
