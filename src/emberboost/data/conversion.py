"""A column's values as the numbers that a schema's feature stands for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.data.columns import Column, as_labels, missing_numbers
from emberboost.data.labels import Label, number_in
from emberboost.data.schema import CATEGORY, LARGEST_CODE, NUMBER, Schema
from emberboost.data.table import FLOAT32, FLOAT64
from emberboost.data.text.surroundings import Surroundings
from emberboost.data.text.values import ValueReader


def code_type(n_labels: int) -> np.dtype[Any]:
    return FLOAT32 if n_labels <= 2**24 else FLOAT64


def label_as_number(label: Label) -> float | None:
    return number_in(label) if isinstance(label, str) else float(label)


def with_ids_as_codes(data: Any, schema: Schema) -> Any:
    """An array or a list of numbers holds codes, but a number that is too large for one can only be a label."""
    try:
        array = np.asarray(data)
    except ValueError:  # Ragged rows, which the reader will name.
        return data
    if array.dtype.kind not in "iuf" or array.shape[-1:] != (schema.n_features,):
        return data
    exact, codes = array if array is data else np.array(data, object), array.astype(np.float64)
    for feature in schema.id_features:
        if known := schema.codes[feature]:
            is_id = codes[..., feature] >= LARGEST_CODE
            codes[..., feature][is_id] = list(map(known.find, exact[..., feature][is_id].tolist()))
    return codes


def wrong_kind(schema: Schema, feature: int, found: str) -> InputError:
    expected = "category with text labels" if schema.kinds[feature] == CATEGORY else schema.kinds[feature]
    return InputError(
        f"Column {schema.feature_names[feature]!r} was a {expected} in training, but here it has {found}. "
        "Give it the type that it had in training."
    )


def is_text_for_values(column: Column, schema: Schema, feature: int) -> bool:
    return column.kind == CATEGORY and schema.kinds[feature] != CATEGORY


def read_as_trained(
    column: Column, schema: Schema, feature: int, place: Callable[[int], str], surroundings: Surroundings
) -> Column:
    """A frame's text as the numbers, dates or times that training had there."""
    if schema.kinds[feature] == NUMBER and not all(isinstance(label, str) for label in column.labels):
        numbers = [label_as_number(label) for label in column.labels]
        if None not in numbers:  # Labels that are numbers leave no doubt.
            return Column(NUMBER, column.lookup(number or 0.0 for number in numbers))
    read = ValueReader(schema.feature_names[feature], place, surroundings, schema.wanted(feature)).read_labels(column)
    assert read is not None  # A kind is expected.
    return read


def convert_column(column: Column, schema: Schema, feature: int, place: Callable[[int], str]) -> NDArray[Any]:
    kind, codes = schema.kinds[feature], schema.codes[feature]
    if is_text_for_values(column, schema, feature):
        column = read_as_trained(column, schema, feature, place, Surroundings())
    if column.kind == kind and codes is None:
        return column.values
    if column.is_missing().all():  # An empty column has no type worth the name.
        return missing_numbers(len(column.values)).values
    if codes is None:
        raise wrong_kind(schema, feature, f"{column.kind}s")
    column = as_labels(column)
    if not (codes.takes_numbers or column.declared or any(isinstance(label, str) for label in column.labels)):
        raise wrong_kind(schema, feature, "numbers")
    return column.lookup(map(codes.find, column.labels), code_type(len(codes.by_label)))
