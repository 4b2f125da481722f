"""The arguments of `Booster.predict`, turned into what a Predictor takes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from emberboost.api.dataset import Dataset
from emberboost.api.dataset_params import only
from emberboost.api.raw_data import is_path
from emberboost.data import Schema, Table, read_table
from emberboost.data.matching import fold_name
from emberboost.errors import InputError
from emberboost.params import MAIN_NAME, Params, lookup, overlay, resolve_params, table
from emberboost.params.resolve import apply_verbosity

PREDICTION_PARAMS = table.names_in(table.prediction, table.device, table.file) | {"verbosity"}
_INHERITED = frozenset({"gpu_device_id", "gpu_platform_id"})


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


def prediction_table(data: Any, schema: Schema, params: Params, has_header: bool, validate_features: bool) -> Table:
    if isinstance(data, Dataset):
        raise TypeError("Cannot use Dataset instance for prediction, please use raw data instead")
    if is_path(data):
        from emberboost.data.files import read_prediction_file

        return read_prediction_file(data, schema, params, has_header)
    if validate_features and hasattr(data, "columns"):
        _check_names([str(name) for name in getattr(data, "column_names", data.columns)], schema.feature_names)
    return read_table(data, schema, not params.predict_disable_shape_check)


def _check_names(names: list[str], expected: tuple[str, ...]) -> None:
    if len(names) != len(expected):
        raise InputError(f"Model was trained on {len(expected)} features, but got {len(names)} input features.")
    for position, (name, wanted) in enumerate(zip(names, expected, strict=True)):
        if fold_name(name) != fold_name(wanted):
            raise InputError(f"Expected '{wanted}' at position {position} but found '{name}'")
