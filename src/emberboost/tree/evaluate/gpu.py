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
from emberboost.tree.constraints.feature_choice import sample_of
from emberboost.tree.evaluate.tasks import finish_node, has_work, prepare_node, scratch_per_bin, search_numeric
from emberboost.tree.evaluate.vector_leaves import Scratch, choose_shared, sum_outputs
from emberboost.tree.scale import is_over
from emberboost.tree.state import ADVANCED, Batch, Sizes, Tree, count_tasks, first_output, tree_of

OCTET = 8  # Lanes that neighbouring threads search.
MANY_BINS = 100_000  # In one node of each tree.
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
    if tree.features[f].categorical_index < 0 and sample_of(tree)[f] != 0:  # Others may have no cells.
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


def _upload_lanes(
    backend: GpuBackend, features: np.ndarray, placed: np.ndarray, n_trees: int, threads_per_tree: float
) -> Lanes:
    n_rows = n_trees if len(placed) < np.count_nonzero(features["n_planes"] == 1) else 1
    wide = np.flatnonzero((features["n_planes"] > 1) & (features["categorical_index"] < 0))
    parts = (placed, wide)
    lanes = np.concatenate([np.append(part, np.full(-len(part) % OCTET, -1)) for part in parts]).astype(np.int32)
    bits = np.frexp(np.where(lanes < 0, 1, features["n_bins"][lanes] - 1).reshape(-1, OCTET).max(axis=1))[1]
    starts = np.flatnonzero(np.diff(bits, prepend=0))
    runs = np.column_stack([OCTET * starts, OCTET * np.diff(starts, append=len(bits)), bits[starts]]).astype(np.int32)
    table, records = backend.upload(np.tile(lanes, n_rows)), backend.upload(runs.view(LaneRun.dtype).ravel())
    return Lanes(table, len(lanes) * (n_rows > 1), records, len(runs), OCTET * np.sum(2.0**bits) / threads_per_tree)


class Evaluator:
    def __init__(
        self, backend: GpuBackend, task: GrowthTask, sizes: Sizes, batch_size: int, placed: np.ndarray, n_groups: int
    ) -> None:
        """`placed` are the features in the places of the histograms' layout, until a sample takes those."""
        features, constraints, upload = task.rows.bins.features, task.constraints, backend.upload
        self._backend, self._n_groups, is_shared = backend, n_groups, constraints.n_outputs > 1
        per_bin, is_advanced = scratch_per_bin(constraints), constraints.monotone_method == ADVANCED
        scratch = backend.empty(batch_size * sizes.max_tasks * sizes.n_cells * per_bin, np.float64)
        self._floats = Floats(scratch, per_bin)
        has_options = any(task.params[name].any() for name in ("l1", "extra_trees", "is_shared", "has_split_rule"))
        is_plain = task.params["is_unconstrained"].all() and not has_options
        has_many = is_over(features["n_bins"][placed].sum() * batch_size, MANY_BINS)
        self._search = ("search_many_plainly" if has_many else "search_plainly") if is_plain else "search_thresholds"
        n_resident = backend.limits.n_units * (1 if self._search == "search_plainly" else 2)
        self._n_search_groups = n_groups if batch_size > 1 and has_many else max(n_resident // batch_size, 1)
        self.lanes = _upload_lanes(backend, features, placed, batch_size, n_resident * GROUP_THREADS / batch_size)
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
        """The plan of a tree of many leaves has other things to do."""
        n_tasks = 1 if is_root else min(sizes.max_tasks, sizes.max_leaves)
        n_candidates = n_tasks * max(sizes.n_features, sizes.max_leaves // 8)
        return not (is_over(n_candidates, MAX_PLANNED_CANDIDATES) or self._finishes)

    def evaluate(self, launch: Callable[..., Any], batch: Batch, n_trees: int, is_root: bool) -> None:
        backend, sizes = self._backend, batch.sizes
        if self._prepares:
            backend.map(visit_task, n_trees * sizes.max_tasks, batch, False)
        searches = [partial(launch, self._search, self._n_search_groups, batch, self.lanes, self._floats)]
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
