"""Fitting many models on one table at once."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from emberboost.api.booster import Booster
from emberboost.api.callbacks import Callback, RecordEvaluation
from emberboost.api.dataset import Dataset
from emberboost.api.dataset_params import DATASET_PARAMS, only, resolve_for_binning
from emberboost.api.folds import given_folds, make_folds
from emberboost.api.functions import Metrics
from emberboost.api.progress import Progress
from emberboost.api.rounds import gather_callbacks, settle_rounds, warn_about_command_params
from emberboost.api.training import BoosterFit, name_sets
from emberboost.base.errors import InputError
from emberboost.boosting.checkpoints import Checkpoint
from emberboost.boosting.stopping import EarlyStopping
from emberboost.params import by_main_name, overlay, resolve_params, setting, without
from emberboost.runtime.threads import run_tasks, thread_count


def train_many(
    list_of_params: Iterable[Mapping[str, Any]],
    dataset: Dataset,
    num_boost_round: int = 100,
    valid_sets: Dataset | Sequence[Dataset] | None = None,
    valid_names: str | Sequence[str] | None = None,
    feval: Metrics = None,
    callbacks: Iterable[Callback] | Callable[[int], Iterable[Callback]] | None = None,
    folds: Any = None,
    seed: int = 0,
) -> list[Booster]:
    """Train a model for each dict of parameters, and return the Boosters in that order.

    Each is the very model that `train` gives for the same constructed Dataset, and stops early on its own.

    folds: a number of folds, pairs of row numbers (to train on, to measure on), or a scikit-learn splitter. Each dict
        then gives a Booster for each fold: number `i * n_folds + fold`. Its held-out rows are measured as "valid".
    seed: shuffles the rows into a number of folds, as in `cv`.
    callbacks: a list for all models, or a function from a Booster's number to that model's own list.
    The other arguments are `train`'s.
    """
    if isinstance(list_of_params, Mapping):
        raise TypeError("list_of_params must be a list of dicts, one for each model, not a dict.")
    named_sets = name_sets(dataset, valid_sets, valid_names)
    settings = [settle_rounds(params, num_boost_round) for params in list_of_params]
    if not settings:
        return []
    for params in settings:
        warn_about_command_params(params, has_init_model=False)
    names = _construct(dataset, settings)
    sets = [(dataset, named_sets)]
    if folds is not None:
        if hasattr(folds, "__index__"):
            objective = resolve_params(settings[0], names, warn=False).objective
            folds = make_folds(dataset, objective, folds, stratified=True, shuffle=True, seed=seed)
        parts = [(dataset.subset(kept), dataset.subset(held_out)) for kept, held_out in given_folds(folds, dataset)]
        if not parts:
            raise InputError("folds is empty. If it is a generator, an earlier call may have used it up.")
        sets = [
            (kept, [("valid", held_out), *((name, kept if data is dataset else data) for name, data in named_sets)])
            for kept, held_out in parts
        ]
    callbacks_of = callbacks if callable(callbacks) else _for_each_model(list(callbacks or ()))
    models = [(params, *own) for params in settings for own in sets]
    n_threads = thread_count(resolve_for_binning(settings[0], names).num_threads)
    boosters: dict[int, Booster] = {}
    lock, failed = threading.Lock(), threading.Event()

    def one_at_a_time(callback: Callback) -> Callback:
        if isinstance(callback, EarlyStopping | Checkpoint | RecordEvaluation | Progress):
            return callback

        def call(env: Any) -> None:
            with lock:
                callback(env)

        vars(call).update({k: getattr(callback, k) for k in ("order", "before_iteration") if hasattr(callback, k)})
        return call

    def leave_if_failed(env: Any) -> None:
        if failed.is_set():
            raise KeyboardInterrupt

    errors: list[BaseException] = []

    def fit(number: int) -> None:
        params, train_set, measured = models[number]
        if failed.is_set():
            return
        try:
            with lock:
                own = [*map(one_at_a_time, gather_callbacks(callbacks_of(number), params)), leave_if_failed]
                threads = {"num_threads": max(n_threads // len(models), 1)}
                booster = Booster._continuing(overlay(params, threads), train_set, None)
                for name, data in measured:
                    booster.set_train_data_name(name) if data is train_set else booster.add_valid(data, name)
            measures_training = any(data is train_set for _, data in measured)
            boosters[number] = BoosterFit(booster, dict(params), measures_training, feval, own).run().finish()
            booster.params = without(booster.params, "num_threads") | only(params, frozenset(threads))
            booster._forest.parameters["num_threads"] = str(setting(params, "num_threads"))
        except BaseException as error:  # noqa: BLE001 - raised below, once every thread has left
            errors.append(error)
            failed.set()

    on_cpu = dataset._built("the bins")[0].binned.backend.device_type == "cpu"
    try:
        run_tasks(n_threads if on_cpu else 1, len(models), fit)
    finally:
        failed.set()
    if errors:
        raise errors[0]
    return [boosters[number] for number in range(len(models))]


def _construct(dataset: Dataset, settings: list[dict[str, Any]]) -> tuple[str, ...]:
    """Bin the data once for all models, and return the features' names."""
    wishes = [by_main_name(only(params, DATASET_PARAMS)) for params in settings]
    agreed = {name: value for name, value in wishes[0].items() if all(own.get(name) == value for own in wishes)}
    bins, _ = dataset._build(without(settings[0], *DATASET_PARAMS) | agreed)
    for number, params in enumerate(settings):
        if name := dataset._outdated_by(params):
            raise InputError(
                f"The models of train_many share one Dataset's bins, but item {number} of list_of_params asks for "
                f"another {name}. Give {name} to the Dataset, or call train_many once for each of its values."
            )
    return bins.schema.feature_names


def _for_each_model(shared: list[Callback]) -> Callable[[int], list[Callback]]:
    if any(isinstance(callback, RecordEvaluation | Checkpoint) for callback in shared):
        raise InputError(
            "Each model needs a record_evaluation or checkpoint of its own. Pass a function from the model's number "
            "to its callbacks, such as callbacks=lambda i: [record_evaluation(histories[i])]."
        )
    return lambda number: [copy.copy(c) if isinstance(c, EarlyStopping | Progress) else c for c in shared]
