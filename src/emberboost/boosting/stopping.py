"""Early stopping."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.boosting.evaluation import EvalResult, describe
from emberboost.boosting.fit import CallbackEnv, EarlyStopException
from emberboost.params import lookup


def improves(new: float, best: float, maximize: bool, min_delta: float) -> bool:
    is_better = new > best + min_delta if maximize else new < best - min_delta
    return is_better or (math.isnan(best) and not math.isnan(new))


@dataclass
class _Best:
    """The best round so far by one metric on one Dataset."""

    position: int  # In the list of results.
    min_delta: float
    iteration: int
    results: list[EvalResult]

    def consider(self, iteration: int, results: list[EvalResult]) -> None:
        new, old = results[self.position], self.results[self.position].metric_value
        if improves(new.metric_value, old, new.maximize, self.min_delta):
            self.iteration, self.results = iteration, results


class EarlyStopping:
    is_replayed = True

    def __init__(
        self, stopping_rounds: int, first_metric_only: bool, verbose: bool, min_delta: float | Sequence[float]
    ) -> None:
        if not hasattr(stopping_rounds, "__index__"):
            raise TypeError(f"early_stopping_round should be an integer. Got '{type(stopping_rounds).__name__}'")
        self.order = 30
        self.before_iteration = False
        self.enabled = bool(stopping_rounds > 0)
        self.stopping_rounds = stopping_rounds
        self.first_metric_only = first_metric_only
        self.verbose = verbose
        self.min_delta = min_delta
        self._watched: list[_Best] = []

    @property
    def best(self) -> int:
        """The best iteration so far, counted from 1; 0 before there is one."""
        return self._watched[0].iteration + 1 if self._watched else 0

    def __call__(self, env: CallbackEnv) -> None:
        results = env.evaluation_result_list or []
        if env.iteration == env.begin_iteration and self.enabled:
            self._watched = self._choose(env, results)
        for best in self._watched:
            best.consider(env.iteration, results)
            if env.iteration - best.iteration >= self.stopping_rounds:
                self._stop("Early stopping, best iteration is:", best)
            if env.iteration == env.end_iteration - 1:
                self._stop("Did not meet early stopping. Best iteration is:", best)

    def _choose(self, env: CallbackEnv, results: list[EvalResult]) -> list[_Best]:
        if not results:
            raise InputError("For early stopping, at least one dataset and eval metric is required for evaluation")
        if str(lookup(env.params, "boosting")).lower() == "dart":
            log.caution("Early stopping is not available in dart mode, where later rounds rescale earlier trees.")
            return []
        training = getattr(env.model, "_train_data_name", "train")
        if all(result.dataset_name == training for result in results):
            log.caution("Only training set found, disabling early stopping.")
            return []
        metrics = list(dict.fromkeys(result.metric_name for result in results))
        deltas = dict(zip(metrics, self._deltas(len(metrics)), strict=True))
        if self.verbose:
            log.announce(f"Training until validation scores don't improve for {self.stopping_rounds} rounds")
        return [
            _Best(position, deltas[result.metric_name], env.iteration, results)
            for position, result in enumerate(results)
            if result.dataset_name != training and (result.metric_name == metrics[0] or not self.first_metric_only)
        ]

    def _deltas(self, n_metrics: int) -> list[float]:
        deltas = (list(self.min_delta) if isinstance(self.min_delta, Iterable) else [self.min_delta]) or [0.0]
        if min(deltas) < 0:
            raise InputError("Early stopping min_delta must be non-negative.")
        if len(deltas) not in (1, n_metrics):
            raise InputError("Must provide a single value for min_delta or as many as metrics.")
        return deltas * (n_metrics // len(deltas))

    def _stop(self, headline: str, best: _Best) -> None:
        if self.verbose:
            log.announce(f"{headline}\n[{best.iteration + 1}]\t{describe(best.results)}")
            if self.first_metric_only:
                log.announce(f"Evaluated only: {best.results[best.position].metric_name}")
        raise EarlyStopException(best.iteration, best.results)


def early_stopping(
    stopping_rounds: int,
    first_metric_only: bool = False,
    verbose: bool = True,
    min_delta: float | Sequence[float] = 0.0,
) -> EarlyStopping:
    """Stop when any validation metric has gone `stopping_rounds` rounds without improving by more than `min_delta`.

    `min_delta` may be a list with a value for each metric. The model's `best_iteration` is then set.
    """
    return EarlyStopping(stopping_rounds, first_metric_only, verbose, min_delta)
