"""Every split as one test of one key. `keys` explains keys and slots."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberboost.data.missing import MISSING_NAN, MISSING_ZERO
from emberboost.model import tree
from emberboost.predict import keys


class KeyTests(NamedTuple):
    slots: NDArray[np.int32]  # Those in use, in order.
    # Per split:
    slot: NDArray[np.int64]  # Its position in `slots`.
    threshold: NDArray[np.uint64]
    flags: NDArray[np.int64]


def key_tests(splits: NDArray[Any], is_narrow: bool) -> KeyTests:
    """Translate the splits of a FlatForest, so that every value takes the side that `goes_left` gives it."""
    kind = splits["decision_type"].astype(np.int64)
    is_set = kind & tree.CATEGORICAL != 0
    missing_type, goes_high = (kind >> tree.MISSING_SHIFT) & 3, kind & tree.DEFAULT_LEFT == 0
    reading = np.select(
        [is_set, missing_type == MISSING_NAN, missing_type == MISSING_ZERO],
        [keys.AS_CATEGORY, keys.NAN_IS_LOWEST + goes_high, keys.ZERO_IS_LOWEST + goes_high],
        keys.NAN_IS_ZERO,
    )
    slots, slot = np.unique(splits["feature"] << keys.READING_BITS | reading, return_inverse=True)
    thresholds = _ordered_keys(
        tree.outside_zero_band(splits["threshold"], kind & tree.KEEPS_TINY_VALUES == 0), is_narrow
    )
    thresholds[is_set] = splits["threshold"][is_set]
    flags = is_set * (keys.TESTS_SET + keys.MISSING_IN_SET * (kind & tree.CATEGORY_NAN_LEFT != 0))
    return KeyTests(slots.astype(np.int32), slot, thresholds, flags)


def _ordered_keys(thresholds: NDArray[np.float64], is_narrow: bool) -> NDArray[np.uint64]:
    """The key of the largest value of the input's type that is at most each threshold."""
    with np.errstate(over="ignore", under="ignore"):
        nearest: NDArray[Any] = thresholds.astype(np.float32 if is_narrow else np.float64)
        value = np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest) + 0.0
    bits = value.view(f"u{value.itemsize}")
    return np.where(value < 0, ~bits, bits | (1 << 8 * value.itemsize - 1)).astype(np.uint64)
