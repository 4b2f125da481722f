"""The launches that evaluate a step's nodes on a GPU.

Groups of threads share the usual searches (`gpu.cl`, `categories.cl`). One thread takes a whole feature under vector
leaves and the advanced monotone method, and where there are very many features of few bins.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, get_type_hints

import numpy as np

from emberboost.formulas.language import Array, Struct, device_function, f64, i32, i64, kernel
from emberboost.runtime import Buffer
from emberboost.runtime.gpu.backend import GpuBackend
from emberboost.tree.buffers import GrowthTask
from emberboost.tree.cells import bin_sums, planar_cells, store_planar
from emberboost.tree.evaluate.split_search import record_gain
from emberboost.tree.evaluate.tasks import finish_node, has_work, prepare_node, scratch_per_bin, search_numeric
from emberboost.tree.evaluate.vector_leaves import Scratch, choose_shared, sum_outputs
from emberboost.tree.state import ADVANCED, NO_SLOT, Batch, Sizes, Tree, count_tasks, first_output, minus, tree_of

PLAIN_WIDTH = 8  # Byte-sized features to a group of the plain search.
NARROW_WIDTH = 4  # And of the general one.
FEW_BINS, MANY_FEATURES = 16, 1024
MAX_THREADS = 1 << 18  # Of a launch with a thread for each feature.
MAX_PLANNED_CANDIDATES = 8192  # In one step; more are read by a launch of their own.
CATEGORY_BYTES = 256 << 20


class Floats(Struct):
    """Scratch memory, laid out as the cells are: [place, task, cell, per_bin]."""

    values: Array[f64]
    per_bin: i64


def for_each_feature(work: Callable[..., None]) -> Callable[..., None]:
    """Make a kernel of `work(tree, task, f, argument)`. A thread takes one feature in every n-th task."""

    def run(i: i64, batch: Batch, features: Array[i32], n_features: i64, n_turns: i64, argument: Any) -> None:
        tree = tree_of(batch, i // (n_features * n_turns))
        for task in range(i // n_features % n_turns, count_tasks(tree), n_turns):
            work(tree, task, features[i % n_features], argument)

    run.__name__, run.__annotations__["argument"] = work.__name__, list(get_type_hints(work).values())[3]
    return kernel(run)


def map_features(
    backend: GpuBackend, run: Callable[..., None], batch: Batch, n_trees: int, features: Buffer, argument: Any
) -> None:
    n_turns = min(max(MAX_THREADS // max(n_trees * features.size, 1), 1), batch.sizes.max_tasks)
    backend.map(run, n_trees * n_turns * features.size, batch, features, features.size, n_turns, argument)


@device_function
def scratch_of(tree: Tree, task: i64, f: i64, floats: Floats) -> Scratch:
    sizes, feature = tree.batch.sizes, tree.features[f]
    values = floats.values[(task * sizes.n_cells + feature.first_cell) * floats.per_bin :]
    return Scratch(values, feature.cell_stride * floats.per_bin, sizes.max_tasks * sizes.n_cells * floats.per_bin)


@for_each_feature
@device_function
def search_feature(tree: Tree, task: i64, f: i64, floats: Floats) -> None:
    if not has_work(tree, task, f):
        record_gain(tree, task, f, False, 0.0)
        return
    feature, own = tree.features[f], tree.tasks[task]
    cells = planar_cells(tree, own.slot, feature.first_cell, feature.cell_stride)
    for b in range(feature.n_bins if own.sibling_slot != NO_SLOT else 0):
        sibling = planar_cells(tree, own.sibling_slot, feature.first_cell, feature.cell_stride)
        store_planar(cells, b, minus(bin_sums(cells, b), bin_sums(sibling, b)))
    search_numeric(tree, task, f, scratch_of(tree, task, f, floats))


@for_each_feature
@device_function
def sum_feature_outputs(tree: Tree, task: i64, f: i64, floats: Floats) -> None:
    if has_work(tree, task, f):
        sum_outputs(tree, task, f, scratch_of(tree, task, f, floats))


@for_each_feature
@device_function
def choose_shared_split(tree: Tree, task: i64, f: i64, floats: Floats) -> None:
    if tree.place == first_output(tree) and has_work(tree, task, f):
        choose_shared(tree, task, f, scratch_of(tree, task, f, floats))


@kernel
def visit_task(i: i64, batch: Batch, finishes: bool) -> None:
    tree, task = tree_of(batch, i // batch.sizes.max_tasks), i % batch.sizes.max_tasks
    if task < count_tasks(tree) and finishes:
        finish_node(tree, task)
    elif task < count_tasks(tree):
        prepare_node(tree, task)


class Evaluator:
    def __init__(
        self, backend: GpuBackend, task: GrowthTask, sizes: Sizes, batch_size: int, lanes: np.ndarray, n_groups: int
    ) -> None:
        """`lanes` are the features of the tiles' lanes: [tree, lane], or one row for all."""
        features, constraints, upload = task.rows.bins.features, task.constraints, backend.upload
        self._backend, self._n_groups, self._is_shared = backend, n_groups, constraints.n_outputs > 1
        per_bin, is_numeric = scratch_per_bin(constraints), features["categorical_index"] < 0
        self._floats = Floats(
            backend.empty(batch_size * sizes.max_tasks * sizes.n_cells * per_bin, np.float64), per_bin
        )
        has_few_bins = is_numeric & (features["n_bins"] <= FEW_BINS)
        has_own_thread = is_numeric if per_bin else has_few_bins & (has_few_bins.sum() >= MANY_FEATURES)
        by_cell = np.argsort(-features["n_bins"], kind="stable").astype(np.int32)
        self.all_features, self._threaded = upload(by_cell), upload(by_cell[has_own_thread[by_cell]])
        self._is_grouped = is_numeric & ~has_own_thread
        is_plain = task.params["is_unconstrained"].all() and not task.most("extra_trees")
        search, width = ("search_plainly", PLAIN_WIDTH) if is_plain else ("search_thresholds", NARROW_WIDTH)
        n_lanes = min(int(np.count_nonzero(~has_own_thread & (features["n_planes"] == 1))), lanes.shape[1])
        n_lanes += -n_lanes % width
        self._lanes, self._n_lanes = backend.empty(len(lanes) * n_lanes, np.int32), n_lanes
        self.set_lanes(lanes)
        wide = np.flatnonzero(self._is_grouped & (features["n_planes"] > 1)).astype(np.int32)
        self._searches = [(search, self._lanes, n_lanes, n_lanes * (len(lanes) > 1), width)]
        self._searches.append(("search_thresholds", upload(wide), wide.size, 0, 1))
        max_bins = task.rows.bins.max_categorical_bins
        n_fitting = max(CATEGORY_BYTES // max(16 * max_bins * batch_size, 1), 1)
        self._n_category_groups = min(n_groups, sizes.max_tasks * sizes.n_categorical, n_fitting)
        size, categorical = (
            batch_size * self._n_category_groups * max_bins,
            np.flatnonzero(~is_numeric).astype(np.int32),
        )
        self._categories = (
            upload(categorical),
            backend.empty(size, np.float64),
            backend.empty(2 * size, np.int32),
            max_bins,
        )
        self._prepares = bool(
            task.most("limits_nodes") or constraints.costs.size or constraints.monotone_method == ADVANCED
        )
        self._finishes = self._is_shared or constraints.forced_splits.size > 0

    def set_lanes(self, lanes: np.ndarray) -> None:
        self._backend.write(
            self._lanes, np.where((lanes >= 0) & self._is_grouped[lanes], lanes, -1)[:, : self._n_lanes]
        )

    def leaves_adopting_to_plan(self, sizes: Sizes, is_root: bool) -> bool:
        n_candidates = min(1 if is_root else sizes.max_tasks, sizes.max_leaves) * sizes.n_features
        return n_candidates <= MAX_PLANNED_CANDIDATES and not self._finishes

    def evaluate(self, launch: Callable[..., None], batch: Batch, n_trees: int, is_root: bool) -> None:
        backend, n_tasks = self._backend, 1 if is_root else batch.sizes.max_tasks
        if self._prepares:
            backend.map(visit_task, n_trees * batch.sizes.max_tasks, batch, False)
        for name, lanes, n_lanes, stride, width in self._searches:
            if n_lanes and self._is_grouped.any():
                launch(name, min(self._n_groups, n_tasks * n_lanes // width), batch, lanes, n_lanes, stride, width)
        if self._threaded.size:
            map_features(backend, search_feature, batch, n_trees, self._threaded, self._floats)
        if self._n_category_groups:
            launch("search_categories", self._n_category_groups, batch, *self._categories)
        for shared in (sum_feature_outputs, choose_shared_split) if self._is_shared else ():
            map_features(backend, shared, batch, n_trees, self.all_features, self._floats)
        if not self.leaves_adopting_to_plan(batch.sizes, is_root):
            launch("adopt_splits", min(self._n_groups, -(-n_tasks // 2)), batch)
        if self._finishes:
            backend.map(visit_task, n_trees * batch.sizes.max_tasks, batch, True)
