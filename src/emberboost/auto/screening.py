"""Columns that a model should not be trusted with: ids, and those that give the target away."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.data.schema import CATEGORY, NUMBER, Schema
from emberboost.features.task import total

LEAST_ROWS = 20  # In fewer, any column may look like either.
MOST_LEAK_ROWS = 20_000
DISTINCT_SHARE = 0.95
LEAK_SHARE = 0.02  # A leak leaves at most this much of the target's variance unexplained.
ABSENCE_LEAK_SHARE = 0.2  # Likewise by where it is empty, as is the arrival time of a cancelled flight.
_LEAST_CHANGES = 10  # Of the target between neighbours in a random order, for their absence to mean something.
_ID_NAME = re.compile(r"(^|[\W_])(?i:id|uid|uuid|guid|key|index|idx|row|rownames?|no|nr|number)$|[a-z0-9]I[Dd]$")
_ID_PREFIX = re.compile(r"(?i:id)[\W_]|id[A-Z]|Unnamed: \d|$")


def id_columns(matrix: NDArray[Any], schema: Schema, n_rows: int = 0) -> list[int]:
    """Labels that hardly repeat and are no sentences, and whole numbers that count the rows or are named as ids.

    `n_rows` is the size of the table, if the matrix is a sample of it.
    """
    found = []
    for column, (name, kind) in enumerate(zip(schema.feature_names, schema.kinds, strict=True)):
        values = matrix[:, column]
        head = values[:1000]
        if kind not in (NUMBER, CATEGORY) or (np.floor(head) < head).any():
            continue
        values = values[~np.isnan(values)]
        distinct = np.unique(values)
        if len(values) < LEAST_ROWS or len(distinct) < DISTINCT_SHARE * len(values):
            continue
        if column in schema.categorical:
            labels = (schema.labels[column] or ())[:1000]
            is_id = 2 * sum(" " in str(label).strip() for label in labels) <= len(labels)
        else:
            counts_rows = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(matrix) - 1 == len(distinct) - 1
            if n_rows > len(matrix):
                counts_rows = len(distinct) == len(matrix) and 0 <= distinct[0] and distinct[-1] <= n_rows
            is_id = bool(_ID_NAME.search(name) or _ID_PREFIX.match(name) or (counts_rows and schema.n_features > 1))
        if is_id:
            found.append(column)
    return found


def leaking_columns(matrix: NDArray[Any], schema: Schema, label: NDArray[Any], n_classes: int) -> list[int]:
    """Those in whose order a row's target is that of its neighbour. `n_classes` is 0 for regression."""
    rows = np.random.RandomState(0).permutation(len(label))[:MOST_LEAK_ROWS]  # Ties must not keep the file's order.
    target = label[rows]
    if len(rows) < LEAST_ROWS or np.count_nonzero(np.diff(target)) < _LEAST_CHANGES:
        return []
    ranks = np.searchsorted(np.sort(target), target).astype(np.float64)  # So that no outlier decides.

    def distances(order: Any) -> NDArray[Any]:
        steps = np.diff(ranks[order])
        return steps != 0 if n_classes else steps * steps

    by_chance = total(distances(slice(None))) / len(rows)
    found = []
    for column in range(schema.n_features):
        order = np.argsort(matrix[rows, column], kind="stable")
        values, gaps = matrix[rows[order], column], distances(order)
        if column in schema.categorical:  # Only rows with the same label are neighbours.
            gaps = gaps[(values[1:] == values[:-1]) | np.isnan(values[:-1])]
        elif n_classes:  # Even a perfect column passes from each class to the next.
            gaps[np.flatnonzero(gaps)[: n_classes - 1]] = False
        by_absence = total(distances(np.argsort(np.isnan(matrix[rows, column]), kind="stable"))) / len(rows)
        by_value = total(gaps) / len(gaps) if 2 * len(gaps) >= len(rows) else by_chance
        if by_value <= LEAK_SHARE * by_chance or by_absence <= ABSENCE_LEAK_SHARE * by_chance:
            found.append(column)
    return found
