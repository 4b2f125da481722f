"""Grow trees on sparse rows, one split at a time.

A step moves the rows that leave zero's side of a split, sums the smaller child's entries and searches both children.
All state lies on the back end, so a device can queue a whole tree: spare steps do nothing.
"""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from emberboost.base.memory import require_room
from emberboost.binning.sparse.bundles import first_cells
from emberboost.binning.sparse.nonzeros import cut_evenly
from emberboost.binning.sparse.rows import SparseRows
from emberboost.runtime.backend import Backend, Buffer
from emberboost.runtime.chunks import chunks_for
from emberboost.runtime.cpu import CpuBackend
from emberboost.runtime.gpu.backend import SOLITARY_COST, GpuBackend
from emberboost.tree import sparse_growth
from emberboost.tree.cpu import CpuGrower
from emberboost.tree.evaluate import sparse as sparse_search
from emberboost.tree.fixed_point import CENSUS_SIZE
from emberboost.tree.gpu import GpuGrower
from emberboost.tree.grower import Grower, GrowthTask
from emberboost.tree.histogram import sparse as sparse_sums
from emberboost.tree.histogram.sparse import CELL_WORDS, N_CODES, N_COUNTERS, N_LISTED, ROOT_SUMS
from emberboost.tree.histogram.sparse_cpu import HostSums
from emberboost.tree.state import NO_SLOT, Candidate, Child
from emberboost.tree.stepping import MAX_QUEUED_STEPS, SteppingGrower
from emberboost.tree.stepwise.grower import DEVICE_CENSUS_COPIES
from emberboost.tree.stepwise.step_rows import count_exponents

MIN_POOL_BYTES = 128 << 20
POOL_BYTES_PER_ENTRY = 6
DEVICE_POOL_FACTOR = 4
MAX_SLOTS = 64  # The leaves that go without are then so small that summing them again costs little.
HOST_LANE_CELLS = 4096
LANES_PER_GROUP = 32  # They share one atomic operation on the best gain.
TEAM_SIZE = 16
MAX_TEAMS = 1 << 14
DEVICE_BUNDLE_COPIES = 512  # Of all bundles together.
MAX_COPIES = 32  # Of one.
ROWS_PER_HOST_COPY = 4096


def create_grower(backend: Backend, task: GrowthTask) -> Grower:
    """Return the back end's own grower, unless the rows of any shard are sparse: all must grow alike."""
    if any(task.collective.gather(isinstance(task.rows, SparseRows))):
        return SparseGrower(backend, task)
    return CpuGrower(backend, task) if isinstance(backend, CpuBackend) else GpuGrower(cast(GpuBackend, backend), task)


