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
from emberboost.api.estimators import inputs, sets
from emberboost.api.estimators.base import LGBMModel, as_keywords
from emberboost.api.estimators.bases import NotFittedError
from emberboost.api.estimators.classifier import LGBMClassifier
from emberboost.api.estimators.ranker import LGBMRanker
from emberboost.api.estimators.regressor import LGBMRegressor
from emberboost.api.estimators.sets import GivenSet
from emberboost.api.predicting import BY_NAME
from emberboost.api.rounds import settle_rounds
from emberboost.api.training import name_sets
from emberboost.base.errors import InputError
from emberboost.dask_.cluster import Cluster, find_client
from emberboost.dask_.devices import CLUSTER_PARAMS
from emberboost.dask_.partitions import Fields, Partitions, as_array, is_collection, load
from emberboost.dask_.predicting import PartPredictor, map_partitions
from emberboost.dask_.training import ClusterFit
from emberboost.params import lookup, overlay, setting, without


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
        super().__init__(**as_keywords(locals(), "client"))

    @property
    def client_(self) -> Any:
        """The client that was given, or else the current one."""
        if self._Booster is None:
            raise NotFittedError("Cannot access property client_ before calling fit.")
        return find_client(self.client)

    def to_local(self) -> Any:
        """The same model as an estimator for data in this process. It needs no Dask."""
        local = self._local_class(**without(self._engine_params(), *CLUSTER_PARAMS))
        _copy_fitted_state(self, local)
        return local

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"client": None}

    def __sklearn_clone__(self) -> Self:
        """A client cannot be copied, so the clone shares it."""
        from sklearn.base import clone

        params = {k: v if k == "client" else clone(v, safe=False) for k, v in self._all_params().items()}
        return type(self)(**{name: params[name] for name in self.get_params()}).set_params(**params)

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
        return map_partitions(self.to_local(), "predict", X, as_keywords(locals(), "X"))

    def _fit(
        self,
        arguments: dict[str, Any],
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Iterable[Callback] | None = None,
        init_model: Any = None,
        **of_other_estimators: Any,
    ) -> Self:
        """`arguments` are those that `fit` names. The others are its **kwargs."""
        if unknown := of_other_estimators.keys() - {"group", "eval_group", "eval_class_weight"}:
            raise TypeError(f"fit() got an unexpected keyword argument {min(unknown)!r}")
        arguments = arguments | of_other_estimators
        inputs.require_target(arguments["y"], type(self).__name__)
        given, measured, names, metrics, functions = sets.read_fit(arguments, self.class_weight)
        datasets = {own: _dataset(own, feature_name, categorical_feature) for own in (given, *measured)}
        train_set, valid_sets, own_params = datasets[given], [datasets[own] for own in measured], self._all_params()
        fit = ClusterFit(self.client, own_params, train_set, valid_sets)

        with self._refitting(init_model) as earlier:
            local = self.to_local()
            if isinstance(local, LGBMClassifier) or any(own.class_weight for own in datasets):
                labels = _example_labels(fit.cluster, fit.sets[0].fields["label"])
                local._learn_target(labels, earlier)
                local._check_class_weights(given, measured, labels)
            encoder = self._local_class()  # Only the classes travel to the workers.
            _copy_fitted_state(local, encoder)
            for rows, own in zip(fit.sets, datasets, strict=True):
                is_balanced = isinstance(own.class_weight, str) and own.class_weight == "balanced"
                by_class = _balanced_weights(fit.cluster, rows.fields["label"]) if is_balanced else own.class_weight
                constant = own.sample_weight if isinstance(own.sample_weight, numbers.Real) else None
                rows.prepare = partial(_prepare, encoder._encode, constant, by_class)

            threads = lookup(own_params, "num_threads") or 0  # Not the client's cores.
            params = settle_rounds(
                overlay(local._training_params(metrics), {"num_threads": threads}), self.n_estimators
            )
            local._evals_result = {}
            callbacks = [*(callbacks or ()), record_evaluation(local._evals_result)]
            local._finish(fit.run(params, name_sets(train_set, valid_sets, names), functions, earlier, callbacks))
            _copy_fitted_state(local, self)
        return self

    def _score(self, X: Any, y: Any, sample_weight: Any, metric: Callable[..., float]) -> float:
        local = self.to_local()
        if not is_collection(X):
            return local.score(X, y, sample_weight)
        cluster = Cluster(self.client, setting(self._all_params(), "time_out"))
        (rows,) = load(cluster, [Dataset(X, y, weight=sample_weight)])  # Together, so that a shuffle orders them alike.
        fields = {name: np.concatenate(field.map(as_array, cluster)) for name, field in rows.fields.items()}
        predict = PartPredictor(local, "predict", {"num_threads": 1})
        predicted = np.concatenate(rows.data.map(lambda part: as_array(predict(part)), cluster))
        return float(metric(fields["label"], predicted, sample_weight=fields.get("weight")))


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
        return self._fit(locals(), **kwargs)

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
        return map_partitions(self.to_local(), "predict_proba", X, as_keywords(locals(), "X"))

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
        return map_partitions(self.to_local(), "decision_function", X, as_keywords(locals(), "X"))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. The labels and the predictions come to the client."""
        from sklearn.metrics import accuracy_score

        return self._score(X, y, sample_weight, accuracy_score)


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
        return self._fit(locals(), **kwargs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R². The labels and the predictions come to the client."""
        from sklearn.metrics import r2_score

        return self._score(X, y, sample_weight, r2_score)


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
        return self._fit(locals(), **kwargs)


def _dataset(own: GivenSet, feature_name: Any, categorical_feature: Any) -> Dataset:
    by_row = None if isinstance(own.sample_weight, numbers.Real) else own.sample_weight
    return Dataset(own.X, own.y, None, by_row, own.group, own.init_score, feature_name, categorical_feature)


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
    weight = sets.combine_weights(fields.get("weight", constant), class_weight, labels)
    return fields | {"label": encode(labels)} | ({} if weight is None else {"weight": weight})
