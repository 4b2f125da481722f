"""Computing a model's derived features: the one stage between the user's columns and the trees."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.device_arrays import to_host
from emberboost.data.labels import OpenCodes
from emberboost.data.schema import Schema
from emberboost.data.table import FLOAT64, Table
from emberboost.formulas.language import Array, Struct, device_function, f64, floor, i64, kernel, larger, smaller
from emberboost.model.derived import LARGEST_KEY, MISSING_KEY, OPERATIONS, WORD, Derived, fold_into_columns, words_of
from emberboost.runtime.select import cpu_backend

ADD, SUBTRACT, MULTIPLY, DIVIDE, YEAR, MONTH, DAY, WEEKDAY, HOUR, TIME_OF_DAY, DAY_OF_YEAR, CELL, LOOKUP, _ = range(
    len(OPERATIONS)
)
DAY_SECONDS = 86_400.0
MOST_SECONDS = 1e13  # About 300,000 years. A date beyond that has no parts.
ERA_DAYS = 146_097  # 400 years, after which the calendar repeats.
ERAS_BEFORE = 1000  # Counting from that many eras before the year 0 keeps every number positive.
DAYS_TO_1970 = 719_468 + ERAS_BEFORE * ERA_DAYS  # From 1 March.


class Program(Struct):
    """Feature i has inputs[input_starts[i] : input_starts[i + 1]], and its entries of values likewise."""

    n_columns: i64
    n_derived: i64
    ops: Array[i64]
    input_starts: Array[i64]
    inputs: Array[i64]
    key_starts: Array[i64]
    keys: Array[f64]
    value_starts: Array[i64]
    values: Array[f64]
    defaults: Array[f64]
    widths: Array[f64]


@device_function
def date_part(op: i64, seconds: f64) -> f64:
    if not abs(seconds) < MOST_SECONDS:
        return nan
    whole_days = floor(seconds / DAY_SECONDS)
    if op == TIME_OF_DAY or op == HOUR:
        clock = seconds - whole_days * DAY_SECONDS
        return floor(clock / 3600.0) if op == HOUR else clock
    days = i64(whole_days) + DAYS_TO_1970
    if op == WEEKDAY:
        return f64((days + 2) % 7)
    # Years start in March here, so that a leap day is the last of its year.
    in_era = days % ERA_DAYS
    year = (in_era - in_era // 1460 + in_era // 36_524 - in_era // (ERA_DAYS - 1)) // 365
    day = in_era - (365 * year + year // 4 - year // 100)
    month = (5 * day + 2) // 153
    if op == DAY:
        return f64(day - (153 * month + 2) // 5 + 1)
    if op == MONTH:
        return f64((month + 2) % 12 + 1)
    if op == YEAR:
        return f64(year + 400 * (days // ERA_DAYS - ERAS_BEFORE) + month // 10)
    is_leap = year % 4 == 0 and (year % 100 != 0 or year == 0)
    return f64(day - 305 if month >= 10 else day + (61 if is_leap else 60))


@device_function
def arithmetic(op: i64, a: f64, b: f64) -> f64:
    result = a + b if op == ADD else (a - b if op == SUBTRACT else (a * b if op == MULTIPLY else a / b))
    return result if abs(result) < inf else nan


@device_function
def look_up(program: Program, feature: i64, row: Array[f64]) -> f64:
    inputs = program.inputs[program.input_starts[feature] :]
    n_inputs = program.input_starts[feature + 1] - program.input_starts[feature]
    low, high = 0, program.value_starts[feature + 1] - program.value_starts[feature]
    while low < high:
        middle = (low + high) >> 1
        entry = program.keys[program.key_starts[feature] + middle * n_inputs :]
        order, place = 0, 0
        while order == 0 and place < n_inputs:
            value = row[inputs[place]]
            key = smaller(larger(value, -LARGEST_KEY), LARGEST_KEY) if value == value else MISSING_KEY
            order = -1 if key < entry[place] else (1 if key > entry[place] else 0)
            place += 1
        if order == 0:
            return program.values[program.value_starts[feature] + middle]
        if order < 0:
            high = middle
        else:
            low = middle + 1
    return program.defaults[feature]


@kernel
def derive_row(number: i64, program: Program, rows: Array[f64]) -> None:
    """Complete rows[number, feature], whose columns are there. Words are left absent, or missing with their text."""
    row = rows[number * (program.n_columns + program.n_derived) :]
    for feature in range(program.n_derived):
        op, at = program.ops[feature], program.input_starts[feature]
        value = row[program.inputs[at]]
        if op <= DIVIDE:
            value = arithmetic(op, value, row[program.inputs[at + 1]])
        elif op <= DAY_OF_YEAR:
            value = date_part(op, value)
        elif op == CELL:
            value = floor(arithmetic(DIVIDE, value, program.widths[feature]))
        elif op == LOOKUP:
            value = look_up(program, feature, row)
        elif value == value:
            value = 0.0
        row[program.n_columns + feature] = value


class Stage:
    """Turns rows of the user's columns into rows of all features. It runs on the host, where the text is."""

    def __init__(self, derived: Sequence[Derived], n_columns: int) -> None:
        self.n_columns, self.n_features = n_columns, n_columns + len(derived)
        self._vocabularies: dict[int, dict[str, int]] = {}  # column -> word -> feature
        for number, feature in enumerate(derived, n_columns):
            if feature.op == WORD:
                self._vocabularies.setdefault(feature.inputs[0], {})[feature.word] = number
        arrays: Any = (
            np.array([OPERATIONS.index(feature.op) for feature in derived], np.int64),
            *_joined([feature.inputs for feature in derived], np.int64),
            *_joined([feature.keys.reshape(-1) for feature in derived], np.float64),
            *_joined([feature.values for feature in derived], np.float64),
            np.array([feature.default for feature in derived], np.float64),
            np.array([feature.width for feature in derived], np.float64),
        )
        self._program = Program(n_columns, len(derived), *arrays)

    def apply(self, block: Any, schema: Schema, n_threads: int = 0) -> NDArray[np.float64]:
        """`schema` is the one that read the block: it knows the text of each code."""
        rows = np.empty((len(block), self.n_features))
        rows[:, : self.n_columns] = to_host(block)
        cost = 5 * (self.n_features - self.n_columns)
        cpu_backend(n_threads).map(derive_row, len(rows), self._program, rows.reshape(-1), cost=cost)
        for column, vocabulary in self._vocabularies.items():
            labels, codes = schema.labels[column] or (), schema.codes[column]
            unseen = codes.unseen if isinstance(codes, OpenCodes) else ()
            found: dict[float, list[int]] = {}
            cells = []
            for number, code in enumerate(rows[:, column].tolist()):
                if 0 <= code < len(labels) + len(unseen):
                    if code not in found:
                        text = labels[int(code)] if code < len(labels) else unseen[int(code) - len(labels)]
                        found[code] = [vocabulary[word] for word in words_of(text) if word in vocabulary]
                    cells += [number * self.n_features + feature for feature in found[code]]
            rows.put(cells, 1.0)
        return rows


