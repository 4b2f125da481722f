"""Named columns of any kinds, wherever they are held."""

from __future__ import annotations

import itertools
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.data.columns import Column, missing_numbers, read_column
from emberboost.data.schema import Wanted
from emberboost.data.sparse_frames import SparsePart
from emberboost.data.table import Table

# Asked of a text column that the user calls categorical: numbers if they can serve as codes, else labels.
CODES = "codes"

_UNNAMED = re.compile(r"(Unnamed: [0-9]+(\.[0-9]+)*|_duplicated_[0-9]+)?")  # As pandas and polars read such a name.
ABSENT = -1  # The position of a column that a frame lacks.

Rows = slice | NDArray[Any]  # A range, or row numbers in ascending order.
Paths = str | os.PathLike[str] | list[Any] | tuple[Any, ...]


class UnknownDataError(InputError, TypeError):
    """The object is of no type that holds a table."""


@dataclass(frozen=True)
class Passes:
    """How to read a frame that is not held in memory."""

    # (positions, rows) -> those rows in memory, as a frame of the same width in which those columns can be read.
    load: Callable[[Sequence[int], Rows], Frame]
    batch_rows: Callable[[int], int]  # How many rows to load at once, for this many columns.
    band_columns: int  # How many columns a pass should read, where the work can be split.
    release: Callable[[], None]  # Ends the passes under way, which hold open files and their pages.


@dataclass(frozen=True)
class Frame:
    """Columns that are converted only when asked for, so that unused ones cost nothing and cannot fail."""

    names: tuple[str, ...] | None
    n_rows: int
    n_columns: int
    # (position, what is wanted there) -> column. That says how to read a text file's cells, and keeps integers exact.
    column: Callable[[int, Wanted], Column]
    # positions -> those columns as they are stored, if they are plain numbers in one array or sparse; else None.
    numbers: Callable[[Sequence[int]], Table | None] = lambda _: None
    place: Callable[[int], str] = "row {}".format  # where the user finds a row
    path: str | None = None
    passes: Passes | None = None  # If given, `column` makes a pass for one column, and holds only that.
    sparse: frozenset[int] = frozenset()  # The positions that `numbers` may give as a SparseTable.
    stored: Callable[[int], Any] | None = None  # position -> the column as its file holds it, in an Arrow array.
    offset: str | None = None  # The name of the column that was taken from it as the init_score.

    def name(self, position: int) -> str:
        return _column_name(self.names, position)

    def outline(self) -> Frame:
        """This frame; or, if its columns would take a pass, their kinds and types without any rows or labels."""
        return self if self.passes is None else self.passes.load(range(self.n_columns), slice(0, 0))

    def sparse_part(self, position_of_feature: Mapping[int, int]) -> SparsePart:
        """Those of these features that need not be made dense."""
        features = sorted(feature for feature, position in position_of_feature.items() if position in self.sparse)
        table = self.numbers([position_of_feature[feature] for feature in features]) if features else None
        return SparsePart() if table is None else SparsePart(frozenset(features), table)

    def without(self, positions: Collection[int]) -> Frame:
        return self.arranged([position for position in range(self.n_columns) if position not in positions])

    def arranged(self, kept: Sequence[int]) -> Frame:
        """The frame of these columns. One that is ABSENT is missing in every row."""

        def present(wanted: Sequence[int]) -> list[int]:
            return [kept[i] for i in wanted if kept[i] != ABSENT]

        return replace(
            self,
            names=None if self.names is None else tuple("" if at == ABSENT else self.names[at] for at in kept),
            n_columns=len(kept),
            column=lambda i, kind: missing_numbers(self.n_rows) if kept[i] == ABSENT else self.column(kept[i], kind),
            numbers=lambda wanted: self.numbers(found) if len(found := present(wanted)) == len(wanted) else None,
            sparse=frozenset(i for i, position in enumerate(kept) if position in self.sparse),
            passes=self._through(lambda load, wanted, rows: load(present(wanted), rows).arranged(kept)),
            stored=None,
        )

    def indexes(self) -> set[int]:
        """The columns in which pandas or Dask stored an unnamed index."""
        return {position for position, name in enumerate(self.names or ()) if is_stored_index(name)}

    def unnamed(self) -> set[int]:
        """The leading columns that had no name in a CSV file, which is how pandas and R write an index."""
        leading = itertools.takewhile(_UNNAMED.fullmatch, (self.names or ())[:-1])
        return set(range(len(list(leading))))

    def take(self, rows: NDArray[Any]) -> Frame:
        """`rows` ascend."""

        def column(position: int, kind: Wanted) -> Column:
            whole = self.column(position, kind)
            return replace(whole, values=whole.values[rows])

        return replace(
            self,
            n_rows=len(rows),
            column=column,
            numbers=lambda _: None,
            place=lambda i: self.place(int(rows[i])),
            stored=None,
            passes=self._through(lambda load, wanted, chosen: load(wanted, rows[chosen])),
        )

    def with_columns(
        self, positions: Collection[int], read: Callable[[Frame, int], Column], uses_values: bool = True
    ) -> Frame:
        """These columns become `read(frame, position)`, where `frame` is this one or a batch of it."""

        def load_changed(load: Any, wanted: Sequence[int], rows: Rows) -> Frame:
            piece: Frame = load([i for i in wanted if uses_values or i not in positions], rows)
            return piece.with_columns(positions, read)

        if not positions:
            return self
        return replace(
            self,
            column=lambda i, kind: read(self, i) if i in positions else self.column(i, kind),
            numbers=lambda _: None,
            passes=self._through(load_changed),
        )

    def _through(self, change: Callable[[Any, Sequence[int], Rows], Frame]) -> Passes | None:
        return self.passes and replace(self.passes, load=partial(change, self.passes.load))


def is_stored_index(name: str) -> bool:
    return name.startswith("__index_level_") or name == "__null_dask_index__"


def _column_name(names: tuple[str, ...] | None, position: int) -> str:
    return f"Column_{position}" if names is None else names[position]


def is_pandas_frame(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def frame_of(names: tuple[str, ...] | None, columns: list[Any]) -> Frame:
    lengths = [len(column) for column in columns]
    frame = Frame(
        names, max(lengths, default=0), len(columns), lambda i, x: read_column(columns[i], _column_name(names, i), x)
    )
    for position, length in enumerate(lengths):
        if length != frame.n_rows:
            raise InputError(f"Column {frame.name(position)!r} has {length} rows, but another has {frame.n_rows}.")
    return frame
