"""Pass Python's values to machine code, and take its results back.

Each argument takes a word: a number itself, an array the address of its Python object, and a tuple one for each item.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from emberboost.compiler.llvm.arithmetic import convert
from emberboost.compiler.llvm.builder import Builder, Place
from emberboost.compiler.llvm.module import Module
from emberboost.compiler.llvm.types import (
    WORD_BYTES,
    Group,
    Kind,
    Span,
    Stored,
    Value,
    group,
    items_of,
    scalar_of,
    span_of,
    spellings,
    widened,
)

# NumPy's C interface fixes the first fields of an array: its data, its number of dimensions, its shape and its strides.
DATA_AT, _, SHAPE_AT, STRIDES_AT = range(object.__basicsize__, object.__basicsize__ + 4 * WORD_BYTES, WORD_BYTES)
_FORMATS: dict[Kind, str] = {"bool": "?7x", "i64": "q", "u64": "Q", "f32": "f4x", "f64": "d"}


class Struct:
    """Arrays that compiled code receives as one pointer, and sees as attributes."""

    def __init__(self, **arrays: np.ndarray) -> None:
        self.__setstate__(arrays)

    def __getstate__(self) -> dict[str, np.ndarray]:
        """A copy's arrays lie at other addresses."""
        return {name: vars(self)[name] for name in self._kind.group.names}

    def __setstate__(self, arrays: dict[str, np.ndarray]) -> None:
        vars(self).update(arrays)
        self._kind = Stored(Group(tuple(map(span_of, arrays.values())), tuple(arrays)))
        self._key = repr(self._kind)  # A string remembers its hash.
        words: list[int] = []
        for array, kind in zip(arrays.values(), self._kind.group.items, strict=True):
            sizes = (size for pair in zip(array.shape, array.strides, strict=True) for size in pair)
            words += [array.ctypes.data, *sizes][: len(spellings(kind))]
        self._words = np.array(words, np.int64)
        self._address = self._words.ctypes.data


_COMPOUND = (np.ndarray, tuple, Struct)


def flatten(values: tuple[Any, ...], key: list[Any], words: list[Any]) -> None:
    """List the arguments' words, and a key that is quicker to find than their types and differs whenever those do."""
    for value in values:
        if not isinstance(value, _COMPOUND):
            key.append(type(value))
            words.append(value)
        elif isinstance(value, np.ndarray):
            key += value.dtype, value.ndim, value.flags.c_contiguous
            words.append(id(value))
        elif isinstance(value, tuple):
            key += type(value), len(value)
            flatten(value, key, words)
        else:
            key.append(value._key)
            words.append(value._address)


def kind_of(value: Any) -> Kind:
    if isinstance(value, np.ndarray):
        return span_of(value)
    if isinstance(value, tuple):
        return Group(tuple(map(kind_of, value)), getattr(value, "_fields", ()))
    if isinstance(value, Struct):
        return value._kind
    return widened(scalar_of(np.asarray(value).dtype))


def word_format(kind: Kind) -> str:
    """For `struct`."""
    return "".join(map(word_format, kind.items)) if isinstance(kind, Group) else _FORMATS.get(kind, "Q")


def write_entry(name: str, function: Callable[..., Any], arguments: Group) -> tuple[str, str]:
    """Return a module with `void name(words, results)`, and the format of its results."""
    module = Module()
    code = module.new_builder()
    result = code.call_function(code, function, list(items_of(_read_words(code, arguments, 0))))
    result = convert(code, result, widened(result.kind))
    for place, item in enumerate(items_of(result) if isinstance(result.kind, Group) else [result]):
        if not isinstance(item.kind, str):
            raise TypeError(f"'{function.__name__}' may return only numbers.")
        code.write(Place(item.kind, code.offset("%results", WORD_BYTES * place)), item)
    code.do("ret void")
    code.define(f"void @{name}(ptr %words, ptr %results)")
    return module.text(), word_format(result.kind)


def _read_words(code: Builder, kind: Kind, offset: int) -> Value:
    if isinstance(kind, Group):
        items = []
        for item in kind.items:
            items.append(_read_words(code, item, offset))
            offset += struct.calcsize(word_format(item))
        return Value(kind, group(items).words)
    address = code.offset("%words", offset)
    if isinstance(kind, str):
        return code.read(Place(kind, address))
    pointer = code.let(f"load ptr, ptr {address}")
    if not isinstance(kind, Span):
        return Value(kind, (pointer,))
    data, *tables = (code.let(f"load ptr, ptr {code.offset(pointer, at)}") for at in (DATA_AT, SHAPE_AT, STRIDES_AT))
    sizes = [code.get(code.words_at(table, "i64", axis)).word for axis in range(kind.ndim) for table in tables]
    return Value(kind, (data, *sizes)[: len(spellings(kind))])
