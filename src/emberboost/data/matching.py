"""Reads later data as a schema says: columns by name, categories by label."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.data.columns import UNREAD_NUMBERS, Column, blank_column
from emberboost.data.conversion import convert_column
from emberboost.data.frame import Frame
from emberboost.data.inference import are_positions, suggest
from emberboost.data.labels import MISSING_IN_TEXT, fold_label, tidy_label
from emberboost.data.schema import CATEGORY, NUMBER, Schema, default_names
from emberboost.data.streamed import StreamedTable, with_all_labels
from emberboost.data.table import ResizedTable, SparseTable, Table

_MEMO_SIZE = 64
_PREDICT_ANYWAY = " Pass the same columns, or set predict_disable_shape_check=true to predict anyway."


class AbsentColumnError(InputError):
    """The data has named columns, but not all that the model needs."""


class WidthError(InputError):
    @classmethod
    def of(cls, n_columns: int, schema: Schema) -> WidthError:
        return cls(
            f"The number of features in data ({n_columns}) is not the same as it was in training data "
            f"({schema.n_features}).{_PREDICT_ANYWAY}"
        )

    @property
    def mismatch(self) -> str:
        """The message without its advice, which is for prediction only."""
        return str(self).removesuffix(_PREDICT_ANYWAY)


def conform(source: Table | Frame, schema: Schema, check_shape: bool) -> Table:
    if schema.gaps_are_missing and isinstance(source, SparseTable):
        source = source.with_missing_gaps()
    if not isinstance(source, Frame):
        return _fit_width(source, schema, check_shape)
    if schema.gaps_are_missing and source.sparse:  # A frame's sparse columns leave out zeros, not missing values.
        source = replace(source, numbers=lambda _: None, sparse=frozenset())
    positions = match_columns(source.names, source.n_columns, schema, check_shape)
    if not positions:
        raise InputError("The data is empty: it has no columns.")
    if set(schema.kinds) == {NUMBER} and (table := source.numbers(positions)) is not None:
        return _fit_width(table, schema, check_shape)
    if () in schema.labels and not schema.unplaced_labels:  # Ignored or empty in training, so never worth reading.
        unused = {position for position, labels in zip(positions, schema.labels, strict=False) if labels == ()}
        source = source.with_columns(unused, lambda rows, _: blank_column(rows.n_rows), uses_values=False)
    outline = source.outline()
    wanted = list(enumerate(zip(positions, schema.kinds, strict=False)))
    sparse = source.sparse_part({feature: position for feature, (position, kind) in wanted if kind == NUMBER})
    columns = [UNREAD_NUMBERS if feature in sparse.features else outline.column(*asked) for feature, asked in wanted]
    schema = place_labels(schema, tuple(feature for feature, column in enumerate(columns) if column.declared))
    if source.passes is not None:
        if source.path is not None:
            _look_for_unseen(source, positions, columns, schema)
        return _fit_width(StreamedTable(source, positions, schema), schema, check_shape)
    vectors = [convert_column(column, schema, feature, source.place) for feature, column in enumerate(columns)]
    if source.path is not None:
        for feature, (column, vector) in enumerate(zip(columns, vectors, strict=True)):
            if column.kind == CATEGORY and schema.labels[feature]:
                _tell_unseen(source, column, vector, schema, feature)
    return _fit_width(sparse.completed(vectors), schema, check_shape)


def matches_by_name(names: tuple[str, ...] | None, schema: Schema) -> bool:
    return names is not None and _by_name(names, schema) is not None


def place_labels(schema: Schema, declared: tuple[int, ...]) -> Schema:
    """For a model of LightGBM's, the label lists belong to the frame's category columns, in order."""
    if not declared or len(declared) != len(schema.unplaced_labels):
        return schema
    placed: Schema = _remember(schema, ("labels", declared), lambda: schema.with_labels_at(declared))
    return placed


def match_columns(
    names: tuple[str, ...] | None, n_columns: int, schema: Schema, check_shape: bool = True
) -> tuple[int, ...]:
    """The position of each feature among the columns."""
    found = None if names is None else _remember(schema, ("names", names), lambda: _by_name(names, schema))
    if found is not None:
        return tuple(found)
    if n_columns != schema.n_features and check_shape:
        raise WidthError.of(n_columns, schema)
    return tuple(range(min(n_columns, schema.n_features)))


def fold_name(name: str) -> str:
    """Ignores case and padding, and takes blanks as the underscores that LightGBM turns them into."""
    return re.sub(r"\s+", "_", tidy_label(name)).casefold()


def _remember(schema: Schema, key: Any, compute: Callable[[], Any]) -> Any:
    memo = schema._memo
    try:
        return memo[key]
    except KeyError:
        if len(memo) >= _MEMO_SIZE:
            memo.clear()
        value = memo[key] = compute()
        return value


def _by_name(names: tuple[str, ...], schema: Schema) -> tuple[int, ...] | None:
    """None if the columns are to be taken in order, because one side has no real names."""
    if names in (schema.column_names, schema.feature_names):
        return tuple(range(len(names)))
    wanted = schema.column_names or schema.feature_names
    positions = find_columns(wanted, names)
    if None in positions and None not in (renamed := find_columns(schema.feature_names, names)):
        positions = renamed
    if None not in positions:
        return tuple(position for position in positions if position is not None)
    if are_positions(names) or are_positions(wanted) or wanted == default_names(len(wanted)):
        return None
    if schema.column_names is None and len(names) == len(wanted) and set(positions) == {None}:
        return None
    absent = [name for name, position in zip(wanted, positions, strict=True) if position is None]
    listed = ", ".join(map(repr, absent[:10])) + (f" and {len(absent) - 10} more" if len(absent) > 10 else "")
    unused = [names[position] for position in sorted(set(range(len(names))).difference(positions))]
    raise AbsentColumnError(
        f"The data lacks the column{'s' * (len(absent) > 1)} {listed}, which the model was trained on."
        + suggest(absent[0], unused)
    )


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    counts, taken = Counter(names), set(wanted)
    exact = {name: position for position, name in enumerate(names)}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        if name not in taken:
            loose.setdefault(fold_name(name), []).append(position)
    positions: list[int | None] = []
    for name in wanted:
        similar = [exact[name]] if name in exact else loose.pop(fold_name(name), [])
        if counts[name] > 1 or len(similar) > 1:
            raise InputError(f"The data has more than one column named {name!r}. Drop or rename all but one.")
        positions.append(similar[0] if similar else None)
    return positions


def _look_for_unseen(frame: Frame, positions: Sequence[int], outlines: Sequence[Column], schema: Schema) -> None:
    """Of a frame that is read in passes, a column is read whole only to count and place the unseen labels it has."""
    labelled = {position: feature for feature, position in enumerate(positions) if schema.labels[feature]}
    for position, outline in with_all_labels(frame, {at: outlines[i] for at, i in labelled.items()}).items():
        codes = schema.codes[feature := labelled[position]]
        if codes is not None and np.isnan(list(map(codes.find, outline.labels))).any():
            column = frame.column(position, CATEGORY)
            _tell_unseen(frame, column, convert_column(column, schema, feature, frame.place), schema, feature)


def _tell_unseen(frame: Frame, column: Column, codes: NDArray[Any], schema: Schema, feature: int) -> None:
    """In a file, an unseen label is often a slip of the pen."""
    is_label = np.array([str(label).lower() not in MISSING_IN_TEXT for label in column.labels] + [False])
    unseen = np.isnan(codes) & is_label[column.values]
    if unseen.any():
        row = int(np.argmax(unseen))
        label = str(column.labels[column.values[row]])
        known = {fold_label(str(known)): known for known in schema.labels[feature] or ()}
        hint = f" Did you mean {known[fold_label(label)]!r}?" if fold_label(label) in known else ""
        log.warning(
            f"{frame.path}: In {int(unseen.sum()):,} of {len(unseen):,} rows, {schema.feature_names[feature]!r} has a "
            f"label that training did not see, which counts as missing: {label[:80]!r} in {frame.place(row)}.{hint}"
        )


def _fit_width(table: Table, schema: Schema, check_shape: bool) -> Table:
    if table.n_features == len(schema.feature_names):
        return table
    if check_shape:
        raise WidthError.of(table.n_features, schema)
    return (
        table.resized(schema.n_features) if isinstance(table, SparseTable) else ResizedTable(table, schema.n_features)
    )
