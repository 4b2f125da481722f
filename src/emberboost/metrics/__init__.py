"""Metrics, computed where the scores are. Their sums are exact, so every device reports the same bits."""

from __future__ import annotations

from emberboost.base import log
from emberboost.metrics.areas import AreaMetric, AucMu
from emberboost.metrics.base import BoundMetric, Metric, Result
from emberboost.metrics.pointwise import POINTWISE, ClassMetric, PointwiseMetric
from emberboost.metrics.ranking import RankingMetric
from emberboost.objectives import Objective
from emberboost.params import Params, did_you_mean

__all__ = ["BoundMetric", "Metric", "Result", "create_metrics"]

_FAMILIES: dict[str, type[BoundMetric]] = {
    **dict.fromkeys(POINTWISE, PointwiseMetric),
    **dict.fromkeys(("multi_logloss", "multi_error", "mlogloss", "merror"), ClassMetric),
    **dict.fromkeys(("auc", "average_precision"), AreaMetric),
    **dict.fromkeys(("ndcg", "map"), RankingMetric),
    "auc_mu": AucMu,
}


def create_metrics(params: Params, objective: Objective | None) -> list[Metric]:
    metrics = []
    for name in dict.fromkeys(params.metric):
        if name in _FAMILIES:
            metrics.append(Metric(name, params, objective, _FAMILIES[name]))
        elif name != "custom":  # Not an error: LightGBM's users name their own metric here to switch the default off.
            log.warning(
                f"Unknown metric: {name}.{did_you_mean(name, _FAMILIES)} No built-in metric is computed for it."
            )
    return metrics