def _joined(parts: Sequence[Any], dtype: Any) -> tuple[NDArray[np.int64], NDArray[Any]]:
    return np.cumsum([0, *map(len, parts)], dtype=np.int64), np.concatenate([np.zeros(0, dtype), *parts], dtype=dtype)


class DerivedTable:
    """A table with its derived features, computed a block at a time."""

    dtype = FLOAT64
    on_device = False
    is_streamed = True  # Its blocks may be many times as large as the table's.

    def __init__(self, table: Table, stage: Stage, schema: Schema, n_threads: int) -> None:
        self.table, self.stage, self.schema, self.n_threads = table, stage, schema, n_threads
        self.n_rows, self.n_features = table.n_rows, stage.n_features

    def block(self, start: int, stop: int) -> Any:
        return self.stage.apply(self.table.block(start, stop), self.schema, self.n_threads)

    def take(self, rows: NDArray[np.integer[Any]]) -> Any:
        return self.stage.apply(self.table.take(rows), self.schema, self.n_threads)


def explain_columns(values: NDArray[Any], derived: Sequence[Derived], n_features: int, in_pairs: bool) -> NDArray[Any]:
    """From SHAP values of all `n_features` to those of the user's columns. The expected value stays last."""
    folded = values if in_pairs else values.reshape(len(values), values.shape[1] // (n_features + 1), n_features + 1)
    for axis in (-2, -1) if in_pairs else (-1,):
        shares, expected = np.split(folded, [n_features], axis)
        folded = np.concatenate([fold_into_columns(shares, derived, axis), expected], axis)
    return folded if in_pairs else folded.reshape(len(values), folded.shape[1] * folded.shape[2])
