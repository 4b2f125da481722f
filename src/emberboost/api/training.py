"""Fitting one model."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from emberboost.api.booster import Booster
from emberboost.api.callbacks import Callback
from emberboost.api.dataset import Dataset
from emberboost.api.evaluation import EvalResult
from emberboost.api.functions import Metrics
from emberboost.api.inspection import warn_about_id_columns
from emberboost.api.rounds import Rounds, gather_callbacks, read_init_model, settle_rounds, warn_about_command_params
from emberboost.base import log


def train(
    params: Mapping[str, Any],
    train_set: Dataset,
    num_boost_round: int = 100,
    valid_sets: Dataset | Sequence[Dataset] | None = None,
    valid_names: str | Sequence[str] | None = None,
    feval: Metrics = None,
    init_model: Any = None,
    keep_training_booster: bool = False,
    callbacks: Iterable[Callback] | None = None,
) -> Booster:
    """Train a model.

    params: parameters under any alias. `objective` may be a function `(raw_scores, train_set) -> (grad, hess)`.
    valid_sets, valid_names: Datasets to measure after each round; `train_set` may be among them.
    feval: a function `(predictions, dataset) -> (name, value, higher_is_better)`, or a list of them.
    init_model: a Booster or a model file's path to add rounds to. It is not changed.
    keep_training_booster: keep the data on the device, so that the result can `update` and `eval`. Otherwise the
        rounds after the best iteration are dropped.
    """
    named_sets = name_sets(train_set, valid_sets, valid_names)
    params = settle_rounds(params, num_boost_round)
    warn_about_command_params(params, init_model is not None)
    callbacks = gather_callbacks(callbacks, params)

    booster = Booster._continuing(params, train_set, read_init_model(init_model))
    measures_training = False
    for name, dataset in named_sets:
        if dataset is train_set:
            measures_training = True
            booster.set_train_data_name(name)
        else:
            booster.add_valid(dataset, name)
    return run_rounds(booster, params, measures_training, feval, callbacks, keep_training_booster)


def run_rounds(
    booster: Booster,
    params: dict[str, Any],
    measures_training: bool,
    feval: Metrics,
    callbacks: list[Callback],
    keep_training_booster: bool,
) -> Booster:
    """Take a Booster that has its data through the rounds, and give it its best iteration and scores."""
    booster.best_iteration = 0
    sizes: list[int] = []

    def step() -> list[EvalResult]:
        booster.update()
        sizes.append(booster.current_iteration())
        return (booster.eval_train(feval) if measures_training else []) + booster.eval_valid(feval)

    first = booster.current_iteration()
    rounds = Rounds(booster, params, range(first, first + params["num_iterations"]), callbacks)
    best, results = rounds.run(step)
    booster.best_iteration = rounds.size_at(best, sizes) or best
    booster.best_score = defaultdict(OrderedDict)  # mlflow's list of safe types has this one, and not dict.
    for result in results:
        booster.best_score[result.dataset_name][result.metric_name] = result.metric_value

    if not keep_training_booster:
        forest = booster.free_dataset()._forest
        if booster.best_iteration > 0:
            del forest.trees[booster.best_iteration * forest.n_outputs :]
    if log.verbosity() >= 0:
        warn_about_id_columns(booster._forest)
    return booster


def name_sets(train_set: Dataset, valid_sets: Any, valid_names: Any) -> list[tuple[str, Dataset]]:
    if not isinstance(train_set, Dataset):
        raise TypeError(f"train() only accepts Dataset object, train_set has type '{type(train_set).__name__}'.")
    names = [valid_names] if isinstance(valid_names, str) else list(valid_names or ())
    named = []
    for i, dataset in enumerate([valid_sets] if isinstance(valid_sets, Dataset) else valid_sets or ()):
        if not isinstance(dataset, Dataset):
            raise TypeError(
                f"Every item in valid_sets must be a Dataset object. Item {i} has type '{type(dataset).__name__}'."
            )
        named.append((names[i] if i < len(names) else "training" if dataset is train_set else f"valid_{i}", dataset))
    return named
