"""Convert between a back end's node tables, which split on bins, and the model's trees, which split on values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from emberboost.binning.bins import Bins
from emberboost.compiler.jit import jit
from emberboost.model.tree import (
    CATEGORICAL,
    DEFAULT_LEFT,
    LEAF,
    MISSING_SHIFT,
    NO_BOUNDARIES,
    NO_WORDS,
    SPLIT,
    Tree,
    join_records,
)
from emberboost.runtime.backend import Backend
from emberboost.tree.device_trees import DeviceTrees
from emberboost.tree.heap import commit_best, offer
from emberboost.tree.state import Node, TreeState


class TreeReader:
    """Reads the trees that were grown under some TreeParams records, one for each."""

    def __init__(self, bins: Bins, params: np.ndarray, needs_numbering: bool) -> None:
        self._bins = bins
        self._params = params
        self._needs_numbering = needs_numbering  # The grower took every split without ranking them.
        self._state = np.zeros(1, TreeState.dtype)
        self._scratch = np.empty((len(params), int(params["max_leaves"].max()) + 1), np.int64)

    def read(self, nodes: np.ndarray, bitsets: np.ndarray, n_splits: list[int], rates: Iterable[float]) -> list[Tree]:
        """Take what `DeviceTrees.download` gives. Each tree gets memory of its own, as it may outlive the others."""
        bins, counts, total = self._bins, np.array(n_splits, np.int64), sum(n_splits)
        splits, leaves = bytearray(total * SPLIT.itemsize), bytearray((total + len(counts)) * LEAF.itemsize)
        numbering = (self._needs_numbering, self._params, self._state, self._scratch)
        filled = (np.frombuffer(splits, SPLIT), np.frombuffer(leaves, LEAF))
        _fill_trees(nodes, bins.features, bins.edges, *numbering, counts, *filled, is_brief=True)
        trees, split_end, leaf_end = [], 0, 0
        for k, (n, n_categorical, rate) in enumerate(zip(n_splits, counts.tolist(), rates, strict=True)):
            own_splits = np.ndarray(n, SPLIT, splits[split_end : (split_end := split_end + n * SPLIT.itemsize)])
            own_leaves = np.ndarray(n + 1, LEAF, leaves[leaf_end : (leaf_end := leaf_end + (n + 1) * LEAF.itemsize)])
            categories = NO_BOUNDARIES, NO_WORDS
            if n_categorical:
                categories = self._read_categories(nodes[k], bitsets[k], self._scratch[k, :n], n_categorical)
            trees.append(Tree(own_splits, own_leaves, *categories, rate if n else 1.0))
        return trees

    def _read_categories(
        self, nodes: np.ndarray, bitsets: np.ndarray, node_of_split: np.ndarray, n_categorical: int
    ) -> tuple[Any, Any]:
        bins = self._bins
        boundaries = np.zeros(n_categorical + 1, np.int32)
        tables = (nodes, node_of_split, bins.features, bins.edges, bins.category_bins, bitsets)
        _fill_categories(*tables, bins.n_bitset_words, boundaries, NO_WORDS)
        words = np.zeros(boundaries[-1], np.uint32)
        _fill_categories(*tables, bins.n_bitset_words, boundaries, words)
        return boundaries, words


@jit
def _fill_trees(
    nodes: Any,
    features: Any,
    edges: Any,
    needs_numbering: bool,
    params: Any,
    states: Any,
    scratch: Any,
    counts: Any,
    splits: Any,
    leaves: Any,
) -> None:
    """Lay the trees out end to end. `counts` has their numbers of splits, and gets those of the categorical ones."""
    start = 0
    for k in range(len(counts)):
        if needs_numbering:
            _number_splits(params[k], states[0], nodes[k], scratch[k])
        stop = start + counts[k]
        counts[k] = _fill_tree(nodes[k], features, edges, scratch[k], splits[start:stop], leaves[start + k :])
        start = stop


def _number_splits(params: Any, state: Any, nodes: Any, heap: Any) -> None:
    state.n_commits, state.n_waiting = 0, 0
    offer(state, nodes, heap, 0)
    while state.n_waiting:
        commit_best(params, state, nodes, heap)


def _fill_tree(nodes: Any, features: Any, edges: Any, node_of_split: Any, splits: Any, leaves: Any) -> int:
    """Return the number of categorical splits."""
    node_of_split[0] = 0
    leaves[0].value, leaves[0].weight, leaves[0].count = nodes[0].value, nodes[0].sum_hessian, nodes[0].count
    n_categorical = 0
    for number in range(len(splits)):  # A parent's number is lower than its children's.
        node, split = nodes[node_of_split[number]], splits[number]
        feature = features[node.feature]
        split.feature, split.gain = feature.column, node.recorded_gain
        split.value, split.weight, split.count = node.value, node.sum_hessian, node.count
        split.decision_type = (feature.missing_type << MISSING_SHIFT) | (DEFAULT_LEFT * node.default_left)
        if feature.categorical_index >= 0:
            split.decision_type |= CATEGORICAL
            split.threshold = n_categorical
            n_categorical += 1
        else:
            split.threshold = edges[feature.first_edge + node.threshold] if node.threshold < feature.n_edges else np.inf
        for side in range(2):
            child = nodes[node.left + side]
            if child.commit:
                node_of_split[child.commit - 1] = node.left + side
            else:
                leaf = leaves[child.leaf]
                leaf.value, leaf.weight, leaf.count = child.value, child.sum_hessian, child.count
            split.left, split.right = split.right, child.commit - 1 if child.commit else ~child.leaf
    return n_categorical


@jit
def _fill_categories(
    nodes: Any,
    node_of_split: Any,
    features: Any,
    codes: Any,
    category_bins: Any,
    bitsets: Any,
    n_words: int,
    boundaries: Any,
    words: Any,
) -> None:
    """Write each categorical split's extent in words and, if `words` has room, its codes."""
    at = 0
    for index in node_of_split:
        feature = features[nodes[index].feature]
        if feature.categorical_index >= 0:
            for place in range(feature.first_edge, feature.first_edge + feature.n_edges):
                b, code = category_bins[place], np.int64(codes[place])
                if (np.int64(bitsets[index * n_words + (b >> 5)]) >> (b & 31)) & 1:
                    boundaries[at + 1] = boundaries[at] + (code >> 5) + 1
                    if len(words):
                        words[boundaries[at] + (code >> 5)] |= np.uint32(1 << (code & 31))
            at += 1


