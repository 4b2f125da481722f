"""The types of compiled code, on every device."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

FLOATS = ("f32", "f64")


class Refusal(Exception):
    """The source breaks a rule of the language. Whoever catches this adds the place."""


@dataclass(frozen=True)
class RecordType:
    """A record, held by its address."""

    dtype: np.dtype[Any]
    name: str = field(default="Record", compare=False)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ArrayType:
    """A view of an array. Only on the CPU does it know its lengths, or have gaps or several dimensions."""

    element: str | RecordType
    ndim: int = 1
    is_packed: bool = True

    def __str__(self) -> str:
        return f"Array[{self.element}]"


@dataclass(frozen=True)
class TupleType:
    """A tuple, a named tuple or a struct."""

    items: tuple[Type, ...]
    names: tuple[str, ...] = ()
    struct: str = ""
    is_stored: bool = False  # A struct from the host lies in memory, and is held by its address.

    def __str__(self) -> str:
        return self.struct or f"tuple[{', '.join(map(str, self.items))}]"


# A scalar is "bool", or a letter and its bits. A signature may also hold "Real", "Code", "Number" and "Any".
Type = str | RecordType | ArrayType | TupleType
NOTHING = TupleType(())


def widened(held: Type) -> Type:
    """What a variable holds: narrow integers become i64."""
    if isinstance(held, TupleType) and not held.struct:
        return replace(held, items=tuple(map(widened, held.items)))
    return "i64" if isinstance(held, str) and held not in ("bool", "u64", *FLOATS) else held


def loaded(held: Type) -> Type:
    """With every struct out of memory, so that any other of its class can take its place."""
    return replace(held, items=tuple(map(loaded, held.items)), is_stored=False) if isinstance(held, TupleType) else held


def common_type(a: Type, b: Type) -> Type:
    """Two numbers meet as they do in C, but that integers are at least 64 bits wide."""
    a, b = widened(a), widened(b)
    if a == b or loaded(a) == loaded(b):
        return a if a == b else loaded(a)
    if isinstance(a, str) and isinstance(b, str):
        return "f64" if a in FLOATS or b in FLOATS else "u64" if "u64" in (a, b) else "i64"
    if isinstance(a, TupleType) and isinstance(b, TupleType) and len(a.items) == len(b.items):
        if not (a.struct or b.struct):
            return TupleType(tuple(map(common_type, a.items, b.items)))
    raise Refusal(f"{a} and {b} have no common type")


def scalar_name(dtype: np.dtype[Any]) -> str:
    if dtype.kind not in "biuf" or not dtype.isnative or (dtype.kind == "f" and dtype.itemsize not in (4, 8)):
        raise TypeError(f"Compiled code cannot read values of type {dtype}.")
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"
