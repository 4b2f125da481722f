"""The scikit-learn ranker."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Self

from emberboost.api.callbacks import Callback
from emberboost.api.estimators import inputs, settings
from emberboost.api.estimators.base import LGBMModel, as_keywords
from emberboost.params import SPECS, setting

_EVAL_AT = (1, 2, 3, 4, 5)


class LGBMRanker(LGBMModel):
    """Scores rows so as to order those of each query. LGBMModel describes the parameters."""

    _default_objective = "lambdarank"
    _kind = "ranker"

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
        eval_at: Sequence[int] = _EVAL_AT,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Iterable[Callback] | None = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
    ) -> Self:
        """Train as `LGBMModel.fit` describes. `group` holds each query's size, `eval_at` the ranks to measure at."""
        inputs.require_groups(group, eval_group, eval_set, eval_X, eval_y)
        self._eval_at = eval_at
        return super().fit(**as_keywords(locals(), "eval_at"))

    def _training_params(self, extra_metrics: list[str]) -> dict[str, Any]:
        params = super()._training_params(extra_metrics)
        eval_at = settings.take_argument(params, "eval_at", self._eval_at)
        is_default = isinstance(eval_at, tuple) and eval_at == _EVAL_AT
        is_read = not set(SPECS["eval_at"].metrics).isdisjoint(setting(params, "metric"))
        return params if is_default and not is_read else params | {"eval_at": eval_at}
