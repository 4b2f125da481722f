"""One decision tree as flat record arrays, in LightGBM's numbering."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.data.missing import ZERO_BAND
from emberboost.model import routing as predict

# A categorical split's threshold indexes `cat_boundaries`.
SPLIT = np.dtype(predict.StoredSplit.dtype.descr)
LEAF = np.dtype([("value", "f8"), ("weight", "f8"), ("count", "i8")])

CATEGORICAL, DEFAULT_LEFT, MISSING_SHIFT = predict.CATEGORICAL, predict.DEFAULT_LEFT, predict.MISSING_SHIFT
CATEGORY_NAN_LEFT, KEEPS_TINY_VALUES = predict.CATEGORY_NAN_LEFT, predict.KEEPS_TINY_VALUES

NO_BOUNDARIES = np.zeros(1, np.int32)
NO_WORDS = np.zeros(0, np.uint32)


@dataclass(frozen=True, eq=False, slots=True)
class LinearLeaves:
    """Leaf i predicts constants[i] plus its terms starts[i]:starts[i + 1], or its plain value if a term reads NaN."""

    constants: NDArray[np.float64]
    starts: NDArray[np.int32]
    features: NDArray[np.int32]
    coefficients: NDArray[np.float64]


@dataclass(eq=False, slots=True)
class Tree:
    """Splits (the root first) and one more leaf than splits.

    Never change a tree that is in a forest: put a new one in its place. Predictors notice changes by identity.
    Categorical split i sends left the codes whose bits are set in words cat_boundaries[i]:cat_boundaries[i + 1].
    """

    splits: NDArray[Any]
    leaves: NDArray[Any]
    cat_boundaries: NDArray[np.int32] = field(default_factory=lambda: NO_BOUNDARIES)
    cat_words: NDArray[np.uint32] = field(default_factory=lambda: NO_WORDS)
    shrinkage: float = 1.0
    linear: LinearLeaves | None = None

    @classmethod
    def constant(cls, value: float, count: int = 0) -> Tree:
        return cls(np.zeros(0, SPLIT), np.array([(value, 0.0, count)], LEAF))

    @property
    def n_leaves(self) -> int:
        return len(self.leaves)

    @property
    def n_categorical(self) -> int:
        return max(len(self.cat_boundaries) - 1, 0)

    def categories(self, split: int) -> list[int]:
        """The category codes that a categorical split sends left."""
        index = int(self.splits["threshold"][split])
        words = self.cat_words[self.cat_boundaries[index] : self.cat_boundaries[index + 1]].astype("<u4")
        codes: list[int] = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist()
        return codes

    def scaled(self, factor: float) -> Tree:
        splits, leaves, linear = self.splits.copy(), self.leaves.copy(), self.linear
        splits["value"] *= factor
        leaves["value"] *= factor
        if linear is not None:
            linear = replace(linear, constants=linear.constants * factor, coefficients=linear.coefficients * factor)
        return Tree(splits, leaves, self.cat_boundaries, self.cat_words, self.shrinkage * factor, linear)

    def shifted(self, bias: float) -> Tree:
        """The tree with `bias` added to every output. Its shrinkage reads 1 from then on, as in LightGBM."""
        splits, leaves, linear = self.splits.copy(), self.leaves.copy(), self.linear
        splits["value"] += bias
        leaves["value"] += bias
        if linear is not None:
            linear = replace(linear, constants=linear.constants + bias)
        return Tree(splits, leaves, self.cat_boundaries, self.cat_words, 1.0, linear)

    def with_leaf_value(self, leaf: int, value: float) -> Tree:
        leaves = self.leaves.copy()
        leaves["value"][leaf] = value
        return replace(self, leaves=leaves)


def outside_zero_band(stored: NDArray[np.float64], rounds_to_zero: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Move a threshold inside the zero band to the edge that keeps the whole band on zero's side."""
    edge = np.where(stored < 0, np.nextafter(-ZERO_BAND, -1), ZERO_BAND)
    return np.where(rounds_to_zero & (np.abs(stored) <= ZERO_BAND), edge, stored)


def join_records(arrays: list[NDArray[Any]], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Concatenate record arrays. np.concatenate spends microseconds on each one's dtype."""
    # Lending an array's memory is slow too, so a small one is copied out instead.
    pieces = [array.tobytes() if len(array) < 256 else np.ascontiguousarray(array).data for array in arrays]
    return np.frombuffer(bytearray().join(pieces), dtype)
