"""The metrics that are functions of one prediction and its label."""

from __future__ import annotations

import math
from math import inf

from emberboost.formulas.language import f32, f64, i64, larger
from emberboost.formulas.maths import exp, expm1, log, log1p
from emberboost.metrics.base import Result
from emberboost.metrics.pointwise import PointwiseMetric, mean, metric
from emberboost.objectives import Link
from emberboost.objectives.labels import POSITIVE, PROBABILITIES, require_exposures
from emberboost.objectives.link_kernels import LEAST_PROBABILITY, SOFTPLUS
from emberboost.objectives.pointwise import LabelledRows
from emberboost.objectives.regression import single_alpha

NO_SPREAD = 1e-35  # Below this sum of squares, labels count as constant.
LEAST_MEAN = float(f32(1e-10))
LEAST_CROSS_ENTROPY_ARGUMENT = 1e-12


class ExplainedVariance(PointwiseMetric):
    def prepare(self) -> None:
        super().prepare()
        place = (self.backend, self.targets, self.collective, self.user, self.sums)
        columns = [LabelledRows(*place, column) for column in range(self.targets.n_labels)]
        self._spreads = [rows.total_of(squared_error, rows.mean) for rows in columns]

    def results(self, totals: list[float]) -> list[Result]:
        pairs = zip(totals, self._spreads * (len(totals) // len(self._spreads)), strict=True)
        shares = [float(left < NO_SPREAD) if spread < NO_SPREAD else 1 - left / spread for left, spread in pairs]
        return [(self.name, mean(shares), True)]


@metric("l2")
@metric("rmse", finish=lambda total, sums: math.sqrt(total / sums.weight))
@metric("r2", bound=ExplainedVariance)
def squared_error(prediction: f64, label: f64) -> f64:
    return (prediction - label) * (prediction - label)


@metric("l1")
def absolute_error(prediction: f64, label: f64) -> f64:
    return abs(prediction - label)


@metric("mape")
def relative_error(prediction: f64, label: f64) -> f64:
    return abs(prediction - label) / larger(abs(label), 1.0)


@metric("quantile", takes_level=True)
def pinball_loss(prediction: f64, label: f64, level: f64) -> f64:
    error = prediction - label
    return (1.0 - level) * error if error > 0.0 else -level * error


@metric("expectile", takes_level=True)
def expectile_loss(prediction: f64, label: f64, level: f64) -> f64:
    return (1.0 - level if prediction >= label else level) * squared_error(prediction, label)


@metric("huber", settings=lambda params: single_alpha(params, "huber"))
def huber_loss(prediction: f64, label: f64, corner: f64) -> f64:
    error = abs(prediction - label)
    return 0.5 * error * error if error <= corner else corner * (error - 0.5 * corner)


@metric("fair", settings=lambda params: [params.fair_c])
def fair_loss(prediction: f64, label: f64, scale: f64) -> f64:
    error = abs(prediction - label)
    return scale * error - scale * scale * log1p(error / scale)


@metric("poisson", settings=lambda params: [1.0])
@metric("tweedie", settings=lambda params: [params.tweedie_variance_power])
def tweedie_loss(prediction: f64, label: f64, rho: f64) -> f64:
    expected = larger(prediction, LEAST_MEAN)
    if rho == 1.0:  # Up to a constant, Poisson's loss is the limit of Tweedie's.
        return expected - label * log(expected)
    return exp((1.0 - rho) * log(expected)) * (expected / (2.0 - rho) - label / (1.0 - rho))


@metric("gamma", labels=POSITIVE)
def gamma_loss(prediction: f64, label: f64) -> f64:
    return inf if prediction <= 0.0 else label / prediction + log(prediction)


@metric("gamma_deviance", labels=POSITIVE, finish=lambda total, sums: 2 * total)  # A total, as in LightGBM.
def gamma_deviance(prediction: f64, label: f64) -> f64:
    ratio = label / (prediction + 1e-9)
    return inf if ratio <= 0.0 else ratio - log(ratio) - 1.0


@metric("binary_error")
def binary_error(probability: f64, label: f64) -> f64:
    return f64((probability > 0.5) != (label > 0.0))


@metric("binary_logloss")
def binary_logloss(probability: f64, label: f64) -> f64:
    negative = f64(i64(label <= 0.0))
    return -log(larger(negative + (1.0 - 2.0 * negative) * probability, LEAST_PROBABILITY))


@metric("cross_entropy", labels=PROBABILITIES)
def cross_entropy(p: f64, label: f64) -> f64:
    hit, miss = larger(p, LEAST_CROSS_ENTROPY_ARGUMENT), larger(1.0 - p, LEAST_CROSS_ENTROPY_ARGUMENT)
    return -(label * log(hit) + (1.0 - label) * log(miss))


@metric("kullback_leibler", labels=PROBABILITIES)
def kullback_leibler(p: f64, label: f64) -> f64:
    return cross_entropy(p, label) - (cross_entropy(label, label) if 0.0 < label < 1.0 else 0.0)


class ExposureMetric(PointwiseMetric):
    def prepare(self) -> None:
        super().prepare()
        require_exposures(self.targets, self.collective, self.user)
        self.link = self.link if self.objective else Link(SOFTPLUS)


@metric(
    "cross_entropy_lambda",
    bound=ExposureMetric,
    labels=PROBABILITIES,
    takes_weight=True,
    finish=lambda total, sums: total / sums.n_rows,
)
def exposure_loss(rate: f64, label: f64, exposure: f64) -> f64:
    return cross_entropy(-expm1(-exposure * rate), label)
