"""The one way in which this package compiles a function."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
from numba.extending import is_jitted

F = TypeVar("F", bound=Callable[..., Any])

_stamps: dict[Path, frozenset[tuple[str, float, int]]] = {}


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, *, allocates: bool = True, cache: bool = True, **options: Any) -> Any:
    """Compile a function with Numba on first use, and keep the result on disk.

    Division by zero gives infinity or NaN, as in NumPy, so that divergence is a value and not an exception.
    Import the kernels that a kernel calls by name (``from module import name``): editing them then renews
    its cache.

    With ``allocates=False`` neither the kernel nor those it calls may create an array. It then skips Numba's
    reference counting, which is most of the time of a small kernel. A closure over other kernels cannot be
    found on disk again: give it ``cache=False``. Other options go to ``numba.njit``.
    """
    if not allocates:
        options["_nrt"] = False

    def decorate(function: F) -> F:
        source = Path(function.__code__.co_filename)
        saved = source.is_file()  # a function typed at a prompt or in a notebook has nothing to date a cache by
        compiled = numba.njit(cache=saved, error_model="numpy", **options)(function)
        if saved and is_jitted(compiled):
            # Numba dates a cache by the function's own file only, and would keep stale callees.
            compiled._cache._cache_file._source_stamp = sorted(_stamp(source, function.__globals__))
        return cast(F, compiled)

    return decorate if function is None else decorate(function)


def _stamp(source: Path, names: dict[str, Any]) -> frozenset[tuple[str, float, int]]:
    """The age and size of a file, and of every file whose kernels it imports."""
    status = source.stat()
    files = {Path(value.py_func.__code__.co_filename) for value in names.values() if is_jitted(value)}
    imported = [_stamps.get(file, ()) for file in files - {source}]
    _stamps[source] = frozenset({(source.name, status.st_mtime, status.st_size)}).union(*imported)
    return _stamps[source]
