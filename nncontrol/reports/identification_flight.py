"""Figures 3 and 5 of the GRNN chapter."""

from matplotlib.figure import Figure

from nncontrol.reports.identification import MEASURED_STYLE
from nncontrol.reports.page import COLOURS, REFERENCE_STYLE, grid, legend, literal, number
from nncontrol.studies.hexacopter_identification import BATCH, PERSISTENCE, SEQUENTIAL, FlightStudy


def draw_batch(study: FlightStudy) -> Figure:
    """Figure 3: each rate, and what the GRNN makes of the commands alone."""
    return _draw(study, BATCH)


def draw_sequential(study: FlightStudy) -> Figure:
    """Figure 5: each rate, and the GRNN's prediction of it just before learning it."""
    return _draw(study, SEQUENTIAL)


def _draw(study: FlightStudy, method: str) -> Figure:
    figure, axes = grid(len(study.names), 1, height=2.1)
    lines = {}
    for i, (name, axis) in enumerate(zip(study.names, axes[:, 0], strict=True)):
        (lines["measured"],) = axis.plot(study.time, study.measured[:, i], **MEASURED_STYLE)
        (lines[method],) = axis.plot(study.time, study.predictions[method][:, i], color=COLOURS[0], linewidth=0.6)
        lines["testing begins"] = axis.axvline(study.time[study.first_test_row], **REFERENCE_STYLE)
        ours, baseline = (number(study.table.loc[each, name]) for each in (method, PERSISTENCE))
        scores = f"test MSE {ours}; repeating the last sample, {baseline}"
        axis.text(0.005, 0.99, scores, transform=axis.transAxes, va="top", fontsize=9, backgroundcolor="#ffffffcc")
        axis.set_ylabel(literal(name))
    axes[-1, 0].set_xlabel("time (s)")
    legend(figure, lines)
    return figure
