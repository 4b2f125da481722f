"""Metrics that average a loss over rows. With several outputs they report the mean over outputs."""

from __future__ import annotations

import math

import numpy as np

from emberboost.metrics import pointwise_kernels as kinds
from emberboost.metrics.base import BoundMetric, Result
from emberboost.numerics.exact_sums import ExactSums
from emberboost.objectives import Link, labels
from emberboost.objectives.link_kernels import SOFTPLUS, SORTED
from emberboost.objectives.pointwise import single_alpha
from emberboost.runtime import Buffer

NO_SPREAD = 1e-35  # Below this sum of squares, labels count as constant.
XGBOOST_LEAST_PROBABILITY = 1e-16

POINTWISE = {
    "l2": (kinds.L2, labels.FINITE),
    "rmse": (kinds.L2, labels.FINITE),
    "r2": (kinds.L2, labels.FINITE),
    "l1": (kinds.L1, labels.FINITE),
    "quantile": (kinds.QUANTILE, labels.FINITE),
    "huber": (kinds.HUBER, labels.FINITE),
    "fair": (kinds.FAIR, labels.FINITE),
    "mape": (kinds.MAPE, labels.FINITE),
    "poisson": (kinds.POISSON, labels.FINITE),
    "gamma": (kinds.GAMMA, labels.POSITIVE),
    "gamma_deviance": (kinds.GAMMA_DEVIANCE, labels.POSITIVE),
    "tweedie": (kinds.TWEEDIE, labels.FINITE),
    "binary_logloss": (kinds.BINARY_LOGLOSS, labels.FINITE),
    "binary_error": (kinds.BINARY_ERROR, labels.FINITE),
    "cross_entropy": (kinds.CROSS_ENTROPY, labels.PROBABILITIES),
    "cross_entropy_lambda": (kinds.EXPOSURE, labels.PROBABILITIES),
    "kullback_leibler": (kinds.KULLBACK_LEIBLER, labels.PROBABILITIES),
}


class PointwiseMetric(BoundMetric):
    def prepare(self) -> None:
        self._kind, valid = POINTWISE[self.name]
        self._survey = self.survey(valid)
        self._settings = self._read_settings()
        self._sums = ExactSums(self.backend, self.collective, self.targets.n_rows, self.n_outputs)
        if self._kind == kinds.EXPOSURE:
            labels.require_exposures(self.targets, self.collective, self.user)
            self.link = self.link if self.objective else Link(SOFTPLUS)
        if self.link.kind == SORTED:
            self._sorted = self.backend.empty(self.n_outputs * self.targets.n_rows, np.float64)
        if self.name == "r2":
            means = self._survey.means * (self.n_outputs // self.targets.n_labels)
            self._spreads = self._totals(self.backend.empty(1, np.float64), kinds.SPREAD, means)

    def _read_settings(self) -> list[float]:
        if self._kind == kinds.QUANTILE and self.link.kind == SORTED:
            return [float(level) for level in np.atleast_1d(self.params.alpha)]
        if self._kind in (kinds.QUANTILE, kinds.HUBER):
            return [single_alpha(self.params, self.user)] * self.n_outputs
        return [self.params.fair_c if self._kind == kinds.FAIR else self.params.tweedie_variance_power] * self.n_outputs

    def _totals(self, scores: Buffer, kind: int, settings: list[float]) -> list[float]:
        targets, link = self.targets, self.link
        for output, setting in enumerate(settings):
            rows = (scores, targets.n_rows, output, targets.label, targets.first_label(output), *targets.weights)
            self._sums.add(kinds.sum_pointwise_losses, *rows, link.kind, link.slope, kind, setting, cost=4)
        return self._sums.take()

    def evaluate(self, scores: Buffer) -> list[Result]:
        if self.link.kind == SORTED:
            self.link.apply(self.backend, scores, self.targets.n_rows, self.n_outputs, into=self._sorted)
            scores = self._sorted
        totals = self._totals(scores, self._kind, self._settings)
        if self.name == "r2":
            return [("r2", _mean(list(map(_explained, totals, self._spreads))), True)]
        if self.name == "gamma_deviance":  # A total, as in LightGBM.
            return [(self.name, 2 * _mean(totals), False)]
        mean = _mean(totals) / (self._survey.n_rows if self._kind == kinds.EXPOSURE else self._survey.weight)
        return [(self.name, math.sqrt(mean) if self.name == "rmse" else mean, False)]


def _mean(values: list[float]) -> float:
    total = 0.0
    for value in values:  # The built-in sum rounds differently from one Python to the next.
        total += value
    return total / len(values)


def _explained(residual: float, spread: float) -> float:
    return float(residual < NO_SPREAD) if spread < NO_SPREAD else 1 - residual / spread


class ClassMetric(BoundMetric):
    def prepare(self) -> None:
        self.targets.require_labels(1, self.user)
        self._weight = self.survey(labels.classes(self.n_outputs)).weight
        self._sums = ExactSums(self.backend, self.collective, self.targets.n_rows)
        top_k = self.params.multi_error_top_k
        self._loss = {
            "multi_logloss": (kinds.CLASS_LOGLOSS, kinds.LEAST_PROBABILITY),
            "mlogloss": (kinds.CLASS_LOGLOSS, XGBOOST_LEAST_PROBABILITY),
            "multi_error": (kinds.OUTSIDE_TOP, top_k),
            "merror": (kinds.NOT_BEST, 0),
        }[self.name]
        if self.name == "multi_error" and top_k > 1:
            self.name += f"@{top_k}"

    def evaluate(self, scores: Buffer) -> list[Result]:
        targets, link = self.targets, self.link
        rows = (scores, targets.n_rows, self.n_outputs, targets.label, *targets.weights)
        self._sums.add(kinds.sum_class_losses, *rows, link.kind, link.slope, *self._loss, cost=2 * self.n_outputs)
        return [(self.name, self._sums.take()[0] / self._weight, False)]
