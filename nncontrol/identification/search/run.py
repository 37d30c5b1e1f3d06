"""The order in which the families are tried, and the work that each may take."""

from collections.abc import Callable, Sequence

from nncontrol.identification.data import liveliest, make_folds, spare_quarters, split
from nncontrol.identification.search.dead_time import estimate_dead_times, has_feedback
from nncontrol.identification.search.grnn import search_grnn
from nncontrol.identification.search.lagged import search_lagged
from nncontrol.identification.search.linear import search_arx, search_output_error
from nncontrol.identification.search.projections import search_projections
from nncontrol.identification.search.timing import settle_lags
from nncontrol.identification.search.trials import EXACT, Search
from nncontrol.networks.splines import Recording

# In nominal seconds: see Search.
TIMING, LINEAR, LAGGED, PROJECTIONS, GRNN, FINAL = 3.0, 4.0, 9.0, 16.0, 1.5, 5.0
TOTAL = TIMING + LINEAR + LAGGED + PROJECTIONS + GRNN + FINAL
_HOPELESS = 0.9


def run_search(
    recordings: Sequence[Recording],
    method: str,
    dead_times: tuple[int, ...] | None,
    effort: float,
    report: Callable[[str, float], None],
) -> tuple[Search, bool]:
    """Try the linear models, then those of ``method``. Also returns whether the data shows feedback."""
    sample = liveliest(split(recordings, spare_quarters(recordings)[0]).train, 20_000)
    guess = estimate_dead_times(sample) if dead_times is None else dead_times
    feedback = has_feedback(sample)
    search = Search(make_folds(recordings, max(guess)), report, effort)
    lags, may_feed_through = tuple(1 + samples for samples in guess), False
    if dead_times is None:
        search.allow(TIMING)
        lags, may_feed_through = settle_lags(search, lags, feedback)
    if max(lags) - 1 < max(guess):  # the held-out runs need not wait for a dead time that is not there
        search = Search(make_folds(recordings, max(max(lags) - 1, 0)), report, effort, spent=search.spent)
    search.allow(LINEAR)
    linear = search_output_error(search, lags)
    search_arx(search, lags)
    if method == "auto" and search.best().error < 10 * EXACT:
        return search, feedback
    if method in ("auto", "bsrnn"):
        search.allow(LAGGED)
        search_lagged(search, lags)
        search.allow(PROJECTIONS)
        search_projections(search, linear, least_lags=lags if dead_times else (int(not may_feed_through),) * len(lags))
        if search.best().error > _HOPELESS and may_feed_through:
            # An even function of u(k) is invisible to the linear models, which settled the lags.
            search.allow(LAGGED / 3)
            search_lagged(search, (0,) * len(lags))
    if method in ("auto", "grnn"):
        search.allow(GRNN if method == "auto" else PROJECTIONS)
        search_grnn(search, lags)
    return search, feedback
