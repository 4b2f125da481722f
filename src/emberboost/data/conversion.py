"""A column's values as the numbers that a schema's feature stands for."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.data.columns import Column, moment_label
from emberboost.data.labels import Label, number_in
from emberboost.data.schema import CATEGORY, NUMBER, Schema
from emberboost.data.table import FLOAT32, FLOAT64


def code_type(n_labels: int) -> np.dtype[Any]:
    return FLOAT32 if n_labels <= 2**24 else FLOAT64


def label_as_number(label: Label) -> float | None:
    return number_in(label) if isinstance(label, str) else float(label)


def wrong_kind(schema: Schema, feature: int, found: str) -> InputError:
    expected = "category with text labels" if schema.kinds[feature] == CATEGORY else schema.kinds[feature]
    return InputError(
        f"Column {schema.feature_names[feature]!r} was a {expected} in training, but here it has {found}. "
        "Give it the type that it had in training."
    )


def convert_column(column: Column, schema: Schema, feature: int, place: Callable[[int], str]) -> NDArray[Any]:
    kind, codes = schema.kinds[feature], schema.codes[feature]
    if column.kind == kind and codes is None:
        return column.values
    missing = column.is_missing()
    if missing.all():  # An empty column has no type worth the name.
        return np.full(len(missing), np.nan, np.float32)
    if codes is not None:
        dtype = code_type(len(codes.by_label))
        if column.kind == CATEGORY:
            return column.lookup(map(codes.find, column.labels), dtype)
        if column.kind == NUMBER and codes.takes_numbers:
            values, indices = np.unique(column.values, return_inverse=True)
            return np.array([codes.find(value) for value in values.tolist()], dtype)[indices]
        if column.kind != NUMBER:
            values, indices = np.unique(column.values, return_inverse=True)
            return np.array([codes.find(moment_label(column.kind, x)) for x in values.tolist()], dtype)[indices]
    elif kind == NUMBER and column.kind == CATEGORY:
        numbers = [label_as_number(label) for label in column.labels]
        converted = column.lookup(math.nan if number is None else number for number in numbers)
        words = np.isnan(converted) & ~missing
        if not words.any():
            return converted
        row = int(np.argmax(words))
        raise wrong_kind(schema, feature, f"{column.labels[column.values[row]]!r} in {place(row)}")
    raise wrong_kind(schema, feature, "text" if column.kind == CATEGORY else f"{column.kind}s")
