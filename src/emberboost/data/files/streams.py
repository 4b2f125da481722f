"""Arrow datasets and streams of batches as Frames. What can be read only once is kept in a temporary file."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from emberboost.base.device_arrays import library_of
from emberboost.base.errors import InputError
from emberboost.base.forking import Lock
from emberboost.data.columns import is_wide_integer
from emberboost.data.files import batches
from emberboost.data.files.batches import Batches, Part, frame_of_parts
from emberboost.data.files.parquet import dataset_parts, open_file_part, without_index
from emberboost.data.frame import Frame, UnknownDataError, is_pandas_frame

_MOST_BATCHES_JOINED = 4096  # Tiny batches take far more memory than their values.


def open_stream(data: Any) -> Frame:
    if hasattr(data, "iter_batches"):
        return _frame([open_file_part(data)])
    if hasattr(data, "fragments"):  # A ParquetDataset, whose fragments say nothing of its filters.
        raise UnknownDataError("Cannot read a ParquetDataset. Pass its path, or pyarrow.dataset.dataset(path).")
    if hasattr(data, "get_fragments"):
        if (parts := dataset_parts(data)) is not None:
            return _frame(parts, without_index(data.schema))
        kept = without_index(data.schema).names
        data = data.to_batches(columns=kept, batch_readahead=1, fragment_readahead=1, use_threads=False)
    elif hasattr(data, "scan_batches"):
        data = data.to_batches()
    elif hasattr(data, "get_batch"):
        data = map(data.get_batch, range(data.num_record_batches))
    elif not isinstance(data, list | tuple | Iterator | pa.RecordBatchReader):
        data = pa.RecordBatchReader.from_stream(data)
    return _frame(_spooled_parts(data))


def _frame(parts: list[Part], schema: Any = None) -> Frame:
    if not any(part.n_rows for part in parts):
        raise InputError("The data is empty: it has no rows. A reader or an iterator gives its rows only once.")
    return frame_of_parts(parts, schema)


def _spooled_parts(items: Iterable[Any]) -> list[Part]:
    spool, parts = _Spool(), []
    try:
        for number, joined in _in_even_runs(items):
            parts.append(spool.add(f"Batch {number}", joined))
    except BaseException:
        spool.close()
        raise
    return parts


def _in_even_runs(items: Iterable[Any]) -> Iterator[tuple[int, list[Any]]]:
    """Record batches of one schema and about BATCH_BYTES together, with the number of the first one's item."""
    run: list[Any] = []
    first = n_bytes = 0
    for number, item in enumerate(items):
        for batch in _batches_of(item, number):
            step = max(batch.num_rows * batches.BATCH_BYTES // max(batch.nbytes, 1), 1)
            for start in range(0, batch.num_rows, step):
                piece = batch.slice(start, step)
                is_full = n_bytes + piece.nbytes > batches.BATCH_BYTES or len(run) == _MOST_BATCHES_JOINED
                if run and (is_full or piece.schema != run[0].schema):
                    yield first, run
                    run, n_bytes = [], 0
                first = first if run else number
                run.append(piece)
                n_bytes += piece.nbytes
    if run:
        yield first, run


def _batches_of(item: Any, number: int) -> Iterable[Any]:
    if isinstance(item, pa.RecordBatch):
        return [item]
    if is_pandas_frame(item):
        try:
            return list(pa.Table.from_pandas(item, preserve_index=False).to_batches())
        except (pa.ArrowException, ValueError) as error:
            raise InputError(f"Batch {number} cannot be made an Arrow table ({error}).") from None
    if library_of(item) == "polars" and hasattr(item, "get_columns"):
        # The order of a Categorical's labels depends on what else the process has seen.
        item = item.cast({name: str for name, kind in item.schema.items() if type(kind).__name__ == "Categorical"})
        if wide := [name for name, kind in item.schema.items() if is_wide_integer(kind)]:
            item = item.cast(dict.fromkeys(wide, sys.modules["polars"].Decimal(38, 0)))
    if hasattr(item, "__arrow_c_stream__") and hasattr(item, "columns"):
        return list((item.to_arrow() if hasattr(item, "to_arrow") else pa.table(item)).to_batches())
    raise UnknownDataError(
        f"An iterator must give Arrow record batches, Arrow tables or data frames, but item {number} is of type "
        f"{type(item).__name__}. For rows or arrays, pass a list."
    )


class _Spool:
    """Up to a batch stays in memory. The file has no name, so the system frees it even if the process is killed."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(batches.BATCH_BYTES, buffering=0, prefix="emberboost-")
        self._lock = Lock("these batches")
        self._n_bytes, self._in_memory = 0, batches.BATCH_BYTES
        self.close = weakref.finalize(self, self._file.close)

    def add(self, name: str, run: list[Any]) -> Part:
        schema, sink = run[0].schema, pa.BufferOutputStream()
        if len(run) > 1 and not any(map(pa.types.is_dictionary, schema.types)):
            run = pa.Table.from_batches(run).combine_chunks().to_batches()
        with pa.ipc.new_stream(sink, schema) as writer:
            for batch in run:
                writer.write_batch(batch)
        content, offset = memoryview(sink.getvalue()), self._file.tell()
        n_bytes = len(content)
        with _writing():
            while content:
                content = content[self._file.write(content) :]

        self._n_bytes += n_bytes

        def read(names: list[str], row: int, batch_rows: int) -> Batches:
            stored = pa.allocate_buffer(n_bytes)
            rest = memoryview(stored).cast("B")
            while rest and (count := self._read_into(rest, offset + n_bytes - len(rest))):
                rest = rest[count:]
            first = 0
            for batch in pa.ipc.open_stream(stored):
                yield first, batch
                first += batch.num_rows

        return Part(
            name,
            schema,
            sum(batch.num_rows for batch in run),
            sum(batch.nbytes for batch in run),
            read,
            reads_columns_apart=False,
        )

    def _read_into(self, target: memoryview, offset: int) -> int:
        if self._n_bytes > self._in_memory and hasattr(os, "preadv"):  # Forked processes share a file's position.
            return os.preadv(self._file.fileno(), [target], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(target)


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"The batches are read more than once, but cannot be kept in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with room for them, or pass Parquet files."
        ) from None
