"""Gives a column of a text file its kind. Arrow converts plain columns; others are read one distinct cell at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.data.columns import Column, read_column, text_column
from emberboost.data.frame import CODES
from emberboost.data.inference import are_strays
from emberboost.data.labels import MISSING_IN_TEXT, fold_label, tidy_label
from emberboost.data.schema import CATEGORY, DATETIME, DURATION, NUMBER, TIME
from emberboost.data.text.datetimes import read_moment
from emberboost.data.text.numbers import MISSING, read_numeral, split_unit

_TRUTH = {"true": 1.0, "false": 0.0}
_DIGIT = re.compile(r"\d|^[+-]?inf", re.IGNORECASE)
_NOT_PLAIN_DECIMAL_COMMA = r"[^0-9,eE+-]"


@dataclass(frozen=True)
class Conventions:
    """How to read a cell that has two readings, like 1,234 or 01/02/2024. None: not known."""

    decimal_mark: str | None = None
    day_first: bool | None = None

    def completed_by(self, cells: Iterable[str]) -> Conventions:
        """Fills what is unknown from cells that have only one reading, if they agree."""
        marks: set[str] = set()
        orders: set[bool] = set()
        for cell in set(cells):
            if _DIGIT.search(cell):
                as_number = [mark for mark in ".," if read_numeral(cell, mark) is not None]
                as_date = [order for order in (True, False) if read_moment(cell, order) is not None]
                marks.update(as_number if len(as_number) == 1 else ())
                orders.update(as_date if len(as_date) == 1 else ())
        return Conventions(
            self.decimal_mark or (marks.pop() if len(marks) == 1 else None),
            orders.pop() if self.day_first is None and len(orders) == 1 else self.day_first,
        )


def is_value(cell: str) -> bool:
    """Whether the cell is a number, date or time under some convention."""
    return bool(_DIGIT.search(cell)) and (
        any(read_numeral(cell, mark) is not None for mark in ".,")
        or any(read_moment(cell, order) is not None for order in (True, False))
    )


class TextColumn:
    def __init__(self, cells: Any, name: str, conventions: Conventions, place: Callable[[int], str]) -> None:
        self.cells = cells  # Arrow strings, trimmed, with no nulls
        self.name = name
        self.conventions = conventions
        self.place = place

    def read(self, expected: str | None) -> Column:
        if expected not in (CATEGORY, TIME, DURATION) and (plain := self._read_plain(expected)) is not None:
            return plain
        encoded = self.cells.cast(pa.large_string()).combine_chunks().dictionary_encode()
        texts, indices = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        if expected not in (CATEGORY, CODES) and (values := self._read_values(texts, indices, expected)) is not None:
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
        cells = pc.if_else(blank, None, self.cells)
        if expected != DATETIME and (numbers := self._plain_numbers(cells)) is not None:
            column = read_column(numbers, self.name)
            present = column.values[~column.is_missing()] if expected == CODES else column.values[:0]
            return column if ((present >= 0) & (present < 2**31) & (present == np.floor(present))).all() else None
        if expected in (None, DATETIME):
            for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
                if (moments := _cast(cells, kind)) is not None:
                    return read_column(moments, self.name)
        return None

    def _plain_numbers(self, cells: Any) -> Any:
        if self.conventions.decimal_mark != ",":
            return _cast(cells, pa.float64())
        if pc.any(pc.match_substring_regex(cells, _NOT_PLAIN_DECIMAL_COMMA)).as_py():
            return None
        return _cast(pc.replace_substring(cells, ",", "."), pa.float64())

    def _read_values(self, texts: list[str], indices: Any, expected: str | None) -> Column | None:
        """None if the column is text."""
        present = [i for i, text in enumerate(texts) if text.lower() not in MISSING]
        words = [texts[i] for i in present]
        if not words:
            return None if expected is None and len(texts) > 2 else Column(NUMBER, np.full(len(indices), np.nan))
        rows = np.bincount(indices, minlength=len(texts))[present]
        unit = split_unit(words) if expected in (None, NUMBER) else None
        kind, numbers = self._best_reading(unit[0] if unit else words, expected)
        is_word = np.array([number is None for number in numbers])
        if is_word.any():
            counts = int(rows[is_word].sum()), int(is_word.sum()), int(rows[~is_word].sum()), int((~is_word).sum())
            if expected is None and not are_strays(*counts):
                return None
            first = present[int(np.argmax(is_word))]  # Distinct cells are in order of appearance.
            way_out = "" if expected else ", or declare the column categorical if its values are labels"
            raise InputError(
                f"Column {self.name!r} {'must hold' if expected else 'holds'} {kind}s, but "
                f"{self.place(int(np.argmax(indices == first)))} has {texts[first][:80]!r}. Correct or empty that "
                f"cell{way_out}."
            )
        if unit:
            log.warning(f"Column {self.name!r} is read as numbers, without its unit {unit[1]!r}.")
        per_text = np.full(len(texts), np.nan)
        per_text[present] = numbers
        return Column(kind, per_text[indices])

    def _best_reading(self, words: list[str], expected: str | None) -> tuple[str, list[float | None]]:
        """The kind under which most cells can be read, and their values."""
        if expected in (None, NUMBER) and all(word.lower() in _TRUTH for word in words):
            return NUMBER, [_TRUTH[word.lower()] for word in words]
        candidates = [word if _DIGIT.search(word) else "" for word in words]
        best: tuple[str, list[float | None]] = (expected or NUMBER, [None] * len(words))
        if expected in (None, NUMBER):
            point, comma = ([read_numeral(word, mark) if word else None for word in candidates] for mark in ".,")
            best = NUMBER, self._choose_numbers(words, point, comma)
        if expected != NUMBER and None in best[1]:
            by_day, by_month = ([read_moment(word, order) for word in candidates] for order in (True, False))
            moments = self._choose_dates(words, by_day, by_month)
            kinds = [moment[0] for moment in moments if moment]
            kind = expected or max((DATETIME, TIME, DURATION), key=kinds.count)
            accepted = (kind, TIME) if kind == DURATION else (kind,)
            values = [moment[1] if moment and moment[0] in accepted else None for moment in moments]
            if values.count(None) < best[1].count(None):
                best = kind, values
        return best

    def _choose_numbers(self, words: list[str], point: list[Any], comma: list[Any]) -> list[Any]:
        if point.count(None) != comma.count(None):
            return min(point, comma, key=lambda numbers: numbers.count(None))
        mark = self.conventions.decimal_mark
        doubtful = next((i for i, word in enumerate(words) if point[i] != comma[i] and "," in word), None)
        if mark is None and doubtful is not None and None not in point:
            raise InputError(
                f"Column {self.name!r} has {words[doubtful]!r}, which may be {point[doubtful]:g} or "
                f"{comma[doubtful]:g}. Save the file without thousands marks, or give the decimal mark: "
                "--decimal point or --decimal comma."
            )
        return comma if mark == "," else point

    def _choose_dates(self, words: list[str], by_day: list[Any], by_month: list[Any]) -> list[Any]:
        if by_day.count(None) != by_month.count(None):
            return min(by_day, by_month, key=lambda moments: moments.count(None))
        day_first = self.conventions.day_first
        doubtful = next((word for word, a, b in zip(words, by_day, by_month, strict=True) if a != b), None)
        if day_first is None and doubtful is not None and None not in by_day:
            raise InputError(
                f"Column {self.name!r} has dates like {doubtful!r}, and nothing shows whether the day or the month "
                "comes first. Write them as YYYY-MM-DD, or pass --dates day-first or --dates month-first."
            )
        return by_day if day_first else by_month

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


def _first(column: Column, code: int) -> int:
    return int(np.argmax(column.values == code))


def _cast(cells: Any, kind: Any) -> Any:
    try:
        cells[:64].cast(kind)  # Failing on a whole column is slow.
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None
