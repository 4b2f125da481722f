"""What the rest of a table shows about a column whose cells have two readings, like 1,234 or 01/02/2024."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from emberboost.data.labels import Label
from emberboost.data.schema import NO_CONVENTIONS, Conventions
from emberboost.data.text.datetimes import read_moment
from emberboost.data.text.numbers import read_numeral

# Cells that have one reading at most. Both Arrow's and Python's regular expressions read these.
MARK_CLUE = r"[.,][0-9]{0,2}([^0-9]|$)|[.,][0-9]{3}[0-9.,eE]|(^|[^0-9])0?[.,][0-9]|[0-9]{4}[.,]|[0-9][ '][0-9]{3}[.,]"
ORDER_CLUE = r"(^| )((1[3-9]|[23][0-9])[-/][0-9]{1,2}|[0-9]{1,2}[-/](1[3-9]|[23][0-9]))[-/][0-9]"
CLUES_A_COLUMN = 20
_MOST_WITNESSES = 100  # columns

Find = Callable[[str], Iterable[Sequence[str]]]  # pattern -> for each column, its first few cells that match


class Surroundings:
    """The user's options decide first, then any other column's cells, then the separator. Cells are read on demand."""

    def __init__(self, find: Find = lambda _: (), given: Conventions = NO_CONVENTIONS, separator: str = "") -> None:
        self._find, self.given, self.separator = find, given, separator

    @classmethod
    def of_labels(cls, columns: Iterable[Sequence[Label]]) -> Surroundings:
        """From the distinct cells of a frame's text columns."""
        held = list(columns)

        def first_matches(pattern: str, labels: Sequence[Label]) -> list[str]:
            texts = (label.strip() for label in labels if isinstance(label, str))
            return list(itertools.islice(filter(re.compile(pattern).search, texts), CLUES_A_COLUMN))

        return cls(lambda pattern: (first_matches(pattern, labels) for labels in held))

    @cached_property
    def decimal_mark(self) -> str | None:
        shown = self.given.decimal_mark or self._shown(MARK_CLUE, read_numeral, ".,")
        return shown or ("." if self.separator == "," else None)

    @cached_property
    def day_first(self) -> bool | None:
        given = self.given.day_first
        return self._shown(ORDER_CLUE, read_moment, (True, False)) if given is None else given

    @property
    def notable_mark(self) -> str | None:
        """The mark, where it says how this source writes numbers. Plain points, as any program writes, do not."""
        return self.decimal_mark if self.separator == ";" else self.given.decimal_mark

    def _shown(self, pattern: str, read: Callable[[str, Any], Any], choices: Iterable[Any]) -> Any:
        """The choice on which the columns agree. One counts if most of its clues are values, unlike free text."""
        witnesses = (
            choice
            for cells in self._find(pattern)
            for choice in choices
            if 2 * sum(_reads_only_as(cell, read, choice, choices) for cell in cells) > len(cells)
        )
        shown = set(itertools.islice(witnesses, _MOST_WITNESSES))
        return shown.pop() if len(shown) == 1 else None


def _reads_only_as(cell: str, read: Callable[[str, Any], Any], choice: Any, choices: Iterable[Any]) -> bool:
    return all((read(cell, other) is not None) == (other == choice) for other in choices)
