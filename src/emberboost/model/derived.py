"""Features that a model computes from the user's columns, described as data. docs/formats.md lists the operations.

Features are numbered in one run: the user's columns, then the derived ones. Each reads only earlier numbers.
"""

from __future__ import annotations

import math
import re
import string
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.data.schema import CATEGORY, Schema
from emberboost.model.checks import refuse

ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
DATE_PARTS = ("year", "month", "day", "weekday", "hour", "time_of_day", "day_of_year")
CELL, LOOKUP, WORD = "cell", "lookup", "word"
OPERATIONS = (*ARITHMETIC, *DATE_PARTS, CELL, LOOKUP, WORD)

LARGEST_KEY = sys.float_info.max / 2  # Keys are clipped to this size, so that all are finite.
MISSING_KEY = -sys.float_info.max
MOST_INPUTS = 8

# Letter case is folded in ASCII alone, as Unicode's tables differ between releases of Python.
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_WORD = re.compile("[a-z0-9\x80-\U0010ffff]+")


@dataclass(frozen=True, eq=False)
class Derived:
    op: str
    inputs: tuple[int, ...]
    word: str = ""  # What a WORD looks for. For a LOOKUP, what its values are, such as "count".
    keys: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 0)))  # [entry, input], in rising order
    values: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))  # [entry]
    default: float = 0.0  # For a key that has no entry.
    width: float = 0.0  # Of a CELL, which is the input over this, rounded down.

    def name(self, names: Sequence[str]) -> str:
        """`names` are those of the earlier features."""
        inputs = [names[feature] for feature in self.inputs]
        if self.op in ARITHMETIC:
            return f"({f' {ARITHMETIC[self.op]} '.join(inputs)})"
        if self.op == WORD:
            return f"{inputs[0]} has '{self.word}'"
        if self.op == CELL:
            return f"({inputs[0]} // {self.width:g})"
        return f"{self.word or self.op}({', '.join(inputs)})"

    def blank(self) -> Derived:
        """A feature that keeps this one's number, and nothing that was learned."""
        return Derived(LOOKUP, self.inputs, keys=np.zeros((0, len(self.inputs))))

    def to_json(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"op": self.op, "inputs": self.inputs, "word": self.word}
        if self.op == LOOKUP:
            entry |= {"keys": self.keys.T.tolist(), "values": self.values.tolist(), "default": self.default}
        return entry | {"width": self.width} if self.op == CELL else entry


def words_of(label: object) -> list[str]:
    return _WORD.findall(label.translate(_LOWER)) if isinstance(label, str) else []


def as_keys(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.where(np.isnan(values), MISSING_KEY, np.clip(values, -LARGEST_KEY, LARGEST_KEY) + 0.0)  # No -0.


def all_names(columns: Sequence[str], derived: Iterable[Derived]) -> tuple[str, ...]:
    names = list(columns)
    for feature in derived:
        names.append(feature.name(names)[:200])  # Nesting must not double a name's length at each step.
    return tuple(names)


def with_inputs(features: Iterable[int], derived: Sequence[Derived], n_columns: int) -> set[int]:
    """These features and all that they are computed from."""
    needed = set(features)
    for number in reversed(range(len(derived))):
        if n_columns + number in needed:
            needed.update(derived[number].inputs)
    return needed


def fold_into_columns(values: NDArray[Any], derived: Sequence[Derived], axis: int = -1) -> NDArray[np.float64]:
    """Share each derived feature's entry equally among its inputs, until only the user's columns are left."""
    shares = np.array(np.moveaxis(values, axis, 0), np.float64, order="C")
    n_columns = len(shares) - len(derived)
    for number in reversed(range(len(derived))):
        for feature in derived[number].inputs:
            shares[feature] += shares[n_columns + number] / len(derived[number].inputs)
    return np.moveaxis(shares[:n_columns], 0, axis)


def read_derived(entries: Any, schema: Schema) -> tuple[Derived, ...]:
    """Kernels do not check their indices, so everything is checked here."""
    if not isinstance(entries, list):
        refuse("its derived features are not a list")
    derived: list[Derived] = []
    for number, entry in enumerate(entries):
        try:
            derived.append(_read_one(entry, schema, derived))
        except (KeyError, TypeError, ValueError, OverflowError):
            refuse(f"its derived feature {number} is damaged")
    return tuple(derived)


def _read_one(entry: dict[str, Any], schema: Schema, earlier: list[Derived]) -> Derived:
    op, inputs, word, n_columns = entry["op"], tuple(entry["inputs"]), entry["word"], schema.n_features
    counts = range(1, MOST_INPUTS + 1) if op == LOOKUP else [2 if op in ARITHMETIC else 1]
    if op not in OPERATIONS or len(inputs) not in counts or not isinstance(word, str):
        raise ValueError
    for feature in inputs:
        if type(feature) is not int or not 0 <= feature < n_columns + len(earlier):
            raise ValueError
        if feature >= n_columns and earlier[feature - n_columns].op == WORD:  # Words are found last.
            raise ValueError
    if op == WORD and (inputs[0] not in schema.categorical or schema.kinds[inputs[0]] != CATEGORY):
        raise ValueError
    if op == CELL:
        if not 0 < (width := float(entry["width"])) < math.inf:
            raise ValueError
        return Derived(op, inputs, width=width)
    if op != LOOKUP:
        return Derived(op, inputs, word)
    keys, values = np.array(entry["keys"], np.float64).T, np.array(entry["values"], np.float64)
    if values.ndim != 1 or keys.shape != (len(values), len(inputs)) or not np.isfinite(keys).all():
        raise ValueError
    if (np.lexsort(keys.T[::-1]) != np.arange(len(keys))).any():
        raise ValueError
    return Derived(op, inputs, word, keys, values, float(entry["default"]))
