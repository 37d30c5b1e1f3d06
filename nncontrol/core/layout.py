"""Layouts: the named parts of the flat arrays that kernels are given.

A layout declares its fields once. ``lay_out`` packs their values into one float64 array, behind an index of where
each lies, and ``view`` reads and writes them by name. A field that is declared as ``Scratch`` gets memory apart.
"""

import dataclasses
import zlib
from collections.abc import Iterator
from copy import deepcopy
from functools import cache
from itertools import accumulate
from typing import Annotated, Any, NamedTuple, TypeVar, dataclass_transform, get_args, get_type_hints

import numpy as np
from numba import types
from numpy.typing import NDArray

from nncontrol.core.arrays import Array
from nncontrol.core.errors import NNControlError
from nncontrol.core.pointers import address_of

Number = Annotated[float, types.float64]  # as a kernel's argument
Vector = Annotated[Array, types.float64[::1]]
Matrix = Annotated[Array, types.float64[:, ::1]]
Stack = Annotated[Array, types.float64[:, :, ::1]]
Indices = Annotated[NDArray[np.int64], types.int64[::1]]
IndexTable = Annotated[NDArray[np.int64], types.int64[:, ::1]]

T = TypeVar("T")
# Room to work in. It carries nothing from one step to the next, so it is neither a constant nor part of the state.
Scratch = Annotated[T, "scratch"]


class LayoutType(type):
    """The type of every layout, by which Numba knows one."""


