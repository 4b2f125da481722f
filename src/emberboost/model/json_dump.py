"""The nested dictionary that `Booster.dump_model` returns."""

from __future__ import annotations

from typing import Any

from emberboost.model.forest import Forest, importances
from emberboost.model.tree import CATEGORICAL, CATEGORY_NAN_LEFT, DEFAULT_LEFT, MISSING_SHIFT, Tree

_MISSING_NAMES = ("None", "Zero", "NaN")
_LARGEST = 1e300  # JSON has no infinity.


def dump(
    forest: Forest, start_iteration: int = 0, num_iteration: int | None = -1, importance_type: str = "split"
) -> dict[str, Any]:
    rounds = forest.rounds(start_iteration, num_iteration)
    trees = forest.trees_of(rounds)
    if forest.feature_infos != forest.lightgbm_infos:  # LightGBM's own model dumps as it does there.
        forest = forest.for_storage(rounds)
    forest = forest.expanded()
    names = list(forest.schema.feature_names)
    scores = importances(trees, forest.n_features, importance_type).tolist()
    return {
        "name": "tree",
        "version": "v4",
        "num_class": forest.num_class,
        "num_tree_per_iteration": forest.n_outputs,
        "label_index": 0,
        "max_feature_idx": forest.n_features - 1,
        **({"objective": forest.objective} if forest.objective else {}),
        "average_output": forest.average_output,
        "feature_names": names,
        "monotone_constraints": forest.monotone_constraints,
        "feature_infos": {
            name: _describe_feature(info)
            for name, info in zip(names, forest.feature_infos, strict=True)
            if info != "none"
        },
        "tree_info": [_dump_tree(tree, index) for index, tree in enumerate(trees, rounds.start * forest.n_outputs)],
        "feature_importances": {name: int(_finite(s)) for name, s in zip(names, scores, strict=True) if s >= 1},
        "pandas_categorical": forest.schema.pandas_categorical,
    }


def _finite(value: float) -> float:
    return 0.0 if value != value else min(max(value, -_LARGEST), _LARGEST)


def _describe_feature(info: str) -> dict[str, Any]:
    if info.startswith("["):
        low, high = (_finite(float(bound)) for bound in info[1:-1].split(":"))
        return {"min_value": low, "max_value": high, "values": []}
    codes = [int(code) for code in info.split(":")]
    return {"min_value": min(codes), "max_value": max(codes), "values": codes}


def _dump_tree(tree: Tree, index: int) -> dict[str, Any]:
    leaves = [_dump_leaf(tree, leaf, *record) for leaf, record in enumerate(tree.leaves.tolist())]
    records = tree.splits.tolist()
    splits: list[dict[str, Any]] = [{} for _ in records]  # Filled in place, so depth needs no recursion.
    for split, (threshold, gain, value, weight, count, feature, left, right, kind) in enumerate(records):
        is_set = kind & CATEGORICAL
        splits[split].update(
            split_index=split,
            split_feature=feature,
            split_gain=_finite(gain),
            threshold="||".join(map(str, tree.categories(split))) if is_set else _finite(threshold),
            decision_type="==" if is_set else "<=",
            default_left=bool(kind & (CATEGORY_NAN_LEFT if is_set else DEFAULT_LEFT)),
            missing_type=_MISSING_NAMES[(kind >> MISSING_SHIFT) & 3],
            internal_value=value,
            internal_weight=weight,
            internal_count=count,
            left_child=splits[left] if left >= 0 else leaves[~left],
            right_child=splits[right] if right >= 0 else leaves[~right],
        )
    if not splits:
        del leaves[0]["leaf_index"], leaves[0]["leaf_weight"]
    return {
        "tree_index": index,
        "num_leaves": tree.n_leaves,
        "num_cat": tree.n_categorical,
        "shrinkage": float(tree.shrinkage),
        "tree_structure": (splits or leaves)[0],
    }


def _dump_leaf(tree: Tree, leaf: int, value: float, weight: float, count: int) -> dict[str, Any]:
    node: dict[str, Any] = {"leaf_index": leaf, "leaf_value": value, "leaf_weight": weight, "leaf_count": count}
    if tree.linear is not None:
        terms = slice(tree.linear.starts[leaf], tree.linear.starts[leaf + 1])
        node["leaf_const"] = float(tree.linear.constants[leaf])
        node["leaf_features"] = tree.linear.features[terms].tolist()
        node["leaf_coeff"] = tree.linear.coefficients[terms].tolist()
    return node
