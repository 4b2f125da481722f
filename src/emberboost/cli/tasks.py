"""LightGBM's own form of the command: emberboost config=train.conf name=value ..."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import pyarrow as pa

import emberboost as lgb
from emberboost import Booster, Dataset
from emberboost.api.predicting import prediction_input
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.base.files import atomic_write, checked_suffix
from emberboost.cli.fitting import fit_and_save, progress_callbacks
from emberboost.cli.inputs import setting
from emberboost.cli.outputs import check_outputs, check_training_outputs
from emberboost.cli.predict import outputs_per_row
from emberboost.cli.results import chunks_of, predict_columns
from emberboost.cli.writing import write_lines
from emberboost.data.files import read_data_file
from emberboost.params import Params, by_main_name, resolve_params, without

# LightGBM's example files set these, and it reads them only when it trains on several machines.
_OF_A_CLUSTER = ("machines", "machine_list_filename", "local_listen_port", "time_out")


def run(arguments: Namespace) -> None:
    settings = arguments.settings
    if setting(settings, "num_machines") == 1:
        settings = without(settings, *_OF_A_CLUSTER)
    if setting(settings, "task") == "convert_model":
        raise InputError("task=convert_model is not supported. LightGBM and treelite can turn the model into code.")
    params = resolve_params(settings, warn=setting(settings, "task") != "train")  # A fit gives its own warnings.
    if not params.data:
        raise InputError("No data was given. Add data=FILE, or see `emberboost --help` for the other commands.")
    if params.task in ("predict", "refit") and not params.input_model:
        raise InputError(f"task={params.task} needs a model. Add input_model=FILE.")
    _check_outputs(arguments, params)
    {"train": _train, "predict": _predict, "refit": _refit, "save_binary": _save_binary}[params.task](settings, params)


def _check_outputs(arguments: Namespace, params: Params) -> None:
    data = list(dict.fromkeys((params.data, *params.valid)))
    binaries = [f"{path}.bin" for path in data]
    if params.task == "predict":
        check_outputs(arguments, [params.output_result], [params.data])
    elif params.task == "save_binary":
        check_outputs(arguments, binaries, data)
    else:
        check_training_outputs(arguments, params.output_model, data, binaries if params.save_binary else ())


def _datasets(settings: dict[str, Any], params: Params, save: bool) -> tuple[Dataset, dict[str, Dataset]]:
    train_set = Dataset(params.data, params=settings, free_raw_data=False)
    others = {
        f"valid_{i}": train_set.create_valid(path, params=settings) for i, path in enumerate(params.valid, start=1)
    }
    if save:
        for path, dataset in zip((params.data, *params.valid), (train_set, *others.values()), strict=True):
            dataset.save_binary(f"{path}.bin")
            log.info(f"Saved the binned rows to {path}.bin.")
    return train_set, others


def _save_binary(settings: dict[str, Any], params: Params) -> None:
    _datasets(settings, params, save=True)


def _train(settings: dict[str, Any], params: Params) -> None:
    train_set, measured = _datasets(settings, params, params.save_binary)
    if params.is_provide_training_metric:
        measured = {"training": train_set} | measured
    callbacks = [lgb.log_evaluation(params.metric_freq)] if measured and params.verbosity > 0 else None
    fit_and_save(settings, train_set, measured, params.output_model, callbacks or progress_callbacks(settings))


def _predict(settings: dict[str, Any], params: Params) -> None:
    """Writes as LightGBM does: no header, and tabs between a row's values, or commas in a CSV file."""
    suffix = checked_suffix(params.output_result, "the predictions", (".txt", ".tsv", ".csv"))
    booster = Booster(model_file=params.input_model)
    table, offsets = prediction_input(params.data, booster._forest, params, False, False, None)
    with atomic_write(params.output_result, "the predictions") as file:
        for _, rows, own_offsets in chunks_of(table, outputs_per_row(booster, settings), offsets):
            values = predict_columns(booster, rows, settings, own_offsets)
            write_lines(
                [pa.array(column).cast(pa.string()) for column in values.T], "," if suffix == ".csv" else "\t", file
            )
    log.info(f"Saved the predictions to {params.output_result}.")


def _refit(settings: dict[str, Any], params: Params) -> None:
    booster = Booster(model_file=params.input_model)
    file = read_data_file(params.data, params, booster.schema)
    changes = without(by_main_name(settings), "task", "data", "valid", "refit_decay_rate", "categorical_feature")
    fields = {"weight": file.weight, "group": file.group, "init_score": file.init_score}
    booster.refit(file.data, file.label, params.refit_decay_rate, **fields, **changes).save_model(params.output_model)
    log.info(f"Saved the refitted model to {params.output_model}.")
