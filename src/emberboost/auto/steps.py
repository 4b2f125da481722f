"""A function of one feature that is constant in steps, and the same function as a tree."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberboost.data.missing import MISSING_NAN, ZERO_BAND
from emberboost.features.task import Floats, Rows, total
from emberboost.model.tree import CATEGORICAL, LEAF, MISSING_SHIFT, SPLIT, Tree

N_CUTS = 48  # At quantiles, and as many at even distances, which resolve a long tail.
MOST_LEVELS = 64  # A large category's labels share so many leaves.
LARGEST = 1e100  # Larger values count as this, so that their squares are finite.


class Steps(NamedTuple):
    """The last step is for missing values and new labels."""

    bounds: Floats  # Rising: the thresholds between the steps, or the codes of the labels.
    is_categorical: bool

    @classmethod
    def of(cls, values: Floats, is_categorical: bool) -> Steps:
        known = np.sort(as_read(values[~np.isnan(values)]))
        if is_categorical or not len(known):
            return cls(np.unique(known), is_categorical)
        places = np.arange(N_CUTS)
        marks = np.concatenate([known[places * len(known) // N_CUTS], known[0] + places * (np.ptp(known) / N_CUTS)])
        above = np.unique(np.searchsorted(known, marks, "right"))
        above = above[above < len(known)]
        return cls((known[above - 1] + known[above]) / 2, False)

    @property
    def size(self) -> int:
        return len(self.bounds) + 2 - self.is_categorical

    def locate(self, values: Floats) -> Rows:
        steps = np.searchsorted(self.bounds, as_read(values))
        is_known = np.append(self.bounds, np.nan)[steps] == values if self.is_categorical else ~np.isnan(values)
        return np.where(is_known, steps, self.size - 1)

    def tree(self, feature: int, values: Floats, counts: Floats) -> Tree:
        """With each step's value and count of rows. The root sets the last step apart, and the rest is balanced."""
        if self.size == 1:
            return Tree.constant(values[0], int(counts[0]))
        leaf_of = np.arange(self.size)
        if self.is_categorical and self.size > MOST_LEVELS + 1:
            marks = np.linspace(values[:-1].min(), values[:-1].max(), MOST_LEVELS, endpoint=False)
            leaf_of = np.unique(np.append(np.searchsorted(marks, values[:-1], "right"), 2**30), return_inverse=True)[1]
        sizes = np.bincount(leaf_of, np.maximum(counts, 1))  # SHAP values need some rows in every leaf.
        sums = np.bincount(leaf_of, np.maximum(counts, 1) * values)
        leaves = np.zeros(len(sizes), LEAF)
        leaves["value"], leaves["weight"], leaves["count"] = sums / sizes, sizes, sizes
        splits, spans = np.zeros(len(sizes) - 1, SPLIT), [(0, len(sizes) - 1, len(sizes))]
        children: list[int] = []
        for low, middle, high in spans:  # Of leaves. The list grows as it is read.
            for start, stop in ((low, middle), (middle, high)):
                children.append(len(spans) if stop - start > 1 else ~start)
                spans += [(start, (start + stop) // 2, stop)] * (stop - start > 1)
        lows, middles, highs = np.array(spans).T
        n_below, sum_below = (np.add.accumulate(np.append(0.0, x)) for x in (sizes, sums))
        n_left, n_right = n_below[middles] - n_below[lows], n_below[highs] - n_below[middles]
        left, right = sum_below[middles] - sum_below[lows], sum_below[highs] - sum_below[middles]
        splits["feature"], splits["left"], splits["right"] = feature, children[::2], children[1::2]
        splits["count"] = splits["weight"] = n_left + n_right
        splits["value"] = (left + right) / (n_left + n_right)
        splits["gain"] = np.square(left / n_left - right / n_right) * n_left * n_right / (n_left + n_right)
        if not self.is_categorical:
            splits["threshold"] = np.append(self.bounds, math.inf)[middles - 1]
            splits["decision_type"] = MISSING_NAN << MISSING_SHIFT
            return Tree(splits, leaves)
        sets = [_bit_set(self.bounds[(low <= leaf_of[:-1]) & (leaf_of[:-1] < middle)]) for low, middle, _ in spans]
        splits["threshold"], splits["decision_type"] = np.arange(len(sets)), CATEGORICAL | MISSING_NAN << MISSING_SHIFT
        return Tree(splits, leaves, np.cumsum([0, *map(len, sets)], dtype=np.int32), np.concatenate(sets))


def as_read(values: Floats) -> Floats:
    """Trees read the tiniest values as zero."""
    return np.where(np.abs(values) <= ZERO_BAND, 0.0, np.clip(values, -LARGEST, LARGEST))


def _bit_set(codes: Floats) -> NDArray[Any]:
    flags = np.zeros((int(codes[-1]) // 32 + 1) * 32, bool)
    flags[codes.astype(np.int64)] = True
    return np.packbits(flags, bitorder="little").view("<u4").astype(np.uint32)


def standardised(values: Floats, counts: Floats) -> Floats:
    centred = values - total(counts * values) / total(counts)
    return centred / (math.sqrt(total(counts * centred * centred) / total(counts)) or 1.0)
