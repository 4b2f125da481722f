"""Plots of importances and of trees."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from emberboost.api.plots.charts import Pair, axes_for, draw_bars, require
from emberboost.api.plots.tree_graph import draw_graph
from emberboost.base.errors import InputError
from emberboost.base.files import FilePath
from emberboost.xgboost.arguments import or_by_position
from emberboost.xgboost.interpret import booster_of


@or_by_position
def plot_importance(
    booster: Any,
    *,
    ax: Any = None,
    height: float = 0.2,
    xlim: Pair = None,
    ylim: Pair = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    fmap: FilePath = "",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str = "{v}",
    **kwargs: Any,
) -> Any:
    """Draw a bar for each of a model's `get_score`, or of such a dict, and return the Axes."""
    scores = booster if isinstance(booster, Mapping) else booster_of(booster).get_score(fmap, importance_type)
    if not scores:
        raise InputError("There are no importances to plot: the model has no splits.")
    names = sorted(scores, key=scores.__getitem__)[-(max_num_features or 0) :]
    values = np.array([scores[name] for name in names])
    labels = [values_format.format(v=scores[name]) if show_values else "" for name in names]
    ax = axes_for(ax, None, None, xlim=xlim, ylim=ylim)
    texts = {"title": title, "xlabel": xlabel, "ylabel": ylabel}
    return draw_bars(
        ax, names, values, labels, xlim or (0, values.max() * 1.1), ylim, grid, texts, height=height, **kwargs
    )


@or_by_position
def to_graphviz(
    booster: Any,
    *,
    fmap: FilePath = "",
    num_trees: int | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """One tree as a `graphviz.Source`. `num_trees` is the older name of `tree_idx`.

    kwargs: `yes_color`, `no_color`, the dicts `condition_node_params` and `leaf_node_params`, and graph attributes.
    """
    given = {name: value for name, value in kwargs.items() if value is not None}
    style = {name: given.pop(name, {}) for name in ("condition_node_params", "leaf_node_params")}
    style |= {
        "edge": {name: given.pop(name) for name in ("yes_color", "no_color") if name in given},
        "graph_attrs": given,
    }
    trees = booster_of(booster).get_dump(fmap, with_stats, f"dot:{json.dumps(style)}")
    return require("graphviz").Source(trees[num_trees or tree_idx])


def plot_tree(booster: Any, *, ax: Any = None, **kwargs: Any) -> Any:
    """Draw what `to_graphviz` gives, and return the Axes."""
    return draw_graph(to_graphviz(booster, **kwargs), axes_for(ax, None, None))
