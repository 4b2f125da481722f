"""Pickles for workers. A `@loss` formula is compiled from its source, which a notebook's workers do not have."""

from __future__ import annotations

import ast
import io
from importlib import import_module
from types import CellType, CodeType, FunctionType
from typing import Any

from emberboost.compiler.source import syntax_of
from emberboost.formulas.language import device_function, is_device_function, outer_names, remembered
from emberboost.params.resolve import is_loss_formula


def dumps(value: Any) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if is_loss_formula(type(item)):
                return type(item), (item.derivatives, item.start_score, item.n_labels)
            if isinstance(item, FunctionType) and is_device_function(item):
                return _reduce_formula(item)
            return super().reducer_override(item)

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _reduce_formula(function: FunctionType) -> tuple[Any, ...]:
    """By value, pickle would leave out the source. By name, it would not find a notebook's."""
    code, module = function.__code__, function.__globals__.get("__name__", "")
    if module.startswith("emberboost."):
        return _import, (module, function.__name__)
    tree = syntax_of(function)
    read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - set(code.co_varnames)
    names = {name: value for name, value in outer_names(function).items() if name in read}
    return _rebuild_formula, (code, tree, names, function.__annotations__)


def _import(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def _rebuild_formula(code: CodeType, tree: ast.AST, names: dict[str, Any], annotations: dict[str, Any]) -> FunctionType:
    cells = tuple(CellType(names[name]) for name in code.co_freevars)
    function = FunctionType(code, {"__name__": "__main__", **names}, None, None, cells)
    function.__annotations__ = annotations
    remembered(function, "syntax", lambda _: tree)
    return device_function(function)
