"""CuPy, pyopencl and PoCL fail when their kernel cache is read-only. Point them elsewhere before they load."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from pathlib import Path


def ensure_cupy_cache() -> None:
    _ensure_writable("CUPY_CACHE_DIR", Path(os.path.expanduser("~/.cupy/kernel_cache")))


def ensure_opencl_caches() -> None:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    _ensure_writable("POCL_CACHE_DIR", caches / "pocl")
    if not (_is_writable(caches / "pytools") and _is_writable(caches / "pyopencl")):
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")


def _ensure_writable(variable: str, default: Path) -> None:
    if not _is_writable(Path(os.environ.get(variable) or default)):
        os.environ[variable] = folder = tempfile.mkdtemp(prefix="emberboost-")
        atexit.register(_remove, folder, os.getpid())


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits the exit handlers.
        shutil.rmtree(folder, ignore_errors=True)


def _is_writable(folder: Path) -> bool:
    """Say whether the folder can be written, or else created."""
    nearest = next((path for path in (folder, *folder.parents) if os.path.lexists(path)), folder)
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)
