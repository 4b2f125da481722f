"""Tell a user's Python functions apart without calling them: by their code, and by the values that they can see."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Iterator
from functools import partial
from numbers import Number
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from emberboost.base.device_arrays import is_foreign_array, to_host
from emberboost.formulas.language import outer_names

MAX_DEPTH = 8
MOST_ITEMS_APART = 100  # A longer collection is one fact.
MOST_ROWS = 2_000  # Of an array of text or objects, whose cells are read one by one at every checkpoint.
CODE = f"code of Python {sys.version_info[0]}.{sys.version_info[1]}"  # Other versions compile it otherwise.


def fingerprint(function: Any) -> dict[str, int]:
    """Return a checksum of each fact about a callable, by the path that leads to it."""
    return {path: _checksum(value) for path, value in _facts("", function, ())}


def names_used(function: Any) -> set[str]:
    """Return the global names and attributes in a callable's code, and in that of the functions that it holds."""
    codes = (value for _, value in _facts("", function, ()) if isinstance(value, CodeType))
    return {name for code in codes for name in _names_in(code)}


def _facts(path: str, value: Any, above: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    if len(above) > MAX_DEPTH or any(value is holder for holder in above):
        return
    parts = _parts(value, above)
    if parts is None:
        yield path, value
        return
    if parts:  # An empty collection is there to be filled.
        yield path, (getattr(value, "__name__", type(value).__name__), len(parts))
    for name, part in parts.items():
        yield from _facts(f"{path}/{name}", part, (*above, value))


def _parts(value: Any, above: tuple[Any, ...]) -> dict[Any, Any] | None:
    """Return None for a value that is a fact by itself. Other libraries' functions and objects go by their names."""
    if isinstance(value, FunctionType):
        outer, code = outer_names(value), value.__code__
        parts = {name: outer[name] for name in code.co_freevars}
        for name in _names_in(code) & outer.keys():
            if not callable(outer[name]) or _package_of(outer[name]) in (_package_of(value), "__main__"):
                parts[name] = outer[name]
        return parts | {CODE: code, "defaults": value.__defaults__, "named defaults": value.__kwdefaults__}
    if isinstance(value, MethodType):
        return {"method": value.__func__, "self": value.__self__}
    if isinstance(value, partial):
        return {"function": value.func, "arguments": value.args, "keywords": value.keywords}
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return None if len(value) > MOST_ITEMS_APART else {_checksum(key): item for key, item in items}
    if isinstance(value, type) or hasattr(type(value), "__array__") or not hasattr(value, "__dict__"):
        return None
    is_users = _package_of(type(value)) in {_package_of(holder) for holder in above} - {"emberboost", "builtins"}
    if callable(value) or is_users or isinstance(value, SimpleNamespace) or type(value).__name__ == "Namespace":
        members = {name: member for kind in reversed(type(value).__mro__) for name, member in vars(kind).items()}
        return {name: member for name, member in members.items() if isinstance(member, FunctionType)} | vars(value)
    return None


def _package_of(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _checksum(value: Any, depth: int = 0) -> int:
    if isinstance(value, CodeType):
        value = (value.co_code, value.co_names, value.co_consts)
    if isinstance(value, dict | list | tuple | set | frozenset) and depth < MAX_DEPTH:
        sums = [_checksum(item, depth + 1) for item in (value.items() if isinstance(value, dict) else value)]
        value = str(sorted(sums) if isinstance(value, set | frozenset) else sums)
    elif hasattr(type(value), "__array__") and not isinstance(value, np.generic):
        array = to_host(value) if is_foreign_array(value) else np.asarray(value)
        if array.dtype.kind in "biuf":
            return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        rows = np.atleast_1d(array)
        cells = rows[:: len(rows) // MOST_ROWS + 1].reshape(-1).tolist() if depth < MAX_DEPTH else []
        value = str((array.shape, [_checksum(cell, depth + 1) for cell in cells]))
    elif hasattr(type(value), "tocoo") and depth < MAX_DEPTH:  # SciPy's sparse matrices.
        matrix = value.tocoo()
        return _checksum((matrix.shape, matrix.row, matrix.col, matrix.data), depth + 1)
    elif not isinstance(value, Number | str | bytes | np.generic | range):
        value = str(getattr(value, "__name__", type(value).__name__))
    return zlib.crc32(ascii(value).encode())
