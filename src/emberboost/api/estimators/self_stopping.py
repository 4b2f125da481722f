"""What SurvivalRegressor and DistributionRegressor share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from emberboost.api.booster import Booster
from emberboost.api.estimators import inputs, settings
from emberboost.api.estimators.base import LGBMModel
from emberboost.base.errors import InputError
from emberboost.params import lookup, overlay, without

# LightGBM's defaults for these do not apply. None leaves them to the function that fits.
_OWN_DEFAULTS = ("learning_rate", "n_estimators", "num_leaves", "min_child_samples", "colsample_bytree", "reg_lambda")


class SelfStopping(LGBMModel):
    def __init__(self, **kwargs: Any) -> None:
        unset: dict[str, Any] = dict.fromkeys(_OWN_DEFAULTS)
        super().__init__(**unset | kwargs)

    def _fit_with(self, X: Any, fit: Callable[[Any, dict[str, Any]], Booster]) -> Self:
        """`fit` takes the features and `train`'s parameters."""
        if self.class_weight is not None:
            raise InputError(f"{type(self).__name__} has no classes. Remove class_weight, or pass sample_weight.")
        with self._refitting(None):
            params = settings.training_params(self._engine_params(), settings.constructor_defaults(LGBMModel))
            threads = {"num_threads": settings.thread_count(lookup(params, "num_threads"))}
            rounds = {} if self.n_estimators is None else {"num_iterations": self.n_estimators}
            booster = fit(inputs.read_features(X), overlay(rounds, without(params, "num_threads")) | threads)
            self._objective, self._evals_result = booster._forest.objective.partition(" ")[0], {}
            self._finish(booster)
        return self

    def _predict_with(self, predict: Callable[..., Any], X: Any, *arguments: Any) -> Any:
        return predict(self.booster_, self._read_rows(X), *arguments, **self._prediction_options({}))
