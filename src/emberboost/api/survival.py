"""Models of the time to an event. Each is a plain Booster, with what its curves need among its attributes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from emberboost.api.booster import Booster
from emberboost.api.dataset import Dataset
from emberboost.api.fitted import read_fitted, store_fitted, stored_numbers
from emberboost.api.held_out import QUIET, HeldOutFit, bind_on_cpu, device_of, fit_held_out, raw_scores, with_defaults
from emberboost.api.training import train
from emberboost.base.errors import InputError
from emberboost.base.log import verbosity_kept
from emberboost.data.targets import Targets, read_label, read_numbers, read_targets
from emberboost.formulas.language import Array, f64, i64, kernel
from emberboost.formulas.maths import exp, log
from emberboost.metrics import create_metrics
from emberboost.objectives import BoundTargets, create_objective
from emberboost.objectives.aft import NOISES, aft_loss
from emberboost.objectives.cox import RiskSets, times_and_events
from emberboost.params import Params, lookup, overlay, resolve_params, setting
from emberboost.runtime import Collective
from emberboost.runtime.cpu import CpuBackend

VERSION = 1
MAKER = "SurvivalRegressor"
MOST_STEPS = 2_000  # Of a stored baseline hazard.
DEFAULTS = {"objective": "cox", "num_leaves": 8, "min_data_in_leaf": 20, "feature_fraction": 0.6, "lambda_l2": 1.0}


def split_outcomes(outcomes: Any) -> tuple[Any, Any]:
    """Times and events. Of two fields or columns, a boolean one is the event; otherwise the second is."""
    both = np.asarray(outcomes)
    fields = sorted(both.dtype.names or (), key=lambda name: both.dtype[name].kind == "b")
    if [both.dtype[name].kind == "b" for name in fields] == [False, True]:
        return both[fields[0]], both[fields[1]]
    if both.ndim == 2 and both.shape[1] == 2:
        is_event_first = len(both) > 0 and isinstance(both[0, 0], bool) and not isinstance(both[0, 1], bool)
        return (both[:, 1], both[:, 0]) if is_event_first else (both[:, 0], both[:, 1])
    raise InputError(
        "Survival needs times and events. Pass fit(X, time, event), two columns of them, or a structured array with "
        "a boolean field for the event and a field for the time."
    )


def _read_outcomes(time: Any, event: Any, weight: Any, user: str) -> Targets:
    """Check times and events, and return them as the labels of `cox`."""
    if not hasattr(time, "__len__") or event is None:
        raise InputError(f"{user} needs a time and an event for each row: 1 if it happened then, 0 if it had not yet.")
    if hasattr(event, "__len__") and len(event) != len(time):
        raise InputError(f"There are {len(time)} times, but {len(event)} events. Give one of each for every row.")
    named = ((time, "time"), (event, "event"))
    label = np.column_stack([read_label(read_numbers(*column), len(time)).T for column in named])
    targets, backend = read_targets(len(time), label, weight), CpuBackend(1)
    times_and_events(backend, BoundTargets.upload(backend, targets), Collective(), user)
    return targets


def _bounds(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    """An event at time 0 has no logarithm. It is known to have come before the least time that was told apart."""
    least = time[time > 0].min() if time.any() else 1.0
    return np.stack([time, np.where(event > 0, np.maximum(time, least), inf)]).astype(np.float32)


def fit_survival(
    data: Any, time: Any, event: Any, params: Mapping[str, Any] | None = None, weight: Any = None, groups: Any = None
) -> Booster:
    """Train `cox` or `aft` until held-out rows stop gaining, or on all rows if `early_stopping_round` is 0."""
    params = with_defaults(params, DEFAULTS)
    name = lookup(params, "objective")
    if name not in ("cox", "aft"):
        raise InputError(f"A survival model's objective is 'cox' or 'aft', not {name!r}.")
    outcomes = _read_outcomes(time, event, weight, f"objective='{name}'")
    targets = outcomes if name == "cox" else replace(outcomes, label=_bounds(*outcomes.label))
    dataset = Dataset(data, outcomes.label[0], weight=targets.weight, params=params).construct()
    dataset.set_label(targets.label.T)  # Only now: one column gets the clearer error about its length.
    resolved, is_event = resolve_params(params, dataset.get_feature_name(), warn=False), outcomes.label[1] > 0
    bind_on_cpu(resolved, targets)
    if name == "aft" and resolved.monotone_constraints:  # They are meant for the risk, which falls as the score rises.
        params = overlay(params, {"monotone_constraints": [-side for side in resolved.monotone_constraints]})

    def fit(changes: Mapping[str, Any]) -> HeldOutFit:
        if resolved.early_stopping_round > 0:
            return fit_held_out(overlay(params, changes), data, dataset, is_event, groups)
        with verbosity_kept():
            booster = train(overlay(QUIET, overlay(params, changes)), dataset)
        return HeldOutFit(booster, np.arange(0), np.empty((1, 0)))

    def all_scores(booster: Booster) -> np.ndarray:
        return np.asarray(raw_scores(booster, data, device_of(params))[0])

    def likeliest_scale(fitted: HeldOutFit) -> float:
        if is_event[fitted.rows].any():
            return _likeliest_scale(resolved, targets.take(fitted.rows), fitted.scores[0])
        return _likeliest_scale(resolved, targets, all_scores(fitted.booster))

    fitted = fit({})
    if name == "cox":
        facts = _baseline(targets, all_scores(fitted.booster))
    else:
        facts = {"noise": resolved.aft_loss_distribution, "scale": resolved.aft_loss_distribution_scale}
        if lookup(params, "aft_loss_distribution_scale") is None:  # Under a wrong scale, censoring biases the times.
            fitted = fit({"aft_loss_distribution_scale": likeliest_scale(fitted)})
            facts["scale"] = likeliest_scale(fitted)
    store_fitted(fitted.booster, "survival", VERSION, facts)
    return fitted.booster


def _baseline(targets: Targets, scores: np.ndarray) -> dict[str, Any]:
    """Breslow's estimate: the log of the cumulative hazard of a row with score 0, from each time on."""
    backend = CpuBackend(1)
    sets = RiskSets(
        backend, BoundTargets.upload(backend, targets), Collective(), targets.label[0], targets.label[1] > 0
    )
    sets.total_steps(scores)
    hazards, reference = backend.download(sets.line.step_totals)[2::2], backend.download(sets.line.reference)[0]
    kept = np.unique(np.linspace(0, len(hazards) - 1, MOST_STEPS).round().astype(np.int64))
    return {"times": sets.times[kept].tolist(), "log_hazards": [float(log(h) - reference) for h in hazards[kept]]}


