"""Correctly rounded sums over rows: the same bits on every device, at any thread count and over any shards."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np

from emberboost.numerics.accumulator import (
    DIGIT_BITS,
    N_DIGITS,
    UNIT_EXPONENT,
    WORDS,
    Accumulators,
    merge_copies,
    sum_terms,
)
from emberboost.runtime.backend import Backend, Buffer
from emberboost.runtime.chunks import chunks_for
from emberboost.runtime.collective import Collective

LANES_PER_COPY = 4096
MOST_COPIES_IN_ALL = 4096  # Many sums contend little anyway.


def weight_scale(total_weight: float) -> float:
    """The power of two that turns weights into integers whose sums fit 62 bits."""
    return math.ldexp(1.0, 61 - math.frexp(total_weight)[1])


class ExactSums:
    """`n_sums` totals over `n_items` items, which formulas add to through `formulas.accumulator`."""

    def __init__(self, backend: Backend, collective: Collective, n_items: int, n_sums: int = 1, n_columns: int = 1):
        """With several columns, each has its own lanes: call `i` is lane `i % n_lanes` of column `i // n_lanes`."""
        self._backend, self._collective = backend, collective
        self._n_items, self.n_sums, self._n_columns = n_items, n_sums, n_columns
        self._lanes = chunks_for(backend, n_items, n_columns)
        self._n_copies = min(-(-self._lanes.n_lanes // LANES_PER_COPY), max(1, MOST_COPIES_IN_ALL // n_sums))
        self._words = backend.empty(n_sums * self._n_copies * WORDS, np.int64)
        self._sums = Accumulators(*self._lanes, self._words, self._n_copies)
        self._started = False

    def add(self, formula: Callable[..., None], *arguments: Any, cost: int = 1) -> None:
        """Queue `formula(chunk, accumulators, *arguments)`; `cost` is that of one item."""
        if not self._started:
            self._backend.clear(self._words)
            self._started = True
        n_lanes = self._lanes.n_lanes
        self._backend.map(
            formula, n_lanes * self._n_columns, self._sums, *arguments, cost=cost * self._n_items // n_lanes
        )

    def add_rows(self, terms: Buffer) -> None:
        """Add each row of terms[n_sums, n_items] to its sum."""
        for index in range(self.n_sums):
            self.add(sum_terms, terms, self._n_items, index)

    def take(self) -> list[float]:
        """Return the totals over all shards, and start again from zero."""
        self._started = False
        return self._totals(self._backend.download(self._words))

    def take_later(self) -> Callable[[], list[float]]:
        """As `take`, but return a function that waits for these sums alone."""
        self._started, fetch = False, self._backend.download_later(self._words)
        return lambda: self._totals(fetch())

    def _totals(self, words: np.ndarray) -> list[float]:
        merged = words.reshape(self.n_sums, self._n_copies, WORDS).sum(axis=1)
        return [rounded(row) for row in self._collective.sum(merged).tolist()]

    def move_to(self, merged: Buffer, first_sum: int) -> None:
        """As `take` on one worker, but only queue a copy into i64[sum, WORDS], whose rows `rounded` reads."""
        self._started = False
        self._backend.map(merge_copies, self.n_sums * WORDS, self._words, self._n_copies, merged, first_sum)

    def take_in_place(self) -> tuple[Buffer, int]:
        """As `take`, but for `read_sum`: return its first two arguments, valid until the next `add`."""
        self._started = False
        if self._collective.n_workers > 1:
            words = self._backend.download(self._words).reshape(self.n_sums, self._n_copies, WORDS)
            shared = np.zeros_like(words)
            shared[:, 0] = self._collective.sum(words.sum(axis=1))
            self._backend.write(self._words, shared)
        return self._words, self._n_copies


def rounded(words: list[int]) -> float:
    above, below, nans = words[N_DIGITS : N_DIGITS + 3]
    if nans or (above and below):
        return math.nan
    if above or below:
        return math.inf if above else -math.inf
    units = sum([words[place] << (DIGIT_BITS * place) for place in compress(range(N_DIGITS), words)])
    try:
        return units / (1 << -UNIT_EXPONENT)  # Python rounds a quotient of integers correctly.
    except OverflowError:
        return math.inf if units > 0 else -math.inf
