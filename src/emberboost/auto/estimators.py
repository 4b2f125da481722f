"""The scikit-learn estimators that need no tuning."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from emberboost.api.booster import Booster
from emberboost.api.estimators import inputs, sets, settings
from emberboost.api.estimators.base import OnClassOrInstance
from emberboost.api.estimators.bases import HAS_SKLEARN, BaseEstimator, ClassifierMixin, NotFittedError, RegressorMixin
from emberboost.api.pickling import Stored
from emberboost.auto.fitting import Options, fit_auto
from emberboost.auto.intervals import predict_interval
from emberboost.auto.summary import RECORD, summarise
from emberboost.base import log
from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError, LightGBMError
from emberboost.base.files import FilePath
from emberboost.data.schema import default_names


class AutoModel(Stored, BaseEstimator):
    """Derives features, searches settings on folds and blends the best, into one Booster: `booster_`.

    effort: "fast", "good" or "best".
    time_limit: seconds after which the search ends with the best model so far.
    metric: what to make best, by its name in `train`. By default, the log loss or the RMSE.
    monotone_constraints: 1, 0 or -1 for each column, or a dict by column name.
    n_jobs: threads, as joblib counts them. None means one for each physical core.
    random_state: the seed. Without a time limit, it and the data decide the model, on every device.
    verbose: 1 shows the progress of a long fit, 0 does not.
    """

    def __init__(
        self,
        effort: str = "good",
        *,
        time_limit: float | None = None,
        metric: str | None = None,
        monotone_constraints: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        device_type: str = "auto",
        verbose: int = 1,
    ) -> None:
        if not HAS_SKLEARN:
            raise LightGBMError(f"scikit-learn is required for {type(self).__name__}: pip install scikit-learn.")
        self.effort = effort
        self.time_limit = time_limit
        self.metric = metric
        self.monotone_constraints = monotone_constraints
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.device_type = device_type
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None) -> Self:
        """X is a frame or an array. Text, categories, dates and gaps need no preparation.

        groups: rows of one group, such as a customer's, are held out together.
        time: rows are predicted from earlier ones only. Either holds a value for each row, or names a column of X.
        """
        features, target = inputs.read_features(X), inputs.read_target(y, type(self).__name__)
        if target.ndim != 1:
            raise InputError(f"y should be a 1d array, but its shape is {target.shape}.")
        classes, label = self._encode(target)
        device = {"device_type": self.device_type, "num_threads": settings.thread_count(self.n_jobs)}
        seed = settings.read_seed(self.random_state)
        options = Options(self.effort, self.time_limit, self.metric, self.monotone_constraints, seed or 0, device)
        weight = sets.combine_weights(sample_weight, None, target)
        with log.verbosity_kept():
            log.set_verbosity(self.verbose)
            fitted = fit_auto(
                features, label, None if classes is None else classes.tolist(), options, weight, groups, time
            )
        self.booster_, self.oof_prediction_ = fitted
        if classes is not None:
            self.classes_ = classes
        return self

    def shap_values(self, X: Any) -> Any:
        """[row, column], or [row, class, column] for several classes, in raw score. The expected value comes last."""
        values, n_outputs = self._predict(X, pred_contrib=True), self._booster.num_model_per_iteration()
        return values if n_outputs == 1 else values.reshape(len(values), n_outputs, self.n_features_in_ + 1)

    def summary(self) -> str:
        """The out-of-fold score and what the search chose, in a few lines."""
        return summarise(self._booster._forest)

    def save_model(self, filename: FilePath) -> Self:
        """Write one file, which `load_model`, a Booster and the command line all read."""
        self._booster.save_model(filename)
        return self

    @OnClassOrInstance
    def load_model(self: Any, filename: FilePath) -> Any:
        """Become the fitted model in this file, and return the estimator. It may be called on the class too."""
        booster = Booster(model_file=filename)
        summarise(booster._forest)
        if (booster.class_labels is not None) != isinstance(self, ClassifierMixin):
            other = "AutoRegressor" if booster.class_labels is None else "AutoClassifier"
            raise InputError(f"The file holds an {other}'s model. Load it with {other}.load_model.")
        record = booster.attributes[RECORD]
        self.booster_, self.effort, self.metric = booster, record.get("effort", "good"), record["metric"]
        self.monotone_constraints = signs if any(signs := booster._forest.monotone_constraints) else None
        if hasattr(self, "oof_prediction_"):  # Of an earlier fit.
            del self.oof_prediction_
        if booster.class_labels is not None:
            self.classes_ = np.array(booster.class_labels)
        return self

    @property
    def oof_score_(self) -> float:
        """The metric on rows that the measured models did not see."""
        return float(self._booster.attributes[RECORD]["score"])

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each column's share of the gain, with that of the features derived from it."""
        gains = self._booster.feature_importance("gain")
        return gains / (gains.sum() or 1.0)

    @property
    def n_features_in_(self) -> int:
        return self._booster.num_feature()

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        names = self._booster.schema.feature_names
        if names == default_names(len(names)):
            raise AttributeError("There is no feature_names_in_. The training data did not have feature names.")
        return np.array(names, object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "booster_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return self._stamp(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(self._unstamp(state))

    @property
    def _booster(self) -> Booster:
        if not hasattr(self, "booster_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.booster_

    def _encode(self, y: NDArray[Any]) -> tuple[NDArray[Any] | None, NDArray[Any]]:
        """The classes, if there are any, and the labels as numbers."""
        return None, y

    def _predict(self, X: Any, **options: Any) -> Any:
        return self._booster.predict(self._rows(X), **options, **self._threads)

    def _rows(self, X: Any) -> Any:
        return inputs.read_rows_for(self._booster, X, type(self).__name__)

    @property
    def _threads(self) -> dict[str, Any]:
        return {} if self.n_jobs is None else {"num_threads": settings.thread_count(self.n_jobs)}


class AutoClassifier(ClassifierMixin, AutoModel):
    """Predicts classes, whose labels may be of any type, with no tuning. AutoModel describes the parameters."""

    def predict(self, X: Any) -> Any:
        """The likeliest class of each row."""
        likeliest = to_host(self.predict_proba(X).argmax(axis=1))
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> Any:
        """Each row's probability of each of `classes_`."""
        shares = to_host(self._predict(X))
        return shares if shares.ndim == 2 else np.column_stack([1.0 - shares, shares])

    def decision_function(self, X: Any) -> Any:
        """The raw scores, which SHAP values add up to."""
        return self._predict(X, raw_score=True)

    def _encode(self, y: NDArray[Any]) -> tuple[NDArray[Any] | None, NDArray[Any]]:
        classes = inputs.find_classes(y)
        return classes, np.searchsorted(classes, y)


class AutoRegressor(RegressorMixin, AutoModel):
    """Predicts numbers, with no tuning. AutoModel describes the parameters."""

    def predict(self, X: Any) -> Any:
        return self._predict(X)

    def predict_interval(self, X: Any, level: float = 0.9) -> Any:
        """Rows of (low, high), which hold this share of the targets of rows like those in training."""
        return predict_interval(self._booster, self._rows(X), level, **self._threads)
