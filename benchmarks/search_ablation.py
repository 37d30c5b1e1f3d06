"""What each heuristic of the structure search gains, on generated plants.

A heuristic is left out by editing its function's source in memory. Each row gives the error on fresh inputs without
it, as a ratio to the error with it: the geometric mean over a family of cases, and the worst case.

    python benchmarks/search_ablation.py [FAMILY ...] [--seeds 2] [--first-seed 0] [--only WORDS]
"""

import argparse
import copy
import inspect
import textwrap
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pkgutil import resolve_name
from time import process_time
from unittest import mock

import numpy as np
import search_cases as c
from printing import header, row

import nncontrol as nc
from nncontrol.identification.search import run


@contextmanager
def edited(name, old, new):
    """Run with ``old`` replaced by ``new`` in the source of the named function."""
    function = inspect.unwrap(resolve_name(f"nncontrol.{name}"))
    source, original, scope = textwrap.dedent(inspect.getsource(function)), function.__code__, {}
    if old not in source:
        raise LookupError(f"{name} no longer holds {old!r}")
    exec(source.replace(old, new), function.__globals__, scope)
    function.__code__ = inspect.unwrap(scope[function.__name__]).__code__
    try:
        yield
    finally:
        function.__code__ = original


@np.errstate(all="ignore")
def relative_error(outputs, wanted):
    """The RMSE as a share of the spread. All runs that are no use count alike, and so do all that are exact."""
    error = np.sqrt(np.mean(((outputs - wanted) / wanted.std(axis=0))[c.GIVEN :] ** 2))
    return float(np.clip(np.nan_to_num(error, nan=2), 1e-3, 2))


def simulation(method, **options):
    def error(case):
        try:
            model = nc.identify(case.u, case.y, 1.0, method, **options)
        except nc.NNControlError:  # it found nothing nonlinear
            model = nc.identify(case.u, case.y, 1.0, "linear", **options)
        return relative_error(model.simulate(case.fresh, case.measured[: c.GIVEN]), case.truth)

    return error


def network(**settings):
    def error(case):
        net = nc.BSRNN(**settings).fit(case.u, case.y)
        return relative_error(net.simulate(case.fresh, case.measured[: c.GIVEN]), case.truth)

    return error


@dataclass(frozen=True)
class Family:
    """Cases, how one is fitted and scored, and the edit that leaves out each heuristic.

    The edits in ``setting`` hold throughout, and keep the work small. With ``one_search`` the heuristics act only
    after the search, which is then run once for each case.
    """

    kinds: tuple
    error: Callable
    heuristics: dict
    setting: tuple = ()
    one_search: bool = False


