"""XGBoost's objectives that differ from LightGBM's in their gradients, their labels or their start."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from emberboost.formulas.language import Array, device_function, f32, f64, i64, kernel, larger, smaller, sqrt
from emberboost.formulas.maths import LOG2_E, expm1, log1p, logistic, softplus
from emberboost.model.xgboost_objectives import EPSILON, OBJECTIVES
from emberboost.numerics.exact_sums import ExactSums
from emberboost.numerics.weights import Weights, row_weight
from emberboost.objectives.aft import BOUNDS, aft_loss, aft_settings, aft_terms
from emberboost.objectives.classification import XGBOOST_LEAST_HESSIAN, cross_entropy_gradients, log_odds
from emberboost.objectives.constants import newton_step
from emberboost.objectives.cox import Cox
from emberboost.objectives.entry import OBJECTIVES as ENTRIES
from emberboost.objectives.entry import Entry
from emberboost.objectives.labels import FINITE, PROBABILITIES, Labels, sum_labels
from emberboost.objectives.link_kernels import IDENTITY, LEAST_RISE, RISING, STEP
from emberboost.objectives.pointwise import Pointwise, objective
from emberboost.objectives.quantiles import Quantiles, expectile_gradients, line_of_levels, rising_levels
from emberboost.objectives.row_kernels import store_gradients, sum_kernel
from emberboost.objectives.targets import BoundTargets
from emberboost.params import Params
from emberboost.runtime import Backend, Buffer, Collective

ABOVE_MINUS_ONE = Labels("labels > -1", "Correct the labels.", least=float(np.nextafter(np.float32(-1), 0)))
QUANTILE_WIDTH = 0.04  # Of the pinball's rounded corner, in units of the residuals' scale.
LEAST_QUANTILE_CURVATURE = 3e-4
AFT_LIMIT = 15.0  # On gradients and hessians.
LARGEST_AFT_LOSS = 27.631021115928547  # -log(1e-12)


class OneStepStart(Pointwise):
    """Starts one Newton step from the entry's `start`."""

    def start_scores(self) -> list[float]:
        return newton_step(self.totals(), super().start_scores())


def _like(name: str) -> dict[str, Any]:
    """A model's objective line is that of LightGBM's objective with the same link, so that LightGBM can read it."""
    return {"line": lambda params: OBJECTIVES[name].line}


FROM_ZERO = {"bound": OneStepStart, "start": lambda rows: [0.0]}


class SoftLogistic(Pointwise):
    def start_scores(self) -> list[float]:
        if self.params.scale_pos_weight != 1:
            return newton_step(self.totals(), [0.0] * self.objective.n_outputs)
        # binary:logitraw has no link, so XGBoost takes the mean label for a raw score.
        return [mean if self.objective.name == "binary:logitraw" else log_odds(mean) for mean in self.sums.means]


def _logistic(name: str) -> dict[str, Any]:
    settings = {"settings": lambda params: [params.scale_pos_weight]}
    return {"bound": SoftLogistic, "labels": PROBABILITIES} | settings | _like(name)


@objective("reg:logistic", **_logistic("reg:logistic"))
@objective("binary:logistic", **_logistic("binary:logistic"))
@objective("binary:logitraw", **_logistic("binary:logitraw"))
def soft_logistic_gradients(score: f64, label: f64, positive_weight: f64) -> tuple[f64, f64]:
    gradient, hessian = cross_entropy_gradients(score, label)
    weight = positive_weight if label == 1.0 else 1.0
    return gradient * weight, larger(hessian, XGBOOST_LEAST_HESSIAN) * weight


class Hinge(Pointwise):
    def start_scores(self) -> list[float]:
        """XGBoost takes the predicted class for a raw score."""
        return [float(mean > 0.5) for mean in self.sums.means]


@objective("binary:hinge", bound=Hinge, link=STEP, labels=PROBABILITIES)
def hinge_gradients(score: f64, label: f64) -> tuple[f64, f64]:
    side = 2.0 * label - 1.0
    is_inside = f64(score * side < 1.0)
    return -side * is_inside, is_inside


