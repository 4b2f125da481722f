"""The scikit-learn estimators."""

from __future__ import annotations

import inspect
import json
import os
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from emberboost.api.estimators import settings
from emberboost.api.estimators.bases import HAS_SKLEARN, BaseEstimator, ClassifierMixin, NotFittedError, RegressorMixin
from emberboost.api.estimators.inputs import require_target
from emberboost.api.pickling import Stored
from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError
from emberboost.base.files import FilePath
from emberboost.model.xgboost_model import ESTIMATOR_ATTRIBUTE
from emberboost.xgboost.arguments import or_by_position
from emberboost.xgboost.booster import Booster
from emberboost.xgboost.features import Categories
from emberboost.xgboost.matrix import BorrowingMatrix
from emberboost.xgboost.objective import Objective
from emberboost.xgboost.training import train

Rounds = tuple[int, int] | None

_FOR_TRAIN = """max_depth max_leaves max_bin grow_policy learning_rate verbosity objective booster tree_method n_jobs
    gamma min_child_weight max_delta_step subsample sampling_method colsample_bytree colsample_bylevel colsample_bynode
    reg_alpha reg_lambda scale_pos_weight base_score random_state num_parallel_tree monotone_constraints device
    interaction_constraints validate_parameters max_cat_to_onehot max_cat_threshold multi_strategy
    eval_metric""".split()
_OWN: dict[str, Any] = {"missing": np.nan, "enable_categorical": True, "feature_types": None, "feature_weights": None}
_OWN |= dict.fromkeys(("n_estimators", "importance_type", "early_stopping_rounds", "callbacks"))
_ARGUMENTS = dict.fromkeys(_FOR_TRAIN) | _OWN
# For each argument of a matrix: that of `fit`, and its list for the evaluation sets.
_FIELDS = {
    "weight": ("sample_weight", "sample_weight_eval_set"),
    "base_margin": ("base_margin", "base_margin_eval_set"),
}
_FIELDS |= {"group": ("group", "eval_group"), "qid": ("qid", "eval_qid")}


