"""Negative log likelihoods with a score for each parameter of a distribution; a positive one's score is its log.

Each hessian is near the Fisher information where the model fits, and grows with the gradient where it does not. So no
row, however far off, asks for a step of more than 2 in a logarithm. Those of spreads and shapes are then overstated.
"""

from __future__ import annotations

from dataclasses import replace
from math import pi

from emberboost.formulas.language import device_function, f64, larger
from emberboost.formulas.maths import exp, log, log1p
from emberboost.objectives.labels import NOT_NEGATIVE, POSITIVE
from emberboost.objectives.link_kernels import EXP, LOCATION_SCALE
from emberboost.objectives.pointwise import LabelledRows, Pointwise, objective
from emberboost.objectives.regression import require_positive_mean
from emberboost.objectives.special import LOG_ROOT_TWO_PI, digamma, log_gamma

# Added to each squared error, as a share of the labels' variance. Without it, equal labels would drive the spread to
# zero, and their weight would drown all other rows.
LEAST_NOISE = 1e-6
DAMPING = 4.0  # The spread learns so many times more slowly, or it would overfit before the centre has been learned.
LARGEST_LOG_SHAPE = 14.0  # A larger shape changes the distribution by less than the gradient's rounding.
START_FREEDOM = 5.0  # Not fitted: the labels' own tails say little about those around a model.

AMOUNTS = replace(POSITIVE, advice="Correct the labels, or choose a distribution that allows this one.")
COUNTS = replace(NOT_NEGATIVE, wanted="whole labels >= 0", advice=AMOUNTS.advice, whole=True)


@device_function
def _squared_distance(label: f64, centre: f64) -> f64:
    return (label - centre) * (label - centre)


@device_function
def _log_moment(label: f64, centre: f64, squared: f64) -> f64:
    return _squared_distance(log(label), centre) if squared > 0.0 else log(label)


def _variance(rows: LabelledRows) -> float:
    """Never below what float32 labels can resolve."""
    return max(rows.mean_of(_squared_distance, rows.mean), 1e-14 * rows.mean * rows.mean) or 1e-14


@device_function
def _capped(gradient: f64, log_shape: f64) -> f64:
    return larger(gradient, 0.0) if log_shape > LARGEST_LOG_SHAPE else gradient


class LocationScale(Pointwise):
    """Gives the gradients the labels' variance, which they multiply the location's derivatives by.

    That changes no step. It keeps hessians near 1 in any unit, as `min_sum_hessian_in_leaf` and `lambda_l2` expect.
    """

    def prepare(self) -> None:
        super().prepare()
        self.settings = [[_variance(self.copies[0])]]


def normal_loss(mean: f64, log_scale: f64, label: f64) -> f64:
    return 0.5 * _squared_distance(label, mean) * exp(-2.0 * log_scale) + log_scale + LOG_ROOT_TWO_PI


@objective(
    "normal",
    value=normal_loss,
    n_scores=2,
    link=LOCATION_SCALE,
    bound=LocationScale,
    start=lambda rows: [rows.mean, 0.5 * log(_variance(rows))],
)
def normal_gradients(mean: f64, log_scale: f64, label: f64, variance: f64) -> tuple[f64, f64, f64, f64]:
    precision = exp(-2.0 * log_scale)
    surprise = (_squared_distance(label, mean) + LEAST_NOISE * variance) * precision
    return (mean - label) * precision * variance, precision * variance, 1.0 - surprise, DAMPING * (1.0 + surprise)


def lognormal_loss(log_median: f64, log_scale: f64, label: f64) -> f64:
    return normal_loss(log_median, log_scale, log(label)) + log(label)


def _lognormal_start(rows: LabelledRows) -> list[float]:
    centre = rows.mean_of(_log_moment, 0.0, 0.0)
    return [centre, 0.5 * log(rows.mean_of(_log_moment, centre, 1.0) + LEAST_NOISE**2)]


@objective("lognormal", value=lognormal_loss, n_scores=2, labels=AMOUNTS, link=EXP, start=_lognormal_start, cost=4)
def lognormal_gradients(log_median: f64, log_scale: f64, label: f64) -> tuple[f64, f64, f64, f64]:
    return normal_gradients(log_median, log_scale, log(label), 1.0)


