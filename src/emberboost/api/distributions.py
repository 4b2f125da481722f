"""Models of the whole distribution of a label. Each is a plain Booster, with its calibration among its attributes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emberboost.api.booster import Booster
from emberboost.api.dataset import Dataset
from emberboost.api.fitted import read_fitted, store_fitted
from emberboost.api.held_out import bind_on_cpu, device_of, fit_held_out, linked, raw_scores, with_defaults
from emberboost.api.intervals import residual_bounds, summarise
from emberboost.base.errors import InputError
from emberboost.data.frame import Frame
from emberboost.data.offsets import read_offsets
from emberboost.formulas.maths import log
from emberboost.objectives import BoundObjective
from emberboost.objectives.constants import search_constants
from emberboost.params import did_you_mean, lookup, overlay, resolve_params

VERSION = 1
MAKER = "DistributionRegressor"
LARGEST_SHIFT = 0.5  # Of the log of a spread. More would be the work of one outlier.
LABEL_ROUNDING = 2.0**-23  # Labels are float32.
DEFAULTS = {"learning_rate": 0.08, "num_leaves": 24, "min_data_in_leaf": 60, "feature_fraction": 0.8}


@dataclass(frozen=True)
class Family:
    """Its functions take the objective's predictions, of which the first is the centre."""

    objective: str
    frozen: Callable[..., Any]  # It takes `scipy.stats` first.
    spread: Callable[..., np.ndarray]  # In proportion to the width of the label, or with a `power` of label / centre.
    power: float | None = None  # Of the Box-Cox transform that makes the family about normal.
    mean: Callable[..., np.ndarray] = lambda centre, *others: centre

    def residuals(self, label: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        centre, power = parameters[0], self.power
        if power is None:
            return np.asarray((label - centre) / self.spread(*parameters))
        return np.asarray(
            (((label / centre) ** power - 1) / power if power else np.log(label / centre)) / self.spread(*parameters)
        )

    def labels(self, residuals: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """The inverse of `residuals`."""
        centre, power, steps = parameters[0], self.power, residuals * self.spread(*parameters)
        if power is None:
            return np.asarray(centre + steps)
        return np.asarray(centre * (np.maximum(1 + power * steps, 0) ** (1 / power) if power else np.exp(steps)))


FAMILIES = {
    "normal": Family("normal", lambda stats, mean, scale: stats.norm(mean, scale), lambda mean, scale: scale),
    "lognormal": Family(
        "lognormal",
        lambda stats, median, scale: stats.lognorm(scale, scale=median),
        lambda median, scale: scale,
        power=0,
        mean=lambda median, scale: median * np.exp(scale * scale / 2),
    ),
    "gamma": Family(
        "gamma_distribution",
        lambda stats, mean, shape: stats.gamma(shape, scale=mean / shape),
        lambda mean, shape: 1 / np.sqrt(shape),
        power=1 / 3,
    ),
    "student_t": Family(
        "student_t",
        lambda stats, location, scale, freedom: stats.t(freedom, location, scale),
        lambda location, scale, freedom: scale * np.polyval([1.7, 1.42, 1.52, 1.645], 1 / freedom),  # About its 95%.
    ),
    "negative_binomial": Family(
        "negative_binomial",
        lambda stats, mean, size: stats.nbinom(size, size / (size + mean)),
        lambda mean, size: np.sqrt(1 / mean + 1 / size),
        power=1 / 2,
    ),
}


def fit_distribution(
    data: Any,
    label: Any,
    family: str = "normal",
    params: Mapping[str, Any] | None = None,
    weight: Any = None,
    offset: Any = None,
    groups: Any = None,
) -> Booster:
    """Train until held-out rows stop gaining, then fit the spread's level and the intervals to those rows.

    `offset` is added to the first raw score: to the location, or for the positive families to the log of the centre.
    It may name a column, which prediction then reads too.
    """
    if not isinstance(family, str) or family not in FAMILIES:
        raise InputError(
            f"family must be one of {', '.join(FAMILIES)}, not {family!r}.{did_you_mean(str(family), FAMILIES)}"
        )
    if lookup(params or {}, "objective") is not None:
        raise InputError("A distribution's family is its objective. Remove the objective parameter.")
    params = overlay(with_defaults(params, DEFAULTS), {"objective": FAMILIES[family].objective})
    if isinstance(offset, str):
        data, found = Dataset(data, init_score=offset)._open({}, None)
        offset = found["init_score"]
    if column := isinstance(data, Frame) and data.offset:  # The fits below take their offsets as values.
        data = replace(data, offset=None)
    dataset = Dataset(data, label, weight=weight, params=params).construct()
    resolved, (_, targets) = resolve_params(params, dataset.get_feature_name(), warn=False), dataset._built("labels")
    bound = bind_on_cpu(resolved, targets)
    offsets, levels = np.zeros((bound.objective.n_outputs, targets.n_rows)), np.zeros((bound.objective.n_outputs, 1))
    if offset is not None:
        offsets[0] = read_offsets(offset, targets.n_rows, 1)[:, 0]
        guess = bound.start_scores()
        guess[0] -= float(np.median(offsets[0]))
        levels = np.c_[bound.best_constants(offsets.reshape(-1), guess)]
        dataset.set_init_score((offsets + levels).T)
    fit = fit_held_out(params, data, dataset, targets.label > 0, groups)

    # A fit that stops early leaves the centre biased. All rows mend that: one outlier would sway a fifth of them.
    shifts, scores = np.zeros_like(levels), raw_scores(fit.booster, data, device_of(params)) + offsets + levels
    if FAMILIES[family].power:  # The first score is the log of the mean. Make the means add up to the labels.
        weight = np.float64(1) if targets.weight is None else targets.weight.astype(np.float64)
        shifts[0] = log(math.fsum(weight * targets.label) / math.fsum(weight * linked(fit.booster, scores)[0]))
    else:
        shifts[0] = _best_shift(bound, scores, 0)
    # Trees fit their own rows too well, so the spread that they learn there is too small.
    held_out, scores = replace(targets, init_score=None).take(fit.rows), fit.scores + offsets[:, fit.rows] + levels
    if held_out.label.any():
        shift = _best_shift(bind_on_cpu(resolved, held_out), scores + shifts, 1)
        shifts[1] = np.clip(shift, -LARGEST_SHIFT, LARGEST_SHIFT)
    trees = fit.booster._forest.trees
    trees[: len(levels)] = [tree.shifted(bias) for tree, bias in zip(trees, (levels + shifts)[:, 0], strict=False)]
    residuals = FAMILIES[family].residuals(held_out.label.astype(np.float64), linked(fit.booster, scores + shifts))
    facts = {"has_offset": offset is not None, "is_positive": bool(targets.label.min() >= 0)}
    store_fitted(fit.booster, "distribution", VERSION, facts | {"residuals": summarise(residuals, held_out.weight)})
    fit.booster._forest.schema = replace(fit.booster._forest.schema, offset=column or None)
    return fit.booster


def _best_shift(bound: BoundObjective, scores: np.ndarray, output: int) -> float:
    is_movable = [each == output for each in range(len(scores))]
    return search_constants(bound.totals(scores.reshape(-1)), [0.0] * len(scores), is_movable)[output]


def family_of(booster: Booster) -> str | None:
    """None for a model of another kind."""
    return next((name for name, family in FAMILIES.items() if family.objective == booster._forest.objective), None)


def _predict(booster: Booster, data: Any, init_score: Any, options: Mapping[str, Any]) -> tuple[Family, np.ndarray]:
    name, facts = family_of(booster), booster.attributes.get("distribution")
    if name is None:
        raise InputError(f"This model does not predict a distribution. Train it with {MAKER}.")
    if init_score is None and booster.schema.offset is None and isinstance(facts, dict) and facts.get("has_offset"):
        raise InputError("The model was fitted with an offset, so it needs these rows' too. Pass offset=, or --offset.")
    scores = raw_scores(booster, data, {**options, "init_score": init_score})
    return FAMILIES[name], linked(booster, scores)


def mean(booster: Booster, data: Any, init_score: Any = None, **options: Any) -> np.ndarray:
    """Each row's expected label. The options are `Booster.predict`'s for the device."""
    family, parameters = _predict(booster, data, init_score, options)
    return family.mean(*parameters)


def frozen_distribution(booster: Booster, data: Any, init_score: Any = None, **options: Any) -> Any:
    """One SciPy distribution, whose parameters have an element for each row."""
    from scipy import stats

    family, parameters = _predict(booster, data, init_score, options)
    return family.frozen(stats, *parameters)


def predict_interval(
    booster: Booster, data: Any, level: float = 0.9, init_score: Any = None, **options: Any
) -> np.ndarray:
    """Return f64[row, (low, high)]. On average over rows, the label lies inside with a chance of `level`."""
    facts = read_fitted(booster, "distribution", VERSION, MAKER)
    bounds = residual_bounds(facts, level)
    family, parameters = _predict(booster, data, init_score, options)
    low, high = family.labels(bounds[:, None], parameters)
    if family is FAMILIES["negative_binomial"]:  # The same counts lie inside.
        low = np.ceil(low - 1e-9)
        high = np.maximum(np.floor(high + 1e-9), low)
    else:  # Or an interval of no width would miss a label that is certain.
        low, high = low - np.abs(low) * LABEL_ROUNDING, high + np.abs(high) * LABEL_ROUNDING
    limits = np.column_stack([low, high])
    return (
        np.maximum(limits, 0)
        if facts.get("is_positive") and not facts.get("has_offset") and init_score is None
        else limits
    )
