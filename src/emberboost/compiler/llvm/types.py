"""The types of compiled code. A value is a flat run of *words*, each of which fits a register."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

WORD_BYTES = 8
FLOATS = {"f32": "float", "f64": "double"}


class KindError(Exception):
    """An operation does not suit its operands. Whoever catches this adds the place in the source."""


@dataclass(frozen=True)
class Fields:
    """A record, held by its address."""

    fields: tuple[tuple[str, str, int], ...]  # Name, scalar and offset.
    size: int


@dataclass(frozen=True)
class Span:
    """An array: its address, then each dimension's length and stride in bytes. A packed one omits the last stride."""

    element: str | Fields
    ndim: int = 1
    is_packed: bool = True


@dataclass(frozen=True)
class Group:
    """A tuple: its items' words, one after another."""

    items: tuple[Kind, ...]
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stored:
    """A group whose words lie in memory and never change, held by its address."""

    group: Group


Kind = str | Fields | Span | Group | Stored  # A scalar is "bool", or a letter and its bits, as in formulas.
NOTHING = Group(())


class Value(NamedTuple):
    kind: Kind
    words: tuple[str, ...]  # LLVM operands.

    @property
    def word(self) -> str:
        return self.words[0]

    @property
    def typed_words(self) -> list[str]:
        return [f"{spelling} {word}" for spelling, word in zip(spellings(self.kind), self.words, strict=True)]


def scalar(kind: str, word: object) -> Value:
    return Value(kind, (str(word),))


def group(items: list[Value]) -> Value:
    return Value(Group(tuple(item.kind for item in items)), tuple(word for item in items for word in item.words))


def items_of(value: Value) -> Iterator[Value]:
    if not isinstance(value.kind, Group):
        raise KindError("this is not a tuple")
    start = 0
    for kind in value.kind.items:
        stop = start + len(spellings(kind))
        yield Value(kind, value.words[start:stop])
        start = stop


def spellings(kind: Kind) -> tuple[str, ...]:
    """LLVM's type for each word."""
    if isinstance(kind, str):
        return ("i1" if kind == "bool" else FLOATS.get(kind, f"i{kind[1:]}"),)
    if isinstance(kind, Span):
        return ("ptr", *["i64"] * (2 * kind.ndim - kind.is_packed))
    if isinstance(kind, Group):
        return tuple(spelling for item in kind.items for spelling in spellings(item))
    return ("ptr",)


def bits(kind: str) -> int:
    return 1 if kind == "bool" else int(kind[1:])


def widened(kind: Kind) -> Kind:
    """What a variable holds: narrow integers become i64."""
    if isinstance(kind, Group):
        return Group(tuple(map(widened, kind.items)), kind.names)
    return "i64" if isinstance(kind, str) and kind not in ("bool", "u64", *FLOATS) else kind


def common_kind(a: Kind, b: Kind) -> Kind:
    """Two numbers meet as they do in C, but that integers are at least 64 bits wide."""
    a, b = widened(a), widened(b)
    if a == b:
        return a
    if isinstance(a, Group) and isinstance(b, Group) and len(a.items) == len(b.items):
        return Group(tuple(map(common_kind, a.items, b.items)))
    if isinstance(a, str) and isinstance(b, str):
        return "f64" if a in FLOATS or b in FLOATS else "u64" if "u64" in (a, b) else "i64"
    raise KindError(f"{a} and {b} have no common type")


def scalar_of(dtype: np.dtype[Any]) -> str:
    if dtype.kind not in "biuf" or not dtype.isnative or (dtype.kind == "f" and dtype.itemsize not in (4, 8)):
        raise TypeError(f"Compiled code cannot read values of type {dtype}.")
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def span_of(array: np.ndarray) -> Span:
    element: str | Fields
    if fields := array.dtype.fields:
        members = tuple((name, scalar_of(field[0]), field[1]) for name, field in fields.items())
        element = Fields(members, array.itemsize)
    else:
        element = scalar_of(array.dtype)
    if array.ndim == 0:
        raise TypeError("Compiled code takes a scalar as a number, not as an array without dimensions.")
    return Span(element, array.ndim, array.flags.c_contiguous)
