"""Dividing rows by the values of a column, and naming those values as the user knows them."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberboost.data.columns import Column
from emberboost.data.schema import CATEGORY, DATETIME, NUMBER, Schema

MISSING = "missing"
LAST_SECOND = 5e10  # Python's dates end not far beyond it.


class Segments(NamedTuple):
    names: list[str]
    of_row: NDArray[np.int64]

    def members(self) -> list[NDArray[np.int64]]:
        ends = np.cumsum(np.bincount(self.of_row, minlength=len(self.names)))
        return np.split(np.argsort(self.of_row, kind="stable"), ends[:-1])


def describe(kind: str, labels: Sequence[Any] | None, value: Any, digits: int = 10) -> str:
    if value != value:
        return MISSING
    if labels and value >= 0:
        return str(labels[int(value)]) if value < len(labels) else "a new label"
    if kind in (NUMBER, CATEGORY) or abs(value) > LAST_SECOND:
        is_whole = abs(value) < 2**64 and (value == int(value) or abs(value) >= 10 ** (digits - 1))
        return str(round(value)) if is_whole else f"{value:.{digits}g}"
    span = dt.timedelta(seconds=round(value))
    return str(dt.datetime(1970, 1, 1) + span).removesuffix(" 00:00:00") if kind == DATETIME else str(span)


def feature_column(schema: Schema, feature: int, values: NDArray[Any]) -> Column:
    """A Table's column, with its kind and labels again. Codes that split as categories are their own labels."""
    labels = schema.labels[feature]
    if labels is None and feature not in schema.categorical:
        return Column(schema.kinds[feature], values)
    codes = np.where((values >= 0) & (values < (2**31 if labels is None else len(labels))), values, -1).astype(np.int64)
    if labels is not None:
        return Column(CATEGORY, np.where(codes < 0, len(labels), codes), (*labels, f"{MISSING} or unseen"))
    present = np.unique(codes[codes >= 0])
    return Column(CATEGORY, np.where(codes < 0, -1, present.searchsorted(codes)), tuple(present.tolist()))


def divide(column: Column, most_values: int, n_ranges: int) -> Segments:
    """A segment for each label, or each of a few values; otherwise for calendar periods or equally filled ranges."""
    is_missing = column.is_missing()
    known = column.values[~is_missing]
    values, index = np.unique(known, return_inverse=True)
    if column.kind == CATEGORY or len(values) <= most_values:
        names = [describe(column.kind, column.labels, value) for value in values.tolist()]
    elif column.kind == DATETIME and (periods := _periods(values, most_values)) is not None:
        starts, period_of_value = np.unique(periods, return_inverse=True)
        names, index = list(map(str, starts)), period_of_value[index]
    else:
        tops = np.unique(np.quantile(known, np.arange(1, n_ranges + 1) / n_ranges, method="inverted_cdf"))
        bottoms = values[np.append(0, values.searchsorted(tops[:-1], "right"))]
        ends = (
            [describe(column.kind, None, x, 4) for x in pair]
            for pair in zip(bottoms.tolist(), tops.tolist(), strict=True)
        )
        names, index = [" to ".join(dict.fromkeys(pair)) for pair in ends], tops.searchsorted(known)
    of_row = np.full(len(is_missing), len(names))
    of_row[~is_missing] = index
    return Segments(names + [MISSING] * bool(is_missing.any()), of_row)


def _periods(seconds: NDArray[Any], most: int) -> NDArray[Any] | None:
    if np.abs(seconds).max() <= LAST_SECOND:
        for unit in "DMY":
            periods = np.floor(seconds).astype(np.int64).astype("M8[s]").astype(f"M8[{unit}]")
            if 1 < len(np.unique(periods)) <= most:
                return periods
    return None