@dataclass_transform(eq_default=False)
class Layout(metaclass=LayoutType):
    """The named parts of a kernel's ``params`` or ``state``. A subclass lists them as a dataclass does.

    A field is a ``float``, ``int`` or ``bool``, which a view can assign to; a ``Vector``, ``Matrix`` or ``Stack``
    (three axes) of floats; ``Indices`` or an ``IndexTable`` of integers; or another layout. ``run.internals``
    leaves out the fields whose names begin with an underscore. Declare room to work in as ``Scratch[Vector]``.

    Examples
    --------
    >>> from nncontrol import view
    >>> class Memory(Layout):
    ...     steps: int
    ...     integral: Vector
    >>> state = lay_out(Memory(steps=0, integral=np.zeros(2)))
    >>> s = view(Memory, state)
    >>> s.steps += 1
    >>> s.integral[1] = 0.5
    >>> view(Memory, state).steps, view(Memory, state).integral
    (1, array([0. , 0.5]))
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(eq=False)(cls)


class Field(NamedTuple):
    """``kind`` is a Python or Numba type, or the tuple of a kernel's argument types. ``at`` is a place in the array:
    that of a number, of an array's start and then its shape, or of a kernel's address."""

    kind: Any
    at: int
    scratch: bool = False  # the index then has its address, in place of its start


class FieldPlan(NamedTuple):
    """An array begins with the ``mark`` of its layout. Its index ends at ``numbers``, and those end at ``arrays``."""

    fields: dict[str, Field]
    mark: int
    numbers: int
    arrays: int


@cache
def plan_of(layout: type) -> FieldPlan:
    kinds, fields, scratch, at = {}, {}, set(), 1
    for name, hint in get_type_hints(layout, include_extras=True).items():
        notes = get_args(hint)[1:]
        if notes[-1:] == ("scratch",):
            scratch.add(name)
            hint, notes = get_args(hint)[0], notes[:-1]
        if notes and isinstance(notes[0], types.Array):
            kinds[name] = notes[0]
        elif notes and all(get_args(note)[1:] for note in notes):  # Annotated[Kernel, Vector, Matrix, …]
            kinds[name] = tuple(get_args(note)[1] for note in notes)
        elif hint in (float, int, bool) or isinstance(hint, LayoutType):
            kinds[name] = hint
        else:
            raise NNControlError(f"{layout.__name__}.{name} must be a float, int, bool, Vector, Matrix or Layout")
    for name, kind in kinds.items():
        if kind not in (float, int, bool):
            fields[name], at = Field(kind, at, name in scratch), at + 1 + getattr(kind, "ndim", 1)
    numbers = [name for name in kinds if name not in fields]
    fields |= {name: Field(kinds[name], at + i) for i, name in enumerate(numbers)}
    marks = [(name, plan_of(kind).mark if isinstance(kind, LayoutType) else str(kind)) for name, kind in kinds.items()]
    return FieldPlan(
        {name: fields[name] for name in kinds},
        zlib.crc32(repr([marks, sorted(scratch)]).encode()),
        at,
        at + len(numbers),
    )


class Linked(np.ndarray):
    """A laid-out array that holds addresses, of kernels or of scratch space. It keeps alive what they point to.

    An address holds only in its process, so such an array is laid out anew when it is unpickled.

    Attributes
    ----------
    values
        What it was laid out from.
    addresses
        Where those lie in the array.
    kernels, scratch
        All that they point to, at any depth.
    """

    values: Layout | None = None
    addresses: NDArray[np.int64]
    kernels: tuple[Any, ...] = ()
    scratch: tuple[Array, ...] = ()

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, Linked) and source.shape == self.shape:  # a copy shares the scratch space
            vars(self).update(vars(source))

    def __reduce_ex__(self, protocol: Any) -> Any:
        plain = np.asarray(self)
        return plain.__reduce_ex__(protocol) if self.values is None else (_laid_out_again, (self.values, plain))

    def __deepcopy__(self, memo: Any) -> Any:
        return np.array(self) if self.values is None else _laid_out_again(deepcopy(self.values, memo), self)


def _laid_out_again(values: Layout, numbers: Array) -> Array:
    return with_numbers(lay_out(values), numbers)


def moved_into(array: Array, room: Array) -> Array:
    """Copy a laid-out array into ``room``, such as a row of a table. What is returned keeps its addresses alive."""
    room[:] = array
    vars(moved := room.view(Linked)).update(getattr(array, "__dict__", {}))
    return moved


def with_numbers(array: Array, numbers: Array) -> Array:
    """A copy of ``array`` that keeps its addresses, and takes all else from another array of the same layout."""
    result, at = array.copy(), getattr(array, "addresses", [])
    result[:] = numbers
    result[at] = array[at]
    return result


def with_own_scratch(array: Any) -> Array:
    """A copy that shares no scratch space, sooner than by ``lay_out``. For a layout with no kernel or inner layout."""
    *offsets, size = accumulate((room.nbytes for room in array.scratch), initial=0)
    result, block = array.copy(), np.zeros(size // 8)
    result.scratch, start = (block,), block.ctypes.data
    np.asarray(result).view(np.int64)[array.addresses] = [start + offset for offset in offsets]
    return result


def lay_out(values: Layout) -> Array:
    """One array with a copy of every field."""
    plan = plan_of(type(values))
    index, numbers, parts, end = [plan.mark], [], [], plan.arrays
    addresses, kernels, scratch = list[int](), list[Any](), list[Array]()
    for name, (kind, at, is_scratch) in plan.fields.items():
        value = getattr(values, name)
        if at >= plan.numbers:
            numbers.append(value)
        elif isinstance(kind, tuple):
            index += address_of(value, kind)
            addresses += at, at + 1
            kernels += [value] if value is not None else []
        else:
            part = _part(values, name, kind)
            links = part if isinstance(kind, LayoutType) else value
            rows = links if isinstance(links, list) else [links]  # a matrix may be a list of laid-out arrays
            for i, linked in enumerate(rows):
                if isinstance(linked, Linked):
                    addresses += [] if is_scratch else (end + i * linked.size + linked.addresses).tolist()
                    kernels += linked.kernels
                    scratch += linked.scratch
            if is_scratch:
                scratch.append(np.array(part, order="C"))
                index += scratch[-1].ctypes.data, *part.shape
                addresses.append(at)
            else:
                index += end, *part.shape
                parts.append(part if part.dtype == float else part.view(float))
                end += part.size
    array = np.concatenate([np.array(index, np.int64).view(float), np.array(numbers, float), *parts], axis=None)
    if not addresses:
        return np.asarray(array)
    linked = array.view(Linked)
    vars(linked).update(values=values, addresses=np.array(addresses), kernels=tuple(kernels), scratch=tuple(scratch))
    return linked


def _part(values: Layout, name: str, kind: Any) -> Array:
    value = getattr(values, name)
    if isinstance(kind, LayoutType):
        fits = type(value) is kind
        part = lay_out(value) if fits else np.asarray(value)
    else:
        part = np.asarray(value, kind.dtype.name)
        fits = part.ndim == kind.ndim
    if not fits:
        raise NNControlError(f"{type(values).__name__}.{name} has shape {part.shape}, which is not its type's")
    return part


def kernels_in(*arrays: Array) -> list[Any]:
    """Every kernel that these laid-out arrays lead to."""
    return [function for array in arrays for function in getattr(array, "kernels", ())]


def signed(layout: type, **kernels: Any) -> list[tuple[Any, tuple[Any, ...]]]:
    """Each kernel, with the types of the arguments that it gets in the field of that name."""
    return [(function, plan_of(layout).fields[name].kind) for name, function in kernels.items()]


def set_kernel(layout: type, array: Array, name: str, function: Any) -> None:
    """Put another kernel in this field of an array that is laid out already. Keep it for as long as the array."""
    kind, at, _ = plan_of(layout).fields[name]
    array.view(np.int64)[at : at + 2] = address_of(function, kind)


def places(values: Layout) -> Iterator[tuple[str, NDArray[np.int64]]]:
    """Each field of floats or field that is a number, by its dotted name, with its positions in the array."""
    plan, index = plan_of(type(values)), np.asarray(lay_out(values)).view(np.int64)
    for name, (kind, at, is_scratch) in plan.fields.items():
        value = getattr(values, name)
        if at >= plan.numbers:
            yield name, np.array(at)
        elif is_scratch:
            continue
        elif isinstance(value, Layout):
            yield from ((f"{name}.{inner}", index[at] + positions) for inner, positions in places(value))
        elif getattr(kind, "dtype", None) == types.float64:
            yield name, index[at] + np.arange(np.size(value)).reshape(np.shape(value))
