"""What drives the predictions: importances, and each feature's effect."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.booster import Booster
from emberboost.base.text import count
from emberboost.data.columns import Column
from emberboost.data.schema import CATEGORY, DATETIME, NUMBER
from emberboost.evaluation.explanations import shap_unit
from emberboost.evaluation.segments import LAST_SECOND, divide, feature_column
from emberboost.report.drawing import DOTS, GREY, GUIDE, MAIN, OTHER, bars, date_ticks, new_axes, row_axes, svg
from emberboost.report.page import Markup, figure, figures, section

_RANKED, _PLOTTED, _LABELS = 12, 6, 10  # How many features are ranked and plotted, and labels shown for each.
_STRIP_DOTS, _DOTS = 150, 600


def feature_sections(booster: Booster, rows: NDArray[Any], shap: NDArray[Any] | None) -> Iterator[Markup]:
    """`shap` is [row, output, feature]."""
    names = booster.feature_name()
    if shap is None:
        yield section("Feature importance", "Linear trees have no SHAP values.", figures([_gains(booster)]))
        return
    output = int(np.abs(shap).sum(axis=(0, 2)).argmax())
    values, classes = shap[:, output], booster._forest.classes
    sizes = np.abs(shap).mean(axis=(0, 1))
    top = _largest(np.abs(values).mean(axis=0))
    if not top:
        yield section("Feature importance", "No feature moves the predictions for these rows.")
        return
    columns = {i: feature_column(booster.schema, i, rows[:, i]) for i in top}
    by_shap = _largest(sizes)
    drawn = [
        _gains(booster),
        figure(
            "Mean size of the SHAP value",
            bars([names[i] for i in by_shap], sizes[by_shap], _three_digits),
            "How far a feature moves a row's result.",
        ),
        figure(
            "SHAP values",
            _swarm([names[i] for i in top], [values[:, i] for i in top], list(columns.values())),
            "Blue is a low value of the feature, orange a high one, grey a label, a gap or a middling value.",
        ),
    ]
    note = f"SHAP values are of {count(len(rows), 'row')}, in {shap_unit(booster)}."
    if shap.shape[1] > 1:
        note += (
            f" Dots are for {f'the class {classes[output]!r}' if classes else f'output {output}'}, which varies most."
        )
    yield section("Feature importance", note, figures(drawn))
    plots = (figure(names[i], _dependence(columns[i], values[:, i])) for i in top[:_PLOTTED])
    yield section(
        "Dependence on each feature", "SHAP values by the feature's value or commonest labels.", figures(plots)
    )


def _gains(booster: Booster) -> Markup:
    names, gains = booster.feature_name(), booster.feature_importance("gain")
    top = _largest(gains)
    chart = bars([names[i] for i in top], gains[top] / gains.sum(), "{:.1%}".format)
    return figure("Share of the gain", chart, "How much a feature's splits lowered the loss in training.")


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def _largest(values: NDArray[Any]) -> list[int]:
    return [i for i in np.argsort(-values, kind="stable")[:_RANKED].tolist() if values[i] > 0]


def _strip(axes: Any, row: int, values: NDArray[Any], colour: str) -> None:
    axes.plot(values, row + np.random.default_rng(row).uniform(-0.3, 0.3, len(values)), color=colour, **DOTS)


def _swarm(names: list[str], effects: list[NDArray[Any]], columns: list[Column]) -> Markup:
    axes, few = row_axes(names, "SHAP value"), np.random.default_rng(0).permutation(len(effects[0]))[:_STRIP_DOTS]
    axes.axvline(0, **GUIDE)
    for row, (effect, column) in enumerate(zip(effects, columns, strict=True)):
        x = np.where(column.is_missing() | (column.kind == CATEGORY), np.nan, column.values)[few]
        known = np.sort(x[~np.isnan(x)])
        rank = np.where(np.isnan(x), 0.5, (known.searchsorted(x) + known.searchsorted(x, "right")) / 2 / len(known))
        for colour, chosen in ((GREY, np.abs(rank - 0.5) <= 0.1), (OTHER, rank < 0.4), (MAIN, rank > 0.6)):
            _strip(axes, row, effect[few][chosen], colour)
    return svg(axes)


def _dependence(column: Column, effect: NDArray[Any]) -> Markup:
    if column.kind == CATEGORY:
        segments = divide(column, 0, 0)
        members = segments.members()
        common = sorted(range(len(members)), key=lambda k: -len(members[k]))[:_LABELS]
        shown = sorted(common, key=lambda k: -effect[members[k]].mean())
        axes = row_axes([segments.names[k] for k in shown], "SHAP value")
        axes.axvline(0, **GUIDE)
        for row, k in enumerate(shown):
            _strip(axes, row, effect[members[k][:_STRIP_DOTS]], MAIN)
        return svg(axes)
    few = np.random.default_rng(0).permutation(len(effect))[:_DOTS]
    x, y = column.values[few].astype(np.float64), effect[few]
    is_known = np.abs(x) < (LAST_SECOND if column.kind == DATETIME else 1e300)
    axes = new_axes("" if column.kind in (NUMBER, DATETIME) else "seconds", "SHAP value", height=2.5)
    axes.plot(x[is_known].astype("M8[s]") if column.kind == DATETIME else x[is_known], y[is_known], **DOTS)
    axes.axhline(0, **GUIDE)
    if column.kind == DATETIME and is_known.any():
        date_ticks(axes)
    if (is_gap := np.isnan(x)).any():
        axes.axhline(y[is_gap].mean(), color=OTHER, linewidth=1, gid="mean for gaps")
    return svg(axes)
