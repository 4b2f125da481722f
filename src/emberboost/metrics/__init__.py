"""Metrics, computed where the scores are. Their sums are exact, so every device reports the same bits."""

from __future__ import annotations

from collections.abc import Callable

from emberboost.base import log
from emberboost.metrics import areas, classes, losses, ranking, survival, xgboost  # noqa: F401 - they fill the table.
from emberboost.metrics.base import METRICS, BoundMetric, Metric, Result
from emberboost.objectives import Objective
from emberboost.params import Params, did_you_mean

__all__ = ["BoundMetric", "Metric", "Result", "create_metrics", "find_metric"]


def find_metric(name: str) -> Callable[..., BoundMetric] | None:
    """Some of XGBoost's metrics take a number after an @, and a minus at the end."""
    return METRICS.get(name.removesuffix("-").partition("@")[0] if xgboost.WITH_ARGUMENT.fullmatch(name) else name)


def create_metrics(params: Params, objective: Objective | None) -> list[Metric]:
    metrics = []
    for name in dict.fromkeys(params.metric):
        if bound := find_metric(name):
            metrics.append(Metric(name, params, objective, bound))
        elif name != "custom":  # Not an error: LightGBM's users name their own metric here to switch the default off.
            log.warning(f"Unknown metric: {name}.{did_you_mean(name, METRICS)} No built-in metric is computed for it.")
    return metrics
