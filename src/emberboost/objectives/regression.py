"""Losses for a number: errors, counts and amounts."""

from __future__ import annotations

import numpy as np

from emberboost.base.errors import InputError
from emberboost.formulas.language import f32, f64, larger, smaller
from emberboost.formulas.maths import exp, log
from emberboost.objectives.labels import NOT_NEGATIVE
from emberboost.objectives.link_kernels import EXP
from emberboost.objectives.pointwise import LabelledRows, objective
from emberboost.params import Params


def single_alpha(params: Params, name: str) -> list[float]:
    alphas: list[float] = np.atleast_1d(params.alpha).tolist()
    if len(alphas) != 1:
        raise InputError(f"'{name}' takes one alpha here, not {len(alphas)}. Several are for objective='quantile'.")
    return alphas


def require_positive_mean(rows: LabelledRows) -> None:
    if not rows.mean:
        raise InputError(f"{rows.user} needs a positive label with some weight, but the sum of labels is zero.")


LOG_LINK = {"link": EXP, "labels": NOT_NEGATIVE, "start": lambda rows: [log(rows.mean)], "check": require_positive_mean}


@objective("regression", unit_hessian=True, takes_sqrt=True)
def l2_gradients(score: f64, label: f64) -> tuple[f64, f64]:
    return f64(f32(score - label)), 1.0  # Rounded before it is weighted too, as in LightGBM.


@objective("huber", settings=lambda params: single_alpha(params, "huber"), unit_hessian=True)
def huber_gradients(score: f64, label: f64, corner: f64) -> tuple[f64, f64]:
    return smaller(larger(score - label, -corner), corner), 1.0


@objective("fair", settings=lambda params: [params.fair_c, min(params.learning_rate, 1)], takes_sqrt=True)
def fair_gradients(score: f64, label: f64, scale: f64, rate: f64) -> tuple[f64, f64]:
    error = score - label
    damping = scale / (abs(error) + scale)
    # Far from the label the curvature is so low that a shrunk Newton step would pass it, and the fit would diverge.
    return error * damping, damping * (larger(damping, rate) if abs(error) > 20 * scale else damping)


@objective("poisson", settings=lambda params: [exp(params.poisson_max_delta_step)], **LOG_LINK)
def poisson_gradients(score: f64, label: f64, damping: f64) -> tuple[f64, f64]:
    # Overstated curvature, as in LightGBM: it shortens steps where the mean is near zero.
    mean = exp(score)
    return mean - label, mean * damping


@objective("gamma", **LOG_LINK)
def gamma_gradients(score: f64, label: f64) -> tuple[f64, f64]:
    ratio = label * exp(-score)
    return 1.0 - ratio, ratio


@objective("tweedie", settings=lambda params: [params.tweedie_variance_power], **LOG_LINK)
def tweedie_gradients(score: f64, label: f64, rho: f64) -> tuple[f64, f64]:
    pull = label * exp((1.0 - rho) * score)
    push = exp((2.0 - rho) * score)
    return push - pull, (2.0 - rho) * push + (rho - 1.0) * pull
