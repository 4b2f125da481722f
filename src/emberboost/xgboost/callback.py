"""Callbacks for `train` and `cv`."""

from __future__ import annotations

import math
import os
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.base.files import FilePath, atomic_write
from emberboost.boosting.stopping import improves
from emberboost.xgboost.arguments import or_by_position

__all__ = [
    "CallbackContainer",
    "EarlyStopping",
    "EvaluationMonitor",
    "LearningRateScheduler",
    "TrainingCallback",
    "TrainingCheckPoint",
]

# By the data's name and the metric's: each round's value, or in cross-validation its mean and standard deviation.
EvalsLog = dict[str, dict[str, list[Any]]]

_MAXIMISED = ("auc", "aucpr", "pre", "map", "ndcg", "ams", "interval-regression-accuracy")


class TrainingCallback:
    """The two hooks around a round return True to stop training. The other two return the model to go on with."""

    EvalsLog = EvalsLog

    def before_training(self, model: Any) -> Any:
        return model

    def after_training(self, model: Any) -> Any:
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return False


class CallbackContainer:
    """Measures the model after each round, keeps the history, and calls the callbacks in order."""

    def __init__(
        self, callbacks: Iterable[TrainingCallback], metric: Any = None, output_margin: bool = True, is_cv: bool = False
    ) -> None:
        self.callbacks = list({id(callback): callback for callback in callbacks}.values())
        if not all(isinstance(callback, TrainingCallback) for callback in self.callbacks):
            raise TypeError("Each callback must be an instance of TrainingCallback.")
        if metric is not None and not callable(metric):
            raise TypeError("custom_metric must be a function. Name built-in metrics in the eval_metric parameter.")
        self.metric, self._output_margin, self.is_cv = metric, output_margin, is_cv
        self.history: EvalsLog = {}

    def before_training(self, model: Any) -> Any:
        return self._passed_along("before_training", model)

    def after_training(self, model: Any) -> Any:
        return self._passed_along("after_training", model)

    def before_iteration(self, model: Any, epoch: int, dtrain: Any, evals: Any) -> bool:
        return any(callback.before_iteration(model, epoch, self.history) for callback in self.callbacks)

    def after_iteration(self, model: Any, epoch: int, dtrain: Any, evals: Any) -> bool:
        results = model._evaluate(evals or (), self.metric, self._output_margin)
        for (data, metric), value in {(data, metric): value for data, metric, value in results}.items():
            self.history.setdefault(data, {}).setdefault(metric, []).append(value)
        return any(callback.after_iteration(model, epoch, self.history) for callback in self.callbacks)

    def _passed_along(self, hook: str, model: Any) -> Any:
        for callback in self.callbacks:
            if not hasattr(model := getattr(callback, hook)(model=model), "num_boosted_rounds"):
                raise TypeError(f"{type(callback).__name__}.{hook} must return the model.")
        return model


class LearningRateScheduler(TrainingCallback):
    """After each round, sets the learning rate from a list or from a function of that round's number."""

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if not callable(learning_rates) and not hasattr(learning_rates, "__getitem__"):
            raise TypeError(f"learning_rates must be a function or a list, not {type(learning_rates).__name__}.")
        self.learning_rates = learning_rates

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        rates = self.learning_rates
        model.set_param("learning_rate", rates(epoch) if callable(rates) else rates[epoch])
        return False


