"""CuPy, pyopencl and PoCL fail when their kernel cache is read-only, and the last two when it is damaged."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import struct
import tempfile
from pathlib import Path
from typing import BinaryIO

# PoCL spells a program's hash with the letters A to P. Nothing else in the folder is ours to judge.
POCL_FILES = ("[A-P][A-P]/[A-P]*/program.bc", "[A-P][A-P]/[A-P]*/*/*/*.so")
BITCODE, ELF_64 = b"BC\xc0\xde", b"\x7fELF\x02\x01"
STRING_TABLE_BLOCK = 23  # The last block of LLVM's bitcode.


def ensure_cupy_cache() -> None:
    _ensure_writable("CUPY_CACHE_DIR", Path(os.path.expanduser("~/.cupy/kernel_cache")))


def ensure_opencl_caches() -> None:
    caches = _user_caches()
    _ensure_writable("POCL_CACHE_DIR", caches / "pocl")
    if not (_is_writable(caches / "pytools") and _is_writable(caches / "pyopencl")):
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    with contextlib.suppress(OSError, ImportError):
        for database in (caches / "pytools").glob("pdict-*-pyopencl-*.sqlite"):
            _drop_if_corrupt(database)


def _drop_if_corrupt(database: Path) -> None:
    import sqlite3

    try:
        with contextlib.closing(sqlite3.connect(database, timeout=0)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):  # Not if it is only busy.
            database.unlink()


def drop_damaged_pocl_files() -> None:
    """Delete files that were cut short, as by a crash or a full disk, so that PoCL builds them again."""
    folder = Path(os.environ.get("POCL_CACHE_DIR") or _user_caches() / "pocl" / "kcache")
    with contextlib.suppress(OSError):
        for path in (path for pattern in POCL_FILES for path in folder.glob(pattern)):
            with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
                if _is_cut_short(file, os.fstat(file.fileno()).st_size):
                    path.unlink()


def _is_cut_short(file: BinaryIO, size: int) -> bool:
    header = file.read(64)
    if len(header) < 64 or not any(header):
        return True
    if header.startswith(ELF_64):  # The table of sections comes last.
        start, entry_bytes, n_entries = struct.unpack_from("<Q10xHH", header, 40)
        return bool(start + entry_bytes * n_entries > size)
    if not header.startswith(BITCODE):
        return False
    end, block = len(BITCODE), None
    while block != STRING_TABLE_BLOCK and end + 8 <= size:
        file.seek(end)
        opening, n_words = struct.unpack("<II", file.read(8).ljust(8, b"\0"))
        end, block = end + 8 + 4 * n_words, opening >> 2 & 0xFF
    return block != STRING_TABLE_BLOCK or end > size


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
