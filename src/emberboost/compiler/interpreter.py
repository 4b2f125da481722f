"""Run code that is written for the compiler as plain Python, so that a debugger can stop in it.

Each function runs its own bytecode, but sees arrays, casts and intrinsics that behave as the compiled ones do.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from emberboost.compiler.emitter import Intrinsic
from emberboost.compiler.library import EQUIVALENTS
from emberboost.compiler.signatures import CASTS, SCALARS, signature_of, struct_type, typed_fields
from emberboost.compiler.types import RecordType
from emberboost.formulas.language import BUILT_INS, Struct, is_device_function


def interpret(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    with np.errstate(all="ignore"):
        return _twin(function)(*map(_seen, arguments))


class _Unsigned(int):
    """A u64. Every other integer is Python's own."""

    def __new__(cls, number: int) -> _Unsigned:
        return super().__new__(cls, int(number) % 2**64)


def _wrapping(method: Any) -> Callable[..., Any]:
    return lambda *operands: result if (result := method(*operands)) is NotImplemented else _Unsigned(result)


for _name in "add radd sub rsub mul rmul and rand or ror xor rxor lshift rshift neg invert".split():
    setattr(_Unsigned, f"__{_name}__", _wrapping(getattr(int, f"__{_name}__")))


def _cast(dtype: Any, number: Any) -> Any:
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        number = np.uint64(int(number) % 2**64 if np.isfinite(float(number)) else 0)
    number = np.asarray(number).astype(dtype)[()]
    return number if dtype.kind == "f" else _Unsigned(number) if dtype == np.uint64 else number.item()


class _View:
    """An array whose indices are checked, or a record."""

    memory_: Any

    def __init__(self, memory: Any) -> None:
        vars(self)["memory_"] = memory

    def __len__(self) -> int:
        return len(self.memory_)

    def __getitem__(self, index: Any) -> Any:
        return _seen(self.memory_[self._checked(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        dtype = self.memory_.dtype
        self.memory_[self._checked(index)] = _cast(dtype[index] if isinstance(index, str) else dtype, value)

    __getattr__, __setattr__ = __getitem__, __setitem__

    def __repr__(self) -> str:
        return repr(self.memory_)

    @staticmethod
    def _checked(index: Any) -> Any:
        if isinstance(index, tuple):
            return tuple(map(_View._checked, index))
        if isinstance(index, int) and index < 0:
            raise IndexError(f"index {index} is negative")
        return int(index) if isinstance(index, int) else index


def _seen(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.void):
        return _View(value)
    if isinstance(value, Struct):
        pairs = zip(struct_type(type(value)).items, typed_fields(value), strict=True)
        return type(value)(*(_seen(field[0] if isinstance(item, RecordType) else field) for item, field in pairs))
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_seen, value))
    return _cast(type(value), value)


@cache
def _twin(function: FunctionType) -> Callable[..., Any]:
    code = function.__code__

    def replaced(value: Any, depth: int = 0) -> Any:
        if isinstance(value, ModuleType) and depth < 2:
            names = vars(value).keys() & code.co_names
            return SimpleNamespace(**{name: replaced(vars(value)[name], depth + 1) for name in names})
        if isinstance(value, Intrinsic):
            return _INTRINSICS.get(value.emit.__name__, lambda *_: None)
        if isinstance(value, type) and value in CASTS:
            return partial(_cast, value)
        value = next((ours for theirs, ours in EQUIVALENTS.items() if theirs is value), value)
        if isinstance(value, FunctionType):
            return lambda *arguments, **named: _twin(value)(*arguments, **named)
        return _seen(value) if isinstance(value, np.generic | float) else value

    if function in BUILT_INS:
        return lambda *arguments: None if (result := function(*arguments)) is None else _seen(result)
    scope = function.__globals__ | {
        name: replaced(function.__globals__[name]) for name in function.__globals__.keys() & code.co_names
    }
    twin = FunctionType(
        code, scope, closure=tuple(CellType(replaced(c.cell_contents)) for c in function.__closure__ or ())
    )
    if not is_device_function(function):
        return twin
    declared = list(signature_of(function).parameters.values())
    return lambda *arguments, **named: twin(*map(_conformed, declared, arguments), **named)


def _conformed(declared: Any, value: Any) -> Any:
    return _cast(SCALARS[declared], value) if declared in SCALARS else value


def _job_of(function: Callable[..., Any], data: Any) -> tuple[int, int]:
    _jobs.append(partial(function, data))
    return len(_jobs) - 1, 0


def _atomic_replace(array: _View, index: int, expected: int, value: int) -> bool:
    if is_expected := array[index] == expected:
        array[index] = value
    return bool(is_expected)


def _copy_items(source: _View, start: int, target: _View, place: int, count: int) -> None:
    for i in range(min(count, max(len(source) - start, 1))):
        target[place + i] = source[start + i]


def _copy_in_order(source: _View, order: _View, target: _View, place: int) -> None:
    for lane in range(8):
        target[place + lane] = source[order[lane]]


def _write_pair(array: _View, index: int, halves: tuple[int, int]) -> None:
    array[index], array[index + 1] = halves


def _add_pair(array: _View, index: int, halves: tuple[int, int]) -> None:
    _write_pair(array, index, (array[index] + halves[0], array[index + 1] + halves[1]))


_jobs: list[Callable[[int, int], None]] = []
_INTRINSICS: dict[str, Callable[..., Any]] = {
    "atomic_read": _View.__getitem__,
    "atomic_write": _View.__setitem__,
    "atomic_replace": _atomic_replace,
    "_job_of": _job_of,
    "run_job": lambda job, data, task, thread: _jobs[job](task, thread),
    "copy_items": _copy_items,
    "read_pair": lambda array, index: (array[index], array[index + 1]),
    "write_pair": _write_pair,
    "add_pair": _add_pair,
    "copy_in_order": _copy_in_order,
    "read_bytes": lambda array, index: sum(int(array[index + byte]) << 8 * byte for byte in range(4)),
    "flag_bits": lambda flags, index: _cast(np.uint64, sum(1 << bit for bit in range(64) if flags[index + bit])),
    "lowest_bit": lambda word: next((bit for bit in range(64) if int(word) >> bit & 1), 64),
}  # The others are hints.
