"""The one way in which this package compiles a function."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
from numba.extending import is_jitted

F = TypeVar("F", bound=Callable[..., Any])

_stamps: dict[str, frozenset[tuple[str, float, int]]] = {}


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
        compiled = numba.njit(cache=cache, error_model="numpy", **options)(function)
        if cache and is_jitted(compiled):
            # Numba dates a cache by the function's own file only, and would keep stale callees.
            compiled._cache._cache_file._source_stamp = sorted(_stamp(function.__module__))
        return cast(F, compiled)

    return decorate if function is None else decorate(function)


def _stamp(module_name: str) -> frozenset[tuple[str, float, int]]:
    """The age and size of a module's file, and of every file whose kernels it imports."""
    if module_name not in _stamps:
        module = sys.modules[module_name]
        status = Path(str(module.__file__)).stat()
        imported = [_stamps.get(value.__module__, ()) for value in vars(module).values() if is_jitted(value)]
        _stamps[module_name] = frozenset({(module_name, status.st_mtime, status.st_size)}).union(*imported)
    return _stamps[module_name]
