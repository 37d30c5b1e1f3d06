"""Keeping this package's compiled kernels on disk, so that a damaged or unwritable cache costs only time.

Numba's own cache dates a kernel by its file alone, though the kernels and constants that it imports are compiled
into it. Here a kernel is dated by the content of every file of this package that its own file imports.
"""

import hashlib
import pickle
import sys
from contextlib import suppress
from functools import cache
from multiprocessing import current_process
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from nncontrol.core.ahead import QUEUE, Job
from nncontrol.core.files import write_atomically
from nncontrol.core.imports import sources_of
from nncontrol.core.user_code import PACKAGES


class _Notice:
    """Says once that a first use is compiling: at a terminal, in a notebook, or ``always``. Workers say nothing."""

    always = given = False

    def give(self) -> None:
        if self.given or current_process().name != "MainProcess":
            return
        self.given = True
        with suppress(Exception):  # a program without a console has no stream
            if self.always or sys.stderr.isatty() or "ipykernel" in sys.modules:
                print("Compiling nncontrol's inner loops. They are kept for later runs.", file=sys.stderr, flush=True)


NOTICE = _Notice()


def keep_on_disk(compiled: Any) -> None:
    """Cache a kernel if it is ours. Nothing can tell what another, or a closure, was compiled from."""
    function = compiled.py_func
    if str(function.__module__).partition(".")[0] in PACKAGES and not function.__closure__:
        with suppress(RuntimeError):  # there is no folder to write to
            compiled._cache = _Cache(compiled)


def compile_ahead(*jobs: Job) -> None:
    """Have other cores start on those kernels that are not on disk yet. Put the largest first."""
    if missing := [job for job in jobs if _is_missing(*job)]:
        NOTICE.give()
        QUEUE.add(missing)


def _is_missing(compiled: Any, signature: Any) -> bool:
    store = getattr(compiled, "_cache", None)
    if not isinstance(store, _Cache) or signature in compiled.overloads:
        return False
    return not store.content(signature, compiled.targetctx.codegen())


class _Cache(FunctionCache):
    """A file for each signature, which holds its own date. With no shared index, processes cannot cross."""

    def __init__(self, compiled: Any) -> None:
        super().__init__(compiled.py_func)
        self._compiled = compiled

    def _entry(self, signature: Any, codegen: Any) -> tuple[Path, str]:
        key = hashlib.sha256(str((signature, codegen.magic_tuple())).encode()).hexdigest()[:16]
        return Path(self.cache_path, f"{self._impl.filename_base}.{key}.nbc"), _date(self._py_func.__module__)

    def content(self, signature: Any, codegen: Any) -> bytes:
        """Empty unless the file is whole and up to date."""
        with suppress(Exception):
            path, date = self._entry(signature, codegen)
            check, _, content = path.read_bytes().partition(b"\n")
            return content if check == _checksum(date, content) else b""
        return b""

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        QUEUE.wait_for((self._compiled, signature))
        with suppress(Exception):
            if content := self.content(signature, context.codegen()):
                return self._impl.rebuild(context, pickle.loads(content))
        if _is_kept(signature):
            NOTICE.give()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not _is_kept(signature):
            return
        with suppress(Exception):
            if self._impl.check_cachable(result):
                path, date = self._entry(signature, result.codegen)
                content = dumps(self._impl.reduce(result))
                write_atomically(path, _checksum(date, content) + b"\n" + content)


def _is_kept(signature: Any) -> bool:
    """Not if it was given another kernel, perhaps a user's, since it has that inside."""
    return "Dispatcher" not in str(signature)


def _checksum(date: str, content: bytes) -> bytes:
    return hashlib.sha256(date.encode() + content).hexdigest().encode()


@cache
def _date(module: str) -> str:
    return hashlib.sha256(b"".join([numba.__version__.encode(), *map(_digest, sources_of(module))])).hexdigest()


@cache
def _digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()
