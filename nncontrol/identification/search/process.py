"""Process models as candidates: the linear one, and the one with static curves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nncontrol.identification.data import Dataset
from nncontrol.identification.feedback import has_feedback
from nncontrol.identification.process.likelihood import Likelihood
from nncontrol.identification.process.profiles import rivals_of
from nncontrol.identification.process.scan import scan
from nncontrol.identification.process.series import MOST_ROWS, Series, series_of
from nncontrol.identification.process.setpoints import checked_by_setpoints
from nncontrol.identification.process.structures import first_fits, stepwise
from nncontrol.models.process import ProcessModel
from nncontrol.networks.search.candidates import Candidate, Search
from nncontrol.networks.search.folds import correlation_time, count_rows, liveliest

Fits = list[list[Likelihood]]
"""For each output, the fit of every structure that was tried, with the best first."""


class Survey(NamedTuple):
    """What the linear process models tell of the data.

    Attributes
    ----------
    fits
        Empty where there are so many channels, and they move so much, that other models suit better.
    lags
        Each input's first lag.
    rich
        Whether the other families are worth trying.
    feedback, instrumented
        Whether the loop was closed, and whether its set points overruled the direct fit.
    work
        What these fits took, in the search's seconds.
    """

    fits: Fits
    lags: tuple[int, ...]
    rich: bool
    feedback: bool
    instrumented: bool
    work: float


def survey_of(data: Dataset, can_hold_out: bool) -> Survey:
    series, sample = _resolved_series(data), liveliest(data.recordings, 20_000)
    inputs, outputs, rich = len(series[0].u), len(series), can_hold_out and series[0].busy
    work = 2e-4 * inputs * outputs * len(series[0].y)
    if inputs > 4 or inputs * outputs > (4 if rich else 16):
        delays = np.min([min(scan(each, 2, False), key=lambda guess: guess.cost).dead_times for each in series], axis=0)
        lags = tuple((1 + series[0].stride * delays).tolist())
        return Survey([], lags, True, data.steered or has_feedback(sample), False, work / 10)

    fits = [stepwise(first_fits(each)) for each in series]
    signs = np.array([[element.direction for element in each[0].elements] for each in fits])
    lags, feedback = shortest_lags(fits), data.steered or has_feedback(sample, signs)
    if rich and inputs > 1 and not feedback and max(e.order for each in fits for e in each[0].elements) > 2:
        # Paths with many poles of their own follow a slow drift too well. Those of the other families share theirs.
        return Survey([], lags, True, False, False, work)
    if data.steered and any(checked := [checked_by_setpoints(each[0], np.vstack(data.setpoints)) for each in fits]):
        # Every other family would share the direct fit's bias.
        return Survey(
            [better or each for better, each in zip(checked, fits, strict=True)], lags, False, True, True, work
        )
    return Survey(fits, lags, rich, feedback, False, work)


def _resolved_series(data: Dataset) -> list[Series]:
    """A long log is averaged in blocks, but in none so long that they hide the plant's quickest response."""
    stride = min(-(-count_rows(data.recordings) // MOST_ROWS), 1 + correlation_time(data.recordings) // 8)
    while stride > 1:
        fits = (min(first_fits(each, [1]), key=lambda fit: fit.deviance).refined() for each in series_of(data, stride))
        quickest = min(shape.dead_time + abs(shape.lags[0]) / 20 for fit in fits for shape in fit.shapes)
        if quickest >= 3:
            break
        stride = max(int(stride * max(quickest / 4, 0.1)), 1)
    return series_of(data, stride)


def add_process(search: Search, held: Sequence[np.ndarray], fits: Fits) -> Candidate:
    """Each fold's model is the best structure, fitted again without the samples that it ``held`` out."""
    best, models = [each[0] for each in fits], []
    for mask in held:
        kept = ~mask[best[0].series.sources]
        kept |= not any(np.ptp(u[kept]) > 0 for u in best[0].series.u)
        models.append(
            model_of(
                [replace(fit, series=replace(fit.series, scored=fit.series.scored & kept)).refined(3) for fit in best]
            )
        )
    model, size = model_of(best), sum(fit.size for fit in best)
    return search.add("linear" if model.is_linear else "bsrnn", _describe(model), models, lambda *_: model, size)


def process_rivals(fits: Fits) -> list[ProcessModel]:
    each = [rivals_of(own) or own[:1] for own in fits]
    return [model_of([own[k % len(own)] for own in each]) for k in range(max(map(len, each)))]


def shortest_lags(fits: Fits) -> tuple[int, ...]:
    """Each input's first lag, in whichever structure has the shortest among those that fit about as well.

    A dead time just short of a whole sample counts as that sample, in which next to nothing arrives.
    """
    close = [fit for each in fits for fit in each if fit.deviance < each[0].deviance + 6]
    times = [[fit.series.stride * shape.dead_time if shape.order else np.inf for shape in fit.shapes] for fit in close]
    return tuple(1 + int(time + 0.1) for time in np.nan_to_num(np.min(times, axis=0), posinf=0))


def model_of(fits: Sequence[Likelihood]) -> ProcessModel:
    """The model with these outputs, in samples."""
    stride, straightening = fits[0].series.stride, fits[0].straightening
    elements = tuple(tuple(element.scaled(1, stride) for element in fit.elements) for fit in fits)
    levels, slopes = np.array([fit.offsets() for fit in fits]).T
    noise = np.array([fit.free_run_noise() for fit in fits]).T
    curves = fits[0].input_curve, None if straightening is None else straightening[::-1].copy()
    return ProcessModel(elements, levels, slopes / stride, noise, *curves, stride * fits[0].series.input_memory)


def _describe(model: ProcessModel) -> str:
    kinds = "; ".join(dict.fromkeys(element.kind for row in model.elements for element in row if element.order))
    return ", ".join([f"Process model: {kinds or 'none'}", *(f"a curve at the {side}" for side in model.curves)])
