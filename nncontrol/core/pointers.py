"""Calling a kernel through its address, so that one compiled function serves every plant, controller and model.

A plain Python function has an address too: that of a kernel which calls back into Python. So has a kernel
that is ``Bound`` to an array of its own.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing import signature
from numba.extending import intrinsic, is_jitted, lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

from nncontrol.core.arrays import Array
from nncontrol.core.errors import NNControlError
from nncontrol.core.jit import kernel


class Bound:
    """A kernel whose first argument is filled in: a handle, which it turns into ``array`` with ``bound_array``."""

    why_python: str | None = ""  # None if it works without calling back into Python, and else any known cause
    mistakes = 0  # how often it has found that its earlier answers may be wrong

    def __init__(self, function: Any, array: Array) -> None:
        self.function, self.array = function, array
        self.handle: Any = array if config.DISABLE_JIT else array.ctypes.data

    def __call__(self, *arguments: Any) -> None:
        self.function(self.handle, *arguments)


def bound_array(handle: Any) -> Array:
    """The array of a ``Bound`` kernel, fit only to be viewed as a layout, since its length is not known."""
    return handle


type_callable(bound_array)(lambda typing: lambda handle: types.float64[::1])


@lower_builtin(bound_array, types.int64)
def _bound_array(context: Any, builder: Any, called: Any, values: Any) -> Any:
    array = context.make_array(called.return_type)(context, builder)
    populate_array(
        array, builder.inttoptr(values[0], array.data.type), [cgutils.intp_t(1)], [cgutils.intp_t(8)], 8, None
    )
    return array._getvalue()


def is_compiled(function: Any) -> bool:
    return function.why_python is None if isinstance(function, Bound) else is_jitted(function)


def why_python(kernels: Iterable[Any]) -> str | None:
    """None if all are compiled. Otherwise the first cause that is known, or an empty text."""
    causes = [getattr(function, "why_python", "") for function in kernels if not is_compiled(function)]
    return next(filter(None, causes), "") if causes else None


def address_of(function: Any, arguments: tuple[Any, ...]) -> tuple[int, int]:
    """The code to call with arguments of these types and, unless ``function`` is a mere kernel, a handle to hand it."""
    if function is None or config.DISABLE_JIT:
        return 0, id(function)
    if is_jitted(function):
        return _compiled_address(function, arguments), 0
    if isinstance(function, Bound):
        return _compiled_address(function.function, (types.int64, *arguments)), function.handle
    return _compiled_address(_call_back, (types.int64, types.Tuple(arguments))), id(function)


def _compiled_address(function: Any, arguments: tuple[Any, ...]) -> int:
    if (result := function.overloads.get(arguments)) is None:
        function.compile(arguments)
        result = function.overloads[arguments]
    if result.signature.return_type != types.none:
        raise NNControlError(f"the kernel {function.__name__} returns a value; write the result into its argument")
    address = _symbol(result.library, result.fndesc.llvm_func_name)
    assert address, f"{function.__name__} is only linked into other kernels"
    return address


@cache
def _symbol(library: Any, name: str) -> int:
    return int(library.get_pointer_to_function(name))


class Pointer(types.Callable):
    """Numba's type for the two numbers from ``address_of``."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments
        super().__init__(f"pointer{arguments}")

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        return signature(types.none, *arguments, recvr=self) if tuple(arguments) == self.arguments else None

    def get_call_signatures(self) -> Any:
        return [signature(types.none, *self.arguments)], False

    def get_impl_key(self, _: Any) -> Any:
        return Pointer


@register_model(Pointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.ArrayType(cgutils.intp_t, 2))


@lower_builtin(Pointer, Pointer, types.VarArg(types.Any))
def _call(context: Any, builder: Any, called: Any, values: Any) -> Any:
    (address, handle), kinds = cgutils.unpack_tuple(builder, values[0], 2), called.args[1:]

    def call(kinds: Any, values: Any) -> None:
        code = builder.inttoptr(address, context.call_conv.get_function_type(types.none, kinds).as_pointer())
        status, _ = context.call_conv.call_function(builder, code, types.none, kinds, values)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)

    with builder.if_else(cgutils.is_scalar_zero(builder, handle), likely=True) as (compiled, plain):
        with compiled:
            call(kinds, values[1:])
        with plain:
            call((types.int64, *kinds), [handle, *values[1:]])  # a tuple is passed as its members are
    return context.get_dummy_value()


@intrinsic
def _call_object(typing: Any, handle: Any, arrays: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        python, objects = context.get_python_api(builder), []
        python.unserialize = cache(python.unserialize)  # else each array looks up its class, at more than its own cost
        lock = python.gil_ensure()
        for kind, value in zip(arrays, cgutils.unpack_tuple(builder, values[1]), strict=True):
            if kind == types.float64:
                objects.append(python.float_from_double(value))
                continue
            context.nrt.incref(builder, kind, value)
            array = context.make_array(kind)(context, builder, value)
            # Python may keep the array, if only in a traceback, so it must own a share of its memory.
            with builder.if_then(builder.and_(*_ownerless(builder, array))):
                data = builder.bitcast(array.data, cgutils.voidptr_t)
                array.meminfo = python.nrt_meminfo_new_from_pyobject(data, array.parent)
            objects.append(python.from_native_value(kind, array._getvalue(), context.get_env_manager(builder)))
        result = python.call_function_objargs(builder.inttoptr(values[0], python.pyobj), objects)
        for reference in (*objects, result):
            python.decref(reference)
        python.gil_release(lock)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.none(handle, arrays), generate


def _ownerless(builder: Any, array: Any) -> tuple[Any, Any]:
    return cgutils.is_null(builder, array.meminfo), cgutils.is_not_null(builder, array.parent)


@kernel
def _call_back(handle: int, arrays: Any) -> None:
    _call_object(handle, arrays)
