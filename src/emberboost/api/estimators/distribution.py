"""The scikit-learn estimator of a label's whole distribution."""

from __future__ import annotations

from typing import Any, Self

from emberboost.api import distributions
from emberboost.api.booster import Booster
from emberboost.api.estimators import inputs, sets
from emberboost.api.estimators.bases import RegressorMixin
from emberboost.api.estimators.self_stopping import SelfStopping
from emberboost.base.errors import InputError


class DistributionRegressor(RegressorMixin, SelfStopping):
    """Predicts a distribution for each row, and intervals that hold their level. It stops early by itself.

    family: "normal", "lognormal", "gamma", "student_t" or "negative_binomial".
    kwargs: LGBMModel's parameters, or any of `train`. `n_estimators` is the most rounds to try.
    """

    _kind = "distribution estimator"

    def __init__(self, family: str = "normal", **kwargs: Any) -> None:
        self.family = family
        super().__init__(**kwargs)

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        init_score: Any = None,
        groups: Any = None,
    ) -> Self:
        """`offset` is a known part of the location, or for the positive families of its log, such as log(exposure).

        It may be a column's name, and `init_score` is another name for it, here and in the `predict` methods.
        `groups` has an id for each row, such as its customer's. Intervals then hold for new groups.
        """
        label, offset = inputs.read_target(y, type(self).__name__), _either(offset, init_score)
        weight = sets.combine_weights(sample_weight, None, label)
        return self._fit_with(
            X,
            lambda rows, params: distributions.fit_distribution(
                rows, label, self.family, params, weight, offset, groups
            ),
        )

    def predict(self, X: Any, offset: Any = None, *, init_score: Any = None) -> Any:  # type: ignore[override]
        """Each row's mean."""
        return self._predict_with(distributions.mean, X, _either(offset, init_score))

    def predict_dist(self, X: Any, offset: Any = None, *, init_score: Any = None) -> Any:
        """A frozen SciPy distribution, whose parameters have an element for each row."""
        return self._predict_with(distributions.frozen_distribution, X, _either(offset, init_score))

    def predict_interval(self, X: Any, level: float = 0.9, offset: Any = None, *, init_score: Any = None) -> Any:
        """Rows of (low, high), calibrated on rows that the trees did not see. They hold even if the family is wrong."""
        return self._predict_with(distributions.predict_interval, X, level, _either(offset, init_score))

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The R² of the means, as for any regressor."""
        from sklearn.metrics import r2_score

        return float(r2_score(y, self.predict(X, offset), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family not in ("normal", "student_t")
        return tags

    def _recall_target(self, booster: Booster) -> None:
        family = distributions.family_of(booster)
        if family is None:
            raise InputError("The file's model does not predict a distribution. Load it as a Booster.")
        self.family = family


def _either(offset: Any, init_score: Any) -> Any:
    if offset is not None and init_score is not None:
        raise InputError("init_score is another name for offset. Pass one of them.")
    return init_score if offset is None else offset
