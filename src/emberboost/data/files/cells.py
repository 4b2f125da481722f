"""Gives a column of a text file its kind. Arrow converts plain columns; others are read one distinct cell at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberboost.base import log
from emberboost.data.columns import Column, read_column, text_column
from emberboost.data.frame import CODES
from emberboost.data.labels import MISSING_IN_TEXT, fold_label, tidy_label
from emberboost.data.schema import CATEGORY, DATETIME, DURATION, NUMBER, TIME
from emberboost.data.text.surroundings import CLUES_A_COLUMN, MARK_CLUE
from emberboost.data.text.values import ValueReader

_NOT_PLAIN_DECIMAL_COMMA = r"[^0-9,eE+-]"
_HEAD_ROWS = 64  # Most questions about a column are settled by its first cells.


def find_cells(columns: Sequence[Any], pattern: str) -> Iterator[list[str]]:
    """The `find` of a text file's Surroundings."""
    return (_first_matches(cells, pattern) for cells in columns)


class TextColumn:
    def __init__(self, cells: Any, reader: ValueReader) -> None:
        self.cells = cells  # Arrow strings, trimmed, with no nulls
        self.reader = reader
        self.name, self.place = reader.name, reader.place

    def read(self) -> Column:
        expected = self.reader.expected
        if expected not in (CATEGORY, TIME, DURATION) and (plain := self._read_plain(expected)) is not None:
            return plain
        encoded = self.cells.cast(pa.large_string()).combine_chunks().dictionary_encode()
        texts, indices = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        if expected not in (CATEGORY, CODES) and (values := self.reader.read(texts, indices)) is not None:
            return values
        # For a trained model "NA" may be a label; if it is not, it is unseen and so missing anyway.
        missing = {""} if expected == CATEGORY else MISSING_IN_TEXT
        kept = [i for i, text in enumerate(texts) if text.lower() not in missing]
        renumbered = np.full(len(texts), -1, np.int32)
        renumbered[kept] = np.arange(len(kept))
        column = text_column(renumbered[indices], (tidy_label(texts[i]) for i in kept))
        if expected != CATEGORY:
            self._warn_of_twins(column)
        return column

    def _read_plain(self, expected: str | None) -> Column | None:
        blank = pc.is_in(self.cells, pa.array(["", "NA", "N/A", "NaN", "nan", "null", "NULL"]))
        cells = pc.if_else(blank, None, self.cells) if pc.any(blank).as_py() else self.cells
        if expected != DATETIME and (column := self._plain_numbers(cells)) is not None:
            present = column.values[~column.is_missing()] if expected == CODES else column.values[:0]
            return column if ((present >= 0) & (present < 2**31) & (present == np.floor(present))).all() else None
        if expected in (None, DATETIME):
            for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
                if (moments := _cast(cells, kind)) is not None:
                    return read_column(moments, self.name)
        return None

    def _plain_numbers(self, cells: Any) -> Column | None:
        mark, numbers = ".", _cast(cells, pa.float64())
        if numbers is None and not _first_matches(cells, _NOT_PLAIN_DECIMAL_COMMA):
            mark, numbers = ",", _cast(pc.replace_substring(cells, ",", "."), pa.float64())
        if numbers is None:
            return None
        has_mark = any(pc.any(pc.match_substring(part, mark)).as_py() for part in (cells[:_HEAD_ROWS], cells))
        if has_mark and not _first_matches(cells, MARK_CLUE) and (self.reader.decimal_mark or ".") != mark:
            return None
        conventions = self.reader.number_conventions(mark if has_mark else None, False)
        return Column(NUMBER, numbers.to_numpy(), conventions=conventions)

    def _warn_of_twins(self, column: Column) -> None:
        seen: dict[str, int] = {}
        for code, label in enumerate(column.labels):
            twin = seen.setdefault(fold_label(str(label)), code)
            if twin != code:
                rare, common = sorted((twin, code), key=lambda one: int((column.values == one).sum()))
                log.warning(
                    f"Column {self.name!r} has {column.labels[rare]!r} ({self.place(_first(column, rare))}) as well "
                    f"as {column.labels[common]!r}. They count as different categories."
                )
                return


def _first_matches(cells: Any, pattern: str) -> list[str]:
    for part in (cells[:_HEAD_ROWS], cells):
        if len(found := part.filter(pc.match_substring_regex(part, pattern))):
            return list(found[:CLUES_A_COLUMN].to_pylist())
    return []


def _first(column: Column, code: int) -> int:
    return int(np.argmax(column.values == code))


def _cast(cells: Any, kind: Any) -> Any:
    try:
        cells[:_HEAD_ROWS].cast(kind)  # Failing on a whole column is slow.
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None
