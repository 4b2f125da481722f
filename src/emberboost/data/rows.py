"""One row for prediction, read value by value: converting whole columns would cost far more than the trees do."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emberboost.base.device_arrays import library_of
from emberboost.data.columns import read_scalar
from emberboost.data.frame import frame_of, is_pandas_frame
from emberboost.data.labels import plain_label
from emberboost.data.matching import conform, match_columns, place_labels, unread_features, warn_of_unseen
from emberboost.data.schema import CATEGORY, NUMBER, Schema
from emberboost.data.sources import is_cell, pandas_names
from emberboost.data.sparse_frames import column_arrays
from emberboost.data.table import ArrayTable, Table

_PLAIN_CELLS = {float, int, str, bool, type(None)}
_PLAIN_NUMBERS = {float, int, bool}


def read_one_row(data: Any, schema: Schema) -> Table | None:
    """None unless `data` is a single row. The result equals that row's in a larger table."""
    if isinstance(data, list | tuple):
        row = data[0] if len(data) == 1 and not is_cell(data[0]) else data
        if isinstance(row, list | tuple):
            return _read_list(row, schema) if len(row) > 0 and _are_cells(row) else None
        data = row if isinstance(row, Mapping) else None
    if isinstance(data, Mapping) and not hasattr(data, "tocsr"):
        values = list(data.values())
        return _read(tuple(map(str, data)), values, schema) if values and _are_cells(values) else None
    if is_pandas_frame(data):
        return _read_pandas(data, schema) if len(data) == 1 else None
    if library_of(data) == "pandas" and type(data).__name__ == "Series":
        return _read(tuple(map(str, data.index.tolist())), data.tolist(), schema)
    if library_of(data) == "polars" and getattr(data, "height", None) == 1 and not schema.unplaced_labels:
        if not any(getattr(dtype, "time_unit", None) == "ns" for dtype in data.dtypes):  # Python's dates stop at µs.
            return _read(tuple(data.columns), data.row(0), schema)
    return None


def _are_cells(values: Sequence[Any]) -> bool:
    return _PLAIN_CELLS.issuperset(map(type, values)) or all(map(is_cell, values))


def _read_list(row: Sequence[Any], schema: Schema) -> Table:
    if len(row) == schema.n_features and all(type(x) in _PLAIN_NUMBERS or isinstance(x, np.number) for x in row):
        return ArrayTable(np.array([row], np.float64))  # Like an array, it holds codes rather than labels.
    return _read(None, row, schema)


def _read_pandas(frame: Any, schema: Schema) -> Table:
    names, values, declared = pandas_names(frame), [], set()
    for position, array in enumerate(column_arrays(frame)):
        if type(array) is np.ndarray and array.dtype.kind in "biuf":
            values.append(float(array[0]) if array.dtype.kind == "f" else array.item(0))
        else:
            values.append(array[0])
            if type(array).__name__ == "Categorical":
                declared.add(position)
    if schema.unplaced_labels:
        positions = match_columns(names, len(names), schema)
        schema = place_labels(schema, tuple(feature for feature, at in enumerate(positions) if at in declared))
    return _read(names, values, schema)


def _read(names: tuple[str, ...] | None, values: Sequence[Any], schema: Schema) -> Table:
    row: list[float] = []
    kinds, all_codes, unread, unseen = schema.kinds, schema.codes, unread_features(schema), []
    for feature, position in enumerate(match_columns(names, len(values), schema, may_lack=True)):
        if feature in unread:
            row.append(math.nan)
            continue
        value, codes = values[position], all_codes[feature]
        if kinds[feature] == NUMBER and (type(value) is float or (type(value) is int and value.bit_length() < 64)):
            row.append(value)
            continue
        kind, number = (CATEGORY, math.nan) if type(value) is str else read_scalar(value)
        if kind is None or (kind == kinds[feature] and codes is None):
            row.append(number)
        elif codes is not None and (type(value) is str or (kind == NUMBER and codes.takes_numbers)):
            row.append(codes.find(label := plain_label(value)))
            if row[-1] != row[-1]:
                unseen.append((feature, label))
        else:  # Such as text for a number or a date, which the row's other cells may show how to read.
            return conform(frame_of(names, [[cell] for cell in values]), schema, True)
    for feature, label in unseen:
        warn_of_unseen(schema, feature, label)
    return ArrayTable(np.array([row], np.float64))
