"""Reads later data as a schema says: columns by name, categories by label."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.data.columns import UNREAD_NUMBERS, Column, as_labels
from emberboost.data.conversion import convert_column, is_text_for_values, read_as_trained
from emberboost.data.frame import ABSENT, Frame
from emberboost.data.inference import are_positions, suggest
from emberboost.data.labels import MISSING_IN_TEXT, Label, fold_label, tidy_label
from emberboost.data.schema import CATEGORY, NUMBER, Schema, default_names
from emberboost.data.streamed import StreamedTable, with_all_labels
from emberboost.data.table import ResizedTable, SparseTable, Table
from emberboost.data.text.surroundings import Surroundings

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
    if source.n_columns > schema.n_features and (indexes := source.indexes()):
        source = source if matches_by_name(source.names, schema) else source.without(indexes)
    positions = match_columns(source.names, source.n_columns, schema, check_shape, may_lack=True)
    if not positions:
        raise InputError("The data is empty: it has no columns.")
    if set(schema.kinds) == {NUMBER} and ABSENT not in positions and (table := source.numbers(positions)) is not None:
        return _fit_width(table, schema, check_shape)
    unread = unread_features(schema)
    frame = source.arranged(
        [ABSENT if i in unread and at not in source.sparse else at for i, at in enumerate(positions)]
    )
    features, outline = range(frame.n_columns), frame.outline()
    sparse = frame.sparse_part({i: i for i in frame.sparse if schema.kinds[i] == NUMBER})
    columns = [UNREAD_NUMBERS if i in sparse.features else outline.column(i, schema.wanted(i)) for i in features]
    schema = place_labels(schema, tuple(feature for feature, column in enumerate(columns) if column.declared))
    if frame.passes is not None:
        _look_for_unseen(frame, columns, schema)
        return _fit_width(StreamedTable(frame, features, _settled(frame, columns, schema)), schema, check_shape)
    texts = {i: column for i, column in enumerate(columns) if is_text_for_values(column, schema, i)}
    vectors, read = [], dict(_read_texts(frame, texts, schema))
    for feature, column in enumerate(columns):
        column = as_labels(column) if schema.labels[feature] else read.get(feature, column)
        vectors.append(convert_column(column, schema, feature, frame.place))
        if schema.labels[feature]:
            _tell_unseen(frame, column, vectors[-1], schema, feature)
    return _fit_width(sparse.completed(vectors), schema, check_shape)


def unread_features(schema: Schema) -> frozenset[int]:
    """Those that no tree uses, or that were ignored or empty in training.

    LightGBM's lists of labels go by counting a frame's category columns, so there every column is read.
    """

    def find() -> frozenset[int]:
        return schema.unused.union(feature for feature, labels in enumerate(schema.labels) if labels == ())

    return frozenset() if schema.unplaced_labels else _remember(schema, "unread", find)


def matches_by_name(names: tuple[str, ...] | None, schema: Schema) -> bool:
    return names is not None and _by_name(names, schema, True) is not None


def place_labels(schema: Schema, declared: tuple[int, ...]) -> Schema:
    """For a model of LightGBM's, the label lists belong to the frame's category columns, in order."""
    if not declared or len(declared) != len(schema.unplaced_labels):
        return schema
    placed: Schema = _remember(schema, ("labels", declared), lambda: schema.with_labels_at(declared))
    return placed


def match_columns(
    names: tuple[str, ...] | None, n_columns: int, schema: Schema, check_shape: bool = True, may_lack: bool = False
) -> tuple[int, ...]:
    """The position of each feature among the columns. With `may_lack`, one that is never read can be ABSENT."""
    found = None if names is None else _remember(schema, (may_lack, names), lambda: _by_name(names, schema, may_lack))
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


def _by_name(names: tuple[str, ...], schema: Schema, may_lack: bool) -> tuple[int, ...] | None:
    """None if the columns are to be taken in order, because one side has no real names."""
    if names in (schema.column_names, schema.feature_names):
        return tuple(range(len(names)))
    wanted = schema.column_names or schema.feature_names
    positions = renamed = find_columns(wanted, names)
    if None in positions and None not in (renamed := find_columns(schema.feature_names, names)):
        positions = renamed
    if None in positions and schema.column_names is None:  # LightGBM turned each blank into an underscore.
        positions = find_columns(wanted, [name.replace(" ", "_") for name in names])
        unpadded = [name.strip("_") for name in wanted]  # A text file's header is read without its padding.
        if None in positions and len(set(unpadded)) == len(wanted):
            positions = find_columns(unpadded, [name.replace(" ", "_").strip("_") for name in names])
    if None not in positions:
        return tuple(position for position in positions if position is not None)
    if are_positions(names) or are_positions(wanted) or wanted == default_names(len(wanted)):
        return None
    if schema.column_names is None and len(names) == len(wanted) and set(positions) == {None}:
        return None
    optional = unread_features(schema) if may_lack else frozenset()
    for found in (positions, renamed):
        if all(at is not None or feature in optional for feature, at in enumerate(found)):
            return tuple(ABSENT if at is None else at for at in found)
    absent = [wanted[feature] for feature, at in enumerate(positions) if at is None and feature not in optional]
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


def _read_texts(frame: Frame, texts: Mapping[int, Column], schema: Schema) -> Iterator[tuple[int, Column]]:
    """Text columns, by feature, as the values that training had there. Each may show how to read the others."""
    surroundings = Surroundings.of_labels(column.labels for column in texts.values())
    for feature, column in texts.items():
        yield feature, read_as_trained(column, schema, feature, frame.place, surroundings)


def _settled(frame: Frame, outlines: Sequence[Column], schema: Schema) -> Schema:
    """The schema with the conventions that the whole frame shows, so that all its batches are read alike."""
    texts = {i: frame.column(i, None) for i, column in enumerate(outlines) if is_text_for_values(column, schema, i)}
    shown = {feature: column.conventions for feature, column in _read_texts(frame, texts, schema)}
    conventions = tuple(shown.get(feature, stored) for feature, stored in enumerate(schema.conventions))
    return replace(schema, conventions=conventions) if shown else schema


def _look_for_unseen(frame: Frame, outlines: Sequence[Column], schema: Schema) -> None:
    """Of a frame that is read in passes, a column is read whole only to count and place the unseen labels it has."""
    labelled = {feature: column for feature, column in enumerate(outlines) if schema.labels[feature]}
    for feature, outline in with_all_labels(frame, labelled, CATEGORY).items():
        codes = schema.codes[feature]
        if codes is not None and np.isnan(list(map(codes.find, outline.labels))).any():
            column = frame.column(feature, CATEGORY)
            _tell_unseen(frame, column, convert_column(column, schema, feature, frame.place), schema, feature)


def _tell_unseen(frame: Frame, column: Column, codes: NDArray[Any], schema: Schema, feature: int) -> None:
    unseen = np.isnan(codes) & ~column.is_missing()
    if unseen.any():
        unseen &= np.array([*map(_is_label, column.labels), False])[column.values]
    if unseen.any():
        row = int(np.argmax(unseen))
        extent = f"{frame.path}: " * bool(frame.path) + f"In {int(unseen.sum()):,} of {len(unseen):,} rows, "
        warn_of_unseen(schema, feature, column.labels[column.values[row]], extent, f" in {frame.place(row)}")


def warn_of_unseen(schema: Schema, feature: int, label: Label, extent: str = "Column ", where: str = "") -> None:
    """An unseen label is often a slip of the pen."""
    codes = schema.codes[feature]
    if codes is not None and _is_label(label):
        near = codes.by_folded_text.get(fold_label(str(label)))
        log.warning(
            f"{extent}{schema.feature_names[feature]!r} has a label that training did not see, which counts as "
            f"missing: {str(label)[:80]!r}{where}.{'' if near is None else f' Did you mean {near!r}?'}"
        )


def _is_label(label: Label) -> bool:
    return str(label).lower() not in MISSING_IN_TEXT


def _fit_width(table: Table, schema: Schema, check_shape: bool) -> Table:
    if table.n_features == len(schema.feature_names):
        return table
    if check_shape:
        raise WidthError.of(table.n_features, schema)
    return (
        table.resized(schema.n_features) if isinstance(table, SparseTable) else ResizedTable(table, schema.n_features)
    )
