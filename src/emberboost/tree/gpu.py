"""The stages on a GPU, where each set of launches expands many nodes, of many trees.

All state lies on the device and a spare step does nothing. So the host queues as many steps as recent trees took, as
a graph where the runtime has those, and only then asks whether the trees are done.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from emberboost.binning.sparse.bundles import row_cells
from emberboost.binning.sparse.rows import SparseRows
from emberboost.formulas.language import Array, i64, kernel, u32
from emberboost.runtime.gpu.backend import GROUP_THREADS, GpuBackend
from emberboost.tree.buffers import GrowthTask, arrays_of_one_tree, plan_sizes
from emberboost.tree.cells import PLANAR_WORDS
from emberboost.tree.evaluate.gpu import Evaluator, for_each_feature, map_features
from emberboost.tree.evaluate.tasks import scratch_per_bin
from emberboost.tree.gpu_program import (
    FLUSH_COST,
    MAX_EXPANSIONS,
    MIN_SHARE,
    growth_program,
    histogram_program,
    tile_bytes,
)
from emberboost.tree.grower import Grower, Stretches
from emberboost.tree.histogram.gpu import TEAM_SIZE, Layout, bundle_tiles, complete_feature, pack_tiles, sum_nonzeros
from emberboost.tree.state import Batch, Candidate, Sizes, first_output, tree_of

EXPANSIONS_PER_LEAF = 4  # Room for nodes that are expanded in vain. Sparse rows, of many features, get half.
DEFERRAL = 0.8  # Of the last tree's least gain: smaller gains are not expanded speculatively...
MIN_TILES_TO_DEFER = 8  # ...where rows are so wide that summing them in vain costs more than extra steps.
OWNED_PIECES_PER_GROUP = 16
GROUPS_PER_UNIT = 8
MAX_TEAMS = 1 << 14
MAX_BATCH = 64  # Trees to a launch, unless more share their splits.
STEP_BYTES = 256 << 20  # For one tree's candidates.
MIN_POOL_BYTES = 512 << 20
POOL_BYTES_PER_BIN_BYTE = 4  # By default the pool may take as much memory as the float32 table did.

_complete_features = for_each_feature(complete_feature)


class GpuGrower(Grower):
    backend: GpuBackend

    def __init__(self, backend: GpuBackend, task: GrowthTask) -> None:
        constraints, limits, is_sparse = task.constraints, backend.limits, isinstance(task.rows, SparseRows)
        widest = next((width for width in (32, 16) if tile_bytes(width) < limits.local_bytes), 8)
        # Workers add up histograms of one layout.
        widths, are_sparse = zip(*task.collective.gather((widest, is_sparse)), strict=True)
        self.takes_all = not (
            task.most("is_leaf_limited") or constraints.is_sequential or constraints.forced_splits.size
        )
        room = 1 if self.takes_all or constraints.is_sequential else EXPANSIONS_PER_LEAF >> any(are_sparse)
        super().__init__(backend, task, node_capacity=2 * room * (task.most("max_leaves") - 1) + 1)
        self._lay_out(min(widths), may_repack=not any(are_sparse))
        sizes, batch_size = self._plan_memory()
        pool_words, n_lists = batch_size * sizes.n_slots * sizes.n_cells * PLANAR_WORDS, batch_size // sizes.n_outputs
        lists, pool = backend.empty(n_lists * sizes.list_size, np.uint32), backend.empty(pool_words, np.int64)
        own = {"row_lists": lists, "pool": pool, "hessian_pool": backend.empty(0, np.int64), "is_packed": False}
        self._allocate(sizes, batch_size, self._features, **own)
        self._cursors = backend.zeros(batch_size * sizes.max_tasks, np.uint32)  # The rows listed so far for each child.
        self._n_groups = max(limits.n_units * GROUPS_PER_UNIT // batch_size, 1)  # For each tree.
        self._evaluator = Evaluator(backend, task, sizes, batch_size, self._lanes, self._n_groups)
        n_resident = min(1024 // limits.max_group, limits.local_bytes // tile_bytes(self._layout.width))
        self._n_builders = limits.n_units * max(n_resident, 1)
        self._carries = backend.zeros(self._n_builders * 2 * 256 * self._layout.width, np.int64)
        is_wide = is_sparse or self._tiles.size >= MIN_TILES_TO_DEFER
        self._deferral = DEFERRAL if is_wide and not task.most("is_depthwise") else 0.0
        self._n_steps = min(task.most("max_depth"), sizes.max_leaves.bit_length()) - 1  # A guess at the next tree's.
        # A tree that turns out wide is grown again, unless growing it has paid for features.
        self._allows_wide = constraints.costs.size > 0
        self._is_replayable = len(self._batches) == 1 and not self._is_distributed
        self._graphs: list[Callable[[], None]] = []
        self._is_queued = False

    def _lay_out(self, width: int, may_repack: bool) -> None:
        """Trees that sample few features get tiles of their own in each round, so that they read only those."""
        task, backend, rows = self.task, self.backend, self.task.rows
        layout = Layout(rows.bins.features, width, task.n_features)
        sampled = Layout(rows.bins.features, width, task.most("n_tree_features"))
        self._repacks = may_repack and not task.constraints.forced_splits.size and task.n_trees <= MAX_BATCH
        self._repacks &= 0 < max(3 * sampled.n_tiles, 2 * task.n_trees * sampled.n_tiles) <= 2 * layout.n_tiles
        self._layout = layout = sampled if self._repacks else layout
        features = task.features.reshape(-1, task.n_features)
        self._features = np.resize(features, (task.n_trees if self._repacks else len(features), task.n_features))
        if self._repacks:
            self._lanes = np.full((task.n_trees, layout.n_tiles * width), -1, np.int32)
        else:
            self._lanes = np.array([layout.place(own, self._sample[0]) for own in self._features][:1])
        self._row_cells, self._n_cells, tiles = None, layout.n_cells, layout.tiles
        if isinstance(rows, SparseRows):
            self._row_cells = row_cells(rows, rows.host, self._features[0], layout.n_cells, width)
            self._packed, self._n_cells, tiles = (
                self._row_cells.codes,
                self._row_cells.n_cells,
                bundle_tiles(self._row_cells),
            )
        elif self._repacks or width not in rows.row_layouts:
            self._lane_planes = backend.upload(self._planes_of(self._lanes))
            self._packed = backend.empty(self._lanes.size // 8 * rows.n_rows, np.uint64)
            if not self._repacks:
                pack_tiles(backend, rows, self._lane_planes, width, self._packed)
                rows.row_layouts[width] = self._packed
        else:
            self._packed = rows.row_layouts[width]
        self._tiles = backend.upload(tiles)

    def _planes_of(self, lanes: np.ndarray) -> np.ndarray:
        return np.where(lanes < 0, -1, self.task.rows.bins.features["first_plane"][lanes]).astype(np.int32)

    def _plan_memory(self) -> tuple[Sizes, int]:
        """Size the pool and the steps, and return the trees in a batch too."""
        task, limits, n_outputs = self.task, self.backend.limits, self.task.constraints.n_outputs
        n_cells, max_leaves = max(task.collective.gather(self._n_cells)), task.most("max_leaves")
        ceiling, scratch_bytes = (
            min(limits.memory_bytes // 8, limits.max_allocation),
            8 * scratch_per_bin(task.constraints) * n_cells,
        )
        order_bytes = 8 * task.rows.bins.n_categorical * task.most("max_categories")
        task_bytes = task.n_features * (8 + Candidate.dtype.itemsize) + order_bytes + n_outputs * scratch_bytes // 4
        self._max_expansions = max(min(MAX_EXPANSIONS, max_leaves - 1, STEP_BYTES // (2 * task_bytes)), 1)
        n_useful = self.trees.capacity // 2 + 1
        if self.takes_all:  # The last level needs no histograms.
            n_useful = min(n_useful, 1 << min(task.most("max_depth") - 1, 30))
        budget = min(n_outputs * max(MIN_POOL_BYTES, POOL_BYTES_PER_BIN_BYTE * task.rows.n_bytes), ceiling)
        most = 1 if task.constraints.is_sequential else self._max_expansions
        sizes = plan_sizes(task, n_cells, 8 * PLANAR_WORDS, budget, n_useful, most)
        self._max_expansions = min(most, sizes.max_tasks // 2)
        sizes = replace(sizes, list_size=task.rows.n_rows + 2 * self._max_expansions * FLUSH_COST)
        pool_bytes, arrays = 8 * PLANAR_WORDS * n_cells * sizes.n_slots, arrays_of_one_tree(sizes, self.trees.capacity)
        tree_bytes = sum(size * np.dtype(kind).itemsize for size, kind in arrays.values())
        tree_bytes += pool_bytes + 4 * sizes.list_size + sizes.max_tasks * scratch_bytes
        n_fitting = min(task.n_trees, MAX_BATCH, ceiling // tree_bytes, (task.pool_bytes or ceiling) // pool_bytes)
        if task.constraints.costs.size:  # Each tree pays before the next is grown.
            n_fitting = 1
        return sizes, min(task.collective.gather(max(n_fitting // n_outputs, 1) * n_outputs))

    # Steering

    def start(self, round_numbers: int | np.ndarray) -> None:
        super().start(round_numbers)
        if self._repacks:
            self._lanes = np.array(list(map(self._layout.place, self._features, self._sample)))
            self.backend.write(self._batches[0].features, self._features)
            self.backend.write(self._lane_planes, self._planes_of(self._lanes))
            self._evaluator.set_lanes(self._lanes)
            pack_tiles(self.backend, self.task.rows, self._lane_planes, self._layout.width, self._packed)
        self._is_queued = False
        if self._is_replayable and not self.task.constraints.costs.size:
            self._queue()

    def _queue(self) -> None:
        if not self._graphs:
            self._graphs = [self._capture(self._open), self._capture(self._step)]
        self._graphs[0]()
        for _ in range(self._n_steps):
            self._graphs[1]()
        self._is_queued = True

    def _capture(self, stages: Callable[[Batch], None]) -> Callable[[], None]:
        """Held strongly, the method would keep a dropped grower's memory in a cycle."""
        method, batch = weakref.WeakMethod(stages), self._batches[0]
        return self.backend.capture_graph(lambda: cast("Callable[[Batch], None]", method())(batch))

    def _grow(self, batch: Batch) -> np.ndarray:
        if self._is_replayable:
            if not self._is_queued:
                self._queue()
            states, self._is_queued = self._complete(batch), False
            self._n_steps = max(*states["n_steps"].tolist(), self._n_steps - 1)
        else:
            states = super()._grow(batch)
        if not self._allows_wide and any(states["is_wide"].tolist()):
            self._allows_wide, self._graphs = True, []
            return self._grow(batch)
        return states

    def _advance(self, batch: Batch) -> None:
        if not self._is_replayable:
            self._step(batch)
        for _ in range(max(2, self._n_steps // 4) if self._is_replayable else 0):
            self._graphs[1]()

    # The stages

    def _launch(self, name: str, groups: int, batch: Batch, *arguments: Any) -> None:
        launch = self.backend.kernel(growth_program(self.node_of_row.dtype), name)
        launch((groups, self._count_trees(batch)), GROUP_THREADS, batch, *arguments)

    @property
    def _max_owned_rows(self) -> int:
        """A histogram of so few rows is written by one group, so it needs no clearing."""
        if self._allows_wide or self._row_cells:
            return -1
        root_share = self.task.rows.n_rows * self._tiles.size * self.task.n_trees // self._n_builders
        return int(max(root_share // OWNED_PIECES_PER_GROUP, MIN_SHARE))

    def _count_exponents(self, batch: Batch) -> None:
        if self._repacks:
            self.backend.clear(batch.gains)  # The searches pass over the features that are not sampled.
        n_items = max(batch.columns.n_rows, PLANAR_WORDS * batch.sizes.n_cells)
        self._launch(
            "count_exponents", min(self._n_groups, 1 + n_items // (4 * GROUP_THREADS)), batch, self.node_of_row
        )

    def _start_root(self, batch: Batch) -> None:
        self._launch("begin_trees", 1, batch)

    def _partition(self, batch: Batch) -> None:
        arguments = (self._n_groups, batch, self.node_of_row, self._cursors, self._max_owned_rows)
        if self._is_distributed:
            self._launch("route_rows", *arguments, True)
            self.backend.map(place_own_rows, self._count_trees(batch), batch, self._cursors)
            self.backend.clear(self._cursors)
        self._launch("route_rows", *arguments, False)

    def _build_histograms(self, batch: Batch) -> None:
        backend, width, n_trees = self.backend, self._layout.width, self._count_trees(batch)
        build = backend.kernel(histogram_program(width, self._allows_wide), "build_histograms")
        tiles = (self._tiles, self._tiles.size, self._packed, self._layout.n_tiles * self._repacks)
        for limb in range(1 + self._allows_wide):
            arguments = (batch, n_trees, *tiles, self._carries, self._max_owned_rows, limb)
            build(self._n_builders, backend.limits.max_group, *arguments, local_bytes=tile_bytes(width))
        if self._row_cells:
            n_teams = min(batch.columns.n_rows // 4 + 1, MAX_TEAMS)
            backend.map(sum_nonzeros, n_trees * n_teams * TEAM_SIZE, batch, n_teams, self._row_cells)
            map_features(backend, _complete_features, batch, n_trees, self._evaluator.all_features, self._row_cells)

    def _histogram_stretches(self, batch: Batch, first_cells: np.ndarray) -> list[Stretches]:
        starts = PLANAR_WORDS * first_cells[:, None] + batch.sizes.n_cells * np.arange(PLANAR_WORDS)
        return [(batch.pool, starts.ravel().tolist(), self._layout.n_cells)]

    def _all_reduce(self, stretches: list[Stretches]) -> None:
        backend = self.backend
        copies = [
            (buffer, backend.upload(np.array(starts, np.int64)), size, backend.empty(len(starts) * size, np.int64))
            for buffer, starts, size in stretches
            if starts
        ]
        for copy in copies:
            backend.map(copy_word, copy[-1].size, *copy, False)
        if sums := [backend.download(copy[-1]) for copy in copies]:
            self.task.collective.all_reduce(sums)
        for copy, total in zip(copies, sums, strict=True):
            backend.write(copy[-1], total)
            backend.map(copy_word, total.size, *copy, True)

    def _evaluate(self, batch: Batch, is_root: bool) -> None:
        if is_root:
            self._launch("open_roots", 1, batch)
        self._evaluator.evaluate(self._launch, batch, self._count_trees(batch), is_root)

    def _plan(self, batch: Batch, is_root: bool) -> None:
        arguments = (self._evaluator.leaves_adopting_to_plan(batch.sizes, is_root), self._cursors, self._max_expansions)
        if self.takes_all:
            self._launch("plan_all", 1, batch, *arguments)
        else:
            self._launch("plan_in_order", 1, batch, *arguments, self._deferral)


@kernel
def place_own_rows(place: i64, batch: Batch, all_counts: Array[u32]) -> None:
    """The plan laid the lists out for the rows of all workers; lay them out for the counted rows of this one."""
    tree, end = tree_of(batch, place), 0
    counts = all_counts[first_output(tree) * batch.sizes.max_tasks :]
    for number in range(tree.state.n_children if tree.state.is_done == 0 else 0):
        task = tree.tasks[number]
        task.list_start, task.n_listed = end, counts[number]
        end += task.is_built * (task.n_listed + FLUSH_COST)
        task.list_end = end
    tree.state.n_listed = end


@kernel
def copy_word(i: i64, buffer: Array[i64], starts: Array[i64], size: i64, sent: Array[i64], is_back: bool) -> None:
    """Between some stretches of a buffer, and one that holds them end to end."""
    at = starts[i // size] + i % size
    if is_back:
        buffer[at] = sent[i]
    else:
        sent[i] = buffer[at]
