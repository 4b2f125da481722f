"""Pass Python's values to machine code, and take its results back.

Each argument takes a word: a number itself, an array the address of its Python object, a struct the address of its
fields, and a tuple one for each item.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from emberboost.compiler.checker import call_function
from emberboost.compiler.emitter import Place, Value
from emberboost.compiler.llvm.emit import WORD_BYTES, LlvmEmitter, spellings
from emberboost.compiler.operations import items_of, widen
from emberboost.compiler.signatures import struct_type, typed_fields
from emberboost.compiler.types import ArrayType, RecordType, Refusal, TupleType, Type, scalar_name, widened
from emberboost.formulas.language import Struct as Struct

# NumPy's C interface fixes the first fields of an array: its data, its number of dimensions, its shape and its strides.
DATA_AT, _, SHAPE_AT, STRIDES_AT = range(object.__basicsize__, object.__basicsize__ + 4 * WORD_BYTES, WORD_BYTES)
_FORMATS: dict[Type, str] = {"bool": "?7x", "i64": "q", "u64": "Q", "f32": "f4x", "f64": "d"}
_COMPOUND = (np.ndarray, tuple, Struct)


class _Stored(NamedTuple):
    """A struct's fields in memory."""

    type: TupleType
    key: str  # A string remembers its hash.
    words: np.ndarray
    address: int


def _stored(value: Struct) -> _Stored:
    if "_stored" not in vars(value):
        declared, types, content = struct_type(type(value)), list[Type](), b""
        for wanted, field in zip(declared.items, typed_fields(value), strict=True):
            if isinstance(field, np.ndarray):
                held = wanted if isinstance(wanted, RecordType) else type_of(field)
                sizes = (size for pair in zip(field.shape, field.strides, strict=True) for size in pair)
                words = np.array([field.ctypes.data, *sizes][: len(spellings(held))], np.int64)
            else:
                words = np.asarray(_stored(field).address if isinstance(field, Struct) else field)
                held = type_of(field) if isinstance(field, Struct) else scalar_name(words.dtype)
            types.append(held)
            content += words.tobytes().ljust(WORD_BYTES, b"\0")
        whole = TupleType(tuple(types), declared.names, declared.struct, is_stored=True)
        memory = np.frombuffer(content, np.int64).copy()
        vars(value)["_stored"] = _Stored(whole, _key_of(whole), memory, memory.ctypes.data)
    stored: _Stored = vars(value)["_stored"]
    return stored


_key_of = cache(repr)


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
            stored = _stored(value)
            key.append(stored.key)
            words.append(stored.address)


def type_of(value: Any) -> Type:
    if isinstance(value, np.ndarray):
        if value.ndim == 0:
            raise TypeError("Compiled code takes a scalar as a number, not as an array without dimensions.")
        element = RecordType(value.dtype) if value.dtype.names else scalar_name(value.dtype)
        return ArrayType(element, value.ndim, value.flags.c_contiguous)
    if isinstance(value, tuple):
        return TupleType(tuple(map(type_of, value)), getattr(value, "_fields", ()))
    return _stored(value).type if isinstance(value, Struct) else widened(scalar_name(np.asarray(value).dtype))


def word_format(held: Type) -> str:
    """For `struct`."""
    is_flat = isinstance(held, TupleType) and not held.is_stored
    return "".join(map(word_format, held.items)) if is_flat else _FORMATS.get(held, "Q")  # type: ignore[union-attr]


def write_entry(name: str, function: Callable[..., Any], arguments: TupleType) -> tuple[str, str]:
    """Return a module with `void name(words, results)`, and the format of its results."""
    code = LlvmEmitter()
    try:
        result = widen(code, call_function(code, function, items_of(code, _read_words(code, arguments, 0))))
    except Refusal as error:
        raise TypeError(f"In a call of '{function.__name__}': {error}.") from None
    for position, item in enumerate(items_of(code, result) if isinstance(result.type, TupleType) else [result]):
        if not isinstance(item.type, str):
            raise TypeError(f"'{function.__name__}' may return only numbers.")
        code.write(Place(item.type, code.offset("%results", WORD_BYTES * position)), item)
    code.finish(f"void @{name}(ptr %words, ptr %results)")
    return code.text(), word_format(result.type)


def _read_words(code: LlvmEmitter, held: Type, offset: int) -> Value:
    if isinstance(held, TupleType) and not held.is_stored:
        items = []
        for item in held.items:
            items.append(_read_words(code, item, offset))
            offset += struct.calcsize(word_format(item))
        return code.pack(held, items)
    address = code.offset("%words", offset)
    if isinstance(held, str):
        return Value(held, (code.read(Place(held, address)),))
    pointer = code.let(f"load ptr, ptr {address}")
    if not isinstance(held, ArrayType):
        return Value(held, (pointer,))
    data, *tables = (code.let(f"load ptr, ptr {code.offset(pointer, at)}") for at in (DATA_AT, SHAPE_AT, STRIDES_AT))
    sizes = [code.get(code.words_at(table, "i64", axis)).register for axis in range(held.ndim) for table in tables]
    return Value(held, (data, *sizes)[: len(spellings(held))])
