"""The schema that all partitions would have as one table, from a summary of each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any

import numpy as np

from emberboost.base.errors import InputError
from emberboost.data import Schema, Table
from emberboost.data.columns import Column
from emberboost.data.frame import Frame
from emberboost.data.inference import id_columns, infer, with_ids_as_labels
from emberboost.data.labels import Label, number_in, sort_key
from emberboost.data.schema import CATEGORY, NUMBER, Wanted, default_names
from emberboost.data.sources import open_source
from emberboost.data.table import ArrayTable, SparseTable
from emberboost.data.text.values import are_strays
from emberboost.runtime.collective import Collective


@dataclass(frozen=True)
class _Column:
    kind: str
    counts: dict[Label, int]  # Of each label's rows, in the labels' order.
    declared: bool = False
    ordered: bool = False
    is_blank: bool = False  # Every value is missing, so its kind is an accident.


@dataclass(frozen=True)
class _Summary:
    names: tuple[str, ...] | None
    n_columns: int
    columns: list[_Column] | None  # None if all are numbers.


def open_partition(part: Any) -> Table | Frame:
    """A frame's columns are read once, for its summary and for its table."""
    source = open_source(part)
    if not isinstance(source, Frame):
        return source
    read = cache(lambda position: source.column(position, None))

    def column(position: int, kind: Wanted) -> Column:
        is_rounded = kind == CATEGORY and read(position).kind == NUMBER  # Long ids do not survive as floats.
        return source.column(position, kind) if is_rounded else read(position)

    return replace(source, column=column)


def agree_on_schema(
    sources: list[Table | Frame],
    collective: Collective,
    feature_name: Any,
    categorical_feature: Any,
    earlier_kinds: Mapping[str, str] = {},
) -> Schema:
    schema = infer(_stand_in_frame(sources, collective), feature_name, categorical_feature, earlier_kinds)[1]
    own = [id_columns(source, set(schema.categorical)) for source in sources if isinstance(source, Frame)]
    if ids := set[int]().union(*(found for worker in collective.gather(own) for found in worker)):
        sources = [with_ids_as_labels(source, ids) if isinstance(source, Frame) else source for source in sources]
        return infer(_stand_in_frame(sources, collective), feature_name, categorical_feature, earlier_kinds)[1]
    return schema


def _stand_in_frame(sources: list[Table | Frame], collective: Collective) -> Frame:
    own = [reduce(_merged, map(_summarise, sources))] if sources else []
    whole = reduce(_merged, [summary for summaries in collective.gather(own) for summary in summaries])
    columns, numbers = whole.columns or [], np.zeros((1, whole.n_columns))
    return Frame(
        whole.names,
        1,
        whole.n_columns,
        lambda position, kind: _stand_in(columns[position] if columns else _Column(NUMBER, {})),
        lambda positions: None if columns else ArrayTable(numbers),
        lambda row: "a row",
    )


def _summarise(source: Table | Frame) -> _Summary:
    if not isinstance(source, Frame):
        return _Summary(None, source.n_features, None)
    plain = source.numbers(range(source.n_columns))
    # Without a NaN in the first row, no column is blank.
    if isinstance(plain, SparseTable) or (plain is not None and not np.isnan(plain.block(0, 1)).any()):
        return _Summary(source.names, source.n_columns, None)
    columns = []
    for position in range(source.n_columns):
        column = source.column(position, None)
        missing, counts = column.is_missing(), []
        if column.kind == CATEGORY:
            counts = np.bincount(column.values[~missing], minlength=len(column.labels)).tolist()
        traits = column.declared, column.ordered, not column.labels and bool(missing.all())
        columns.append(_Column(column.kind, dict(zip(column.labels, counts, strict=True)), *traits))
    return _Summary(source.names, source.n_columns, columns)


def _merged(left: _Summary, right: _Summary) -> _Summary:
    if left.n_columns != right.n_columns:
        raise InputError(f"One partition has {left.n_columns} columns, but another has {right.n_columns}.")
    if left.names != right.names:
        raise InputError(f"The partitions' columns differ: one has {left.names!s:.200}, another {right.names!s:.200}.")
    if left.columns is None and right.columns is None:
        return left
    numbers = [_Column(NUMBER, {})] * left.n_columns
    names = left.names or default_names(left.n_columns)
    return replace(left, columns=list(map(_merged_column, names, left.columns or numbers, right.columns or numbers)))


def _merged_column(name: str, left: _Column, right: _Column) -> _Column:
    if left.is_blank or right.is_blank:
        return left if right.is_blank else right
    if left.kind != right.kind:
        kinds = " in one partition and a ".join(sorted((left.kind, right.kind)))
        raise InputError(f"Column {name!r} is a {kinds} in another. Give it one type, as with astype.")
    labels = list(left.counts)
    if left.ordered != right.ordered or labels != list(right.counts):
        if left.ordered or right.ordered:
            raise InputError(
                f"Column {name!r} is an ordered category, but its partitions differ in their labels or their order. "
                "Convert it to one CategoricalDtype that lists them all."
            )
        labels = sorted(left.counts | right.counts, key=sort_key)  # As pandas orders those of a whole column.
    counts = Counter(left.counts) + Counter(right.counts)
    return replace(left, counts={label: counts[label] for label in labels}, declared=left.declared and right.declared)


def _stand_in(column: _Column) -> Column:
    """A short column that is read as the whole one would be."""
    if column.kind != CATEGORY:
        return Column(column.kind, np.zeros(1))
    counts, repeats = np.array(list(column.counts.values()), np.int64), np.ones(len(column.counts), np.int64)
    is_word = np.array([isinstance(label, str) and number_in(label) is None for label in column.counts], bool)
    if is_word.any():  # Whether words among numbers are mistakes depends on their share of the rows.
        if are_strays(counts[is_word].sum(), int(is_word.sum()), counts[~is_word].sum(), int((~is_word).sum())):
            repeats[np.argmin(is_word)] += 20 * len(counts)
        else:
            repeats[np.argmax(is_word)] += len(counts)
    codes = np.repeat(np.arange(len(counts)), repeats)
    return Column(CATEGORY, codes, tuple(column.counts), column.declared, column.ordered)
