"""Fit the leaves of a tree whose rows are already placed: a constant each, or a linear model."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from emberboost.binning.raw_values import RawValues
from emberboost.boosting import leaf_kernels as linear
from emberboost.boosting.leaf_kernels import COPY_SHIFT, Chunk, LeafPlan
from emberboost.data.missing import ZERO_BAND
from emberboost.model.tree import CATEGORICAL, LinearLeaves, Tree
from emberboost.numerics.exact_sums import ExactSums
from emberboost.params import Params
from emberboost.runtime import Backend, Buffer, Collective
from emberboost.tree.state import TreeParams

CHUNK_ROWS = 512
MOST_COUNTERS = 2**14
BATCH_SUMS = 2**16  # An exact sum takes 640 bytes while it is being added up.


class LeafFitter:
    def __init__(
        self, backend: Backend, collective: Collective, gradients: Buffer, n_rows: int, raw: RawValues
    ) -> None:
        self._backend, self._collective = backend, collective
        self._gradients, self._n_rows, self._raw = gradients, n_rows, raw
        self._places, self._order = backend.empty(n_rows, np.int32), backend.empty(n_rows, np.int32)

    def fit_constants(
        self, params: Params, output: int, leaf_of_row: Buffer, values: Buffer, parents: np.ndarray | None = None
    ) -> None:
        """Write each leaf's unshrunk Newton step to `values`, smoothed toward `parents` if they are given."""
        backend, n_leaves = self._backend, values.size
        plans, sums = self._sum(output, leaf_of_row, np.zeros(n_leaves + 1, np.int32), np.zeros(0, np.int32))
        smoothing = 0.0 if parents is None else params.path_smooth
        rules = TreeParams.single(
            l1=params.lambda_l1, l2=params.lambda_l2, max_step=params.max_delta_step, smoothing=smoothing
        )
        pulls = values if parents is None else backend.upload(parents)
        backend.map(linear.step_leaf, n_leaves, backend.upload(rules), plans, sums, pulls, values)

    def fit_linear(self, penalty: float, output: int, leaf_of_row: Buffer, fallback: LinearLeaves) -> LinearLeaves:
        """Fit the features of `fallback`, unshrunk. A leaf that has no solution keeps its constant and no slopes."""
        backend, n_leaves, starts = self._backend, len(fallback.constants), fallback.starts
        plans, sums = self._sum(output, leaf_of_row, starts, fallback.features)
        buffer = backend.empty(n_leaves + len(fallback.features), np.float64)
        backend.map(linear.solve_leaf, n_leaves, plans, penalty, sums, buffer, cost=100)
        solutions, firsts = backend.download(buffer), starts[:-1] + np.arange(n_leaves)
        failed = np.isnan(solutions[firsts])
        coefficients = np.where(np.repeat(failed, np.diff(starts)), 0.0, np.delete(solutions, firsts))
        return LinearLeaves(
            np.where(failed, fallback.constants, solutions[firsts]), starts, fallback.features, coefficients
        )

    def _sum(self, output: int, leaf_of_row: Buffer, starts: np.ndarray, features: np.ndarray) -> tuple[Buffer, Buffer]:
        """Return the leaves' plans and the sums of their equations over all shards."""
        backend, plans = self._backend, np.zeros(len(starts) - 1, LeafPlan.dtype)
        plans["first_column"], plans["n_columns"] = starts[:-1], np.diff(starts)
        sizes = np.asarray(linear.equation_start(plans["n_columns"] + 1))
        sum_starts = np.concatenate([[0], np.cumsum(sizes)])
        raw, features = self._raw.holding(backend, features)
        plans["first_sum"], columns = sum_starts[:-1], backend.upload(features)
        counts = self._group_rows(leaf_of_row, backend.upload(plans), columns, raw)
        plans["count"] = self._collective.sum(counts)
        chunks, chunk_starts = _chunks_of(counts)
        placed_plans, placed_chunks = backend.upload(plans), backend.upload(chunks)
        rows = (placed_plans, columns, self._order, *raw, self._gradients, output * self._n_rows)
        sums = backend.empty(int(sum_starts[-1]), np.float64)
        batch_starts = np.flatnonzero(np.diff(sum_starts[:-1] // BATCH_SUMS, prepend=-1)).tolist()
        for first, stop in pairwise([*batch_starts, len(plans)]):
            first_sum, n_sums, most = int(sum_starts[first]), int(sizes[first:stop].sum()), int(sizes[first:stop].max())
            first_chunk, n_chunks = int(chunk_starts[first]), int(chunk_starts[stop] - chunk_starts[first])
            exact = ExactSums(backend, self._collective, 1, n_sums, n_columns=max(n_chunks * most, 1))
            exact.add(linear.sum_chunk, first_sum, most, placed_chunks, first_chunk, *rows, cost=CHUNK_ROWS)
            backend.map(linear.store_sum, n_sums, *exact.take_in_place(), first_sum, sums, cost=100)
        return placed_plans, sums

    def _group_rows(self, leaf_of_row: Buffer, plans: Buffer, columns: Buffer, raw: RawValues) -> np.ndarray:
        """List the usable rows leaf by leaf, in any order within a leaf, and return how many each has."""
        backend, n_rows = self._backend, self._n_rows
        n_copies = 1 << max(min(MOST_COUNTERS // plans.size, n_rows >> COPY_SHIFT).bit_length() - 1, 0)
        counters = backend.zeros(plans.size * n_copies, np.int64)
        counting = (leaf_of_row, plans, columns, *raw, n_copies, counters, self._places)
        backend.map(linear.count_row, n_rows, *counting, cost=5)
        counts = backend.download(counters)
        starts = backend.upload(np.cumsum(counts) - counts)
        backend.map(linear.place_row, n_rows, leaf_of_row, n_copies, starts, self._places, self._order)
        totals: np.ndarray = counts.reshape(-1, n_copies).sum(axis=1)
        return totals


def _chunks_of(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Chunk records, at least one to a leaf, and where each leaf's start."""
    n_chunks, ends = np.maximum(-(-counts // CHUNK_ROWS), 1), np.cumsum(counts)
    starts = np.concatenate([[0], np.cumsum(n_chunks)])
    chunks = np.empty(starts[-1], Chunk.dtype)
    chunks["leaf"] = leaves = np.repeat(np.arange(len(counts)), n_chunks)
    chunks["start"] = (ends - counts)[leaves] + (np.arange(len(chunks)) - starts[leaves]) * CHUNK_ROWS
    chunks["stop"] = np.minimum(chunks["start"] + CHUNK_ROWS, ends[leaves])
    return chunks, starts


def flat_leaves(tree: Tree) -> LinearLeaves:
    """Return each leaf's value as its constant, with a zero coefficient for each numeric feature on its branch."""
    splits = tree.splits[["feature", "decision_type", "left", "right"]].tolist()
    above: dict[int, frozenset[int]] = {0 if splits else ~0: frozenset()}
    for number, (feature, decision_type, left, right) in enumerate(splits):  # Parents come first.
        above[left] = above[right] = above[number] if decision_type & CATEGORICAL else above[number] | {feature}
    branches = [sorted(above[~leaf]) for leaf in range(tree.n_leaves)]
    starts = np.cumsum([0, *map(len, branches)], dtype=np.int32)
    features = np.array([feature for branch in branches for feature in branch], np.int32)
    return LinearLeaves(tree.leaves["value"].copy(), starts, features, np.zeros(len(features)))


def without_zeros(leaves: LinearLeaves) -> LinearLeaves:
    kept = np.abs(leaves.coefficients) > ZERO_BAND
    starts = np.concatenate([[0], np.cumsum(kept)])[leaves.starts].astype(np.int32)
    return LinearLeaves(leaves.constants, starts, leaves.features[kept], leaves.coefficients[kept])
