"""Opens a data file of any supported format."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from emberboost.base.errors import InputError
from emberboost.data.columns import Column
from emberboost.data.files import parquet
from emberboost.data.files.batches import frame_of_parts
from emberboost.data.files.delimited import read_delimited
from emberboost.data.files.libsvm import LibsvmFile, is_libsvm, read_libsvm
from emberboost.data.files.opening import read_bytes, to_utf8
from emberboost.data.frame import Frame, Paths, frame_of, is_stored_index
from emberboost.data.schema import NO_CONVENTIONS, Conventions, Schema, Wanted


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
    path: Paths,
    header: bool | None = None,
    known_names: Collection[str] = (),
    conventions: Conventions | None = None,
    trained: Schema | None = None,
    keeps_rows: bool = False,
) -> Frame | LibsvmFile:
    """`known_names` are columns that the caller will ask for, which tell a header from a title.

    `conventions` are the user's; those of the `trained` schema only settle what the file leaves in doubt.
    """
    if isinstance(path, list | tuple):
        paths = list(map(os.fsdecode, path))
        name = paths[0] + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
        with reading(name):
            return _from_parquet(parquet.path_parts(paths, parquet.partition_base(paths, known_names)), name)
    name = os.fsdecode(path)
    with reading(name):
        if os.path.isdir(name):
            return _from_parquet(parquet.path_parts([name], base=name), name)
        if name != "-" and parquet.is_parquet_file(name):
            return _from_parquet([parquet.file_part(name, "It")], name)
        content = read_bytes(name)
        if parquet.is_parquet(content, content):
            return _from_parquet([parquet.bytes_part(content)], name)
        if content.startswith((b"ARROW1\0\0", b"\xff\xff\xff\xff")):
            opener = pa.ipc.open_file if content.startswith(b"ARROW1") else pa.ipc.open_stream
            frame = _from_arrow(opener(pa.BufferReader(content)).read_all())
        else:
            content = to_utf8(content)
            if is_libsvm(content):
                return read_libsvm(content)
            if header and is_libsvm(rest := content.partition(b"\n")[2]):
                return read_libsvm(b"\n" + rest)
            frame = read_delimited(content, header, known_names, conventions or NO_CONVENTIONS, trained, keeps_rows)

    def column(position: int, expected: Wanted) -> Column:
        with reading(name):
            return frame.column(position, expected)

    return replace(frame, column=column, path=name)


def _from_parquet(parts: list[Any], name: str) -> Frame:
    return frame_of_parts(parts, path=name, guard=lambda: reading(name))


def _from_arrow(table: Any) -> Frame:
    table.validate(full=True)  # Arrow's readers do not check offsets or dictionary indices.
    kept = [i for i, name in enumerate(table.column_names) if not is_stored_index(name)]
    if table.num_rows == 0 or not kept:
        raise InputError(f"It is empty: it has {table.num_rows} rows and {len(kept)} columns.")
    table = table.select(kept)
    return replace(frame_of(tuple(table.column_names), table.columns), stored=table.column)
