"""The charts that show how good the predictions are, for each task."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.evaluation.metrics import class_weights_by_score, one_label, point_prediction, weighted_quantile
from emberboost.evaluation.outcomes import BINARY, HINGE, MULTICLASS, RANKING, REGRESSION, Outcomes
from emberboost.report.drawing import DOTS, GUIDE, MAIN, OTHER, bars, line, new_axes, short, svg
from emberboost.report.page import Markup, figure

_CURVE_POINTS, _DOTS, _GROUPS = 300, 1000, 10
_MOST_CLASSES, _MOST_LABELS, _COUNTED_CLASSES = 30, 3, 8

Vector = NDArray[Any]


def quality_figures(outcomes: Outcomes, threshold: float) -> Iterator[tuple[str, list[Markup]]]:
    """For each label of the model, a remark and its figures."""
    outcomes, n_labels = outcomes.take(np.flatnonzero(outcomes.weight)), outcomes.task.n_labels
    draw = _FIGURES[outcomes.task.kind]
    if n_labels == 1:
        yield "", list(draw(outcomes, threshold))
    else:
        for k in range(min(n_labels, _MOST_LABELS)):
            yield f"Output {k} of {n_labels}, counted from 0:", list(draw(one_label(outcomes, k), threshold))


def _binary(outcomes: Outcomes, threshold: float) -> Iterator[Markup]:
    label, probability, weight = outcomes.label[:, 0], outcomes.prediction[:, 0], outcomes.weight
    classes = outcomes.task.classes or [0, 1]
    scores, positive, negative = class_weights_by_score(label, probability, weight)
    hits, false_alarms = positive.cumsum(), negative.cumsum()
    if has_both := hits[-1] > 0 and false_alarms[-1] > 0:
        progress = hits / hits[-1] + false_alarms / false_alarms[-1]
        shown = np.unique(progress.searchsorted(np.linspace(0, progress[-1], _CURVE_POINTS)))
        scores, hits, false_alarms = scores[shown], hits[shown], false_alarms[shown]
        recall, precision = hits / hits[-1], hits / (hits + false_alarms)

        axes = new_axes("false positive rate", "true positive rate")
        axes.plot([0, 1], [0, 1], **GUIDE)
        axes.plot(np.append(0, false_alarms / false_alarms[-1]), np.append(0, recall))
        yield figure("ROC curve", svg(axes), "A constant prediction follows the dashed line.")

        axes = new_axes("threshold")
        line(axes, "precision", scores, precision)
        line(axes, "recall", scores, recall)
        axes.axvline(threshold, **GUIDE)
        axes.set(xlim=(0, 1), ylim=(0, 1.03))
        yield figure("Precision and recall by threshold", svg(axes), f"Of the class {classes[1]!r}.")
    yield _confusion(label, probability > threshold, weight, classes, f"At a threshold of {threshold:g}.")
    if outcomes.task.objective != HINGE:
        yield _calibration(probability, label, weight, "predicted probability", "observed share")
    if has_both:
        axes = new_axes("share of the rows, highest probability first", "lift")
        share = (hits + false_alarms) / weight.sum()
        enough = share >= min(0.01, share[-1])
        axes.axhline(1, **GUIDE)
        axes.plot(share[enough], (precision / precision[-1])[enough])
        axes.set(xlim=(0, 1), ylim=(0, None))
        yield figure("Lift", svg(axes), f"How many times as common {classes[1]!r} is in these rows as in all.")


def _multiclass(outcomes: Outcomes, _: float) -> Iterator[Markup]:
    label, weight, classes = outcomes.label[:, 0].astype(np.int64), outcomes.weight, outcomes.task.classes or []
    chosen = outcomes.prediction.argmax(axis=1)
    yield _confusion(label, chosen, weight, classes, "Darker is a larger share of the actual class.")
    recall = np.bincount(label, weight * (chosen == label)) / np.bincount(label, weight)
    worst = [k for k in np.argsort(recall, kind="stable")[:12] if np.isfinite(recall[k])]
    chart = bars([classes[k] for k in worst], recall[worst], "{:.1%}".format)
    yield figure("Recall by class", chart, "The share of a class's rows that the model finds, lowest first.")
    confidence = outcomes.prediction.max(axis=1)
    yield _calibration(confidence, chosen == label, weight, "probability of the chosen class", "share right")


def _confusion(label: Vector, chosen: Vector, weight: Vector, classes: list[Any], note: str) -> Markup:
    label, chosen, n = label.astype(np.int64), chosen.astype(np.int64), len(classes)
    shown = np.sort(np.argsort(-np.bincount(label, weight, n), kind="stable")[:_MOST_CLASSES])
    place, size = np.full(n, len(shown)), len(shown) + 1
    place[shown] = range(len(shown))
    counts = np.bincount(place[label] * size + place[chosen], weight, size**2).reshape(size, size)[:-1]
    shares = np.nan_to_num(counts[:, :-1] / counts.sum(axis=1, keepdims=True))
    axes = new_axes("predicted", "actual", height=2.8 if n <= 4 else 3.6)
    axes.pcolormesh(shares, cmap="Oranges", vmin=0, vmax=1.7)
    names, middles = [short(classes[k], 14) for k in shown], np.arange(len(shown)) + 0.5
    axes.set_xticks(middles, names, rotation=90 if sum(map(len, names)) > 30 else 0)
    axes.set_yticks(middles, names)
    axes.tick_params(length=0, labelsize=9 if n <= 12 else 6)
    axes.invert_yaxis()
    for row, column in np.ndindex(shares.shape if n <= _COUNTED_CLASSES else (0, 0)):
        amount = counts[row, column]
        text = f"{amount:,.0f}" if amount == 0 or amount >= 100 else f"{amount:.3g}"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=9 if n <= 4 else 7)
    return figure("Confusion", svg(axes), note + f" The {len(shown)} largest classes." * (len(shown) < n))


def _group_means(key: Vector, weight: Vector, *values: Vector) -> list[Vector]:
    """The means of `key` and of each of `values`, over equally filled ranges of `key`."""
    edges = weighted_quantile(key, weight, np.arange(1, _GROUPS) / _GROUPS)
    group = np.unique(edges.searchsorted(key), return_inverse=True)[1]
    return [np.bincount(group, weight * x) / np.bincount(group, weight) for x in (key, *values)]


def _calibration(predicted: Vector, observed: Vector, weight: Vector, x_label: str, y_label: str) -> Markup:
    x, y = _group_means(predicted, weight, observed)
    axes, ends = new_axes(x_label, y_label), [min(x.min(), y.min()), max(x.max(), y.max())]
    axes.plot(ends, ends, **GUIDE)
    axes.plot(x, y, marker="o", markersize=4)
    return figure("Calibration", svg(axes), "Each dot is a tenth of the rows. On the dashed line, predictions hold.")


def _regression(outcomes: Outcomes, _: float) -> Iterator[Markup]:
    label, prediction, weight = outcomes.label[:, 0], point_prediction(outcomes), outcomes.weight
    residual, few = label - prediction, np.random.default_rng(0).permutation(len(label))[:_DOTS]
    axes = new_axes("predicted", "actual minus predicted")
    axes.plot(prediction[few], residual[few], **DOTS)
    axes.axhline(0, **GUIDE)
    yield figure("Residuals", svg(axes), f"Each dot is one of {len(few):,} rows.")

    axes = new_axes("actual minus predicted", "share of the rows")
    low, high = weighted_quantile(residual, weight, [0.005, 0.995])
    margin = max(abs(low), abs(high), 1e-9) * 1e-6
    edges = np.linspace(low - margin, high + margin, 41)
    axes.stairs(np.histogram(residual, edges, weights=weight / weight.sum())[0], edges, fill=True, color=MAIN)
    axes.axvline(0, **GUIDE)
    yield figure("Spread of the residuals", svg(axes), "The middle 99% of them.")
    if not (outcomes.task.quantiles or outcomes.task.expectiles):
        yield _calibration(prediction, label, weight, "mean prediction", "mean of the actual values")
    for level in outcomes.task.quantiles[:1] if outcomes.band is None else ():
        yield _coverage(prediction, label <= prediction, weight, level, "share at or below the prediction")
    if outcomes.band is not None:
        is_inside = (outcomes.band[:, 0] <= label) & (label <= outcomes.band[:, 1])
        yield _coverage(prediction, is_inside, weight, outcomes.band_level, "share inside the interval")


def _coverage(prediction: Vector, is_covered: Vector, weight: Vector, level: float, y_label: str) -> Markup:
    axes = new_axes("predicted", y_label)
    axes.axhline(level, **GUIDE)
    axes.plot(*_group_means(prediction, weight, is_covered), marker="o", markersize=4)
    axes.set_ylim(0, 1.03)
    return figure("Interval coverage", svg(axes), f"Each dot is a tenth of the rows. The aim is {level:.0%}.")


def _ranking(outcomes: Outcomes, _: float) -> Iterator[Markup]:
    assert outcomes.clusters is not None
    shuffled = np.random.default_rng(0).random(len(outcomes.label))  # Ties must not keep the file's order.
    axes = new_axes("place in the query", "mean relevance")
    for name, score, looks in (
        ("the model's order", outcomes.prediction[:, 0], {"color": MAIN}),
        ("the best order", outcomes.label[:, 0], {"color": OTHER}),
        ("a random order", shuffled, GUIDE),
    ):
        order = np.lexsort((shuffled, -score, outcomes.clusters))
        query, weight = outcomes.clusters[order], outcomes.weight[order]
        place = np.arange(len(query)) - query.searchsorted(query)
        means = (np.bincount(place, weight * outcomes.label[order, 0]) / np.bincount(place, weight))[:_GROUPS]
        line(axes, name, np.arange(len(means)) + 1, means, **looks)
    yield figure("Relevance by place", svg(axes))


_FIGURES = {BINARY: _binary, MULTICLASS: _multiclass, REGRESSION: _regression, RANKING: _ranking}
