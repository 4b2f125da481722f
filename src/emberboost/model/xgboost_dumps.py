"""A model's trees as text, JSON, Graphviz or a table."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from emberboost.base.errors import InputError
from emberboost.base.files import FilePath
from emberboost.model.xgboost_model import XGBoostModel
from emberboost.model.xgboost_trees import write_nodes

_COLUMNS = {"Tree": "Int64", "Target": "Int64", "Node": "Int64", "ID": "string", "Feature": "string"}
_COLUMNS |= {"Split": "Float64", "Yes": "string", "No": "string", "Missing": "string"}
_COLUMNS |= {"Gain": "Float64", "Cover": "Float64", "Category": "object"}


@dataclass(frozen=True)
class Node:
    number: int
    depth: int
    gain: float
    cover: float
    values: list[float]  # A leaf's, for each of its outputs. A split has none.
    feature: str = ""
    condition: float | list[int] | None = None  # Below this, or among these categories, is yes. A flag has none.
    yes: int = 0
    no: int = 0
    missing: int = 0

    def stats(self, with_stats: bool) -> dict[str, str]:
        named = {"cover": self.cover} if self.values else {"gain": self.gain, "cover": self.cover}
        return {name: f"{value:.9g}" for name, value in named.items()} if with_stats else {}

    @property
    def leaf_text(self) -> str:
        text = ", ".join(f"{value:.9g}" for value in self.values)
        return text if len(self.values) == 1 else f"[{text}]"

    @property
    def test_text(self) -> str:
        name = json.dumps(self.feature, ensure_ascii=False)[1:-1]
        if isinstance(self.condition, list):
            return f"{name}:{{{','.join(map(str, self.condition))}}}"
        return name if self.condition is None else f"{name}<{self.condition:.9g}"


def feature_map(model: XGBoostModel, fmap: FilePath) -> list[tuple[str, str]]:
    """Each feature's name and type: from the model, or from a file with lines of number, name and type."""
    if not os.fspath(fmap):
        names = model.feature_names or [f"f{feature}" for feature in range(model.n_features)]
        features = list(zip(names, model.feature_types or ["q"] * model.n_features, strict=False))
    else:
        try:
            with open(fmap, encoding="utf-8") as file:
                features = [(name, kind) for _, name, kind in map(str.split, filter(str.strip, file))]
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the feature map {os.fspath(fmap)}: {error}.") from error
    if len(features) < model.n_features:
        raise InputError(f"There are names for {len(features)} features, but the model has {model.n_features}.")
    return features


def trees_of(model: XGBoostModel, fmap: FilePath) -> Iterator[tuple[int, list[Node]]]:
    """Each tree's first output, and its nodes depth first."""
    features = feature_map(model, fmap)
    for stored in (tree for own in model.stored_trees() for tree in own):
        arrays = write_nodes([model.trees[at] for at in stored.places], model.n_features)
        arrays["base_weights"] = arrays["base_weights"].reshape(-1, len(stored.places))
        columns = {name: array.tolist() for name, array in arrays.items() if isinstance(array, np.ndarray)}
        yield stored.output, list(_nodes(columns, features))


def _nodes(tree: Mapping[str, list[Any]], features: list[tuple[str, str]]) -> Iterator[Node]:
    spans = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    sets = {node: tree["categories"][start : start + size] for node, start, size in spans}
    waiting = [(0, 0)]
    while waiting:
        at, depth = waiting.pop()
        facts, left = (at, depth, tree["loss_changes"][at], tree["sum_hessian"][at]), tree["left_children"][at]
        if left < 0:
            yield Node(*facts, tree["base_weights"][at])
            continue
        (name, kind), condition = features[tree["split_indices"][at]], tree["split_conditions"][at]
        yes, no, missing = left, left + 1, left + 1 - tree["default_left"][at]
        if at in sets:
            condition, yes, no = sets[at], no, yes
        elif kind == "i":
            condition, yes, no = None, yes + no - missing, missing
        elif kind == "int":
            condition = math.ceil(condition)
        yield Node(*facts, [], name, condition, yes, no, missing)
        waiting += [(left + 1, depth + 1), (left, depth + 1)]


