"""Designing the controllers and observers that a study runs."""

import dataclasses
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial, update_wrapper
from typing import Any

from nncontrol.controllers.designer import Designer, as_designer
from nncontrol.controllers.wrapper_effects import EVERY_EFFECT
from nncontrol.core.errors import NNControlError, NotApplicableError, unknown_name
from nncontrol.core.protocols import Controller, Observer
from nncontrol.design.catalogue import make_controller, prepare
from nncontrol.plants.scenario import get_scenario
from nncontrol.simulation.env import ControlEnv
from nncontrol.simulation.simulate import check_fit
from nncontrol.simulation.wrappers import as_wrapped, controller_for
from nncontrol.studies.jobs import Setup


@dataclass(frozen=True)
class Recipe:
    """A controller to be made for each plant, by ``make_controller(name, env, **options)``."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)


class Usual(dict[str, Any]):
    """Controllers that the user did not choose. Others may join them, for a plant that none of them can hold."""


def variant(controller: Any, settings: dict[str, Any]) -> Any:
    """A name, a class or function that makes a controller, or one of our controllers, with these settings."""
    if isinstance(controller, str):
        return Recipe(controller, settings)
    if design := as_designer(controller):
        if not _takes(design.design, "env", **settings):
            raise NNControlError(f"the design {design.name} must take an env, and {', '.join(settings)} as keywords")
        return Designer(partial(design.design, **settings))
    if dataclasses.is_dataclass(controller) and not isinstance(controller, type):
        known = [part.name for part in dataclasses.fields(controller) if part.init]
        for name in settings.keys() - known:
            raise unknown_name(f"{type(controller).__name__} setting", name, known)
        return dataclasses.replace(controller, **settings)
    if not isinstance(controller, type) and hasattr(controller, "act"):
        kind = type(controller).__name__
        raise NNControlError(f"give the class {kind}, not an object of it, so that each setting gets a new one")
    if (
        inspect.isfunction(controller)
        and not _takes(controller, **settings)
        and _takes(controller, "r", "y", **settings)
    ):
        return update_wrapper(partial(controller, **settings), controller)  # a law with keywords keeps its attributes
    try:
        inspect.signature(controller).bind(**settings)
    except TypeError as error:
        raise NNControlError(
            f"give a controller's name, or a class or function that takes {', '.join(settings)} as keywords: {error}"
        ) from error
    return controller(**settings)


def is_designed(entry: Any) -> bool:
    """Whether it is made for each plant, and so can come with no observer of its own."""
    return isinstance(entry, str | Recipe) or bool(as_designer(entry))


def _takes(function: Any, /, *arguments: Any, **keywords: Any) -> bool:
    with suppress(TypeError):
        return bool(inspect.signature(function).bind(*arguments, **keywords))
    return False


def sweep(name: Any, **choices: Iterable[Any]) -> dict[str, Any]:
    """A controller for each combination of settings, ready for ``compare``.

    ``name`` may also be a class, function or ``designer`` that takes the settings as keywords, or a controller to vary.

    >>> list(sweep("adaptive-grnn", rate=[0.5, 1]))
    ['adaptive-grnn rate=0.5', 'adaptive-grnn rate=1']
    """
    lists = [
        [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
        for values in choices.values()
    ]
    label = name.name if isinstance(name, Designer) else getattr(name, "__name__", type(name).__name__)
    label = name if isinstance(name, str) else label.strip("<>")
    words = [[f"{key}={_tidy(value)}" for value in values] for key, values in zip(choices, lists, strict=True)]
    return {
        " ".join([label, *parts]): variant(name, dict(zip(choices, values, strict=True)))
        for parts, values in zip(itertools.product(*words), itertools.product(*lists), strict=True)
    }


def _tidy(value: Any) -> Any:
    """Without rounding's tail, as in 0.30000000000000004."""
    return float(f"{value:.14g}") if isinstance(value, float) else value


def inside(wrapped: Any, preview: int | str | None) -> ControlEnv:
    """The env as a study runs it. Each controller is held to the wrappers when it is planned."""
    env = as_wrapped(wrapped, "compare", EVERY_EFFECT)
    return env.with_task(env.task.announcing(preview))


def plan_cells(
    wrapped: Any, entries: dict[str, Any], cases: dict[str, Any], observer: Any, engine: str, preview: int | str | None
) -> Iterator[tuple[dict[str, Any], Setup | None]]:
    """Each cell of one plant, with its setup unless a method's assumptions exclude the plant."""
    env, scenarios = inside(wrapped, preview), []
    for name, case in cases.items():
        with suppress(NotApplicableError):  # a rotor fault, on a plant without rotors
            scenarios.append(env.scenario if case is None else dataclasses.replace(get_scenario(case, env), name=name))
    controllers = _design(env, wrapped, entries) if scenarios else {}

    @cache
    def named_observer(name: str, case: int) -> Observer | str:
        from nncontrol.design.observers import make_observer

        try:
            return make_observer(name, env, scenario=scenarios[case])
        except NotApplicableError as reason:
            return str(reason)

    for case, scenario in enumerate(scenarios):
        for label, controller in controllers.items():
            cell = {"scenario": scenario.name, "controller": label, "model_use": "", "preview": 0, "excluded": ""}
            if isinstance(controller, str):
                yield cell | {"excluded": controller}, None
                continue
            watcher = observer
            if watcher is None and controller.states_needed and is_designed(entries[label]):
                watcher = "kalman"
            if isinstance(watcher, str):
                watcher = named_observer(watcher, case)
            if isinstance(watcher, str):
                yield cell | {"excluded": watcher}, None
                continue
            check_fit(env, scenario, controller, watcher, engine)
            setup = Setup(env.plant, env.task, scenario, controller, watcher, engine)
            if case == 0 and controller.interface:
                setup.warm_up()
            yield cell | {"model_use": controller.model_use, "preview": env.task.announced(controller.preview)}, setup


def _design(env: ControlEnv, wrapped: Any, entries: dict[str, Any]) -> dict[str, Controller | str]:
    """Each controller, or the reason that there is none for this plant."""
    made: dict[str, Controller | str] = {}
    tuned = None
    recipes = {label: Recipe(entry) if isinstance(entry, str) else entry for label, entry in entries.items()}
    for recipe in recipes.values():
        if isinstance(recipe, Recipe):
            prepare(recipe.name, recipe.options)
    for label, entry in entries.items():
        recipe = recipes[label]
        if not isinstance(recipe, Recipe):
            design = as_designer(entry)
            excusable = NNControlError if design else NotApplicableError  # a design may suit only some plants
            try:
                made[label] = controller_for(design(env) if design else entry, wrapped, "compare")[0]
            except excusable as reason:
                made[label] = str(reason)
            continue
        as_wrapped(wrapped, "compare")  # only an agent runs through wrappers
        teacher = {"teacher": tuned} if recipe.name == "predictive-grnn" else {}
        try:
            made[label] = make_controller(recipe.name, env, **{**teacher, **recipe.options})
            tuned = made[label] if recipe == Recipe("pid") and not getattr(made[label], "is_composed", True) else tuned
        except NotApplicableError as reason:
            made[label] = str(reason)
    return made
