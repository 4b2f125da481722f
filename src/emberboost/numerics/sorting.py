"""Sorting and running totals on any back end. Both only queue launches, on buffers that they allocate once."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from emberboost.base.errors import InputError
from emberboost.numerics import sorting_kernels as sorting
from emberboost.runtime.backend import Backend, Buffer

MAX_ITEMS = 2**31 - 1
CPU_SPAN = 2**14  # Places that one call writes.
GPU_MERGE_SPAN = 8
GPU_TOTAL_SPAN = 16  # One cache line. A thread waits for each of its places in turn.


class Sorter:
    """Orders the values of each segment from high to low; equal ones keep their order."""

    def __init__(self, backend: Backend, starts: np.ndarray) -> None:
        self._backend = backend
        self.n_items, self.n_segments = int(starts[-1]), len(starts) - 1
        if self.n_items > MAX_ITEMS:
            raise InputError(f"Sorting is limited to {MAX_ITEMS:,} values, not {self.n_items:,}. Use fewer rows.")
        self.longest = int(np.diff(starts).max(initial=0))
        self.starts = backend.upload(starts.astype(np.int64))
        self.segment_of = backend.empty(self.n_items, np.int32)
        backend.map(sorting.find_segments, self.n_items, self.starts, self.n_segments, self.segment_of, cost=4)
        self._sides = [
            (backend.empty(self.n_items, np.uint64), backend.empty(self.n_items, np.int32))
            for _ in range(1 if self.longest <= sorting.FIRST_RUN else 2)
        ]

    def sort(self, values: Buffer) -> tuple[Buffer, Buffer]:
        """Return for each place a key, equal where values are, and the index of its value. They last until the next."""
        *_, (_, keys, order) = self.merges(values)
        return keys, order

    def merges(self, values: Buffer) -> Iterator[tuple[int, Buffer, Buffer]]:
        """Sort in steps. After each, yield the width of the runs that it merged, at first 0, and `sort`'s results."""
        backend, n, segments = self._backend, self.n_items, (self.starts, self.segment_of)
        current, spare = self._sides[0], self._sides[-1]
        backend.map(sorting.sort_first_runs, n, values, *segments, *current, cost=8)
        span = backend.pick(CPU_SPAN, GPU_MERGE_SPAN)
        yield 0, *current
        width = sorting.FIRST_RUN
        while width < self.longest:
            backend.map(sorting.merge_runs, -(-n // span), span, n, width, *segments, *current, *spare, cost=span)
            yield width, *spare
            current, spare, width = spare, current, 2 * width


class RunningTotals:
    """Replaces each of `values`, i64[n], by the sum of those before it."""

    def __init__(self, backend: Backend, n: int) -> None:
        self._backend = backend
        self._span = backend.pick(CPU_SPAN, GPU_TOTAL_SPAN)
        self.values = backend.zeros(n, np.int64)
        self._n_chunks = -(-n // self._span)
        self._chunks = RunningTotals(backend, self._n_chunks) if self._n_chunks > 1 else None

    def accumulate(self) -> None:
        totals = self._chunks.values if self._chunks else self.values  # A single chunk reads no totals.
        arguments = (self._n_chunks, self._span, self.values.size, self.values, totals)
        if self._chunks:
            self._backend.map(sorting.total_chunks, *arguments, cost=self._span // 4)
            self._chunks.accumulate()
        self._backend.map(sorting.run_through_chunks, *arguments, cost=self._span // 4)
