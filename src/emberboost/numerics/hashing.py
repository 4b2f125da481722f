"""Randomness as a hash of (seed, purpose, round, item), so that no draw depends on the order of the others."""

from __future__ import annotations

import numpy as np

from emberboost.formulas.language import Array, device_function, f64, i64, u64

# SplitMix64's constants.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)
_UNIT = 2.0**-53

# Purposes: one seed gives unrelated draws to each.
BIN_SAMPLE, TREE_FEATURES, NODE_FEATURES, EXTRA_THRESHOLD, BAGGING, GOSS, DROPOUT, ROUNDING, RANKING = range(9)
LEVEL_FEATURES = 16


@device_function
def mix(key: u64, item: i64) -> u64:
    """Derive the key of one of a key's items."""
    z = key + (u64(item) + u64(1)) * u64(_INCREMENT)
    z = (z ^ (z >> 30)) * u64(_FIRST_MULTIPLIER)
    z = (z ^ (z >> 27)) * u64(_SECOND_MULTIPLIER)
    return z ^ (z >> 31)


@device_function
def draw(seed: i64, purpose: i64, round_number: i64) -> u64:
    """Return the key for one purpose in one round."""
    return mix(mix(mix(u64(0), seed), purpose), round_number)


@device_function
def row_id(runs: Array[i64], n_runs: i64, row: i64) -> i64:
    """Return the global id of a shard's row, given `Collective.runs`."""
    low, high = 0, n_runs - 1
    while low < high:
        middle = (low + high + 1) >> 1
        if runs[u64(2 * middle)] <= row:
            low = middle
        else:
            high = middle - 1
    return runs[u64(2 * low + 1)] + row - runs[u64(2 * low)]


@device_function
def uniform(key: u64, item: i64) -> f64:
    """Return a number in [0, 1)."""
    return f64(i64(mix(key, item) >> 11)) * _UNIT
