"""Keeping a study's finished runs on disk, each under a digest of its settings."""

import dataclasses
import hashlib
import json
import sqlite3
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nncontrol.core.errors import NNControlError
from nncontrol.core.files import PathLike, check_writable

APPLICATION_ID = 0x6E6E6331  # "nnc1"
DEEPEST = 12


class Checkpoint:
    """An SQLite file, so that an interruption at any moment leaves whole rows. Without a path it keeps nothing."""

    def __init__(self, path: PathLike | None) -> None:
        self._database = None
        if path is None:
            return
        database = sqlite3.connect(check_writable(path))
        try:
            ours = database.execute("pragma application_id").fetchone()[0] == APPLICATION_ID
            if not ours and database.execute("select count(*) from sqlite_master").fetchone()[0]:
                raise sqlite3.DatabaseError("it is another program's database")
            database.execute(f"pragma application_id = {APPLICATION_ID}")
            database.execute("create table if not exists runs (key text, seed text, row text, primary key (key, seed))")
        except sqlite3.DatabaseError as error:
            database.close()
            raise NNControlError(f"{path} cannot be used as a checkpoint ({error}); name another file") from error
        self._database = database

    def rows(self, key: str) -> list[dict[str, Any]]:
        if self._database is None:
            return []
        return [json.loads(row) for (row,) in self._database.execute("select row from runs where key = ?", (key,))]

    def add(self, key: str, rows: list[dict[str, Any]]) -> None:
        if self._database is not None:
            with self._database:
                entries = [(key, str(row["seed"]), json.dumps(row)) for row in rows]
                self._database.executemany("insert or replace into runs values (?, ?, ?)", entries)

    def close(self) -> None:
        if self._database is not None:
            self._database.close()


def digest(value: Any) -> str:
    """A hash of a value's content, a user's code included, that is the same in every process. Pickles are not."""
    hasher = hashlib.sha256()
    for piece in _content(value, 0, {}):
        hasher.update(len(piece).to_bytes(8) + piece)
    return hasher.hexdigest()


def _content(value: Any, depth: int, seen: dict[int, Any]) -> Iterator[bytes]:
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield repr((value.shape, value.dtype)).encode() + value.tobytes()
    else:
        yield type(value).__qualname__.encode()
        if depth < DEEPEST and id(value) not in seen:
            for part in _parts(value):
                yield from _content(part, depth + 1, {**seen, id(value): value})


def _parts(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [part for pair in value.items() for part in pair]
    if isinstance(value, list | tuple | np.ndarray):
        return value
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, types.FunctionType):
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        constants = [item for item in used if isinstance(item, int | float | str | tuple | np.ndarray)]
        helpers = [
            item for item in used if isinstance(item, types.FunctionType) and item.__module__ == value.__module__
        ]
        return (
            value.__code__,
            value.__defaults__,
            [cell.cell_contents for cell in value.__closure__ or ()],
            constants,
            helpers,
        )
    package = type(value).__module__.partition(".")[0]
    if package == "control":
        return [
            getattr(value, name, None) for name in ("dt", "params", "A", "B", "C", "D", "updfcn", "outfcn", "syslist")
        ]
    if package.startswith("nncontrol") and dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, type | types.ModuleType) or package in ("torch", "stable_baselines3", "numba"):
        return ()  # these hold clocks and handles; the digest of a run stands in for them
    members = {name: item for name, item in vars(type(value)).items() if name[:2] != "__" or name == "__call__"}
    return getattr(value, "__dict__", {}), members
