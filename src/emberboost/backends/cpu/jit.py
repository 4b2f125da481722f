"""The one way to compile a function for the CPU: lazily, without the GIL, and cached under a digest of what it uses.

Compiled code allocates nothing, which spares it Numba's reference counting: callers pass every array in.
"""

from __future__ import annotations

import dis
import functools
import gc
import hashlib
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from emberboost import log
from emberboost.backends.cpu import intrinsics, pipeline, spans
from emberboost.backends.cpu.code_cache import CodeCache
from emberboost.formulas.language import BUILT_INS, is_formula, outer_names


class _Dispatcher(CPUDispatcher):
    def compile(self, signature: Any) -> Any:
        """Compile without the garbage collector, which would search Numba's many small objects again and again."""
        with global_compiler_lock:
            was_collecting = gc.isenabled()
            gc.disable()
            try:
                return super().compile(signature)
            finally:
                if was_collecting:
                    gc.enable()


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


def compiles_slowly(function: Any) -> Any:
    """Mark an entry point that takes so long to compile that the user should be told."""
    function.compiles_slowly = True
    return function


def inline(function: Any) -> Any:
    """Mark a callee to be merged into its callers, as a hot loop's body should be."""
    function.inlining = "alwaysinline"
    return function


def never_inline(function: Any) -> Any:
    """Mark a callee to stay a function of its own, so that its hot loop has all the registers."""
    function.inlining = "noinline"
    return function


def rarely_run(function: Any) -> Any:
    """Mark a callee whose loops, with those that it takes in, are not worth the time to unroll or vectorise."""
    function.inlining = "optsize"
    return function


def _dispatcher(function: Any) -> Any:
    name = f"{function.__name__}_{_digest(function)}"
    # Cached machine code is linked by name, so two functions must never share one.
    entry = FunctionType(function.__code__, function.__globals__, name, function.__defaults__, function.__closure__)
    entry.__qualname__ = name
    options = {**pipeline.OPTIONS, "nopython": True, "nogil": True}
    dispatcher = _Dispatcher(entry, targetoptions=options, pipeline_class=pipeline.Pipeline)
    dispatcher._cache = CodeCache(name, on_miss=_announce if getattr(function, "compiles_slowly", False) else None)
    return dispatcher


@functools.cache
def _announce() -> None:
    log.info("Compiling for this processor, which takes a few seconds. Later runs reuse the result.")


def _digest(function: Any) -> str:
    """Hash a function's code, constants and callees, and tell Numba about each callee."""
    if "code_digest" not in function.__dict__:
        parts = [_toolchain_digest(), repr(function.__defaults__), str(_inlining(function))]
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
        pipeline.register_callee(callee, _inlining(callee))
    return digest


def _inlining(function: Any) -> str | None:
    """A formula without a loop always joins its caller, whose own loop may then be vectorised."""
    if is_formula(function) and not any("BACKWARD" in step.opname for step in dis.get_instructions(function)):
        return "alwaysinline"
    return getattr(function, "inlining", None)


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


@functools.cache
def _toolchain_digest() -> str:
    """These modules shape the machine code without showing in any function's bytecode."""
    definitions = "".join(map(inspect.getsource, (intrinsics, pipeline, spans)))
    return hashlib.sha256(definitions.encode()).hexdigest()
