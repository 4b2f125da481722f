"""Keep what overflowed out of a model, which could not be loaded again."""

from __future__ import annotations

import numpy as np

from emberboost.base.errors import InputError
from emberboost.model.tree import Tree


def require_finite(trees: list[Tree], source: str) -> None:
    """`source` begins the error's sentence, as "Round 3" does."""
    for tree in trees:
        if tree.linear is None and not np.count_nonzero(~np.isfinite(tree.leaves.view(np.float64))):
            continue  # Read as floats, the counts are finite too.
        arrays = [tree.leaves["value"], tree.leaves["weight"]]
        if tree.linear is not None:
            arrays += [tree.linear.constants, tree.linear.coefficients]
        if not np.isfinite(numbers := np.concatenate(arrays)).all():
            raise InputError(
                f"{source} gives a leaf of {numbers[~np.isfinite(numbers)][0]}, which is not finite. Look for an "
                "extreme learning_rate, sigmoid or other parameter of the objective, or extreme labels or weights."
            )
