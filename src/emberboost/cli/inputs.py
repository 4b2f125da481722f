"""Opening the files, and finding the columns, that a command names."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from emberboost import Booster
from emberboost.api.predicting import PREDICTION_PARAMS
from emberboost.base.errors import InputError
from emberboost.data import Schema, Table
from emberboost.data.files import Conventions, open_file, open_to_predict
from emberboost.data.files.libsvm import LibsvmFile
from emberboost.data.files.roles import find_column
from emberboost.data.frame import Frame
from emberboost.data.matching import conform, find_columns
from emberboost.data.offsets import split_offsets
from emberboost.evaluation.record import features_in
from emberboost.params import SPECS, by_main_name, lookup, table
from emberboost.params.values import read_value


def setting(settings: Mapping[str, Any], name: str) -> Any:
    """One parameter's checked value, under whichever alias it was given."""
    given = lookup(settings, name)
    return SPECS[name].default if given in (None, "") else read_value(SPECS[name], given)


def prediction_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Under main names, as aliases like raw_score would collide with the arguments of `Booster.predict`."""
    return {name: value for name, value in by_main_name(settings).items() if name in PREDICTION_PARAMS}


def device_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name in table.names_in(table.device) if (value := lookup(settings, name)) is not None}


def open_data(
    path: str, arguments: Namespace, known_names: Collection[str], trained: Schema | None = None
) -> Frame | LibsvmFile:
    header, conventions = file_options(arguments)
    return open_file(path, header, known_names, conventions, trained)


def file_options(arguments: Namespace) -> tuple[bool | None, Conventions]:
    settings = arguments.settings
    header = None if lookup(settings, "header") is None else setting(settings, "header")
    mark = {"point": ".", "comma": ","}.get(arguments.decimal)
    day_first = None if arguments.dates is None else arguments.dates == "day-first"
    return header, Conventions(mark, day_first)


def find_listed(frame: Frame, lists: Iterable[str], option: str) -> list[int]:
    """Each entry is a list like "a,b", or one name that holds a comma."""
    names = []
    for entry in lists:
        is_one = find_columns([entry], frame.names or ())[0] is not None
        names += [entry] if is_one else [name.strip() for name in entry.split(",") if name.strip()]
    return [find_column(frame, name, option) for name in names]


def load_model(arguments: Namespace) -> Booster:
    for name in sorted(by_main_name(arguments.settings, warn=True).keys() - PREDICTION_PARAMS):
        hint = "Use num_iteration_predict=N for the first N rounds." if name == "num_iterations" else "Leave it out."
        raise InputError(f"{name}= has no effect on `emberboost {arguments.command}`. {hint}")
    return Booster(model_file=arguments.model)


def load_model_and_rows(arguments: Namespace) -> tuple[Booster, Frame | LibsvmFile, Table]:
    """The model, the file, and the file's rows as the model reads them."""
    booster = load_model(arguments)
    schema = booster.schema
    source = open_to_predict(arguments.data, schema, *file_options(arguments))
    features = features_in(source, booster, setting(arguments.settings, "label_column"))
    return booster, source, conform(features, schema, not setting(arguments.settings, "predict_disable_shape_check"))


def offsets_in(source: Frame | LibsvmFile, schema: Schema) -> NDArray[Any] | None:
    """The column that the model adds to its raw scores, if it has one."""
    if schema.offset is None:
        return None
    return split_offsets(source if isinstance(source, Frame) else source.table, schema.offset)[1]
