"""Opens a data file of any supported format."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from emberboost.data.columns import Column
from emberboost.data.files.cells import Conventions
from emberboost.data.files.delimited import read_delimited
from emberboost.data.files.libsvm import LibsvmFile, is_libsvm, read_libsvm
from emberboost.data.files.opening import expansion_limit, read_bytes, to_utf8
from emberboost.data.sources import Frame, frame_of
from emberboost.errors import InputError


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Turns whatever goes wrong into an InputError that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except MemoryError:
        raise InputError(f"{path}: There is not enough memory to read it.") from None
    except (OSError, UnicodeError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or f"It is damaged or of an unsupported kind ({error})"
        raise InputError(f"{path}: {reason}.") from None


def open_file(
    path: str | os.PathLike[str],
    header: bool | None = None,
    known_names: Collection[str] = (),
    conventions: Conventions | None = None,
) -> Frame | LibsvmFile:
    """`known_names` are columns that the caller will ask for, which tell a header from a title."""
    name = os.fsdecode(path)
    with reading(name):
        content = None if os.path.isdir(name) else read_bytes(name)
        if content is None:
            frame = _from_arrow(_read_parquet_folder(name))
        elif content.startswith(b"PAR1") and (content.endswith(b"PAR1") or b"\0" in content[:256]):
            frame = _from_arrow(_read_parquet(content))
        elif content.startswith((b"ARROW1\0\0", b"\xff\xff\xff\xff")):
            opener = pa.ipc.open_file if content.startswith(b"ARROW1") else pa.ipc.open_stream
            frame = _from_arrow(opener(pa.BufferReader(content)).read_all())
        else:
            content = to_utf8(content)
            if is_libsvm(content):
                return read_libsvm(content)
            if header and is_libsvm(rest := content.partition(b"\n")[2]):
                return read_libsvm(b"\n" + rest)
            frame = read_delimited(content, header, known_names, conventions or Conventions())

    def column(position: int, expected: str | None) -> Column:
        with reading(name):
            return frame.column(position, expected)

    return replace(frame, column=column, path=name)


def _read_parquet(content: bytes) -> Any:
    from pyarrow import parquet

    file = parquet.ParquetFile(pa.BufferReader(content))
    n_rows, n_columns = file.metadata.num_rows, file.metadata.num_columns
    if n_rows * n_columns > 3 * expansion_limit():
        raise InputError(f"Its {n_rows:,} rows of {n_columns:,} columns cannot fit in this machine's memory.")
    return file.read()


def _read_parquet_folder(path: str) -> Any:
    from pyarrow import parquet

    try:
        return parquet.read_table(os.path.abspath(path))
    except pa.ArrowInvalid:
        raise InputError("It is a folder, and not one of Parquet files only.") from None


def _from_arrow(table: Any) -> Frame:
    table.validate(full=True)  # Arrow's readers do not check offsets or dictionary indices.
    # pandas stores an unnamed index as a column.
    kept = [i for i, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    if table.num_rows == 0 or not kept:
        raise InputError(f"It is empty: it has {table.num_rows} rows and {len(kept)} columns.")
    table = table.select(kept)
    return frame_of(tuple(table.column_names), table.columns)
