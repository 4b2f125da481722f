"""Reads the labelled rows that a model is judged on."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.booster import Booster
from emberboost.api.predicting import BY_NAME, prediction_input, prediction_params
from emberboost.base import log
from emberboost.base.device_arrays import import_array, is_foreign_array, to_host
from emberboost.base.errors import InputError
from emberboost.base.text import count
from emberboost.data import Table, names_files
from emberboost.data.columns import Column, as_labels, may_be_rounded, read_column
from emberboost.data.files import open_file
from emberboost.data.files.libsvm import LibsvmFile
from emberboost.data.files.roles import DataFile, find_column, with_side_files
from emberboost.data.frame import Frame
from emberboost.data.labels import MISSING_IN_TEXT, LabelCodes, plain_label
from emberboost.data.matching import find_columns, matches_by_name
from emberboost.data.schema import CATEGORY, NUMBER, Schema
from emberboost.data.sources import open_source
from emberboost.data.table import ArrayTable, SparseTable
from emberboost.data.targets import read_group, read_weight
from emberboost.evaluation.outcomes import RANKING, SURVIVAL, Outcomes, Task, observe
from emberboost.evaluation.record import features_in, fingerprint, recorded
from emberboost.params import by_main_name

OTHER_RESULTS = {"predict_raw_score", "predict_leaf_index", "predict_contrib"}
MOST_LONG_IDS = 100  # More distinct numbers past 2^53 are taken for amounts, and divided into ranges.
FLATTERING = "These rows include those that the model was trained on, so its scores flatter it. Use other rows."
_MISSING_VALUE = "xgboost_missing"  # The attribute for an estimator's `missing`, which its Booster does not know.


@dataclass(frozen=True)
class Roles:
    """Each is a column's name, or a value for each row."""

    target: Any = None  # A list of names for a model with several labels.
    weight: Any = None
    group: Any = None  # Query ids.
    event: Any = None
    by: Any = None

    def names(self) -> list[str]:
        return [
            x for value in vars(self).values() for x in (value if _are_names(value) else [value]) if isinstance(x, str)
        ]


@dataclass(frozen=True)
class Labelled:
    booster: Booster
    table: Table  # Every row, as the model reads it.
    rows: NDArray[np.int64]  # Those that have a target.
    outcomes: Outcomes  # Of those rows.
    target_name: str | None = None
    is_training: bool = False  # Whether the model has learnt from them.
    by: tuple[str, Column] | None = None


def as_booster(model: Any) -> Booster:
    if isinstance(model, str | os.PathLike):
        return Booster(model_file=model)
    booster = model.get_booster() if hasattr(model, "get_booster") else getattr(model, "booster_", model)
    if hasattr(booster, "save_raw"):  # With XGBoost's interface.
        is_estimator, booster = booster is not model, Booster(model_str=bytes(booster.save_raw("json")).decode())
        if not is_estimator:  # Only XGBoost's estimators stop at the best round.
            booster.best_iteration = 0
        elif (missing := model.missing) is not None and missing == missing:
            booster.attributes[_MISSING_VALUE] = float(missing)
    elif not isinstance(booster, Booster) and hasattr(booster, "model_to_string"):  # LightGBM's own.
        booster = Booster(model_str=booster.model_to_string())
        booster.class_labels = np.asarray(getattr(model, "classes_", [])).tolist() or None
    if not isinstance(booster, Booster):
        raise TypeError(
            f"Cannot evaluate a {type(model).__name__}. Pass a Booster, a fitted estimator or a model file's path."
        )
    return booster


def open_rows(data: Any, booster: Booster, roles: Roles, *file_options: Any) -> Any:
    """`file_options` say whether a file has a header, and how its numbers and dates are written."""
    schema, (header, conventions) = booster.schema, file_options or (None, None)
    if not names_files(data, schema):
        return open_source(data)
    return open_file(
        data, header, [*(schema.column_names or schema.feature_names), *roles.names()], conventions, schema
    )


def path_of(data: Any) -> str | None:
    return os.fsdecode(data) if isinstance(data, str | os.PathLike) else None


