"""Percentiles of labels, or of residuals leaf by leaf, over all workers."""

from __future__ import annotations

import numpy as np

from emberboost.base.errors import InputError
from emberboost.numerics import percentile_kernels as kernels
from emberboost.numerics.exact_sums import weight_scale
from emberboost.numerics.percentile_kernels import N_BUCKETS, N_MARKS, N_PASSES, Search, Selection
from emberboost.numerics.percentile_kernels import Residuals as Residuals
from emberboost.numerics.weights import Weights
from emberboost.runtime.backend import Backend, Buffer
from emberboost.runtime.chunks import chunks_for
from emberboost.runtime.collective import Collective

MAX_ROWS = 2**31 - 1
MOST_COPIES = 64  # Of the buckets: a copy for each CPU thread, or enough that a GPU's atomics rarely meet.
MOST_BUCKETS = 2**22
ROWS_PER_GPU_COPY = 2**14


class Percentiles:
    """On one worker, `select` only queues launches, and allocates only for more leaves than it has seen."""

    is_interpolated = True

    def __init__(
        self, backend: Backend, collective: Collective, n_rows: int, weights: Buffer, total_weight: float | None
    ) -> None:
        """Without `total_weight`, rows count alike and `weights` is a placeholder. All workers must agree on that."""
        if n_rows > MAX_ROWS:
            raise InputError(f"Percentiles are limited to {MAX_ROWS:,} rows on one device, not {n_rows:,}.")
        self._backend, self._collective, self._n_rows = backend, collective, n_rows
        scale = 1.0 if total_weight is None else weight_scale(total_weight)
        self._weights = Weights(weights, total_weight is not None, scale)
        self._chunks = chunks_for(backend, n_rows)
        self._candidates = backend.empty(n_rows, np.int32)
        self._stops = backend.empty(self._chunks.n_lanes, np.int64)
        self._no_tree = Residuals(backend.empty(1, np.float64), 0, backend.empty(1, np.int32), False)
        self._capacity = 0
        self._outgrown: list[Buffer] = []  # Recorded launches may still use them.

    def _make_room(self, n_leaves: int) -> None:
        backend = self._backend
        if self._capacity:
            self._outgrown += [self._buckets, self._merged, self._marks, self._searches]
        self._capacity = max(n_leaves, 2 * self._capacity)
        wanted = self._n_rows // ROWS_PER_GPU_COPY if self._chunks.interleaved else self._chunks.n_lanes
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
        run, n_chunks, n_copies, size = self._backend.map, self._chunks.n_lanes, self._n_copies, n_leaves * N_BUCKETS
        buffers = (self._searches, self._candidates, self._stops, self._buckets, self._marks)
        state = Selection(*buffers, self._n_rows, *self._chunks, n_copies, n_leaves)
        rows = (labels, first_label, self._weights, residuals or self._no_tree)
        run(kernels.clear_marks, n_copies * n_leaves * N_MARKS, self._marks)
        for depth in range(N_PASSES + 1):
            run(kernels.sift_candidates, n_chunks, state, depth, *rows, cost=self._n_rows // n_chunks)
            if depth < N_PASSES:
                run(kernels.merge_buckets, size, n_copies, size, self._buckets, self._merged)
                self._share_buckets(size)
                run(kernels.choose_bytes, n_leaves, depth, level, self._weights, self._merged, self._searches, cost=64)
        run(kernels.read_marks, n_leaves, state, self._weights)
        self._share_marks(n_leaves)
        run(kernels.interpolate, n_leaves, self.is_interpolated, level, self._weights, self._searches, values)

    def _share_buckets(self, size: int) -> None:
        if self._collective.n_workers > 1:
            self._backend.write(self._merged, self._collective.sum(self._backend.download(self._merged, 0, size)))

    def _share_marks(self, n_leaves: int) -> None:
        if self._collective.n_workers > 1:
            searches = self._backend.download(self._searches, 0, n_leaves)
            searches["first_row"] = self._collective.row_ids(searches["first_row"])
            workers = np.stack(self._collective.gather(searches.copy()))
            searches["key_below"] = workers["key_below"].max(axis=0)
            first_worker = np.argmin(np.where(workers["first_weight"] > 0, workers["first_row"], 2**62), axis=0)
            searches["first_weight"] = workers["first_weight"][first_worker, np.arange(n_leaves)]
            self._backend.write(self._searches, searches)
