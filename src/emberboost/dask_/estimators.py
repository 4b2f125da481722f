"""The scikit-learn estimators for Dask collections, with LightGBM's signatures."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from emberboost.api.callbacks import Callback, record_evaluation
from emberboost.api.dataset import Dataset
from emberboost.api.estimators import inputs
from emberboost.api.estimators.base import LGBMModel
from emberboost.api.estimators.bases import NotFittedError
from emberboost.api.estimators.classifier import LGBMClassifier
from emberboost.api.estimators.ranker import LGBMRanker
from emberboost.api.estimators.regressor import LGBMRegressor
from emberboost.api.predicting import BY_NAME
from emberboost.api.rounds import settle_rounds
from emberboost.api.training import name_sets
from emberboost.base.errors import InputError
from emberboost.dask_.cluster import Cluster, find_client
from emberboost.dask_.devices import CLUSTER_PARAMS
from emberboost.dask_.partitions import Fields, Partitions, as_array
from emberboost.dask_.predicting import map_partitions
from emberboost.dask_.training import ClusterFit
from emberboost.params import lookup, overlay, without


class _OnDask(LGBMModel):
    _local_class: ClassVar[type[LGBMModel]]

    def __init__(
        self,
        *,
        boosting_type: str = "gbdt",
        num_leaves: int = 31,
        max_depth: int = -1,
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample_for_bin: int = 200000,
        objective: Any = None,
        class_weight: Any = None,
        min_split_gain: float = 0.0,
        min_child_weight: float = 1e-3,
        min_child_samples: int = 20,
        subsample: float = 1.0,
        subsample_freq: int = 0,
        colsample_bytree: float = 1.0,
        reg_alpha: float = 0.0,
        reg_lambda: float = 0.0,
        random_state: Any = None,
        n_jobs: int | None = None,
        importance_type: str = "split",
        client: Any = None,
        **kwargs: Any,
    ) -> None:
        self.client = client
        super().__init__(**_given(locals(), "client"))

    @property
    def client_(self) -> Any:
        """The client that was given, or else the current one."""
        if self._Booster is None:
            raise NotFittedError("Cannot access property client_ before calling fit.")
        return find_client(self.client)

    def to_local(self) -> Any:
        """The same model as an estimator for data in this process. It needs no Dask."""
        params = {name: value for name, value in self.get_params().items() if name != "client"}
        local = self._local_class(**without(params, *CLUSTER_PARAMS))
        _copy_fitted_state(self, local)
        return local

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"client": None}

    def __sklearn_clone__(self) -> Self:
        """A client cannot be copied, so the clone shares it."""
        from sklearn.base import clone

        params = self.get_params()
        return type(self)(**{k: v if k == "client" else clone(v, safe=False) for k, v in params.items()})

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
        """A lazy Dask Array of what the local estimator predicts for each partition."""
        return map_partitions(self.to_local(), "predict", X, _given(locals(), "X"))

    def _fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any,
        init_score: Any,
        eval_set: Any,
        eval_names: Sequence[str] | None,
        eval_sample_weight: Any,
        eval_init_score: Any,
        eval_metric: Any,
        eval_X: Any,
        eval_y: Any,
        group: Any = None,
        eval_group: Any = None,
        eval_class_weight: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Iterable[Callback] | None = None,
        init_model: Any = None,
    ) -> Self:
        pairs = inputs.evaluation_pairs(eval_set, eval_X, eval_y)
        inputs.check_group_count(eval_group, pairs)
        inputs.require_target(y, type(self).__name__)
        weights = []  # For each distinct set: one for all its rows, if that was given, and those of its classes.

        def dataset(data: Any, label: Any, weight: Any, class_weight: Any, queries: Any, start: Any) -> Dataset:
            constant = weight if isinstance(weight, numbers.Real) else None
            weights.append((constant, class_weight))
            by_row = weight if constant is None else None
            return Dataset(data, label, None, by_row, queries, start, feature_name, categorical_feature)

        extras = {
            "eval_sample_weight": eval_sample_weight,
            "eval_class_weight": eval_class_weight,
            "eval_group": eval_group,
            "eval_init_score": eval_init_score,
        }
        train_set, valid_sets = dataset(X, y, sample_weight, self.class_weight, group, init_score), []
        for index, (data, label) in enumerate(pairs):
            own = [inputs.entry_for(value, index, name) for name, value in extras.items()]
            valid_sets.append(train_set if data is X and label is y else dataset(data, label, *own))
        given = self.get_params()
        fit = ClusterFit(self.client, given, train_set, valid_sets)

        if init_model is self:
            init_model = self.booster_
        self._Booster = None  # A failed fit must not leave the old trees under new class labels.
        local = self.to_local()
        if isinstance(local, LGBMClassifier):
            local._learn_target(_example_labels(fit.cluster, fit.sets[0].fields["label"]), init_model)
        encode = self._local_class()  # Only the classes travel to the workers.
        _copy_fitted_state(local, encode)
        for rows, (constant, class_weight) in zip(fit.sets, weights, strict=True):
            if isinstance(class_weight, str) and class_weight == "balanced":
                class_weight = _balanced_weights(fit.cluster, rows.fields["label"])
            rows.prepare = partial(_prepare, encode._encode, constant, class_weight)

        metrics = list(eval_metric) if isinstance(eval_metric, list | tuple | set) else [eval_metric]
        params = local._training_params([metric for metric in metrics if isinstance(metric, str)])
        params = overlay(params, {"num_threads": lookup(given, "num_threads") or 0})  # Not the client's cores.
        local._evals_result = {}
        booster = fit.run(
            settle_rounds(params, self.n_estimators),
            name_sets(train_set, valid_sets, eval_names),
            [inputs.for_train(metric, "eval") for metric in metrics if callable(metric)],
            init_model,
            [*(callbacks or ()), record_evaluation(local._evals_result)],
        )
        local._finish(booster)
        _copy_fitted_state(local, self)
        return self


class DaskLGBMClassifier(_OnDask, LGBMClassifier):
    """LGBMClassifier on Dask. `client` is a `distributed.Client`, or None for the current one.

    `n_jobs` is each worker's threads; by default, as many as Dask gave it.
    """

    _local_class = LGBMClassifier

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
        *,
        eval_X: Any = None,
        eval_y: Any = None,
        **kwargs: Any,
    ) -> Self:
        """As `LGBMClassifier.fit`, where X is a Dask Array or DataFrame."""
        return self._fit(**_given(locals()))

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
        """A lazy Dask Array of each row's probability of each of `classes_`."""
        return map_partitions(self.to_local(), "predict_proba", X, _given(locals(), "X"))

    def decision_function(
        self,
        X: Any,
        *,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        validate_features: bool = BY_NAME,
        **kwargs: Any,
    ) -> Any:
        """A lazy Dask Array of the raw scores."""
        return map_partitions(self.to_local(), "decision_function", X, _given(locals(), "X"))


