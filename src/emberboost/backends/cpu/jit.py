"""The one way to compile a function for the CPU: lazily, without the GIL, and cached under a digest of what it uses.

Compiled code allocates nothing, which spares it Numba's reference counting: callers pass every array in.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from emberboost.backends.cpu import intrinsics
from emberboost.backends.cpu.code_cache import CodeCache
from emberboost.formulas.language import BUILT_INS, outer_names

_OPTIONS = {"error_model": "numpy", "_nrt": False}


class Compiled:
    """A function that compiles, with every plain function that it calls, when it is first called."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._dispatcher: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self._dispatcher is None:
            with global_compiler_lock:
                self._dispatcher = self._dispatcher or _dispatcher(self.function)
        return self._dispatcher(*arguments)


def jit(function: Callable[..., Any]) -> Compiled:
    """Compile an entry point. What it calls are formulas or undecorated functions, never other entry points."""
    return Compiled(function)


def inline(function: Any) -> Any:
    """Mark a callee to be merged into its callers, as a hot loop's body should be."""
    function.is_inlined = True
    return function


def _dispatcher(function: Any) -> Any:
    name = f"{function.__name__}_{_digest(function)}"
    # Cached machine code is linked by name, so two functions must never share one.
    entry = FunctionType(function.__code__, function.__globals__, name, function.__defaults__, function.__closure__)
    entry.__qualname__ = name
    dispatcher = numba.njit(entry, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
    dispatcher._cache = CodeCache(name)
    return dispatcher


def _digest(function: Any) -> str:
    """Hash a function's code, constants and callees, and tell Numba about each callee."""
    if "code_digest" not in function.__dict__:
        parts = [_toolchain_digest(), repr(function.__defaults__), str(getattr(function, "is_inlined", False))]
        outer = outer_names(function)
        for code in _code_objects(function.__code__):
            constants = [constant for constant in code.co_consts if not isinstance(constant, CodeType)]
            parts.append(repr((code.co_code, constants, code.co_names)))
            for name in (*code.co_names, *code.co_freevars):
                if name in outer:
                    parts.extend(_describe(outer[name], code.co_names))
        function.code_digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]
    return str(function.code_digest)


def _describe(value: Any, attributes: tuple[str, ...]) -> Iterator[str]:
    if inspect.ismodule(value):
        if value.__name__.partition(".")[0] not in ("numpy", "math", "numba"):
            for attribute in attributes:
                if attribute in vars(value):
                    yield from _describe(vars(value)[attribute], ())
    elif isinstance(value, FunctionType) and value not in BUILT_INS:
        yield _register(value)
    elif isinstance(value, np.ndarray):
        yield repr((value.dtype, value.shape, value.tobytes()))
    elif isinstance(value, int | float | tuple | np.generic):
        yield repr(value)
    else:
        yield getattr(value, "__name__", type(value).__name__)


def _register(callee: Any) -> str:
    digest = _digest(callee)
    if not callee.__dict__.get("is_registered"):
        callee.is_registered = True
        callee.__qualname__ = f"{callee.__name__}_{digest}"
        if not str(callee.__module__).startswith("emberboost."):
            callee.__module__ = __name__  # Loading cached code imports its modules, and a user's may be gone by then.
        merged = getattr(callee, "is_inlined", False) or getattr(callee, "is_formula", False)
        register_jitable(forceinline=merged, no_cfunc_wrapper=True, **_OPTIONS)(callee)
    return digest


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


@functools.cache
def _toolchain_digest() -> str:
    """Intrinsics and options shape the machine code without showing in any function's bytecode."""
    definitions = inspect.getsource(intrinsics) + repr(_OPTIONS)
    return hashlib.sha256(definitions.encode()).hexdigest()