def _measure(params: Params, targets: Targets, scores: np.ndarray) -> float:
    backend = CpuBackend(params.num_threads)
    (metric,) = create_metrics(params, create_objective(params, 2))
    return metric.bind(backend, BoundTargets.upload(backend, targets), Collective()).evaluate(scores)[0][1]


def _likeliest_scale(params: Params, targets: Targets, scores: np.ndarray) -> float:
    def loss(log_scale: float) -> float:
        tried = replace(params, metric=("aft",), aft_loss_distribution_scale=exp(log_scale))
        return _measure(tried, targets, scores) + log_scale * log_scale / (2 * targets.n_rows)  # A prior for few rows.

    best = -2.0
    for step in 2.0 ** np.arange(1, -9, -1):  # From e^-6 to e^2, to within half a percent.
        best = min((best, best - step, best + step), key=loss)
    return float(exp(best))


def _objective_of(booster: Booster) -> str:
    name = booster._forest.objective.partition(" ")[0]
    if name not in ("cox", "aft"):
        raise InputError(f"This model does not predict the time to an event. Train it with {MAKER} or --event.")
    return name


def risk(booster: Booster, data: Any, **options: Any) -> np.ndarray:
    """Higher is sooner: the log of the hazard ratio, or for `aft` minus the log of the time."""
    return np.asarray((1.0 if _objective_of(booster) == "cox" else -1.0) * raw_scores(booster, data, options)[0])


@kernel
def aft_survival(
    i: i64, scores: Array[f64], times: Array[f64], n_times: i64, noise: f64, scale: f64, chances: Array[f64]
) -> None:
    time = times[i % n_times]
    chances[i] = exp(-aft_loss(scores[i // n_times], time, inf, noise, scale)) if time < inf else 0.0


def survival_function(booster: Booster, data: Any, times: Any, **options: Any) -> np.ndarray:
    """Return f64[row, time]: the chance that the event has not happened up to and including each time."""
    is_cox, facts = _objective_of(booster) == "cox", read_fitted(booster, "survival", VERSION, MAKER)
    at = np.atleast_1d(np.asarray(times))
    if at.ndim != 1 or at.dtype.kind not in "iuf" or not (at >= 0).all():
        raise InputError("times must be a number or a flat list of numbers, none of them negative or NaN.")
    scores = raw_scores(booster, data, options)[0]
    if is_cox:
        steps, log_hazards = stored_numbers(facts, "times"), np.append(-inf, stored_numbers(facts, "log_hazards"))
        with np.errstate(over="ignore"):  # Times are rounded as the labels were.
            passed = np.searchsorted(steps, at.astype(np.float32), side="right")
            return np.exp(-np.exp(scores[:, None] + log_hazards.take(passed, mode="clip")))
    noise = NOISES[setting({"aft_loss_distribution": str(facts.get("noise"))}, "aft_loss_distribution")]
    chances, scale = np.empty((len(scores), len(at))), float(stored_numbers(facts, "scale", ndim=0))
    curves = (scores, at.astype(np.float64), len(at), noise, scale, chances.reshape(-1))
    CpuBackend(setting(options, "num_threads")).map(aft_survival, chances.size, *curves, cost=20)
    return chances


def concordance(time: Any, event: Any, risks: Any, weight: Any = None) -> float:
    """Harrell's C: of the pairs of rows whose order is known, the share in which the sooner has the higher risk."""
    targets, scores = _read_outcomes(time, event, weight, "concordance"), np.array(risks, np.float64)
    if scores.shape != (targets.n_rows,) or np.isnan(scores).any():
        raise InputError(f"concordance needs one risk, not NaN, for each of the {targets.n_rows} rows.")
    return _measure(resolve_params({"objective": "cox", "metric": "concordance"}), targets, scores)
