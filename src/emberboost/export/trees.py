"""Trees as TreeEnsemble nodes.

Every split becomes a comparison with a threshold. onnxruntime unrolls a set of categories into a chain of comparisons,
with a copy of the subtree below each, and then cannot load a model of ordinary size. So the graph looks up in a table
whether a row is in each set, and the split compares that flag. Trees go in batches, to bound the flags held at once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.data.missing import MISSING_NAN, MISSING_ZERO, ZERO_BAND
from emberboost.export.features import Features
from emberboost.export.graph import DOUBLE, INT64, Value
from emberboost.model.routing import CATEGORY_LIMIT
from emberboost.model.tree import (
    CATEGORICAL,
    CATEGORY_NAN_LEFT,
    DEFAULT_LEFT,
    KEEPS_TINY_VALUES,
    MISSING_SHIFT,
    SPLIT,
    LinearLeaves,
    Tree,
    join_records,
)

_BATCH_COLUMNS = 128
_NAN_CODE, _NO_CODE = -1, -2
_LESS_OR_EQUAL, _SUM = 0, 1  # ONNX's numbers for these modes.

Numbered = tuple[int, Tree]  # A tree, after the output that it adds to.


class TreeWriter:
    def __init__(self, features: Features) -> None:
        self.features, self.graph = features, features.graph
        self._zero_as_nan, self._code = cache(self._make_zero_as_nan), cache(self._make_code)

    def scores(self, trees: Sequence[Tree], n_outputs: int) -> Value:
        """[row, output]: the sum of the trees."""
        graph, parts = self.graph, []
        constant, plain, linear = np.zeros((1, n_outputs)), list[Numbered](), list[Numbered]()
        for number, tree in enumerate(trees):
            if tree.linear is not None:
                linear.append((number % n_outputs, tree))
            elif tree.n_leaves == 1:
                constant[0, number % n_outputs] += tree.leaves["value"][0]
            else:
                plain.append((number % n_outputs, tree))
        for batch in _batches(plain):
            parts.append(self._ensemble(batch, np.concatenate([x.leaves["value"] for _, x in batch]), n_outputs))
        parts += [self._linear_scores(batch, n_outputs) for batch in _batches(linear)]
        if not parts:
            return graph("Expand", constant, graph("Shape", graph.columns([self.features[0]])))
        total = graph("Add", parts[0], constant)
        for part in parts[1:]:
            total = graph("Add", total, part)
        return total

    def _ensemble(self, batch: Sequence[Numbered], leaf_values: NDArray[Any], n_outputs: int) -> Value:
        trees = [tree for _, tree in batch]
        splits = join_records([tree.splits for tree in trees], SPLIT)
        sizes = np.array([len(tree.splits) for tree in trees])
        roots, owners = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(trees)), sizes)
        children = {}
        for side, child in (("true", splits["left"]), ("false", splits["right"])):
            children[f"nodes_{side}nodeids"] = (roots[owners] + np.where(child < 0, owners + ~child, child)).tolist()
            children[f"nodes_{side}leafs"] = (child < 0).astype(int).tolist()
        matrix, columns = self._split_inputs(trees, splits)
        return self.graph(
            "TreeEnsemble",
            matrix,
            n_targets=n_outputs,
            aggregate_function=_SUM,
            tree_roots=roots.tolist(),
            nodes_featureids=columns.tolist(),
            nodes_modes=np.full(len(splits), _LESS_OR_EQUAL, np.uint8),
            nodes_splits=_thresholds(splits),
            nodes_missing_value_tracks_true=_nan_goes_left(splits).astype(int).tolist(),
            leaf_targetids=np.repeat([output for output, _ in batch], sizes + 1).tolist(),
            leaf_weights=leaf_values.astype(np.float64),
            **children,
        )

    def _split_inputs(self, trees: Sequence[Tree], splits: NDArray[Any]) -> tuple[Value, NDArray[np.int64]]:
        """The matrix that these splits compare, and each split's column in it."""
        is_set = splits["decision_type"] & CATEGORICAL != 0
        columns, blocks = np.empty(len(splits), np.int64), []
        keys = splits["feature"].astype(np.int64) * 2 + (_missing_type(splits) == MISSING_ZERO)
        used, columns[~is_set] = np.unique(keys[~is_set], return_inverse=True)
        if width := len(used):
            vectors = [self._zero_as_nan(key // 2) if key % 2 else self.features[key // 2] for key in used.tolist()]
            blocks.append(self.graph.columns(vectors))
        sets = np.array([frozenset()] * len(splits), object)
        sets[is_set] = [members for tree in trees for members in _left_sets(tree)]
        for feature in np.unique(splits["feature"][is_set]).tolist():
            chosen = is_set & (splits["feature"] == feature)
            places = {members: place for place, members in enumerate(dict.fromkeys(sets[chosen]))}
            columns[chosen] = [width + places[members] for members in sets[chosen]]
            blocks.append(self._outside(feature, list(places)))
            width += len(places)
        return self.graph("Concat", *blocks, axis=1), columns

    def _outside(self, feature: int, sets: Sequence[frozenset[int]]) -> Value:
        """[row, set]: 0 if the row's category is in the set, else 1."""
        codes = np.array(sorted(frozenset([_NAN_CODE]).union(*sets)), np.int64)
        table = np.ones((len(codes) + 1, len(sets)), np.uint8)
        for column, members in enumerate(sets):
            table[codes.searchsorted(list(members)), column] = 0
        place = self.graph.look_up(self._code(feature), codes, range(len(codes)), len(codes))
        return self.graph("Cast", self.graph("Gather", table, place), to=DOUBLE)

    def _make_code(self, feature: int) -> Value:
        graph, x = self.graph, self.features[feature]
        is_code = graph("And", graph("Greater", x, -1.0), graph("Less", x, CATEGORY_LIMIT))
        otherwise = graph("Where", graph("IsNaN", x), float(_NAN_CODE), float(_NO_CODE))
        return graph("Cast", graph("Where", is_code, x, otherwise), to=INT64)

    def _make_zero_as_nan(self, feature: int) -> Value:
        graph, x = self.graph, self.features[feature]
        return graph("Where", graph("LessOrEqual", graph("Abs", x), ZERO_BAND), math.nan, x)

    def _linear_scores(self, batch: Sequence[Numbered], n_outputs: int) -> Value:
        """The ensemble finds each tree's leaf, and the leaf's terms are gathered from tables."""
        graph, trees = self.graph, [tree for _, tree in batch]
        firsts = np.cumsum([0, *(tree.n_leaves for tree in trees)])[None, :-1]
        parts = [tree.linear for tree in trees if tree.linear is not None]
        used, places, coefficients = _padded_terms(parts)
        ones = graph("Expand", 1.0, graph("Shape", self.features[used[0] if used else 0]))
        leaf = graph("Mul", graph.columns([ones]), firsts.astype(np.float64))  # [row, tree]
        if branching := [(number, tree) for number, tree in enumerate(trees) if tree.n_leaves > 1]:
            numbers = np.concatenate([np.arange(tree.n_leaves) for _, tree in branching])
            leaf = graph("Add", leaf, self._ensemble(branching, numbers, len(trees)))
        leaf = graph("Cast", leaf, to=INT64)
        matrix = graph.columns([*(self.features[feature] for feature in used), ones])
        wanted = graph("Gather", places, leaf)  # [row, tree, term]
        x = graph("Reshape", graph("GatherElements", matrix, graph("Flatten", wanted), axis=1), graph("Shape", wanted))
        fitted = graph("ReduceSum", graph("Mul", x, graph("Gather", coefficients, leaf)), [2], keepdims=0)
        n_gaps = graph("ReduceSum", graph("Cast", graph("IsNaN", x), to=DOUBLE), [2], keepdims=0)
        plain = graph("Gather", np.concatenate([tree.leaves["value"] for tree in trees]), leaf)
        values = graph("Where", graph("Greater", n_gaps, 0.0), plain, fitted)
        outputs = np.array([output for output, _ in batch])
        by_output = [graph("Gather", values, np.flatnonzero(outputs == k), axis=1) for k in range(n_outputs)]
        return graph("Concat", *(graph("ReduceSum", part, [1]) for part in by_output), axis=1)


def _batches(trees: Sequence[Numbered]) -> Iterator[list[Numbered]]:
    batch, width = list[Numbered](), 0
    for output, tree in trees:
        batch.append((output, tree))
        width += tree.n_categorical + (0 if tree.linear is None else 1 + int(np.diff(tree.linear.starts).max()))
        if width >= _BATCH_COLUMNS:
            yield batch
            batch, width = [], 0
    if batch:
        yield batch


def _left_sets(tree: Tree) -> Iterator[frozenset[int]]:
    for split in np.flatnonzero(tree.splits["decision_type"] & CATEGORICAL).tolist():
        takes_nan = bool(tree.splits["decision_type"][split] & CATEGORY_NAN_LEFT)
        yield frozenset(tree.categories(split) + [_NAN_CODE] * takes_nan)


def _missing_type(splits: NDArray[Any]) -> NDArray[Any]:
    return (splits["decision_type"] >> MISSING_SHIFT) & 3


def _thresholds(splits: NDArray[Any]) -> NDArray[np.float64]:
    """Values in the zero band count as 0, so a threshold inside it moves to the band's edge."""
    kind, threshold = splits["decision_type"], splits["threshold"]
    edge = np.where(threshold >= 0, ZERO_BAND, np.nextafter(-ZERO_BAND, -1))
    moves = (np.abs(threshold) <= ZERO_BAND) & (kind & KEEPS_TINY_VALUES == 0)
    return np.where(kind & CATEGORICAL != 0, 0.5, np.where(moves, edge, threshold))


def _nan_goes_left(splits: NDArray[Any]) -> NDArray[np.bool_]:
    has_default = np.isin(_missing_type(splits), (MISSING_ZERO, MISSING_NAN))
    return np.where(has_default, splits["decision_type"] & DEFAULT_LEFT != 0, splits["threshold"] >= 0)


def _padded_terms(parts: Sequence[LinearLeaves]) -> tuple[list[int], NDArray[np.int64], NDArray[np.float64]]:
    """The features read, then [leaf, term] tables of places among them and of coefficients.

    The place after the last feature is a column of ones, for the constant and for padding.
    """
    counts = np.concatenate([np.diff(part.starts) for part in parts])
    used, read = np.unique(np.concatenate([part.features for part in parts]), return_inverse=True)
    is_term = np.arange(counts.max() + 1) < counts[:, None]
    places, coefficients = np.full(is_term.shape, len(used), np.int64), np.zeros(is_term.shape)
    places[is_term], coefficients[is_term] = read, np.concatenate([part.coefficients for part in parts])
    coefficients[:, -1] = np.concatenate([part.constants for part in parts])
    return used.tolist(), places, coefficients