def as_text(nodes: list[Node], with_stats: bool) -> str:
    lines = []
    for node in nodes:
        body = f"leaf={node.leaf_text}" if node.values else f"[{node.test_text}] yes={node.yes},no={node.no}"
        body += "" if node.condition is None else f",missing={node.missing}"
        stats = "".join(f",{name}={value}" for name, value in node.stats(with_stats).items())
        lines.append("\t" * node.depth + f"{node.number}:{body}{stats}\n")
    return "".join(lines)


def as_json(nodes: list[Node], with_stats: bool) -> str:
    """Written a node at a time, so that no depth is too great."""
    lines = []
    for node, next_depth in zip(nodes, [*(node.depth for node in nodes[1:]), 0], strict=True):
        fields: dict[str, Any] = {"nodeid": node.number}
        if node.values:
            fields["leaf"] = node.leaf_text
        else:
            fields |= {"depth": node.depth, "split": json.dumps(node.feature, ensure_ascii=False)}
            if node.condition is not None:
                is_set = isinstance(node.condition, list)
                fields["split_condition"] = node.condition if is_set else f"{node.condition:.9g}"
            fields |= {"yes": node.yes, "no": node.no} | ({} if node.condition is None else {"missing": node.missing})
        body = ", ".join(f'"{name}": {value}' for name, value in (fields | node.stats(with_stats)).items())
        ending = " }" + "]}" * (node.depth - next_depth) + "," * (next_depth > 0) if node.values else ', "children": ['
        lines.append("  " * (node.depth + 1) + "{ " + body + ending)
    return "\n".join(lines)


def as_dot(nodes: list[Node], with_stats: bool, style: Mapping[str, Any] | None = None) -> str:
    """`style` has the attributes of the graph, of `condition_node_params` and of `leaf_node_params`, and `edge`."""
    style = style or {}
    colours = {"yes_color": "#0000FF", "no_color": "#FF0000"} | style.get("edge", {})

    def listed(attributes: Mapping[str, Any]) -> str:
        return " ".join(f"{name}={json.dumps(str(value), ensure_ascii=False)}" for name, value in attributes.items())

    lines = [f"graph [ {listed({'rankdir': 'TB'} | style.get('graph_attrs', {}))} ]"]
    for node in nodes:
        stats = "".join(f"\n{name}={value}" for name, value in node.stats(with_stats).items())
        label = f"leaf={node.leaf_text}" if node.values else node.test_text
        attributes = style.get("leaf_node_params" if node.values else "condition_node_params", {})
        lines.append(f'{node.number} [ label="{label}{stats}" {listed(attributes)} ]')
        for answer, child in () if node.values else (("yes", node.yes), ("no", node.no)):
            is_default = child == node.missing
            edge = {
                "label": answer + ", missing" * is_default,
                "color": colours["yes_color" if is_default else "no_color"],
            }
            lines.append(f"{node.number} -> {child} [ {listed(edge)} ]")
    return "digraph {\n" + "".join(f"    {line}\n" for line in lines) + "}"


def as_frame(model: XGBoostModel, fmap: FilePath) -> Any:
    """A row for each split, and for each output of each leaf, whose value stands under Gain."""
    import pandas

    rows: list[list[Any]] = []
    for tree, (output, nodes) in enumerate(trees_of(model, fmap)):
        is_vector = len(nodes[-1].values) > 1
        for node in sorted(nodes, key=lambda node: node.number):
            name = [node.number, f"{tree}-{node.number}"]
            for target, value in enumerate(node.values, output):
                rows.append([tree, target, *name, "Leaf", None, None, None, None, value, node.cover, None])
            if not node.values:
                codes, threshold = (
                    (node.condition, None) if isinstance(node.condition, list) else (None, node.condition)
                )
                links = [f"{tree}-{child}" for child in (node.yes, node.no, node.missing)]
                target = None if is_vector else output  # type: ignore[assignment]
                rows.append([tree, target, *name, node.feature, threshold, *links, node.gain, node.cover, codes])
    return pandas.DataFrame(rows, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)
