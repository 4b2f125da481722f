"""The scikit-learn regressor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Self

from emberboost.api.callbacks import Callback
from emberboost.api.estimators.base import LGBMModel, as_keywords
from emberboost.api.estimators.bases import RegressorMixin


class LGBMRegressor(RegressorMixin, LGBMModel):
    """Predicts a number for each column of y. LGBMModel describes the parameters."""

    _default_objective = "regression"
    _kind = "regressor"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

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
