"""The stages on a GPU, where each set of launches expands many nodes, of many trees.

All state lies on the device and a spare step does nothing. So the host queues as many steps as recent trees took, as
a graph where the runtime has those, and only then asks whether the trees are done.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from emberboost.binning.sparse.rows import SparseRows
from emberboost.formulas.language import Array, i64, kernel, u32
from emberboost.runtime.gpu.backend import GROUP_THREADS, GpuBackend
from emberboost.tree.buffers import GrowthTask, arrays_of_one_tree, plan_sizes
from emberboost.tree.cells import PLANAR_WORDS
from emberboost.tree.evaluate.gpu import Evaluator
from emberboost.tree.evaluate.tasks import scratch_per_bin
from emberboost.tree.gpu_builder import HistogramBuilder
from emberboost.tree.gpu_program import (
    CLEARED_WORDS,
    FEW_ROUTED_ROWS,
    FLUSH_COST,
    MAX_EXPANSIONS,
    ROUTED_ROWS,
    growth_program,
)
from emberboost.tree.grower import Grower, Stretches
from emberboost.tree.partition.routing import MAX_PACKED_PLANE
from emberboost.tree.scale import is_over
from emberboost.tree.state import Batch, Candidate, Sizes, first_output, tree_of

EXPANSIONS_PER_LEAF = 4  # Room for nodes that are expanded in vain. Sparse rows, of many features, get half.
DEFERRAL = 0.8  # Of the last tree's least gain: smaller gains are not expanded speculatively...
MIN_LANES_TO_DEFER = 256  # ...where rows are so wide that summing them in vain costs more than extra steps.
MIN_TREES_TO_DEFER = 16  # Or where so many trees share each step.
GROUPS_PER_UNIT = 8
FEW_ROWS_PER_UNIT = 3000  # Too few to fill the device with threads that route eight each.
STEPS_PER_GRAPH = 4
MAX_PLANNED_NODES = 4096  # The plan's one group would be slow to weigh more.
N_RECENT_TREES = 16  # Whose steps foretell the next tree's.
QUICK_BYTES = 1 << 29  # Of bins times levels. To grow such a tree twice now and then costs less than to wait for each.
MAX_BATCH = 64  # Trees to a launch, unless more share their splits.
STEP_BYTES = 256 << 20  # For one tree's candidates.
MIN_POOL_BYTES = 512 << 20
POOL_BYTES_PER_BIN_BYTE = 4  # By default the pool may take as much memory as the float32 table did.


class GpuGrower(Grower):
    backend: GpuBackend

    def __init__(self, backend: GpuBackend, task: GrowthTask) -> None:
        constraints, limits = task.constraints, backend.limits
        self._builder = builder = HistogramBuilder(backend, task)
        self.takes_all = not (
            task.most("is_leaf_limited") or constraints.is_sequential or constraints.forced_splits.size
        )
        room = 1 if self.takes_all or constraints.is_sequential else EXPANSIONS_PER_LEAF >> builder.has_sparse_worker
        super().__init__(backend, task, node_capacity=2 * room * (task.most("max_leaves") - 1) + 1)
        sizes, batch_size = self._plan_memory()
        pool_words, n_lists = batch_size * sizes.n_slots * sizes.n_cells * PLANAR_WORDS, batch_size // sizes.n_outputs
        lists, pool = backend.empty(n_lists * sizes.list_size, np.uint32), backend.empty(pool_words, np.int64)
        own = {"row_lists": lists, "pool": pool, "hessian_pool": backend.empty(0, np.int64), "is_packed": False}
        self._allocate(sizes, batch_size, builder.features, **own)
        builder.allocate(batch_size)
        self._cursors = backend.zeros(batch_size * sizes.max_tasks, np.uint32)  # The rows listed so far for each child.
        self._n_groups = max(limits.n_units * GROUPS_PER_UNIT // batch_size, 1)  # For each tree.
        self._evaluator = Evaluator(backend, task, sizes, batch_size, builder.layout.placed, self._n_groups)
        bins, is_sparse = task.rows.bins, isinstance(task.rows, SparseRows)
        is_general = is_sparse or bins.n_planes > min(task.n_features, MAX_PACKED_PLANE)
        is_general |= not is_over(task.rows.n_rows * n_lists, FEW_ROWS_PER_UNIT * limits.n_units)
        special = "route_by_bytes" if bins.n_categorical else "route_by_thresholds"
        self._routing, self._rows_per_thread = ("route_rows", FEW_ROUTED_ROWS) if is_general else (special, ROUTED_ROWS)
        is_wide = builder.has_sparse_worker or builder.layout.n_tiles * builder.layout.width >= MIN_LANES_TO_DEFER
        is_busy = is_wide or batch_size // sizes.n_outputs >= MIN_TREES_TO_DEFER
        self._deferral = DEFERRAL if is_busy and not task.most("is_depthwise") else 0.0
        self._n_first_steps = min(task.most("max_depth"), sizes.max_leaves.bit_length()) - 1  # Most trees take more.
        self._recent_steps = deque([self._n_first_steps], N_RECENT_TREES)
        # A tree that turns out wide is grown again, unless growing it has paid for features.
        self._allows_wide = constraints.costs.size > 0
        self._graphs: dict[tuple[int, bool, int], Callable[[], None]] = {}
        self._is_queued = False
        is_quick = task.rows.n_bytes * task.n_trees * sizes.max_leaves.bit_length() <= QUICK_BYTES
        is_plain = len(self._batches) == 1 and not (self._is_distributed or constraints.costs.size or self._may_warn)
        is_steady = constraints.is_sequential or (self.takes_all and 4 * self._max_expansions >= sizes.max_leaves)
        self.is_trusted = is_plain and (is_quick or is_steady)

    def _plan_memory(self) -> tuple[Sizes, int]:
        """Size the pool and the steps, and return the trees in a batch too."""
        task, limits, n_outputs = self.task, self.backend.limits, self.task.constraints.n_outputs
        n_cells, max_leaves = max(task.collective.gather(self._builder.n_cells)), task.most("max_leaves")
        ceiling, scratch_bytes = (
            min(limits.memory_bytes // 8, limits.max_allocation),
            8 * scratch_per_bin(task.constraints) * n_cells,
        )
        order_bytes = 8 * task.rows.bins.n_categorical * task.order_size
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
        n_batches = -(-task.n_trees // n_outputs // min(task.collective.gather(max(n_fitting // n_outputs, 1))))
        return sizes, -(-task.n_trees // n_outputs // n_batches) * n_outputs

    # Steering

    def start(self, round_numbers: int | np.ndarray) -> None:
        super().start(round_numbers)
        self._is_queued = not self._is_distributed and not self.task.constraints.costs.size
        if self._is_queued:
            self._queue(self._batches[0])

    def _queue(self, batch: Batch) -> None:
        self._replay(batch, True, self._n_first_steps)
        recent = self._recent_steps
        if self.is_trusted:
            n_steps = max(recent) + (min(recent) < max(recent))
        else:
            n_steps = max(n - age for age, n in enumerate(reversed(recent)))
        self._make_steps(batch, n_steps - self._n_first_steps)

    def _make_steps(self, batch: Batch, n_steps: int) -> None:
        while n_steps > 0:
            n_queued = STEPS_PER_GRAPH if n_steps >= STEPS_PER_GRAPH else 1
            self._replay(batch, False, n_queued)
            n_steps -= n_queued

    def _replay(self, batch: Batch, opens: bool, n_steps: int) -> None:
        if (key := (batch.first_tree, opens, n_steps)) not in self._graphs:
            grower = weakref.proxy(self)  # Held strongly, a dropped grower would keep its memory in a cycle.

            def queue() -> None:
                if opens:
                    grower._open(batch)
                for _ in range(n_steps):
                    grower._step(batch)

            self._graphs[key] = self.backend.capture_graph(queue)
        self._graphs[key]()

    def finish_later(self) -> Callable[[], np.ndarray | None]:
        fetch, recent = self.backend.download_later(self.trees.tables.states), self._recent_steps

        def states_if_complete() -> np.ndarray | None:
            states = fetch()
            if not all(states["is_done"].tolist()) or any(states["is_void"].tolist()):
                return None
            recent.append(max(states["n_steps"].tolist()))
            return states

        return states_if_complete

    def _grow(self, batch: Batch) -> np.ndarray:
        if self._is_distributed:
            states = super()._grow(batch)
        else:
            if not self._is_queued:
                self._queue(batch)
            states, self._is_queued = self._complete(batch), False
            self._recent_steps.append(max(states["n_steps"].tolist()))
        if not self._allows_wide and any(states["is_wide"].tolist()):
            self._allows_wide, self._graphs = True, {}
            return self._grow(batch)
        return states

    def _advance(self, batch: Batch) -> None:
        if self._is_distributed:
            self._step(batch)
        else:
            self._make_steps(batch, max(2, self._recent_steps[-1] // 4))

    # The stages

    def _launch(self, name: str, groups: int, batch: Batch, *arguments: Any) -> None:
        launch = self.backend.kernel(growth_program(self.node_of_row.dtype), name)
        launch((groups, self._count_trees(batch)), GROUP_THREADS, batch, *arguments)

    def _count_exponents(self, batch: Batch) -> None:
        self._builder.take_sample(self._launch, batch, self._count_trees(batch), self._evaluator.lanes)
        n_items = max(batch.columns.n_rows, PLANAR_WORDS * batch.sizes.n_cells)
        n_groups = min(self._n_groups, 1 + n_items // (4 * GROUP_THREADS))
        self._launch("count_exponents", n_groups, batch, self.node_of_row)

    def _start_root(self, batch: Batch) -> None:
        self._launch("begin_trees", 1, batch, self._allows_wide)

    def _partition(self, batch: Batch) -> None:
        n_teams = 4 * PLANAR_WORDS * batch.sizes.n_cells // CLEARED_WORDS  # Enough to clear a few histograms.
        n_threads = batch.columns.n_rows // self._rows_per_thread + 32 * n_teams
        n_groups = min(1 + n_threads // GROUP_THREADS, self._n_groups)
        arguments = (self._routing, n_groups, batch, self.node_of_row, self._cursors, self._max_owned_rows)
        if self._is_distributed:
            self._launch(*arguments, True)
            self.backend.map(place_own_rows, self._count_trees(batch), batch, self._cursors)
            self.backend.clear(self._cursors)
        self._launch(*arguments, False)

    @property
    def _max_owned_rows(self) -> int:
        return -1 if self._allows_wide else self._builder.max_owned_rows

    def _build_histograms(self, batch: Batch) -> None:
        self._builder.build(batch, self._count_trees(batch), self._max_owned_rows, self._allows_wide)

    def _histogram_stretches(self, batch: Batch, first_cells: np.ndarray) -> list[Stretches]:
        starts = PLANAR_WORDS * first_cells[:, None] + batch.sizes.n_cells * np.arange(PLANAR_WORDS)
        return [(batch.pool, starts.ravel().tolist(), self._builder.layout.n_cells)]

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
        adopts = self._evaluator.leaves_adopting_to_plan(batch.sizes, is_root)
        arguments, capacity = (batch, adopts, self._cursors, self._max_expansions), self.trees.capacity
        if self.takes_all:
            self._launch("plan_all", 1, *arguments)
            return
        is_weighed = is_over(capacity, MAX_PLANNED_NODES) and not (is_root or adopts or batch.policies.is_sequential)
        if is_weighed:
            self._launch("commit_splits", 1, batch)
            self._launch("weigh_nodes", min(capacity // GROUP_THREADS + 1, self._n_groups), batch)
        self._launch("plan_in_order", 1, *arguments, self._deferral, is_weighed)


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
