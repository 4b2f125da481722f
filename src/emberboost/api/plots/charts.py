"""Plots of importances, thresholds and learning curves, drawn with matplotlib."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from emberboost.api.booster import Booster
from emberboost.base import log
from emberboost.base.errors import InputError

Pair = tuple[float, float] | None


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"This plot needs {package}: pip install {package}.") from error


def booster_of(model: Any) -> Booster:
    if isinstance(model, Booster):
        return model
    if not hasattr(type(model), "booster_"):
        raise TypeError("booster must be Booster or LGBMModel.")
    return model.booster_


def axes_for(ax: Any, figsize: Pair, dpi: int | None, **limits: Pair) -> Any:
    for name, pair in {"figsize": figsize, **limits}.items():
        if pair is not None and not (isinstance(pair, tuple) and len(pair) == 2):
            raise TypeError(f"{name} must be a tuple of 2 elements.")
    return ax or require("matplotlib.pyplot").subplots(figsize=figsize, dpi=dpi)[1]


def format_number(value: float, precision: int | None) -> str:
    return str(value) if precision is None else f"{value:.{precision}f}"


def _finish(ax: Any, xlim: Pair, ylim: Pair, grid: bool, **texts: str | None) -> Any:
    ax.set(xlim=xlim, ylim=ylim, axisbelow=True, **{name: text for name, text in texts.items() if text is not None})
    ax.grid(grid)
    return ax


def _literal(text: Any) -> str:
    """matplotlib reads what stands between two dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def _fill(template: str | None, placeholder: str, text: Any) -> str | None:
    return None if template is None else template.replace(placeholder, _literal(text))


def plot_importance(
    booster: Any,
    ax: Any = None,
    height: float = 0.2,
    xlim: Pair = None,
    ylim: Pair = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Feature importance",
    ylabel: str | None = "Features",
    importance_type: str = "auto",
    max_num_features: int | None = None,
    ignore_zero: bool = True,
    figsize: Pair = None,
    dpi: int | None = None,
    grid: bool = True,
    precision: int | None = 3,
    **kwargs: Any,
) -> Any:
    """Draw a bar for each feature's "split" count or "gain", and return the Axes. `kwargs` go to `Axes.barh`."""
    model = booster_of(booster)
    if importance_type == "auto":
        importance_type = getattr(booster, "importance_type", "split")
    values, names = model.feature_importance(importance_type), model.feature_name()
    shown = [feature for feature in np.argsort(values, kind="stable") if values[feature] > 0 or not ignore_zero]
    shown = shown[-max(max_num_features or 0, 0) :]
    if not shown:
        raise InputError("No non-zero feature importances found: the model has no splits. Try ignore_zero=False.")

    is_ours = ax is None
    ax = axes_for(ax, figsize, dpi, xlim=xlim, ylim=ylim)
    if is_ours:
        ax.figure.set_layout_engine("tight")  # Makes room for long names.
    digits = precision if importance_type == "gain" else 0
    labels = [format_number(value, digits) for value in values[shown]]
    xlim = xlim or (0, values.max() * (1.05 + 0.025 * len(labels[-1])) or 1)
    texts = {"title": title, "xlabel": _fill(xlabel, "@importance_type@", importance_type), "ylabel": ylabel}
    names = [names[feature] for feature in shown]
    return draw_bars(ax, names, values[shown], labels, xlim, ylim, grid, texts, height=height, **kwargs)


def draw_bars(
    ax: Any,
    names: list[str],
    values: Any,
    labels: list[str],
    xlim: Pair,
    ylim: Pair,
    grid: bool,
    texts: Any,
    **style: Any,
) -> Any:
    """Horizontal bars, from the bottom up. `texts` are the title and the axes' labels."""
    backing = {"facecolor": ax.get_facecolor(), "edgecolor": "none", "pad": 1}  # Or grid lines strike the numbers out.
    ax.bar_label(ax.barh(range(len(names)), values, **style), labels, padding=3, bbox=backing)
    ax.set_yticks(range(len(names)), names, parse_math=False)
    return _finish(ax, xlim, ylim or (-1, len(names)), grid, **texts)


def plot_split_value_histogram(
    booster: Any,
    feature: int | str,
    bins: Any = None,
    ax: Any = None,
    width_coef: float = 0.8,
    xlim: Pair = None,
    ylim: Pair = None,
    title: str | None = "Split value histogram for feature with @index/name@ @feature@",
    xlabel: str | None = "Feature split value",
    ylabel: str | None = "Count",
    figsize: Pair = None,
    dpi: int | None = None,
    grid: bool = True,
    **kwargs: Any,
) -> Any:
    """Draw the thresholds used for one numeric feature, and return the Axes. `kwargs` go to `Axes.bar`."""
    counts, edges = booster_of(booster).get_split_value_histogram(feature, bins)
    if not counts.any():
        raise InputError(f"Cannot plot split value histogram, because feature {feature} was not used in splitting")
    ax = axes_for(ax, figsize, dpi, xlim=xlim, ylim=ylim)
    ax.bar((edges[:-1] + edges[1:]) / 2, counts, width=width_coef * np.diff(edges), **kwargs)
    ax.yaxis.get_major_locator().set_params(integer=True)
    margin = (edges[-1] - edges[0]) * 0.2
    xlim, ylim = xlim or (edges[0] - margin, edges[-1] + margin), ylim or (0, counts.max() * 1.1)
    title = _fill(_fill(title, "@index/name@", "name" if isinstance(feature, str) else "index"), "@feature@", feature)
    return _finish(ax, xlim, ylim, grid, title=title, xlabel=xlabel, ylabel=ylabel)


def plot_metric(
    booster: Any,
    metric: str | None = None,
    dataset_names: Iterable[str] | None = None,
    ax: Any = None,
    xlim: Pair = None,
    ylim: Pair = None,
    title: str | None = "Metric during training",
    xlabel: str | None = "Iterations",
    ylabel: str | None = "@metric@",
    figsize: Pair = None,
    dpi: int | None = None,
    grid: bool = True,
) -> Any:
    """Draw one metric's curve on each Dataset, from an estimator or a `record_evaluation` dict; return the Axes."""
    if not isinstance(booster, Mapping) and not hasattr(type(booster), "evals_result_"):
        raise TypeError(
            "booster must be dict or LGBMModel. For a Booster, pass the dict that record_evaluation filled."
        )
    history = booster if isinstance(booster, Mapping) else booster.evals_result_
    if not history:
        raise InputError("eval results cannot be empty. Train with a validation set.")
    names = list(history if dataset_names is None else dataset_names)
    if not names or isinstance(dataset_names, str):
        raise InputError("dataset_names should be iterable and cannot be empty")
    available = list(history[names[0]])
    if metric is None:
        if len(available) > 1:
            log.caution("More than one metric available, picking one to plot.")
        metric = available[-1]
    elif metric not in available:
        raise KeyError(f"No given metric in eval results. They hold: {', '.join(available)}.")

    ax = axes_for(ax, figsize, dpi, xlim=xlim, ylim=ylim)
    for name in names:
        ax.plot(history[name][metric], label=_literal(name))
    ax.legend(loc="best")
    xlim = xlim or (0, len(history[names[0]][metric]))
    return _finish(ax, xlim, ylim, grid, title=title, xlabel=xlabel, ylabel=_fill(ylabel, "@metric@", metric))
