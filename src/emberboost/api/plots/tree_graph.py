"""One tree as a Graphviz graph."""

from __future__ import annotations

import html
import io
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from emberboost.api.booster import Booster
from emberboost.api.plots.charts import Pair, axes_for, booster_of, format_number, require
from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError
from emberboost.data.schema import DATETIME, DURATION, TIME, Schema
from emberboost.model import Tree
from emberboost.model.tree import CATEGORICAL

_INFO = (
    "split_gain",
    "internal_value",
    "internal_count",
    "internal_weight",
    "leaf_count",
    "leaf_weight",
    "data_percentage",
)
_FILL = {1: "#ddffdd", -1: "#ffdddd", 0: "white"}  # By monotone constraint.
_LEGEND = (
    '<<TABLE BORDER="0" CELLSPACING="2"><TR><TD><B>Monotone</B></TD></TR>'
    f'<TR><TD BGCOLOR="{_FILL[1]}">increasing</TD></TR><TR><TD BGCOLOR="{_FILL[-1]}">decreasing</TD></TR></TABLE>>'
)
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_LONGEST_TEXT = 2000  # Graphviz gives up on strings of 16 KB.


def _as_text(value: Any) -> str:
    """Graphviz reads markup in labels, and expands backslash codes such as the one for a node's name."""
    return html.escape(_UNPRINTABLE.sub(" ", str(value)[:_LONGEST_TEXT])).replace("\\", "\\\\") or " "


@dataclass
class _Labels:
    tree: Tree
    schema: Schema
    shown: Collection[str]
    precision: int | None
    max_categories: int

    def split(self, index: int) -> tuple[str, str | None]:
        """The label, and the full list of categories if the label shortens it."""
        split, tooltip = self.tree.splits[index], None
        feature = int(split["feature"])
        if split["decision_type"] & CATEGORICAL:
            names = [self._category(feature, code) for code in self.tree.categories(index)]
            if len(names) > max(self.max_categories, 3):
                tooltip, names = _as_text("||".join(names)), [*names[:2], "...", names[-1]]
            sign, value = "=", "||".join(names)
        else:
            sign, value = "&#8804;", self._threshold(feature, float(split["threshold"]))
        lines = [f"<B>{_as_text(self.schema.feature_names[feature])}</B> {sign} <B>{_as_text(value)}</B>"]
        for info, field in (("split_gain", "gain"), ("internal_value", "value"), ("internal_weight", "weight")):
            if info in self.shown:
                lines.append(f"{format_number(split[field], self.precision)} {field}")
        return self._join(lines, "internal_count", split["count"]), tooltip

    def leaf(self, index: int) -> str:
        leaf = self.tree.leaves[index]
        lines = [f"leaf {index}: <B>{format_number(leaf['value'], self.precision)}</B>"]
        if "leaf_weight" in self.shown:
            lines.append(f"{format_number(leaf['weight'], self.precision)} weight")
        return self._join(lines, "leaf_count", leaf["count"])

    def _join(self, lines: list[str], count_info: str, count: int) -> str:
        if count_info in self.shown:
            lines.append(f"count: {count}")
        if "data_percentage" in self.shown:
            lines.append(f"{count / max(self.tree.leaves['count'].sum(), 1):.2%} of data")
        return f"<{'<br/>'.join(lines)}>"

    def _category(self, feature: int, code: int) -> str:
        labels = self.schema.labels[feature] or ()
        return str(labels[code] if 0 <= code < len(labels) else code)

    def _threshold(self, feature: int, threshold: float) -> str:
        kind = self.schema.kinds[feature]
        if abs(threshold) >= 1e300:
            return str(math.copysign(math.inf, threshold))
        if self.schema.labels[feature] and threshold >= 0:  # Ordered categories.
            return self._category(feature, int(threshold))
        if kind in (DATETIME, TIME, DURATION) and abs(threshold) < 6e10:
            span = timedelta(seconds=math.floor(threshold))
            return str(datetime(1970, 1, 1) + span if kind == DATETIME else span)
        return format_number(threshold, self.precision)


