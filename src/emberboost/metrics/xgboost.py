"""XGBoost's metrics that differ from LightGBM's. Their names start with `xgboost:`, and may end in `@` and a number."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from emberboost.base.errors import InputError
from emberboost.formulas.language import Array, f32, f64, i32, i64, kernel, larger, sqrt
from emberboost.formulas.maths import log, log1p
from emberboost.metrics import area_kernels as areas
from emberboost.metrics.areas import SegmentMetric
from emberboost.metrics.base import METRICS, BoundMetric, Metric, Result
from emberboost.metrics.classes import XGBOOST_LEAST_PROBABILITY
from emberboost.metrics.losses import tweedie_loss
from emberboost.metrics.pointwise import PointwiseMetric, metric
from emberboost.metrics.ranking import RankingMetric
from emberboost.metrics.survival import CoxMetric
from emberboost.model.xgboost_objectives import EPSILON
from emberboost.numerics.sorting import MAX_ITEMS
from emberboost.numerics.weights import Weights, whole_weight
from emberboost.objectives import BoundTargets, labels
from emberboost.objectives.queries import LABELS_AS_GAINS
from emberboost.objectives.special import log_gamma
from emberboost.objectives.xgboost import signed_times
from emberboost.objectives.xgboost_ranking import TOP_ROWS, ndcg_gains
from emberboost.runtime import Backend, Buffer

NDCG, MAP, PRECISION, ROC, PRECISION_CURVE = range(5)
WITH_ARGUMENT = re.compile(r"xgboost:((error|tweedie-nloglik|pre)@.*|(ndcg|map)(@.*|-))")
_BY_QUERY = {"ndcg": NDCG, "map": MAP, "pre": PRECISION, "auc": ROC, "aucpr": PRECISION_CURVE}


def _argument(name: str, default: float) -> float:
    """The number in a name such as error@0.7 or ndcg@5-."""
    text = name.removesuffix("-").partition("@")[2]
    try:
        return float(text) if text else default
    except ValueError:
        raise InputError(f"The metric {name.removeprefix('xgboost:')!r} needs a number after its @.") from None


class WithArgument(PointwiseMetric):
    """The entry's one setting is the default for the number in the name."""

    def prepare(self) -> None:
        (default,) = self.entry.settings(self.params)
        self.entry = replace(self.entry, settings=lambda params: [_argument(self.name, default)])
        super().prepare()


metric("xgboost:tweedie-nloglik", bound=WithArgument, settings=lambda params: [params.tweedie_variance_power])(
    tweedie_loss
)


@metric("xgboost:error", bound=WithArgument, settings=lambda params: [0.5])
def error_above(prediction: f64, label: f64, threshold: f64) -> f64:
    return 1.0 - label if prediction > threshold else label


@metric("xgboost:logloss")
def soft_logloss(p: f64, label: f64) -> f64:
    hit, miss = larger(p, XGBOOST_LEAST_PROBABILITY), larger(1.0 - p, XGBOOST_LEAST_PROBABILITY)
    return -(label * log(hit) + (1.0 - label) * log(miss))


@metric("xgboost:rmsle", finish=lambda total, sums: math.sqrt(total / sums.weight))
def squared_log_error(prediction: f64, label: f64) -> f64:
    error = log1p(prediction) - log1p(label)
    return error * error


@metric("xgboost:mape")
def plain_relative_error(prediction: f64, label: f64) -> f64:
    return abs((prediction - label) / label)


@metric("xgboost:mphe", settings=lambda params: [params.huber_slope])
def pseudo_huber_loss(prediction: f64, label: f64, slope: f64) -> f64:
    ratio = (prediction - label) / slope
    return slope * slope * (sqrt(1.0 + ratio * ratio) - 1.0)


@metric("xgboost:poisson-nloglik")
def poisson_likelihood(prediction: f64, label: f64) -> f64:
    mean = larger(prediction, XGBOOST_LEAST_PROBABILITY)
    return log_gamma(label + 1.0) + mean - label * log(mean)


@metric("xgboost:gamma-deviance")
def mean_gamma_deviance(prediction: f64, label: f64) -> f64:
    ratio = (label + EPSILON) / (prediction + EPSILON)
    return 2.0 * (ratio - log(ratio) - 1.0)


class SignedCoxMetric(CoxMetric):
    read_labels = staticmethod(signed_times)


METRICS["xgboost:cox-nloglik"] = SignedCoxMetric


@kernel
def enter_one_against_rest(entry: i64, n_rows: i64, classes: Array[f32], weights: Weights, sides: Array[i64]) -> None:
    weight = whole_weight(weights, entry % n_rows)
    sides[entry] = weight if i64(f64(classes[entry % n_rows])) == entry // n_rows else -weight


