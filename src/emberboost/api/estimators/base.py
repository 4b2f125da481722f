"""What the three estimators share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from emberboost.api.booster import Booster
from emberboost.api.callbacks import Callback, History, record_evaluation
from emberboost.api.dataset import Dataset
from emberboost.api.dataset_params import only
from emberboost.api.estimators import inputs, saved, sets, settings
from emberboost.api.estimators.bases import HAS_SKLEARN, BaseEstimator, NotFittedError
from emberboost.api.estimators.functions import for_train
from emberboost.api.estimators.sets import GivenSet
from emberboost.api.pickling import Stored
from emberboost.api.predicting import BY_NAME, default_device
from emberboost.api.training import train
from emberboost.base.errors import InputError, LightGBMError
from emberboost.base.files import FilePath
from emberboost.data.schema import default_names
from emberboost.params import lookup, overlay, table, without
from emberboost.params.resolve import is_loss_formula

_USED_IN_PREDICTION = table.names_in(table.prediction) | {"num_threads"}
_ZERO_WEIGHTS = "A row of weight 0 still counts for bin edges and for min_child_samples."
Estimator = TypeVar("Estimator")


def as_keywords(arguments: dict[str, Any], *left_out: str) -> dict[str, Any]:
    """A method's `locals()`, to pass on. scikit-learn and LightGBM's programs need each signature written out."""
    hidden = ("self", "kwargs", "__class__", *left_out)
    return {name: value for name, value in arguments.items() if name not in hidden} | arguments.get("kwargs", {})


class OnClassOrInstance(Generic[Estimator]):
    """A method that, called on the class, runs on a new instance."""

    def __init__(self, method: Callable[[Estimator, FilePath], Estimator]) -> None:
        self.method, self.__doc__ = method, method.__doc__

    def __get__(self, instance: Any, owner: type) -> Callable[[FilePath], Any]:
        def load_model(filename: FilePath) -> Any:
            return self.method(owner() if instance is None else instance, filename)

        load_model.__doc__ = self.__doc__
        return load_model


class LGBMModel(Stored, BaseEstimator):
    """Boosted trees behind scikit-learn's interface. Any parameter of `train` may be passed by keyword.

    objective: a name, or a function `(y_true, y_pred[, weight[, group]]) -> (grad, hess)`. If it takes no
        weights, they are applied to what it returns.
    class_weight: "balanced", or a dict from class to weight. It multiplies `sample_weight`.
    n_jobs: threads, as joblib counts them. None means one for each physical core.
    importance_type: what `feature_importances_` holds, "split" counts or total "gain".
    """

    # scikit-learn wants constructors to set nothing but their arguments.
    _Booster: Booster | None = None
    _other_params: Mapping[str, Any] = MappingProxyType({})
    _default_objective: str | None = None
    _kind: str | None = None  # "classifier", "regressor" or "ranker": whose files it loads. None for all.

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
        **kwargs: Any,
    ) -> None:
        if not HAS_SKLEARN:
            raise LightGBMError(f"scikit-learn is required for {type(self).__name__}: pip install scikit-learn.")
        self.boosting_type = boosting_type
        self.num_leaves = num_leaves
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.n_estimators = n_estimators
        self.subsample_for_bin = subsample_for_bin
        self.objective = objective
        self.class_weight = class_weight
        self.min_split_gain = min_split_gain
        self.min_child_weight = min_child_weight
        self.min_child_samples = min_child_samples
        self.subsample = subsample
        self.subsample_freq = subsample_freq
        self.colsample_bytree = colsample_bytree
        self.reg_alpha = reg_alpha
        self.reg_lambda = reg_lambda
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.importance_type = importance_type
        self.set_params(**kwargs)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Those that the constructor takes, which for a subclass without **kwargs are only the ones it lists."""
        taken = settings.closed_arguments(type(self))
        return {name: value for name, value in self._stored_params().items() if taken is None or name in taken}

    def set_params(self, **params: Any) -> Self:
        named = settings.constructor_defaults(type(self))
        for name, value in params.items():
            setattr(self, name, value)
            if name not in named:
                self._other_params = {**self._other_params, name: value}
        return self

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        group: Any = None,
        eval_set: Any = None,
        eval_names: Sequence[str] | None = None,
        eval_sample_weight: Any = None,
        eval_class_weight: Any = None,
        eval_init_score: Any = None,
        eval_group: Any = None,
        eval_metric: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Iterable[Callback] | None = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
    ) -> Self:
        """Train on X, which may be anything that a Dataset takes but a file.

        eval_X, eval_y: validation data, or tuples of several. `eval_set`, a list of (X, y), means the same.
        eval_sample_weight, eval_class_weight, eval_init_score, eval_group: lists with an entry for each of those.
        eval_metric: metrics besides the model's own: names, and functions
            `(y_true, y_pred[, weight[, group]]) -> (name, value, higher_is_better)`.
        init_model: an estimator, a Booster or a model file's path to add rounds to.
        """
        given, measured, names, metrics, functions = sets.read_fit(locals(), self.class_weight)
        features, target = inputs.read_features(X), inputs.read_target(y, type(self).__name__)

        def dataset(own: GivenSet, rows: Any, labels: NDArray[Any], reference: Dataset | None) -> Dataset:
            weight = sets.combine_weights(own.sample_weight, own.class_weight, labels)
            columns = (feature_name, categorical_feature) if reference is None else ()
            return Dataset(rows, self._encode(labels), reference, weight, own.group, own.init_score, *columns)

        with self._refitting(init_model) as earlier:
            self._learn_target(target, earlier)
            self._check_class_weights(given, measured, target)
            train_set = dataset(given, features, target, None)
            valid_sets = [
                train_set
                if own is given
                else dataset(own, inputs.read_features(own.X), inputs.read_target(own.y, "eval_y"), train_set)
                for own in measured
            ]
            self._evals_result: History = {}
            callbacks = [*(callbacks or ()), record_evaluation(self._evals_result)]
            params = self._training_params(metrics)
            self._finish(
                train(params, train_set, self.n_estimators, valid_sets, names, functions, earlier, callbacks=callbacks)
            )
        return self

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
        """Predict for each row of X. The other arguments are those of `Booster.predict`."""
        booster = self.booster_
        X = self._read_rows(X)
        options = self._prediction_options(kwargs)
        return booster.predict(
            X, start_iteration, num_iteration, raw_score, pred_leaf, pred_contrib, False, validate_features, **options
        )

    def save_model(
        self,
        filename: FilePath,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> Self:
        """Write the model as `Booster.save_model` does, with the class labels and these parameters."""
        booster = self.booster_.__copy__()
        booster.attributes.update(saved.describe(self._kind, self._all_params()))
        booster.save_model(filename, num_iteration, start_iteration, importance_type)
        return self

    @OnClassOrInstance
    def load_model(self: Any, filename: FilePath) -> Any:
        """Become the fitted model in this file, and return the estimator. It may be called on the class too."""
        booster = Booster(model_file=filename)
        saved.require_kind(booster, self._kind, type(self).__name__)
        self._recall_target(booster)
        # A file sets parameters, never other attributes.
        known = (settings.constructor_defaults(type(self)).keys() | table.MAIN_NAME.keys()) - {"client"}
        params = {key: value for key, value in saved.saved_params(booster).items() if key in known}
        self.set_params(**without(params, "device_type"))
        self._objective, self._evals_result = booster._forest.objective.partition(" ")[0] or "custom", {}
        self._Booster, self.fitted_ = booster, True
        return self

    @property
    def booster_(self) -> Booster:
        if self._Booster is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._Booster

    @property
    def n_features_(self) -> int:
        return self.booster_.num_feature()

    @property
    def n_features_in_(self) -> int:
        return self.booster_.num_feature()

    @property
    def feature_name_(self) -> list[str]:
        return self.booster_.feature_name()

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        names = self.booster_.schema.feature_names
        if names == default_names(len(names)):
            raise AttributeError("There is no feature_names_in_. The training data did not have feature names.")
        return np.array(names)

    @property
    def feature_importances_(self) -> NDArray[Any]:
        return self.booster_.feature_importance(self.importance_type)

    @property
    def best_iteration_(self) -> int:
        return max(self.booster_.best_iteration, 0)

    @property
    def best_score_(self) -> dict[str, dict[str, float]]:
        return self.booster_.best_score

    @property
    def n_estimators_(self) -> int:
        """The rounds that the model has, which early stopping may have made fewer than `n_estimators`."""
        return self.booster_.current_iteration()

    @property
    def n_iter_(self) -> int:
        return self.n_estimators_

    @property
    def objective_(self) -> Any:
        return self._fitted("_objective")

    @property
    def evals_result_(self) -> History:
        return self._fitted("_evals_result")

    def __sklearn_is_fitted__(self) -> bool:
        return self._Booster is not None

    def __sklearn_clone__(self) -> Self:
        """A clone also gets the parameters that its constructor does not take."""
        from sklearn.base import clone

        twin, listed = super().__sklearn_clone__(), self.get_params()
        return twin.set_params(**{k: clone(v, safe=False) for k, v in self._stored_params().items() if k not in listed})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.one_d_labels = True
        return tags

    def _more_tags(self) -> dict[str, Any]:
        """How scikit-learn before 1.6 asks for tags."""
        checks = (f"check_sample_weight_equivalence{kind}" for kind in ("", "_on_dense_data", "_on_sparse_data"))
        failing = dict.fromkeys(checks, _ZERO_WEIGHTS)
        failing["check_no_attributes_set_in_init"] = "Parameters in **kwargs become attributes."
        return {"allow_nan": True, "X_types": ["2darray", "sparse", "1dlabels"], "_xfail_checks": failing}

    def __getstate__(self) -> dict[str, Any]:
        return self._stamp(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(self._unstamp(state))

    def _fitted(self, name: str) -> Any:
        return self.booster_ and getattr(self, name)

    def _stored_params(self) -> dict[str, Any]:
        named = sorted(settings.constructor_defaults(type(self)))
        return {name: getattr(self, name) for name in (*named, *self._other_params) if hasattr(self, name)}

    def _all_params(self) -> dict[str, Any]:
        """Every parameter that is set, whether or not a subclass lists it."""
        is_closed = settings.closed_arguments(type(self)) is not None
        return (self._stored_params() if is_closed else {}) | self.get_params()

    def _added_arguments(self) -> set[str]:
        return settings.constructor_defaults(type(self)).keys() - settings.constructor_defaults(LGBMModel).keys()

    def _engine_params(self) -> dict[str, Any]:
        """Without the arguments that a subclass has for its own use."""
        own = self._added_arguments()
        return {name: value for name, value in self._all_params().items() if name not in own or name in table.MAIN_NAME}

    def _read_rows(self, X: Any) -> Any:
        return inputs.read_rows_for(self.booster_, X, type(self).__name__)

    def _prediction_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        own = {key: getattr(self, key, None) for key in (*self._other_params, *self._added_arguments(), "n_jobs")}
        options = only(own, _USED_IN_PREDICTION) | default_device(own)
        options = overlay(options, given) if given else options
        threads = lookup(options, "num_threads")
        return without(options, "num_threads") | {"num_threads": settings.thread_count(threads or 0)}

    @contextmanager
    def _refitting(self, init_model: Any) -> Iterator[Any]:
        """Give the model to go on from. A fit that fails leaves none, unless it was adding to this estimator's own."""
        init_model = self.booster_ if init_model is self else init_model
        before, self._Booster = dict(vars(self)), None  # The old trees must never stand under new class labels.
        try:
            yield init_model
        except BaseException:
            if init_model is not None and init_model is before.get("_Booster"):
                self.__dict__ = before
            raise

    def _check_class_weights(self, given: GivenSet, measured: list[GivenSet], y: NDArray[Any]) -> None:
        if any(isinstance(own.class_weight, Mapping) for own in (given, *measured)):
            classes = dict.fromkeys((self._classes if hasattr(self, "_classes") else np.unique(y)).tolist())
            for own in (given, *measured):
                sets.check_class_weight(own.class_weight, classes, "eval_" * (own is not given) + "class_weight")

    def _training_params(self, extra_metrics: list[str]) -> dict[str, Any]:
        params = settings.training_params(self._engine_params(), settings.constructor_defaults(LGBMModel))
        self._objective = settings.take_argument(params, "objective", self._default_objective)
        if self._objective is None:
            raise InputError("LGBMModel needs an objective. Or use LGBMRegressor, LGBMClassifier or LGBMRanker.")
        is_function = callable(self._objective)
        takes_arrays = is_function and not is_loss_formula(self._objective)
        own_metric = lookup(params, "metric", self._default_objective if is_function else self._objective)
        own_metrics = [own_metric] if own_metric is None or isinstance(own_metric, str) else list(own_metric)
        return without(params, "metric", "num_threads") | {
            "objective": for_train(self._objective, "objective") if takes_arrays else self._objective,
            "metric": [name for name in extra_metrics if name not in own_metrics] + [m for m in own_metrics if m],
            "num_threads": settings.thread_count(lookup(params, "num_threads")),
        }

    def _learn_target(self, y: NDArray[Any], init_model: Any) -> None:
        """Note what the training labels are."""

    def _encode(self, y: NDArray[Any]) -> NDArray[Any]:
        """Labels as `train` takes them."""
        return y

    def _recall_target(self, booster: Booster) -> None:
        """What `_learn_target` would have noted, from a loaded model."""

    def _finish(self, booster: Booster) -> None:
        self._Booster, self.fitted_ = booster, True