class XGBModel(Stored, BaseEstimator):
    """Boosted trees behind scikit-learn's interface. Any parameter of `train` may be passed, and None is its default.

    objective: a name, or a function `(y_true, y_pred[, sample_weight]) -> (grad, hess)`.
    eval_metric: a name, a function `(y_true, y_pred[, sample_weight]) -> float`, or a list of these.
    early_stopping_rounds: stop by the last metric on the last of `eval_set`, and predict with the best round.
    missing, enable_categorical, feature_types, feature_weights: as for a DMatrix.
    """

    _public_prefix = "xgboost."
    _kind: ClassVar[str | None] = None
    _Booster: Booster
    objective: Any
    n_estimators: int | None
    feature_types: Any

    def __init__(self, **kwargs: Any) -> None:
        if not HAS_SKLEARN:
            raise ImportError(f"scikit-learn is required for {type(self).__name__}: pip install scikit-learn.")
        for name, default in _ARGUMENTS.items():
            setattr(self, name, kwargs.pop(name, default))
        if isinstance(self.feature_types, Categories):
            raise TypeError("feature_types takes no Categories here: fit reads them from xgb_model by itself.")
        if kwargs:
            self.kwargs = kwargs

    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=own) for name, own in _ARGUMENTS.items()]
        + [inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)]
    )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Those that the constructor takes, which for a subclass without **kwargs are only the ones it lists."""
        taken = settings.closed_arguments(type(self))
        return {name: value for name, value in self._stored_params().items() if taken is None or name in taken}

    def set_params(self, **params: Any) -> Self:
        """A fitted model follows at once, as to another device."""
        for name, value in params.items():
            if name in self._named_params():
                setattr(self, name, value)
            else:
                self.kwargs = getattr(self, "kwargs", {}) | {name: value}
        if self.__sklearn_is_fitted__():
            self._Booster.set_param({name: value for name, value in self.get_xgb_params().items() if name in params})
        return self

    def get_xgb_params(self) -> dict[str, Any]:
        params = {key: value for key, value in self._stored_params().items() if key not in _OWN and not callable(value)}
        if isinstance(params.get("eval_metric"), list | tuple):
            params["eval_metric"] = [metric for metric in params["eval_metric"] if not callable(metric)]
        return params | {"random_state": settings.read_seed(self.random_state)}

    def get_num_boosting_rounds(self) -> int:
        return 100 if self.n_estimators is None else self.n_estimators

    def get_booster(self) -> Booster:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit or load_model first.")
        return self._Booster

    @or_by_position
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train on X and y, measuring each (X, y) of `eval_set`. `xgb_model` is a model to add rounds to."""
        return self._fit(locals())

    @or_by_position
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> Any:
        """Predict with the rounds in `iteration_range`; by default, those up to the best."""
        predicted = self.get_booster().inplace_predict(
            self._features(X),
            iteration_range=self._iteration_range(iteration_range),
            predict_type="margin" if output_margin else "value",
            missing=self.missing,
            validate_features=validate_features,
            base_margin=base_margin,
        )
        return to_host(predicted) if output_margin else self._decided(to_host(predicted))

    def apply(self, X: Any, iteration_range: Rounds = None) -> Any:
        """The node that each row ends in, for each tree."""
        rounds = self._iteration_range(iteration_range)
        return self.get_booster().predict(self._matrix(X), pred_leaf=True, iteration_range=rounds)

    def evals_result(self) -> Any:
        if not getattr(self, "evals_result_", None):
            raise InputError("No evaluation result: `eval_set` was not given to fit.")
        return self.evals_result_

    def save_model(self, fname: FilePath) -> None:
        """As `Booster.save_model`. The file tells the kind of estimator, but not its parameters."""
        booster = self.get_booster().copy()
        if os.fspath(fname).lower().endswith(".onnx"):  # A graph predicts one way only, so it must be this one.
            if self.missing is not None and self.missing == self.missing:
                raise InputError(
                    f"Cannot export missing={self.missing} to ONNX, whose gaps are NaN. Save get_booster() instead, "
                    "and feed it NaN for that value."
                )
            booster = booster[: self._iteration_range(None)[1] or None]
        booster.set_attr(**{ESTIMATOR_ATTRIBUTE: json.dumps({"_estimator_type": self._kind})})
        booster.save_model(fname)

    def load_model(self, fname: FilePath | bytes | bytearray) -> None:
        booster = Booster({name: getattr(self, name) for name in ("n_jobs", "device")}, model_file=fname)
        model = booster._model
        if (kind := model.estimator.get("_estimator_type")) not in (None, self._kind):
            raise TypeError(f"Loading an estimator with different type. Expecting: {self._kind}, got: {kind}")
        if kind is None and not self._predicts(model.objective):
            raise InputError(
                f"A {self._kind} cannot predict with a model of {model.objective}. Load it into a Booster, or into "
                "the estimator of its kind."
            )
        self._recall(booster)
        booster.set_attr(**{ESTIMATOR_ATTRIBUTE: None})
        self.objective, self.booster, self.base_score = model.objective, "gbtree", model.base_score.tolist()
        self._Booster, self.feature_types = booster, booster.feature_types
        self.__dict__.pop("evals_result_", None)

    n_features_in_ = property(lambda self: self.get_booster().num_features())
    best_score = property(lambda self: self.get_booster().best_score)
    best_iteration = property(lambda self: self.get_booster().best_iteration)
    intercept_ = property(lambda self: self.get_booster()._model.base_score.copy())

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        if (names := self.get_booster().feature_names) is None:
            raise AttributeError("`feature_names_in_` is defined only when `X` has feature names.")
        return np.array(names)

    @property
    def feature_importances_(self) -> NDArray[np.float32]:
        """Each feature's share of `importance_type`, by default of the mean "gain"."""
        scores = self.get_booster()._model.importances(self.importance_type or "gain")
        return scores / (scores.sum() or 1)

    def __sklearn_is_fitted__(self) -> bool:
        return "_Booster" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.no_validation = tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.categorical = tags.input_tags.string = self.enable_categorical
        tags.target_tags.multi_output = self._kind == "regressor"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return self._stamp(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_ARGUMENTS | self._unstamp(state))

    def _named_params(self) -> list[str]:
        return sorted(settings.constructor_defaults(type(self)))

    def _stored_params(self) -> dict[str, Any]:
        named = {name: getattr(self, name) for name in self._named_params() if hasattr(self, name)}
        return named | getattr(self, "kwargs", {})

    def _iteration_range(self, given: Rounds) -> tuple[int, int]:
        start, stop = given or (0, 0)
        return start, stop or int(self.get_booster().attr("best_iteration") or -1) + 1

    def _features(self, X: Any) -> Any:
        return X

    def _predicts(self, objective: str) -> bool:
        """Whether a Booster with this objective gives what this kind of estimator promises."""
        if self._kind == "classifier":
            return objective.startswith(("binary:", "multi:", "reg:logistic"))
        return self._kind is None or not objective.startswith("multi:")

    def _decided(self, predicted: Any) -> Any:
        return predicted

    def _recall(self, booster: Booster) -> None:
        """Note what a loaded model says of its labels."""

    def _matrix(self, X: Any, **fields: Any) -> Any:
        options = {name: getattr(self, name) for name in ("missing", "enable_categorical", "feature_types")}
        return self._new_matrix(self._features(X), **fields, **options)

    def _new_matrix(self, X: Any, **arguments: Any) -> Any:
        return BorrowingMatrix(X, **arguments)

    def _train(self, *arguments: Any, **options: Any) -> Booster:
        return train(*arguments, **options)

    def _task(self, data: Any, earlier: Booster | None) -> dict[str, Any]:
        """The parameters that follow from the labels."""
        return {}

    def _fit(self, given: dict[str, Any]) -> Self:
        """`given` are the arguments of `fit`. A fit that fails leaves the estimator as it was."""
        require_target(given["y"], type(self).__name__)
        if given["feature_weights"] is not None and self.feature_weights is not None:
            raise InputError("2 different `feature_weights` are provided. Use the one in the constructor.")
        weights = self.feature_weights if given["feature_weights"] is None else given["feature_weights"]
        training = {"X": given["X"], "label": given["y"]} | {key: given.get(name) for key, (name, _) in _FIELDS.items()}
        sets = [{"X": X, "label": y} for X, y in given["eval_set"] or ()]
        for key, (_, name) in _FIELDS.items():
            entries = [None] * len(sets) if given.get(name) is None else given[name]
            if len(entries) != len(sets):
                raise InputError(
                    f"{name} needs an entry for each of the {len(sets)} in `eval_set`, not {len(entries)}."
                )
            sets = [own | {key: entry} for own, entry in zip(sets, entries, strict=True)]
        data = self._matrix(**training, feature_weights=weights)
        measured = [data if all(own[key] is training[key] for key in own) else self._matrix(**own) for own in sets]
        earlier = given["xgb_model"]
        earlier = earlier.get_booster() if isinstance(earlier, XGBModel) else earlier
        earlier = None if earlier is None else Booster(model_file=earlier)
        task, history = self._task(data, earlier), {}  # type: ignore[var-annotated]
        self._Booster = self._train(
            self.get_xgb_params() | task,
            data,
            self.get_num_boosting_rounds(),
            evals=[(own, f"validation_{number}") for number, own in enumerate(measured)],
            obj=_as_objective(self.objective) if callable(self.objective) else None,
            custom_metric=self._custom_metric(),
            early_stopping_rounds=self.early_stopping_rounds,
            evals_result=history,
            verbose_eval=given["verbose"],
            xgb_model=earlier,
            callbacks=self.callbacks,
        )
        self._recall(self._Booster)
        self.objective = self.objective if callable(self.objective) else task.get("objective", self.objective)
        self.__dict__.pop("evals_result_", None)
        self.__dict__.update({"evals_result_": history} if history else {})
        return self

    def _custom_metric(self) -> Any:
        listed = self.eval_metric
        listed = [listed] if isinstance(listed, str) or not isinstance(listed, Iterable) else listed
        if stray := [own for own in listed if not (own is None or isinstance(own, str) or callable(own))]:
            raise TypeError(f"Invalid type for the `eval_metric`: {type(stray[0]).__name__}. Pass names or functions.")
        functions = list(filter(callable, listed))
        return partial(_measure, functions, self._kind == "ranker") if functions else None


