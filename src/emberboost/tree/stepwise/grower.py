"""Grow trees one split at a time, from mapped formulas alone.

A step makes one split, moves its rows, sums the smaller child's histogram and searches every leaf whose best split
may have changed. All state lies on the back end, so a device can queue a whole tree: spare steps do nothing.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.binning.sparse.rows import SparseRows
from emberboost.runtime.backend import Backend, Buffer
from emberboost.runtime.chunks import Chunks, chunks_for
from emberboost.tree.constraints.cegb import CostLedger
from emberboost.tree.constraints.monotone import relate_leaf, set_monotone_values
from emberboost.tree.constraints.monotone_search import LIMITS_PER_BIN, search_within_limits
from emberboost.tree.device_trees import DeviceTrees
from emberboost.tree.fixed_point import CENSUS_SIZE
from emberboost.tree.grower import GrowthTask
from emberboost.tree.state import Candidate, Child
from emberboost.tree.stepping import MAX_QUEUED_STEPS, SteppingGrower
from emberboost.tree.stepwise.options import StepwiseOptions
from emberboost.tree.stepwise.shared_splits import search_shared_categories, search_shared_thresholds, share_split
from emberboost.tree.stepwise.step_choice import make_split, start_tree
from emberboost.tree.stepwise.step_records import ADVANCED, BASIC, Span, Step
from emberboost.tree.stepwise.step_rows import count_exponents, move_rows, store_histograms, sum_rows
from emberboost.tree.stepwise.step_search import choose_feature, queue_leaf, search_categories, search_thresholds
from emberboost.tree.stepwise.step_sparse import fill_zero_bins, spread_split_feature, sum_entries

DEFAULT_POOL_BYTES = 8 << 30
MAX_RELATION_BYTES = 1 << 30
DEVICE_CENSUS_COPIES = 8
DEVICE_SEARCH_CELLS = 1 << 21  # Searched at once, over all leaves. Each has scratch memory.


class MonotoneTrees(DeviceTrees):
    """Trees whose leaves are bounded by each other rather than by fixed values."""

    def __init__(self, backend: Backend, task: GrowthTask, rules: Buffer, features: Buffer, max_leaves: int) -> None:
        super().__init__(backend, task.rows.bins, task.n_trees, 2 * max_leaves - 1)
        self.relations = backend.zeros(task.n_trees * max_leaves**2, np.uint8)
        self._tables = (rules, features)
        self._order = backend.empty(max_leaves, np.int32)

    def set_leaf_values(self, tree: int, leaf_values: Buffer) -> None:
        self.backend.map(
            set_monotone_values, 1, *self._tables, tree, self.nodes, self.relations, self._order, leaf_values
        )


class StepwiseGrower(SteppingGrower):
    """Growing changes the ledger, so with costs on features it does not begin before `finish`."""

    def __init__(self, backend: Backend, task: GrowthTask, options: StepwiseOptions, ledger: CostLedger) -> None:
        self._max_leaves = int(task.rules["max_leaves"][0])
        super().__init__(backend, task, node_capacity=2 * self._max_leaves - 1)
        self._backend = backend
        self._options = options
        n_bins = self.features["n_bins"]
        self.features["first_cell"], self.features["cell_stride"] = n_bins.cumsum() - n_bins, 1
        self._planes = task.rows.planes
        if isinstance(task.rows, SparseRows):
            self.features["first_plane"] = 0
            self._planes = backend.empty(int(self.features["n_planes"].max()) * task.rows.n_rows, np.uint8)
            self._by_rows, self._totals = task.rows.by_rows(backend), backend.empty(3 * task.n_trees, np.int64)
        self._n_outputs = task.n_trees if options.shares_splits else 1  # That grow together.
        self.rules["n_cells"] = self._n_outputs * n_bins.sum()
        self._min_gain = float(self.rules["min_gain"][0])
        if options.shares_splits:
            self.rules["min_gain"] = 0  # It applies to the sum over outputs.
        self._check_memory()
        self._tables = (backend.upload(self.rules), backend.upload(self.features))
        self._relations = backend.empty(0, np.uint8)
        if options.method != BASIC:
            self.trees = trees = MonotoneTrees(backend, task, *self._tables, self._max_leaves)
            self.growths, self._relations = trees.growths, trees.relations
        ledger = ledger if options.has_feature_costs else CostLedger()
        self._is_used, self._paid = ledger.open(backend, task.rows, options.has_lazy_costs)
        self._allocate()
        backend.clear(self.node_of_row)  # Rows are routed from the root again when scores are updated.
        self._first_step = Step.single(
            n_outputs=self._n_outputs,
            method=options.method,
            n_forced=options.forced_splits.size,
            has_costs=options.has_costs,
            has_lazy_costs=options.has_lazy_costs,
            split_cost=options.split_cost,
        )
        # Where it is free or cannot be helped, the host reads each step and launches only what that one needs.
        self._is_steered = not backend.runs_ahead or task.collective.n_workers > 1
        self._starts_early = not (self._is_steered or options.has_feature_costs or self._max_leaves > MAX_QUEUED_STEPS)
        self._replays = {}
        self._may_warn = options.forced_splits.size > 0

    @property
    def slot_words(self) -> int:
        return super().slot_words + len(self.features)

    def _check_memory(self) -> None:
        task, n_leaves = self.task, self._max_leaves
        n_bytes = 8 * self.slot_words * n_leaves
        if n_bytes > (allowed := task.pool_bytes or DEFAULT_POOL_BYTES):
            raise InputError(
                "Forced splits, cegb penalties, multi_output_tree and the intermediate and advanced monotone methods "
                f"keep a histogram for every leaf. {n_leaves} leaves take {n_bytes / 2**20:,.1f} MB, but "
                f"{allowed / 2**20:,.1f} MB are allowed. Set histogram_pool_size={-(-n_bytes // 2**20)}, or lower "
                "num_leaves or max_bin."
            )
        if self._options.method != BASIC and task.n_trees * n_leaves**2 > MAX_RELATION_BYTES:
            raise InputError(
                f"With {task.n_trees} tree(s) a round, the intermediate and advanced monotone methods allow "
                f"{int((MAX_RELATION_BYTES // task.n_trees) ** 0.5)} leaves, not {n_leaves}. Lower num_leaves, or set "
                "monotone_constraints_method='basic'."
            )

    def _allocate(self) -> None:
        backend, options, empty = self._backend, self._options, self._backend.empty
        n_rows, n_features, n_cells = self.task.rows.n_rows, len(self.features), self.size("n_cells")
        n_leaves, n_nodes, is_advanced = self._max_leaves, self.trees.capacity, options.method == ADVANCED
        lanes = chunks_for(backend, n_rows)
        self._n_copies = DEVICE_CENSUS_COPIES if lanes.interleaved else lanes.n_lanes
        self._n_parts = chunks_for(backend, n_rows, n_features * self._n_outputs).n_lanes if lanes.interleaved else 1
        self._n_at_once = max(min(DEVICE_SEARCH_CELLS // n_cells, n_leaves), 1) if lanes.interleaved else 1
        self._steps = empty(1, Step.dtype)
        self._groups = backend.upload(self.task.groups)
        self._costs = backend.upload(options.costs)
        self._forced_splits = backend.upload(options.forced_splits)
        self._census = empty(self._n_copies * CENSUS_SIZE, np.int64)
        self._unused_child = empty(1, Child.dtype)
        self._row_list = empty(2 * n_rows, np.uint32)
        self._ranges = backend.zeros(2 * n_nodes, np.int64)
        self._listed = empty(2 * self._n_outputs * n_rows, np.int32)  # [output, place, 2]: gradients as integers.
        self._sides = empty(n_rows, np.uint8)
        self._fresh = empty(self.slot_words, np.int64)
        self._pool = empty(n_leaves * self.slot_words, np.int64)
        self._node_of_leaf = empty(n_leaves, np.int32)
        self._queue = empty(1 + n_leaves, np.int64)
        self._is_stale = backend.zeros(n_leaves, np.uint8)
        self._tree_features = empty(n_features, np.uint8)
        self._leaf_features = empty(n_leaves * n_features, np.uint8)
        self._splittable = empty(n_nodes * n_features, np.uint8)
        self._candidates = empty(n_leaves * n_features, Candidate.dtype)
        self._orders = empty(n_leaves * 2 * self.size("n_categorical") * self.size("max_categories"), np.int32)
        self._scratch = empty(self._n_at_once * n_cells * (LIMITS_PER_BIN if is_advanced else 1), np.float64)
        self._spans = empty(n_nodes * n_features * (options.method != BASIC), Span.dtype)
        self._outputs = empty(2 * n_leaves * n_features * is_advanced, np.float64)  # Each candidate's two values.

    # Steering

    def start(self, round_number: int) -> None:
        self._first_step["round_number"] = round_number
        if self._starts_early:
            self._grow()

    def finish(self) -> np.ndarray:
        if not self._starts_early:
            self._grow()
        if self._may_warn and self._backend.download(self._steps)["n_stopped_early"][0]:
            self._may_warn = False
            log.warning(
                "A forced split gains nothing, or goes against max_depth or a monotone constraint. In such trees it "
                "and the forced splits after it are ignored"
            )
        return self._backend.download(self.growths)

    def _grow(self) -> None:
        self._backend.write(self._steps, self._first_step)
        for tree in range(0, self.task.n_trees, self._n_outputs):
            self._grow_tree(tree, self._max_leaves - 1)

    def _add_up_shards(self, sums: Buffer, size: int) -> None:
        """Leave the total over copies and shards in the first copy."""
        if self.task.collective.n_workers > 1:
            total = self.task.collective.sum(self._backend.download(sums).reshape(-1, size).sum(axis=0))
            self._backend.clear(sums)
            self._backend.write(sums, total)

    # Launches

    def _open(self, tree: int) -> None:
        backend, n_rows = self._backend, self.task.rows.n_rows
        backend.clear(self._fresh)
        census = (n_rows, self._census, self._n_copies)
        for output in range(tree, tree + self._n_outputs):
            backend.clear(self._census)
            self._map_lanes(count_exponents, n_rows, 2, self.task.gradients, output, *census)
            self._add_up_shards(self._census, CENSUS_SIZE)
            state = (output, self.growths, self.trees.nodes, self._node_of_leaf, self._queue, self._ranges)
            backend.map(start_tree, 1, self._steps, self._tables[0], *state, *census, self._unused_child)
        self._follow_split(tree)

    def _step(self, tree: int) -> None:
        launch, trees = self._backend.map, self.trees
        choice = (self._ranges, trees.bitsets, self._forced_splits, self._outputs, self._costs, self._is_used)
        launch(make_split, 1, self._steps, *self._tree_state(tree), self._queue, self._pool, *choice)
        if self._options.shares_splits:
            launch(share_split, 1, self._steps, *self._tables, self.growths, trees.nodes, self._pool, trees.bitsets)
        self._follow_split(tree)

    def _tree_state(self, tree: int) -> tuple[object, ...]:
        return (*self._tables, tree, self.growths, self.trees.nodes, self._node_of_leaf)

    def _follow_split(self, tree: int) -> None:
        n_rows, moves_rows = self.task.rows.n_rows, True
        if self._is_steered:
            step = self._backend.download(self._steps)[0]
            n_rows, moves_rows = int(step["n_parent_rows"]), bool(step["moves_rows"])
        if self._options.method != BASIC:
            tables = (self._spans, self._relations, self._is_stale)
            self._backend.map(relate_leaf, self._max_leaves, self._steps, *self._tree_state(tree), *tables)
        if moves_rows:
            self._build_histograms(tree, n_rows)
        self._search(tree)

    def _build_histograms(self, tree: int, n_parent_rows: int) -> None:
        task, nodes, head = self.task, self.trees.nodes, (self._steps, *self._tables, tree)
        rows = (nodes, self._planes, task.rows.n_rows, self._row_list, self._ranges, self._listed, self._paid)
        sources = (self.trees.bitsets, task.in_bag, task.gradients, self._sides)
        if isinstance(task.rows, SparseRows):
            blocks, cost = (task.rows.block_rows, task.rows.n_rows, *task.rows.columns), task.rows.block_rows
            self._backend.map(spread_split_feature, task.rows.n_blocks, *blocks, *head, nodes, self._planes, cost=cost)
        self._map_lanes(move_rows, n_parent_rows, 3, *head, self.growths, *rows, *sources)
        if isinstance(task.rows, SparseRows):
            self._sum_sparse_rows(task.rows, tree, n_parent_rows)
        else:
            n_sums = len(self.features) * self._n_outputs * self._n_parts
            self._backend.map(sum_rows, n_sums, self._n_parts, *head, *rows, self._fresh, cost=n_parent_rows // 4)
        self._add_up_shards(self._fresh, self.slot_words)
        histograms = (nodes, self._fresh, self._pool)
        self._map_lanes(store_histograms, self.slot_words, 0.2, self._steps, self._tables[0], tree, *histograms)

    def _sum_sparse_rows(self, rows: SparseRows, tree: int, n_parent_rows: int) -> None:
        backend, n_features, sums = self._backend, len(self.features), (self._fresh, self._totals)
        child = (tree, self.trees.nodes, rows.n_rows, self._row_list, self._ranges)
        backend.clear(self._totals)
        # The CPU's atomics cost more than its threads would gain.
        lanes = Chunks(1, False) if backend.device_type == "cpu" else chunks_for(backend, 16 * n_parent_rows)
        backend.map(
            sum_entries,
            lanes.n_lanes,
            *lanes,
            self._steps,
            self._tables[0],
            *child,
            self._listed,
            *self._by_rows,
            *sums,
        )
        cost = self.size("n_cells") // n_features + n_parent_rows * self._options.has_lazy_costs
        backend.map(
            fill_zero_bins,
            n_features,
            self._steps,
            *self._tables,
            *child,
            self._paid,
            rows.columns[3],
            *sums,
            cost=cost,
        )

    def _search(self, tree: int) -> None:
        launch, state = self._backend.map, (*self._tree_state(tree), self._queue, self._pool)
        choices = (self._tree_features, self._leaf_features, self._groups)
        launch(queue_leaf, self._max_leaves, self._steps, *state, *choices, self._relations, self._is_stale)
        self._find_candidates(tree)
        found = (self._leaf_features, self._candidates, self._orders, self.trees.bitsets)
        launch(choose_feature, self._max_leaves, self._steps, *state, *found, self._costs, self._is_used)

    def _find_candidates(self, tree: int) -> None:
        n_features, shares_splits = len(self.features), self._options.shares_splits
        state = self._tree_state(tree)
        if shares_splits:
            state = (*self._tables, self._n_outputs, self.growths, self.trees.nodes, self._node_of_leaf)
        common = (self._n_at_once, *state, self._queue, self._pool, self._tree_features, self._candidates)
        searches: list[tuple[Callable[..., None], tuple[object, ...]]]
        if shares_splits:
            own = (self._scratch, self._min_gain)
            searches = [(search_shared_thresholds, own), (search_shared_categories, (*own, self._orders))]
        else:
            limits = (self._splittable, self._scratch, self._spans, self._relations, self._outputs)
            is_advanced = self._options.method == ADVANCED
            searches = [
                (search_within_limits, limits) if is_advanced else (search_thresholds, (self._splittable,)),
                (search_categories, (self._splittable, self._scratch, self._orders)),
            ]
        cost = 8 * self.size("n_cells") // n_features
        for formula, arguments in searches[: 2 if self.size("n_categorical") else 1]:
            self._backend.map(formula, n_features * self._n_at_once, *common, *arguments, cost=cost)

    def _map_lanes(self, formula: Callable[..., None], n_items: int, item_cost: float, *arguments: object) -> None:
        lanes = chunks_for(self._backend, n_items)
        self._backend.map(formula, lanes.n_lanes, *lanes, *arguments, cost=int(item_cost * n_items / lanes.n_lanes))
