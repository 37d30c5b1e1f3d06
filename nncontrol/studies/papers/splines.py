"""The BSRNN paper's Tables 1 and 2 and Figures 4 and 6."""

from typing import Any

import numpy as np

from nncontrol.networks.bsnn import BSNN
from nncontrol.networks.bsrnn import BSRNN
from nncontrol.studies import bsrnn_paper as paper
from nncontrol.studies.papers.data import Data
from nncontrol.studies.papers.finding import BASELINE, OURS, PRINTED, THEIRS, Finding, Panel

LINEAR: dict[str, Any] = {"knots": 1, "pairwise": False, "penalty": 1e9}  # so stiff that no spline can bend

# Epochs and E as printed, by rate and inner knots. None where our copy is illegible.
TABLES = {
    ("constant", 20): (None, 0.0022),
    ("constant", 30): (None, 2.233e-4),
    ("constant", 40): (2581, 3.600e-5),
    ("adaptive", 20): (20, 0.0022),
    ("adaptive", 30): (None, 2.2327e-4),
    ("adaptive", 40): (None, 3.5986e-5),
}


def tables(data: Data) -> Finding:
    ours, x = paper.tables().set_index(["rate", "inner_knots"]), np.arange(0, 2 * np.pi, 0.1)
    y, rows = np.sin(x) ** 2, []
    for knots in (20, 30, 40):
        for rate in ("constant", "adaptive"):
            rows.append([PRINTED, f"{rate} rate", knots, *TABLES[rate, knots]])
            rows.append([THEIRS, f"{rate} rate", knots, *ours.loc[(rate, knots), ["epochs", "error"]]])
        fitted = BSNN(knots=knots).fit(x[:, None], y).predict(x[:, None])
        rows.append([OURS, "cubic, solved directly", knots, None, np.sum((fitted - y) ** 2)])
    rows.append([BASELINE, "the mean", None, None, np.sum((y - y.mean()) ** 2)])
    agrees = all(
        np.isclose(ours.error[key], error, rtol=0.025 if key[1] == 20 else 5e-4) for key, (_, error) in TABLES.items()
    )
    return Finding(
        "BSRNN paper, Tables 1 and 2: the adaptive learning rate",
        "The adaptive rate learns sin²x to the same error in far fewer epochs than the best constant rate.",
        "every E matches its printed digits, and the adaptive rate needs under a tenth of the epochs",
        bool(agrees and (ours.epochs["adaptive"] < ours.epochs["constant"] / 10).all()),
        ["", "Training", "Inner knots", "Epochs", "E"],
        rows,
        note="Some printed epoch counts are illegible in our copy.",
    )


def figure_4(data: Data) -> Finding:
    histories = paper.example_1()
    final = histories.groupby(["inner_knots", "rate", "gradient"]).error.last()
    rows: list[list[Any]] = [
        [THEIRS, f"{gradient} gradient, {rate} rate", knots, e] for (knots, rate, gradient), e in final.items()
    ]
    u, y = paper.example_1_signals()
    for role, name, net in ((OURS, "BSRNN()", BSRNN(2, 1)), (BASELINE, "linear model", BSRNN(2, 1, **LINEAR))):
        rows.append([role, name, None, np.sum((net.fit(u, y).simulate(u, y[:2])[:, 0] - y) ** 2)])
    panels = [
        Panel(
            "epoch",
            f"E, {knots} inner knot{'s' * (knots > 1)}",
            {
                f"{gradient}, {rate}": (runs.epoch, runs.error)
                for (rate, gradient), runs in group.groupby(["rate", "gradient"])
            },
            log=True,
        )
        for knots, group in histories.groupby("inner_knots")
    ]
    constant = final.xs("constant", level="rate").unstack()
    return Finding(
        "BSRNN paper, Figure 4: the truncated and the full gradient",
        "Including the second term of eq. 12 has no obvious advantage. No numbers are printed.",
        "at a constant rate, the full gradient's E after 50 epochs is not a fifth below the truncated one's",
        bool((constant["full"] > 0.8 * constant["truncated"]).all()),
        ["", "Training", "Inner knots", "E"],
        rows,
        note="The paper gives neither its rate nor its sample count. With the adaptive rate the gradients do differ.",
        panels=panels,
        columns=2,
    )


def figure_6(data: Data) -> Finding:
    result, u = paper.example_3(), paper.two_sines()
    x, y = result.state, result.output
    nets = {
        "343 weights, by gradient": (THEIRS, result.net),
        "BSRNN()": (OURS, BSRNN().fit(u, y, states=x)),
        "linear model": (BASELINE, BSRNN(**LINEAR).fit(u, y, states=x)),
    }
    unseen = paper.generalisation({name: net for name, (_, net) in nets.items()}).set_index("model")
    rows: list[list[Any]] = [[PRINTED, "343 weights, by gradient", 720, 0.00099942, None, None]]
    history = result.history
    for name, (role, net) in nets.items():
        error = np.sum((net.simulate(u, x0=1)[:, 0] - y) ** 2)
        trained = (history.epochs, history.error.min()) if role == THEIRS else (None, error)
        rows.append([role, name, *trained, *unseen.loc[name]])
    k = np.arange(1, len(y) + 1)

    def against_epochs(label: str, values: Any) -> Panel:
        return Panel("epoch", label, {"the paper's net": (np.arange(len(values)), values)}, log=True)

    def pair(name: str, true: Any, estimate: Any) -> list[Panel]:
        return [
            Panel("k", name, {"true": (k, true), "the paper's net": (k, estimate)}, truth="true"),
            Panel("k", f"{name} error", {"the paper's net": (k, true - estimate)}),
        ]

    return Finding(
        "BSRNN paper, Figure 6: modelling a plant with a hidden state",
        "The recurrent network learns the plant's state and output, to E < 0.001 in 720 epochs.",
        "E falls below 0.001 within 1,000 epochs",
        bool(history.error.min() < 1e-3),
        ["", "Network", "Epochs", "E", "RMSE, other sines", "RMSE, uniform input"],
        rows,
        note="The last two columns are free runs on inputs that were not taught, which the paper does not try.",
        panels=[
            *pair("state", x, result.state_estimate),
            against_epochs("learning rate", history.rate),
            against_epochs("E", history.error),
            *pair("output", y, result.output_estimate),
        ],
        columns=2,
    )
