"""Arrow data in parts, such as files, as one Frame that holds a batch at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.base.forking import Lock
from emberboost.base.memory import require_room
from emberboost.data.columns import Column, join_columns, read_column
from emberboost.data.files.column_types import cast_column, common_type, is_blank
from emberboost.data.frame import Frame, Passes, Rows
from emberboost.data.schema import Wanted
from emberboost.data.table import MAX_ROWS

BATCH_BYTES = 32 << 20
MAX_BATCH_ROWS = 1 << 18
BAND_COLUMNS = 128  # Arrow holds about 3 MB of pages for each Parquet column that it is reading.
_WIDEST_CELL_BYTES = 8
_BANDS_JOINED = 4  # Where a pass reads every column anyway, bands only keep the bin sample from being held twice.
_JOINING_BYTES_A_ROW = 16

Key = tuple[str, int]  # A column's name, and how many columns before it have that name too.
Batches = Generator[tuple[int, Any], None, None]  # (first row, RecordBatch)


@dataclass(frozen=True)
class Part:
    name: str
    schema: Any
    n_rows: int
    n_bytes: int  # About what its rows take in memory, if that is more than their types say.
    # (column names, row, rows a batch) -> consecutive batches with at least those columns, from that row or before.
    read: Callable[[list[str], int, int], Batches]
    reads_columns_apart: bool = True


def column_keys(names: Sequence[str]) -> dict[Key, int]:
    seen: Counter[str] = Counter()
    keys = {}
    for position, name in enumerate(names):
        keys[name, seen[name]] = position
        seen[name] += 1
    return keys


def frame_of_parts(
    parts: Sequence[Part],
    schema: Any = None,
    path: str | None = None,
    guard: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Frame:
    """Without a `schema`, the first part that has rows names the columns. `guard` surrounds all later reading."""
    leading, parts = parts[:1], [part for part in parts if part.n_rows]
    if not parts:
        raise InputError("It is empty: it has no rows.")
    declared, parts = parts, _without_blank_types(parts)
    if schema is not None and parts[0] is not declared[0]:  # A dataset takes its types from its first file.
        found, first = _common_schema(parts), parts[0].schema
        blank = {field.name for field in first if field.type == pa.null() and found.field(field.name).type != pa.null()}
        schema = pa.schema([found.field(x.name) if x.name in blank else x for x in schema])
    if schema is None:
        schema, order = _common_schema(parts), column_keys(leading[0].schema.names)
        if order.keys() == (keys := column_keys(schema.names)).keys():  # Even an empty first part orders them.
            schema = pa.schema([schema.field(keys[key]) for key in order])
    source = _Source(parts, schema, path, guard)
    names = tuple(source.schema.names)
    if not names:
        raise InputError(f"It is empty: it has {source.n_rows} rows and 0 columns.")
    if source.n_rows > MAX_ROWS:
        raise InputError(f"It has {source.n_rows:,} rows; the limit is {MAX_ROWS:,}.")
    if source.n_rows <= source.batch_rows(len(names)):
        whole = source.frame(range(len(names)), slice(0, source.n_rows))
        source.release()
        return whole
    band_columns = BAND_COLUMNS * (1 if parts[0].reads_columns_apart else _BANDS_JOINED)
    passes = Passes(source.load, source.batch_rows, band_columns, source.release)
    return Frame(names, source.n_rows, len(names), source.column, path=path, passes=passes)


def _without_blank_types(parts: Sequence[Part]) -> list[Part]:
    """pandas gives a column of nothing but gaps the type of floats, whatever other parts hold."""
    schemas = [part.schema for i, part in enumerate(parts) if i == 0 or part.schema != parts[i - 1].schema]
    not_floats = {field.name for schema in schemas for field in schema if not pa.types.is_floating(field.type)}

    def holds_nothing(part: Part, name: str) -> bool:
        return all(is_blank(batch.column(name)) for _, batch in part.read([name], 0, MAX_BATCH_ROWS))

    def retyped(part: Part) -> Part:
        schema = part.schema
        for i, field in enumerate(part.schema):
            if (
                field.name in not_floats
                and pa.types.is_floating(field.type)
                and schema.get_field_index(field.name) >= 0
            ):
                schema = schema.set(i, field.with_type(pa.null())) if holds_nothing(part, field.name) else schema
        return part if schema.equals(part.schema) else replace(part, schema=schema)

    return list(map(retyped, parts) if len(schemas) > 1 else parts)


def _common_schema(parts: Sequence[Part]) -> Any:
    first = parts[0]
    keys, types = column_keys(first.schema.names), first.schema.types
    absent: dict[str, Part] = {}
    surplus: dict[str, Part] = {}
    for part in parts[1:]:
        if part.schema == first.schema:
            continue
        own, own_types = column_keys(part.schema.names), part.schema.types
        surplus |= {name: part for name, n in own if (name, n) not in keys and name not in surplus}
        for key, position in keys.items():
            if key not in own:
                absent.setdefault(key[0], part)
            elif (common := common_type(types[position], own_types[own[key]])) is not None:
                types[position] = common
            else:
                raise InputError(
                    f"Column {key[0]!r} has the type {own_types[own[key]]} in {part.name}, but {types[position]} "
                    "before. Write it with one type."
                )
    for name, part in list(absent.items())[:10]:
        log.warning(f"{part.name} has no column {name!r}, so its values there count as missing.")
    for name, part in list(surplus.items())[:10]:
        log.warning(
            f"{part.name} has a column {name!r} that {first.name} lacks, so it is left out. To read it, pass a "
            "pyarrow.dataset.dataset with a schema that has it."
        )
    return pa.schema(zip(first.schema.names, types, strict=True))


def _cell_bytes(kind: Any) -> int:
    return int(kind.bit_width // 8 or 1) if pa.types.is_primitive(kind) and kind != pa.null() else _WIDEST_CELL_BYTES


class _Source:
    def __init__(
        self, parts: Sequence[Part], schema: Any, path: str | None, guard: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self.schema, self.path, self.guard = schema, path, guard
        self.names = tuple(schema.names)
        self.n_rows = sum(part.n_rows for part in parts)
        self._row_bytes = max(sum(map(_cell_bytes, schema.types)), *(part.n_bytes // part.n_rows for part in parts), 1)
        self._parts = parts
        self._cursors: dict[tuple[int, ...], _Cursor] = {}  # Passes under way, by their columns.
        self._lock = Lock("these batches")

    def batch_rows(self, n_columns: int) -> int:
        """Fewer columns get more rows, but only down to a band: a few columns may hold most of the bytes."""
        n_bands = max(len(self.names) // max(n_columns, BAND_COLUMNS), 1)
        return min(max(n_bands * BATCH_BYTES // self._row_bytes, 1), MAX_BATCH_ROWS)

    def release(self) -> None:
        with self._lock:
            self._cursors.clear()
        if (
            self.n_rows * self._row_bytes > BATCH_BYTES
        ):  # Arrow's allocator would keep the pages, where NumPy cannot use them.
            pa.default_memory_pool().release_unused()

    def column(self, position: int, wanted: Wanted) -> Column:
        work = f"Column {self.names[position]!r}, of {self.n_rows:,} rows,"
        require_room(_JOINING_BYTES_A_ROW * self.n_rows, work, "Use fewer rows.")
        pieces, step = [], self.batch_rows(1)
        for start in range(0, self.n_rows, step):
            piece = self.load([position], slice(start, start + step)).column(position, wanted)
            pieces.append(replace(piece, values=piece.values.copy()))  # A view would keep its whole batch.
        self.release()
        return join_columns(pieces)

    def load(self, positions: Sequence[int], rows: Rows) -> Frame:
        with self.guard():
            return self.frame(positions, rows)

    def frame(self, positions: Sequence[int], rows: Rows) -> Frame:
        wanted = range(self.n_rows)[rows] if isinstance(rows, slice) else rows
        chunks = self._read(tuple(positions), wanted) if len(wanted) and len(positions) else []
        places = {position: place for place, position in enumerate(positions)}
        schema, names, guard = self.schema, self.names, self.guard

        def arrays(position: int) -> list[Any]:
            return [chunk[places[position]] for chunk in chunks] or [pa.nulls(0, schema.field(position).type)]

        def column(position: int, kind: Wanted) -> Column:
            with guard():
                return join_columns([read_column(array, names[position], kind) for array in arrays(position)])

        frame = Frame(names, len(wanted), len(names), column, place=lambda i: f"row {wanted[i]}", path=self.path)
        return replace(frame, stored=lambda position: pa.chunked_array(arrays(position)))

    def _read(self, positions: tuple[int, ...], rows: range | NDArray[Any]) -> list[list[Any]]:
        with self._lock:  # A cursor has one user at a time, and is dropped if that fails.
            cursor = self._cursors.pop(positions, None)
        cursor = cursor or _Cursor(self._parts, self.schema, positions, self.batch_rows(len(positions)))
        chunks, done = [], 0
        while done < len(rows):
            first, stop, arrays = cursor.batch_with(int(rows[done]))
            if isinstance(rows, range):
                count = min(stop, rows.stop) - rows[done]
                chunks.append([array.slice(rows[done] - first, count) for array in arrays])
            else:
                count = int(np.searchsorted(rows[done:], stop))
                indices = pa.array(rows[done : done + count] - first)
                chunks.append([array.take(indices) for array in arrays])
            done += count
        with self._lock:
            self._cursors[positions] = cursor
        return chunks


class _Cursor:
    """A place in a pass over some columns. Moving on is cheap; going back starts a part's row group again."""

    def __init__(self, parts: Sequence[Part], schema: Any, positions: Sequence[int], batch_rows: int) -> None:
        keys, types = list(column_keys(schema.names)), schema.types
        self._wanted = [(keys[position], types[position]) for position in positions]
        self._parts, self._batch_rows = parts, batch_rows
        self._starts = np.cumsum([0, *(part.n_rows for part in parts)])
        self._index = -1
        self._batches: Batches | None = None
        self._held: tuple[int, int, list[Any]] = (0, 0, [])

    def batch_with(self, row: int) -> tuple[int, int, list[Any]]:
        """The first row, the end and the columns of the batch that holds this row."""
        if self._held[0] <= row < self._held[1]:
            return self._held
        index = int(np.searchsorted(self._starts, row, side="right")) - 1
        part, offset = self._parts[index], int(self._starts[index])
        if self._batches is None or index != self._index or row < self._held[0]:
            present = set(part.schema.names)
            names = [name for name in dict.fromkeys(key[0] for key, _ in self._wanted) if name in present]
            self._index, self._batches = index, part.read(names, row - offset, self._batch_rows)
        self._held = (0, 0, [])
        for first, batch in self._batches:
            if row - offset < first + batch.num_rows:
                stop = min(first + batch.num_rows, part.n_rows)
                self._held = (offset + first, offset + stop, self._columns_of(batch, part))
                return self._held
        raise InputError(f"{part.name} is damaged: it ends before the {part.n_rows:,} rows that it declares.")

    def _columns_of(self, batch: Any, part: Part) -> list[Any]:
        batch.validate(full=True)  # Arrow's readers do not check offsets or dictionary indices.
        keys, arrays = column_keys(batch.schema.names), batch.columns
        return [
            cast_column(arrays[keys[key]], kind, key[0], part.name) if key in keys else pa.nulls(batch.num_rows, kind)
            for key, kind in self._wanted
        ]
