"""Tables and advice made from a trained forest."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError, LightGBMError
from emberboost.model import Forest
from emberboost.model.tree import CATEGORICAL, SPLIT, join_records

_NODE_COLUMNS = (
    "tree_index node_depth node_index left_child right_child parent_index split_feature split_gain threshold "
    "decision_type missing_direction missing_type value weight count"
).split()
# A categorical feature is suspect from this many categories on, if it takes this share of all splits.
_MANY_CATEGORIES = 256
_LARGE_SHARE = 0.15


def nodes_frame(model: dict[str, Any]) -> Any:
    """One row for each node of a dumped model, depth first."""
    try:
        import pandas
    except ImportError:
        raise LightGBMError("This method cannot be run without pandas installed: pip install pandas.") from None
    if not model["tree_info"]:
        raise LightGBMError("There are no trees in this Booster and thus nothing to parse")
    rows = []
    for tree in model["tree_info"]:
        number = tree["tree_index"]
        pending: list[tuple[dict[str, Any], int, str | None]] = [(tree["tree_structure"], 1, None)]
        while pending:
            node, depth, parent = pending.pop()
            name = _node_name(number, node)
            if "split_index" in node:
                left, right = node["left_child"], node["right_child"]
                links = [_node_name(number, left), _node_name(number, right), parent]
                rule = [model["feature_names"][node["split_feature"]], node["split_gain"], node["threshold"]]
                rule += [node["decision_type"], "left" if node["default_left"] else "right", node["missing_type"]]
                sums = [node["internal_value"], node["internal_weight"], node["internal_count"]]
                pending += [(right, depth + 1, name), (left, depth + 1, name)]
            else:
                links, rule = [None, None, parent], [None] * 6
                sums = [node["leaf_value"], *([node["leaf_weight"], node["leaf_count"]] if parent else [None, None])]
            rows.append([number, depth, name, *links, *rule, *sums])
    return pandas.DataFrame(rows, columns=_NODE_COLUMNS)


def _node_name(tree: int, node: dict[str, Any]) -> str:
    return f"{tree}-S{node['split_index']}" if "split_index" in node else f"{tree}-L{node.get('leaf_index', 0)}"


def split_value_histogram(forest: Forest, n_rounds: int, feature: int | str, bins: Any, xgboost_style: bool) -> Any:
    names = forest.schema.feature_names
    index = feature if not isinstance(feature, str) else names.index(feature) if feature in names else -1
    splits = join_records([tree.splits for tree in forest.trees_of(forest.rounds(0, n_rounds))], SPLIT)
    splits = splits[splits["feature"] == index]
    if (splits["decision_type"] & CATEGORICAL).any():
        raise InputError("Cannot compute split value histogram for the categorical feature")
    thresholds = np.clip(splits["threshold"], -1e300, 1e300)
    distinct = len(np.unique(thresholds))
    if bins is None:
        bins = max(distinct, 1)
    elif xgboost_style and isinstance(bins, int):
        bins = max(min(distinct, bins), 1)
    counts, edges = np.histogram(thresholds, bins)
    if not xgboost_style:
        return counts, edges
    rows = np.column_stack((edges[1:], counts))[counts > 0]
    try:
        import pandas
    except ImportError:
        return rows
    return pandas.DataFrame(rows, columns=["SplitValue", "Count"])


def warn_about_id_columns(forest: Forest) -> None:
    """Many small categories offer so many ways to split that they fit noise, and crowd out the other features."""
    sizes = {feature: forest.feature_infos[feature].count(":") for feature in forest.schema.categorical}
    suspects = [feature for feature, size in sizes.items() if size >= _MANY_CATEGORIES]
    if not suspects or forest.n_features == 1 or forest.derived:
        return
    splits = forest.feature_importance("split")
    for feature in suspects:
        share = splits[feature] / max(splits.sum(), 1)
        if share >= _LARGE_SHARE:
            log.warning(
                f"The categorical feature {forest.schema.feature_names[feature]!r} has high cardinality "
                f"({sizes[feature]:,} categories in use) and takes {share:.0%} of the splits. The model is "
                "probably overfitting to it. Set target_statistics=true, or leave it out if it is an id."
            )
