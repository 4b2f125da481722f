"""Each task's usual metrics, as scikit-learn defines them, for a model and for the best constant prediction.

A task's first metric is the one that the verdict goes by.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberboost.api.survival import concordance
from emberboost.base.errors import InputError
from emberboost.evaluation.bootstrap import N_RESAMPLES, Bootstrap, Draws
from emberboost.evaluation.outcomes import BINARY, HINGE, MULTICLASS, RANKING, REGRESSION, SURVIVAL, Outcomes

HIGHER, LOWER, NEITHER = 1, -1, 0  # Which way a metric is better.

_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)
_SCORE_BINS = 128
_NDCG_CUTOFFS = (10, 5, 1)
_DEVIANCE_POWERS = {"poisson": 1.0, "gamma": 2.0}

Vector = NDArray[Any]


class Measured(NamedTuple):
    name: str
    better: int
    model: Draws
    baseline: Draws | None


@np.errstate(all="ignore")  # A figure that does not exist for these rows is NaN.
def measure(outcomes: Outcomes, threshold: float = 0.5) -> list[Measured]:
    return list(_metrics(outcomes, threshold, N_RESAMPLES))


@np.errstate(all="ignore")
def first_loss(outcomes: Outcomes) -> float:
    """The first metric alone, signed so that lower is better."""
    metric = next(_metrics(outcomes, 0.5, 0))
    return float(-metric.better * metric.model[0])


def _metrics(outcomes: Outcomes, threshold: float, n_resamples: int) -> Iterator[Measured]:
    task = outcomes.task
    if task.kind == RANKING:
        yield from _ranking(outcomes, n_resamples)
        return
    bootstrap = Bootstrap(outcomes.weight, n_resamples, outcomes.clusters)
    if task.n_labels == 1:
        yield from _METRICS[task.kind](outcomes, bootstrap, threshold)
        return
    for k in range(task.n_labels):
        for metric in _METRICS[task.kind](one_label(outcomes, k), bootstrap, threshold):
            yield metric._replace(name=f"{metric.name}[{k}]")


def one_label(outcomes: Outcomes, k: int) -> Outcomes:
    task = outcomes.task
    task = replace(task, n_labels=1, quantiles=task.quantiles[:1], expectiles=task.expectiles[:1])
    return replace(outcomes, task=task, label=outcomes.label[:, [k]], prediction=outcomes.prediction[:, [k]])


def weighted_quantile(values: Vector, weight: Vector, level: Any) -> Any:
    return np.quantile(values, level, weights=weight, method="inverted_cdf")


def log_losses(label: Vector, probability: Any) -> Vector:
    sure = (_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return -label * np.log(np.clip(probability, *sure)) - (1 - label) * np.log(np.clip(1 - probability, *sure))


def class_weights_by_score(label: Vector, score: Vector, weight: Vector) -> tuple[Vector, Vector, Vector]:
    """The different scores, from the highest, and the weight of the positive and of the negative rows at each."""
    negated, at = np.unique(-score, return_inverse=True)
    return -negated, np.bincount(at, weight * label), np.bincount(at, weight * (1 - label))


def _binary(outcomes: Outcomes, bootstrap: Bootstrap, threshold: float) -> Iterator[Measured]:
    label, probability = outcomes.label[:, 0], outcomes.prediction[:, 0]
    share = bootstrap.mean(label)
    has_both = np.where((share > 0) & (bootstrap.sum(1 - label) > 0), 1.0, np.nan)
    if has_probabilities := outcomes.task.objective != HINGE:
        yield Measured("log_loss", LOWER, *(bootstrap.mean(log_losses(label, p)) for p in (probability, share[0])))
    auc, average_precision = _areas(label, probability, bootstrap)
    yield Measured("auc", HIGHER, auc, 0.5 * has_both)
    yield Measured("average_precision", HIGHER, average_precision, np.where(share > 0, share, np.nan))
    if has_probabilities:
        yield Measured("brier", LOWER, *(bootstrap.mean((label - p) ** 2) for p in (probability, share[0])))

    def decisions(says_yes: Any) -> dict[str, Draws]:
        hits, flagged, positive = bootstrap.sum(label * says_yes), bootstrap.sum(says_yes), bootstrap.sum(label)
        return {
            "accuracy": bootstrap.mean(label == says_yes),
            "precision": hits / np.where((flagged == 0) & (positive > 0), 1, flagged),
            "recall": hits / positive,
            "f1": 2 * hits / (flagged + positive),
        }

    baseline = decisions(float(share[0] > 0.5))
    for name, draws in decisions(probability > threshold).items():
        yield Measured(name, HIGHER, draws, baseline[name])


def _areas(label: Vector, score: Vector, bootstrap: Bootstrap) -> tuple[Draws, Draws]:
    """The exact areas under the ROC and precision-recall curves. Resamples vary around them as binned scores' do."""
    _, positive, negative = class_weights_by_score(label, score, bootstrap.weight)
    exact = _curve_areas(positive[None], negative[None])
    hits = np.sort(-score[label > 0])
    edges = np.unique(hits[np.linspace(0, len(hits) - 1, _SCORE_BINS if len(hits) else 0).astype(int)])
    bins = edges.searchsorted(-score, "left") + edges.searchsorted(-score, "right")  # An edge has a bin of its own.
    binned = _curve_areas(*(bootstrap.histogram(bins, 2 * len(edges) + 1, side) for side in (label, 1 - label)))
    auc, precision = (np.clip(value + (draws - draws[0]), 0, 1) for value, draws in zip(exact, binned, strict=True))
    return auc, precision


