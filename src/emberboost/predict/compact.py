"""Trees laid out for batch prediction: small nodes that a row steps through without a branch."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from emberboost.compiler.jit import jit
from emberboost.model.flat import FlatForest
from emberboost.predict.keys import AS_CATEGORY, READING_BITS
from emberboost.predict.slots import key_tests
from emberboost.runtime.backend import Backend, Buffer

# A node is a threshold key and a word: its flags, its slot from bit SLOT_SHIFT, and its left child from bit 16. The
# right child follows the left. A leaf is its own left child, and no key exceeds its threshold.
SLOT_SHIFT = 3
MAX_SLOTS = 1 << 16 - SLOT_SHIFT
MAX_NODES = 1 << 16
NARROW_NODE = np.dtype([("threshold", "u4"), ("test", "u2"), ("child", "u2")], align=True)
WIDE_NODE = np.dtype([("threshold", "u8"), ("test", "u2"), ("child", "u2")], align=True)


class CompactForest(NamedTuple):
    nodes: Buffer  # Each tree's in breadth-first order.
    values: Buffer  # Per node; those of leaves are set.
    roots: Buffer  # Per tree, and the end.
    depths: Buffer
    slots: Buffer
    sets: Buffer
    has_sets: bool


def compact_forest(backend: Backend, flat: FlatForest, is_narrow: bool) -> CompactForest | None:
    """None if the forest is too wide, or its trees too large, for a node's bits. Linear terms are left out."""
    if 2 * np.diff(flat.starts).max(initial=0) + 1 > MAX_NODES:
        return None
    tests = key_tests(flat.splits, is_narrow)
    if not 0 < len(tests.slots) <= MAX_SLOTS:
        return None
    roots = 2 * flat.starts + np.arange(flat.n_trees + 1)
    source, child = np.empty((2, roots[-1]), np.int64)
    depths = np.empty(flat.n_trees, np.int64)
    _breadth_first(flat.splits, flat.starts, source, child, depths)
    is_leaf = source < 0
    split = np.where(is_leaf, 0, source)
    nodes = np.zeros(roots[-1], NARROW_NODE if is_narrow else WIDE_NODE)
    nodes["threshold"] = np.where(is_leaf, np.iinfo(nodes["threshold"].dtype).max, tests.threshold[split])
    nodes["test"] = np.where(is_leaf, 0, (tests.slot << SLOT_SHIFT | tests.flags)[split])
    nodes["child"] = child
    values = flat.values[np.where(is_leaf, ~source, 0)]
    has_sets = bool((tests.slots & (1 << READING_BITS) - 1 == AS_CATEGORY).any())
    arrays = (nodes, values, roots, depths, tests.slots, flat.sets)
    return CompactForest._make([*map(backend.upload, arrays), has_sets])


@jit
def _breadth_first(splits: Any, starts: Any, source: Any, child: Any, depths: Any) -> None:
    """For each node, find its split or ~leaf in the whole forest, and its left child within the tree."""
    for tree in range(len(depths)):
        first_split, first_leaf, root = starts[tree], starts[tree] + tree, 2 * starts[tree] + tree
        source[root] = first_split if starts[tree + 1] > first_split else ~first_leaf
        node, n_placed, level_end, depth = 0, 1, 1, 0
        while node < n_placed:
            if node == level_end:
                level_end, depth = n_placed, depth + 1
            child[root + node] = node
            if source[root + node] >= 0:
                split = splits[source[root + node]]
                child[root + node] = n_placed
                for side in (split.left, split.right):
                    source[root + n_placed] = first_split + side if side >= 0 else side - first_leaf
                    n_placed += 1
            node += 1
        depths[tree] = depth
