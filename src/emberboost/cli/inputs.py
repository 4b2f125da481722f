"""Opening the files, and finding the columns, that a command names."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from emberboost import Booster
from emberboost.api.predicting import PREDICTION_PARAMS
from emberboost.base.errors import InputError
from emberboost.data import Table
from emberboost.data.files import Conventions, open_to_predict
from emberboost.data.files.libsvm import LibsvmFile
from emberboost.data.files.roles import find_column
from emberboost.data.frame import Frame
from emberboost.data.matching import WidthError, conform, find_columns
from emberboost.data.offsets import split_offsets
from emberboost.evaluation.columns import RoleColumns, features_in, usual_label
from emberboost.evaluation.labelled import ROLES, conventions_of, header_of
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


def file_options(arguments: Namespace) -> tuple[bool | None, Conventions]:
    return header_of(arguments.settings), conventions_of(arguments.decimal, arguments.dates)


def judging_options(arguments: Namespace) -> dict[str, Any]:
    """The arguments of `emberboost.evaluate` that a command was given."""
    options = {name: getattr(arguments, name) for name in (*ROLES, "threshold", "decimal", "dates")}
    return options | prediction_settings(arguments.settings)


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


def load_model_and_rows(arguments: Namespace) -> tuple[Booster, Frame | LibsvmFile, Table, NDArray[Any] | None]:
    """The model, the file, the file's rows as the model reads them, and the offsets of their raw scores."""
    booster, settings = load_model(arguments), arguments.settings
    schema, offsets = booster.schema, None
    source = open_to_predict(arguments.data, schema, *file_options(arguments))
    if arguments.offset:
        offsets = RoleColumns(source).numbers(arguments.offset, "offset")
    elif schema.offset is not None:
        offsets = split_offsets(source if isinstance(source, Frame) else source.table, schema.offset)[1]
    perhaps = [usual_label(source)]
    if label := setting(settings, "label_column"):
        perhaps = [[label.removeprefix("name:")]]
    elif isinstance(source, Frame) and 0 in find_listed(source, arguments.keep, "--keep"):
        perhaps.append([source.name(0)])
    features = features_in(source, booster, filter(None, [arguments.offset or schema.offset]), *perhaps)
    try:
        return booster, source, conform(features, schema, not setting(settings, "predict_disable_shape_check")), offsets
    except WidthError as error:
        if not isinstance(features, Frame) or features.n_columns != schema.n_features + 1:
            raise
        advice = "The model has no names to tell which column is no feature: add label_column=name:COLUMN."
        raise InputError(f"{arguments.data}: {error.mismatch} {advice}") from None