def student_loss(location: f64, log_scale: f64, log_freedom: f64, label: f64) -> f64:
    freedom, surprise = exp(log_freedom), _squared_distance(label, location) * exp(-2.0 * log_scale)
    constant = log_gamma(0.5 * freedom) - log_gamma(0.5 * freedom + 0.5) + 0.5 * (log_freedom + log(pi))
    return (0.5 * freedom + 0.5) * log1p(surprise / freedom) + log_scale + constant


class Student(LocationScale):
    """It starts from a fit that outliers cannot move, and takes that fit's scale as its unit."""

    def prepare(self) -> None:
        super().prepare()
        (rows,) = self.copies
        guess = [rows.mean, 0.5 * log(self.settings[0][0]), log(START_FREEDOM)]
        self._start = self.best_constants(None, guess)
        self.settings = [[exp(2.0 * self._start[1])]]

    def start_scores(self) -> list[float]:
        return self._start

    def fits_constant(self, output: int) -> bool:
        return output < 2


@objective("student_t", value=student_loss, n_scores=3, link=LOCATION_SCALE, bound=Student, cost=15)
def student_gradients(
    location: f64, log_scale: f64, log_freedom: f64, label: f64, variance: f64
) -> tuple[f64, f64, f64, f64, f64, f64]:
    freedom, precision = exp(log_freedom), exp(-2.0 * log_scale)
    surprise = (_squared_distance(label, location) + LEAST_NOISE * variance) * precision
    trust = (freedom + 1.0) / (freedom + surprise)
    pull, stretch = trust * precision * variance, trust * surprise
    bend = log1p(surprise / freedom) + digamma(0.5 * freedom) - digamma(0.5 * freedom + 0.5)
    tails = _capped(0.5 * (freedom * bend + 1.0 - stretch), log_freedom)
    tails_bend = DAMPING * (abs(tails) + 1.0 / (1.0 + freedom))
    return (location - label) * pull, pull, 1.0 - stretch, DAMPING * (1.0 + stretch), tails, tails_bend


def gamma_loss(log_mean: f64, log_shape: f64, label: f64) -> f64:
    shape, log_label = exp(log_shape), log(label)
    return shape * (label * exp(-log_mean) + log_mean - log_label - log_shape) + log_gamma(shape) + log_label


@objective(
    "gamma_distribution",
    value=gamma_loss,
    n_scores=2,
    labels=AMOUNTS,
    link=EXP,
    start=lambda rows: [log(rows.mean), 0.0],
    refines_start=True,
    cost=10,
)
def gamma_gradients(log_mean: f64, log_shape: f64, label: f64) -> tuple[f64, f64, f64, f64]:
    shape, ratio = exp(log_shape), label * exp(-log_mean)
    deviance = shape * (ratio - 1.0 - log(ratio) + 0.5 * LEAST_NOISE)
    expected = shape * (log_shape - digamma(shape))
    return (
        shape * (1.0 - ratio),
        0.5 * shape * (1.0 + ratio),
        deviance - expected,
        0.5 * DAMPING * (deviance + expected),
    )


def negative_binomial_loss(log_mean: f64, log_size: f64, label: f64) -> f64:
    size, odds = exp(log_size), log_mean - log_size
    ways = log_gamma(label + size) - log_gamma(size) - log_gamma(label + 1.0)
    return (size + label) * log1p(exp(odds)) - label * odds - ways


@objective(
    "negative_binomial",
    value=negative_binomial_loss,
    n_scores=2,
    labels=COUNTS,
    link=EXP,
    check=require_positive_mean,
    start=lambda rows: [log(rows.mean), 0.0],
    refines_start=True,
    cost=15,
)
def negative_binomial_gradients(log_mean: f64, log_size: f64, label: f64) -> tuple[f64, f64, f64, f64]:
    """The variance is mean + mean^2 / size."""
    mean, size = exp(log_mean), exp(log_size)
    share, excess = size / (size + mean), mean / (size + mean)
    bend = size * (digamma(size) - digamma(label + size) + log1p(mean / size))
    spread = _capped(bend + (label - mean) * share, log_size)
    spread_bend = DAMPING * (0.5 * abs(spread) + 0.25 * excess * excess)
    return (mean - label) * share, 0.5 * (mean + label) * share, spread, spread_bend
