"""The types in a formula's signature, under their C names."""

from __future__ import annotations

import builtins
import sys
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numpy as np

from emberboost.base.errors import InputError
from emberboost.formulas import language
from emberboost.formulas.language import Array, Record, Struct, outer_names, remembered

SCALARS: dict[str, Any] = {
    name: getattr(language, name) for name in ("f64", "f32", "i64", "i32", "u64", "u32", "u16", "u8")
}
GENERIC_ELEMENTS = ("Real", "Code")
CASTS: dict[Any, str] = {kind: name for name, kind in SCALARS.items()} | {float: "f64", int: "i64"}
_NAMES = CASTS | {bool: "bool", None: "void", language.Real: "Real", language.Code: "Code", Any: "Any"}


class FormulaError(InputError):
    """A function uses something outside the formula language."""


@dataclass(frozen=True)
class Pointer:
    element: Kind


# A scalar's name, an array, a reference to a record, a struct, or several results.
Kind = str | Pointer | type[Record] | type[Struct] | tuple["Kind", ...]


@dataclass(frozen=True)
class Signature:
    parameters: dict[str, Kind]
    result: Kind


def scalar_name(dtype: np.dtype[Any]) -> str:
    return _NAMES[dtype.type]


def kind_of(annotation: Any) -> Kind:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Array:
        return Pointer(kind_of(arguments[0]))
    if origin is tuple:
        return tuple(map(kind_of, arguments))
    if isinstance(annotation, type) and issubclass(annotation, Record | Struct):
        return annotation
    if annotation in _NAMES:
        return _NAMES[annotation]
    raise FormulaError(f"{annotation!r} is not a formula type. Use one of {', '.join(SCALARS)}, bool or Array[...].")


def is_struct(kind: object) -> typing.TypeGuard[type[Struct]]:
    return isinstance(kind, type) and issubclass(kind, Struct)


def is_record(kind: object) -> typing.TypeGuard[type[Record]]:
    return isinstance(kind, type) and issubclass(kind, Record)


def fields_of(struct: Any) -> dict[str, Kind]:
    if "_kinds" not in vars(struct):
        scope = vars(language).copy()
        for base in reversed(struct.__mro__):
            scope |= vars(sys.modules[base.__module__]) if base.__module__ in sys.modules else {}
        struct._kinds = {
            f.name: kind_of(eval(f.type, scope) if isinstance(f.type, str) else f.type) for f in fields(struct)
        }
    kinds: dict[str, Kind] = struct._kinds
    return kinds


def leaf_kinds(name: str, kind: Kind) -> Iterator[tuple[str, Kind]]:
    """Flatten a struct, as a launch does."""
    if is_struct(kind):
        for field, inner in fields_of(kind).items():
            yield from leaf_kinds(f"{name}_{field}", inner)
    else:
        yield name, kind


def typed_fields(struct: Struct) -> dict[str, Any]:
    if "_typed" not in vars(struct):
        owner, kinds = type(struct).__name__, fields_of(type(struct))
        vars(struct)["_typed"] = {name: _typed(owner, name, kinds[name], getattr(struct, name)) for name in kinds}
    typed: dict[str, Any] = vars(struct)["_typed"]
    return typed


def leaves(values: typing.Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from leaves(typed_fields(value).values()) if isinstance(value, Struct) else (value,)


def signature_of(function: Callable[..., Any]) -> Signature:
    return remembered(function, "formula_signature", _read_signature)


def _read_signature(function: Callable[..., Any]) -> Signature:
    code = function.__code__
    scope = {**vars(builtins), **vars(language), **outer_names(function)}
    kinds = {}
    for name in (*code.co_varnames[: code.co_argcount], "return"):
        if name not in function.__annotations__:
            what = "its result" if name == "return" else f"parameter '{name}'"
            raise FormulaError(f"Formula '{function.__name__}' needs a type on {what}, such as float.")
        annotation = function.__annotations__[name]
        kinds[name] = kind_of(eval(annotation, scope) if isinstance(annotation, str) else annotation)
    result = kinds.pop("return")
    return Signature(kinds, result)


@cache
def c_identifier(name: str) -> str:
    return "".join(
        letter if (letter.isascii() and letter.isalnum()) or letter == "_" else f"_{ord(letter)}_" for letter in name
    )


def c_type(kind: Kind) -> str:
    if isinstance(kind, str):
        return kind
    if isinstance(kind, tuple):
        return c_identifier("tuple_" + "_".join(map(c_type, kind)))
    if is_struct(kind):
        return kind.__name__
    target = kind.element if isinstance(kind, Pointer) else kind
    return f"GLOBAL {target.__name__ if isinstance(target, type) else target} *"


def typed_arguments(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Give the scalars that follow a mapped formula's index their declared types, and check the arrays' types."""
    parameters = list(signature_of(function).parameters.items())[1:]
    pairs = zip(parameters, arguments, strict=True)
    return tuple(_typed(function.__name__, name, kind, value) for (name, kind), value in pairs)


def _typed(owner: str, name: str, kind: Kind, value: Any) -> Any:
    if isinstance(kind, str):
        return value if kind == "Any" else np.bool_(value) if kind == "bool" else SCALARS[kind](value)
    if is_struct(kind):
        if type(value) is not kind:
            raise TypeError(f"'{name}' of '{owner}' is a {type(value).__name__}, not a {kind.__name__}")
        return value
    element = kind.element if isinstance(kind, Pointer) else kind
    if value.dtype != (element.dtype if is_record(element) else SCALARS.get(str(element), value.dtype)):
        raise TypeError(f"'{name}' of '{owner}' holds {value.dtype}, not {c_type(kind)}")
    return value
