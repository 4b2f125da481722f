"""Text for people to read."""

import re
from collections.abc import Sequence

_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Names come from data, and must not move the cursor or forge a line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    """The indented lines of a table."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
