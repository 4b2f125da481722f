"""The launches that evaluate a step's nodes on a GPU.

Groups of threads share the usual searches (`gpu.cl`, `categories.cl`). One thread takes a whole feature to combine the
outputs of vector leaves, and under the advanced monotone method.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from emberboost.formulas.language import Array, Record, Struct, device_function, f64, i32, i64, kernel
from emberboost.runtime.gpu.backend import GROUP_THREADS, GpuBackend
from emberboost.tree.buffers import GrowthTask
from emberboost.tree.evaluate.tasks import finish_node, has_work, prepare_node, scratch_per_bin, search_numeric
from emberboost.tree.evaluate.vector_leaves import Scratch, choose_shared, sum_outputs
from emberboost.tree.histogram.gpu import Layout
from emberboost.tree.state import ADVANCED, Batch, Sizes, Tree, count_tasks, first_output, tree_of

OCTET = 8  # Lanes that neighbouring threads search.
SEARCH_GROUPS_PER_UNIT = 2
# A thread searches from 2^2 to 2^5 bins, or whole features where its share of the bins nears 2^8 anyway.
LEAST_BITS, MOST_BITS, WHOLE_BITS = 2, 5, 8
MAX_THREADS = 1 << 18  # Of a launch with a thread for each feature.
MAX_PLANNED_CANDIDATES = 16384  # In one step; more are read by a launch of their own.
CATEGORY_BYTES = 256 << 20


class LaneRun(Record):
    """Octets of lanes with at most 2^bin_bits bins."""

    first_lane: i32
    n_lanes: i32
    bin_bits: i32


class Lanes(Struct):
    """The features to search: those in the layout's places, then the ones with more than 256 bins."""

    features: Array[i32]  # [tree, lane], or one row for all; -1 for none.
    stride: i64
    runs: Array[LaneRun]
    n_runs: i64
    bins_per_thread: f64  # If each tree has one task, and the device is full.
    least_bits: i64
    most_bits: i64
    whole_bits: i64


class Floats(Struct):
    """Scratch memory, laid out as the cells are: [place, task, cell, per_bin]."""

    values: Array[f64]
    per_bin: i64