class EarlyStopping(TrainingCallback):
    """Stops when a metric has gone `rounds` rounds without improving by more than `min_delta`.

    metric_name, data_name: what to watch; by default the last of each.
    maximize: whether higher is better; by default the metric's name tells.
    save_best: return the model cut after its best round.
    """

    @or_by_position
    def __init__(
        self,
        *,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool = False,
        min_delta: float = 0.0,
    ) -> None:
        if min_delta < 0:
            raise InputError("min_delta must be 0 or more.")
        self.rounds, self.metric_name, self.data, self.maximize = rounds, metric_name, data_name, maximize
        self.save_best, self._min_delta = save_best, min_delta
        self.stopping_history: EvalsLog = {}

    def before_training(self, model: Any) -> Any:
        if self.save_best and hasattr(model, "cvfolds"):
            raise InputError("`save_best` does not go with cv, which returns no model.")
        self.starting_round, self.current_rounds, self.stopping_history = model.num_boosted_rounds(), 0, {}
        self._best: float | None = None
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if not evals_log:
            raise InputError("Must have at least 1 validation dataset for early stopping.")
        data = self.data or list(evals_log)[-1]
        if data not in evals_log:
            raise InputError(f"No dataset is named {data!r}. These exist: {list(evals_log)}.")
        metric = self.metric_name or list(evals_log[data])[-1]
        if metric not in evals_log[data]:
            raise InputError(f"No metric is named {metric!r}. These exist: {list(evals_log[data])}.")
        self.stopping_history.setdefault(data, {}).setdefault(metric, []).append(latest := evals_log[data][metric][-1])
        score, maximize = latest[0] if isinstance(latest, tuple) else latest, self.maximize
        if maximize is None:  # A function's name counts too, if it starts with that of a built-in metric.
            maximize = metric.startswith(_MAXIMISED) and not metric.startswith("mape")
        self.current_rounds += 1
        if self._best is None or improves(score, self._best, maximize, self._min_delta):
            self._best, self.current_rounds = score, 0
            model.set_attr(best_score=score, best_iteration=self.starting_round + epoch)
        return self.current_rounds >= self.rounds

    def after_training(self, model: Any) -> Any:
        if not self.save_best or self._best is None:
            return model
        best = model[: model.best_iteration + 1]
        best.set_attr(**model.attributes())
        return best


class EvaluationMonitor(TrainingCallback):
    """Prints the metrics every `period` rounds, and after the last."""

    def __init__(
        self, rank: int = 0, period: int = 1, show_stdv: bool = False, logger: Callable[[str], Any] | None = None
    ) -> None:
        if period <= 0:
            raise InputError(f"period must be above 0, not {period}.")
        self.printer_rank, self.period, self.show_stdv, self._logger = rank, period, show_stdv, logger
        self._unprinted = ""

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        self._unprinted = f"[{epoch}]" if evals_log else ""
        for data, curves in evals_log.items():
            for metric, curve in curves.items():
                mean, deviation = curve[-1] if isinstance(curve[-1], tuple) else (curve[-1], math.nan)
                self._unprinted += f"\t{data}-{metric}:{mean:.5f}"
                self._unprinted += f"+{deviation:.5f}" if self.show_stdv and not math.isnan(deviation) else ""
        if epoch % self.period == 0:
            self.after_training(model)
        return False

    def after_training(self, model: Any) -> Any:
        line, self._unprinted = self._unprinted, ""
        if line and self._logger:
            self._logger(line + "\n")
        elif line:
            log.announce(line)
        return model


class TrainingCheckPoint(TrainingCallback):
    """Saves the model as `name_ROUND.ubj`, or `.pkl`, after every `interval` rounds that follow the first."""

    default_format = "ubj"

    def __init__(self, directory: FilePath, name: str = "model", as_pickle: bool = False, interval: int = 100) -> None:
        if interval <= 0:
            raise InputError(f"interval must be above 0, not {interval}.")
        self._directory, self._name, self._as_pickle, self._interval = directory, name, as_pickle, interval

    def before_training(self, model: Any) -> Any:
        self._start = model.num_boosted_rounds()
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        path = os.path.join(self._directory, f"{self._name}_{self._start + epoch}")
        if epoch and epoch % self._interval == 0:
            if self._as_pickle:
                with atomic_write(f"{path}.pkl", "the checkpoint") as file:
                    pickle.dump(model, file)
            else:
                model.save_model(f"{path}.{self.default_format}")
        return False