S, N, B = "identification.search.", "networks.search.", "networks.bsrnn."
GROW, NARX, JUDGED = S + "projections:_grow", S + "narx:_structures", S + "criterion:PredictionSearch.judged"
SEEDING, LEARNER, P = S + "projections:search_projections", N + "lagged:LaggedFit.", "identification.process."
ONE_FOLD = S + "held_out:make_folds", "<= _CROSS_VALIDATED", "< 0"
NO_NARX = S + "narx:search_narx", "_structures(search, lags)", "()"
NO_PROJECTIONS = SEEDING, "if not usable:", "if True:"
FAMILIES = {
    "linear": Family(
        (c.delayed, c.delayed_under_smooth_input, c.feedthrough, c.closed_loop, c.regulated, c.resonant, c.two_by_two,
         c.disturbed, c.drifting, c.slow_overflow),
        simulation("linear"),
        {
            "other disturbances as starts": (P + "structures:stepwise", "_other_disturbances(ranked()[0])", "()"),
            "second scan of each input": (P + "structures:stepwise", "_rescanned(ranked()[0], j)", "()"),
            "fair horizons": (S + "run:run_search", "if survey.feedback", "if False"),
            "more than chance": (S + "criterion:beats", "_CHANCE * standard_error", "0"),
            "warm start from the order below": (S + "linear:_ladder", "if np.isfinite(fit.error)", "if False"),
            "sooner lags": (S + "linear:search_linear", "in _SOONER", "in (0,)"),
            "plain lags as a start": (S + "linear:_ladder", "while starts:", "del starts[1]\n    while starts:"),
            "price of a lasting motion": (JUDGED, "max(map(self.price_of_lasting, candidate.models))", "1"),
            "ARX candidates": (S + "linear:search_arx", "in ARX_ORDERS", "in (1,)"),
            "drift": ("identification.assembly:assembled", "if all(model.poles", "if False and all(model.poles"),
        },
    ),
    "narx": Family(
        (c.stiff_spring, c.friction, c.servo, c.rigid_body, c.products, c.sine_map, c.squared_feedthrough,
         c.periodic),
        simulation("bsrnn"),
        {
            "polynomial terms": (NARX, "if terms and 4 *", "if False and 4 *"),
            "bilinear coupling": (NARX, "(coupling, ", "("),
            "differences": (NARX, "if smooth and", "if False and"),
            "fine knots": (NARX, "if terms and len(terms) <= 2", "if False and terms"),
            "full additive model": (NARX, ", singles + own]", "]"),
            "feedthrough if nothing is explained": (S + "narx:search_narx", "> 0.7", "> 1e9"),
            "continuation in the horizon": (LEARNER + "start", "(10, 100, self.search.horizon)", "(None,)"),
            "start from the direct solution": (LEARNER + "refined", "self.direct(smoothing)", "model"),
            "denoised start": (LEARNER + "refined", "model.denoised_start(u, y)", "None"),
            "scaled penalty": (LEARNER + "refined", "penalty = smoothing *", "penalty = smoothing or "),
            "repeated input": (JUDGED, "if self.repeated and", "if False and"),
        },
        (ONE_FOLD, NO_PROJECTIONS),
    ),
    "projections": Family(
        (c.hammerstein, c.wiener, c.wiener_hammerstein, c.sampled_spring, c.overflow),
        simulation("bsrnn"),
        {
            "several orders": (SEEDING, "for i in orders if", "for i in [plateau] if"),
            "saturation": (SEEDING, "_saturation(search)", "None"),
            "limit on chance": (S + "criterion:beats", "else 1.2", "else np.inf"),
            "move: knots": (GROW, "if not gains_by_knots", "if False and gains_by_knots"),
            "move: state": (GROW, "gains(map(with_state, branch.fits))", "pass"),
            "move: sooner input": (GROW, "least_lags)).tolist()", "np.inf)).tolist()"),
            "random projections": (S + "projections:_projections", ", *random]", "]"),
            "even and odd starts": (S + "projections:_with_unit", ", _SHAPES)", ", _SHAPES[:1])"),
        },
        (ONE_FOLD, NO_NARX),
    ),
    "finish": Family(
        (c.hammerstein, c.wiener, c.wiener_hammerstein, c.stiff_spring, c.friction, c.products, c.overflow, c.periodic),
        simulation("auto"),
        {
            "check on the refit": (S + "finish:finish", "1.2 * before", "1e99"),
            "cubic continuation": (S + "finish:finish", "if isinstance(model, StateSpace) and", "if False and"),
            "probe of the continuation": (S + "finish:finish", "< 0.1:", "< np.inf:"),
        },
        one_search=True,
    ),
    "bsrnn": Family(
        (c.resonant, c.hammerstein, c.friction, c.overflow, c.slow_overflow, c.products),
        network(lags=5),
        {
            "multiple shooting": (B + "training:PenalisedTraining.dynamics", "// RESTARTS", ""),
            "ranked pairs": (B + "training:PenalisedTraining._pairs", "if search.horizon and", "if False and"),
            "runaway probe": (B + "training:_finished", "y if search.horizon == 1", "y if True"),
        },
    ),
    "hidden": Family(
        (c.resonant, c.hammerstein, c.wiener, c.stiff_spring, c.servo, c.slow_overflow),
        network(lags=2, hidden=1, pairwise=False),
        {
            "shrinking an unstable guess": (B + "hidden:linear_system", "range(100)", "()"),
            "first rows unscored": (B + "hidden:output_error", "joint, skip)", "joint, 0)"),
            "early stopping": (B + "hidden:HiddenLearner.refined", "tolerance=0.02", "tolerance=1e-3"),
        },
    ),
}  # fmt: skip


def remembering(search):
    """``run_search``, which gives its first result for the same data again."""
    results = {}

    def remembered(data, *arguments):
        key = data.recordings[0][1].tobytes()
        if key not in results:
            results[key] = search(data, *arguments)
        return results[key]._replace(search=copy.copy(results[key].search))

    return remembered


def ablate(name, family, seeds, only):
    drawn = c.draw(family.kinds, seeds)

    def errors():
        started = process_time()
        return np.array([family.error(case) for case in drawn.values()]), process_time() - started

    with ExitStack() as stack:
        for edit in family.setting:
            stack.enter_context(edited(*edit))
        if family.one_search:
            stack.enter_context(mock.patch.object(run, "run_search", remembering(run.run_search)))
        usual, seconds = errors()
        header(f"{name}, {len(drawn)} cases: without", "Mean ratio", "Worst", "in", "Best", "CPU s")
        row(f"nothing (error {np.exp(np.log(usual).mean()):.2%})", 1.0, 1.0, "", 1.0, seconds)
        for heuristic, edit in family.heuristics.items():
            if only in heuristic:
                with edited(*edit):
                    without, seconds = errors()
                ratios = without / usual
                worst = list(drawn)[ratios.argmax()] if ratios.max() > 1.005 else ""
                row(heuristic, np.exp(np.log(ratios).mean()), ratios.max(), worst, ratios.min(), seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"any of {', '.join(FAMILIES)}; all by default")
    parser.add_argument("--seeds", type=int, default=2, help="how many cases of each kind")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the heuristics whose names hold these words")
    options = parser.parse_args()
    for name in options.families or FAMILIES:
        ablate(name, FAMILIES[name], range(options.first_seed, options.first_seed + options.seeds), options.only)