def with_recorded(roles: Roles, booster: Booster) -> Roles:
    """The command line keeps the names of the columns that had these roles in training."""
    record = recorded(booster)
    names = {role: record.get(role) for role in ("target", "group", "event") if getattr(roles, role) is None}
    return replace(roles, **{role: name for role, name in names.items() if isinstance(name, str)})


def has_target(source: Any, roles: Roles, booster: Booster) -> bool:
    """Whether the data has the target that the model recorded."""
    if not isinstance(source, Frame) or roles.target is None:
        return False
    if source.names is None:
        return source.n_columns > booster.num_feature()
    return find_columns([roles.target], source.names)[0] is not None


def read_labelled(booster: Booster, source: Any, roles: Roles, path: str | None = None, **options: Any) -> Labelled:
    """`source` is an open frame, table or LibSVM file, and `path` where its side files would be."""
    for name in sorted(OTHER_RESULTS.intersection(by_main_name(options))):
        raise InputError(f"Only predictions can be judged. Leave {name} out.")
    task, reader = Task.of(booster), _Reader(source, recorded(booster).get("target_unit"))
    if isinstance(source, LibsvmFile):
        is_own = roles.target is None or isinstance(roles.target, str)
        roles = replace(roles, target=source.label if is_own else roles.target)
        roles = replace(roles, group=source.query) if roles.group is None else roles
    side = DataFile(reader.table)
    side = side if path is None else with_side_files(side, path)
    reader.require_target(roles.target, booster)
    label = _read_label(reader, roles.target, task)
    weight = side.weight if roles.weight is None else reader.numbers(roles.weight, "weight")
    if roles.weight is not None and weight is not None and (weight < 0).any():
        row = int(weight.argmin())
        raise InputError(f"{reader.origin}Weights are not negative, but {reader.place(row)} has {weight[row]:g}.")
    if weight is not None and weight.any():
        read_weight(weight, reader.n_rows)
    clusters = None if roles.group is None else reader.ids(roles.group, "group")
    if clusters is None and side.group is not None:
        clusters = read_group(side.group, reader.n_rows).searchsorted(np.arange(reader.n_rows), "right")
    if task.kind == RANKING and clusters is None:
        raise InputError("A ranking model is judged query by query. Name the column of query ids as the group.")
    if (task.kind == SURVIVAL) != (roles.event is not None):
        raise InputError("A survival model, and no other, needs the event column: 1 for an event, 0 if censored.")
    if roles.event is not None:
        label = np.column_stack([label, reader.numbers(roles.event, "event")])
        check_survival(label, reader.place, reader.origin)
    by = None if roles.by is None else reader.segments(roles.by)

    rows = np.flatnonzero(~np.isnan(label).any(axis=1))
    if len(rows) == 0:
        raise InputError(f"{reader.origin}The target is empty in every row. A model is judged on labelled rows.")
    if weight is not None and not weight[rows].any():
        raise InputError(f"{reader.origin}Every labelled row has the weight 0. Give some a positive weight.")
    if len(rows) < len(label):
        first = reader.place(int(np.isnan(label).any(axis=1).argmax()))
        log.warning(f"{reader.origin}Left out {count(len(label) - len(rows), 'row')} with no target, from {first}.")
    table, offsets = read_features(
        booster, reader.features(booster), options.pop("init_score", side.init_score), options
    )
    outcomes = observe(booster, table, label, weight, clusters, init_score=offsets, **options).take(rows)
    if is_training := recorded(booster).get("fingerprint") == fingerprint(outcomes.label):
        log.warning(f"{reader.origin}{FLATTERING}")
    segments = None if by is None else (_name_of(roles.by) or "segment", replace(by, values=by.values[rows]))
    return Labelled(booster, table, rows, outcomes, _name_of(roles.target), is_training, segments)


def read_features(booster: Booster, source: Any, init_score: Any, options: Mapping[str, Any]) -> tuple[Table, Any]:
    """The rows as the model reads them, and the offsets of their scores."""
    features = features_in(source, booster) if isinstance(source, Frame | LibsvmFile) else source
    params = prediction_params({}, without_offsets(options))
    table, offsets = prediction_input(features, booster._forest, params, False, BY_NAME, init_score)
    missing = booster.attributes.get(_MISSING_VALUE)
    return _with_gaps(table, missing, booster.schema) if isinstance(missing, float) else table, offsets


