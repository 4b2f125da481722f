"""The arguments of an automatic fit, checked and made into a Task."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError
from emberboost.base.memory import require_room
from emberboost.data import Schema, read_targets, read_training_table
from emberboost.data.columns import read_column
from emberboost.data.inference import suggest
from emberboost.data.schema import CATEGORY
from emberboost.features.task import Floats, Rows, Task, total
from emberboost.model.derived import as_keys

_COPIES = 3  # Of the table as float64, at the peak of a fit.
_MOST_MERGED_ROWS = 500


def read_task(
    data: Any, label: Any, n_classes: int, weight: Any, groups: Any, time: Any, seed: int
) -> tuple[Task, Rows]:
    """Also return each given row's number in the task, or -1."""
    if groups is not None and time is not None:
        raise InputError("Give groups or time, not both: the folds can follow only one of them.")
    table, schema = read_training_table(data)
    work = f"An automatic fit holds all {table.n_rows:,} rows of {table.n_features:,} columns in memory, which"
    require_room(_COPIES * 8 * table.n_rows * table.n_features, work, "Use fewer rows, or a plain fit.")
    matrix = np.asarray(to_host(table.block(0, table.n_rows)), np.float64, order="F")
    targets = read_targets(table.n_rows, label, weight)
    if targets.label.ndim != 1:
        raise InputError(f"y should be a 1d array, but its shape is {np.shape(label)}.")
    labels = targets.label.astype(np.float64)
    weights = np.ones(len(labels)) if targets.weight is None else targets.weight.astype(np.float64)
    if not weights.any():
        raise InputError("Every sample weight is zero. At least one must be above zero.")
    group_of = None if groups is None else np.unique(_per_row(groups, "groups", matrix, schema), return_inverse=True)[1]
    time_of = None if time is None else _per_row(time, "time", matrix, schema)

    rows = np.flatnonzero(weights)
    places = np.full(len(labels), -1)
    places[rows] = np.arange(len(rows))
    if groups is None and time is None and len(rows) <= _MOST_MERGED_ROWS:
        # With more columns than rows, a repeated row is a copy and no coincidence. It must not help to predict itself.
        cells = as_keys(np.column_stack([matrix[rows], labels[rows]]))
        _, first_rows, copies = np.unique(cells, axis=0, return_index=True, return_inverse=True)
        if 5 <= len(first_rows) <= table.n_features:
            places[rows] = copies = copies.reshape(-1)
            weights[rows[first_rows]], rows = np.bincount(copies, weights[rows]), rows[first_rows]
    if len(rows) < len(labels) or (np.diff(rows) < 0).any():
        matrix, labels, weights = np.asfortranarray(matrix[rows]), labels[rows], weights[rows]
        group_of, time_of = None if group_of is None else group_of[rows], None if time_of is None else time_of[rows]
    if n_classes and labels.min() == labels.max():
        raise InputError("The target has only one class. A classifier needs rows of two classes at least.")
    scaled = None if weights.min() == weights.max() else weights * (len(weights) / total(weights))
    return Task(matrix, schema, labels, n_classes, scaled, group_of, time_of, seed), places


def _per_row(given: Any, what: str, matrix: Floats, schema: Schema) -> Floats:
    if isinstance(given, str):
        if given not in schema.feature_names:
            raise InputError(f"{what} names {given!r}, which is no column.{suggest(given, schema.feature_names)}")
        at = schema.feature_names.index(given)
        values, is_unordered = matrix[:, at], at in schema.categorical
    else:
        column = read_column(given, what)
        is_unordered = column.kind == CATEGORY and not column.ordered
        if what == "time" and is_unordered:  # Perhaps dates as text, which a table's columns may be too.
            table, own = read_training_table({what: column})
            values, is_unordered = table.block(0, table.n_rows)[:, 0], bool(own.categorical)
        else:
            values = column.lookup(range(len(column.labels))) if column.kind == CATEGORY else column.values
    if len(values) != len(matrix):
        raise InputError(f"{what} has {len(values):,} values, but the data has {len(matrix):,} rows.")
    if what == "time" and is_unordered:
        raise InputError("time must hold dates or numbers, but it holds labels, which have no order.")
    if (missing := np.flatnonzero(values != values)).size:
        raise InputError(f"{what} is missing in row {missing[0]}. Fill it in, or leave the row out.")
    return values
