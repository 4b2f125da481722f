"""Percentiles of labels, or of residuals leaf by leaf, over all shards."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from emberboost.base.errors import InputError
from emberboost.numerics import percentile_kernels as formulas
from emberboost.numerics.exact_sums import weight_scale
from emberboost.numerics.percentile_kernels import N_BUCKETS, N_MARKS, N_PASSES, Search
from emberboost.runtime.backend import Backend, Buffer
from emberboost.runtime.chunks import chunks_for
from emberboost.runtime.collective import Collective

MAX_ROWS = 2**31 - 1
MOST_COPIES = 64  # Of the buckets: a copy for each CPU thread, or enough that a GPU's atomics rarely meet.
MOST_BUCKETS = 2**22
ROWS_PER_GPU_COPY = 2**14


class Residuals(NamedTuple):
    """What to subtract from the labels, and which leaf each row is in (-1 for none)."""

    scores: Buffer
    first: int
    leaf_of_row: Buffer


class Percentiles:
    """On one shard, `select` only queues launches, and allocates only for more leaves than it has seen."""

    def __init__(
        self, backend: Backend, collective: Collective, n_rows: int, weights: Buffer, total_weight: float | None
    ) -> None:
        """Without `total_weight`, rows count alike and `weights` is a placeholder. All shards must agree on that."""
        if n_rows > MAX_ROWS:
            raise InputError(f"Percentiles are limited to {MAX_ROWS:,} rows on one device, not {n_rows:,}.")
        self._backend, self._collective, self._n_rows = backend, collective, n_rows
        self._weighted = total_weight is not None
        self._scale = 1.0 if total_weight is None else weight_scale(total_weight)
        self._weights = (weights, self._weighted, self._scale)
        self._lanes = chunks_for(backend, n_rows)
        self._candidates = backend.empty(n_rows, np.int32)
        self._stops = backend.empty(self._lanes.n_lanes, np.int64)
        self._no_tree = Residuals(backend.empty(1, np.float64), 0, backend.empty(1, np.int32))
        self._capacity = 0
        self._outgrown: list[Buffer] = []  # Recorded launches may still use them.

    def _make_room(self, n_leaves: int) -> None:
        backend = self._backend
        if self._capacity:
            self._outgrown += [self._buckets, self._merged, self._marks, self._searches]
        self._capacity = max(n_leaves, 2 * self._capacity)
        wanted = self._n_rows // ROWS_PER_GPU_COPY if self._lanes.interleaved else self._lanes.n_lanes
        self._n_copies = max(1, min(wanted, MOST_COPIES, MOST_BUCKETS // (self._capacity * N_BUCKETS)))
        self._buckets: Buffer = backend.zeros(self._n_copies * self._capacity * N_BUCKETS, np.int64)  # Left at zero.
        self._merged: Buffer = backend.empty(self._capacity * N_BUCKETS, np.int64)
        self._marks: Buffer = backend.empty(self._n_copies * self._capacity * N_MARKS, np.int64)
        self._searches: Buffer = backend.zeros(self._capacity, Search.dtype)

    def select(
        self,
        level: float,
        labels: Buffer,
        first_label: int,
        values: Buffer,
        n_leaves: int = 1,
        residuals: Residuals | None = None,
    ) -> None:
        """Write each leaf's percentile to values, f64[n_leaves], unless it has no weight."""
        if n_leaves > self._capacity:
            self._make_room(n_leaves)
        run, n_lanes, n_copies, size = self._backend.map, self._lanes.n_lanes, self._n_copies, n_leaves * N_BUCKETS
        layout = (*self._lanes, n_copies, n_leaves)
        rows = (self._n_rows, labels, first_label, *self._weights, residuals is not None, *(residuals or self._no_tree))
        work = (self._searches, self._candidates, self._stops, self._buckets, self._marks)
        run(formulas.clear_marks, n_copies * n_leaves * N_MARKS, self._marks)
        for depth in range(N_PASSES + 1):
            run(formulas.sift_candidates, n_lanes, *layout, depth, *rows, *work, cost=self._n_rows // n_lanes)
            if depth < N_PASSES:
                run(formulas.merge_buckets, size, n_copies, size, self._buckets, self._merged)
                self._share_buckets(size)
                run(
                    formulas.choose_bytes, n_leaves, depth, level, self._weighted, self._merged, self._searches, cost=64
                )
        run(formulas.read_marks, n_leaves, n_copies, n_leaves, self._marks, *self._weights, self._searches)
        self._share_marks(n_leaves)
        run(formulas.interpolate, n_leaves, level, self._weighted, self._scale, self._searches, values)

    def _share_buckets(self, size: int) -> None:
        if self._collective.n_workers > 1:
            self._backend.write(self._merged, self._collective.sum(self._backend.download(self._merged, 0, size)))

    def _share_marks(self, n_leaves: int) -> None:
        if self._collective.n_workers > 1:
            searches = self._backend.download(self._searches, 0, n_leaves)
            searches["first_row"] = self._collective.row_ids(searches["first_row"])
            shards = np.stack(self._collective.gather(searches.copy()))
            searches["key_below"] = shards["key_below"].max(axis=0)
            first_shard = np.argmin(np.where(shards["first_weight"] > 0, shards["first_row"], 2**62), axis=0)
            searches["first_weight"] = shards["first_weight"][first_shard, np.arange(n_leaves)]
            self._backend.write(self._searches, searches)
