"""Keep compiled functions on disk: one checksummed file for each function, signature and processor."""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize

_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    if chosen := os.environ.get("EMBERBOOST_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "emberboost")


class CodeCache(caching.NullCache):
    """Stands in for Numba's cache, which misses changes in callees and raises when its folder is read-only."""

    def __init__(self, name: str, on_miss: Callable[[], None] | None = None) -> None:
        self._on_miss = on_miss
        self._name = name  # Includes a digest of the function and all that it uses.

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = repr((_describe(signature), codegen.magic_tuple(), numba.__version__, sys.version_info[:2]))
        return cache_folder() / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.bin"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            content = self._path(sig, target_context.codegen()).read_bytes()
        except OSError:
            content = b""
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() != checksum:
            if self._on_miss:
                self._on_miss()
            return None
        # Loaded code needs neither Numba's allocator nor `target_context.refresh()`, whose imports take a second.
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, data: Any) -> None:
        if data.library.has_dynamic_globals:
            return
        path, payload = self._path(sig, data.codegen), serialize.dumps(data._reduce())
        with contextlib.suppress(OSError):  # Without a cache we only compile again.
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, draft = tempfile.mkstemp(dir=path.parent)
            try:
                with os.fdopen(handle, "wb") as file:
                    file.write(hashlib.sha256(payload).digest() + payload)
                os.replace(draft, path)
            finally:
                Path(draft).unlink(missing_ok=True)


def _describe(kind: Any) -> Any:
    """Spell out a Numba type. A named tuple's own name omits its fields, whose order the machine code depends on."""
    if isinstance(kind, tuple | numba.types.BaseTuple):
        return getattr(kind, "fields", ()), [_describe(item) for item in kind]
    return str(kind)
