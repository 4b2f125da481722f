"""Reads the labelled rows that a model is judged on."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.booster import Booster
from emberboost.api.predicting import BY_NAME, PREDICTION_PARAMS, prediction_input, prediction_params
from emberboost.api.survival import split_outcomes
from emberboost.base import log
from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError
from emberboost.data import Table, names_files
from emberboost.data.columns import Column
from emberboost.data.files import open_file
from emberboost.data.files.libsvm import LibsvmFile
from emberboost.data.files.roles import DataFile, with_side_files
from emberboost.data.frame import Frame
from emberboost.data.matching import find_columns
from emberboost.data.schema import Conventions, Schema
from emberboost.data.sources import open_source
from emberboost.data.table import ArrayTable, SparseTable
from emberboost.data.targets import read_group
from emberboost.evaluation.columns import RoleColumns, features_in, usual_label
from emberboost.evaluation.outcomes import RANKING, SURVIVAL, Outcomes, Task, observe
from emberboost.evaluation.record import fingerprint, recorded
from emberboost.params import MAIN_NAME, did_you_mean, lookup, setting

OTHER_RESULTS = {"predict_raw_score", "predict_leaf_index", "predict_contrib"}
FLATTERING = "These rows include those that the model was trained on, so its scores flatter it. Use other rows."
NO_FEATURES = ("target", "weight", "group", "event", "offset")
ROLES = (*NO_FEATURES, "by")
_IN_PLACE_OF = {"label_column": "target", "weight_column": "weight", "sample_weight": "weight", "group_column": "group"}
_MISSING_VALUE = "xgboost_missing"  # The attribute for an estimator's `missing`, which its Booster does not know.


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


def conventions_of(decimal: str | None, dates: str | None) -> Conventions:
    marks, orders = {None: None, "point": ".", "comma": ","}, {None: None, "day-first": True, "month-first": False}
    if decimal not in marks or dates not in orders:
        raise InputError("decimal must be 'point' or 'comma', and dates 'day-first' or 'month-first'.")
    return Conventions(marks[decimal], orders[dates])


def header_of(settings: Mapping[str, Any]) -> bool | None:
    return None if lookup(settings, "header") is None else bool(setting(settings, "header"))


def path_of(data: Any) -> str | None:
    return os.fsdecode(data) if isinstance(data, str | os.PathLike) else None


class Request:
    """The arguments of `evaluate` but for the data, and how they read it."""

    def __init__(self, model: Any, decimal: str | None = None, dates: str | None = None, **arguments: Any) -> None:
        self.booster, self._conventions = as_booster(model), conventions_of(decimal, dates)
        if (init_score := arguments.pop("init_score", None)) is not None:
            if arguments.get("offset") is not None:
                raise InputError("init_score is another name for offset. Pass one of them.")
            arguments["offset"] = init_score
        self.given = {role: value for role in ROLES if (value := arguments.pop(role, None)) is not None}
        _check_options(arguments)
        self.options = arguments  # Of `Booster.predict`.
        # The command line keeps the names of the columns that had these roles in training.
        known = {role: recorded(self.booster).get(role) for role in ("target", "group", "event")}
        self._roles = {role: name for role, name in known.items() if isinstance(name, str)} | self.given

    def _names(self, *roles: str) -> list[str]:
        given = (self._roles[role] for role in roles if role in self._roles)
        return [x for value in given for x in (value if _are_names(value) else [value]) if isinstance(x, str)]

    def open(self, data: Any) -> Any:
        """A frame, a table or a LibSVM file."""
        schema = self.booster.schema
        if not names_files(data, schema):
            return open_source(data)
        names = [*(schema.column_names or schema.feature_names), *self._names(*ROLES)]
        return open_file(data, header_of(self.options), names, self._conventions, schema)

    def has_target(self, source: Any) -> bool:
        """Whether the data has the target that the model recorded."""
        if isinstance(source, LibsvmFile):
            return source.label is not None
        if not isinstance(source, Frame) or not (names := self._names("target")):
            return False
        if source.names is None:
            return source.n_columns > self.booster.num_feature()
        return find_columns(names[:1], source.names)[0] is not None

    def features(self, source: Any) -> Table:
        """Of rows that may have the columns with a role, or not."""
        perhaps = self._names("target"), self._names(*NO_FEATURES), self._names(*ROLES)
        features = features_in(source, self.booster, (), *perhaps, usual_label(source))
        return read_features(self.booster, features, self.options)

    def labelled(self, source: Any, path: str | None) -> Labelled:
        """`path` is where the side files would be."""
        booster, roles, task, columns = self.booster, dict(self._roles), Task.of(self.booster), RoleColumns(source)
        side = DataFile(source.table if isinstance(source, LibsvmFile) else source)
        side = side if path is None else with_side_files(side, path)
        if isinstance(source, LibsvmFile):
            roles["target"] = source.label if isinstance(roles.get("target", ""), str) else roles["target"]
            roles.setdefault("group", source.query)
        elif task.kind == SURVIVAL and "event" not in self.given and _has_two_parts(roles.get("target")):
            roles["target"], roles["event"] = split_outcomes(roles["target"])
        target, weight, group, event, offset, by = map(({"weight": side.weight} | roles).get, ROLES)
        self._require_target(source, columns.origin)
        parts, unit = _target_parts(target, task), recorded(booster).get("target_unit")
        label = np.column_stack([columns.target(part, task.classes, unit) for part in parts])
        rows = columns.labelled_rows(label)
        if (task.kind == SURVIVAL) != (event is not None):
            raise InputError("A survival model, and no other, needs the event column: 1 for an event, 0 if censored.")
        label = label if event is None else columns.with_events(label[:, 0], event)
        weight = None if weight is None else columns.weights(weight)
        clusters = None if group is None else columns.ids(group, "group")
        if clusters is None and side.group is not None:
            clusters = read_group(side.group, columns.n_rows).searchsorted(np.arange(columns.n_rows), "right")
        if task.kind == RANKING and clusters is None:
            raise InputError("A ranking model is judged query by query. Name the column of query ids as the group.")
        offset = side.init_score if offset is None else offset
        offset = booster.schema.offset if offset is None else offset
        others = [*self._names(*NO_FEATURES), *(x for x in (*parts, offset) if isinstance(x, str))]
        stray = [] if self._names("target") else usual_label(source)  # The data may hold what came as values.
        features = features_in(source, booster, others, self._names("by"), stray)
        offset = columns.numbers(offset, "offset") if isinstance(offset, str) else offset
        table = read_features(booster, features, self.options)
        outcomes = observe(booster, table, label, weight, clusters, init_score=offset, **self.options).take(rows)
        if is_training := recorded(booster).get("fingerprint") == fingerprint(outcomes.label):
            log.warning(f"{columns.origin}{FLATTERING}")
        if by is not None:
            column = columns.segments(by)
            by = _name_of(by) or "segment", replace(column, values=column.values[rows])
        return Labelled(booster, table, rows, outcomes, _name_of(target), is_training, by)

    def _require_target(self, source: Any, origin: str) -> None:
        """Rows to predict for are an easy mistake here, and no feature's name is then a useful suggestion."""
        schema, name = self.booster.schema, self._roles.get("target")
        if isinstance(name, str) and not name.isdecimal() and isinstance(source, Frame) and source.names:
            if not self.has_target(source) and set(source.names) <= set(schema.column_names or schema.feature_names):
                raise InputError(
                    f"{origin}It has no column {name!r} for the target, only the features. "
                    "A model is judged on labelled rows; for these, use predict."
                )


