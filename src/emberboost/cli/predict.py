"""emberboost predict"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import numpy as np

from emberboost import Booster
from emberboost.api.distributions import mean
from emberboost.api.survival import risk, survival_function
from emberboost.base.errors import InputError
from emberboost.cli.inputs import load_model_and_rows, prediction_settings, setting
from emberboost.cli.outputs import check_outputs
from emberboost.cli.results import (
    Offsets,
    in_chunks,
    kept_columns,
    label_array,
    output_names,
    predict_columns,
    shap_columns,
)
from emberboost.cli.writing import Columns, table_suffix, write_table
from emberboost.evaluation.labelled import OTHER_RESULTS
from emberboost.evaluation.outcomes import Task, predict_interval
from emberboost.params import without


def run(arguments: Namespace) -> None:
    check_outputs(arguments, [arguments.output], [arguments.model, arguments.data])
    table_suffix(arguments.output)
    booster, source, table, offsets = load_model_and_rows(arguments)
    _check_options(arguments, booster)
    settings, kept = arguments.settings, kept_columns(source, arguments.keep)
    width = outputs_per_row(booster, settings)
    chunks = in_chunks(table, width, kept, offsets, lambda rows, own: _columns(booster, rows, own, arguments))
    write_table(chunks, arguments.output)


def outputs_per_row(booster: Booster, settings: Mapping[str, Any]) -> int:
    if setting(settings, "predict_leaf_index"):
        return booster.num_trees()
    return booster.num_model_per_iteration() * (
        booster.num_feature() + 1 if setting(settings, "predict_contrib") else 1
    )


def _check_options(arguments: Namespace, booster: Booster) -> None:
    given = [f"--{option}" for option in ("threshold", "interval", "times") if getattr(arguments, option) is not None]
    for name in sorted(OTHER_RESULTS):
        if given and setting(arguments.settings, name):
            raise InputError(f"{given[0]} applies to predictions, not to what {name} gives. Leave one of them out.")
    for other in given[1:]:
        raise InputError(f"No model takes both {given[0]} and {other}. Leave one of them out.")
    if arguments.threshold is None:
        return
    if len(booster._forest.classes or ()) != 2 or Task.of(booster).objective == "multi:softmax":
        raise InputError("--threshold applies to a model that predicts the probabilities of two classes. Leave it out.")


def _as_its_estimator(booster: Booster, rows: Any, offsets: Offsets, options: Mapping[str, Any]) -> Any:
    """A distribution's mean or a survival model's risk. None where the prediction is the Booster's own."""
    if any(setting(options, name) for name in OTHER_RESULTS):
        return None
    options = without(options, *OTHER_RESULTS)
    if "distribution" in booster.attributes:
        return mean(booster, rows, init_score=offsets, **options)
    return risk(booster, rows, init_score=offsets, **options) if "survival" in booster.attributes else None


def _columns(booster: Booster, rows: Any, offsets: Offsets, arguments: Namespace) -> Columns:
    settings = arguments.settings
    if setting(settings, "predict_contrib"):
        return shap_columns(booster, rows, settings, offsets)
    options = prediction_settings(settings)
    if (own := _as_its_estimator(booster, rows, offsets, options)) is not None:
        values = own[:, None]
    else:
        values = predict_columns(booster, rows, settings, offsets)
    classes = booster._forest.classes
    if setting(settings, "predict_leaf_index"):
        return [(f"tree_{i}", leaves) for i, leaves in enumerate(values.T)]
    if setting(settings, "predict_raw_score"):
        return list(zip(output_names(booster, "raw_score"), values.T, strict=True))
    if arguments.interval is not None:
        low, high = predict_interval(booster, rows, arguments.interval, init_score=offsets, **options).T
        return [("prediction", values[:, 0]), ("low", low), ("high", high)]
    if arguments.times is not None:
        curves = survival_function(booster, rows, arguments.times, init_score=offsets, **options).T
        return [
            ("prediction", values[:, 0]),
            *zip(map("survival_{:.15g}".format, arguments.times), curves, strict=True),
        ]
    if classes is None:
        names = ["prediction"] if values.shape[1] == 1 else output_names(booster, "prediction")
        return list(zip(names, values.T, strict=True))
    if values.shape[1] < booster.num_model_per_iteration():  # multi:softmax gives the class itself.
        return [("prediction", label_array(classes).take(values[:, 0].astype(np.int64)))]
    if values.shape[1] == 1:
        values = np.hstack([1 - values, values])
    probabilities = [(f"probability_{name}", column) for name, column in zip(classes, values.T, strict=True)]
    chosen = values.argmax(axis=1) if arguments.threshold is None else (values[:, 1] > arguments.threshold).astype(int)
    return [("prediction", label_array(classes).take(chosen)), *probabilities]
