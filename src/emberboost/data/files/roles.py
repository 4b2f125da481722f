"""LightGBM's conventions for data files: column options, and side files named after the data file."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.data.columns import Column, blank_column
from emberboost.data.files.libsvm import LibsvmFile
from emberboost.data.files.opening import read_bytes, to_utf8
from emberboost.data.files.reading import open_file, reading
from emberboost.data.frame import Frame, Paths
from emberboost.data.inference import suggest
from emberboost.data.labels import number_in
from emberboost.data.matching import conform, find_columns, matches_by_name
from emberboost.data.schema import CATEGORY, NUMBER, Conventions, Schema
from emberboost.data.table import Table
from emberboost.data.targets import read_number_column

if TYPE_CHECKING:
    from emberboost.params import Params

_NO_NAMES: Mapping[str, str] = {}


@dataclass(frozen=True)
class DataFile:
    """The arguments of a Dataset."""

    data: Frame | Table
    label: Any = None
    weight: Any = None
    group: Any = None  # the size of each query
    init_score: Any = None
    position: Any = None


def read_data_file(
    path: Paths,
    params: Params,
    schema: Schema | None = None,
    named: Mapping[str, str] = _NO_NAMES,
    inherited: Mapping[str, str] = _NO_NAMES,
) -> DataFile:
    """Read a file to train on, or with the training `schema` one to validate on. See `split_roles` for the rest."""
    options = (params.label_column, params.weight_column, params.group_column, params.ignore_column)
    names = [name for option in options if option.startswith("name:") for name in option[5:].split(",")]
    if schema is not None and isinstance(path, list | tuple):
        names += schema.column_names or ()
    source = open_file(path, params.header, [*names, *named.values(), *inherited.values()], trained=schema)
    if isinstance(source, Frame):
        return with_side_files(split_roles(source, params, named, inherited, default_label="0"), path)
    with reading(str(path)):
        if named:
            raise InputError(f"A LibSVM file has no column names. Pass the values as {next(iter(named))}, or nothing.")
        return with_side_files(_split_sparse_roles(source, params, schema), path)


def open_to_predict(
    path: Paths, schema: Schema, header: bool | None = None, conventions: Conventions | None = None
) -> Frame | LibsvmFile:
    """Every line with a separator or a quoted gap is a row, so that the results line up with the file."""
    names = [*(schema.column_names or schema.feature_names), *filter(None, [schema.offset])]
    return open_file(path, header, names, conventions, schema, keeps_rows=True)


def read_prediction_file(
    path: Paths, schema: Schema, params: Params | None = None, has_header: bool | None = None
) -> Table:
    source = open_to_predict(path, schema, has_header or (params is not None and params.header) or None)
    check_shape = params is None or not params.predict_disable_shape_check
    return conform(features_for(source, schema, params.label_column if params else ""), schema, check_shape)


def features_for(source: Frame | LibsvmFile, schema: Schema, label_column: str = "") -> Frame | Table:
    """A file to predict may still hold its label. Where columns go by order, it shows as one column too many."""
    if isinstance(source, LibsvmFile):
        return source.table.resized(schema.n_features)
    if source.n_columns != schema.n_features + 1 or matches_by_name(source.names, schema):
        return source
    return source.without(_positions(label_column or "0", source, "label_column")[:1])


def find_column(frame: Frame, name: str, role: str) -> int:
    """The position of the column with this name; failing that, of a number or a name like Column_3."""
    names = tuple(frame.name(position) for position in range(frame.n_columns))
    position = find_columns([name], names)[0]
    if position is not None:
        return position
    if name.isdecimal() and len(name) < 20 and int(name) < frame.n_columns:
        return int(name)
    if frame.names is None:
        raise InputError(f"{_origin(frame)}: It has no header, so give {role} as a number from 0 to {len(names) - 1}.")
    listed = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
    raise InputError(
        f"{_origin(frame)}: It has no column {name!r} for {role}." + (suggest(name, names) or f" It has {listed}.")
    )


def query_sizes(ids: NDArray[Any]) -> NDArray[np.int64]:
    """From an id for each row. The rows of one query must be neighbours."""
    starts = np.concatenate([[0], np.flatnonzero(ids[1:] != ids[:-1]) + 1])
    _, firsts = np.unique(ids[starts], return_index=True)
    if len(firsts) < len(starts):
        row = starts[np.setdiff1d(np.arange(len(starts)), firsts)[0]]
        raise InputError(f"The rows of each query must be together, but row {row} returns to an earlier query id.")
    return np.diff(starts, append=len(ids))


def side_files(path: Paths) -> dict[str, str]:
    """Those of PATH.weight, .query, .init and .position that exist, by the field that they give."""
    if isinstance(path, list | tuple):
        return {}
    suffixes = {"weight": "weight", "group": "query", "init_score": "init", "position": "position"}
    return {role: side for role, suffix in suffixes.items() if os.path.isfile(side := f"{os.fsdecode(path)}.{suffix}")}


def with_side_files(file: DataFile, path: Paths) -> DataFile:
    """Adds the fields that have a side file and no column."""
    found: dict[str, Any] = {}
    for role, side in side_files(path).items():
        if getattr(file, role) is None:
            with reading(side):
                found[role] = read_side_file(to_utf8(read_bytes(side)).decode(), role, file.data.n_rows)
            log.info(f"Read {role} from {side}.")
    return replace(file, **found)


def read_side_file(text: str, role: str, n_rows: int) -> NDArray[Any]:
    lines = [(number, cells) for number, line in enumerate(text.split("\n"), 1) if (cells := line.split())]
    if not lines or (role != "group" and len(lines) != n_rows):
        raise InputError(f"It has {len(lines)} lines, but the data has {n_rows} rows.")
    if role == "position":  # Any words will do; they are numbered in order of appearance.
        ids: dict[str, int] = {}
        return np.array([ids.setdefault(" ".join(cells), len(ids)) for _, cells in lines], np.int32)
    width, rows = len(lines[0][1]) if role == "init_score" else 1, []
    for number, cells in lines:
        rows.append([number_in(cell) for cell in cells])
        if len(cells) != width or None in rows[-1]:
            wanted = "one number" if width == 1 else f"{width} numbers"
            raise InputError(f"Line {number} has {' '.join(cells)[:80]!r} rather than {wanted}.")
    values = np.array(rows, np.float64)
    return values[:, 0] if width == 1 else values


def _positions(option: str, frame: Frame, name: str) -> list[int]:
    items = [item.strip() for item in option.removeprefix("name:").split(",") if item.strip()]
    if option and not items:
        raise InputError(f"{name}={option!r} names no column.")
    return [find_column(frame, item, name) for item in items]


def _origin(frame: Frame) -> str:
    return frame.path or "The data"


def split_roles(
    frame: Frame, params: Params | None, named: Mapping[str, str], inherited: Mapping[str, str], default_label: str = ""
) -> DataFile:
    """Take fields from columns, as `params` say and as `named` maps fields to names.

    `inherited` names the training data's such columns, which this frame need not have.
    """
    present = {
        field: name for field, name in inherited.items() if find_columns([name], frame.names or ())[0] is not None
    }
    at = {field: find_column(frame, name, field) for field, name in {**present, **named}.items()}
    label_column = (params and params.label_column) or ("" if "label" in inherited else default_label)
    if "label" not in at and label_column:
        at["label"] = _positions(label_column, frame, "label_column")[0]
    fields = {field: _read_field(frame, position, field) for field, position in at.items()}
    rest = frame.without(set(at.values()))  # Other columns' numbers do not count the label.
    if "init_score" in at and frame.names is not None:
        rest = replace(rest, offset=frame.name(at["init_score"]))
    if params is None:
        return DataFile(rest, **fields)
    ignored = set(_positions(params.ignore_column, rest, "ignore_column"))
    for field, option in (("weight", params.weight_column), ("group", params.group_column)):
        if field not in fields and option:
            ignored.add(position := _positions(option, rest, f"{field}_column")[0])
            fields[field] = _read_field(rest, position, field)
    return DataFile(_ignoring(rest, ignored), **fields)


def _read_field(frame: Frame, position: int, field: str) -> NDArray[Any]:
    if field == "group":
        return query_sizes(frame.column(position, CATEGORY).values)
    return read_number_column(frame, position)


def _ignoring(frame: Frame, ignored: Collection[int]) -> Frame:
    """As in LightGBM, such columns keep their place among the features. Being constant, they are never split."""

    outline = frame.outline()

    @cache
    def is_number(position: int) -> bool:
        try:
            return outline.column(position, NUMBER).kind == NUMBER
        except InputError:
            return False

    def constant(rows: Frame, position: int) -> Column:
        return Column(NUMBER, np.zeros(rows.n_rows, np.int8)) if is_number(position) else blank_column(rows.n_rows)

    return frame.with_columns(ignored, constant, uses_values=False)


def _split_sparse_roles(file: LibsvmFile, params: Params, schema: Schema | None) -> DataFile:
    if params.label_column not in ("", "0"):
        raise InputError("A LibSVM file has its label first. Leave label_column out.")
    table = file.table if schema is None else file.table.resized(schema.n_features)
    chosen: dict[str, list[int]] = {}
    for name in ("weight_column", "group_column", "ignore_column"):
        items = [item.strip() for item in getattr(params, name).split(",") if item.strip()]
        if not all(item.isdecimal() and len(item) < 20 and int(item) < table.n_features for item in items):
            raise InputError(f"For this LibSVM file, {name} takes feature numbers below {table.n_features}.")
        chosen[name] = [int(item) for item in items]

    def values_of(feature: int) -> NDArray[Any]:
        values, cells = np.zeros(table.n_rows), np.flatnonzero(table.features == feature)
        values[np.searchsorted(table.starts, cells, side="right") - 1] = table.values[cells]
        return values

    query = values_of(chosen["group_column"][0]) if chosen["group_column"] else file.query
    unused = np.isin(table.features, [feature for features in chosen.values() for feature in features])
    return DataFile(
        table.keeping(~unused, table.n_features),
        file.label,
        values_of(chosen["weight_column"][0]) if chosen["weight_column"] else None,
        None if query is None else query_sizes(query),
    )
