"""Dividing rows into folds."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.params.choices import MULTICLASS_OBJECTIVES

Fold = tuple[Any, Any]  # The rows to train on, and those to measure on.

_CLASSIFIERS = MULTICLASS_OBJECTIVES | {"binary"}


class Rows(Protocol):
    def num_data(self) -> int: ...
    def get_label(self) -> Any: ...
    def get_group(self) -> Any: ...


def given_folds(folds: Any, data: Rows) -> list[Fold]:
    if hasattr(folds, "split"):
        groups = _query_of_each_row(data) if data.get_group() is not None else np.zeros(data.num_data(), np.int32)
        folds = folds.split(X=np.empty(data.num_data()), y=data.get_label(), groups=groups)
    if not hasattr(folds, "__iter__"):
        raise AttributeError("folds should be an iterable of (train_idx, test_idx) or a splitter with a split method")
    if not (listed := list(folds)):
        raise InputError("folds is empty. If it is a generator, an earlier call may have used it up.")
    return listed


def make_folds(data: Rows, objective: str, nfold: int, stratified: bool, shuffle: bool, seed: int) -> list[Fold]:
    """The same folds as LightGBM makes, without scikit-learn. Queries stay whole; only classes are stratified."""
    sizes = data.get_group()
    units = data.num_data() if sizes is None else len(sizes)
    if not 2 <= nfold <= units:
        raise InputError(
            f"nfold must be from 2 to the number of {'rows' if sizes is None else 'queries'} ({units}), not {nfold}."
        )
    random = np.random.RandomState(seed) if shuffle else None
    if sizes is not None:
        fold_of = balance_groups(sizes, nfold)[_query_of_each_row(data)]
    elif stratified and _has_classes(data.get_label(), objective, nfold):
        fold_of = _stratify(data.get_label(), nfold, random)
    else:
        fold_of = np.empty(units, np.int64)
        for fold, rows in enumerate(np.array_split(random.permutation(units) if random else np.arange(units), nfold)):
            fold_of[rows] = fold
    return [(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(nfold)]


def _query_of_each_row(data: Rows) -> NDArray[np.int64]:
    return np.repeat(np.arange(len(data.get_group())), data.get_group())


def _has_classes(label: NDArray[np.float32], objective: str, nfold: int) -> bool:
    if label.ndim != 1:
        return False
    if objective in _CLASSIFIERS:
        return True
    return bool((label == np.floor(label)).all() and np.unique(label, return_counts=True)[1].max() >= nfold)


def _stratify(label: NDArray[np.float32], nfold: int, random: np.random.RandomState | None) -> NDArray[np.int64]:
    """Deal the rows out like cards, class after class in order of first appearance."""
    _, first_rows, codes, counts = np.unique(label, return_index=True, return_inverse=True, return_counts=True)
    rows_by_class = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
    fold_of, dealt = np.empty(len(label), np.int64), 0
    for code in np.argsort(first_rows):
        hands = np.sort(np.arange(dealt, dealt + counts[code]) % nfold)
        if random is not None:
            random.shuffle(hands)
        fold_of[rows_by_class[code]] = hands
        dealt += counts[code]
    return fold_of


def balance_groups(sizes: NDArray[np.int32], nfold: int) -> NDArray[np.int64]:
    """Each group, largest first, joins the fold with the fewest rows."""
    fold_of, loads = np.empty(len(sizes), np.int64), [0] * nfold
    for query in np.argsort(sizes, kind="stable")[::-1]:
        fold_of[query] = lightest = loads.index(min(loads))
        loads[lightest] += int(sizes[query])
    return fold_of
