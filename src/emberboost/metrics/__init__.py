"""Metrics, computed where the scores are. Their sums are exact, so every device reports the same bits."""

from __future__ import annotations

from emberboost.base import log
from emberboost.metrics import areas, classes, losses, ranking, survival  # noqa: F401 - they fill the table.
from emberboost.metrics.base import METRICS, BoundMetric, Metric, Result
from emberboost.objectives import Objective
from emberboost.params import Params, did_you_mean

__all__ = ["BoundMetric", "Metric", "Result", "create_metrics"]


def create_metrics(params: Params, objective: Objective | None) -> list[Metric]:
    metrics = []
    for name in dict.fromkeys(params.metric):
        if name in METRICS:
            metrics.append(Metric(name, params, objective, METRICS[name]))
        elif name != "custom":  # Not an error: LightGBM's users name their own metric here to switch the default off.
            log.warning(f"Unknown metric: {name}.{did_you_mean(name, METRICS)} No built-in metric is computed for it.")
    return metrics
