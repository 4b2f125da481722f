"""The scikit-learn classifier."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from emberboost.api.booster import Booster
from emberboost.api.callbacks import Callback
from emberboost.api.estimators.base import LGBMModel, as_keywords
from emberboost.api.estimators.bases import ClassifierMixin
from emberboost.api.estimators.inputs import find_classes
from emberboost.api.estimators.saved import objective_name
from emberboost.api.predicting import BY_NAME
from emberboost.api.rounds import read_init_model
from emberboost.base import log
from emberboost.base.device_arrays import array_module, to_host
from emberboost.base.errors import InputError
from emberboost.params import lookup, overlay, setting
from emberboost.params.choices import MULTICLASS_OBJECTIVES, OBJECTIVES


class LGBMClassifier(ClassifierMixin, LGBMModel):
    """Predicts classes, whose labels may be of any type. LGBMModel describes the parameters.

    A y of several columns of 0 and 1 gives each row any number of classes, numbered by column.
    """

    _is_multilabel = False
    _kind = "classifier"

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        eval_set: Any = None,
        eval_names: Sequence[str] | None = None,
        eval_sample_weight: Any = None,
        eval_class_weight: Any = None,
        eval_init_score: Any = None,
        eval_metric: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Iterable[Callback] | None = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
    ) -> Self:
        """Train on X and y, as `LGBMModel.fit` describes."""
        return super().fit(**as_keywords(locals()))

    def predict(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = BY_NAME,
        **kwargs: Any,
    ) -> Any:
        """The likeliest class of each row. The other arguments are those of `Booster.predict`."""
        # By keyword, for a subclass's `predict_proba(self, X, **kwargs)`.
        result = self.predict_proba(X, **as_keywords(locals(), "X"))
        if raw_score or pred_leaf or pred_contrib or self._asks_for_more(kwargs) or not self._has_probabilities():
            return result
        if self._is_multilabel:
            return (to_host(result) > 0.5).astype(np.int64)
        return self._classes[to_host(result[:, : len(self._classes)].argmax(axis=1))]

    def predict_proba(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = BY_NAME,
        **kwargs: Any,
    ) -> Any:
        """Each row's probability of each of `classes_`. The other arguments are those of `Booster.predict`."""
        options, picks_class = as_keywords(locals()), self.booster_._forest.objective.startswith("multi:softmax")
        result = super().predict(**options | {"raw_score": raw_score or picks_class})
        if raw_score or pred_leaf or pred_contrib or self._asks_for_more(kwargs):
            return result
        if not self._has_probabilities():
            log.caution("Cannot compute class probabilities or labels for a custom objective. Returning raw scores.")
            return result
        arrays = array_module(result)
        if picks_class:
            result = arrays.exp(result - result.max(axis=1, keepdims=True))
            return result / result.sum(axis=1, keepdims=True)
        if objective_name(self.booster_) in ("cross_entropy_lambda", "xentlambda"):  # It predicts a rate of events.
            result = -arrays.expm1(-result)
        result = arrays.clip(result, 0.0, 1.0)  # A regression objective on labels of 0 and 1 overshoots.
        return result if result.ndim == 2 else arrays.stack((1.0 - result, result), axis=1)

    def decision_function(
        self,
        X: Any,
        *,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        validate_features: bool = BY_NAME,
        **kwargs: Any,
    ) -> Any:
        """The raw scores."""
        return super().predict(X, True, start_iteration, num_iteration, validate_features=validate_features, **kwargs)

    @property
    def classes_(self) -> NDArray[Any]:
        return self._fitted("_classes")

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def _has_probabilities(self) -> bool:
        return objective_name(self.booster_) != "custom"

    def _asks_for_more(self, given: Mapping[str, Any]) -> bool:
        """Whether parameters, of this call or of the estimator, ask for something other than probabilities."""
        options = self._prediction_options(given)
        kinds = ("predict_raw_score", "predict_leaf_index", "predict_contrib")
        return bool(given.get("pred_interactions")) or (len(options) > 1 and any(setting(options, k) for k in kinds))

    def _learn_target(self, y: NDArray[Any], init_model: Any) -> None:
        self._is_multilabel = y.ndim == 2
        if self._is_multilabel:
            if not np.isin(y, (0, 1)).all():
                raise InputError(f"y should be a 1d array of labels, or hold only 0 and 1, but its shape is {y.shape}.")
            self._classes, self._default_objective = np.arange(y.shape[1]), "binary"
            return
        self._classes = find_classes(y)
        earlier = read_init_model(init_model)  # A later batch need not hold every class.
        if earlier is not None and (labels := earlier.class_labels or list(getattr(init_model, "classes_", ()))):
            self._classes = self._classes if y.dtype.kind in "mM" else np.array(labels)
        self._default_objective = "multiclass" if len(self._classes) > 2 else "binary"

    def _encode(self, y: NDArray[Any]) -> NDArray[Any]:
        if self._is_multilabel:
            return y
        found, codes = np.unique(y, return_inverse=True)
        code_of = {label: code for code, label in enumerate(self._classes.tolist())}
        if unseen := [label for label in found.tolist() if label not in code_of]:
            raise InputError(f"y contains previously unseen labels: {unseen[:10]}. The classes are {self._classes}.")
        return np.array([code_of[label] for label in found.tolist()], np.float32)[codes]

    def _training_params(self, extra_metrics: list[str]) -> dict[str, Any]:
        own = self._all_params()
        objective = OBJECTIVES.main_spelling.get(str(lookup(own, "objective")).lower())
        is_multiclass = self._default_objective == "multiclass" or objective in MULTICLASS_OBJECTIVES
        prefix = "multi_" if is_multiclass else "binary_"
        bare = [name.removeprefix("multi_").removeprefix("binary_") for name in extra_metrics]
        names = [prefix + x if x in ("logloss", "error") else name for x, name in zip(bare, extra_metrics, strict=True)]
        params = super()._training_params(names)
        if callable(params["objective"]):
            params = {"scores_are_logits": True} | params
        return overlay(params, {"num_class": max(len(self._classes), 2)}) if is_multiclass else params

    def _recall_target(self, booster: Booster) -> None:
        from emberboost.objectives.links import MULTI_OUTPUT

        count = max(booster.num_model_per_iteration(), 2)
        labels = booster.class_labels or list(range(count))
        if len(labels) not in (1, count):
            raise InputError(f"The model has {len(labels)} class labels for its {count} classes.")
        self._classes, self._is_multilabel = np.array(labels), booster._forest.objective.startswith(MULTI_OUTPUT)

    def _finish(self, booster: Booster) -> None:
        booster.class_labels = self._classes.tolist()
        super()._finish(booster)
