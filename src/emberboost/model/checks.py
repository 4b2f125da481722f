"""Limits on stored models, and the checks that make a loaded forest safe for kernels to walk."""

from __future__ import annotations

import json
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.data.missing import MISSING_NAN
from emberboost.model.tree import CATEGORICAL, LEAF, MISSING_SHIFT, SPLIT, Tree, join_records

MAX_OUTPUTS = 1 << 16
MAX_LEAVES = 1 << 22  # In one tree.
MAX_NODES = 1 << 30  # In the forest, so that a node's index fits an int32.
MAX_NESTING = 64  # Of JSON and UBJSON containers.


def refuse(reason: str) -> NoReturn:
    raise InputError(f"Cannot load the model: {reason}.")


def excerpt(value: object) -> str:
    """A value from a file, short and escaped enough for an error message."""
    text = repr(value[:40] if isinstance(value, str | list | bytes) else value)
    return text if len(text) <= 48 else text[:45] + "..."


def read_count(value: object, name: str, least: int, most: int) -> int:
    """A whole number within limits, given as an integer or as text."""
    try:
        number = int(value) if isinstance(value, str | int) else None
    except ValueError:
        number = None
    if number is None:
        refuse(f"{name} must be a whole number, not {excerpt(value)}")
    if not least <= number <= most:
        refuse(f"{name} is {excerpt(number)}, outside the limits of {least:,} to {most:,}")
    return number


def read_json(text: str | bytes, name: str) -> Any:
    try:
        document = json.loads(text)
    except RecursionError:
        refuse(f"{name} is nested more than {MAX_NESTING} levels deep")
    except ValueError as error:
        refuse(f"{name} is damaged or cut short ({error})")
    containers = [document]
    for _ in range(MAX_NESTING + 1):
        groups = [item.values() if isinstance(item, dict) else item for item in containers if _nests(item)]
        containers = [child for group in groups for child in group if isinstance(child, dict | list)]
        if not containers:
            return document
    refuse(f"{name} is nested more than {MAX_NESTING} levels deep")


def _nests(item: object) -> bool:
    return isinstance(item, dict) or (isinstance(item, list) and not {dict, list}.isdisjoint(map(type, item)))


def check_trees(trees: list[Tree], n_features: int) -> None:
    """Refuse trees with an index out of range, a cycle, a shared or stray node, or a value that is not a number."""
    sizes = np.array([len(tree.splits) for tree in trees], np.int64)
    if 2 * int(sizes.sum()) + len(trees) > MAX_NODES:
        refuse(f"it has more than {MAX_NODES:,} nodes")
    splits = join_records([tree.splits for tree in trees], SPLIT)
    leaves = join_records([tree.leaves for tree in trees], LEAF)
    owner = np.repeat(np.arange(len(trees)), sizes)
    leaf_owner = np.repeat(np.arange(len(trees)), sizes + 1)

    _require(np.isfinite(leaves["value"]), leaf_owner, "a leaf value that is not finite")
    _require(leaves["count"] >= 0, leaf_owner, "a negative leaf count")
    _require(splits["count"] >= 0, owner, "a negative internal count")
    _require(np.isfinite(leaves["weight"]), leaf_owner, "a leaf weight that is not finite")
    _require(~np.isnan(splits["threshold"]), owner, "a threshold that is not a number")
    feature, kind = splits["feature"], splits["decision_type"]
    _require((feature >= 0) & (feature < n_features), owner, f"a split on a feature outside 0 to {n_features - 1}")
    _require(
        (kind >= 0) & (kind < 64) & ((kind >> MISSING_SHIFT) & 3 <= MISSING_NAN), owner, "an unknown decision_type"
    )
    index, n_sets = splits["threshold"], np.array([tree.n_categorical for tree in trees], np.int64)[owner]
    names_a_set = (index >= 0) & (index < n_sets) & (index == np.floor(index))
    _require(names_a_set | (kind & CATEGORICAL == 0), owner, "a categorical split without a set of categories")
    _check_shape(splits, sizes, owner, leaf_owner)
    for number, tree in enumerate(trees):
        _check_extras(tree, number, n_features)


def _require(holds: NDArray[np.bool_], owner: NDArray[Any], fault: str) -> None:
    if not holds.all():
        refuse(f"tree {owner[np.argmin(holds)]} has {fault}")


def _check_shape(splits: NDArray[Any], sizes: NDArray[Any], owner: NDArray[Any], leaf_owner: NDArray[Any]) -> None:
    root = (np.cumsum(sizes) - sizes)[owner]
    own_index = np.arange(len(splits))
    ancestor = own_index.copy()
    split_parents, leaf_parents = np.zeros(len(splits), np.int64), np.zeros(len(leaf_owner), np.int64)
    for side in ("left", "right"):
        child = splits[side].astype(np.int64)
        _require((child < sizes[owner]) & (~child <= sizes[owner]), owner, f"a {side} child that is out of range")
        inner = child >= 0
        ancestor[(root + child)[inner]] = own_index[inner]
        split_parents += np.bincount((root + child)[inner], minlength=len(splits))
        leaf_parents += np.bincount((root + owner + ~child)[~inner], minlength=len(leaf_owner))
    _require(split_parents == (own_index != root), owner, "a cycle, or a split with no parent or with two")
    _require(leaf_parents == (sizes[leaf_owner] > 0), leaf_owner, "a leaf with no parent or with two")
    for _ in range(int(sizes.max(initial=0)).bit_length()):  # Each pass looks twice as far up.
        ancestor = ancestor[ancestor]
    _require(ancestor == root, owner, "a cycle")


def _check_extras(tree: Tree, number: int, n_features: int) -> None:
    bounds = tree.cat_boundaries
    if tree.n_categorical and (bounds[0] != 0 or bounds[-1] != len(tree.cat_words) or (bounds[1:] < bounds[:-1]).any()):
        refuse(f"tree {number} has cat_boundaries that do not divide its cat_threshold")
    if tree.linear is not None:
        if ((tree.linear.features < 0) | (tree.linear.features >= n_features)).any():
            refuse(f"tree {number} has a linear leaf with a feature outside 0 to {n_features - 1}")
        if not (np.isfinite(tree.linear.constants).all() and np.isfinite(tree.linear.coefficients).all()):
            refuse(f"tree {number} has a linear leaf with a coefficient that is not finite")