def _with_gaps(table: Table, missing: float, schema: Schema) -> Table:
    """With NaN where a number is `missing`, as XGBoost compares them."""
    if isinstance(table, SparseTable):
        values = np.where(table.values.astype(np.float32) == np.float32(missing), np.nan, table.values)
        return SparseTable(table.starts, table.features, values, table.n_features, np.nan)
    block, is_number = to_host(table.block(0, table.n_rows)), np.array([labels is None for labels in schema.labels])
    return ArrayTable(np.where(is_number & (block.astype(np.float32) == np.float32(missing)), np.nan, block))


def without_offsets(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that hold for any rows. A distribution's `offset` is, like `init_score`, one value for each."""
    return {name: value for name, value in options.items() if name not in ("init_score", "offset")}


def check_target_unit(target: Column, trained: Any, origin: str) -> None:
    if trained and (own := target.conventions.unit) not in (None, trained):
        raise InputError(f"{origin}The target was in {trained!r} in training, but here it is in {own!r}. Convert it.")


def check_survival(label: NDArray[Any], place: Callable[[int], str], origin: str) -> None:
    if (is_wrong := (label[:, 0] < 0) | ~np.isin(label[:, 1], (0, 1))).any():
        row = int(is_wrong.argmax())
        raise InputError(
            f"{origin}A time must not be negative, and an event is 1 or, if it had not happened yet, 0. "
            f"But {place(row)} has the time {label[row, 0]:g} and the event {label[row, 1]:g}."
        )


def _name_of(given: Any) -> str | None:
    name = given if isinstance(given, str) else getattr(given, "name", None)
    return name if isinstance(name, str) else None


def class_numbers(target: Column, classes: Sequence[Any]) -> NDArray[np.float64]:
    """NaN where the target is missing or none of these classes."""
    codes = LabelCodes(classes)
    if target.kind == CATEGORY:
        return target.lookup(map(codes.find, target.labels))
    values, indices = np.unique(target.values, return_inverse=True)
    return np.array([codes.find(value) for value in values.tolist()])[indices]


def _are_names(value: Any) -> bool:
    return isinstance(value, tuple | list) and 0 < len(value) <= 1000 and all(isinstance(x, str) for x in value)


def _read_label(reader: _Reader, target: Any, task: Task) -> NDArray[np.float64]:
    """[row, label], with NaN for a gap."""
    if target is None:
        raise InputError("The model does not record what it predicts. Name the target column: --target, or target=.")
    if task.n_labels == 1:
        parts = [target]
    elif isinstance(target, str) or _are_names(target):
        parts = target.split(",") if isinstance(target, str) else target
    else:
        parts = list(np.atleast_2d(np.asarray(target).T))
    if len(parts) != task.n_labels:
        raise InputError(f"The model predicts {task.n_labels} labels. Give as many target columns, not {len(parts)}.")
    if task.classes is None:
        return np.column_stack([reader.numbers(part, "target", allows_gaps=True) for part in parts])
    return np.column_stack([_read_classes(reader, part, task.classes) for part in parts])


def _read_classes(reader: _Reader, target: Any, classes: list[Any]) -> NDArray[np.float64]:
    column = reader.column(target, "target", CATEGORY)
    label = class_numbers(column, list(map(plain_label, classes)))
    if classes == [0, 1] and not (label == 0).any():  # Training takes -1 and 1 too.
        label = np.fmin(label, class_numbers(column, [-1]))
    is_gap = column.is_missing()
    if column.kind == CATEGORY:  # Read as labels, a file's numbers keep their "NA".
        is_gap |= column.lookup(str(label).lower() in MISSING_IN_TEXT for label in column.labels) == 1
    if (unseen := np.isnan(label) & ~is_gap).any():
        row = int(unseen.argmax())
        value = column.labels[column.values[row]] if column.kind == CATEGORY else column.values[row].item()
        listed = ", ".join(map(repr, classes[:12])) + (", ..." if len(classes) > 12 else "")
        raise InputError(
            f"{reader.origin}The target in {reader.place(row)} is {value!r}, a class that the model does not know "
            f"({count(int(unseen.sum()), 'row')} in all). It knows {listed}: relabel such rows or leave them out."
        )
    return label


class _Reader:
    """Finds the columns that have a role, and remembers which they are."""

    def __init__(self, source: Any, target_unit: Any) -> None:
        self._target_unit = target_unit
        self.table = source.table if isinstance(source, LibsvmFile) else source
        self._source, self.n_rows = source, self.table.n_rows
        self._frame = source if isinstance(source, Frame) else None
        self.place = self._frame.place if self._frame else "row {}".format
        self.origin = f"{self._frame.path}: " if self._frame and self._frame.path else ""
        self._not_features: set[int] = set()
        self._maybe_features: set[int] = set()

    def require_target(self, name: Any, booster: Booster) -> None:
        """Rows to predict for are an easy mistake here, and no feature's name is then a useful suggestion."""
        if isinstance(name, str) and self._frame and self._frame.names:
            if find_columns([name], self._frame.names)[0] is None and not name.isdecimal():
                if set(self._frame.names) <= set(booster.schema.column_names or booster.schema.feature_names):
                    raise InputError(
                        f"{self.origin}It has no column {name!r} for the target, only the features. "
                        "A model is judged on labelled rows; for these, use predict."
                    )

    def column(self, given: Any, role: str, kind: str | None, is_feature: bool = False) -> Column:
        if isinstance(given, str):
            if self._frame is None:
                raise InputError(f"The data has no named columns, so the {role} cannot be {given!r}. Pass its values.")
            position = find_column(self._frame, given, f"the {role}" if role != "by" else "the segments")
            (self._maybe_features if is_feature else self._not_features).add(position)
            return self._frame.column(position, kind)
        given = to_host(import_array(given)) if is_foreign_array(given) else given
        if getattr(given, "shape", ())[1:] == (1,):
            given = np.asarray(given)[:, 0]
        column = read_column(given, role)
        if len(column.values) != self.n_rows:
            raise InputError(f"The {role} has {len(column.values):,} values, but the data has {self.n_rows:,} rows.")
        return column

    def numbers(self, given: Any, role: str, allows_gaps: bool = False) -> NDArray[np.float64]:
        column = self.column(given, role, NUMBER)
        if column.kind != NUMBER:
            raise InputError(f"{self.origin}The {role} must hold numbers, but it is a {column.kind}.")
        if role == "target":
            check_target_unit(column, self._target_unit, self.origin)
        values = column.values.astype(np.float64)
        if (is_wrong := np.isinf(values) if allows_gaps else ~np.isfinite(values)).any():
            raise InputError(f"{self.origin}The {role} needs a finite number in {self.place(int(is_wrong.argmax()))}.")
        return values

    def segments(self, given: Any) -> Column:
        column = self.column(given, "by", None, is_feature=True)
        if column.kind == NUMBER and may_be_rounded(column):
            exact = as_labels(self.column(given, "by", CATEGORY, is_feature=True))
            return exact if len(exact.labels) <= MOST_LONG_IDS else column
        return column

    def ids(self, given: Any, role: str) -> NDArray[Any]:
        column = self.column(given, role, CATEGORY)
        if (is_missing := column.is_missing()).any():
            raise InputError(f"{self.origin}The {role} is empty in {self.place(int(is_missing.argmax()))}.")
        return column.values

    def features(self, booster: Booster) -> Any:
        """Where columns go by their order, those that are not features must go."""
        frame, schema = self._frame, booster.schema
        if frame is None or matches_by_name(frame.names, schema):
            return self._source
        for roles in (self._not_features, self._not_features | self._maybe_features):
            if frame.n_columns - len(roles) == schema.n_features:
                return frame.without(roles)
        return frame if frame.names is None and "left_out" in recorded(booster) else frame.without(self._not_features)
