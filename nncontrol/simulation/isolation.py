"""Keeping the runs of a study or a design from affecting each other, where they run a user's Python."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nncontrol.core.digest import digest
from nncontrol.core.model import BlackBox, Model
from nncontrol.core.snapshot import Snapshot, can_copy, is_kernel, is_plain, is_users_code, reach
from nncontrol.core.user_code import PACKAGES, package_of
from nncontrol.models.equations import why_slow
from nncontrol.plants.wired import unwired

LARGE = 1_000_000  # bytes of an array, above which a copy costs more than mapping a file


@dataclass(frozen=True)
class Mapped:
    """A large array in a file. Each run maps it, and only the pages that it writes to are copied."""

    path: Path

    def array(self) -> Any:
        return np.asarray(np.load(self.path, mmap_mode="c"))


class LargeArrays:
    """Writes each array once, however many controllers use it. ``close`` removes the files."""

    def __init__(self) -> None:
        self._written: dict[int, tuple[Any, Mapped]] = {}

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="nncontrol-", ignore_cleanup_errors=True)

    def mapped(self, array: Any) -> Mapped:
        if id(array) not in self._written:
            np.save(path := Path(self._folder.name, f"{len(self._written)}.npy"), array)
            self._written[id(array)] = array, Mapped(path)
        return self._written[id(array)][1]

    def close(self) -> None:
        if self._written:
            self._folder.cleanup()


def is_large(thing: Any) -> bool:
    return type(thing) is np.ndarray and thing.nbytes > LARGE and not thing.dtype.hasobject


class Copies:
    """New copies of a plant and of ``others``, with all that their code reaches. What they share, the copies share.

    Without ``files``, as for another machine, large arrays are copied like any other.
    """

    def __init__(self, plant: BlackBox, others: tuple[Any, ...], files: LargeArrays | None) -> None:
        own = {id(part): part for part in _parts_that_stay(plant)}

        def keep(thing: Any) -> bool:
            return id(thing) in own or (files is not None and is_large(thing)) or _needs_no_copy(thing)

        self._snapshot = snapshot = Snapshot((plant, *others), keep)
        if files:
            snapshot.kept = [files.mapped(x) if is_large(x) and id(x) not in own else x for x in snapshot.kept]

    def new(self) -> tuple[Any, ...]:
        return self._snapshot.copy(lambda thing: thing.array() if isinstance(thing, Mapped) else thing)


def _parts_that_stay(plant: BlackBox) -> list[Any]:
    """An outside plant that cannot be copied is used itself, and a controller that reads it must see that one."""
    return [] if isinstance(plant, Model) or can_copy(plant) else parts_of(plant)


def parts_of(plant: BlackBox) -> list[Any]:
    """The objects behind an outside plant."""
    inner = unwired(plant)
    return reach([plant, vars(getattr(inner, "source", inner))])


def runs_python(thing: Any) -> bool:
    """Whether a run would call a user's Python through this object. Compiled code cannot keep anything."""
    return any(map(is_users_code, Snapshot(thing, lambda part: _is_data(part) or _is_compiled_model(part)).reached))


def has_users_code(thing: Any) -> bool:
    """The same, for code that is compiled too."""
    return any(is_users_code(getattr(part, "py_func", part) if is_kernel(part) else part) for part in reach(thing))


def _is_data(thing: Any) -> bool:
    return isinstance(thing, np.ndarray) and not thing.dtype.hasobject


def _is_compiled_model(thing: Any) -> bool:
    return isinstance(thing, Model) and why_slow(thing) is None


def _needs_no_copy(thing: Any) -> bool:
    """Our own objects never change, so they are copied only on the way to a user's code."""
    if _is_compiled_model(thing):
        return True
    return package_of(thing) in PACKAGES and not is_plain(thing) and not runs_python(thing)


def state_outside(controller: Any, rig: BlackBox) -> str | None:
    """A digest of all that a controller can change, apart from the rig."""
    ignored = {id(part): part for part in parts_of(rig) if not is_users_code(part)}
    return digest(controller, lambda thing: id(thing) in ignored or not (is_plain(thing) or can_copy(thing)))
