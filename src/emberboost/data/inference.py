"""Makes the schema of training data."""

from __future__ import annotations

import difflib
import numbers
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from emberboost.base.errors import InputError
from emberboost.data.columns import UNREAD_NUMBERS, Column
from emberboost.data.conversion import code_type
from emberboost.data.frame import CODES, Frame
from emberboost.data.labels import number_in
from emberboost.data.schema import CATEGORY, NUMBER, Schema, default_names
from emberboost.data.streamed import StreamedTable, with_all_labels
from emberboost.data.table import MAX_FEATURES, MAX_ROWS, Table


class UnknownFeatureError(InputError, TypeError):
    """LightGBM raises TypeError for a name that is no feature's."""


def infer(source: Table | Frame, feature_name: Any, categorical_feature: Any) -> tuple[Table, Schema]:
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
    if (table := source.numbers(range(n_features))) is not None:
        return table, Schema(names, chosen or (), column_names=columns)

    read, categorical = [], []
    wanted = set(chosen or ())
    outline, sparse = source.outline(), source.sparse_part({i: i for i in source.sparse})
    found: Iterable[Column] = (
        UNREAD_NUMBERS if i in sparse.features else outline.column(i, CODES if i in wanted else None)
        for i in range(n_features)
    )
    if source.passes is not None:
        found = with_all_labels(source, dict(enumerate(found))).values()
    for feature, column in enumerate(found):
        if column.kind == CATEGORY and not column.declared and feature not in wanted:
            column = _numbers_in_text(column, source, feature)
        if feature in wanted and column.kind not in (NUMBER, CATEGORY):
            raise InputError(f"Column {names[feature]!r} is a {column.kind}. Make it text to use it as a category.")
        # As in LightGBM, a category type splits as a number if it is ordered or left out of an explicit list.
        by_type = not column.declared or (chosen is None and not column.ordered)
        if feature in wanted or (column.kind == CATEGORY and by_type):
            categorical.append(feature)
        read.append(column)
    labels = tuple(column.labels if column.kind == CATEGORY else None for column in read)
    schema = Schema(names, tuple(categorical), tuple(column.kind for column in read), labels, columns)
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


def are_strays(word_rows: int, distinct_words: int, number_rows: int, distinct_numbers: int) -> bool:
    """Whether the words in a column are mistakes among numbers, rather than labels like "3+" beside "1" and "2"."""
    if distinct_words > max(3, distinct_numbers // 20) or number_rows < 3:
        return False
    return word_rows == 1 or word_rows * 20 <= number_rows or distinct_numbers > 50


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
    return column.lookup(range(len(column.labels)), code_type(len(column.labels)))


def _numbers_in_text(column: Column, frame: Frame, position: int) -> Column:
    """Text that spells measurements becomes numbers. In a frame, digits alone (postcodes, ids) stay labels."""
    parsed = [number_in(label) if isinstance(label, str) else label for label in column.labels]
    is_word = np.array([number is None for number in parsed], bool)
    if not is_word.any():
        if frame.names is None or any("." in str(label) for label in column.labels):
            return Column(NUMBER, column.lookup(float(number or 0) for number in parsed))
        return column
    if is_word.all():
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
