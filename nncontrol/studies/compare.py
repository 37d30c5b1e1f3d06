"""Every controller on every plant, in every scenario, over many seeds."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from rich.progress import Progress

from nncontrol import __version__
from nncontrol.controllers.designer import Designer
from nncontrol.core.arrays import whole
from nncontrol.core.digest import digest
from nncontrol.core.errors import NNControlError
from nncontrol.core.files import PathLike
from nncontrol.core.model import Model
from nncontrol.core.protocols import Controller, Observer
from nncontrol.core.scoring import METRICS
from nncontrol.design.catalogue import DEFAULT_CONTROLLERS, SPARE_CONTROLLERS
from nncontrol.design.uncertainty import uncertainty_of
from nncontrol.plants.scenario import Scenario, get_scenario, scenario_name
from nncontrol.simulation.env import unwrap
from nncontrol.simulation.run import Run
from nncontrol.simulation.spread import Spread
from nncontrol.studies.checkpoint import Checkpoint
from nncontrol.studies.jobs import Job, Result, Runner, Setup, connect, progress_bar
from nncontrol.studies.planning import Recipe, Usual, inside, plan_cells
from nncontrol.studies.settings import describe
from nncontrol.studies.statistics import CELL
from nncontrol.studies.study import MOST_PLOTTED, Study, robustness_table

COLUMNS = [*CELL, "seed", "status", "diverged", *METRICS, "return"]
OTHER_COLUMNS = ("episode", "samples", "steps", "runs", "note", "preview", "model_use")
MOST_RUNS = 5_000_000
MOST_TRACES = 384
MOST_SPREADS, SPREAD_SEEDS = 2000, 100


def compare(
    env: Any,
    controllers: Any = None,
    scenarios: Any = None,
    seeds: int | Iterable[int] = 5,
    *,
    episodes: int | None = None,
    metrics: Any = None,
    observer: Observer | str | None = None,
    preview: int | str | None = None,
    robustness: bool = True,
    engine: str = "auto",
    n_jobs: int | None = None,
    client: Any = None,
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> Study:
    """Run every controller in every scenario, on the same noise for each seed.

    A run that diverges, or whose controller fails, is a row like any other and costs no other run.

    Parameters
    ----------
    env
        One env, or a list or dict of them.
    controllers
        A dict from labels to controllers, or a list. A name such as ``"pid"`` is made anew for each plant, and so
        is a ``designer``; see also ``sweep``. The first is the baseline for paired differences. By default the PID and
        three simple learning laws, joined by ``"lqr"`` and ``"mpc"`` if none of those can hold some plant.
    scenarios
        Names or ``Scenario`` objects, in a list or in a dict with labels. By default each env's own.
    seeds
        How many, counted from 0, or the seeds themselves.
    episodes
        Run each seed so many times, with new noise, and carry what each controller learns from one run to the next.
        The last is scored; see ``Study.learning_curves``. The search for the worst case starts untrained.
    metrics
        Your own, as a dict from names to functions that map a ``Run`` to a number. Smaller is taken as better.
    observer
        An observer, or a name for ``make_observer``, which then makes one for each plant and scenario.
        Without one, ``"lqr"`` alone gets a Kalman filter.
    preview
        How many samples of the coming reference every controller is offered, or ``"all"``. By default each env's
        own, which is 1.
    robustness
        Whether to search the task's uncertainty for the worst case of each plant's best controllers, in up to 56 runs
        each. It changes no ranking, but the verdict says if the winner fails there. Plants without equations
        are left out.
    n_jobs
        Worker processes; −1 is one a core. By default all cores, unless the study is over in seconds.
    client
        A Dask client, or a scheduler's address. Results are the same for any number of workers.
    checkpoint
        A file that keeps each finished run. Repeat the call to resume; what cannot be shown unchanged is run again.
    """
    envs = labelled(env, "plants", lambda e: unwrap(e).plant.name)
    entries = labelled(DEFAULT_CONTROLLERS if controllers is None else controllers, "controllers", controller_name)
    named = not (controllers is None or isinstance(controllers, Usual))
    cases = {"": None} if scenarios is None else labelled(scenarios, "scenarios", scenario_name)
    chosen, episodes = seeds_of(seeds), None if episodes is None else whole(episodes, "episodes")
    if not 0 < len(envs) * len(entries) * len(cases) * len(chosen) * (episodes or 1) <= MOST_RUNS:
        raise NNControlError(f"a study takes from 1 to {MOST_RUNS:,} runs; change the number of seeds")
    metrics = labelled(metrics, "metrics", controller_name) if metrics else {}
    for name, metric in metrics.items():
        if not callable(metric) or "." in name or name in (*COLUMNS, *OTHER_COLUMNS):
            raise NNControlError(f"the metric {name!r} must be a function of a run, with a new name that has no dot")

    with ExitStack() as stack:
        store = None if checkpoint is None else stack.enter_context(closing(Checkpoint(checkpoint)))
        if isinstance(client, str):
            client = stack.enter_context(closing(connect(client)))
        bar = stack.enter_context(progress_bar(progress))
        cells: list[dict[str, Any]] = []
        setups = {}
        for group in (entries, {name: name for name in SPARE_CONTROLLERS}):
            for label, plant_env in bar.track(envs.items(), description="Designing controllers"):
                for cell, setup in plan_cells(plant_env, group, cases, observer, engine, preview):
                    if setup:
                        setups[len(cells)] = replace(setup, metrics=metrics, episodes=episodes)
                    cells.append({"plant": label, **cell})
            if named or {cells[i]["plant"] for i in setups} == envs.keys():
                break
        if not cells:
            get_scenario(next(iter(cases.values())) or "nominal", unwrap(plant_env))  # raises the reason
        runner = stack.enter_context(closing(Runner(n_jobs, client, len(setups) * len(chosen))))
        table, traces, spreads = _run(cells, setups, list(chosen), runner, store, bar)
        study = Study(table, pd.DataFrame(cells), traces, {"metrics": list(metrics)}, spreads)
        if len(setups) > MOST_TRACES:
            study = _with_plotted_traces(study, setups, chosen[0], runner)
        inner = {label: inside(item, preview) for label, item in envs.items()}
        doubts = {label: uncertainty_of(e) for label, e in inner.items() if robustness and isinstance(e.plant, Model)}
        study = replace(study, robustness=_worst_cases(study, setups, doubts, runner, bar))

    settings = describe(inner, cells, setups, doubts) | {
        "seeds": len(chosen) if isinstance(chosen, range) else chosen,
        "engine": engine,
        "metrics": list(metrics),
        **({"episodes": episodes} if episodes else {}),
    }
    return replace(study, settings=settings)


def seeds_of(seeds: int | Iterable[int]) -> list[int] | range:
    if isinstance(seeds, Iterable) and not isinstance(seeds, str):
        return list(dict.fromkeys(whole(seed, "seed", 0) for seed in seeds))
    return range(whole(seeds, "seeds"))


def controller_name(entry: Any) -> str:
    if isinstance(entry, str):
        return entry
    return str(
        entry.name
        if isinstance(entry, Recipe | Controller | Designer)
        else getattr(entry, "__name__", type(entry).__name__)
    )


def labelled(items: Any, what: str, name_of: Any) -> dict[str, Any]:
    if isinstance(items, Mapping):
        named = {str(label): item for label, item in items.items()}
    else:
        items = items if isinstance(items, list | tuple) else [items]
        named = {name_of(item): item for item in items}
    if len(named) < len(items):
        raise NNControlError(f"two of the {what} have the same name; name them apart, or give a dict with labels")
    if not named:
        raise NNControlError(f"no {what} were given")
    return named


def _run(
    cells: list[dict[str, Any]], setups: dict[int, Setup], seeds: list[int], runner: Runner, store: Checkpoint | None,
    bar: Progress,
) -> tuple[pd.DataFrame, dict[Any, Run], dict[Any, Spread]]:  # fmt: skip
    """The first seed always runs: it gives the trace, and shows that saved runs came from this very setup."""
    task = bar.add_task("Running", total=len(setups) * len(seeds))
    traced, banded = set(list(setups)[:MOST_TRACES]), len(seeds) > 1 and len(setups) <= MOST_SPREADS
    spreads: dict[int, Spread] = {}
    rows: dict[int, dict[int, list[dict[str, Any]]]] = {i: {} for i in setups}  # by cell, seed and episode
    keys, traces, jobs = {}, {}, []
    batch = int(np.clip(len(setups) * len(seeds) // 200, 1, 100))

    def record(cell: int, new: list[dict[str, Any]]) -> None:
        for row in sorted(new, key=lambda row: row.get("episode", 0)):
            rows[cell].setdefault(row["seed"], []).append(row)
        bar.advance(task, len({row["seed"] for row in new}))

    def widen(result: Result) -> None:
        if result.spread:
            spreads[result.cell] = result.spread.joined(spreads.get(result.cell))

    several = len(setups) * len(seeds) > 1
    first = [Job(i, setup, seeds[:1], i in traced, banded, checked=several) for i, setup in setups.items()]
    for result in runner.results(first):
        i, later = result.cell, set(seeds[1:])
        if result.refusal:
            cells[i]["excluded"] = result.refusal
            bar.advance(task, len(seeds))
            del setups[i]
            continue
        traces[i] = result.trace
        widen(result)
        record(i, result.rows)
        if later and setups[i].ignores_the_seed:
            record(i, [row | {"seed": seed} for seed in later for row in result.rows])
            runner.runs_left -= len(later)
            if i in spreads:
                spreads[i] = replace(spreads[i], seeds=min(len(seeds), SPREAD_SEEDS))
        elif store and (key := digest([__version__, COLUMNS, setups[i], result.behaviour])):
            keys[i] = key
            record(i, [row for row in store.rows(keys[i]) if row["seed"] in later])
            runner.runs_left -= len(rows[i]) - 1
        missing = [seed for seed in seeds if seed not in rows[i]]
        jobs += [
            Job(i, setups[i], missing[at : at + batch], keep_spread=banded and at < SPREAD_SEEDS - 1)
            for at in range(0, len(missing), batch)
        ]
    for result in runner.results(jobs):
        if store and result.cell in keys:
            store.add(keys[result.cell], result.rows)
        record(result.cell, result.rows)
        widen(result)

    names = {i: tuple(cells[i][key] for key in CELL) for i in setups}
    frames = []
    for i in setups:
        finished = rows.pop(i)
        runs = [row for seed in seeds for row in finished[seed]]
        frames.append(pd.DataFrame(runs).assign(**dict(zip(CELL, names[i], strict=True))))
    table = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=COLUMNS).astype({"diverged": bool})
    table = table[list(dict.fromkeys([*CELL, "seed", *table.columns.intersection(["episode"]), *COLUMNS, *table]))]
    kept = {names[i]: trace for i in setups if (trace := traces[i])}
    return table, kept, {names[i]: spreads[i] for i in setups if i in spreads}


def _worst_cases(
    study: Study, setups: dict[int, Setup], doubts: dict[str, Scenario], runner: Runner, bar: Progress
) -> pd.DataFrame:
    """Of the best controllers that each plant could run, with the observer of its first scenario."""
    if not (doubts and setups):
        return robustness_table()
    places, cells = (
        {name: place for place, name in enumerate(study.ranking().controller)},
        study.cells.loc[list(setups)],
    )
    cells = cells[cells.plant.isin(list(doubts))].drop_duplicates(["plant", "controller"])
    cells = cells.sort_values("controller", key=lambda names: names.map(places), kind="stable")
    cells = (
        cells.groupby("plant")
        .head(MOST_PLOTTED)
        .sort_values("plant", key=lambda names: names.map(list(doubts).index), kind="stable")
    )
    jobs = [Job(i, replace(setups[i], metrics={}), [], uncertainty=doubts[plant]) for i, plant in cells.plant.items()]
    results = bar.track(runner.results(jobs), len(jobs), description="Searching for worst cases")
    found = {result.cell: result.rows[0] for result in results}
    return robustness_table(cell | found[i] for i, cell in cells[["plant", "controller"]].to_dict("index").items())


def _with_plotted_traces(study: Study, setups: dict[int, Setup], seed: int, runner: Runner) -> Study:
    """Only the results tell which runs deserve a plot, so a large study runs those again that it did not keep."""
    names, plotted = list(study.cells[CELL].itertuples(index=False, name=None)), study.plotted()
    wanted = [i for i in setups if names[i][2] in plotted[names[i][:2]]][:MOST_TRACES]
    jobs = [Job(i, setups[i], [seed], keep_trace=True) for i in wanted if names[i] not in study.traces]
    traces = study.traces | {names[result.cell]: result.trace for result in runner.results(jobs) if result.trace}
    keys = [names[i] for i in wanted]
    spreads = {key: study.spreads[key] for key in keys if key in study.spreads}
    return replace(study, traces={key: traces[key] for key in keys}, spreads=spreads)
