"""Pass Python's values to machine code, and take its results back.

Each argument takes a word: a number itself, an array the address of its Python object, and a tuple one for each item.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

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
from emberboost.compiler.signatures import fields_of, is_record, typed_fields
from emberboost.formulas.language import Struct as Struct

# NumPy's C interface fixes the first fields of an array: its data, its number of dimensions, its shape and its strides.
DATA_AT, _, SHAPE_AT, STRIDES_AT = range(object.__basicsize__, object.__basicsize__ + 4 * WORD_BYTES, WORD_BYTES)
_FORMATS: dict[Kind, str] = {"bool": "?7x", "i64": "q", "u64": "Q", "f32": "f4x", "f64": "d"}


class _Packed(NamedTuple):
    """A struct's words in memory. Compiled code receives their address."""

    kind: Stored
    key: str  # A string remembers its hash.
    words: np.ndarray
    address: int


def _packed(value: Struct) -> _Packed:
    if "_packed" not in vars(value):
        declared, kinds, content = fields_of(type(value)), [], b""
        for name, field in typed_fields(value).items():
            kind, words = kind_of(field), [_packed(field).address if isinstance(field, Struct) else field]
            if isinstance(kind, Span):
                words = [field.ctypes.data, *(n for pair in zip(field.shape, field.strides, strict=True) for n in pair)]
                kind = kind.element if is_record(declared[name]) else kind
            form = _FORMATS.get(kind) or "q" * len(spellings(kind))
            content += struct.pack(form, *words[: len(spellings(kind))])
            kinds.append(kind)
        stored, memory = Stored(Group(tuple(kinds), tuple(declared))), np.frombuffer(content, np.int64).copy()
        vars(value)["_packed"] = _Packed(stored, repr(stored), memory, memory.ctypes.data)
    packed: _Packed = vars(value)["_packed"]
    return packed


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
            packed = _packed(value)
            key.append(packed.key)
            words.append(packed.address)


def kind_of(value: Any) -> Kind:
    if isinstance(value, np.ndarray):
        return span_of(value)
    if isinstance(value, tuple):
        return Group(tuple(map(kind_of, value)), getattr(value, "_fields", ()))
    if isinstance(value, Struct):
        return _packed(value).kind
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