class CurveArea(SegmentMetric):
    """The mean over label columns, or over each class against the rest; under ROC a class counts by its weight."""

    def prepare(self) -> None:
        targets, n_outputs = self.targets, self.n_outputs
        self._has_classes = n_outputs > targets.n_labels
        valid = labels.classes(n_outputs) if self._has_classes else labels.FINITE
        weights = self.whole_weights(valid, n_outputs)
        by_roc = areas.WEIGHTED_ROC if self._has_classes else areas.MEAN_ROC
        kind = areas.PRECISION_CURVE if self.name.endswith("aucpr") else by_roc
        self.lay_out(np.arange(n_outputs + 1) * targets.n_rows, kind)
        rows = (targets.n_rows, targets.label, weights, self._segments.sides)
        self.backend.map(enter_one_against_rest if self._has_classes else areas.enter_rows, rows[-1].size, *rows)
        self._chances = self.backend.empty(self._segments.n_entries * self._has_classes, np.float64)

    def add_up(self, scores: Buffer) -> None:
        if self._has_classes:
            self.link.apply(self.backend, scores, self.targets.n_rows, self.n_outputs, into=self._chances)
        super().add_up(self._chances if self._has_classes else scores)


@kernel
def judge_query(
    query: i64,
    kind: i64,
    cutoff: i64,
    starts: Array[i64],
    order: Array[i32],
    scores: Array[f64],
    gains: Array[f64],
    totals: Array[f64],
    ideals: Array[f64],
) -> None:
    """Write what a query's order achieves and the most that it could; that is 0 if it cannot be ranked."""
    start, stop = starts[query], starts[query + 1]
    total, ideal = 0.0, 0.0
    if kind == PRECISION:
        for place in range(start, min(stop, start + cutoff)):
            total, ideal = total + gains[order[place]], ideal + 1.0
    elif kind == ROC:
        for place in range(start, stop):
            for later in range(place + 1, stop):
                high, low = order[place], order[later]
                if gains[high] != gains[low]:
                    total += 0.5 if scores[high] == scores[low] else f64(gains[high] > gains[low])
                    ideal += 1.0
    else:
        hits, misses, counted_hits, counted_misses = 0.0, 0.0, 0.0, 0.0
        for place in range(start, stop):
            hits, misses = hits + gains[order[place]], misses + 1.0 - gains[order[place]]
            if place + 1 == stop or scores[order[place]] != scores[order[place + 1]]:
                total += areas.precision_strip(hits - counted_hits, misses - counted_misses, hits, misses)
                counted_hits, counted_misses = hits, misses
        ideal = hits if misses > 0.0 else 0.0
    totals[query], ideals[query] = total, ideal


@kernel
def weigh_shares(
    query: i64, n_queries: i64, weights: Array[f64], ideals: Array[f64], unranked: f64, terms: Array[f64]
) -> None:
    """From each query's total to terms[(weighted share, weight), query]. A negative `unranked` leaves those out."""
    weight = weights[query] if ideals[query] > 0.0 or unranked >= 0.0 else 0.0
    terms[query] = weight * (terms[query] / ideals[query] if ideals[query] > 0.0 else unranked)
    terms[n_queries + query] = weight


class QueryMetric(RankingMetric):
    n_sums = 2

    def prepare(self) -> None:
        self._kind = _BY_QUERY[self.name.removeprefix("xgboost:").removesuffix("-").partition("@")[0]]
        if self.targets.host.group_starts is None:  # All rows are then one query.
            whole = np.array([0, self.targets.n_rows])
            self.targets = replace(self.targets, host=replace(self.targets.host, group_starts=whole))
        super().prepare()

    def cutoffs(self) -> list[int]:
        cutoff = _argument(self.name, TOP_ROWS)
        if not 1 <= cutoff <= MAX_ITEMS:
            raise InputError(f"{self.user} needs a rank from 1 to {MAX_ITEMS:,} after its @.")
        return [int(cutoff)]

    def gains(self) -> tuple[float, ...] | None:
        return {NDCG: ndcg_gains(self.params), ROC: LABELS_AS_GAINS}.get(self._kind)

    def add_up(self, scores: Buffer) -> None:
        run, queries, terms, n_queries = self.backend.map, self._queries, self._terms, self._queries.n_queries
        if self._kind in (NDCG, MAP):
            queries.total_gains(scores, terms)
        else:
            rows = (queries.starts, queries.sorter.sort(scores)[1], scores, queries.gains)
            cost = queries.mean_size ** (1 + (self._kind == ROC))
            run(judge_query, n_queries, self._kind, self._cutoffs[0], *rows, terms, queries.ideals, cost=cost)
        unranked = -1.0 if self._kind in (ROC, PRECISION_CURVE) else float(not self.name.endswith("-"))
        run(weigh_shares, n_queries, n_queries, self._weights, queries.ideals, unranked, terms)
        self.totals.add_rows(terms)

    def results(self, totals: list[float]) -> list[Result]:
        total, weight = totals
        return [(self.name, total / weight if weight else math.nan, True)]


def _area(metric: Metric, backend: Backend, targets: BoundTargets, *others: Any) -> BoundMetric:
    return (CurveArea if targets.host.group_starts is None else QueryMetric)(metric, backend, targets, *others)


METRICS.update({f"xgboost:{name}": _area if name.startswith("auc") else QueryMetric for name in _BY_QUERY})
