"""Scores and leaf indices from one state of a forest."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberboost.binning.sparse.value_kernels import locate_sparse_rows, score_sparse_rows
from emberboost.compiler.jit import jit
from emberboost.formulas.language import Struct
from emberboost.model.flat import flatten
from emberboost.model.routing import locate_row, score_row
from emberboost.model.tree import Tree
from emberboost.objectives.link_kernels import link_row
from emberboost.objectives.links import Link
from emberboost.predict import cpu as on_cpu
from emberboost.predict import gpu as on_gpu
from emberboost.predict.compact import CompactForest, Rows, compact_forest
from emberboost.runtime.backend import Backend, Buffer
from emberboost.runtime.cpu import CpuBackend
from emberboost.runtime.gpu.backend import GpuBackend

WALK_COST = 15  # One row down one stored tree, in the units of `Backend.map`.
MIN_COMPACT_ROWS = 64  # Fewer do not repay laying the trees out afresh.


class Summation(NamedTuple):
    """Which trees add up to a raw score, and how. The order is that of `score_row`'s parameters."""

    n_outputs: int
    first_round: int
    n_rounds: int
    check_every: int
    clear_lead: float
    divisor: float

    @property
    def rounds(self) -> range:
        return range(self.first_round, self.first_round + self.n_rounds)

    @property
    def trees(self) -> range:
        return range(self.rounds.start * self.n_outputs, self.rounds.stop * self.n_outputs)


class _StoredForest(Struct):
    splits: Any
    starts: Any
    sets: Any
    values: Any
    terms: Any


class Scorer:
    """Keeps the trees on each back end that has used them. Threads that race only repeat each other's work."""

    def __init__(self, trees: list[Tree]) -> None:
        self.trees = list(trees)
        flat = self.flat = flatten(self.trees)
        self._arrays = {name: getattr(flat, name) for name in ("splits", "starts", "sets", "values", "terms")}
        self._host_model = _StoredForest(**self._arrays)
        self._stored: dict[object, tuple[Buffer, ...]] = {}
        self._compact: dict[object, CompactForest | None] = {}

    def score_few(self, x: NDArray[Any], summation: Summation, link: Link) -> NDArray[np.float64]:
        """Flat [row, output] for a host array, in a single call on this thread."""
        out = np.empty(len(x) * summation.n_outputs)
        rows = x.astype(np.float64, "C")
        _score_few(rows, self._host_model, self.flat.is_linear, summation, link.kind, link.slope, out)
        return out

    def score(self, backend: Backend, rows: Rows, summation: Summation, out: Buffer) -> None:
        """Fill out[row, output] with raw scores. Every way gives the same bits."""
        is_batch = rows.n_rows >= MIN_COMPACT_ROWS and not summation.check_every and not self.flat.is_linear
        compact = self._compact_on(backend, rows) if is_batch else None
        arguments = (rows, summation.n_outputs, summation.trees, summation.divisor, out)
        if compact and isinstance(backend, CpuBackend):
            on_cpu.score_rows(backend, compact, *arguments)
        elif compact and isinstance(backend, GpuBackend) and on_gpu.group_size(backend.limits, compact):
            on_gpu.score_rows(backend, compact, *arguments)
        else:
            model, cost = self._stored_on(backend), WALK_COST * len(summation.trees)
            backend.map(score_row, rows.n_rows, *rows[:3], *model, self.flat.is_linear, *summation, out, cost=cost)

    def locate(self, backend: Backend, rows: Rows, trees: range, out: Buffer) -> None:
        """Fill out[row, tree] with leaf indices."""
        if isinstance(backend, CpuBackend) and rows.n_rows >= MIN_COMPACT_ROWS:
            if compact := self._compact_on(backend, rows, of_indices=True):
                on_cpu.score_rows(backend, compact, rows, len(trees), trees, 1.0, out)  # Each tree is an output.
                return
        model, cost = self._stored_on(backend)[:3], WALK_COST * len(trees)
        backend.map(locate_row, rows.n_rows, *rows[:3], *model, trees.start, len(trees), out, cost=cost)

    def score_sparse(self, backend: Backend, rows: tuple[Any, ...], summation: Summation, out: Buffer) -> None:
        """As `score`, for what a SparseJob gets."""
        model, cost = self._stored_on(backend), WALK_COST * len(summation.trees) * rows[2] // rows[0]
        backend.map(score_sparse_rows, rows[0], *rows, *model, self.flat.is_linear, *summation, out, cost=cost)

    def locate_sparse(self, backend: Backend, rows: tuple[Any, ...], trees: range, out: Buffer) -> None:
        model, cost = self._stored_on(backend)[:3], WALK_COST * len(trees) * rows[2] // rows[0]
        backend.map(locate_sparse_rows, rows[0], *rows, *model, trees.start, len(trees), out, cost=cost)

    def _stored_on(self, backend: Backend) -> tuple[Buffer, ...]:
        key = memory_of(backend)
        if key not in self._stored:
            self._stored[key] = tuple(map(backend.upload, self._arrays.values()))
        return self._stored[key]

    def _compact_on(self, backend: Backend, rows: Rows, of_indices: bool = False) -> CompactForest | None:
        """With `of_indices`, a leaf's value is its index in its tree."""
        is_narrow, flat = rows.values.dtype == np.float32, self.flat
        key = (memory_of(backend), is_narrow, of_indices)
        if key not in self._compact:
            if of_indices:
                flat = replace(flat, values=np.concatenate([np.arange(float(tree.n_leaves)) for tree in self.trees]))
            self._compact[key] = compact_forest(backend, flat, is_narrow)
        return self._compact[key]


def memory_of(backend: Backend) -> object:
    """Equal for back ends that can read each other's buffers."""
    return "host" if isinstance(backend, CpuBackend) else backend


@jit
def _score_few(rows: Any, model: Any, is_linear: bool, summation: Any, link_kind: int, slope: float, out: Any) -> None:
    arrays = (model.splits, model.starts, model.sets, model.values, model.terms)
    n_outputs = summation.n_outputs
    for row in range(len(rows)):
        arguments: Any = (*arrays, is_linear, *summation, out)
        score_row(row, rows[row], 0, 1, *arguments)
        link_row(out, row * n_outputs, 1, n_outputs, link_kind, slope)
