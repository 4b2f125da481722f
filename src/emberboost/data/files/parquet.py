"""Parquet files, folders and datasets as parts to read in batches.

Arrow's own scanner reads far ahead and decodes whole row groups. Here a column is read a page at a time.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.data.files.batches import Batches, Part
from emberboost.data.frame import is_stored_index

_MAGIC = b"PAR1"
_BUFFER_BYTES = 1 << 16  # For each column. Without a buffer, Arrow reads a row group's whole column at once.


def is_parquet_file(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(256)
        file.seek(-min(len(start), len(_MAGIC)), os.SEEK_END)
        return is_parquet(start, file.read())


def is_parquet(start: bytes, end: bytes) -> bool:
    """Text may start with the same four letters."""
    return start.startswith(_MAGIC) and (end.endswith(_MAGIC) or b"\0" in start[:256])


def without_index(schema: Any) -> Any:
    return pa.schema([field for field in schema if not is_stored_index(field.name)])


def file_part(path: str, name: str, constants: Mapping[str, Any] | None = None) -> Part:
    whole = os.path.abspath(path)

    def stamp() -> tuple[int, int]:
        status = os.stat(whole)
        return status.st_size, status.st_mtime_ns

    return _part(name, lambda: pa.OSFile(whole), constants or {}, stamp=stamp)


def bytes_part(content: bytes) -> Part:
    return _part("It", lambda: pa.BufferReader(content), {})


def path_parts(paths: Sequence[str], base: str) -> list[Part]:
    """Files, and the files in folders. A folder named like year=2024, below `base`, adds a column."""
    from pyarrow import dataset

    files = [file for path in paths for file in (files_in(path) if os.path.isdir(path) else [path])]
    for file in files:
        if not os.path.isfile(file):
            raise InputError(f"There is no file {file}.")
    if empty := {file for file in files if os.path.getsize(file) == 0}:
        log.warning(f"Left out {len(empty):,} file(s) of 0 bytes, such as {min(empty)}.")
        files = [file for file in files if file not in empty]
    for file in files:
        if not is_parquet_file(file):
            raise InputError(f"{file} is not a Parquet file. A folder or a list must hold Parquet files only.")
    if not files:
        return []
    whole, hive = list(map(_arrow_path, files)), dataset.HivePartitioning.discover(infer_dictionary=True)
    with _naming(files[0]):
        try:
            found = dataset.dataset(whole, None, "parquet", None, hive, _arrow_path(base))
        except (pa.ArrowTypeError, pa.ArrowInvalid):  # The files hold those columns too, or one has only nulls.
            return [file_part(file, file) for file in files]
    return [
        file_part(file, file, _partition_values(fragment, found))
        for file, fragment in zip(files, found.get_fragments(), strict=True)
    ]


def _arrow_path(path: str) -> str:
    """Arrow strips the base from each file's path as text, and on Windows it spells those paths with slashes."""
    return os.path.abspath(path).replace(os.sep, "/")


def partition_base(paths: Sequence[str], wanted: Collection[str]) -> str:
    """The paths' common folder. A name like lr=0.1 above it is no column, unless it is `wanted`."""
    folders = [os.path.abspath(path if os.path.isdir(path) else os.path.dirname(path)) for path in paths]
    base = Path(os.path.commonpath(folders))
    keyed = [folder for folder in (base, *base.parents) if "=" in folder.name and folder.name.split("=")[0] in wanted]
    return str(keyed[-1].parent if keyed else base)


def dataset_parts(data: Any) -> list[Part] | None:
    """None unless this pyarrow dataset is just its Parquet files, without a filter."""
    from pyarrow import dataset

    if not isinstance(data, dataset.FileSystemDataset) or not isinstance(data.format, dataset.ParquetFileFormat):
        return None
    try:
        fragments = list(data.get_fragments())
    except ValueError:
        return None
    parts = []
    for fragment in fragments:
        with _naming(fragment.path):
            groups = [group.id for group in fragment.row_groups]
        parts.append(_part(fragment.path, fragment.open, _partition_values(fragment, data), groups))
    return parts