def _weighted(function: Callable[..., Any], scores: Any, data: Any) -> Any:
    weight = data.get_weight()
    return function(data.get_label(), scores, **({"sample_weight": weight} if weight.size else {}))


def _as_objective(function: Callable[..., Any]) -> Any:
    def objective(scores: Any, data: Any) -> Any:
        if data.get_weight().size and "sample_weight" not in inspect.signature(function).parameters:
            raise InputError("The custom objective doesn't have the `sample_weight` parameter, but there are weights.")
        return _weighted(function, scores, data)

    return function if isinstance(function, Objective) else objective


def _measure(functions: list[Any], by_query: bool, scores: Any, data: Any) -> list[tuple[str, float]]:
    def mean_of_queries(function: Any) -> float:
        cuts = data.get_uint_info("group_ptr")[1:-1]
        queries = zip(np.split(data.get_label(), cuts), np.split(scores, cuts), strict=True)
        values = [function(labels, own) if len(labels) > 1 else 1.0 for labels, own in queries]
        return float(np.average(values, weights=data.get_group()))

    names = [getattr(own, "__name__", type(own).__name__) for own in functions]
    values = [mean_of_queries(own) if by_query else _weighted(own, scores, data) for own in functions]
    return list(zip(names, values, strict=True))


class XGBRegressor(RegressorMixin, XGBModel):
    """Predicts numbers, for one column of y or several. XGBModel describes the parameters."""

    _kind = "regressor"

    @or_by_position
    def __init__(self, *, objective: Any = "reg:squarederror", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)


