"""The GRNN chapter's Figures 3 and 5."""

from typing import Any

from nncontrol.studies.hexacopter_identification import BATCH, PERSISTENCE, SEQUENTIAL
from nncontrol.studies.papers.data import Data
from nncontrol.studies.papers.finding import BASELINE, OURS, PRINTED, THEIRS, Finding, Panel


def _finding(data: Data, number: int, method: str, claim: str, printed: list[list[Any]]) -> Finding:
    study = data.flight
    errors = study.table[list(study.names)]
    roles = {BATCH: THEIRS, SEQUENTIAL: THEIRS, "identify": OURS}
    rows = [[roles.get(str(name), BASELINE), name, *row, row.mean()] for name, row in errors.iterrows()]
    if method == BATCH:
        stages = study.validation.drop("testing").iterrows()
        rows[:0] = [[THEIRS, f"{BATCH}, in {stage}", *row, row.mean()] for stage, row in stages]
    ratio = errors.loc[SEQUENTIAL].mean() / errors.loc[BATCH].mean()
    test = slice(study.first_test_row, study.first_test_row + 600)
    signals = {"measured": study.measured, method: study.predictions[method], "identify": study.predictions["identify"]}
    fits = ", ".join(f"{name} {fit:.0f}%" for name, fit in zip(study.names, study.free_run_fit, strict=True))
    return Finding(
        f"GRNN chapter, Figure {number}: a hexacopter's rates ({method})",
        claim,
        "on each axis it predicts the last 30% of the flight better than repeating the last sample",
        bool((errors.loc[method] < errors.loc[PERSISTENCE]).all()),
        ["", "One-step test MSE of", *study.names, "Mean"],
        printed + rows,
        note=f"{data.flight_note} The chapter finds the sequential mode the better; its MSE here is {ratio:.2g} of "
        f"the batch mode's. In free run, our default's fit is {fits}. The plot starts with the test part.",
        panels=[
            Panel(
                "time (s)", name, {key: (study.time[test], y[test, i]) for key, y in signals.items()}, truth="measured"
            )
            for i, name in enumerate(study.names)
        ],
    )


def figure_3(data: Data) -> Finding:
    printed = [[PRINTED, f"{BATCH}, in training", *[None] * 3, 0.001139], [PRINTED, BATCH, *[None] * 3, 0.00258]]
    return _finding(data, 3, BATCH, "A GRNN of the three commands identifies the rates with very low error.", printed)


def figure_5(data: Data) -> Finding:
    claim = "A GRNN of the commands and last rates identifies them well as it goes. No error is printed."
    return _finding(data, 5, SEQUENTIAL, claim, [])
