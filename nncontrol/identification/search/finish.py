"""From the chosen candidate to one model trained on all the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nncontrol.identification.search.criterion import PredictionSearch
from nncontrol.identification.search.held_out import held_out_misses
from nncontrol.networks.search.candidates import EXACT, Candidate, probe
from nncontrol.networks.search.folds import liveliest
from nncontrol.networks.splines import Recording
from nncontrol.networks.state_space import StateSpace, continue_cubics

MOST_ROWS = 200_000


def finish(search: PredictionSearch, chosen: Candidate, recordings: Sequence[Recording]) -> Any:
    """Train it on everything, unless that leaves it predicting clearly worse than it did."""
    start, held = chosen.models[0], search.folds[0].held
    model = chosen.refit(liveliest(recordings, MOST_ROWS), start)
    after, before = (np.mean(held_out_misses(each, search.folds[0], search.horizons) ** 2) for each in (model, start))
    model = model if after < 1.2 * before + EXACT**2 and search.price_of_lasting(model) < np.inf else start
    if isinstance(model, StateSpace) and model.curves.shape[1] > 4:  # a lone cubic has its room already
        continued = continue_cubics(model)
        if np.sqrt(np.mean((probe(continued, held[:3]) - probe(model, held[:3])) ** 2)) < 0.1:  # it must not run away
            return continued
    return model
