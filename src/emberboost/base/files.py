"""Writing a file so that a crash or a full disk leaves the old one whole, under a name that does not mislead."""

import errno
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from emberboost.base.errors import InputError, LightGBMError

FilePath = str | os.PathLike[str]

# Suffixes by which other programs choose their reader. `.txt`, `.bin`, `.model` and the like name no format.
_FORMATS = {
    "ONNX": ".onnx .ort",
    "JSON": ".json .jsonl .ndjson",
    "UBJSON": ".ubj .ubjson",
    "a pickle": ".pkl .pickle .pck .joblib .dill .skops",
    "a compressed file": ".gz .bz2 .xz .lzma .lz4 .zst .zip .tar .tgz .7z",
    "another library's model": ".cbm .pmml .mlmodel .mlpackage .pt .pth .pb .tflite .keras .safetensors .gguf .rds",
    "a table or an array": ".csv .tsv .parquet .pq .feather .arrow .orc .avro .xlsx .xls .npy .npz .h5 .hdf5",
    "a document": ".xml .yaml .yml .toml .html .htm .pdf .png .svg .dot",
    "a program": ".py .c .cc .cpp .java .js .sql .so .dll .dylib .wasm",
}
_FORMAT_OF = {suffix: name for name, suffixes in _FORMATS.items() for suffix in suffixes.split()}


class WriteError(LightGBMError, OSError):
    """A file could not be written."""


def checked_suffix(path: FilePath, what: str, written: Collection[str]) -> str:
    """The path's suffix in lower case. One that names a format outside the suffixes in `written` is refused."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _FORMAT_OF and suffix not in written:
        raise InputError(
            f"Cannot write {what} to {os.fspath(path)}: {suffix} stands for {_FORMAT_OF[suffix]}, which this would not "
            f"be. End the name in {' or '.join(written)}."
        )
    return suffix


@contextmanager
def atomic_write(path: FilePath, what: str = "the file") -> Iterator[BinaryIO]:
    """Open a draft, which becomes `path` only once all of it is on disk."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device cannot be replaced.
            with open(path, "wb") as file:
                yield file
        else:
            with _drafting(os.fspath(path)) as draft:
                yield draft
    except OSError as error:
        raise WriteError(error.errno, f"Cannot write {what} to {os.fspath(path)}: {error.strerror or error}") from error


def write_text_file(path: FilePath, text: str, what: str) -> None:
    with atomic_write(path, what) as file:
        file.write(text.encode())


@contextmanager
def _drafting(path: str) -> Iterator[BinaryIO]:
    """The draft is renamed if it can be. Otherwise it is copied into the target, as object stores and Windows need."""
    target = os.path.realpath(path)
    old = os.stat(path) if os.path.exists(path) else None
    if old and not os.access(path, os.W_OK):  # A rename would get past a read-only file.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    folder, name = os.path.split(target)
    name = f".{name[:40]}.{os.urandom(6).hex()}.tmp"
    may_rename = old is None or not _is_awaited(old)
    try:
        draft = open(os.path.join(folder, name), "xb", opener=_private if old else None)
    except OSError as error:
        if old is None or error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        draft, may_rename = open(os.path.join(tempfile.gettempdir(), name), "xb", opener=_private), False
    is_only_copy = False
    try:
        with draft:
            yield draft
            _flush(draft)
        if may_rename:
            with suppress(OSError):
                if old:
                    os.chmod(draft.name, stat.S_IMODE(old.st_mode))
                os.replace(draft.name, target)
                return
        with open(draft.name, "rb") as source, open(path, "wb") as file:
            is_only_copy = bool(old and old.st_size)
            shutil.copyfileobj(source, file)
            _flush(file)
        is_only_copy = False
    except OSError as error:
        if is_only_copy:
            raise OSError(error.errno, f"{error.strerror}. The whole file is kept as {draft.name}") from error
        raise
    finally:
        if not is_only_copy:
            with suppress(OSError):
                os.unlink(draft.name)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _flush(file: BinaryIO) -> None:
    file.flush()
    try:
        os.fsync(file.fileno())
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):  # Some file systems have no fsync.
            raise


def _is_awaited(file: os.stat_result) -> bool:
    """Whether somebody may read the result through a handle, which a rename would leave on the old content.

    That is so for an empty file, which any process may have made for us to fill, and for one that this process has
    open for writing. A handle that only reads is better served by the whole old file. Windows refuses the rename.
    """
    if file.st_size == 0 or sys.platform == "win32":
        return file.st_size == 0
    import fcntl

    for handle in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        with suppress(OSError):  # It has been closed since.
            if os.path.samestat(os.fstat(handle), file) and fcntl.fcntl(handle, fcntl.F_GETFL) & os.O_ACCMODE:
                return True
    return False