def _curve_areas(positive: Draws, negative: Draws) -> tuple[Draws, Draws]:
    """From each class's weight in [draw, score], the highest score first."""
    hits, false_alarms = positive.cumsum(axis=1), negative.cumsum(axis=1)
    auc = (negative * (hits - positive / 2)).sum(axis=1) / (hits[:, -1] * false_alarms[:, -1])
    return auc, np.nansum(positive * hits / (hits + false_alarms), axis=1) / hits[:, -1]


def _multiclass(outcomes: Outcomes, bootstrap: Bootstrap, _: float) -> Iterator[Measured]:
    label, n_classes = outcomes.label[:, 0].astype(np.int64), outcomes.prediction.shape[1]
    sizes = bootstrap.histogram(label, n_classes)
    shares = sizes[0] / sizes[0].sum()
    of_truth = outcomes.prediction[np.arange(len(label)), label], shares[label]
    yield Measured("log_loss", LOWER, *(bootstrap.mean(log_losses(np.ones(1), p)) for p in of_truth))

    def decisions(chosen: Vector) -> dict[str, Draws]:
        hits, said = bootstrap.histogram(label, n_classes, chosen == label), bootstrap.histogram(chosen, n_classes)
        # As in scikit-learn, a class that only rows of weight 0 have or are given counts, with an F1 of 0.
        is_weightless = (np.bincount(np.append(label, chosen), minlength=n_classes) > 0) & (sizes[0] + said[0] == 0)
        return {
            "accuracy": hits.sum(axis=1) / bootstrap.total,
            "balanced_accuracy": _mean_of_known(hits / sizes),
            "macro_f1": _mean_of_known(2 * hits / (sizes + said + is_weightless)),
        }

    baseline = decisions(np.full(len(label), shares.argmax()))
    for name, draws in decisions(outcomes.prediction.argmax(axis=1)).items():
        yield Measured(name, HIGHER, draws, baseline[name])


def _mean_of_known(values: Draws) -> Draws:
    return np.nansum(values, axis=1) / np.isfinite(values).sum(axis=1)


def _regression(outcomes: Outcomes, bootstrap: Bootstrap, _: float) -> Iterator[Measured]:
    task, label, weight = outcomes.task, outcomes.label[:, 0], outcomes.weight
    prediction, mean = point_prediction(outcomes), np.average(label, weights=weight)

    def loss(name: str, of: Callable[[Any], Vector], predicted: Vector, constant: float) -> Measured:
        return Measured(name, LOWER, bootstrap.mean(of(predicted)), bootstrap.mean(of(constant)))

    for level, column in zip(task.quantiles, outcomes.prediction.T, strict=False):
        errors = (label - x for x in (column, weighted_quantile(label, weight, level)))
        yield Measured(f"pinball@{level:g}", LOWER, *(bootstrap.mean(e * (level - (e < 0))) for e in errors))
    for level, column in zip(task.expectiles, outcomes.prediction.T, strict=False):
        errors = (label - x for x in (column, _expectile(label, weight, level)))
        yield Measured(f"expectile@{level:g}", LOWER, *(bootstrap.mean(e * e * abs(level - (e < 0))) for e in errors))
    power = task.tweedie_power if task.objective == "tweedie" else _DEVIANCE_POWERS.get(task.objective)
    squared = loss("mse", lambda x: (label - x) ** 2, prediction, mean)
    assert squared.baseline is not None
    absolute = loss("mae", lambda x: np.abs(label - x), prediction, weighted_quantile(label, weight, 0.5))
    if task.objective == "regression_l1":
        yield absolute
    if task.objective == "mape":
        scale = np.maximum(np.abs(label), _LEAST_PROBABILITY)
        yield loss(
            "mape", lambda x: np.abs(label - x) / scale, prediction, weighted_quantile(label, weight / scale, 0.5)
        )
    if task.objective == "cross_entropy":
        yield loss("log_loss", lambda x: log_losses(label, x), prediction, mean)
    yield Measured("rmse", LOWER, np.sqrt(squared.model), np.sqrt(squared.baseline))
    if task.objective != "regression_l1":
        yield absolute
    variance = np.where(np.ptp(label[weight > 0]) > 0, squared.baseline - bootstrap.mean(label - mean) ** 2, np.nan)
    yield Measured("r2", HIGHER, 1 - squared.model / variance, 0 * variance)
    if power is not None:
        yield loss(f"{task.objective}_deviance", lambda x: _deviances(label, x, power), prediction, mean)
    if len(task.quantiles) == 1:
        yield Measured("share_below", NEITHER, bootstrap.mean(label <= prediction), None)
    if outcomes.band is not None:
        (low, high), level = outcomes.band.T, outcomes.band_level
        yield Measured(f"coverage@{level:g}", NEITHER, bootstrap.mean((low <= label) & (label <= high)), None)
        plain = np.ptp(weighted_quantile(label, weight, [(1 - level) / 2, (1 + level) / 2]))
        yield Measured(f"width@{level:g}", NEITHER, bootstrap.mean(high - low), bootstrap.mean(plain))


