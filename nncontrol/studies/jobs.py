"""Running batches of seeds here, on all cores, or on a Dask cluster."""

import itertools
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, as_completed, wait
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from nncontrol.controllers.coercion import as_controller
from nncontrol.core.arrays import whole
from nncontrol.core.digest import digest
from nncontrol.core.errors import NNControlError
from nncontrol.core.model import BlackBox, Model
from nncontrol.core.protocols import Controller, Observer
from nncontrol.core.snapshot import for_another_process, load
from nncontrol.design.closed_loop import ClosedLoop
from nncontrol.design.judgement import Fault
from nncontrol.design.worst_case import BRIEF_RUNS, CaseSearch
from nncontrol.plants.scenario import Scenario
from nncontrol.plants.task import Task
from nncontrol.plants.wired import unwired
from nncontrol.simulation.isolation import Copies, LargeArrays, has_users_code, runs_python, state_outside
from nncontrol.simulation.run import ControllerError, Run
from nncontrol.simulation.simulate import run_seed
from nncontrol.simulation.spread import Spread
from nncontrol.studies.traces import thinned

# Starting workers takes a few seconds, which a shorter study would not win back.
WORTH_WORKERS = 8.0
REPEATED_STEPS = 200
EPISODE_STRIDE = 2**64  # between the seeds of episodes, so that none is another seed's


@dataclass(frozen=True)
class Setup:
    """Everything about a run except its seed."""

    plant: BlackBox
    task: Task
    scenario: Scenario
    controller: Controller
    observer: Observer | None
    engine: str
    metrics: Mapping[str, Callable[[Run], float]] = field(default_factory=dict)
    episodes: int | None = None

    @property
    def is_paced(self) -> bool:
        return getattr(unwired(self.plant), "paced", False)

    @cached_property
    def is_self_contained(self) -> bool:
        """Whether its runs are our own compiled code alone, which shares nothing and draws no random numbers."""
        return isinstance(self.plant, Model) and not has_users_code(self) and self._two_steps().engine == "compiled"

    @property
    def ignores_the_seed(self) -> bool:
        upsets = [field.name for field in fields(Scenario) if field.name != "name" and self.scenario.has(field.name)]
        return not upsets and self.is_self_contained

    @property
    def suits_a_thread(self) -> bool:
        """Whether it spends most of its time in the compiled loop, which lets other threads run."""
        return self._is_costly and self.is_self_contained

    @cached_property
    def _is_costly(self) -> bool:
        return ClosedLoop(self.plant, self.task, self.controller, self.observer).is_costly

    def _two_steps(self) -> Run:
        return replace(self, task=self.task.following(self.task.reference, 2), metrics={}).simulate(0)[0]

    def shortened(self, steps: int) -> "Setup":
        return replace(self, task=replace(self.task, time_limit=min(steps, self.task.length)), metrics={})

    def warm_up(self) -> None:
        """Compile here and once, not in every worker, and not while the runs are being timed."""
        if isinstance(self.plant, Model) and not runs_python([self.plant, self.controller, self.observer]):
            self._two_steps()

    def simulate(self, seed: int) -> tuple[Run, str]:
        """The run, and its status."""
        try:
            run = run_seed(self.plant, self.task, self.scenario, self.controller, seed, self.observer, self.engine)
        except ControllerError as error:
            return error.run, str(error)
        return run, run.status

    def runs(self, seed: int) -> Iterator[tuple[dict[str, Any], Run]]:
        """One seed's episodes. Each has its own noise, and starts with what the controller learned in the last."""
        setup = self
        for episode in range(self.episodes or 1):
            row, run = setup.run(seed + episode * EPISODE_STRIDE)
            yield row | {"seed": seed} | ({"episode": episode} if self.episodes else {}), run
            if self.episodes:
                setup = replace(setup, controller=as_controller(run.controller))

    def run(self, seed: int) -> tuple[dict[str, Any], Run]:
        run, status = self.simulate(seed)
        row = {"seed": seed, "status": status, "diverged": run.diverged, **run.metrics()}
        late = {"late_samples": run.late_samples} if self.is_paced else {}
        own = {name: np.inf if run.diverged else _measured(name, of, run) for name, of in self.metrics.items()}
        return row | {"return": float(run.rewards.sum()), **own, **late, "steps": len(run.output), **run.drawn}, run