def count_turns(batch: Batch, n_threads: int) -> int:
    """For a launch in which a thread takes one thing in every n-th task."""
    return min(max(MAX_THREADS // max(n_threads, 1), 1), batch.sizes.max_tasks)


def for_each_feature(work: Callable[[Tree, i64, i64, Scratch], None]) -> Callable[..., None]:
    def run(i: i64, batch: Batch, features: Array[i32], n_features: i64, n_turns: i64, floats: Floats) -> None:
        tree, f = tree_of(batch, i // (n_features * n_turns)), i64(features[i % n_features])
        for task in range(i // n_features % n_turns, count_tasks(tree), n_turns):
            if has_work(tree, task, f):
                work(tree, task, f, scratch_of(tree, task, f, floats))

    run.__name__ = work.__name__
    return kernel(run)


@device_function
def scratch_of(tree: Tree, task: i64, f: i64, floats: Floats) -> Scratch:
    sizes, feature = tree.batch.sizes, tree.features[f]
    values = floats.values[(task * sizes.n_cells + feature.first_cell) * floats.per_bin :]
    return Scratch(values, feature.cell_stride * floats.per_bin, sizes.max_tasks * sizes.n_cells * floats.per_bin)


@device_function
def gains_at(tree: Tree, task: i64, f: i64, b: i64, floats: Floats) -> Array[f64]:
    scratch = scratch_of(tree, task, f, floats)
    return scratch.values[tree.place * scratch.place_step + b * scratch.step :]


@device_function
def search_with_limits(tree: Tree, task: i64, f: i64, scratch: Scratch) -> None:
    if tree.features[f].categorical_index < 0:
        search_numeric(tree, task, f, scratch)


@device_function
def choose_shared_split(tree: Tree, task: i64, f: i64, scratch: Scratch) -> None:
    if tree.place == first_output(tree):
        choose_shared(tree, task, f, scratch)


_ADVANCED_PASSES = (for_each_feature(search_with_limits),)
_SHARED_PASSES = (for_each_feature(sum_outputs), for_each_feature(choose_shared_split))


@kernel
def visit_task(i: i64, batch: Batch, finishes: bool) -> None:
    tree, task = tree_of(batch, i // batch.sizes.max_tasks), i % batch.sizes.max_tasks
    if task < count_tasks(tree) and finishes:
        finish_node(tree, task)
    elif task < count_tasks(tree):
        prepare_node(tree, task)


def _upload_lanes(backend: GpuBackend, features: np.ndarray, layout: Layout, n_rows: int, n_trees: int) -> Lanes:
    wide = np.flatnonzero((features["n_planes"] > 1) & (features["categorical_index"] < 0))
    parts = (layout.order[: len(layout.place_bins)], wide)
    lanes = np.concatenate([np.append(part, np.full(-len(part) % OCTET, -1)) for part in parts]).astype(np.int32)
    bits = np.frexp(np.where(lanes < 0, 1, features["n_bins"][lanes] - 1).reshape(-1, OCTET).max(axis=1))[1]
    starts = np.flatnonzero(np.diff(bits, prepend=0))
    runs = np.column_stack([OCTET * starts, OCTET * np.diff(starts, append=len(bits)), bits[starts]]).astype(np.int32)
    n_threads = backend.limits.n_units * SEARCH_GROUPS_PER_UNIT * GROUP_THREADS
    return Lanes(
        backend.upload(np.tile(lanes, n_rows)),
        len(lanes) * (n_rows > 1),
        backend.upload(runs.view(LaneRun.dtype).ravel()),
        len(runs),
        max(n_trees * OCTET * float(np.sum(2.0**bits)), 1) / n_threads,
        LEAST_BITS,
        MOST_BITS,
        WHOLE_BITS,
    )


class Evaluator:
    def __init__(
        self, backend: GpuBackend, task: GrowthTask, sizes: Sizes, batch_size: int, layout: Layout, n_groups: int
    ) -> None:
        features, constraints, upload = task.rows.bins.features, task.constraints, backend.upload
        self._backend, self._n_groups, is_shared = backend, n_groups, constraints.n_outputs > 1
        per_bin, is_advanced = scratch_per_bin(constraints), constraints.monotone_method == ADVANCED
        scratch = backend.empty(batch_size * sizes.max_tasks * sizes.n_cells * per_bin, np.float64)
        self._floats = Floats(scratch, per_bin)
        is_sampled = len(layout.place_bins) < len(layout.order)
        self.lanes = _upload_lanes(backend, features, layout, batch_size if is_sampled else 1, batch_size)
        is_plain = task.params["is_unconstrained"].all() and not (
            task.most("extra_trees") or task.params["l1"].any() or is_shared
        )
        self._search = "search_plainly" if is_plain else "search_thresholds"
        self._passes = _SHARED_PASSES if is_shared else _ADVANCED_PASSES if is_advanced else ()
        if self._passes:
            self._by_cell = upload(np.argsort(-features["n_bins"], kind="stable").astype(np.int32))
        max_bins = task.rows.bins.max_categorical_bins
        n_fitting = max(CATEGORY_BYTES // max(16 * max_bins * batch_size, 1), 1)
        self._n_category_groups = min(n_groups, sizes.max_tasks * sizes.n_categorical, n_fitting)
        if size := batch_size * self._n_category_groups * max_bins:
            categorical = upload(np.flatnonzero(features["categorical_index"] >= 0).astype(np.int32))
            keys, shortlists = backend.empty(size, np.float64), backend.empty(2 * size, np.int32)
            self._categories = (categorical, keys, shortlists, max_bins)
        self._prepares = bool(task.most("limits_nodes") or constraints.costs.size or is_advanced)
        self._finishes = is_shared or constraints.forced_splits.size > 0

    def leaves_adopting_to_plan(self, sizes: Sizes, is_root: bool) -> bool:
        n_candidates = min(1 if is_root else sizes.max_tasks, sizes.max_leaves) * sizes.n_features
        return n_candidates <= MAX_PLANNED_CANDIDATES and not self._finishes

    def evaluate(self, launch: Callable[..., Any], batch: Batch, n_trees: int, is_root: bool) -> None:
        backend, sizes = self._backend, batch.sizes
        if self._prepares:
            backend.map(visit_task, n_trees * sizes.max_tasks, batch, False)
        n_groups = self._n_groups if n_trees > 1 else backend.limits.n_units * SEARCH_GROUPS_PER_UNIT
        searches = [partial(launch, self._search, n_groups, batch, self.lanes, self._floats)]
        if self._n_category_groups:
            searches.append(partial(launch, "search_categories", self._n_category_groups, batch, *self._categories))
        backend.side_by_side(searches) if len(searches) > 1 else searches[0]()
        for run in self._passes:
            n_turns = count_turns(batch, n_trees * sizes.n_features)
            arguments = (batch, self._by_cell, sizes.n_features, n_turns, self._floats)
            backend.map(run, n_trees * n_turns * sizes.n_features, *arguments)
        if not self.leaves_adopting_to_plan(sizes, is_root):
            launch("adopt_splits", 1 if is_root else min(self._n_groups, sizes.max_tasks), batch)
        if self._finishes:
            backend.map(visit_task, n_trees * sizes.max_tasks, batch, True)
