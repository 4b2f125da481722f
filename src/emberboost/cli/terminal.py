"""Text for people to read."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Sequence

from emberboost.base import log
from emberboost.base.text import aligned, printable

_TAG = re.compile(r"\[\w+\] \[(Info|Warning|Debug)\] ")
_BAR_WIDTH = 24


def prepare_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class Notes:
    """The library's logger while a command runs."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def info(self, text: str) -> None:
        for line in _TAG.sub("", text, count=1).split("\n"):
            if log.verbosity() > 1 or not line.startswith("Start training from score"):  # One for each class and fold.
                tell(line)

    def warning(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            tell("Warning: " + _TAG.sub("", text, count=1))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    print("\n".join(aligned(rows)))


def bar(share: float) -> str:
    return "#" * round(_BAR_WIDTH * share)