def _measured(name: str, metric: Callable[[Run], float], run: Run) -> float:
    try:
        return float(np.asarray(metric(run)).item())
    except Exception as error:
        raise NNControlError(
            f"the metric {name!r} raised {type(error).__name__}: {error}; it must map a run to one number"
        ) from error


@dataclass(frozen=True)
class Job:
    """With ``checked``, it makes sure that a run leaves nothing behind for the next.

    With an ``uncertainty``, it searches that for the worst case in up to so many ``runs``, and gives one row.
    """

    cell: int
    setup: Setup
    seeds: list[int]
    keep_trace: bool = False
    keep_spread: bool = False
    checked: bool = False
    uncertainty: Scenario | None = None
    runs: int = BRIEF_RUNS + 1
    tolerated: Fault = Fault.DIVERGENCE  # a graver fault ends the search


@dataclass(frozen=True)
class Result:
    """The rows of a job's runs, the digest and perhaps the trace of its last, and perhaps the spread of all.

    ``refusal`` says why these runs cannot be compared, if they cannot.
    """

    cell: int
    rows: list[dict[str, Any]]
    behaviour: str | None
    trace: Run | None
    spread: Spread | None
    refusal: str = ""


@dataclass(frozen=True)
class Packed:
    """A job that is ready to run anywhere. Where its parts run a user's Python, it has them only as ``copies``."""

    job: Job
    copies: Copies | None

    @classmethod
    def of(cls, job: Job, files: LargeArrays | None) -> "Packed":
        setup, nothing = job.setup, dict.fromkeys(["plant", "controller", "observer"])
        if setup.is_paced or not runs_python([setup.plant, setup.controller, setup.observer]):
            return cls(job, None)  # on a rig, an interlock must see the real thing
        copies = Copies(setup.plant, (setup.controller, setup.observer), files)
        return cls(replace(job, setup=replace(setup, **nothing)), copies)  # type: ignore[arg-type]

    def new_setup(self) -> Setup:
        if self.copies is None:
            return self.job.setup
        plant, controller, observer = self.copies.new()
        return replace(self.job.setup, plant=plant, controller=controller, observer=observer)


def _worst_case(packed: Packed, uncertainty: Scenario) -> dict[str, Any]:
    setup, copies = packed.new_setup(), packed.copies.new if packed.copies else None
    loop = ClosedLoop(setup.plant, setup.task, setup.controller, setup.observer, copies).brief()
    search = CaseSearch(loop, uncertainty).go_briefly(packed.job.tolerated, packed.job.runs - 1)
    return {
        "passed": not search.outcome.fault,
        "to_blame": search.outcome.is_to_blame,
        "outcome": str(search.outcome),
        "case": search.words(),
        "scenario": search.scenario(),
        "score": search.nominal.score,
        "worst_score": max(outcome.score for outcome in (search.nominal, *search.tried.values())),
        "runs": search.runs,
    }


def work(packed: Packed) -> Result:
    if packed.job.uncertainty is not None:
        return Result(packed.job.cell, [_worst_case(packed, packed.job.uncertainty)], None, None, None)
    job, rows, spread, refusal = packed.job, [], None, ""
    untrained: Any = None
    for seed in job.seeds:
        setup = packed.new_setup()
        before = state_outside(setup.controller, setup.plant) if job.checked and setup.is_paced else None
        for row, run in setup.runs(seed):
            rows.append(row)
            untrained = untrained if row.get("episode") else run
        if job.keep_spread and not run.diverged:
            spread = Spread.of(run).joined(spread)
    if before and before != state_outside(setup.controller, setup.plant):
        refusal = (
            "its run changed a global, a closure or an object that it shares, which the next run on the rig would "
            "meet; keep its state in attributes of its own, or use simulate for each run"
        )
    may_leak = job.checked and run.engine == "python" and isinstance(setup.plant, Model)
    if may_leak and not untrained.repeats(packed.new_setup().shortened(REPEATED_STEPS).simulate(seed)[0]):
        refusal = (
            "two runs with one seed differ, so it keeps or reads something that a study cannot copy, such as a "
            "library's global, a file or the clock; keep its state in attributes of its own"
        )
    trace = thinned(run) if job.keep_trace else None
    return Result(job.cell, rows, digest([run.output, run.input]), trace, spread, refusal)


