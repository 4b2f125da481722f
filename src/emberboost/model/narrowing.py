"""A forest without the features that it never reads, for sparse input with very many columns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from emberboost.data.schema import Schema, default_names
from emberboost.model.forest import Forest, used_features
from emberboost.model.tree import Tree


def narrowed(forest: Forest) -> tuple[Forest, NDArray[np.int32]]:
    """The forest with its features renumbered, and the former number of each. One feature is always kept."""
    used = np.union1d(np.zeros(1, np.int32), used_features(forest.trees))
    numbers = np.zeros(used[-1] + 1, np.int32)
    numbers[used] = np.arange(len(used))
    trees = [renumbered(tree, numbers) for tree in forest.trees]
    schema = Schema(default_names(len(used)))
    return replace(forest, trees=trees, schema=schema, feature_infos=["none"] * len(used)), used


def renumbered(tree: Tree, numbers: NDArray[np.int32]) -> Tree:
    """The tree with feature `numbers[i]` in the place of each feature i."""
    splits, linear = tree.splits.copy(), tree.linear
    splits["feature"] = numbers[splits["feature"]]
    if linear is not None:
        linear = replace(linear, features=numbers[linear.features])
    return replace(tree, splits=splits, linear=linear)
