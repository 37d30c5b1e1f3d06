"""One sample of a user's differential equation."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.integrate import ODEintWarning, odeint

from nncontrol.core.arrays import Array

TOLERANCE = 1e-10
FIRST_STEPS, MOST_STEPS = 500, 100_000
Slope = Callable[[Array, float], Array]


def integrate(slope: Slope, x: Array, start: float, end: float) -> Array:
    """The state at ``end``, or NaN if the solution escapes before it.

    LSODA turns implicit where the equation is stiff. Its steps shrink to nothing where the state sticks to a
    jump in the slope, as under dry friction, so fixed steps take over there.
    """
    with warnings.catch_warnings(action="ignore", category=ODEintWarning), np.errstate(all="ignore"):
        reached, time = _lsoda(slope, x, start, end, FIRST_STEPS)
        if time == end:
            return reached
        progress = _lsoda(slope, reached, time, end, FIRST_STEPS)[1] - time
        stuck = progress < 1e-4 * (end - time)
        # A violent stiff transient looks stuck too, but fixed steps are unstable in it.
        if stuck and np.isfinite(fixed := _in_fixed_steps(slope, x, start, end)).all():
            return fixed
        reached, time = _lsoda(slope, x, start, end, MOST_STEPS)
        if time == end:
            return reached
        return fixed if stuck else _in_fixed_steps(slope, x, start, end)


def _lsoda(slope: Slope, x: Array, start: float, end: float, steps: int) -> tuple[Array, float]:
    """The state and the time after at most this many steps."""
    path, report = odeint(
        slope, x, (start, end), rtol=TOLERANCE, atol=TOLERANCE**1.2, tcrit=(end,), mxstep=steps, full_output=True
    )
    finished = report["message"] == "Integration successful."
    return path[1], end if finished else report["tcur"][0] if start < report["tcur"][0] < end else start


def _in_fixed_steps(slope: Slope, x: Array, start: float, end: float) -> Array:
    """Heun's rule, with ever more steps until two results agree, which shows that it is stable."""
    first = slope(x, start)
    across = slope(x + first * (end - start) / MOST_STEPS, start)
    size = np.abs(x).max() + (end - start) * np.abs([first, across]).max()
    coarse = np.full(x.size, np.nan)
    for count in (64, 256, 1024, 4096, 16384):
        fine, h = x, (end - start) / count
        for k in range(count):
            ahead = fine + h * slope(fine, start + k * h)
            fine = (fine + ahead + h * slope(ahead, start + (k + 1) * h)) / 2
        if np.abs(fine - coarse).max() <= 0.05 * size:
            return fine
        coarse = fine
    return np.full(x.size, np.nan)
