"""Fitting one model, or one for each fold."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from emberboost.api.folds import given_folds, make_folds
from emberboost.base.errors import InputError
from emberboost.xgboost.arguments import or_by_position
from emberboost.xgboost.booster import OF_EARLY_STOPPING, Booster, Evals, Result
from emberboost.xgboost.callback import CallbackContainer, EarlyStopping, EvalsLog, EvaluationMonitor, TrainingCallback
from emberboost.xgboost.matrix import DMatrix, QuantileDMatrix
from emberboost.xgboost.parameters import as_pairs


@or_by_position
def train(
    params: Any,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    *,
    evals: Evals | None = None,
    obj: Any = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: EvalsLog | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Any = None,
    callbacks: Iterable[TrainingCallback] | None = None,
    custom_metric: Any = None,
) -> Booster:
    """Train a model. It keeps every round, also after early stopping: see its `best_iteration`.

    evals: (data, name) pairs to measure after each round. Early stopping watches the last metric of the last.
    obj: a function `(raw_scores, dtrain) -> (gradients, hessians)`.
    custom_metric: a function `(predictions, data) -> (name, value)`. With `obj` it gets raw scores.
    xgb_model: a Booster, a path or a model's bytes to add rounds to. It is not changed.
    """
    evals = list(evals or ())
    for data, _ in evals:
        if isinstance(data, QuantileDMatrix) and data is not dtrain and data.ref is None:
            raise InputError("The training data should be used as a reference for a QuantileDMatrix: pass ref=dtrain.")
    booster = Booster(params, [dtrain, *(data for data, _ in evals)], xgb_model)
    gathered = gather_callbacks(callbacks, evals and verbose_eval, early_stopping_rounds, maximize)
    container = CallbackContainer(gathered, custom_metric, output_margin=obj is not None)
    booster._planned_rounds = num_boost_round
    booster = run_rounds(booster, num_boost_round, container, dtrain, evals, obj)
    if evals_result is not None:
        evals_result.update(container.history)
    return booster.reset()


def gather_callbacks(
    given: Iterable[TrainingCallback] | None, verbose_eval: Any, patience: int | None, maximize: Any, stdv: bool = False
) -> list[TrainingCallback]:
    callbacks = list(given or ())
    if verbose_eval:
        callbacks.append(EvaluationMonitor(period=int(verbose_eval), show_stdv=stdv))
    return [*callbacks, EarlyStopping(rounds=patience, maximize=maximize)] if patience else callbacks


def run_rounds(model: Any, n_rounds: int, container: CallbackContainer, dtrain: Any, evals: Any, obj: Any) -> Any:
    if n_rounds > 0:  # An earlier fit's best round would hide the new ones from the estimators.
        model.set_attr(**dict.fromkeys(OF_EARLY_STOPPING))
    model, is_watched = container.before_training(model), container.callbacks or evals or container.is_cv
    for iteration in range(n_rounds):
        if is_watched and container.before_iteration(model, iteration, dtrain, evals):
            break
        model.update(dtrain, iteration, obj)
        if is_watched and container.after_iteration(model, iteration, dtrain, evals):
            break
    return container.after_training(model)


@dataclass
class CVPack:
    dtrain: DMatrix
    dtest: DMatrix
    bst: Booster


class Folds:
    """What callbacks get as the model in cross-validation."""

    def __init__(self, cvfolds: list[CVPack]) -> None:
        self.cvfolds = cvfolds

    def __getattr__(self, name: str) -> Any:
        if name not in ("attr", "attributes", "num_boosted_rounds", *OF_EARLY_STOPPING):
            raise AttributeError(f"The folds have no common {name}. Each of cvfolds has a Booster as its bst.")
        return getattr(self.cvfolds[0].bst, name)

    def update(self, dtrain: None, iteration: int, fobj: Any) -> None:
        for fold in self.cvfolds:
            fold.bst.update(fold.dtrain, iteration, fobj)

    def set_attr(self, **kwargs: Any) -> None:
        for fold in self.cvfolds:
            fold.bst.set_attr(**kwargs)

    def set_param(self, params: Any, value: Any = None) -> None:
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)

    def _evaluate(self, evals: Any, feval: Any, output_margin: bool) -> list[Result]:
        by_fold = [
            fold.bst._evaluate([(fold.dtrain, "train"), (fold.dtest, "test")], feval, output_margin)
            for fold in self.cvfolds
        ]
        values = np.array([[value for *_, value in results] for results in by_fold])
        spreads = zip(by_fold[0], values.mean(axis=0).tolist(), values.std(axis=0).tolist(), strict=True)
        return [(data, metric, (mean, deviation)) for (data, metric, _), mean, deviation in spreads]


@or_by_position
def cv(
    params: Any,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    *,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: str | Iterable[str] = (),
    obj: Any = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Callable[..., Any] | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Iterable[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: Any = None,
) -> Any:
    """Return each metric's mean and standard deviation over the folds, for each round up to the best.

    folds: a scikit-learn splitter, or pairs of row numbers to train and to test on. Queries stay whole.
    metrics: these replace `eval_metric`.
    fpreproc: a function `(dtrain, dtest, params)` that returns the three for a fold.
    """
    pairs = as_pairs(params)
    if metrics:
        pairs = [*((name, value) for name, value in pairs if name != "eval_metric"), ("eval_metric", metrics)]
    whole: Any = SimpleNamespace(num_data=dtrain.num_row, get_label=dtrain.get_label)
    whole.get_group = lambda: dtrain._fields.get("group")
    if folds is None:
        folds = make_folds(whole, "multiclass", nfold, stratified, shuffle, seed)
    packs = []
    for rows in given_folds(folds, whole):
        parts, own = [_with_queries(dtrain, part) for part in rows], pairs
        if fpreproc is not None:
            listed = Booster(pairs)._given.get("eval_metric")
            *parts, own = fpreproc(*parts, dict(pairs) | ({"eval_metric": list(listed)} if listed else {}))
        packs.append(CVPack(parts[0], parts[1], Booster(own, parts)))
    gathered = gather_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize, show_stdv)
    container = CallbackContainer(gathered, custom_metric, output_margin=obj is not None, is_cv=True)
    run_rounds(model := Folds(packs), num_boost_round, container, None, None, obj)

    n_kept = None
    if any(isinstance(own, EarlyStopping) and own.current_rounds >= own.rounds for own in gathered):
        n_kept = model.best_iteration + 1
    table = {
        f"{data}-{metric}-{part}": [pair[index] for pair in curve[:n_kept]]
        for data, curves in container.history.items()
        for metric, curve in curves.items()
        for index, part in enumerate(("mean", "std"))
    }
    if as_pandas:
        with suppress(ImportError):
            import pandas

            return pandas.DataFrame(table)
    return table


def _with_queries(data: DMatrix, rows: Any) -> DMatrix:
    if "group" not in data._fields:
        return data.slice(rows)
    rows = np.sort(rows)
    part = data.slice(rows, allow_groups=True)
    queries, sizes = np.unique(data.get_uint_info("group_ptr").searchsorted(rows, "right") - 1, return_counts=True)
    part.set_info(group=sizes, weight=data.get_weight()[queries] if data._has_query_weights() else None)
    return part
