"""The one way to compile a function for the CPU: lazily, for the types that it is called with, and cached on disk.

Compiled code runs without the GIL. It allocates nothing and raises nothing: callers pass every array in.
"""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from emberboost.compiler import debugging
from emberboost.compiler.llvm import code_cache
from emberboost.compiler.llvm.entry import flatten, type_of, word_format, write_entry
from emberboost.compiler.notice import compiling
from emberboost.compiler.signatures import c_identifier
from emberboost.compiler.types import TupleType

_lock = threading.RLock()

if hasattr(os, "register_at_fork"):  # A child must not inherit LLVM in the middle of another thread's work.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Version(NamedTuple):
    runs: list[Callable[[bytes, Any], None]]  # Without the GIL, and with it.
    arguments: struct.Struct
    results: struct.Struct


class Compiled:
    """A function that compiles, with every plain function that it calls, when it is first called."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._versions: dict[tuple[Any, ...], _Version] = {}

    @property
    def is_new(self) -> bool:
        return not self._versions and not debugging.INTERPRETS

    def __call__(self, *arguments: Any, is_brief: bool = False) -> Any:
        """A brief call keeps the GIL, as getting it back from another thread would take longer than the call."""
        if debugging.INTERPRETS:
            from emberboost.compiler.interpreter import interpret

            return interpret(self.function, arguments)
        (runs, given, results), words = self._prepare(arguments)
        run = runs[is_brief]
        if not results.size:
            return run(given.pack(*words), None)
        room = ctypes.create_string_buffer(results.size)
        run(given.pack(*words), room)
        values = results.unpack(room)
        return values if len(values) > 1 else values[0]

    def bound(self, arrays: tuple[Any, ...], *fixed: Any) -> Callable[..., None]:
        """Return a quick call for other first arguments. They must have the types and layouts of `arrays`."""
        if debugging.INTERPRETS:
            return lambda *others: self(*others, *fixed)
        ((run, _), given, _), words = self._prepare((*arrays, *fixed))
        rest = words[len(arrays) :]
        return lambda *others, kept_alive=fixed: run(given.pack(*map(id, others), *rest), None)

    def _prepare(self, arguments: tuple[Any, ...]) -> tuple[_Version, list[Any]]:
        key: list[Any] = []
        words: list[Any] = []
        flatten(arguments, key, words)
        return self._versions.get(tuple(key)) or self._add_version(tuple(key), arguments), words

    def _add_version(self, key: tuple[Any, ...], arguments: tuple[Any, ...]) -> _Version:
        with _lock:
            if key not in self._versions:
                self._versions[key] = _load(self.function, TupleType(tuple(map(type_of, arguments))))
            return self._versions[key]


def jit(function: Callable[..., Any]) -> Compiled:
    """Compile an entry point. What it calls are device functions or undecorated functions, never other entry points."""
    return Compiled(function)


def inline(function: Any) -> Any:
    """Mark a callee to be merged into its callers, as a hot loop's body should be."""
    function.inlining = "alwaysinline"
    return function


def never_inline(function: Any) -> Any:
    """Mark a callee to stay a function of its own, so that its hot loop has all the registers."""
    function.inlining = "noinline"
    return function


def kept_small(function: Any) -> Any:
    """Mark a callee to stay a function of its own, whose loops are not worth the time to unroll or vectorise."""
    function.inlining = "optsize noinline"
    return function


def _load(function: Callable[..., Any], arguments: TupleType) -> _Version:
    from emberboost.compiler.llvm import machine

    # Loaded code is found by name, so two versions must never share one.
    name = f"{c_identifier(function.__name__)}_{code_cache.digest(function, (arguments, machine.identity()))}"
    payload = code_cache.read(name)
    if payload is None:
        with compiling("this processor"):
            text, results = write_entry(name, function, arguments)
            payload = f"{results}\n".encode() + machine.assemble(text)
        code_cache.write(name, payload)
    result_format, _, object_file = payload.partition(b"\n")
    return _Version(
        machine.load(object_file, name), struct.Struct(word_format(arguments)), struct.Struct(result_format)
    )
