"""Refusing work that cannot fit in the host's memory.

Systems lend more memory than they have, and kill the process that uses it, so MemoryError cannot be relied on.
"""

import ctypes
import io
import os
import sys
from contextlib import suppress
from functools import cache
from typing import BinaryIO

from emberboost.base.errors import InputError

_UNKNOWN_BYTES = 96 << 30
_CHUNK_BYTES = 16 << 20
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def host_bytes() -> int:
    """The machine's memory, or its container's share of it."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its own size, then the physical memory.
        return status[1] if ctypes.windll.kernel32.GlobalMemoryStatusEx(status) else _UNKNOWN_BYTES
    try:
        size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (ValueError, OSError):
        return _UNKNOWN_BYTES
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError), open(path, "rb") as file:
            size = min(size, int(file.read()))
    return size


def require_room(n_bytes: int, work: str, advice: str) -> None:
    if n_bytes > host_bytes():
        raise InputError(
            f"{work} needs {n_bytes / 2**30:,.1f} GB of memory, but this machine has {host_bytes() / 2**30:,.1f} GB. "
            + advice
        )


def read_whole(file: BinaryIO, size: int = 0) -> bytes:
    """Read to the end, in steps that Ctrl-C can stop. `size` is the length if known; a pipe may never end."""
    out = io.BytesIO()
    while 2 * max(size, out.tell()) <= host_bytes():
        if not out.write(file.read(_CHUNK_BYTES)):
            return out.getvalue()
    raise InputError(f"The file is larger than {host_bytes() / 2**31:,.1f} GB, half of this machine's memory.")


def read_file(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as file:
        return read_whole(file, os.fstat(file.fileno()).st_size)
