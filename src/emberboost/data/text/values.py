"""A column of text as numbers, dates or times, read one distinct cell at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.data.columns import Column, read_column
from emberboost.data.schema import (
    DATETIME,
    DURATION,
    NO_CONVENTIONS,
    NUMBER,
    TIME,
    Conventions,
    Trained,
    Wanted,
    kind_of,
)
from emberboost.data.text.datetimes import has_day_order, read_iso_dates, read_moment
from emberboost.data.text.numbers import MISSING, read_numeral, sign_of, split_unit
from emberboost.data.text.surroundings import MARK_CLUE, Surroundings

_TRUTH = {"true": 1.0, "false": 0.0}
_DIGIT = re.compile(r"\d|^[+-]?inf", re.IGNORECASE)

Reading = tuple[str, list[Any], Conventions]  # The kind, each cell's value or None, and how they were read.


def is_value(cell: str) -> bool:
    """Whether the cell is a number, date or time under some convention."""
    return bool(_DIGIT.search(cell)) and (any(read_numeral(cell, mark) is not None for mark in ".,") or is_moment(cell))


def is_moment(cell: str) -> bool:
    return any(read_moment(cell, order) is not None for order in (True, False))


def are_strays(word_rows: int, distinct_words: int, number_rows: int, distinct_numbers: int) -> bool:
    """Whether the words in a column are mistakes among numbers, rather than labels like "3+" beside "1" and "2"."""
    if distinct_words > max(3, distinct_numbers // 20) or number_rows < 3:
        return False
    return word_rows == 1 or word_rows * 20 <= number_rows or distinct_numbers > 50


class ValueReader:
    """A cell with two readings follows its column's other cells, then the surroundings, then the training data."""

    def __init__(
        self,
        name: str,
        place: Callable[[int], str],
        surroundings: Surroundings,
        wanted: Wanted,
        usual: Conventions = NO_CONVENTIONS,
    ) -> None:
        """`usual` are the training data's conventions, for a column that is no feature."""
        self.name, self.place, self.surroundings = name, place, surroundings
        self.expected, self.is_feature = kind_of(wanted), isinstance(wanted, Trained)
        self.stored = wanted.conventions if isinstance(wanted, Trained) else usual

    @property
    def decimal_mark(self) -> str | None:
        """For a column that does not show its own."""
        return self.surroundings.decimal_mark or self.stored.decimal_mark

    def number_conventions(self, mark: str | None, has_commas: bool) -> Conventions:
        """What to remember of numbers that were read with this mark, or that had none."""
        if mark and (has_commas or mark == "," or self.stored.decimal_mark == ","):
            return Conventions(mark)
        notable = None if self.expected else self.surroundings.notable_mark
        return Conventions(notable and (mark or notable))

    def read_labels(self, column: Column) -> Column | None:
        return self.read([str(label).strip() for label in column.labels], column.values)

    def read(self, texts: Sequence[str], indices: NDArray[Any]) -> Column | None:
        """`indices` point into the distinct `texts`, or are -1. None if no kind is expected and the column is text."""
        present = [i for i, text in enumerate(texts) if text.lower() not in MISSING]
        words = [texts[i] for i in present]
        if not words:
            return None if self.expected is None and len(texts) > 2 else Column(NUMBER, np.full(len(indices), np.nan))
        numerals, units = split_unit(words, self.is_feature) if self.expected in (None, NUMBER) else (words, None)
        kind, values, conventions = self._best_reading(numerals)

        def first_of(is_bad: Sequence[bool]) -> str:
            flags = np.zeros(len(texts) + 1, bool)
            flags[present] = is_bad
            row = int(np.argmax(flags[indices]))
            return f"{self.place(row)} has {texts[indices[row]][:80]!r}"

        rows = np.bincount(indices[indices >= 0], minlength=len(texts))[present]
        is_word = np.array([value is None for value in values]) & (rows > 0)
        if is_word.any():
            counts = int(rows[is_word].sum()), int(is_word.sum()), int(rows[~is_word].sum()), int((~is_word).sum())
            if self.expected is None and not are_strays(*counts):
                return None
            raise self._stray(kind, first_of(is_word.tolist()))
        if kind == NUMBER:
            signs = [sign_of(numeral) for numeral in numerals]
            found = signs if units is None else [f"{a} {b}".strip() for a, b in zip(signs, units, strict=True)]
            unit = self.stored.unit or next(filter(None, found), None)
            if any(is_other := [bool(count) and own not in ("", unit) for own, count in zip(found, rows, strict=True)]):
                raise InputError(
                    f"Column {self.name!r} {'was' if self.stored.unit else 'is'} in {unit!r}"
                    f"{' in training' * bool(self.stored.unit)}, but {first_of(is_other)}. Convert it to {unit!r}."
                )
            if units is not None and any(units) and not self.stored.unit:
                log.warning(f"Column {self.name!r} is read as numbers, without its unit {unit!r}.")
            conventions = conventions._replace(unit=unit)
        per_text = np.full(len(texts) + 1, np.nan)
        per_text[present] = values
        return Column(kind, per_text[indices], conventions=conventions)

    def _stray(self, kind: str, where: str) -> InputError:
        claim = (
            f"was a {kind} in training" if self.is_feature else f"{'must hold' if self.expected else 'holds'} {kind}s"
        )
        way_out = "" if self.expected else ", or declare the column categorical if its values are labels"
        return InputError(f"Column {self.name!r} {claim}, but {where}. Correct or empty that cell{way_out}.")

    def _best_reading(self, words: list[str]) -> Reading:
        """That of the kind under which most cells can be read."""
        expected = self.expected
        if expected in (None, NUMBER) and all(word.lower() in _TRUTH for word in words):
            return NUMBER, [_TRUTH[word.lower()] for word in words], NO_CONVENTIONS
        if expected in (None, DATETIME) and (dates := read_iso_dates(words)) is not None:
            return DATETIME, read_column(dates, self.name).values.tolist(), NO_CONVENTIONS
        words = [word if _DIGIT.search(word) else "" for word in words]
        best: Reading = (expected or NUMBER, [None] * len(words), NO_CONVENTIONS)
        if expected in (None, NUMBER):
            best = self._as_numbers(words)
        if expected != NUMBER and None in best[1]:
            best = min(best, self._as_moments(words), key=lambda reading: reading[1].count(None))
        return best

    def _as_numbers(self, words: list[str]) -> Reading:
        def under(mark: str) -> list[float | None]:
            return [read_numeral(word, mark) if word else None for word in words]

        point, has_commas = under("."), any("," in word for word in words)
        if not has_commas and not any("." in word for word in words):
            return NUMBER, point, self.number_conventions(None, False)
        if None not in point and not has_commas and any(map(re.compile(MARK_CLUE).search, words)):
            return NUMBER, point, self.number_conventions(".", False)
        comma = under(",")
        mark: str | None = "." if point.count(None) < comma.count(None) else ","
        if point.count(None) == comma.count(None):
            mark = self.decimal_mark if point != comma else None
            doubtful = next((i for i, word in enumerate(words) if point[i] != comma[i] and "," in word), None)
            if mark is None and doubtful is not None and None not in point:
                raise InputError(
                    f"Column {self.name!r} has {words[doubtful]!r}, which may be {point[doubtful]:g} or "
                    f"{comma[doubtful]:g}. Write it without thousands marks, or give the command line the decimal "
                    "mark: --decimal point or --decimal comma."
                )
        return NUMBER, comma if mark == "," else point, self.number_conventions(mark, has_commas)

    def _as_moments(self, words: list[str]) -> Reading:
        by_day = [read_moment(word, True) for word in words]
        by_month = [read_moment(x, False) if has_day_order(x) else same for x, same in zip(words, by_day, strict=True)]
        day_first = self.surroundings.given.day_first
        if by_day.count(None) != by_month.count(None):
            day_first = by_day.count(None) < by_month.count(None)
        elif doubtful := next((word for word, a, b in zip(words, by_day, by_month, strict=True) if a != b), None):
            day_first = self.surroundings.day_first
            day_first = self.stored.day_first if day_first is None else day_first
            if day_first is None and (self.expected or None not in by_day):
                raise InputError(
                    f"Column {self.name!r} has dates like {doubtful!r}, and nothing shows whether the day or the month "
                    "comes first. Write them as YYYY-MM-DD, give the column a date type, or give the command line "
                    "--dates day-first or --dates month-first."
                )
        moments = by_day if day_first else by_month
        kinds = [moment[0] for moment in moments if moment]
        kind = self.expected or (DURATION if DURATION in kinds and DATETIME not in kinds else None)
        kind = kind or max((DATETIME, TIME, DURATION), key=kinds.count)
        accepted = (kind, TIME) if kind == DURATION else (kind,)
        values = [moment[1] if moment and moment[0] in accepted else None for moment in moments]
        return kind, values, Conventions(day_first=day_first)
