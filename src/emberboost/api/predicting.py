"""The arguments of `Booster.predict`, turned into what a Predictor takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.dataset import Dataset
from emberboost.api.dataset_params import only
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.data import Schema, Table, names_files, read_table
from emberboost.data.frame import Frame, is_stored_index
from emberboost.data.matching import AbsentColumnError, find_columns, fold_name
from emberboost.data.offsets import read_offsets, split_offsets
from emberboost.data.sources import is_stream, open_source
from emberboost.model import Forest
from emberboost.params import MAIN_NAME, Params, lookup, overlay, resolve_params, table
from emberboost.params.resolve import apply_verbosity

PREDICTION_PARAMS = table.names_in(table.prediction, table.device, table.file) | {"verbosity"}
_INHERITED = frozenset({"gpu_device_id", "gpu_platform_id"})


class Matching(IntEnum):
    BY_NAME = 0


# The default of `validate_features`. It equals LightGBM's, False, but is not a request to overlook a column's name.
BY_NAME: Any = Matching.BY_NAME


def default_device(fit_params: Mapping[str, Any]) -> dict[str, Any]:
    """A model that was kept off the GPU predicts off it too. Any other chooses by batch, wherever it is loaded."""
    wanted = str(lookup(fit_params, "device_type")).strip().lower()
    return {"device_type": "cpu"} if wanted == "cpu" else only(fit_params, _INHERITED)


def suits_one_row(kwargs: Mapping[str, Any]) -> bool:
    """Whether these leave a single row to the calling thread, where it goes anyway."""
    for key, value in kwargs.items():
        name = MAIN_NAME.get(key)
        if not ((name == "num_threads" and type(value) is int) or (name == "device_type" and value == "cpu")):
            return False
    return True


def prediction_params(defaults: Mapping[str, Any], kwargs: Mapping[str, Any]) -> Params:
    if kwargs:
        apply_verbosity(kwargs)
        kept = {key: value for key, value in kwargs.items() if key not in MAIN_NAME} | only(kwargs, PREDICTION_PARAMS)
        defaults = overlay(defaults, kept)
    try:
        return _resolve(tuple(defaults.items()))
    except TypeError:  # A value that cannot be hashed.
        return resolve_params(defaults)


@lru_cache(maxsize=64)
def _resolve(items: tuple[tuple[str, Any], ...]) -> Params:
    return resolve_params(dict(items))


def holds_codes(data: Any) -> bool:
    """A Table was read already, and its codes for unseen labels are those of the model's own schema."""
    return (type(data) is np.ndarray and data.dtype.kind == "f") or hasattr(type(data), "block")


def prediction_input(
    data: Any,
    forest: Forest,
    params: Params,
    has_header: bool,
    validate_features: bool,
    init_score: Any,
    schema: Schema | None = None,
) -> tuple[Table, NDArray[np.float64] | None]:
    """The rows, and the offsets[row, output] of their raw scores."""
    schema = schema or (forest.schema if holds_codes(data) else forest.input_schema)
    init_score = schema.offset if init_score is None else init_score
    if isinstance(init_score, str) and not isinstance(data, Dataset):
        if names_files(data, schema):
            from emberboost.data.files import open_to_predict

            source = open_to_predict(data, replace(schema, offset=init_score), has_header or params.header or None)
            data = source if isinstance(source, Frame) else source.table
        data, init_score = split_offsets(data, init_score)
    rows = prediction_table(data, schema, params, has_header, validate_features)
    if init_score is not None and isinstance(forest.attributes.get("distribution"), dict):  # It moves the centre alone.
        return rows, read_offsets(init_score, rows.n_rows, 1) * np.eye(1, forest.n_outputs)
    return rows, None if init_score is None else read_offsets(init_score, rows.n_rows, forest.n_outputs)


def prediction_table(data: Any, schema: Schema, params: Params, has_header: bool, validate_features: bool) -> Table:
    if isinstance(data, Dataset):
        raise TypeError("Cannot use Dataset instance for prediction, please use raw data instead")
    if names_files(data, schema):
        from emberboost.data.files import read_prediction_file

        return read_prediction_file(data, schema, params, has_header)
    if validate_features and is_stream(data):
        data = open_source(data)
    if validate_features and isinstance(data, Frame) and data.names is not None:
        _check_names(list(data.names), schema.feature_names)
    elif validate_features and hasattr(data, "columns"):
        _check_names([str(name) for name in getattr(data, "column_names", data.columns)], schema.feature_names)
    try:
        return read_table(data, schema, not params.predict_disable_shape_check)
    except AbsentColumnError:
        if validate_features is not False or not hasattr(data, "columns") or (frame := _renamed(data, schema)) is None:
            raise
    return read_table(frame, schema)


def _renamed(data: Any, schema: Schema) -> Frame | None:
    """The frame to take by position, if it differs from the training columns by new names alone."""
    frame, wanted = open_source(data), schema.column_names or schema.feature_names
    if not isinstance(frame, Frame) or frame.names is None or frame.n_columns != len(wanted):
        return None
    positions = find_columns(wanted, frame.names)
    if any(found not in (None, place) for place, found in enumerate(positions)):
        return None
    first = positions.index(None)
    log.warning(f"With validate_features=False, column {frame.names[first]!r} takes the place of {wanted[first]!r}.")
    return replace(frame, names=None)


def _check_names(names: list[str], expected: tuple[str, ...]) -> None:
    names = [name for name in names if name in expected or not is_stored_index(name)]
    if len(names) != len(expected):
        raise InputError(f"Model was trained on {len(expected)} features, but got {len(names)} input features.")
    for position, (name, wanted) in enumerate(zip(names, expected, strict=True)):
        if fold_name(name) != fold_name(wanted) and name.replace(" ", "_") != wanted:
            raise InputError(f"Expected '{wanted}' at position {position} but found '{name}'")