def _path_of(booster: Booster, example: Any, tree_index: int, tree: Tree) -> set[int]:
    """The nodes that one row visits, numbered as children are."""
    round_number, output = divmod(tree_index, booster.num_model_per_iteration())
    leaves = to_host(booster.predict(example, round_number, 1, pred_leaf=True))
    if len(leaves) != 1:
        raise InputError("example_case must have a single row.")
    parent = {child: i for side in ("left", "right") for i, child in enumerate(tree.splits[side].tolist())}
    path = [~int(leaves[0, output])]
    while path[-1] in parent:
        path.append(parent[path[-1]])
    return set(path)


def create_tree_digraph(
    booster: Any,
    tree_index: int = 0,
    show_info: Collection[str] | None = None,
    precision: int | None = 3,
    orientation: str = "horizontal",
    example_case: Any = None,
    max_category_values: int = 10,
    **kwargs: Any,
) -> Any:
    """One tree as a `graphviz.Digraph`, to whose constructor `kwargs` go.

    show_info: any of split_gain, internal_value, internal_count, internal_weight, leaf_count, leaf_weight and
        data_percentage.
    orientation: "horizontal" or "vertical".
    example_case: one row, whose path is drawn in blue.
    max_category_values: longer lists of categories are shortened, and given in full as a tooltip.
    """
    model = booster_of(booster)
    forest = model._forest.expanded()
    if not -len(forest.trees) <= tree_index < len(forest.trees):
        raise IndexError("tree_index is out of range.")
    if unknown := set(show_info or ()).difference(_INFO):
        raise InputError(f"show_info has {sorted(unknown)}. Choose from: {', '.join(_INFO)}.")
    tree, signs = forest.trees[tree_index], forest.monotone_constraints
    labels = _Labels(tree, forest.schema, show_info or (), precision, max_category_values)
    path = set() if example_case is None else _path_of(model, example_case, tree_index % len(forest.trees), tree)

    def name(node: int) -> str:
        return f"split{node}" if node >= 0 else f"leaf{~node}"

    def pen(node: int) -> dict[str, str]:
        return {"color": "blue", "penwidth": "3"} if node in path else {"color": "black", "penwidth": "1"}

    graph = require("graphviz").Digraph(**kwargs)
    graph.attr("graph", nodesep="0.05", ranksep="0.3", rankdir="LR" if orientation == "horizontal" else "TB")
    for index, split in enumerate(tree.splits):
        label, tooltip = labels.split(index)
        fill = _FILL[signs[split["feature"]] if signs else 0]
        graph.node(name(index), label, shape="rectangle", style="filled", fillcolor=fill, tooltip=tooltip, **pen(index))
    for index in range(tree.n_leaves):
        graph.node(name(~index), labels.leaf(index), shape="ellipse", **pen(~index))
    for index, split in enumerate(tree.splits):
        for child, answer in ((int(split["left"]), "yes"), (int(split["right"]), "no")):
            graph.edge(name(index), name(child), answer, **pen(child))
    if signs:
        graph.node("legend", _LEGEND, shape="plaintext")
    return graph


def plot_tree(
    booster: Any,
    ax: Any = None,
    tree_index: int = 0,
    figsize: Pair = None,
    dpi: int | None = None,
    show_info: Collection[str] | None = None,
    precision: int | None = 3,
    orientation: str = "horizontal",
    example_case: Any = None,
    **kwargs: Any,
) -> Any:
    """Draw the graph of `create_tree_digraph` on matplotlib Axes, and return them. Needs Graphviz's `dot` program."""
    graph = create_tree_digraph(booster, tree_index, show_info, precision, orientation, example_case, **kwargs)
    return draw_graph(graph, axes_for(ax, figsize, dpi))


def draw_graph(graph: Any, ax: Any) -> Any:
    ax.imshow(require("matplotlib.image").imread(io.BytesIO(graph.pipe(format="png"))))
    ax.axis("off")
    return ax