def _payload(job: Job, files: LargeArrays | None) -> bytes:
    try:
        return for_another_process(Packed.of(job, files))
    except Exception as error:  # whatever a handle's __reduce__ raises
        raise NNControlError(
            f"{job.setup.controller.name} on {job.setup.plant.name} cannot be sent to a worker: {error}; "
            "run the study with n_jobs=1"
        ) from error


def _can_send(jobs: list[Job], files: LargeArrays) -> bool:
    try:
        for job in {job.cell: job for job in jobs}.values():
            _payload(job, files)
    except NNControlError:
        return False
    return True


def _work_on(payload: bytes) -> Result:
    return work(load(payload))


def progress_bar(shown: bool) -> Progress:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, disable=not (shown and console.is_terminal))


class Runner:
    """Yields results as they finish. With no ``n_jobs``, it takes all cores once the work proves long enough."""

    def __init__(self, n_jobs: int | None, client: Any, runs: int) -> None:
        if n_jobs not in (None, -1):
            whole(n_jobs, "n_jobs")
        self.n_jobs, self.client, self.runs_left = n_jobs, client, runs
        self._seconds, self._runs_done, self._files = 0.0, 0, LargeArrays()

    def close(self) -> None:
        self._files.close()

    def results(self, jobs: list[Job]) -> Iterator[Result]:
        waiting = iter(jobs)
        if self.client is not None:
            yield from self._on_cluster(waiting)
            return
        last = time.perf_counter()
        for job, result in self._here(waiting, threads=not any(job.setup.is_paced for job in jobs)):
            yield result
            started, last = last, time.perf_counter()
            if not job.seeds:
                continue
            self._seconds += last - started
            self._runs_done += len(job.seeds)
            self.runs_left -= len(job.seeds)
            if (
                self.n_jobs is None
                and self._seconds > 0.5
                and self._seconds / self._runs_done * self.runs_left > WORTH_WORKERS
            ):
                self.n_jobs = -1 if _can_send(jobs, self._files) else 1
        if self.n_jobs not in (None, 1):
            from joblib import Parallel, delayed

            # Plain pickles, because joblib would hand large arrays over as read-only memory maps.
            pool = Parallel(self.n_jobs, return_as="generator_unordered")
            with warnings.catch_warnings():
                # joblib replaces a worker that has grown, as one does by importing torch. No job is lost.
                warnings.filterwarnings("ignore", "A worker stopped while some jobs")
                yield from pool(delayed(_work_on)(_payload(job, self._files)) for job in waiting)

    def _here(self, waiting: Iterator[Job], threads: bool) -> Iterator[tuple[Job, Result]]:
        """In this process, until the study moves to workers. Threads need no time to start."""
        from joblib import cpu_count

        running: dict[Future[Result], Job] = {}
        with ThreadPoolExecutor(cores := cpu_count()) as pool:
            while self.n_jobs in (None, 1) and (job := next(waiting, None)):
                if threads and self.n_jobs is None and job.setup.suits_a_thread:
                    running[pool.submit(work, Packed(job, None))] = job
                else:
                    yield job, work(Packed.of(job, self._files))
                if len(running) >= cores:
                    done = wait(running, return_when=FIRST_COMPLETED).done
                    yield from ((running.pop(future), future.result()) for future in done)
            yield from ((running[future], future.result()) for future in as_completed(running))

    def _on_cluster(self, waiting: Iterator[Job]) -> Iterator[Result]:
        import distributed

        def submit(count: int) -> list[Any]:
            # Each task carries its own data, so the scheduler can run it again if its worker is lost.
            payloads = (_payload(job, None) for job in itertools.islice(waiting, count))
            return [self.client.submit(_work_on, payload, pure=False) for payload in payloads]

        running = distributed.as_completed(submit(16 + 4 * sum(self.client.nthreads().values())), loop=self.client.loop)
        for future in running:
            yield future.result()
            future.release()
            running.update(submit(1))


def connect(address: str) -> Any:
    """A client for the Dask scheduler at ``address``."""
    try:
        from distributed import Client
    except ImportError as error:
        raise NNControlError("a cluster needs Dask; install nncontrol with its [dask] extra") from error
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise NNControlError(f"no Dask scheduler answers at {address}: {error}") from error
