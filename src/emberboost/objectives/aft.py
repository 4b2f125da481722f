"""Accelerated failure time: log(time) = score + scale * noise, where the time is known to lie between two labels."""

from __future__ import annotations

from math import inf

from emberboost.base.errors import InputError
from emberboost.formulas.language import device_function, f64, larger, smaller
from emberboost.formulas.maths import exp, expm1, log, log1p, logistic, softplus
from emberboost.objectives.labels import Labels
from emberboost.objectives.link_kernels import EXP
from emberboost.objectives.links import number_text
from emberboost.objectives.pointwise import LabelledRows, objective
from emberboost.objectives.special import LOG_ROOT_TWO_PI, mills_ratio
from emberboost.params import Params

NORMAL, LOGISTIC, EXTREME = 0.0, 1.0, 2.0
NOISES = {"normal": NORMAL, "logistic": LOGISTIC, "extreme": EXTREME}
NARROW = 1e-5  # In scales. A narrower interval's mass is its width times the density.
STEEPEST = 10.0  # Beyond this many scales the extreme loss goes on in a straight line, or one row would drown the rest.
LONGEST_STEP = 4.0  # In scales. The logistic and extreme losses have tails without curvature.
# Over the scale squared. A smaller hessian would widen every row's integers, whose sums on a GPU then carry far more.
LEAST_HESSIAN = 2.0**-14

BOUNDS = Labels(
    "two label columns, with 0 <= lower <= upper, a finite lower and a positive upper bound",
    "An event has equal bounds above 0, a row that is still waiting has upper = inf, and one whose event came before "
    "it was seen has lower = 0.",
    n_columns=2,
    test=lambda lower, upper: (lower >= 0) & (lower <= upper) & (lower < inf) & (upper > 0),
)


@device_function
def _density(noise: f64, z: f64) -> tuple[f64, f64, f64]:
    """Return -log of the density at z, and that function's first two derivatives."""
    if noise == NORMAL:
        return 0.5 * z * z + LOG_ROOT_TWO_PI, z, 1.0
    if noise == LOGISTIC:
        p = logistic(z)
        return 2.0 * softplus(z) - z, 2.0 * p - 1.0, 2.0 * p * (1.0 - p)
    growth = exp(smaller(z, STEEPEST))
    return growth * (1.0 + larger(z - STEEPEST, 0.0)) - z, growth - 1.0, growth


@device_function
def _tail(noise: f64, z: f64, side: f64) -> tuple[f64, f64, f64]:
    """For the mass above z (side 1) or below it (-1), return its log, the density over it, and `_density`'s slope."""
    if noise == NORMAL:
        ratio, log_density = mills_ratio(abs(z)), -0.5 * z * z - LOG_ROOT_TWO_PI
        if side * z > 0.0:
            return log_density + log(ratio), 1.0 / ratio, z
        density = exp(log_density)
        return log1p(-density * ratio), density / (1.0 - density * ratio), z
    if noise == LOGISTIC:
        hazard = logistic(side * z)
        return -softplus(side * z), hazard, side * (2.0 * hazard - 1.0)
    growth = exp(smaller(z, STEEPEST))
    if side > 0.0:
        return -growth * (1.0 + larger(z - STEEPEST, 0.0)), growth, growth - 1.0
    if z < -40.0:
        return z, 1.0, -1.0
    return log(-expm1(-growth)), growth / expm1(growth), growth - 1.0


@device_function
def aft_terms(score: f64, lower: f64, upper: f64, noise: f64, scale: f64) -> tuple[f64, f64, f64]:
    """Return the negative log likelihood, with its exact first and second derivative."""
    if lower == 0.0 and upper == inf:
        return 0.0, 0.0, 0.0
    low = (log(lower) - score) / scale
    high = low if lower == upper else (log(upper) - score) / scale
    if high - low < NARROW:
        loss, slope, bend = _density(noise, 0.5 * (low + high))
        loss += log(scale * lower if lower == upper else scale * lower / (upper - lower))
        return loss, -slope / scale, bend / (scale * scale)
    # The mass between the bounds is the difference of two tails, on the side where those are small.
    side = 1.0 if low + high > 0.0 else -1.0
    log_mass, hazard, slope = _tail(noise, low if side > 0.0 else high, side)
    loss, curve = -log_mass, slope * hazard
    if lower > 0.0 and upper < inf:
        near_log_mass, _, _ = _tail(noise, low if side > 0.0 else high, side)
        far_log_mass, far_hazard, far_slope = _tail(noise, high if side > 0.0 else low, side)
        between = -expm1(far_log_mass - near_log_mass)
        loss -= log(between)
        hazard = (hazard - (1.0 - between) * far_hazard) / between
        curve = (curve - (1.0 - between) * far_slope * far_hazard) / between
    return loss, -side * hazard / scale, (hazard * hazard - side * curve) / (scale * scale)


def aft_loss(score: f64, lower: f64, upper: f64, noise: f64, scale: f64) -> f64:
    loss, _, _ = aft_terms(score, lower, upper, noise, scale)
    return loss


@device_function
def _log_time(lower: f64, upper: f64) -> f64:
    return log(upper if upper < inf else (lower if lower > 0.0 else 1.0))


@device_function
def _is_bounded(lower: f64, upper: f64, side: f64) -> f64:
    return f64(upper < inf if side > 0.0 else lower > 0.0)


def _require_both_bounds(rows: LabelledRows) -> None:
    for side, missing in ((1.0, "an event: every upper bound is inf"), (-1.0, "a time: every lower bound is 0")):
        if not rows.total_of(_is_bounded, side):
            raise InputError(f"{rows.user} cannot learn a time, since no row with weight has {missing}.")


def aft_settings(params: Params) -> list[float]:
    return [NOISES[params.aft_loss_distribution], params.aft_loss_distribution_scale]


def _line(params: Params) -> str:
    return f"aft distribution:{params.aft_loss_distribution} scale:{number_text(params.aft_loss_distribution_scale)}"


@objective(
    "aft",
    value=aft_loss,
    labels=BOUNDS,
    link=EXP,
    settings=aft_settings,
    line=_line,
    check=_require_both_bounds,
    start=lambda rows: [rows.mean_of(_log_time)],
    refines_start=True,
    cost=10,
)
def aft_gradients(score: f64, lower: f64, upper: f64, noise: f64, scale: f64) -> tuple[f64, f64]:
    _, gradient, hessian = aft_terms(score, lower, upper, noise, scale)
    least = larger(smaller(abs(gradient) * scale, 1.0) / LONGEST_STEP, LEAST_HESSIAN)
    return gradient, larger(hessian, least / (scale * scale))