def open_file_part(file: Any) -> Part:
    """From a `ParquetFile`, which stays as its owner opened it."""
    return _part_of("The ParquetFile", lambda: contextlib.nullcontext(file), {}, None)


def files_in(folder: str) -> list[str]:
    """In Arrow's order, and without what it leaves out."""
    from pyarrow import fs

    whole = os.path.abspath(folder)
    found = fs.LocalFileSystem().get_file_info(fs.FileSelector(whole, recursive=True))
    inner = [os.path.relpath(path, whole) for path in sorted(info.path for info in found if info.is_file)]
    return [os.path.join(folder, x) for x in inner if not is_hidden(x)]


def is_hidden(inner_path: str) -> bool:
    """Whether a folder's reader passes over the file at this path within it."""
    return any(name.startswith((".", "_")) for name in inner_path.split(os.sep))


def _partition_values(fragment: Any, data: Any) -> dict[str, Any]:
    """For each partition column of the dataset, an array of the one value that it has in this file."""
    from pyarrow import dataset

    given, scheme, schema = dataset.get_partition_keys(fragment.partition_expression), data.partitioning, data.schema
    pairs = () if scheme is None else zip(scheme.schema.names, scheme.dictionaries, strict=False)
    labels, values = {name: known for name, known in pairs if known is not None}, {}
    for name in filter(set(schema.names).__contains__, [*labels, *given]):
        value = given.get(name)
        if name in labels and pa.types.is_dictionary(schema.field(name).type):
            code = None if value is None else labels[name].index(value).as_py()
            values[name] = pa.DictionaryArray.from_arrays(pa.array([code], pa.int32()), labels[name])
        else:
            values[name] = pa.array([value])
    return values


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise InputError(f"{name} is gone, damaged or of an unsupported kind ({error}).") from None


def _part(
    name: str,
    open_bytes: Callable[[], Any],
    constants: Mapping[str, Any],
    groups: Sequence[int] | None = None,
    stamp: Callable[[], Any] = tuple,
) -> Part:
    seen: list[Any] = []

    @contextlib.contextmanager
    def opened() -> Iterator[Any]:
        with open_bytes() as source:
            version = (source.size(), stamp())
            if seen and seen[0] != version:
                raise InputError(f"{name} changed while it was being read. Start again when it is complete.")
            seen[:] = [version]
            yield parquet.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False)

    return _part_of(name, opened, constants, groups)


def _part_of(name: str, opened: Callable[[], Any], constants: Mapping[str, Any], groups: Sequence[int] | None) -> Part:
    with _naming(name), opened() as file:
        stored = without_index(file.schema_arrow)
        chosen = range(file.metadata.num_row_groups) if groups is None else groups
        sizes = [(group.num_rows, group.total_byte_size) for group in map(file.metadata.row_group, chosen)]
    if any(n_rows < 0 for n_rows, _ in sizes):
        raise InputError(f"{name} is damaged: it declares a negative number of rows.")
    added = {key: value for key, value in constants.items() if key not in stored.names}

    def read(names: list[str], row: int, batch_rows: int) -> Batches:
        own, start = [column for column in names if column not in added], 0
        with _naming(name), opened() as file:
            for group, (n_rows, _) in zip(chosen, sizes, strict=True):
                first, start = start, start + n_rows
                if start <= row or n_rows == 0:
                    continue
                for batch in file.iter_batches(batch_rows, [group], own):
                    for key in added.keys() & names:
                        batch = batch.append_column(key, added[key].take(np.zeros(batch.num_rows, np.int8)))
                    yield first, batch
                    first += batch.num_rows
                if first != start:
                    return

    schema = pa.schema([*stored, *(pa.field(key, value.type) for key, value in added.items())])
    return Part(name, schema, sum(n_rows for n_rows, _ in sizes), sum(n_bytes for _, n_bytes in sizes), read)
