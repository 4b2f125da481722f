"""Checks on what a checkpoint holds. It is a file, and kernels do not check their indices."""

from __future__ import annotations

import numpy as np

from emberboost.base.errors import InputError
from emberboost.binning.bins import Bins
from emberboost.model.tree import CATEGORICAL, Tree

_DAMAGED = "The checkpoint is damaged: {}. Delete it to start afresh."


def check_arrays(arrays: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> None:
    for name, like in expected.items():
        array = arrays.get(name)
        if array is None or array.dtype != like.dtype or array.shape != like.shape:
            raise InputError(_DAMAGED.format(f"{name} is absent or has the wrong shape"))
        if like.dtype.kind == "i" and (array < 0).any():
            raise InputError(_DAMAGED.format(f"{name} is negative"))


def check_trees(trees: list[Tree], bins: Bins, n_outputs: int, may_be_linear: bool) -> None:
    """Refuse trees that cannot have been grown on these bins."""
    if len(trees) % n_outputs:
        raise InputError(_DAMAGED.format("its last round is not whole"))
    is_categorical = bins.features["categorical_index"] >= 0
    numeric, categorical = (bins.features["column"][chosen] for chosen in (~is_categorical, is_categorical))
    for tree in trees:
        columns, on_categories = tree.splits["feature"], tree.splits["decision_type"] & CATEGORICAL != 0
        fits = np.where(on_categories, np.isin(columns, categorical), np.isin(columns, numeric)).all()
        if not fits or (tree.linear and not (may_be_linear and np.isin(tree.linear.features, numeric).all())):
            raise InputError(_DAMAGED.format("a tree does not fit the training data"))
