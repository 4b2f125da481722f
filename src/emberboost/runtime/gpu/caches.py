"""CuPy, pyopencl and PoCL fail when their kernel cache is read-only."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from pathlib import Path

CUPY_CACHE = "~/.cupy/kernel_cache"


def ensure_cupy_cache() -> None:
    _ensure_writable("CUPY_CACHE_DIR", Path(os.path.expanduser(CUPY_CACHE)))


def ensure_opencl_caches() -> None:
    caches = _user_caches()
    _ensure_writable("POCL_CACHE_DIR", caches / "pocl")
    if not (_is_writable(caches / "pytools") and _is_writable(caches / "pyopencl")):
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")


def cache_folders(device_type: str) -> list[str]:
    """Where the libraries behind a runtime keep compiled kernels, as far as we know."""
    if device_type in ("cuda", "rocm"):
        return [os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser(CUPY_CACHE)]
    caches = _user_caches()
    folders = [caches / "pyopencl", caches / "pytools", os.environ.get("POCL_CACHE_DIR") or caches / "pocl"]
    return [str(folder) for folder in folders if device_type == "opencl" and os.path.isdir(folder)]


def _user_caches() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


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
