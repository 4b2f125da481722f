"""Cross-validation: the data is binned once, and the folds train in step."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from emberboost.api.booster import Booster
from emberboost.api.callbacks import Callback, record_evaluation
from emberboost.api.dataset import Dataset
from emberboost.api.folds import given_folds, make_folds
from emberboost.api.functions import Metrics, as_list
from emberboost.api.pickling import Stored
from emberboost.api.rounds import (
    close_callbacks,
    gather_callbacks,
    read_init_model,
    settle_rounds,
    warn_about_command_params,
)
from emberboost.api.session import Session
from emberboost.base.errors import InputError
from emberboost.base.files import FilePath, checked_suffix, write_text_file
from emberboost.boosting.evaluation import EvalResult
from emberboost.boosting.fit import Fit
from emberboost.params import overlay, resolve_params

if TYPE_CHECKING:
    from emberboost.boosting.together import Together


class CVBooster(Stored):
    """The Boosters of all folds. Calling a Booster's method on it returns a list with each one's result."""

    def __init__(self, model_file: FilePath | None = None) -> None:
        self.boosters: list[Booster] = []
        self.best_iteration = -1
        if model_file is not None:
            with open(model_file, "rb") as file:
                self.model_from_string(file.read())

    def __getattr__(self, name: str) -> Callable[..., list[Any]]:
        if name.startswith("_") or name == "boosters":
            raise AttributeError(name)
        return lambda *args, **kwargs: [getattr(booster, name)(*args, **kwargs) for booster in self.boosters]

    def __getstate__(self) -> dict[str, Any]:
        return self._stamp(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(self._unstamp(state))

    def model_from_string(self, model_str: str | bytes) -> Self:
        try:
            content = json.loads(model_str)
            texts, best_iteration = [str(text) for text in content["boosters"]], int(content["best_iteration"])
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            raise InputError("The text is not the JSON that CVBooster.model_to_string() returns.") from None
        self.boosters, self.best_iteration = [Booster(model_str=text) for text in texts], best_iteration
        return self

    def model_to_string(
        self, num_iteration: int | None = None, start_iteration: int = 0, importance_type: str = "split"
    ) -> str:
        texts = [booster.model_to_string(num_iteration, start_iteration, importance_type) for booster in self.boosters]
        return json.dumps({"boosters": texts, "best_iteration": self.best_iteration})

    def save_model(
        self,
        filename: FilePath,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> Self:
        checked_suffix(filename, "the models of a cross-validation", (".json", ".txt"))
        write_text_file(filename, self.model_to_string(num_iteration, start_iteration, importance_type), "the models")
        return self


def cv(
    params: Mapping[str, Any],
    train_set: Dataset,
    num_boost_round: int = 100,
    folds: Any = None,
    nfold: int = 5,
    stratified: bool = True,
    shuffle: bool = True,
    metrics: Any = None,
    feval: Metrics = None,
    init_model: Any = None,
    fpreproc: Callable[[Dataset, Dataset, dict[str, Any]], tuple[Dataset, Dataset, dict[str, Any]]] | None = None,
    seed: int = 0,
    callbacks: Iterable[Callback] | None = None,
    eval_train_metric: bool = False,
    return_cvbooster: bool = False,
) -> dict[str, Any]:
    """Cross-validate, and return each metric's curve under keys such as "valid l2-mean" and "valid l2-stdv".

    folds: pairs of row numbers (to train on, to measure on), or a scikit-learn splitter. Otherwise `nfold` folds are
        made, with whole queries if there are any, and `stratified` if the label holds classes.
    metrics: replaces the metric in `params`.
    fpreproc: `(train_set, valid_set, params) -> (train_set, valid_set, params)`, called for each fold.
    return_cvbooster: add the CVBooster under "cvbooster".
    The other arguments are `train`'s.
    """
    from emberboost.boosting.together import Together

    if not isinstance(train_set, Dataset):
        raise TypeError(f"cv() only accepts Dataset object, train_set has type '{type(train_set).__name__}'.")
    params = settle_rounds(params, num_boost_round)
    warn_about_command_params(params, init_model is not None)
    if metrics is not None:
        params = overlay(params, {"metric": metrics})
    history: dict[str, dict[str, list[float]]] = {}
    callbacks = [record_evaluation(history), *gather_callbacks(callbacks, params)]
    init_forest = read_init_model(init_model)

    bins, _ = train_set._build(params)
    resolved = resolve_params(params, bins.schema.feature_names, warn=False)
    if folds is None:
        folds = make_folds(train_set, resolved.objective, nfold, stratified, shuffle, seed)
    folds = given_folds(folds, train_set)
    models, together = CVBooster(), Together([resolved] * len(folds), bins.binned, eval_train_metric)
    for train_rows, valid_rows in folds:
        fold = train_set.subset(np.sort(train_rows)), train_set.subset(np.sort(valid_rows)), dict(params)
        fold_train, fold_valid, fold_params = fold if fpreproc is None else fpreproc(*fold)
        booster = Booster._continuing(fold_params, fold_train, init_forest, together).set_train_data_name("train")
        models.boosters.append(booster.add_valid(fold_valid, "valid"))

    fit = _FoldsFit(models, together, params, eval_train_metric, feval, callbacks)
    try:
        best_iteration = fit.run().best
    finally:
        close_callbacks(callbacks)
    if best_iteration:
        models.best_iteration = best_iteration
        n_inherited = init_forest.n_rounds if init_forest else 0
        for fold_number, booster in enumerate(models.boosters):
            booster.best_iteration = fit.rounds_at(best_iteration, fold_number) or n_inherited + best_iteration
    summary: dict[str, Any] = {
        f"{data} {metric}": curve[: best_iteration or None]
        for data, curves in history.items()
        for metric, curve in curves.items()
    }
    return summary | {"cvbooster": models} if return_cvbooster else summary


class _FoldsFit(Fit):
    """The folds go through each round together, and callbacks see their mean results."""

    model: CVBooster

    def __init__(
        self,
        models: CVBooster,
        together: Together,
        params: dict[str, Any],
        measures_training: bool,
        feval: Metrics,
        callbacks: list[Callback],
    ) -> None:
        trainers = [booster._training().trainer for booster in models.boosters]
        super().__init__(trainers[0], params["num_iterations"], callbacks, params=params, first_iteration=0)
        self.trainers, self.model, self._together = trainers, models, together
        self._measures_training, self._feval = measures_training, as_list(feval)

    def update(self) -> None:
        Session.update_all([booster._training() for booster in self.model.boosters], self._together)

    def measure(self) -> list[EvalResult]:
        results = []
        for booster in self.model.boosters:
            results += booster.eval_train(self._feval) if self._measures_training else []
            results += booster.eval_valid(self._feval)
        return _average(results)

    def subject(self) -> NoReturn:
        raise InputError("checkpoint() works with train() and the estimators, not with cv().")


def _average(results: list[EvalResult]) -> list[EvalResult]:
    values: dict[tuple[str, str, bool], list[float]] = {}
    for result in results:
        values.setdefault((result.dataset_name, result.metric_name, result.maximize), []).append(result.metric_value)
    return [
        EvalResult(data, metric, float(np.mean(folds)), maximize, float(np.std(folds)))
        for (data, metric, maximize), folds in values.items()
    ]
