"""The validation report of an identified model."""

import numpy as np
from matplotlib.figure import Figure

from nncontrol.identification.model import IdentifiedModel, percent
from nncontrol.reports.page import COLOURS, REFERENCE_STYLE, grid, legend, literal, number, render
from nncontrol.reports.tables import Table

MEASURED_STYLE = {"color": "#9aa3b0", "linewidth": 2.0}
_RIVALS = {"model": "this model", "linear": "linear model", "persistence": "persistence"}


def scores_table(model: IdentifiedModel) -> Table:
    """Each output's fit one step ahead, several steps ahead and in free run, beside both baselines."""
    validation = model.validation
    header = ["Output", "", "One step", f"{validation.horizon} steps", "Free run", "One-step RMSE", "Free-run RMSE"]
    rows = []
    for i, name in enumerate(model.interface.outputs.names):
        for which, label in _RIVALS.items():
            fits, rmse = validation.fit(which)[:, i], validation.rmse[which][::2, i]
            errors = [number(value if value < 1e3 * validation.spread[i] else np.inf) for value in rmse]
            rows.append([name if which == "model" else "", label, *map(percent, fits), *errors])
    return Table(header, rows, labels=2, title="Fit on held-out data")


def tried_table(model: IdentifiedModel) -> Table:
    rows = [[method, structure, percent(fit)] for method, structure, fit in model.validation.tried]
    return Table(["Method", "Structure", "Free-run fit"], rows, labels=2, best=[0])


def draw_free_run(model: IdentifiedModel) -> Figure:
    """A held-out stretch: each output with the free runs, and then the inputs."""
    traces, inputs, outputs = model.validation.traces, model.interface.inputs, model.interface.outputs
    time = model.dt * np.arange(len(traces["input"]))
    figure, axes = grid(len(outputs) + 1, 1, height=2.2)
    lines = {}
    for i, (name, axis) in enumerate(zip(outputs.names, axes[:, 0], strict=False)):
        measured = traces["measured"][:, i]
        (lines["measured"],) = axis.plot(time, measured, **MEASURED_STYLE)
        for which, colour in (("linear", COLOURS[1]), ("model", COLOURS[0])):
            (lines[_RIVALS[which]],) = axis.plot(time, traces[which][:, i], color=colour, linewidth=1)
        # A run on its way to infinity must not flatten the measurements.
        (bottom, top), reach = axis.get_ylim(), np.ptp(measured) / 2 + model.scale[i]
        axis.set(ylabel=literal(name), ylim=(max(bottom, measured.min() - reach), min(top, measured.max() + reach)))
    for name, signal, colour in zip(inputs.names, traces["input"].T, np.resize(COLOURS[2:], len(inputs)), strict=True):
        (lines[f"{name} (input)"],) = axes[-1, 0].plot(time, signal, color=colour, linewidth=0.8)
    axes[-1, 0].set(xlabel="time (s)", ylabel="input")
    legend(figure, lines)
    return figure


def draw_residuals(model: IdentifiedModel) -> Figure:
    """The correlations of each output's one-step error, with the band that white noise keeps to 99% of the time."""
    validation, inputs, outputs = model.validation, model.interface.inputs, model.interface.outputs
    figure, axes = grid(len(outputs), 2, height=2.2, sharex=False)
    lags, band = validation.autocorrelation.shape[1] - 1, 2.58 / np.sqrt(validation.rows)
    lines = {}
    for i, (name, (own, cross)) in enumerate(zip(outputs.names, axes, strict=True)):
        own.set_axisbelow(True)
        own.bar(np.arange(1, lags + 1), validation.autocorrelation[i, 1:], color=COLOURS[0], width=0.6)
        for j, colour in enumerate(np.resize(COLOURS[2:], len(inputs))):
            (lines[f"with {inputs.names[j]}"],) = cross.plot(
                np.arange(-lags, lags + 1), validation.cross_correlation[i, j], ".-", color=colour, linewidth=0.8
            )
        for axis, other in ((own, "itself"), (cross, "inputs")):
            axis.set(xlabel="lag (samples)", ylabel=literal(f"{name} error with {other}"))
            for edge in (-band, band):
                lines["99% band of white noise"] = axis.axhline(edge, **REFERENCE_STYLE)
    legend(figure, lines)
    return figure


def identification_page(model: IdentifiedModel) -> str:
    sides = (", ".join(side.names) for side in (model.interface.inputs, model.interface.outputs))
    return render(
        "identification.html",
        title=f"Model from {' to '.join(sides)}",
        model=model,
        scores=scores_table(model),
        tried=tried_table(model),
        free_run=draw_free_run(model),
        residuals=draw_residuals(model),
    )