def point_prediction(outcomes: Outcomes) -> Vector:
    """Of several quantiles or expectiles, the one nearest the median."""
    levels, n_outputs = outcomes.task.quantiles or outcomes.task.expectiles, outcomes.prediction.shape[1]
    return outcomes.prediction[:, np.abs(np.subtract(levels, 0.5)).argmin() if levels else n_outputs // 2]


def _expectile(label: Vector, weight: Vector, level: float) -> float:
    """Newton's method, which ends on the exact value once no row changes sides."""
    value = np.inf
    for _ in range(100):
        if value == (value := np.average(label, weights=weight * np.abs(level - (label < value)))):
            break
    return float(value)


def _deviances(label: Vector, mean: Any, power: float) -> Vector:
    if power == 1:
        return 2 * (np.where(label == 0, 0, label * np.log(label / mean)) - label + mean)
    if power == 2:
        return 2 * (np.log(mean / label) + label / mean - 1)
    one, two = 1 - power, 2 - power
    return 2 * (label**two / (one * two) - label * mean**one / one + mean**two / two)


def _survival(outcomes: Outcomes, bootstrap: Bootstrap, _: float) -> Iterator[Measured]:
    (time, event), risk = outcomes.label.T, outcomes.prediction[:, 0]

    def of(rows: Vector, weight: Vector) -> float:
        is_event = event[rows] > 0
        first = time[rows][is_event].min(initial=np.inf)
        if not ((time[rows] > first) | ((time[rows] == first) & ~is_event)).any():  # No pair has a known order.
            return np.nan
        return concordance(time[rows], event[rows], risk[rows], weight)

    draws = np.clip(bootstrap.statistic(of), 0, 1)
    yield Measured("concordance", HIGHER, draws, 0 * draws + 0.5)


def _ranking(outcomes: Outcomes, n_resamples: int) -> Iterator[Measured]:
    assert outcomes.clusters is not None
    label, query = outcomes.label[:, 0], np.unique(outcomes.clusters, return_inverse=True)[1]
    gains = np.array(outcomes.task.label_gains or [2.0**grade - 1 for grade in range(31)])
    if not (is_grade := np.isin(label, np.arange(len(gains)))).all():
        raise InputError(
            f"A ranking's target is a whole number from 0 to {len(gains) - 1}, not {label[~is_grade][0]:g}."
        )
    gain = gains[label.astype(np.int64)]
    bootstrap = Bootstrap(np.bincount(query, outcomes.weight) / np.bincount(query), n_resamples)
    ideal, *others = (_gains_by_place(query, gain, x) for x in (gain, outcomes.prediction[:, 0], np.zeros(len(gain))))
    owner = np.sort(query)
    place = np.arange(len(owner)) - owner.searchsorted(owner)
    for cutoff in _NDCG_CUTOFFS:
        discount = (place < cutoff) / np.log2(place + 2)
        best = np.bincount(owner, ideal * discount)
        # As in training, a query without a relevant row scores 1.
        ndcgs = (np.where(best > 0, np.bincount(owner, found * discount) / best, 1) for found in others)
        yield Measured(f"ndcg@{cutoff}", HIGHER, *map(bootstrap.mean, ndcgs))


def _gains_by_place(query: Vector, gain: Vector, score: Vector) -> Vector:
    """The gains query by query, from the highest score. Tied rows share their mean gain."""
    order = np.lexsort((-score, query))
    tie = np.cumsum(np.append(False, (np.diff(score[order]) != 0) | (np.diff(query[order]) != 0)))
    return (np.bincount(tie, gain[order]) / np.bincount(tie))[tie]


_METRICS = {BINARY: _binary, MULTICLASS: _multiclass, REGRESSION: _regression, SURVIVAL: _survival}
