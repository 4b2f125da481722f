"""Fitting one model."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from emberboost.api.booster import Booster
from emberboost.api.callbacks import Callback
from emberboost.api.dataset import Dataset
from emberboost.api.functions import Metrics, as_list
from emberboost.api.inspection import warn_about_id_columns
from emberboost.api.rounds import (
    close_callbacks,
    earlier_kinds,
    gather_callbacks,
    read_init_model,
    settle_rounds,
    warn_about_command_params,
)
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.boosting.checkpoints import Subject
from emberboost.boosting.evaluation import EvalResult
from emberboost.boosting.fit import Fit
from emberboost.boosting.stopping import EarlyStopping
from emberboost.params import lookup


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

    if kinds := earlier_kinds(callbacks):
        for dataset in train_set.get_ref_chain():
            dataset._earlier_kinds = kinds
    booster = Booster._continuing(params, train_set, read_init_model(init_model))
    measures_training = add_sets(booster, named_sets)
    return BoosterFit(booster, params, measures_training, feval, callbacks).run().finish(keep_training_booster)


def add_sets(booster: Booster, named_sets: list[tuple[str, Dataset]]) -> bool:
    """Give a Booster the sets to measure, and return whether its training set is among them."""
    for name, dataset in named_sets:
        if dataset is booster.train_set:
            booster.set_train_data_name(name)
        else:
            booster.add_valid(dataset, name)
    return len(named_sets) > len(booster.valid_sets)


class BoosterFit(Fit):
    """Takes a Booster that has its data through the rounds."""

    model: Booster

    def __init__(
        self,
        booster: Booster,
        params: dict[str, Any],
        measures_training: bool,
        feval: Metrics,
        callbacks: list[Callback],
    ) -> None:
        super().__init__(booster._training().trainer, params["num_iterations"], callbacks, params=params)
        self.model, self.feval = booster, as_list(feval)
        self.measured = {booster._train_data_name: 0} if measures_training else {}
        self.measured |= {name: index for index, name in enumerate(booster.name_valid_sets, 1)}
        booster.best_iteration = 0

    def update(self) -> None:
        self.model.update()
        self.trainers[0] = self.model._training().trainer  # A callback may have loaded another configuration.

    def measure(self) -> list[EvalResult]:
        training = self.model.eval_train(self.feval) if 0 in self.measured.values() else []
        return training + self.model.eval_valid(self.feval)

    def subject(self) -> Subject:
        session = self.model._training()
        objective = lookup(session.given, "objective")
        return Subject(
            session.trainer,
            lambda: session.params,
            lambda: [(data._bins.binned, data._targets) for data in session.datasets if data._bins and data._targets],
            self.model.reset_parameter,
            {"objective function": [objective] if callable(objective) else [], "feval": self.feval},
            list(self.measured),
        )

    def run(self) -> Self:
        try:
            return super().run()
        except KeyboardInterrupt:
            best = next((callback.best for callback in self.callbacks if isinstance(callback, EarlyStopping)), 0)
            self.model._best_when_interrupted = self.rounds_at(best)
            raise
        finally:
            close_callbacks(self.callbacks)

    def finish(self, keep_training_booster: bool = False) -> Booster:
        """Give the Booster its best iteration and scores."""
        booster = self.model
        booster.best_iteration = self.rounds_at(self.best) or self.best
        booster.best_score = defaultdict(OrderedDict)  # mlflow's list of safe types has this one, and not dict.
        for result in self.results:
            booster.best_score[result.dataset_name][result.metric_name] = result.metric_value
        if not keep_training_booster:
            forest, self.trainers = booster.free_dataset()._forest, []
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
    for name, dataset in named:
        if dict(named)[name] is not dataset:
            raise InputError(
                f"Two of valid_sets are named {name!r}, so their results would mix. Give each its own name."
            )
    return named