class XGBClassifier(ClassifierMixin, XGBModel):
    """Predicts classes that are numbered from 0, or several columns of 0 and 1. XGBModel describes the parameters."""

    _kind = "classifier"
    classes_ = property(lambda self: self.get_booster() and np.arange(self.n_classes_))

    @or_by_position
    def __init__(self, *, objective: Any = "binary:logistic", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: Rounds = None
    ) -> Any:
        """Each row's probability of each class."""
        booster, rounds = self.get_booster(), self._iteration_range(iteration_range)
        picks_class = booster._model.objective == "multi:softmax"
        options = {"missing": self.missing, "validate_features": validate_features, "base_margin": base_margin}
        kind = "margin" if picks_class else "value"
        values = to_host(booster.inplace_predict(X, iteration_range=rounds, predict_type=kind, **options))
        if picks_class:
            values = np.exp(values - values.max(axis=1, keepdims=True))
            return values / values.sum(axis=1, keepdims=True)
        return values if values.ndim == 2 else np.column_stack([1 - values, values])

    def _decided(self, predicted: Any) -> Any:
        objective = self._Booster._model.objective
        if objective.startswith("multi:"):
            return predicted.argmax(axis=1) if predicted.ndim == 2 else predicted.astype(np.int32)
        return (predicted > (0 if objective == "binary:logitraw" else 0.5)).astype(np.int64)

    def _task(self, data: Any, earlier: Booster | None) -> dict[str, Any]:
        classes, given = data._classes(), str(self.objective)
        n_known = max(earlier._settings["num_class"], 2) if earlier else 0  # A later batch need not hold every class.
        n_classes = max(n_known or len(classes), int(getattr(self, "kwargs", {}).get("num_class") or 0), 2)
        if not np.isin(classes, range(n_classes)).all():
            raise InputError(
                f"Invalid classes inferred from unique values of `y`. Expected: {np.arange(n_classes)}, got {classes}. "
                "Number them from 0, as with sklearn.preprocessing.LabelEncoder."
            )
        if n_classes > 2 or given.startswith("multi:"):
            return {"objective": given if given == "multi:softmax" else "multi:softprob", "num_class": n_classes}
        return {"objective": self.objective if isinstance(self.objective, str) else "binary:logistic"}

    def _recall(self, booster: Booster) -> None:
        self.n_classes_ = max(booster._settings["num_class"], 2)
        if booster._model.estimator.get("classes_", (known := list(range(self.n_classes_)))) != known:
            raise InputError("The model's classes are not numbered from 0. Load it with LGBMClassifier.load_model.")