class DaskLGBMRegressor(_OnDask, LGBMRegressor):
    """LGBMRegressor on Dask. DaskLGBMClassifier describes `client` and `n_jobs`."""

    _local_class = LGBMRegressor

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        eval_set: Any = None,
        eval_names: Sequence[str] | None = None,
        eval_sample_weight: Any = None,
        eval_init_score: Any = None,
        eval_metric: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
        **kwargs: Any,
    ) -> Self:
        """As `LGBMRegressor.fit`, where X is a Dask Array or DataFrame."""
        return self._fit(**_given(locals()))


class DaskLGBMRanker(_OnDask, LGBMRanker):
    """LGBMRanker on Dask. DaskLGBMClassifier describes `client` and `n_jobs`."""

    _local_class = LGBMRanker

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        group: Any = None,
        eval_set: Any = None,
        eval_names: Sequence[str] | None = None,
        eval_sample_weight: Any = None,
        eval_init_score: Any = None,
        eval_group: Any = None,
        eval_metric: Any = None,
        eval_at: Sequence[int] = (1, 2, 3, 4, 5),
        *,
        eval_X: Any = None,
        eval_y: Any = None,
        **kwargs: Any,
    ) -> Self:
        """As `LGBMRanker.fit`, where X is a Dask Array or DataFrame. A query may span partitions."""
        inputs.require_groups(group, eval_group, eval_set, eval_X, eval_y)
        self._eval_at = eval_at
        return self._fit(**_given(locals(), "eval_at"))


def _given(arguments: dict[str, Any], *left_out: str) -> dict[str, Any]:
    """A method's `locals()` as keywords to pass on."""
    hidden = ("self", "kwargs", "__class__", *left_out)
    return {name: value for name, value in arguments.items() if name not in hidden} | arguments["kwargs"]


def _copy_fitted_state(source: LGBMModel, target: LGBMModel) -> None:
    for name, value in vars(source).items():
        if name != "_other_params" and (name.startswith("_") or name.endswith("_")):
            setattr(target, name, value)


def _labels(part: Any) -> np.ndarray:
    labels = as_array(part)
    return labels[:, 0] if labels.shape[1:] == (1,) else labels


def _count_labels(part: Any) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """Return the distinct labels, their counts, and the shape of one row's."""
    labels = _labels(part)
    try:
        return *np.unique(labels, return_counts=True), labels.shape[1:]
    except TypeError:
        raise InputError("The labels in y cannot be sorted: some are missing, or their types differ.") from None


def _example_labels(cluster: Cluster, labels: Partitions) -> np.ndarray:
    """A short y with every label. Each comes thrice, or scikit-learn would suspect a regression."""
    parts = labels.map(_count_labels, cluster)
    values = np.repeat(np.concatenate([distinct for distinct, _, _ in parts]), 3)
    return np.tile(values[:, None], parts[0][2]) if parts[0][2] else values


def _balanced_weights(cluster: Cluster, labels: Partitions) -> dict[Any, float]:
    counts = Counter[Any]()
    for distinct, own, _ in labels.map(_count_labels, cluster):
        counts.update(dict(zip(distinct.tolist(), own.tolist(), strict=True)))
    return {label: counts.total() / (len(counts) * count) for label, count in counts.items()}


def _prepare(encode: Callable[[np.ndarray], np.ndarray], constant: Any, class_weight: Any, fields: Fields) -> Fields:
    labels = _labels(fields["label"])
    weight = inputs.combine_weights(fields.get("weight", constant), class_weight, labels)
    return fields | {"label": encode(labels)} | ({} if weight is None else {"weight": weight})
