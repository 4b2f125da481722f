"""What the command line keeps in a model's attributes: the columns' roles, how it was validated, and its curves."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.booster import Booster

RECORD = "command_line"


def recorded(booster: Booster) -> dict[str, Any]:
    """The model file may come from anywhere, so no entry's type can be trusted."""
    record = booster.attributes.get(RECORD)
    return record if isinstance(record, dict) else {}


def fingerprint(label: NDArray[Any]) -> int:
    """Tells the training rows again, by their labels in order."""
    return zlib.crc32(np.ascontiguousarray(label, "<f8").data)
