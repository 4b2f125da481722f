"""The kernel language: typed Python that means the same on the CPU and on every device.

A device function may use assignments, `if`, `while`, `for` over a range or a tuple, tuples, structs, numbers from its
module or closure, other device functions, the built-ins below, and the functions of `math` and NumPy that `maths` has.
Narrow integers widen to i64; i64 meets u64 as u64, and any number meets a float as f64, unless both are f32. Indices
are never negative, i64 must not overflow, and a float cast to an integer must be in range.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from types import CodeType
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias, TypeVar, dataclass_transform, overload

import numpy as np

if TYPE_CHECKING:
    f64: TypeAlias = float
    f32: TypeAlias = float
    Real: TypeAlias = float
    i64: TypeAlias = int
    i32: TypeAlias = int
    u64: TypeAlias = int
    u32: TypeAlias = int
    u16: TypeAlias = int
    u8: TypeAlias = int
    Code: TypeAlias = int
    Number: TypeAlias = float
else:
    f64, f32, i64, i32 = np.float64, np.float32, np.int64, np.int32
    u64, u32, u16, u8 = np.uint64, np.uint32, np.uint16, np.uint8

    class Real:
        """An array element that is f32 or f64. Read it through `f64()`."""

    class Code:
        """An array element of any integer type. Read it through `i64()`."""

    class Number:
        """An array element that is a Real or a Code. Read it through `f64()`."""


Element = TypeVar("Element")
Function = TypeVar("Function", bound=Callable[..., Any])
Fact = TypeVar("Fact")


class Array(Protocol[Element]):
    """A flat array in a signature: a NumPy array on the CPU, a global pointer on a device.

    `array[start:]` is the same memory from that element on. Only the host can ask for `dtype` and `size`, and
    only code for the CPU can take its length or loop over it.
    """

    @property
    def dtype(self) -> Any: ...
    @property
    def size(self) -> int: ...
    @overload
    def __getitem__(self, index: int, /) -> Element: ...
    @overload
    def __getitem__(self, index: slice, /) -> Array[Element]: ...
    def __setitem__(self, index: int, value: Element, /) -> None: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Element]: ...


class Record:
    """Annotated scalar fields with one layout, as a NumPy dtype and as a C struct. They are held by reference."""

    dtype: ClassVar[np.dtype[Any]]

    def __init_subclass__(cls) -> None:
        scalars = {
            name: globals()[kind] if isinstance(kind, str) else kind for name, kind in cls.__annotations__.items()
        }
        cls.dtype = np.dtype(list(scalars.items()), align=True)

    @classmethod
    def single(cls, **values: float) -> np.ndarray:
        """Return an array of one record; fields that are not given are zero."""
        array = np.zeros(1, cls.dtype)
        for name, value in values.items():
            array[name] = value
        return array


@dataclass_transform(frozen_default=True, eq_default=False)
class Struct:
    """Annotated arrays, scalars, records and other structs that travel as one argument. The fields never change.

    On the host, a record field takes an array of records and means its first. A field of type `Any` is for the CPU.
    """

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out what the compiler has noted: a copy's arrays lie at other addresses."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))  # type: ignore[arg-type]


def device_function(function: Function) -> Function:
    """Mark a function that kernels may call, on any device. It stays callable as plain Python."""
    function.is_device_function = True  # type: ignore[attr-defined]
    return function


def kernel(function: Function) -> Function:
    """Mark a device function whose first argument is an index, for `Backend.map` to run over a range."""
    return device_function(function)


def is_device_function(value: object) -> bool:
    return getattr(value, "is_device_function", False) is True


def outer_names(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the names that a function sees outside itself: its module's, then its closure's."""
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    return {**function.__globals__, **dict(zip(function.__code__.co_freevars, cells, strict=True))}


def remembered(function: Callable[..., Any], name: str, read: Callable[[Callable[..., Any]], Fact]) -> Fact:
    """Read a fact about a function once. The note names its code, as `functools.wraps` copies notes to wrappers."""
    known: tuple[CodeType, Fact] | None = function.__dict__.get(name)
    if known is None or known[0] is not function.__code__:
        known = function.__dict__[name] = function.__code__, read(function)
    return known[1]


# Built-ins. Each has its C spelling in the kernels' prelude and its machine code in the LLVM emitter.


def sqrt(x: f64) -> f64:
    return math.sqrt(x) if x >= 0 else math.nan


def floor(x: f64) -> f64:
    return f64(np.floor(x))


def round_to_int(x: f32) -> i32:
    """Round to the nearest integer, halves to even."""
    return i32(np.rint(x))


def bits_of(x: f64) -> u64:
    return u64(np.float64(x).view(np.uint64))


def bits_of_f32(x: f32) -> u32:
    return u32(np.float32(x).view(np.uint32))


def float_from_bits(bits: u64) -> f64:
    return f64(np.uint64(bits).view(np.float64))


def atomic_add(array: Array[i64], index: i64, value: i64) -> i64:
    """Add to an element that other threads may be adding to, and return what it held."""
    before = array[index]
    array[index] = before + value
    return before


def atomic_max(array: Array[i64], index: i64, value: i64) -> None:
    """Raise an element, which other threads may be raising, to at least `value`."""
    array[index] = max(array[index], value)


BUILT_INS: tuple[Callable[..., Any], ...] = (
    sqrt,
    floor,
    round_to_int,
    bits_of,
    bits_of_f32,
    float_from_bits,
    atomic_add,
    atomic_max,
)


@device_function
def larger(a: f64, b: f64) -> f64:
    """`max`, for hand-written kernels too: C's treats NaN otherwise. Gives `a` unless `b` is greater."""
    return b if b > a else a


@device_function
def smaller(a: f64, b: f64) -> f64:
    """`min`, likewise. Gives `a` unless `b` is less."""
    return b if b < a else a
