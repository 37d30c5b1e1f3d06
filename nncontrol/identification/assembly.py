"""From the chosen simulator to a whole model, with its disturbances, its alternatives and its scores."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nncontrol.core.arrays import Array
from nncontrol.core.interface import Interface
from nncontrol.identification.alternatives import rivals_of
from nncontrol.identification.disturbances import Disturbances, start_rows
from nncontrol.identification.doubts import UNEXCITED, doubts_of
from nncontrol.identification.drift import final_offset
from nncontrol.identification.feedback import is_excited
from nncontrol.identification.model import IdentifiedModel
from nncontrol.identification.search.finish import MOST_ROWS, finish
from nncontrol.identification.search.process import process_rivals
from nncontrol.identification.search.run import FINAL, Outcome
from nncontrol.identification.validation import validate
from nncontrol.networks.search.candidates import Candidate
from nncontrol.networks.search.folds import correlation_time, liveliest
from nncontrol.networks.splines import Recording

_RECORD_ROWS = 3000


class DataUnits(NamedTuple):
    """The signals' names and ranges, and the mean and the standard deviation of each, outputs first."""

    interface: Interface
    centre: Array
    scale: Array


def assembled(outcome: Outcome, chosen: Candidate, recordings: list[Recording], units: DataUnits) -> IdentifiedModel:
    search, sample, pace = outcome.search, liveliest(recordings, 20_000), correlation_time(recordings)
    if chosen in outcome.processes:
        simulator = chosen.refit(recordings, None)
        rivals: list[Any] = process_rivals(outcome.processes[chosen])
    else:
        search.allow(FINAL)
        simulator = finish(search, chosen, recordings)
        rivals = rivals_of(simulator, sample, max(search.horizons))
    model = IdentifiedModel(
        chosen.method, chosen.structure, simulator, Disturbances.of(simulator, sample), *units, pace,
        validate(outcome, chosen, units.interface.dt, units.centre, units.scale), rivals=tuple(rivals),
    )  # fmt: skip
    doubts = list(doubts_of(model, max(recordings, key=lambda recording: len(recording[1]))))
    texts = tuple(doubt.text for doubt in sorted(doubts, key=lambda doubt: not doubt.grave))
    fit = tuple(not any(doubt.grave and doubt.output == i for doubt in doubts) for i in range(search.outputs))
    if outcome.survey.feedback and not is_excited(sample):
        texts, fit = (UNEXCITED,), (False,) * search.outputs
    model = replace(
        model, doubts=texts, validation=replace(model.validation, simulates=fit), record=_record(model, recordings)
    )
    return _as_at_the_end(model, recordings[-1]) if all(model.poles.real < -1e-9) else model


def _record(model: IdentifiedModel, recordings: list[Recording]) -> dict[str, Array]:
    """The longest recording and the model's free run through it, thinned for a plot."""
    u, y = (signal[:MOST_ROWS] for signal in max(recordings, key=lambda recording: len(recording[1])))
    run = model.simulator.free_run(u, y[: min(start_rows(model.simulator), len(y) // 2)]).clip(-1e6, 1e6)
    rows, p = np.arange(0, len(y), -(-len(y) // _RECORD_ROWS)), y.shape[1]
    outputs = {
        name: model.centre[:p] + model.scale[:p] * each[rows] for name, each in (("measured", y), ("model", run))
    }
    return {"time": model.dt * rows, "input": model.centre[p:] + model.scale[p:] * u[rows], **outputs}


def _as_at_the_end(model: IdentifiedModel, recording: Recording) -> IdentifiedModel:
    """The plant will next be as it was last, so the model takes on any drift of its outputs' levels."""
    names = model.interface.outputs.names
    offset = final_offset(model.simulator, recording) * model.scale[: len(names)]
    offset[np.abs(offset) < np.maximum(0.1 * model.validation.rmse["model"][2], 0.01 * model.validation.spread)] = 0.0
    notes = [
        f"The level of {name} drifts. The model has it as at the end of the data, {size:+.2g} from the average."
        for name, size in zip(names, offset, strict=True)
        if size
    ]
    centre = model.centre + np.pad(offset, (0, len(model.interface.inputs)))
    return replace(model, centre=centre, notes=(*model.notes, *notes))
