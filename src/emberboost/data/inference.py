"""Makes the schema of training data."""

from __future__ import annotations

import difflib
import numbers
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emberboost.base.errors import InputError
from emberboost.data.columns import UNREAD_NUMBERS, Column, as_labels, missing_numbers
from emberboost.data.conversion import code_type, label_as_number
from emberboost.data.frame import CODES, Frame
from emberboost.data.labels import number_in
from emberboost.data.schema import CATEGORY, LARGEST_CODE, NUMBER, Schema, default_names
from emberboost.data.streamed import StreamedTable, with_all_labels
from emberboost.data.table import MAX_FEATURES, MAX_ROWS, Codes, Table
from emberboost.data.text.surroundings import Surroundings
from emberboost.data.text.values import ValueReader, are_strays, is_moment

_SHORTEST_CODE = 5
_FEW_LABELS = 50
_PROBED_LABELS = 20
_VERSION = re.compile(r"[0-9]+(\.(0|[1-9][0-9]*))?")


class UnknownFeatureError(InputError, TypeError):
    """LightGBM raises TypeError for a name that is no feature's."""


def infer(
    source: Table | Frame, feature_name: Any, categorical_feature: Any, earlier_kinds: Mapping[str, str] = {}
) -> tuple[Table, Schema]:
    """Text and indexes that `earlier_kinds` names are features of those kinds, as an earlier release read them."""
    if isinstance(source, Frame) and (indexes := {i for i in source.indexes() if source.name(i) not in earlier_kinds}):
        source = source.without(indexes)
    n_features = source.n_columns if isinstance(source, Frame) else source.n_features
    _check_size(source.n_rows, n_features)
    columns = source.names if isinstance(source, Frame) else None
    if is_auto(feature_name):
        names = default_names(n_features) if columns is None else check_feature_names(columns, n_features)
    else:
        names = check_feature_names(feature_name, n_features)
    chosen = None if is_auto(categorical_feature) else find_features(categorical_feature, names, columns)
    if not isinstance(source, Frame):
        return source, Schema(names, chosen or ())
    if columns is not None and (are_positions(columns) or len(set(columns)) < n_features):
        columns = None
    # Such a column keeps its place, since parameters and importances go by the positions in the user's frame.
    unnamed = frozenset(i for i in source.unnamed() if names[i] == source.name(i) and names[i] not in earlier_kinds)
    source = source.with_columns(unnamed, lambda rows, _: missing_numbers(rows.n_rows), uses_values=False)
    schema = Schema(names, chosen or (), column_names=columns, offset=source.offset, unused=unnamed)
    wanted = set(schema.categorical)
    source = with_ids_as_labels(source, id_columns(source, wanted))
    if (table := source.numbers(range(n_features))) is not None:
        return table, schema

    read, categorical = [], []
    outline, sparse = source.outline(), source.sparse_part({i: i for i in source.sparse})
    found = [
        UNREAD_NUMBERS if i in sparse.features else outline.column(i, CODES if i in wanted else None)
        for i in range(n_features)
    ]
    if source.passes is not None:
        found = list(with_all_labels(source, dict(enumerate(found))).values())
    surroundings = Surroundings.of_labels(column.labels for column in found)
    for feature, column in enumerate(found):
        if column.kind == CATEGORY and not column.declared and feature not in wanted:
            if names[feature] not in earlier_kinds:
                column = _values_in_text(column, source, feature, surroundings)
            elif earlier_kinds[names[feature]] == NUMBER:
                column = Column(NUMBER, column.lookup(np.array(list(map(label_as_number, column.labels)), float)))
        if feature in wanted and column.kind not in (NUMBER, CATEGORY):
            raise InputError(f"Column {names[feature]!r} is a {column.kind}. Make it text to use it as a category.")
        # As in LightGBM, a category type splits as a number if it is ordered or left out of an explicit list.
        by_type = not column.declared or (chosen is None and not column.ordered)
        if feature in wanted or (column.kind == CATEGORY and by_type):
            categorical.append(feature)
        read.append(column)
    schema = replace(
        schema,
        categorical=tuple(categorical),
        kinds=tuple(column.kind for column in read),
        labels=tuple(column.labels if column.kind == CATEGORY else None for column in read),
        conventions=tuple(column.conventions for column in read),
    )
    if source.passes is not None:
        return StreamedTable(source, range(n_features), schema), schema
    return sparse.completed([_codes(column) if column.kind == CATEGORY else column.values for column in read]), schema


def are_positions(names: Sequence[str]) -> bool:
    """Whether these are the names that pandas gives to columns that have none."""
    return all(name == str(position) for position, name in enumerate(names))


def check_feature_names(names: Any, n_features: int) -> tuple[str, ...]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"feature_name must be 'auto' or a list of names, not {names!r}.")
    texts = tuple(map(str, names))
    if len(texts) != n_features:
        raise InputError(f"Length of feature_name({len(texts)}) and num_feature({n_features}) don't match.")
    if len(set(texts)) < n_features:
        repeated = Counter(texts).most_common(1)[0][0]
        raise InputError(f"Feature ({repeated}) appears more than one time. Give each column its own name.")
    return texts


