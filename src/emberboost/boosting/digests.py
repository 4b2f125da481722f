"""Digests by which a checkpoint knows its fit's data and earlier model."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from emberboost.data.targets import Targets
from emberboost.model.tree import Tree

if TYPE_CHECKING:
    from emberboost.binning.binned_set import BinnedSet

LabelledBins = tuple["BinnedSet", Targets]


def digest_data(sets: list[LabelledBins], arrays_of: Callable[[BinnedSet], Iterable[np.ndarray]]) -> str:
    return _digest(array for binned, targets in sets for array in chain(arrays_of(binned), vars(targets).values()))


def digest_trees(trees: list[Tree]) -> str:
    """Only what predictions depend on counts, and zero has no sign: a model is the same once saved and loaded."""
    fields = ("feature", "threshold", "decision_type", "left", "right")
    parts = [[*(tree.splits[name] for name in fields), tree.cat_words, tree.leaves["value"]] for tree in trees]
    parts += [[linear.constants, linear.features, linear.coefficients] for tree in trees if (linear := tree.linear)]
    return _digest(array + 0.0 for array in chain.from_iterable(parts))


def _digest(arrays: Iterable[np.ndarray | None]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()
