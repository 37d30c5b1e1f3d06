"""GRNNs of past outputs and inputs."""

from functools import partial

from nncontrol.identification.data import count_rows
from nncontrol.identification.grnn_recurrence import MOST_UNITS, GRNNRecurrence
from nncontrol.identification.search.hidden import describe_lags
from nncontrol.identification.search.linear import arx_lags
from nncontrol.identification.search.trials import Search, afresh

ORDERS = (2, 1, 3, 5)
BANDWIDTHS = (1.6, 0.8, 0.4, 0.2, 0.1)  # in standard deviations of the signals


def search_grnn(search: Search, lags: tuple[int, ...]) -> None:
    """For each order, narrow the bandwidth until the held-out error rises."""
    held = sum(len(stretch.y) for fold in search.folds for stretch in fold.held)
    units = min(count_rows(search.folds[0].train), MOST_UNITS)
    for order in ORDERS:
        taps, best = arx_lags(search.outputs, order, lags, order), float("inf")
        if order > 2 and 8 * len(taps.taps) > units:
            return
        for sigma in BANDWIDTHS:
            fit = partial(GRNNRecurrence.fit, taps, sigma=sigma)
            structure = ", ".join([f"GRNN of order {order}", f"bandwidth {sigma:g}", *describe_lags(lags)])
            score = search.add("grnn", structure, [fit(fold.train) for fold in search.folds], afresh(fit)).score
            search.spent += 1e-10 * held * units * (30 + 2 * len(taps.taps) ** 2)
            if search.exhausted:
                return
            if score > best:
                break
            best = score
