"""Log loss and errors over several classes."""

from __future__ import annotations

from emberboost.formulas.language import Array, device_function, f32, f64, i64, kernel, larger
from emberboost.formulas.maths import exp, log
from emberboost.metrics.base import METRICS, Result, SummedMetric
from emberboost.numerics.accumulator import Accumulators, add_term, chunk_of, close_sum, open_sum
from emberboost.numerics.exact_sums import ExactSums
from emberboost.numerics.weights import Weights, row_weight
from emberboost.objectives import labels
from emberboost.objectives.link_kernels import LEAST_PROBABILITY, SOFTMAX, best_class, linked, softmax_scale
from emberboost.runtime import Buffer

CLASS_LOGLOSS, OUTSIDE_TOP, NOT_BEST = range(3)
XGBOOST_LEAST_PROBABILITY = 1e-16


@device_function
def _class_loss(
    scores: Array[f64], row: i64, n_rows: i64, n_classes: i64, label: i64, link: i64, slope: f64, kind: i64, limit: f64
) -> f64:
    """`limit` is the least probability for CLASS_LOGLOSS, and the number of best classes for OUTSIDE_TOP."""
    if kind == NOT_BEST:
        return f64(best_class(scores, row, n_rows, n_classes) != label)
    own = linked(link, slope, scores[label * n_rows + row])  # The softmax is left out here: it keeps the order.
    if kind == OUTSIDE_TOP:
        n_as_likely = 0
        for k in range(n_classes):
            n_as_likely += i64(linked(link, slope, scores[k * n_rows + row]) >= own)
        return f64(f64(n_as_likely) > limit)
    if link == SOFTMAX:
        top, total = softmax_scale(scores, row, n_rows, n_classes)
        own = exp(own - top) / total
    return -log(larger(own, limit))


@kernel
def sum_class_losses(
    chunk: i64,
    sums: Accumulators,
    scores: Array[f64],
    n_rows: i64,
    n_classes: i64,
    labels: Array[f32],
    weights: Weights,
    link: i64,
    slope: f64,
    kind: i64,
    limit: f64,
) -> None:
    at = open_sum(sums, chunk, 0)
    high, low = 0.0, 0.0
    start, stop, step = chunk_of(sums, chunk, n_rows)
    for row in range(start, stop, step):
        loss = _class_loss(scores, row, n_rows, n_classes, i64(f64(labels[row])), link, slope, kind, limit)
        high, low = add_term(sums, at, high, low, loss * row_weight(weights, row))
    close_sum(sums, at, high, low)


class ClassMetric(SummedMetric):
    def prepare(self) -> None:
        self.targets.require_labels(1, self.user)
        self._weight = self.sum_labels(labels.classes(self.n_outputs)).weight
        self.totals = ExactSums(self.backend, self.collective, self.targets.n_rows)
        top_k = self.params.multi_error_top_k
        self._loss = {
            "multi_logloss": (CLASS_LOGLOSS, LEAST_PROBABILITY),
            "mlogloss": (CLASS_LOGLOSS, XGBOOST_LEAST_PROBABILITY),
            "multi_error": (OUTSIDE_TOP, top_k),
            "merror": (NOT_BEST, 0),
        }[self.name]
        if self.name == "multi_error" and top_k > 1:
            self.name += f"@{top_k}"

    def add_up(self, scores: Buffer) -> None:
        targets, link = self.targets, self.link
        rows = (scores, targets.n_rows, self.n_outputs, targets.label, targets.weights)
        self.totals.add(sum_class_losses, *rows, link.kind, link.slope, *self._loss, cost=2 * self.n_outputs)

    def results(self, totals: list[float]) -> list[Result]:
        return [(self.name, totals[0] / self._weight, False)]


METRICS.update(dict.fromkeys(("multi_logloss", "multi_error", "mlogloss", "merror"), ClassMetric))
