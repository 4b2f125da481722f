"""The arguments that `train`, `cv` and `train_many` share."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from copy import copy
from functools import partial
from typing import Any

from emberboost.api.booster import Booster
from emberboost.api.callbacks import Callback, LogEvaluation
from emberboost.api.progress import Progress
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.boosting.checkpoints import Checkpoint
from emberboost.boosting.stopping import EarlyStopping, early_stopping
from emberboost.model import Forest, load_model
from emberboost.params import SPECS, by_main_name, lookup, setting, spellings, without
from emberboost.params.values import read_value

_SECONDS_BEFORE_PROGRESS = 2.0
_FOR_THE_COMMAND_LINE = {
    "config": "pass the parameters as a dict",
    "input_model": "pass init_model",
    "save_binary": "call Dataset.save_binary",
    "snapshot_freq": "pass a checkpoint callback",
}


def settle_rounds(params: Mapping[str, Any], num_boost_round: int) -> dict[str, Any]:
    """A copy of `params` with the number of rounds under its main name. A value in `params` beats the argument."""
    if not isinstance(params, Mapping):
        raise TypeError(f"params must be a dict, not {type(params).__name__}.")
    wanted = lookup(params, "num_iterations", num_boost_round)
    if not isinstance(wanted, str) and wanted <= 0:
        raise InputError(f"Number of boosting rounds must be greater than 0. Got {wanted}.")
    rounds = read_value(SPECS["num_iterations"], wanted)
    given = {key: params[key] for key in spellings("num_iterations") if params.get(key) is not None}
    if len(set(map(str, given.values()))) > 1:
        log.caution(
            f"params disagree on the number of rounds ({given}). "
            f"{log.library_name()} will perform up to {rounds} boosting rounds."
        )
    settled = without(params, "num_iterations", "objective", "early_stopping_round") | {"num_iterations": rounds}
    for name in ("objective", "early_stopping_round"):  # Callbacks and other libraries look for these main names.
        if (value := lookup(params, name)) is not None:
            settled[name] = value
    return settled


def warn_about_command_params(params: Mapping[str, Any], has_init_model: bool) -> None:
    given = by_main_name(params)
    for name, instead in _FOR_THE_COMMAND_LINE.items():
        if name in given and read_value(SPECS[name], given[name]) != SPECS[name].default:
            if name != "input_model" or not has_init_model:
                log.caution(f"{name} acts on the command line only. In Python, {instead}.")


def read_init_model(init_model: Any) -> Forest | None:
    if init_model is None:
        return None
    if isinstance(init_model, str | os.PathLike):
        return load_model(init_model)
    booster = getattr(init_model, "booster_", init_model)
    if isinstance(booster, Booster):
        return booster._forest.copy()
    if hasattr(booster, "model_to_string"):  # LightGBM's own.
        return Booster(model_str=booster.model_to_string(num_iteration=-1))._forest
    raise TypeError(f"init_model must be a Booster or a model file's path, not {type(init_model).__name__}.")


def gather_callbacks(
    callbacks: Iterable[Callback] | None, params: Mapping[str, Any], shows_progress: bool = True
) -> list[Callback]:
    """The user's callbacks and those that `params` ask for."""
    distinct = {id(callback): callback for callback in callbacks or ()}.values()
    # Fits that run at the same time may be given one list, but each has its own best round and its own bar.
    gathered = [copy(own) if isinstance(own, EarlyStopping | Progress) else own for own in distinct]

    value = partial(setting, params)
    patience = params.get("early_stopping_round", 0)
    if isinstance(patience, str) and patience.strip().lstrip("-").isdecimal():
        patience = int(patience)
    if patience:
        arguments = value("first_metric_only"), value("verbosity") > 0, value("early_stopping_min_delta")
        gathered.append(early_stopping(patience, *arguments))
    is_quiet = log.verbosity() < 1 if lookup(params, "verbosity") is None else value("verbosity") < 1
    if (
        shows_progress
        and not is_quiet
        and not any(isinstance(callback, Progress | LogEvaluation) for callback in gathered)
    ):
        gathered.append(Progress(_SECONDS_BEFORE_PROGRESS))
    return gathered


def earlier_kinds(callbacks: Iterable[Callback]) -> dict[str, str]:
    """How to read the columns, if the fit resumes one that an earlier release began."""
    return next((callback.column_kinds() for callback in callbacks if isinstance(callback, Checkpoint)), {})


def close_callbacks(callbacks: Iterable[Callback]) -> None:
    for callback in callbacks:
        if isinstance(callback, Progress | Checkpoint):
            callback.close()