def find_features(wanted: Any, names: Sequence[str], other_names: Sequence[str] | None = None) -> tuple[int, ...]:
    """The sorted indices of categorical features given as indices or names, or as "0,2" or "name:a,b"."""
    if isinstance(wanted, str):
        items = [item.strip() for item in wanted.removeprefix("name:").split(",") if item.strip()]
        by_index = not wanted.startswith("name:") and all(item.isdecimal() and len(item) < 20 for item in items)
        wanted = [int(item) for item in items] if by_index else items
    elif not isinstance(wanted, Iterable):
        wanted = [wanted]
    position = {name: i for known in (other_names or (), names) for i, name in enumerate(known)}
    found = set()
    for item in wanted:
        if isinstance(item, numbers.Integral) and not isinstance(item, bool):
            if not 0 <= int(item) < len(names):
                raise InputError(f"categorical_feature has index {item}, but the data has {len(names)} features.")
            found.add(int(item))
        elif isinstance(item, str) and item in position:
            found.add(position[item])
        else:
            raise UnknownFeatureError(
                f"Wrong type({type(item).__name__}) or unknown name({item}) in categorical_feature."
                + suggest(str(item), names)
            )
    return tuple(sorted(found))


def suggest(name: str, names: Sequence[str]) -> str:
    close = difflib.get_close_matches(name[:200], [known[:200] for known in names[:5000]], n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def is_auto(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value == "auto")


def _check_size(n_rows: int, n_features: int) -> None:
    if n_rows == 0 or n_features == 0:
        raise InputError(f"The data is empty: it has {n_rows} rows and {n_features} features, and must be non empty.")
    if n_rows > MAX_ROWS:
        raise InputError(f"The data has {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
    if n_features > MAX_FEATURES:
        raise InputError(f"The data has {n_features:,} features; the limit is {MAX_FEATURES:,}.")


def _codes(column: Column) -> Any:
    return Codes(column.values, code_type(len(column.labels)))


def id_columns(frame: Frame, categorical: set[int]) -> set[int]:
    return {position for position in categorical - frame.sparse if _holds_ids(frame, position)}


def with_ids_as_labels(frame: Frame, positions: set[int]) -> Frame:
    return frame.with_columns(positions, lambda rows, position: as_labels(rows.column(position, CATEGORY)))


def _holds_ids(frame: Frame, position: int) -> bool:
    """Whether a categorical column's numbers are too large for codes, so that they must be labels."""
    if frame.outline().column(position, CODES).kind != NUMBER:
        return False
    return bool((np.abs(frame.column(position, CODES).values.astype(np.float64)) >= LARGEST_CODE).any())


def _values_in_text(column: Column, frame: Frame, position: int, surroundings: Surroundings) -> Column:
    """Text that spells dates or times is read as in a file."""
    if not any(map(is_moment, map(str, column.labels[:: len(column.labels) // _PROBED_LABELS + 1]))):
        return _numbers_in_text(column, frame, position)
    whole = column if frame.passes is None else frame.column(position, None)
    read = ValueReader(frame.name(position), frame.place, surroundings, None).read_labels(whole)
    return column if read is None else replace(read, values=read.values[: len(column.values)].copy())


def _are_versions(labels: Sequence[Any], parsed: Sequence[Any]) -> bool:
    """Whether numbers would merge labels like "3.1" and "3.10". Among many measurements, that is only untidy."""
    fractions = {str(label).strip(): x for label, x in zip(labels, parsed, strict=True) if x % 1}
    if len(set(fractions.values())) == len(fractions):
        return False
    return len(labels) <= _FEW_LABELS or all(map(_VERSION.fullmatch, fractions))


def _are_codes(numerals: Sequence[str]) -> bool:
    """Whether they look like postcodes or ids, among which a word is one more label: nearly all of one length."""
    length, count = Counter(len(text) if text.isdecimal() else 0 for text in numerals).most_common(1)[0]
    return length >= _SHORTEST_CODE and 10 * count >= 9 * len(numerals)


def _numbers_in_text(column: Column, frame: Frame, position: int) -> Column:
    """Text that spells measurements becomes numbers. In a frame, digits alone (postcodes, ids) stay labels."""
    parsed = [number_in(label) if isinstance(label, str) else label for label in column.labels]
    is_word = np.array([number is None for number in parsed], bool)
    if not is_word.any():
        is_measured = frame.names is None or any("." in str(label) for label in column.labels)
        if is_measured and not _are_versions(column.labels, parsed):
            return Column(NUMBER, column.lookup(float(number or 0) for number in parsed))
        return column
    if is_word.all() or _are_codes(
        [str(label) for label, x in zip(column.labels, parsed, strict=True) if x is not None]
    ):
        return column
    outline, column = column, column if frame.passes is None else frame.column(position, None)
    rows = np.bincount(column.values[column.values >= 0], minlength=len(parsed))
    if are_strays(int(rows[is_word].sum()), int(is_word.sum()), int(rows[~is_word].sum()), int((~is_word).sum())):
        row = int(np.argmax(np.append(is_word, False)[column.values]))
        raise InputError(
            f"Column {frame.name(position)!r} holds numbers, but {frame.place(row)} has "
            f"{column.labels[column.values[row]]!r}. Correct it or make it missing, or name the column in "
            "categorical_feature if its values are labels."
        )
    return outline