def _check_options(options: Mapping[str, Any]) -> None:
    """One that was passed over, such as a misspelt weight, would leave figures that look right."""
    for key in options.keys() - {"num_iteration", "start_iteration"}:
        name = MAIN_NAME.get(key, key)
        if name in OTHER_RESULTS:
            raise InputError(f"Only predictions can be judged. Leave {name} out.")
        if role := _IN_PLACE_OF.get(name):
            raise InputError(f"{key}= has no effect on judging a model. Use --{role} COLUMN, or in Python {role}=.")
        if name not in PREDICTION_PARAMS or name == "ignore_column":
            raise InputError(f"{key}= has no effect on judging a model.{did_you_mean(key, ROLES) or ' Leave it out.'}")


def read_features(booster: Booster, source: Any, options: Mapping[str, Any]) -> Table:
    """The rows as the model reads them."""
    table, _ = prediction_input(source, booster._forest, prediction_params({}, options), False, BY_NAME, 0)
    missing = booster.attributes.get(_MISSING_VALUE)
    return _with_gaps(table, missing, booster.schema) if isinstance(missing, float) else table


def _with_gaps(table: Table, missing: float, schema: Schema) -> Table:
    """With NaN where a number is `missing`, as XGBoost compares them."""
    if isinstance(table, SparseTable):
        values = np.where(table.values.astype(np.float32) == np.float32(missing), np.nan, table.values)
        return SparseTable(table.starts, table.features, values, table.n_features, np.nan)
    block, is_number = to_host(table.block(0, table.n_rows)), np.array([labels is None for labels in schema.labels])
    return ArrayTable(np.where(is_number & (block.astype(np.float32) == np.float32(missing)), np.nan, block))


def _name_of(given: Any) -> str | None:
    name = given if isinstance(given, str) else getattr(given, "name", None)
    return name if isinstance(name, str) else None


def _are_names(value: Any) -> bool:
    return isinstance(value, tuple | list) and 0 < len(value) <= 1000 and all(isinstance(x, str) for x in value)


def _has_two_parts(target: Any) -> bool:
    return getattr(target, "shape", ())[1:] == (2,) or bool(getattr(getattr(target, "dtype", None), "names", None))


def _target_parts(target: Any, task: Task) -> list[Any]:
    """A name or the values for each of the model's labels."""
    if target is None:
        raise InputError("The model does not record what it predicts. Name the target column: --target, or target=.")
    if task.n_labels == 1:
        return [target]
    if isinstance(target, str) or _are_names(target):
        parts = target.split(",") if isinstance(target, str) else list(target)
    else:
        parts = list(np.atleast_2d(np.asarray(target).T))
    if len(parts) != task.n_labels:
        raise InputError(f"The model predicts {task.n_labels} labels. Give as many target columns, not {len(parts)}.")
    return parts