@objective("reg:squaredlogerror", labels=ABOVE_MINUS_ONE, **FROM_ZERO, **_like("reg:squaredlogerror"))
def squared_log_gradients(score: f64, label: f64) -> tuple[f64, f64]:
    above = larger(score, EPSILON - 1.0)
    error = log1p(above) - log1p(label)
    return error / (above + 1.0), larger((1.0 - error) / ((above + 1.0) * (above + 1.0)), EPSILON)


@objective(
    "reg:pseudohubererror", settings=lambda params: [params.huber_slope], **FROM_ZERO, **_like("reg:pseudohubererror")
)
def pseudo_huber_gradients(score: f64, label: f64, slope: f64) -> tuple[f64, f64]:
    ratio = (score - label) / slope
    stretch = sqrt(1.0 + ratio * ratio)
    return (score - label) / stretch, 1.0 / (stretch * stretch * stretch)


@device_function
def root_residual(score: f64, label: f64) -> f64:
    return sqrt(abs(score - label))


class Smoothed(Pointwise):
    """A loss with a corner, rounded over a width that follows the residuals: the square of their mean root."""

    is_replayable = False

    def prepare(self) -> None:
        super().prepare()
        self._roots = ExactSums(self.backend, self.collective, self.targets.n_rows, self.objective.n_outputs)

    def compute_gradients(self, scores: Buffer, gradients: Buffer) -> None:
        for copy in range(self.objective.n_outputs):
            rows = self.targets.rows(scores, copy, 1)
            self._roots.add(sum_kernel(root_residual, 1, 1, False), copy, *rows, IDENTITY, 1.0, cost=4)
        means = [total / self.sums.weight for total in self._roots.take()]
        self.settings = [(*own, mean * mean) for own, mean in zip(self.objective.settings, means, strict=True)]
        super().compute_gradients(scores, gradients)


class SmoothedMedian(Smoothed, OneStepStart):
    pass


class LabelQuantiles(Quantiles):
    """XGBoost's: at rank level * (n + 1), or with weights the first label that reaches the level."""

    renews_leaves = False

    def _select(self, output: int, values: Buffer, n_leaves: int = 1, residuals: object = None) -> None:
        (level,), n_rows, percentiles = self.settings[output], self.sums.weight, self._percentiles[output]
        percentiles.is_interpolated = not any(self.collective.gather(self.targets.weights.is_given))
        between = (level * (n_rows + 1) - 1) / max(n_rows - 1, 1) if percentiles.is_interpolated else level - 1e-12
        percentiles.select(min(max(between, 0.0), 1.0), self.targets.label, self.targets.first_label(output), values)


class SmoothedQuantiles(Smoothed):
    def start_scores(self) -> list[float]:
        return LabelQuantiles(self.objective, self.backend, self.targets, self.collective).start_scores()


@objective("reg:absoluteerror", bound=SmoothedMedian, **_like("reg:absoluteerror"))
def smooth_l1_gradients(score: f64, label: f64, scale: f64) -> tuple[f64, f64]:
    length = sqrt(scale * scale + (score - label) * (score - label))
    curvature = scale / length if length > 0.0 else 1.0
    return (score - label) * curvature, curvature


@objective(
    "reg:quantileerror",
    bound=SmoothedQuantiles,
    levels=rising_levels,
    line=partial(line_of_levels, name="quantile"),
    takes_columns=False,
)
def smooth_quantile_gradients(score: f64, label: f64, level: f64, scale: f64) -> tuple[f64, f64]:
    if scale == 0.0:
        return 0.0, 0.0
    x = (score - label) / (QUANTILE_WIDTH * scale)
    shortfall = expm1(-2.0 * abs(x))
    ratio = 1.0 if x == 0.0 else -shortfall / (2.0 + shortfall) / abs(x)  # tanh(x) / x
    return 0.5 * scale * (ratio * x + 1.0 - 2.0 * level), 0.5 / QUANTILE_WIDTH * larger(ratio, LEAST_QUANTILE_CURVATURE)


