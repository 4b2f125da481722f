"""Saabas's rough contributions: each split on a row's path earns the change in the mean value."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.model.forest import Forest
from emberboost.model.tree import Tree


def shares_along_paths(forest: Forest, leaves: NDArray[Any]) -> NDArray[np.float64]:
    """From leaves[row, tree] to [row, output, feature], with the expected value after the features."""
    values = np.zeros((len(leaves), forest.n_outputs, forest.n_features + 1))
    for at, tree in enumerate(forest.trees):
        columns, shares = _shares_by_leaf(tree, forest.n_features)
        values[:, at % forest.n_outputs, columns] += shares[leaves[:, at]]
    return values


def _shares_by_leaf(tree: Tree, n_features: int) -> tuple[NDArray[Any], NDArray[np.float64]]:
    splits = tree.splits
    columns, column_of = np.unique(np.append(splits["feature"], n_features), return_inverse=True)
    # A leaf's negative index counts from the end.
    weights = np.concatenate([splits["weight"], tree.leaves["weight"][::-1]])
    means = np.concatenate([np.zeros(len(splits)), tree.leaves["value"][::-1]])
    children = np.column_stack([splits["left"], splits["right"]])
    for split in reversed(range(len(splits))):
        means[split] = weights[children[split]] @ means[children[split]] / (weights[split] or 1)
    shares = np.zeros((len(means), len(columns)))
    shares[:, -1] = means[0]
    for split, pair in enumerate(children):
        shares[pair] = shares[split]
        shares[pair, column_of[split]] += means[pair] - means[split]
    return columns, shares[len(splits) :][::-1]