def upload_trees(backend: Backend, bins: Bins, trees: list[Tree]) -> DeviceTrees:
    """Put trees that were grown on these bins back on a back end, ready to route rows."""
    states = np.zeros(len(trees), TreeState.dtype)
    states["n_nodes"] = [2 * tree.n_leaves - 1 for tree in trees]
    uploaded = DeviceTrees(backend, bins, len(trees), int(states["n_nodes"].max()))
    nodes = np.zeros((len(trees), uploaded.capacity), Node.dtype)
    splits, leaves = join_records([t.splits for t in trees], SPLIT), join_records([t.leaves for t in trees], LEAF)
    feature_of = np.searchsorted(bins.features["column"], splits["feature"])
    _fill_nodes(states, splits, leaves, feature_of, bins.features, bins.edges, nodes)
    if bins.n_categorical:
        bitsets = np.zeros((len(trees), uploaded.capacity, bins.n_bitset_words), np.uint32)
        for k, tree in enumerate(trees):
            if tree.n_categorical:
                sets = (tree.splits, tree.cat_boundaries, tree.cat_words)
                _fill_bitsets(nodes[k], *sets, bins.features, bins.edges, bins.category_bins, bitsets[k])
        backend.write(uploaded.tables.bitsets, bitsets)
    backend.write(uploaded.tables.nodes, nodes)
    backend.write(uploaded.tables.states, states)
    uploaded.pack_splits()
    return uploaded


@jit
def _fill_nodes(
    states: Any, splits: Any, leaves: Any, feature_of: Any, features: Any, edges: Any, all_nodes: Any
) -> None:
    """A tree's split s gets its children at nodes 2s + 1 and 2s + 2. Until a node is filled, `leaf` says with what."""
    first = 0
    for k in range(len(states)):
        nodes, n_nodes = all_nodes[k], states[k].n_nodes
        nodes[0].leaf = 0 if n_nodes > 1 else -1
        for number in range(n_nodes >> 1):
            split = splits[first + number]
            nodes[2 * number + 1].leaf, nodes[2 * number + 2].leaf = split.left, split.right
        for index in range(n_nodes):
            node, number = nodes[index], int(nodes[index].leaf)
            if number < 0:
                leaf = leaves[first + k + ~number]
                node.leaf, node.value, node.sum_hessian, node.count = ~number, leaf.value, leaf.weight, leaf.count
                continue
            split, feature = splits[first + number], features[feature_of[first + number]]
            node.leaf, node.value, node.sum_hessian, node.count = 0, split.value, split.weight, split.count
            node.commit, node.left, node.recorded_gain = number + 1, 2 * number + 1, split.gain
            node.feature, node.default_left = feature_of[first + number], split.decision_type & DEFAULT_LEFT != 0
            nodes[node.left].parent, nodes[node.left + 1].parent = index, index
            if feature.categorical_index < 0:
                node.threshold = _count_below(edges[feature.first_edge :], feature.n_edges, split.threshold)
        first += n_nodes >> 1


def _count_below(edges: Any, n_edges: int, threshold: float) -> int:
    low, high = 0, int(n_edges)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if edges[middle] < threshold else (low, middle)
    return low


@jit
def _fill_bitsets(
    nodes: Any, splits: Any, boundaries: Any, words: Any, features: Any, codes: Any, category_bins: Any, bitsets: Any
) -> None:
    for index in range(2 * len(splits) + 1):
        feature = features[nodes[index].feature]
        if nodes[index].commit and feature.categorical_index >= 0:
            at = np.int64(splits[nodes[index].commit - 1].threshold)
            own = words[boundaries[at] : boundaries[at + 1]]
            for place in range(feature.first_edge, feature.first_edge + feature.n_edges):
                b, code = category_bins[place], np.int64(codes[place])
                if code >> 5 < len(own) and (np.int64(own[code >> 5]) >> (code & 31)) & 1:
                    bitsets[index][b >> 5] |= np.uint32(1 << (b & 31))