@kernel
def rising_expectile_gradients(
    row: i64,
    scores: Array[f64],
    n_rows: i64,
    labels: Array[f32],
    weights: Weights,
    levels: Array[f64],
    n_levels: i64,
    gradients: Array[f32],
) -> None:
    """A score moves its own expectile and all higher ones, so the sums run down from the highest."""
    expectile = scores[row]
    for k in range(1, n_levels):
        expectile += LEAST_RISE + softplus(scores[k * n_rows + row])
    weight, gradient, hessian = row_weight(weights, row), 0.0, 0.0
    for from_top in range(n_levels):
        k = n_levels - 1 - from_top
        own_gradient, own_hessian = expectile_gradients(expectile, f64(labels[row]), levels[k])
        gradient, hessian = gradient + own_gradient, hessian + own_hessian
        slope = 1.0 if k == 0 else logistic(scores[k * n_rows + row])
        store_gradients(gradients, k * n_rows + row, gradient * slope * weight, hessian * slope * slope * weight)
        expectile -= LEAST_RISE + softplus(scores[k * n_rows + row])


class RisingExpectiles(Pointwise):
    """The first score is the lowest expectile, and each other gives the gap to the next, so that none cross."""

    def prepare(self) -> None:
        super().prepare()
        self._levels = self.backend.upload(np.array(rising_levels(self.params)))

    def start_scores(self) -> list[float]:
        apart = Pointwise(self.objective, self.backend, self.targets, self.collective)
        expectiles = np.maximum.accumulate(newton_step(apart.totals(), apart.start_scores()))
        return OBJECTIVES["reg:expectileerror"].margins(expectiles.astype(np.float32))

    def compute_gradients(self, scores: Buffer, gradients: Buffer) -> None:
        targets, levels = self.targets, self._levels
        rows = (scores, targets.n_rows, targets.label, targets.weights, levels, levels.size, gradients)
        self.backend.map(rising_expectile_gradients, targets.n_rows, *rows, cost=4 * levels.size)


def _expectile_line(params: Params) -> str:
    return params.objective if len(rising_levels(params)) > 1 else "regression"


objective(
    "reg:expectileerror",
    bound=RisingExpectiles,
    link=RISING,
    levels=rising_levels,
    line=_expectile_line,
    takes_columns=False,
)(expectile_gradients)


def capped_aft_loss(score: f64, lower: f64, upper: f64, noise: f64, scale: f64) -> f64:
    return smaller(aft_loss(score, lower, upper, noise, scale), LARGEST_AFT_LOSS)


@objective(
    "survival:aft",
    value=capped_aft_loss,
    labels=BOUNDS,
    settings=aft_settings,
    start=lambda rows: [-1 / LOG2_E],
    cost=10,
    **_like("survival:aft"),
)
def clipped_aft_gradients(score: f64, lower: f64, upper: f64, noise: f64, scale: f64) -> tuple[f64, f64]:
    _, gradient, hessian = aft_terms(score, lower, upper, noise, scale)
    return smaller(larger(gradient, -AFT_LIMIT), AFT_LIMIT), smaller(larger(hessian, XGBOOST_LEAST_HESSIAN), AFT_LIMIT)


def signed_times(
    backend: Backend, targets: BoundTargets, collective: Collective, user: str
) -> tuple[np.ndarray, np.ndarray]:
    """A positive label is the time of an event. Any other is minus the time until which the row was waiting."""
    targets.require_labels(1, user)
    sum_labels(backend, targets, collective, FINITE, user)
    return np.abs(targets.host.label), targets.host.label > 0


class SignedCox(Cox):
    read_labels = staticmethod(signed_times)

    def start_scores(self) -> list[float]:
        return newton_step(self.totals(), [0.0])


ENTRIES["survival:cox"] = Entry(bound=SignedCox, takes_columns=False, **_like("survival:cox"))