class SparseGrower(SteppingGrower):
    def __init__(self, backend: Backend, task: GrowthTask) -> None:
        rows = self._rows = SparseRows.of(task.rows)
        super().__init__(backend, replace(task, rows=rows), node_capacity=2 * int(task.rules["max_leaves"][0]) - 1)
        self._backend = backend
        self._host = backend if isinstance(backend, CpuBackend) else None
        firsts = first_cells(rows.bins)
        self._n_cells = int(firsts[-1])
        # A cell's words are adjacent: to the formulas that read histograms, its planes lie one word apart.
        self.features["first_cell"], self.features["cell_stride"] = (
            CELL_WORDS * firsts[:-1].astype(np.int64),
            CELL_WORDS,
        )
        self.rules["n_cells"], self.rules["n_slots"] = 1, self._count_slots()
        self._limits_nodes = bool(self.rules["node_fraction"][0] < 1 or self.size("n_group_words"))
        self._by_rows = rows.by_rows(backend)
        self._share_out(firsts)
        self._allocate()
        backend.clear(self.node_of_row)  # Rows are routed from the root again when scores are updated.
        self._is_steered = not backend.runs_ahead or task.collective.n_workers > 1
        self._starts_early = not self._is_steered and self.size("max_leaves") <= MAX_QUEUED_STEPS
        self._replays = {}

    @property
    def slot_words(self) -> int:
        return CELL_WORDS * self._n_cells

    def _count_slots(self) -> int:
        """The same on every shard, as they must build the same children."""
        backend, budget = self._backend, max(MIN_POOL_BYTES, POOL_BYTES_PER_ENTRY * self._rows.entries.rows.size)
        if isinstance(backend, GpuBackend):
            budget = min(DEVICE_POOL_FACTOR * budget, backend.limits.memory_bytes // 8, backend.limits.max_allocation)
        budget = min(self.task.collective.gather(self.task.pool_bytes or budget))
        return max(min(budget // (8 * self.slot_words), self.size("max_leaves"), MAX_SLOTS), 2)

    def _share_out(self, firsts: np.ndarray) -> None:
        """Cut the features into lanes, and choose how many copies the sums of bundles have."""
        if self._host:
            lane_starts = np.unique(cut_evenly(self.features["n_bins"], self._n_cells // HOST_LANE_CELLS + 1))
            self._n_copies = min(self._host.n_threads, self._rows.n_rows // ROWS_PER_HOST_COPY + 1)
        else:
            lane_starts = np.arange(len(self.features) + 1, dtype=np.int32)
            self._n_copies = min(max(DEVICE_BUNDLE_COPIES // max(self._by_rows.n_bundles, 1), 1), MAX_COPIES)
        features, self._n_lanes = self.features, len(lane_starts) - 1
        is_plain = (features["categorical_index"] < 0) & (features["missing_bin"] < 0) & (features["gain_factor"] == 1)
        is_plain &= bool(self.size("is_plain") and not self.size("extra_trees"))
        # Compact, because the search reads them for every feature of every node.
        self._lanes = tuple(map(self._backend.upload, (lane_starts, firsts, is_plain.view(np.uint8))))

    def _allocate(self) -> None:
        backend, empty, zeros = self._backend, self._backend.empty, self._backend.zeros
        n_rows, n_features, n_nodes = self._rows.n_rows, len(self.features), self.trees.capacity
        if self._host:
            require_room(
                8 * self.size("n_slots") * self.slot_words + n_nodes * n_features,
                f"Growing {self.size('max_leaves'):,} leaves on {n_features:,} columns with {self._n_cells:,} bins",
                "Lower num_leaves, max_bin or histogram_pool_size.",
            )
        self._row_lanes = chunks_for(backend, n_rows)
        self._n_censuses = DEVICE_CENSUS_COPIES if self._row_lanes.interleaved else self._row_lanes.n_lanes
        self._tables = (backend.upload(self.rules), backend.upload(self.features))
        self._groups = backend.upload(self.task.groups)
        self._round = zeros(1, np.int64)
        self._census = empty(self._n_censuses * CENSUS_SIZE, np.int64)
        self._counters = zeros(N_COUNTERS, np.int64)
        self._children = zeros(2, Child.dtype)
        self._heap = empty(self.size("max_leaves"), np.int32)
        self._holders = empty(self.size("n_slots"), np.int32)  # The node whose histogram each slot has.
        self._label_of_node = zeros(n_nodes, np.int32)
        self._labels = empty(n_rows, np.int32)
        self._pairs = empty(2 * n_rows, np.int32)
        self._lists = empty(2 * n_rows, np.int32)
        self._pool = zeros(self.size("n_slots") * self.slot_words, np.int64)
        self._copies = zeros(2 * self._n_copies * self._by_rows.n_bundles * N_CODES * CELL_WORDS, np.int64)
        self._tree_features = empty(n_features, np.uint8)
        backend.write(self._tree_features, np.ones(n_features, np.uint8))
        self._node_features = empty(2 * n_features, np.uint8)
        self._splittable = empty(n_nodes * n_features, np.uint8)
        self._orders = empty(4 * self.size("n_categorical") * self.size("max_categories"), np.int32)
        self._keys = empty(2 * self._n_cells * (self.size("n_categorical") > 0), np.float64)
        self._lane_bests = tuple(zeros(2 * self._n_lanes, kind) for kind in (np.float64, np.int32, Candidate.dtype))
        self._host_sums = HostSums(self._host, self._rows, self._pairs) if self._host else None

    # Steering

    def start(self, round_number: int) -> None:
        self._backend.write(self._round, np.array([round_number], np.int64))
        if self._starts_early:
            self._grow()

    def finish(self) -> np.ndarray:
        if not self._starts_early:
            self._grow()
        return self._backend.download(self.growths)

    def _grow(self) -> None:
        for tree in range(self.task.n_trees):
            self._grow_tree(tree, self.size("max_leaves") - 2)  # The last split needs no search.

    # Launches

    def _state(self, tree: int) -> tuple[object, ...]:
        return (*self._tables, tree, self.growths, self.trees.nodes, self._children)

    def _open(self, tree: int) -> None:
        launch, task, lanes, n_rows = self._backend.map, self.task, self._row_lanes, self._rows.n_rows
        head, cost = (self._tables[0], tree, self.growths, self.trees.nodes), 2 * n_rows // lanes.n_lanes
        census = (self._census, self._n_censuses)
        self._backend.clear(self._census)
        launch(count_exponents, lanes.n_lanes, *lanes, task.gradients, tree, n_rows, *census, cost=cost)
        self._add_up_shards(self._census, 0, self._census.size, n_copies=self._n_censuses)
        ends = (self._holders, self._counters)
        launch(sparse_growth.begin_sparse_tree, 1, *head, self._children, self._round, *census, *ends)
        sources = (tree, self.growths, n_rows, task.gradients, task.in_bag, self.size("has_bag"))
        launch(
            sparse_sums.pair_rows, lanes.n_lanes, *lanes, *sources, self._pairs, self._labels, self._counters, cost=cost
        )
        self._add_up_shards(self._counters, ROOT_SUMS, CELL_WORDS)
        launch(sparse_growth.open_sparse_root, 1, *head, self._counters)
        self._step(tree, is_root=True)

    def _step(self, tree: int, is_root: bool = False) -> None:
        """Search the present children, and expand the next node."""
        launch, state, zero_bins = self._backend.map, self._state(tree), self._rows.columns[3]
        if self._limits_nodes or (is_root and self.size("limits_features")):
            head = (self._tables[0], tree, self.growths, self.trees.nodes, self._groups)
            flags, cost = (self._tree_features, self._node_features), max(len(self.features), SOLITARY_COST)
            launch(sparse_growth.allow_features, 2, *head, *flags, cost=cost)
        slots = (self._pool, self.slot_words)
        if is_root and self._host_sums:
            self._host_sums.sum_root(self._tree_features, self._pool)
        else:
            self._sum_children(tree)
        if self.task.collective.n_workers > 1:
            self._add_up_histograms(tree)
        search = (*state, *slots, zero_bins, self._orders, self._keys, *self._lane_bests)
        allowed = (self._tree_features, self._splittable, self._node_features, self._limits_nodes)
        cost = 2 * self._n_cells // self._n_lanes if self._host else 1
        launch(sparse_search.search_lane, self._n_lanes, *search, *self._lanes, *allowed, cost=cost)
        n_groups = self._n_lanes // LANES_PER_GROUP + 1
        launch(sparse_search.find_best_gain, 2 * n_groups, n_groups, self._n_lanes, self._lane_bests[0], self._counters)
        launch(sparse_search.nominate, 2 * self._n_lanes, *search, self._n_lanes, self._counters)
        found = (self._n_lanes, *self._lane_bests[1:], self._orders)
        plan = (self._heap, self._label_of_node, self._holders, self._counters)
        launch(sparse_growth.expand_next, 1, *state, self.trees.bitsets, zero_bins, *found, *plan)

    def _sum_children(self, tree: int) -> None:
        launch, rows, by_rows, slots = self._backend.map, self._rows, self._by_rows, (self._pool, self.slot_words)
        labels = (self.trees.bitsets, self._label_of_node, self._labels, self._counters, self._lists)
        blocks = (rows.block_rows, rows.n_rows, *rows.columns)
        launch(
            sparse_sums.list_children, rows.n_blocks, *blocks, *self._state(tree), *labels, cost=rows.block_rows // 2
        )
        head, copies = (tree, self.growths, self._children), (self._copies, self._n_copies)
        if self._host_sums:
            for side, start in self._built_children(tree):
                own = self._lists[side * rows.n_rows :][: self._counters[N_LISTED + side]]
                self._host_sums.sum_rows(own, self._pool[start:], self._copies.reshape(2, -1)[side], self._n_copies)
        else:
            teams = (TEAM_SIZE, min(rows.n_rows // 4 + 1, MAX_TEAMS))
            listed = (self._counters, rows.n_rows, self._lists, self._pairs, *by_rows[:4])
            launch(sparse_sums.clear_children, self.slot_words, *head, *slots)
            launch(sparse_sums.sum_children, teams[0] * teams[1], *teams, *head, *listed, *copies, *slots)
        if n_words := by_rows.n_bundles * N_CODES * CELL_WORDS:
            bundles = (by_rows.n_bundles, by_rows.cell_of_code)
            launch(sparse_sums.unbundle, n_words, *head, *bundles, *copies, *slots, cost=self._n_copies)

    # What the host must see

    def _built_children(self, tree: int) -> list[tuple[int, int]]:
        """Return the side of each child that is built from its rows, and where its histogram starts in the pool."""
        n_children = self._backend.download(self.growths, tree, tree + 1)["n_children"][0]
        children = self._backend.download(self._children)[["slot", "sibling_slot"]][:n_children].tolist()
        return [
            (side, slot * self.slot_words)
            for side, (slot, sibling_slot) in enumerate(children)
            if slot != NO_SLOT and sibling_slot == NO_SLOT
        ]

    def _add_up_shards(self, sums: Buffer, start: int, size: int, n_copies: int = 1) -> None:
        """Leave the total over copies and shards in the first copy."""
        if self.task.collective.n_workers > 1:
            copies = self._backend.download(sums, start, start + size).reshape(n_copies, -1)
            copies[0], copies[1:] = self.task.collective.sum(copies.sum(axis=0)), 0
            self._backend.write(sums, copies, start)

    def _add_up_histograms(self, tree: int) -> None:
        """Only the cells of the features that the parent could be split on are sent."""
        download, n_features = self._backend.download, len(self.features)
        is_sent: np.ndarray | slice = slice(None)
        if first_child := int(download(self.growths, tree, tree + 1)["first_child"][0]):
            index = tree * self.trees.capacity + first_child
            start = int(download(self.trees.nodes, index, index + 1)["parent"][0]) * n_features
            is_searched = download(self._splittable, start, start + n_features) != 0
            is_sent = np.repeat(is_searched, CELL_WORDS * self.features["n_bins"].astype(np.int64))
        for _, start in self._built_children(tree):
            histogram = download(self._pool, start, start + self.slot_words)
            histogram[is_sent] = self.task.collective.sum(histogram[is_sent].copy())
            self._backend.write(self._pool, histogram, start)
