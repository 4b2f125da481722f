"""The types that device functions and structs declare, and the host's values that fit them."""

from __future__ import annotations

import builtins
import sys
import typing
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any

import numpy as np

from emberboost.base.errors import InputError
from emberboost.compiler.types import NOTHING, ArrayType, RecordType, TupleType, Type
from emberboost.compiler.types import scalar_name as scalar_name
from emberboost.formulas import language
from emberboost.formulas.language import Array, Record, Struct, is_device_function, outer_names, remembered

SCALARS: dict[str, Any] = {
    name: getattr(language, name) for name in ("f64", "f32", "i64", "i32", "u64", "u32", "u16", "u8")
}
GENERIC_ELEMENTS = ("Real", "Code", "Number")
CASTS: dict[Any, str] = {cast: name for name, cast in SCALARS.items()} | {float: "f64", int: "i64", bool: "bool"}
_TYPES: dict[Any, Type] = {**CASTS, None: NOTHING, Any: "Any"}
_TYPES |= {getattr(language, name): name for name in GENERIC_ELEMENTS}


class FormulaError(InputError):
    """A function uses something outside the kernel language."""


@dataclass(frozen=True)
class Signature:
    parameters: dict[str, Type]
    result: Type
    leaves: tuple[Type, ...]  # The parameters, with every struct flattened.

    @cached_property
    def generic_places(self) -> tuple[int, ...]:
        """Of the leaves whose elements only a call settles."""
        return tuple(i for i, leaf in enumerate(self.leaves) if getattr(leaf, "element", "") in GENERIC_ELEMENTS)


def declared_type(annotation: Any) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Array:
        return ArrayType(declared_type(arguments[0]))
    if origin is tuple:
        return TupleType(tuple(map(declared_type, arguments)))
    if isinstance(annotation, type) and issubclass(annotation, Record | Struct):
        is_record = issubclass(annotation, Record)
        return RecordType(annotation.dtype, annotation.__name__) if is_record else struct_type(annotation)  # type: ignore
    if annotation in _TYPES:
        return _TYPES[annotation]
    raise FormulaError(f"Compiled code has no type {annotation!r}. Use {', '.join(SCALARS)}, bool or Array[...].")


def struct_type(struct: Any) -> TupleType:
    if "_type" not in vars(struct):
        scope = vars(language).copy()
        for base in reversed(struct.__mro__):
            scope |= vars(sys.modules[base.__module__]) if base.__module__ in sys.modules else {}
        types = {field.name: _evaluated(field.type, scope) for field in fields(struct)}
        struct._type = TupleType(tuple(types.values()), tuple(types), struct.__name__)
    declared: TupleType = struct._type
    return declared


def _evaluated(annotation: Any, scope: dict[str, Any]) -> Any:
    return declared_type(eval(annotation, scope) if isinstance(annotation, str) else annotation)


def signature_of(function: Callable[..., Any]) -> Signature:
    return remembered(function, "declared_signature", _read_signature)


def _read_signature(function: Callable[..., Any]) -> Signature:
    code, types = function.__code__, {}
    scope = {**vars(builtins), **vars(language), **outer_names(function)}
    for name in (*code.co_varnames[: code.co_argcount], "return"):
        if name not in function.__annotations__:
            what = "its result" if name == "return" else f"parameter '{name}'"
            raise FormulaError(f"Device function '{function.__name__}' needs a type on {what}, such as float.")
        types[name] = _evaluated(function.__annotations__[name], scope)
    result = types.pop("return")
    return Signature(types, result, tuple(leaf for pair in types.items() for _, leaf in leaf_types(*pair)))


def is_portable(function: Callable[..., Any]) -> bool:
    """Whether it promises to run on every device. `Any`, also in a struct, keeps a device function to the CPU."""
    return is_device_function(function) and "Any" not in signature_of(function).leaves


def leaf_types(name: str, declared: Type) -> Iterator[tuple[str, Type]]:
    """Flatten a struct, as a launch does."""
    if isinstance(declared, TupleType) and declared.struct:
        for field, inner in zip(declared.names, declared.items, strict=True):
            yield from leaf_types(f"{name}_{field}", inner)
    else:
        yield name, declared


@cache
def c_identifier(name: str) -> str:
    return "".join(
        letter if (letter.isascii() and letter.isalnum()) or letter == "_" else f"_{ord(letter)}_" for letter in name
    )


def typed_arguments(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Give the scalars that follow a kernel's index their declared types, and check the arrays' types."""
    fitters = remembered(function, "argument_fitters", _argument_fitters)
    return tuple([fit(value) for fit, value in zip(fitters, arguments, strict=True)])


def _argument_fitters(function: Callable[..., Any]) -> list[Callable[[Any], Any]]:
    return [_fitter(function.__name__, *pair) for pair in signature_of(function).parameters.items()][1:]


def typed_fields(struct: Struct) -> list[Any]:
    if "_typed" not in vars(struct):
        vars(struct)["_typed"] = [fit(getattr(struct, name)) for name, fit in _field_fitters(type(struct))]
    typed: list[Any] = vars(struct)["_typed"]
    return typed


def _field_fitters(struct: Any) -> list[tuple[str, Callable[[Any], Any]]]:
    if "_fitters" not in vars(struct):
        declared = struct_type(struct)
        pairs = zip(declared.names, declared.items, strict=True)
        struct._fitters = [(name, _fitter(declared.struct, name, item)) for name, item in pairs]
    fitters: list[tuple[str, Callable[[Any], Any]]] = struct._fitters
    return fitters


def leaves(values: Iterable[Any]) -> list[Any]:
    flat: list[Any] = []
    for value in values:
        if isinstance(value, Struct):
            if "_leaves" not in vars(value):
                vars(value)["_leaves"] = leaves(typed_fields(value))
            flat += vars(value)["_leaves"]
        else:
            flat.append(value)
    return flat


def _fitter(owner: str, name: str, declared: Type) -> Callable[[Any], Any]:
    """Return a function that casts a scalar to its declared type, or checks that anything else has it."""
    if isinstance(declared, str):
        cast: Callable[[Any], Any] = {**SCALARS, "bool": np.bool_, "Any": lambda value: value}[declared]
        return cast

    def fit_struct(value: Any) -> Any:
        found = struct_type(type(value)) if isinstance(value, Struct) else None
        if found is not declared and found != declared:
            raise TypeError(f"'{name}' of '{owner}' is a {type(value).__name__}, not a {declared}")
        return value

    if isinstance(declared, TupleType):
        return fit_struct
    element = declared.element if isinstance(declared, ArrayType) else declared
    wanted = (np.dtype(SCALARS[element]) if element in SCALARS else None) if isinstance(element, str) else element.dtype

    def fit_array(value: Any) -> Any:
        if (found := value.dtype) is not wanted and wanted is not None and found != wanted:
            raise TypeError(f"'{name}' of '{owner}' holds {found}, not {element}")
        return value

    return fit_array
