"""Keep machine code on disk: one checksummed file for each function, set of argument types and processor."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import os
import sys
from collections.abc import Iterator
from functools import cache
from importlib import resources
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from emberboost.base.files import atomic_write
from emberboost.compiler import debugging
from emberboost.compiler.signatures import struct_type
from emberboost.formulas.language import Struct, is_device_function, outer_names

_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    if chosen := os.environ.get("EMBERBOOST_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "emberboost")


def read(name: str) -> bytes | None:
    try:
        content = (cache_folder() / f"{name}.bin").read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return payload if hashlib.sha256(payload).digest() == checksum else None


def write(name: str, payload: bytes) -> None:
    folder = cache_folder()
    with contextlib.suppress(OSError):  # Without a cache we only compile again.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(folder / f"{name}.bin") as file:
            file.write(hashlib.sha256(payload).digest() + payload)


def digest(function: Any, circumstances: object) -> str:
    """Hash a function's bytecode, constants and callees. That is much quicker than reading their source."""
    parts, numbers = [_compiler_digest(), repr(circumstances), sys.version], {function: 0}

    def describe(value: Any, attributes: tuple[str, ...]) -> Iterator[str]:
        if inspect.ismodule(value):
            for attribute in attributes:
                others = tuple(other for other in attributes if other != attribute)  # Modules may hold each other.
                yield from describe(vars(value).get(attribute), others)
        elif isinstance(value, FunctionType):
            if value not in numbers:
                numbers[value] = len(numbers)
                waiting.append(value)
            yield f"function {numbers[value]}"
        elif isinstance(value, type) and issubclass(value, Struct):
            yield repr(struct_type(value))
        elif isinstance(value, int | float | np.generic):
            yield repr(value)
        else:
            yield getattr(getattr(value, "emit", value), "__name__", type(value).__name__)

    waiting = [function]
    for callee in waiting:
        code, outer = callee.__code__, outer_names(callee)
        declared = callee.__annotations__ if is_device_function(callee) else getattr(callee, "inlining", "")
        parts.append(repr((code.co_code, code.co_consts, code.co_names, code.co_varnames, declared)))
        if debugging.CHECKS_BOUNDS:  # Its reports name lines.
            parts.append(repr((code.co_filename, list(code.co_lines()))))
        for name in (*code.co_names, *code.co_freevars):
            parts.extend(describe(outer.get(name), code.co_names))
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:24]


@cache
def _compiler_digest() -> str:
    """The compiler shapes the machine code without showing in any function's bytecode."""
    folders = (resources.files(f"emberboost.{name}") for name in ("compiler", "compiler.llvm", "formulas"))
    files = [file for folder in folders for file in folder.iterdir() if file.name.endswith(".py")]
    return hashlib.sha256(b"".join(sorted(file.read_bytes() for file in files))).hexdigest()
