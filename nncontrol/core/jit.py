"""The one way in which this package compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast, overload
from weakref import WeakKeyDictionary

import numba
import numpy as np
from numba.extending import is_jitted

from nncontrol.core.compiler import KernelCompiler, OnlyLinked
from nncontrol.core.digest import digest
from nncontrol.core.disk_cache import keep_on_disk
from nncontrol.core.snapshot import reach
from nncontrol.core.user_code import PACKAGES, is_users, package_of

F = TypeVar("F", bound=Callable[..., Any])

# Values for ``fastmath``. Neither lets the compiler assume that NaN and infinity are absent.
FUSED = {"contract"}
ANY_ORDER = {"contract", "reassoc"}
# Kernels with this option compile sooner, but only other kernels may call them.
INTERNAL: dict[str, Any] = {"no_cpython_wrapper": True, "pipeline_class": OnlyLinked}
# A kernel that does not state ``forceinline`` takes it from the caller that compiles it first, as do all that it calls.
ZERO, ONE = cast(int, np.int64(0)), cast(int, np.int64(1))  # a literal argument would compile a kernel a second time
NO = cast(bool, np.False_)  # and so would False
at = np.uint64  # an unsigned index needs no test for being negative


class ByPrecision(float):
    """A tolerance that follows the rounding error. Code that is exported in single precision takes ``single``."""

    single: float


def by_precision(double: float, single: float) -> float:
    value = ByPrecision(double)
    value.single = single
    return value


_compiled_from: WeakKeyDictionary[Any, str | None] = WeakKeyDictionary()


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, *, allocates: bool = True, cache: bool = True, **options: Any) -> Any:
    """Compile a function with Numba on first use.

    Division by zero gives infinity or NaN, as in NumPy, so that divergence is a value and not an exception.
    Your own kernels are compiled in each process, and again before a run if a global that they read has changed.
    Only nncontrol's are kept on disk, unless ``cache`` is False.

    With ``allocates=False`` neither the kernel nor those it calls may create an array. It then skips Numba's
    reference counting, which is most of the time of a small kernel. Other options go to ``numba.njit``.
    """
    if not allocates:
        options["_nrt"] = False

    def decorate(function: F) -> F:
        # Ours are called by their own address, so the entry for C would only take time to compile.
        usual = {"no_cfunc_wrapper": package_of(function) in PACKAGES, "pipeline_class": KernelCompiler}
        compiled = numba.njit(error_model="numpy", **usual | options)(function)
        if cache and is_jitted(compiled) and "pipeline_class" not in options:
            keep_on_disk(compiled)
        return cast(F, compiled)

    return decorate if function is None else decorate(function)


def renew(function: Any) -> None:
    """Compile a user's kernel again if what it reads has changed, since Numba takes globals as constants."""
    if not (is_jitted(function) and is_users(function.py_func)):
        return
    content = digest(function)
    if content is None or content != _compiled_from.get(function):
        _recompile(function, set())
        _compiled_from[function] = content


def _recompile(function: Any, done: set[Any]) -> None:
    """Callees first, since they are compiled into their caller."""
    done.add(function)
    for callee in reach(function.py_func):
        if is_jitted(callee) and is_users(callee.py_func) and callee not in done:
            _recompile(callee, done)
    function.recompile()
