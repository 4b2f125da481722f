"""Many trees in a few arrays, as `predict.stored` reads them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.model.tree import CATEGORICAL, SPLIT, LinearLeaves, Tree, join_records


@dataclass(frozen=True, eq=False)
class FlatForest:
    """Tree t has splits[starts[t]:starts[t + 1]], and its leaves begin at starts[t] + t.

    With linear leaves, `values` goes on past the leaves: leaf i has its constant at terms[i], then its coefficients up
    to terms[i + 1]. The feature of the coefficient values[j] is terms[j].
    """

    splits: NDArray[Any]  # A categorical split's threshold is where its set starts in `sets`.
    starts: NDArray[np.int64]
    sets: NDArray[np.uint32]  # Each is its number of words, then those words.
    values: NDArray[np.float64]
    terms: NDArray[np.int64]

    @property
    def is_linear(self) -> bool:
        return len(self.terms) > 0

    @property
    def n_trees(self) -> int:
        return len(self.starts) - 1


def flatten(trees: list[Tree]) -> FlatForest:
    """This is on the clock of a fit's first prediction, so plain trees cost a few byte copies each and no more."""
    splits = join_records([tree.splits for tree in trees], SPLIT)
    starts = np.array([0, *[len(tree.splits) for tree in trees]], np.int64).cumsum()
    values = np.concatenate([np.zeros(0), *[tree.leaves["value"] for tree in trees]])
    terms = np.zeros(0, np.int64)
    if any(tree.linear is not None for tree in trees):
        values, terms = _append_terms(trees, values)
    return FlatForest(splits, starts, _gather_sets(trees, splits, starts), values, terms)


def _gather_sets(trees: list[Tree], splits: NDArray[Any], starts: NDArray[np.int64]) -> NDArray[np.uint32]:
    """Join all category sets, and point the thresholds of `splits` at them."""
    owners = [number for number, tree in enumerate(trees) if len(tree.cat_boundaries) > 1]
    if not owners:
        return np.zeros(0, np.uint32)
    boundaries = [trees[owner].cat_boundaries for owner in owners]
    sizes = np.concatenate([ends[1:] - ends[:-1] for ends in boundaries]).astype(np.int64)
    words = np.concatenate([trees[owner].cat_words[: ends[-1]] for owner, ends in zip(owners, boundaries, strict=True)])
    first_words = np.cumsum(sizes) - sizes
    first_sets = np.zeros(len(trees), np.int64)
    first_sets[owners] = np.cumsum([0, *[len(ends) - 1 for ends in boundaries[:-1]]])
    chosen = np.flatnonzero(splits["decision_type"] & CATEGORICAL)
    index = first_sets[np.searchsorted(starts, chosen, "right") - 1] + splits["threshold"][chosen].astype(np.int64)
    splits["threshold"][chosen] = first_words[index] + index
    return np.insert(words.astype(np.uint32, copy=False), first_words, sizes)


def _append_terms(trees: list[Tree], values: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    parts = [tree.linear or _without_terms(tree) for tree in trees]
    sizes = np.concatenate([np.diff(part.starts) for part in parts]).astype(np.int64)
    firsts = np.cumsum(sizes) - sizes
    constants = np.concatenate([part.constants for part in parts])
    coefficients = np.insert(np.concatenate([part.coefficients for part in parts]), firsts, constants)
    features = np.insert(np.concatenate([part.features for part in parts]), firsts, 0)
    positions = len(values) + 1 + np.concatenate([[0], np.cumsum(sizes + 1)])
    return np.concatenate([values, [0.0], coefficients]), np.concatenate([positions, features])


def _without_terms(tree: Tree) -> LinearLeaves:
    return LinearLeaves(tree.leaves["value"], np.zeros(tree.n_leaves + 1, np.int32), np.zeros(0, np.int32), np.zeros(0))
