"""Losses for classes and probabilities."""

from __future__ import annotations

import math

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.formulas import maths
from emberboost.formulas.language import Array, f32, f64, i64, kernel, larger, smaller
from emberboost.formulas.maths import exp, expm1, log1p
from emberboost.numerics.weights import Weights, row_weight
from emberboost.objectives import labels
from emberboost.objectives.base import BoundObjective
from emberboost.objectives.entry import OBJECTIVES, Entry
from emberboost.objectives.label_kernels import IS_CLASS, IS_POSITIVE
from emberboost.objectives.labels import PROBABILITIES, LabelError, LabelSums, sum_labels
from emberboost.objectives.link_kernels import LEAST_PROBABILITY, LOGISTIC, SOFTMAX, SOFTPLUS
from emberboost.objectives.links import number_text
from emberboost.objectives.pointwise import Pointwise, objective
from emberboost.objectives.row_kernels import store_gradients
from emberboost.params import Params
from emberboost.runtime import Buffer

BLOCK_ROWS = 512
XGBOOST_LEAST_HESSIAN = 1e-16
XGBOOST_PRIOR_OFFSET = 1e-6


def log_odds(mean: float) -> float:
    p = min(max(mean, LEAST_PROBABILITY), 1 - LEAST_PROBABILITY)
    return float(maths.log(p / (1 - p)))


@objective("cross_entropy", link=LOGISTIC, labels=PROBABILITIES, start=lambda rows: [log_odds(rows.mean)])
def cross_entropy_gradients(score: f64, label: f64) -> tuple[f64, f64]:
    odds = exp(-abs(score))
    likelier = 1.0 / (1.0 + odds)
    rarer = odds * likelier
    return (1.0 - label) - rarer if score > 0.0 else rarer - label, likelier * rarer


@objective(
    "cross_entropy_lambda",
    link=SOFTPLUS,
    labels=PROBABILITIES,
    start=lambda rows: [maths.log(expm1(max(rows.mean, LEAST_PROBABILITY)))],
    check=lambda rows: labels.require_exposures(rows.targets, rows.collective, rows.user),
    takes_weight=True,
)
def exposure_gradients(score: f64, label: f64, exposure: f64) -> tuple[f64, f64]:
    """Cross entropy of the chance of an event, 1 - exp(-exposure * softplus(score))."""
    odds = exp(smaller(larger(score, -300.0), 300.0))
    hazard = exposure * log1p(odds)
    chance = -expm1(-hazard)
    slope = exposure * odds / (1.0 + odds)
    bend = (exposure * odds * exp(-hazard) - chance) / chance / chance
    return (1.0 - label / chance) * slope, larger(slope / (1.0 + odds) * (1.0 + label * bend), 0.0)


def _sum_classes(bound: BoundObjective) -> LabelSums:
    n_classes, rows = bound.objective.n_outputs, (bound.backend, bound.targets, bound.collective)
    return sum_labels(*rows, labels.classes(n_classes), bound.user, IS_CLASS, n_classes)


class Logistic(Pointwise):
    """A logistic loss for each label column (`binary`), or for each class against the rest (`multiclassova`)."""

    def sum_labels(self) -> LabelSums:
        if not self.objective.entry.is_per_column:
            return _sum_classes(self)
        rows = (self.backend, self.targets, self.collective)
        try:
            return sum_labels(*rows, labels.ZERO_OR_ONE, self.user, IS_POSITIVE)
        except LabelError as not_zero_or_one:
            try:
                return sum_labels(*rows, labels.SIGNS, self.user, IS_POSITIVE)
            except LabelError:
                raise not_zero_or_one from None

    def prepare(self) -> None:
        super().prepare()
        sums, n_outputs = self.sums, self.objective.n_outputs
        self.settings = [(*own, *self._weigh_classes(n)) for own, n in zip(self.settings, sums.n_hits, strict=True)]
        if not all(map(self.needs_tree, range(n_outputs))):
            log.warning("Contains only one class" if n_outputs == 1 else "Some class has no rows, or all.")
        if n_outputs == 1:
            log.info(f"Number of positive: {sums.n_hits[0]}, number of negative: {sums.n_rows - sums.n_hits[0]}")

    def _weigh_classes(self, n_positive: int) -> tuple[float, float]:
        """Return the weights of the negative and the positive class."""
        n_negative = self.sums.n_rows - n_positive
        if self.params.is_unbalance and n_positive and n_negative:
            return max(n_positive / n_negative, 1.0), max(n_negative / n_positive, 1.0)
        return 1.0, self.params.scale_pos_weight

    def needs_tree(self, output: int) -> bool:
        return 0 < self.sums.n_hits[output] < self.sums.n_rows

    def start_scores(self) -> list[float]:
        return [
            log_odds(share * positive_weight / (share * positive_weight + (1 - share) * negative_weight)) / slope
            for share, (_, slope, negative_weight, positive_weight) in zip(self.sums.means, self.settings, strict=True)
        ]