class XGBRanker(XGBModel):
    """Scores rows so as to order those of each query. A frame may hold its queries in a column named "qid"."""

    _kind = _estimator_type = "ranker"

    @or_by_position
    def __init__(self, *, objective: str = "rank:ndcg", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    @or_by_position
    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        eval_group: Any = None,
        eval_qid: Any = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """As `XGBModel.fit`, with each query's size or each row's query. A weight is for a whole query."""
        if not str(self.objective).startswith("rank:"):
            raise InputError(f"XGBRanker needs an objective that starts with rank:, not {self.objective!r}.")
        return self._fit(locals())

    def score(self, X: Any, y: Any) -> float:
        """The last metric, over the queries in X's column "qid"."""
        booster = self.get_booster()[: self._iteration_range(None)[1] or None]
        return float(booster._evaluate([(self._matrix(X, label=y), "eval")], self._custom_metric(), False)[-1][2])

    def _features(self, X: Any) -> Any:
        return X[[name for name in X.columns if name != "qid"]] if "qid" in getattr(X, "columns", ()) else X

    def _matrix(self, X: Any, **fields: Any) -> Any:
        if "qid" in getattr(X, "columns", ()):
            if fields.get("qid") is not None:
                raise InputError("Found both the special column `qid` in `X` and the argument `qid`. Remove one.")
            fields["qid"] = X["qid"]
        if "label" in fields and fields.get("group") is None and fields.get("qid") is None:
            raise InputError("Either `group` or `qid` is required for ranking, or the special column `qid` in `X`.")
        return super()._matrix(X, **fields)


class _Forest(XGBModel):
    """One round of `n_estimators` parallel trees."""

    @or_by_position
    def __init__(
        self,
        *,
        learning_rate: float = 1.0,
        subsample: float = 0.8,
        colsample_bynode: float = 0.8,
        reg_lambda: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        text = f"XGBoost has deprecated {type(self).__name__}. Use num_parallel_tree with n_estimators=1."
        warnings.warn(text, FutureWarning, stacklevel=3)
        kwargs |= {"subsample": subsample, "colsample_bynode": colsample_bynode}
        super().__init__(learning_rate=learning_rate, reg_lambda=reg_lambda, **kwargs)

    def get_xgb_params(self) -> dict[str, Any]:
        if self.early_stopping_rounds is not None or self.callbacks is not None:
            raise NotImplementedError("A random forest has one round, so no `early_stopping_rounds` or `callbacks`.")
        return super().get_xgb_params() | {"num_parallel_tree": super().get_num_boosting_rounds()}

    def get_num_boosting_rounds(self) -> int:
        return 1


class XGBRFRegressor(_Forest, XGBRegressor):
    pass


class XGBRFClassifier(_Forest, XGBClassifier):
    pass
