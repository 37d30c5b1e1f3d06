"""The families of models that ``identify`` tries, in order, and the work that each may take."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nncontrol.identification.data import Dataset
from nncontrol.identification.process.structures import with_curves
from nncontrol.identification.search.criterion import PredictionSearch
from nncontrol.identification.search.grnn import search_grnn
from nncontrol.identification.search.held_out import horizons_for, make_folds, telling_quarters
from nncontrol.identification.search.linear import Leads, search_linear
from nncontrol.identification.search.narx import search_narx
from nncontrol.identification.search.process import Fits, Survey, add_process, shortest_lags, survey_of
from nncontrol.identification.search.projections import search_projections
from nncontrol.networks.search.candidates import EXACT, Candidate
from nncontrol.networks.search.folds import Fold, split


class Family(NamedTuple):
    """``propose`` fits its candidates on every fold and gives each to ``Search.add``, within ``work`` seconds."""

    method: str
    work: float
    propose: Callable[[PredictionSearch, Leads], None]


FAMILIES = (
    Family("linear", 4.0, search_linear),
    Family("bsrnn", 9.0, search_narx),
    Family("bsrnn", 21.0, search_projections),
    Family("grnn", 1.5, search_grnn),
)
FINAL = 5.0
TOTAL = sum(family.work for family in FAMILIES) + FINAL


class Outcome(NamedTuple):
    """The candidates, the fits behind those that are process models, and the first fold before any sampling."""

    search: PredictionSearch
    processes: dict[Candidate, Fits]
    survey: Survey
    first_fold: Fold


def run_search(data: Dataset, method: str, effort: float, report: Callable[[str, float], None]) -> Outcome:
    """Try the process models, and then the other families if the data could check them."""
    report("Process models", 0.0)
    recordings, quarters = data.recordings, telling_quarters(data.recordings)
    survey = survey_of(data, bool(quarters))
    folds, lags = make_folds(recordings, quarters, max(survey.lags) - 1), survey.lags
    share = min(data.sound.size / 20_000, 1)  # of the work, which a short log gets less of
    search = PredictionSearch(
        list(folds.values()),
        report=lambda structure, work: report(structure, work / TOTAL),
        effort=effort * max(share, 0.115),
        full_effort=effort * max(share, 0.17),
        horizons=horizons_for(recordings, next(iter(folds.values())), lags),
        fair=min(lags) if survey.feedback else np.inf,
    )

    whole = [split(recordings, quarter, max(lags) - 1) for quarter in folds]
    held = [np.concatenate([mask for *_, mask in fold.whole]) for fold in whole]
    processes = {add_process(search, held, survey.fits): survey.fits} if survey.fits else {}
    may_bend = search.inputs == search.outputs == 1 and quarters and not survey.instrumented
    if may_bend and method in ("auto", "bsrnn") and (curved := with_curves(survey.fits[0][0])):
        processes[add_process(search, held, [curved])] = [curved]
        lags = shortest_lags(processes[search.choice(processes)])
    search.spent = survey.work
    if survey.rich or method in ("grnn", "bsrnn"):
        _try_families(search, Leads(lags, data.dead_times is not None, survey.feedback), method)
    return Outcome(search, processes, survey, whole[0])


def _try_families(search: PredictionSearch, found: Leads, method: str) -> None:
    """The work that one family leaves goes to the next, and each gets at least half of its own."""
    families, allowed = [each for each in FAMILIES if method == "auto" or each.method in (method, "linear")], 0.0
    for family in families:
        allowed += family.work * TOTAL / (FINAL + sum(each.work for each in families))
        search.limit = max(search.effort * allowed, search.spent + search.effort * family.work / 2)
        if family.method in ("linear", method) or search.best().error > 10 * EXACT:
            family.propose(search, found)