def _slope(params: Params) -> list[float]:
    if params.is_unbalance and abs(params.scale_pos_weight - 1) > 1e-6:
        raise InputError("Cannot set is_unbalance and scale_pos_weight at the same time. Remove one of them.")
    return [params.sigmoid]


def _classes(params: Params) -> range:
    return range(params.num_class)


_LOGISTIC = {"bound": Logistic, "link": LOGISTIC, "settings": _slope, "takes_weight": True}


@objective("binary", levels=lambda params: [1], line=lambda p: f"binary sigmoid:{number_text(p.sigmoid)}", **_LOGISTIC)
@objective(
    "multiclassova",
    line=lambda params: f"multiclassova num_class:{params.num_class} sigmoid:{number_text(params.sigmoid)}",
    levels=_classes,
    takes_columns=False,
    **_LOGISTIC,
)
def binary_gradients(
    score: f64, label: f64, weight: f64, positive_label: f64, slope: f64, negative_weight: f64, positive_weight: f64
) -> tuple[f64, f64]:
    side = 1.0 if label == positive_label else -1.0
    miss = slope / (1.0 + exp(side * slope * score))
    weight *= positive_weight if label == positive_label else negative_weight
    return -side * miss * weight, miss * (slope - miss) * weight


@kernel
def softmax_gradients(
    block: i64,
    block_rows: i64,
    scores: Array[f64],
    n_rows: i64,
    n_classes: i64,
    labels: Array[f32],
    weights: Weights,
    curvature: f64,
    least_hessian: f64,
    tops: Array[f64],
    totals: Array[f64],
    gradients: Array[f32],
) -> None:
    """The inner loops run over a block of rows, so that a CPU vectorises them. On a GPU a block is one row."""
    start = block * block_rows
    stop = min(start + block_rows, n_rows)
    for row in range(start, stop):
        tops[row] = scores[row]
        totals[row] = 0.0
    for k in range(1, n_classes):
        for row in range(start, stop):
            tops[row] = larger(tops[row], scores[k * n_rows + row])
    for k in range(n_classes):
        for row in range(start, stop):
            totals[row] += exp(scores[k * n_rows + row] - tops[row])
    for row in range(start, stop):
        totals[row] = 1.0 / totals[row]
    for k in range(n_classes):
        for row in range(start, stop):
            p = exp(scores[k * n_rows + row] - tops[row]) * totals[row]
            weight = row_weight(weights, row)
            gradient = (p - f64(f64(labels[row]) == f64(k))) * weight
            hessian = larger(curvature * p * (1.0 - p) * weight, least_hessian)
            store_gradients(gradients, k * n_rows + row, gradient, hessian)


class Softmax(BoundObjective):
    """LightGBM's `multiclass`, and XGBoost's `multi:softprob` and `multi:softmax`, which step and start otherwise."""

    def prepare(self) -> None:
        self._priors, self._as_xgboost = _sum_classes(self).means, self.objective.name != "multiclass"
        self._scratch = [self.backend.empty(self.targets.n_rows, np.float64) for _ in range(2)]

    def needs_tree(self, output: int) -> bool:
        return self._as_xgboost or LEAST_PROBABILITY < self._priors[output] < 1 - LEAST_PROBABILITY

    def start_scores(self) -> list[float]:
        if not self._as_xgboost:
            return [float(maths.log(max(prior, LEAST_PROBABILITY))) for prior in self._priors]
        logs = [float(maths.log(prior + XGBOOST_PRIOR_OFFSET)) for prior in self._priors]
        centre = math.fsum(logs) / len(logs)
        return [value - centre for value in logs]

    def compute_gradients(self, scores: Buffer, gradients: Buffer) -> None:
        targets, n_classes = self.targets, self.objective.n_outputs
        hessian = (2.0, XGBOOST_LEAST_HESSIAN) if self._as_xgboost else (n_classes / (n_classes - 1), 0.0)
        rows = (scores, targets.n_rows, n_classes, targets.label, targets.weights)
        block_rows = self.backend.pick(cpu=BLOCK_ROWS, gpu=1)
        arguments = (block_rows, *rows, *hessian, *self._scratch, gradients)
        n_blocks = -(-targets.n_rows // block_rows)
        self.backend.map(softmax_gradients, n_blocks, *arguments, cost=2 * n_classes * block_rows)


def _softmax_line(params: Params) -> str:
    """A model of probabilities is the same to every reader, whichever hessian grew it."""
    return f"{'multi:softmax' if params.objective == 'multi:softmax' else 'multiclass'} num_class:{params.num_class}"


OBJECTIVES.update(
    dict.fromkeys(
        ("multiclass", "multi:softprob", "multi:softmax"),
        Entry(bound=Softmax, link=SOFTMAX, line=_softmax_line, levels=_classes, takes_columns=False),
    )
)
