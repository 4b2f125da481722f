"""Writing a file so that a crash or a full disk leaves the old one whole."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from emberboost.base.errors import LightGBMError

FilePath = str | os.PathLike[str]


class WriteError(LightGBMError, OSError):
    """A file could not be written."""


@contextmanager
def atomic_write(path: FilePath, what: str = "the file") -> Iterator[BinaryIO]:
    """Open a file beside `path`, which takes its place only once everything is on disk."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device cannot be replaced.
            with open(path, "wb") as file:
                yield file
        else:
            with _replacing(os.path.realpath(path)) as replacement:
                yield replacement
    except OSError as error:
        raise WriteError(error.errno, f"Cannot write {what} to {os.fspath(path)}: {error.strerror or error}") from error


@contextmanager
def _replacing(target: str) -> Iterator[BinaryIO]:
    folder, name = os.path.split(target)
    temporary = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if os.path.exists(target):
                os.close(os.open(target, os.O_WRONLY))  # A read-only file stays as it is.
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def write_text_file(path: FilePath, text: str, what: str) -> None:
    with atomic_write(path, what) as file:
        file.write(text.encode())
