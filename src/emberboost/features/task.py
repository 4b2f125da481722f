"""What is to be learned, and how its rows are divided so that no score flatters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.base.forking import cached_property
from emberboost.data import Schema

Rows = NDArray[np.int64]
Floats = NDArray[np.float64]

MOST_CLASS_OUTPUTS = 10  # Statistics are kept for this many classes, the commonest.
_BLOCKS, _TIME_BLOCKS = 5, 12


def total(values: NDArray[Any]) -> float:
    """A sum from left to right. NumPy's own may add in another order on another processor."""
    return float(np.add.accumulate(values, dtype=np.float64)[-1]) if len(values) else 0.0


class Fold(NamedTuple):
    train: Rows
    valid: Rows
    seed: int  # Of the blocks in which the training rows get their target statistics.


@dataclass(frozen=True, eq=False)
class Task:
    matrix: Floats  # [row, column], as `schema` reads the data
    schema: Schema
    label: Floats  # For classes, their numbers.
    n_classes: int = 0  # 0 for regression.
    weight: Floats | None = None
    groups: Rows | None = None  # Rows of one group are never on both sides of a fold.
    time: Floats | None = None  # A row is then only ever predicted from earlier ones.
    seed: int = 0

    @property
    def n_rows(self) -> int:
        return len(self.label)

    @cached_property
    def weights(self) -> Floats:
        return np.ones(self.n_rows) if self.weight is None else self.weight

    @cached_property
    def described_classes(self) -> list[int]:
        """The classes whose shares tell the most."""
        counts = np.bincount(np.clip(self.label, 0, self.n_classes - 1).astype(np.int64), minlength=self.n_classes)
        return [1] if self.n_classes == 2 else sorted(np.argsort(-counts, kind="stable")[:MOST_CLASS_OUTPUTS].tolist())

    @cached_property
    def outputs(self) -> list[Floats]:
        """What target statistics are means of."""
        return (
            [(self.label == k).astype(np.float64) for k in self.described_classes] if self.n_classes else [self.label]
        )

    def random(self, *purpose: int) -> np.random.RandomState:
        return np.random.RandomState([self.seed % 2**32, *purpose])  # Its stream is frozen, unlike a Generator's.

    def sample(self, most_rows: int) -> Rows:
        return np.sort(self.random(0).permutation(self.n_rows)[:most_rows])

    def folds(self, rows: Rows, n_parts: int, n_folds: int) -> list[Fold]:
        """Cut the rows into parts, and hold out each of `n_folds` of them. By time, the parts are of the later half."""
        if self.time is not None:
            parts = 2 * n_parts - 1 - _by_time(self.time[rows], 2 * n_parts)  # The latest is part 0.
        else:
            parts = self._deal(rows, n_parts, self.random(1), stratified=True)
            if self.n_classes:  # A class of one row could never be both learned and measured.
                codes = self.label[rows].astype(np.int64)
                parts[(np.bincount(codes)[codes] == 1) & (self.groups is None)] = n_parts
        folds: list[Fold] = []
        for part in range(2 * n_parts):
            train, valid = rows[parts != part if self.time is None else parts > part], rows[parts == part]
            if self.n_classes:
                known = np.unique(self.label[train])
                valid = valid[np.isin(self.label[valid], known) & (len(known) > 1)]
            if len(train) and len(valid) and len(folds) < n_folds and (part < n_parts or self.time is not None):
                folds.append(Fold(train, valid, part))
        if not folds:
            units = "times" if self.time is not None else "rows" if self.groups is None else "groups"
            raise InputError(
                f"There are too few {units} to hold some out and still learn from the rest"
                f"{', with two classes at least' * bool(self.n_classes)}. The data has {self.n_rows} sample(s)."
            )
        return folds

    def blocks(self, rows: Rows, seed: int) -> Rows:
        """For each row, its block. Its target statistics come from the other blocks, or by time from earlier ones."""
        if self.time is not None:
            return _by_time(self.time[rows], _TIME_BLOCKS)
        return self._deal(rows, _BLOCKS, self.random(2, seed), stratified=False)

    def _deal(self, rows: Rows, n_parts: int, random: np.random.RandomState, stratified: bool) -> Rows:
        if self.groups is not None:
            groups, members = np.unique(self.groups[rows], return_inverse=True)
            return (random.permutation(len(groups)) % n_parts)[members]
        order = random.permutation(len(rows))
        if stratified:
            order = order[np.argsort(self.label[rows][order], kind="stable")]
        parts = np.empty(len(rows), np.int64)
        parts[order] = np.arange(len(rows)) % n_parts
        return parts


def _by_time(time: Floats, n_parts: int) -> Rows:
    """Parts of about equal size, earliest first. Equal times stay together."""
    return np.searchsorted(np.sort(time), time) * n_parts // len(time)
