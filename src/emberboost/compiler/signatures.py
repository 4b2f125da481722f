"""The types in a formula's signature, under their C names."""

from __future__ import annotations

import builtins
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from emberboost.base.errors import InputError
from emberboost.formulas import language
from emberboost.formulas.language import Array, Record, outer_names, remembered

SCALARS: dict[str, Any] = {
    name: getattr(language, name) for name in ("f64", "f32", "i64", "i32", "u64", "u32", "u16", "u8")
}
GENERIC_ELEMENTS = ("Real", "Code")
CASTS: dict[Any, str] = {kind: name for name, kind in SCALARS.items()} | {float: "f64", int: "i64"}
_NAMES = CASTS | {bool: "bool", None: "void", language.Real: "Real", language.Code: "Code"}


class FormulaError(InputError):
    """A function uses something outside the formula language."""


@dataclass(frozen=True)
class Pointer:
    element: Kind


# A scalar's name, an array, a reference to a record, or several results.
Kind = str | Pointer | type[Record] | tuple["Kind", ...]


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
    if isinstance(annotation, type) and issubclass(annotation, Record):
        return annotation
    if annotation in _NAMES:
        return _NAMES[annotation]
    raise FormulaError(f"{annotation!r} is not a formula type. Use one of {', '.join(SCALARS)}, bool or Array[...].")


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
        return "tuple_" + "_".join(map(c_type, kind))
    target = kind.element if isinstance(kind, Pointer) else kind
    return f"GLOBAL {target.__name__ if isinstance(target, type) else target} *"


def typed_arguments(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Give the scalars that follow a mapped formula's index their declared types, and check the arrays' types."""
    typed = []
    for (name, kind), value in zip(list(signature_of(function).parameters.items())[1:], arguments, strict=True):
        if isinstance(kind, Pointer):
            element = kind.element
            wanted = element.dtype if isinstance(element, type) else SCALARS.get(str(element), value.dtype)
            if value.dtype != wanted:
                raise TypeError(f"'{name}' of formula '{function.__name__}' holds {value.dtype}, not {c_type(kind)}")
            typed.append(value)
        else:
            typed.append(np.bool_(value) if kind == "bool" else SCALARS[str(kind)](value))
    return tuple(typed)
