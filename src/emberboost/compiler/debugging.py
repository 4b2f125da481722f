"""The two values of EMBERBOOST_DEBUG: `bounds` checks the CPU's indices, and `python` runs its code uncompiled."""

from __future__ import annotations

import os
import sys

from emberboost.base.errors import InputError

_MODE = os.environ.get("EMBERBOOST_DEBUG", "")
if _MODE not in ("", "bounds", "python"):
    raise InputError(f"EMBERBOOST_DEBUG must be 'bounds' or 'python', not {_MODE!r}.")
CHECKS_BOUNDS, INTERPRETS = _MODE == "bounds", _MODE == "python"
REPORTER = "emberboost_report_index"


def report_index(location: bytes, index: int, length: int) -> None:
    """Machine code cannot raise, and other threads may be waiting for this one. So the process ends."""
    print(f"{location.decode()}: index {index} is out of bounds for length {length}.", file=sys.__stderr__, flush=True)
    os.abort()
