"""Text for people to read."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Sequence

_TAG = re.compile(r"\[\w+\] \[(Info|Warning|Debug)\] ")
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_BAR_WIDTH = 24


def prepare_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def printable(text: object) -> str:
    """Names come from data, and must not move the cursor or forge a line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class Notes:
    """The library's logger while a command runs."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def info(self, text: str) -> None:
        for line in _TAG.sub("", text, count=1).split("\n"):
            tell(line)

    def warning(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            tell("Warning: " + _TAG.sub("", text, count=1))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))).rstrip())


def bar(share: float) -> str:
    return "#" * round(_BAR_WIDTH * share)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
