"""Scores and leaf indices from one state of a forest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.compiler.jit import jit
from emberboost.model.flat import flatten
from emberboost.model.tree import Tree
from emberboost.objectives.link_kernels import link_row
from emberboost.objectives.links import Link
from emberboost.predict import cpu, gpu
from emberboost.predict.compact import CompactForest, compact_forest
from emberboost.predict.stored import (
    ChunkedRows,
    StoredForest,
    Summation,
    locate_chunk,
    locate_row,
    score_chunk,
    score_row,
)
from emberboost.runtime.backend import Backend, Buffer, Matrix

WALK_COST = 15  # One row down one stored tree, in the units of `Backend.map`.
MIN_COMPACT_ROWS = 64  # Fewer do not repay laying the trees out afresh.


class Scorer:
    """Keeps the trees on each back end that has used them. Threads that race only repeat each other's work."""

    def __init__(self, trees: list[Tree]) -> None:
        self.trees = list(trees)
        self.flat = flatten(self.trees)
        self._on_host = self._placed(np.asarray)
        self._few: tuple[Summation, Link, Callable[..., None]] | None = None
        self._stored: dict[object, StoredForest] = {}
        self._compact: dict[object, CompactForest | None] = {}

    def score_few(self, x: NDArray[Any], summation: Summation, link: Link) -> NDArray[np.float64]:
        """Flat [row, output] for a host array, in a single call on this thread."""
        x, out, few = np.ascontiguousarray(x, np.float64), np.empty(len(x) * summation.n_outputs), self._few
        if few is None or few[0] is not summation or few[1] is not link:  # Binding takes as long as 100 trees do.
            call = _score_few.bound((x, out), self._on_host, summation, link.kind, link.slope)
            few = self._few = summation, link, call
        few[2](x, out)
        return out

    def score(self, backend: Backend, rows: Matrix, summation: Summation, out: Buffer) -> None:
        """Fill out[row, output] with raw scores. Every way gives the same bits."""
        is_batch = rows.n_rows >= MIN_COMPACT_ROWS and not summation.check_every and not self.flat.is_linear
        compact, device = self._compact_on(backend, rows) if is_batch else None, backend.pick(cpu, gpu)
        arguments = (rows, summation.n_outputs, summation.trees, summation.divisor, out)
        if not (compact and device.score_rows(backend, compact, *arguments)):
            self._walk(backend, score_row, rows.n_rows, rows, summation, out)

    def locate(self, backend: Backend, rows: Matrix, summation: Summation, out: Buffer) -> None:
        """Fill out[row, tree] with leaf indices."""
        device, trees = backend.pick(cpu, gpu), summation.trees
        is_batch = rows.n_rows >= MIN_COMPACT_ROWS and device.LOCATES_COMPACTLY
        if is_batch and (compact := self._compact_on(backend, rows, of_indices=True)):
            device.score_rows(backend, compact, rows, len(trees), trees, 1.0, out)  # Each tree is an output.
        else:
            self._walk(backend, locate_row, rows.n_rows, rows, summation, out)

    def score_sparse(self, backend: Backend, rows: ChunkedRows, summation: Summation, out: Buffer) -> None:
        self._walk(backend, score_chunk, rows.n_chunks, rows, summation, out)

    def locate_sparse(self, backend: Backend, rows: ChunkedRows, summation: Summation, out: Buffer) -> None:
        self._walk(backend, locate_chunk, rows.n_chunks, rows, summation, out)

    def _walk(
        self, backend: Backend, kernel: Any, n: int, rows: Matrix | ChunkedRows, summation: Summation, out: Buffer
    ) -> None:
        if backend.memory not in self._stored:
            self._stored[backend.memory] = self._placed(backend.upload)
        rows_each = 1 if isinstance(rows, Matrix) else rows.compressed.n_rows // n
        cost = WALK_COST * len(summation.trees) * rows_each
        backend.map(kernel, n, rows, self._stored[backend.memory], summation, out, cost=cost)

    def _placed(self, place: Callable[[Any], Buffer]) -> StoredForest:
        flat = self.flat
        splits, starts, sets, values, terms = map(place, (flat.splits, flat.starts, flat.sets, flat.values, flat.terms))
        return StoredForest(splits, starts, sets, values, terms, flat.is_linear)

    def _compact_on(self, backend: Backend, rows: Matrix, of_indices: bool = False) -> CompactForest | None:
        """With `of_indices`, a leaf's value is its index in its tree."""
        is_narrow, flat = rows.values.dtype == np.float32, self.flat
        key = (backend.memory, is_narrow, of_indices)
        if key not in self._compact:
            if of_indices:
                flat = replace(flat, values=np.concatenate([np.arange(float(tree.n_leaves)) for tree in self.trees]))
            self._compact[key] = compact_forest(backend, flat, is_narrow)
        return self._compact[key]


@jit
def _score_few(x: Any, out: Any, forest: StoredForest, summation: Summation, link_kind: int, slope: float) -> None:
    for row in range(len(x)):
        score_row(row, Matrix(x[row], 1, 0, 1), forest, summation, out)
        link_row(out, row * summation.n_outputs, 1, summation.n_outputs, link_kind, slope)
