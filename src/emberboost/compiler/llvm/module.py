"""One LLVM module: an entry point, and a version of each function that it reaches for each set of argument types."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from emberboost.compiler import signatures
from emberboost.compiler.llvm.arithmetic import convert, widen
from emberboost.compiler.llvm.builder import Builder
from emberboost.compiler.llvm.statements import Statements
from emberboost.compiler.llvm.types import NOTHING, Group, Kind, KindError, Value, group, spellings
from emberboost.compiler.source import Source
from emberboost.formulas.language import is_device_function


class Module:
    def __init__(self) -> None:
        self._parts: dict[str, None] = {}
        self._versions: dict[tuple[Any, ...], tuple[str, Kind]] = {}

    def text(self) -> str:
        return "\n".join(self._parts)

    def new_builder(self) -> Builder:
        return Builder(self._parts, self._call)

    def _call(self, code: Builder, function: Callable[..., Any], arguments: list[Value]) -> Value:
        if len(arguments) != function.__code__.co_argcount:
            raise KindError(f"'{function.__name__}' takes {function.__code__.co_argcount} arguments")
        if is_device_function(function):  # It takes scalars as it declares them, as in C.
            declared = map(_declared, signatures.signature_of(function).parameters.values())
            arguments = [convert(code, a, kind or a.kind) for a, kind in zip(arguments, declared, strict=True)]
        arguments = [widen(code, argument) for argument in arguments]
        key = (function, tuple(argument.kind for argument in arguments))
        if key not in self._versions:
            self._versions[key] = self._define(*key)
        name, kind = self._versions[key]
        result = code.call(_struct(kind), name, group(arguments).typed_words)
        places = range(len(spellings(kind)))
        return Value(kind, tuple(code.let(f"extractvalue {_struct(kind)} {result}, {place}") for place in places))

    def _define(self, function: Callable[..., Any], kinds: tuple[Kind, ...]) -> tuple[str, Kind]:
        code, source = self.new_builder(), Source(function)
        parameters = [code.new_value(kind) for kind in kinds]
        declared = _declared(signatures.signature_of(function).result) if is_device_function(function) else None
        result = Statements(code, source, declared).run(parameters)
        struct, packed = _struct(result.kind), "poison"
        for place, typed in enumerate(result.typed_words):
            packed = code.let(f"insertvalue {struct} {packed}, {typed}, {place}")
        code.do("ret void" if result.kind == NOTHING else f"ret {struct} {packed}")
        name = f"@f_{signatures.c_identifier(function.__name__)}.{len(self._versions)}"
        code.define(f"internal {struct} {name}({', '.join(group(parameters).typed_words)}) {_inlining(source)}")
        return name, result.kind


def _struct(kind: Kind) -> str:
    return "void" if kind == NOTHING else f"{{{', '.join(spellings(kind))}}}"


def _declared(kind: signatures.Kind) -> Kind | None:
    """Return a formula's type if it is a scalar of one size, or a tuple of such."""
    if isinstance(kind, tuple):
        items = [known for item in kind if (known := _declared(item))]
        return Group(tuple(items)) if len(items) == len(kind) else None
    return kind if isinstance(kind, str) and kind in ("bool", *signatures.SCALARS) else None


def _inlining(source: Source) -> str:
    """A formula without a loop always joins its caller, whose own loop may then be vectorised."""
    if is_device_function(source.function) and not any(
        isinstance(n, ast.For | ast.While) for n in ast.walk(source.tree)
    ):
        return "alwaysinline"
    return getattr(source.function, "inlining", "")
