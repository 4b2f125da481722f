"""The stages on the CPU, where a step has one split and a batch one tree, with all its outputs.

On its own, the calling thread runs the whole loop in compiled code, as hand-offs to the other threads take only a
microsecond there. It comes back to Python between the stages only to meet workers on other machines.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import numpy as np

from emberboost.base.memory import require_room
from emberboost.binning.sparse.bundles import row_cells
from emberboost.binning.sparse.rows import SparseRows
from emberboost.compiler.jit import jit, kept_small
from emberboost.formulas.language import i64
from emberboost.runtime.cpu import CpuBackend
from emberboost.runtime.peers import NO_PEERS, all_reduce, has_failed
from emberboost.runtime.thread_pool import ThreadPool
from emberboost.tree.buffers import LEAST_SLOTS, GrowthTask, plan_sizes
from emberboost.tree.cells import MAX_PACKED_ROWS, slot_start
from emberboost.tree.cpu_workspace import ROWS_AHEAD, Progress, Workspace, aligned_zeros
from emberboost.tree.evaluate.cpu import adopt_splits, prepare_nodes, search_features
from emberboost.tree.evaluate.tasks import scratch_per_bin
from emberboost.tree.fixed_point import EXPONENT_COUNTS, N_EXPONENTS, choose_shifts, exponent_range, set_scales
from emberboost.tree.grower import Grower, Stretches
from emberboost.tree.histogram.cpu import THREAD_WORDS, build_dense, dense_rows
from emberboost.tree.histogram.cpu_cells import builds_hessians_apart
from emberboost.tree.histogram.cpu_packing import GROUP_VALUES, histogram_order, layout_of
from emberboost.tree.histogram.sparse_cpu import build_sparse, striped_rows
from emberboost.tree.partition.cpu import count_chunks, label_rows, list_deals, list_root, partition
from emberboost.tree.plan import begin_tree, plan_one
from emberboost.tree.state import Batch, Sizes, tree_of

COUNT, START, PARTITION, BUILD, EVALUATE, PLAN, REPEAT = (1 << stage for stage in range(7))
STEPS = PARTITION | BUILD | EVALUATE | PLAN | REPEAT

MIN_BYTES_PER_THREAD = 80_000  # Of the bins.
EFFORT_BETWEEN_PAUSES = 300_000_000  # For each thread; a pause lets Python see Ctrl-C.
DENSE_POOL_BYTES = 2 << 30  # Only the slots that get used take memory.
SPARSE_POOL_BYTES = 128 << 20  # Or as much as the bins take.
KEPT_ROWS_PER_BIN = 1.5  # A node with fewer is summed sooner than its histogram is fetched from memory.
MAX_PADDED_FEATURES = 4096  # With more, threads rarely meet on a cache line, and most features have few bins.


class CpuGrower(Grower):
    def __init__(self, backend: CpuBackend, task: GrowthTask) -> None:
        super().__init__(backend, task, node_capacity=2 * task.most("max_leaves") - 1)
        rows, n_outputs, n_bins = task.rows, task.constraints.n_outputs, task.rows.bins.features["n_bins"]
        n_threads = min(backend.n_threads, 1 + rows.n_bytes * n_outputs // MIN_BYTES_PER_THREAD)
        features, order, self._n_feature_cells = _place_cells(task)
        if isinstance(rows, SparseRows):
            layout = row_cells(rows, backend, features[0], self._n_feature_cells)
            own_rows: object = striped_rows(layout, n_threads)
            self._run_stages, budget, n_cells = _run_sparse, max(SPARSE_POOL_BYTES, rows.n_bytes), layout.n_cells
        else:
            own_rows = dense_rows(layout_of(task), n_outputs, n_threads)
            self._run_stages, budget, n_cells = _run_dense, DENSE_POOL_BYTES, self._n_feature_cells
        sizes = self._plan_sizes(max(task.collective.gather(n_cells)), budget)
        row_list, n_pooled = np.zeros(rows.n_rows + ROWS_AHEAD, np.uint32), n_outputs * sizes.n_slots * sizes.n_cells
        pools = {"pool": aligned_zeros((1, 2 * n_pooled), np.int64)[0], "hessian_pool": np.zeros(n_pooled, np.int64)}
        self._allocate(sizes, n_outputs, features, row_lists=row_list, is_packed=True, **pools)
        max_bins, floats_per_bin = (int(n_bins.max()) + 7) & -8, scratch_per_bin(task.constraints)
        node_of_row = self.node_of_row.reshape(len(self._batches), rows.n_rows)
        self._shared = task.collective.shared_memory
        first = Workspace(
            batch=self._batches[0],
            peers=self._shared.peers if self._shared else NO_PEERS,
            n_threads=n_threads,
            n_feature_cells=self._n_feature_cells,
            floats_per_bin=floats_per_bin,
            progress=cast(Progress, Progress.single(has_negative_hessians=self._is_distributed)),
            rows=own_rows,
            feature_order=order,
            node_of_row=node_of_row[0],
            row_list=row_list[: rows.n_rows].view(np.int32),
            spare_rows=np.empty(rows.n_rows, np.int32),
            deals=list_deals(),
            n_lefts=np.zeros(count_chunks(rows.n_rows) + 1, np.int64),
            ranges=np.zeros((self.trees.capacity, 2), np.int64),
            leading_gains=aligned_zeros((1, sizes.max_tasks), np.int64)[0],
            cells=aligned_zeros((n_threads, max(THREAD_WORDS, 2 * max_bins)), np.int64),
            left_cells=aligned_zeros((n_threads, 2 * max_bins), np.int64),
            gains=aligned_zeros((n_threads, 4 * max_bins), np.float64),
            scratch=aligned_zeros((n_threads, max(n_outputs * floats_per_bin, 1) * max_bins), np.float64),
            bin_flags=aligned_zeros((n_threads, GROUP_VALUES), np.uint8),
        )
        self._workspaces = {
            batch.first_tree: replace(first, batch=batch, node_of_row=own)
            for batch, own in zip(self._batches, node_of_row, strict=True)
        }
        with ThreadPool.acquire() as threads:
            self._run_stages(first, threads.job_state, 0)  # Compile now, with no thread standing by.

    def _plan_sizes(self, n_cells: int, budget: int) -> Sizes:
        task, cell_bytes = self.task, 24 if self.task.total_rows > MAX_PACKED_ROWS else 16
        # Building both children doubles what workers exchange, and what sparse rows flush.
        builds_both = not (self._is_distributed or isinstance(task.rows, SparseRows))
        min_kept_rows = int(KEPT_ROWS_PER_BIN * task.rows.bins.features["n_bins"].mean()) if builds_both else 1
        sizes = plan_sizes(task, n_cells, cell_bytes, budget, task.most("max_leaves"), 1, min_kept_rows)
        require_room(
            sizes.n_outputs * (LEAST_SLOTS * n_cells * cell_bytes + self.trees.capacity * task.n_features),
            f"Growing {sizes.max_leaves:,} leaves on {task.n_features:,} columns with {n_cells:,} bins",
            "Lower num_leaves or max_bin.",
        )
        return sizes

    def _run(self, batch: Batch, stages: int) -> bool:
        """Return whether the tree is done."""
        work = self._workspaces[batch.first_tree]
        with ThreadPool.acquire() as threads:
            threads.wake(work.n_threads)
            return bool(self._run_stages(work, threads.job_state, stages))

    def _grow(self, batch: Batch) -> np.ndarray:
        if (self._is_distributed and not self._shared) or batch.policies.has_lazy_costs:
            return super()._grow(batch)
        self.backend.clear(batch.exponents)
        stages = COUNT | START | STEPS & ~PARTITION
        while not self._run(batch, stages):
            stages = STEPS
        if self._shared:
            self._shared.check()
        return self.backend.download(batch.tables.states)

    def _count_exponents(self, batch: Batch) -> None:
        self._run(batch, COUNT)

    def _start_root(self, batch: Batch) -> None:
        self._run(batch, START)

    def _partition(self, batch: Batch) -> None:
        self._run(batch, PARTITION)

    def _build_histograms(self, batch: Batch) -> None:
        self._run(batch, BUILD)

    def _histogram_stretches(self, batch: Batch, first_cells: np.ndarray) -> list[Stretches]:
        stretches = [(batch.pool, (2 * first_cells).tolist(), 2 * self._n_feature_cells)]
        if _has_hessians_apart(batch):
            stretches.append((batch.hessian_pool, first_cells.tolist(), self._n_feature_cells))
        return stretches

    def _all_reduce(self, stretches: list[Stretches]) -> None:
        if views := [buffer[start : start + size] for buffer, starts, size in stretches for start in starts]:
            self.task.collective.all_reduce(views)

    def _evaluate(self, batch: Batch, is_root: bool) -> None:
        self._run(batch, EVALUATE)

    def _plan(self, batch: Batch, is_root: bool) -> None:
        self._run(batch, PLAN)


def _place_cells(task: GrowthTask) -> tuple[np.ndarray, np.ndarray, int]:
    """Return features[tree, feature] with their cells, the order that those lie in, and their number."""
    features, order = task.features.reshape(-1, task.n_features).copy(), histogram_order(task.rows.bins.features)
    spans = features["n_bins"][0, order].astype(np.int64)
    spans = (spans + 3) & -4 if task.n_features <= MAX_PADDED_FEATURES else spans
    features["first_cell"][:, order], features["cell_stride"] = spans.cumsum() - spans, 1
    return features, order, int(spans.sum())


@jit
def _has_hessians_apart(batch: Batch) -> bool:
    found = False
    for place in range(batch.sizes.n_outputs):
        found |= builds_hessians_apart(tree_of(batch, place))
    return found


@kept_small
def _start_root(batch: Batch) -> None:
    for place in range(batch.sizes.n_outputs):
        tree, counts = tree_of(batch, place), batch.exponents[place * EXPONENT_COUNTS :]
        gradients = choose_shifts(counts, *exponent_range(counts), False)
        hessians = choose_shifts(counts[N_EXPONENTS:], *exponent_range(counts[N_EXPONENTS:]), True)
        set_scales(tree.state, counts, batch.sizes.total_rows, gradients, hessians)
        begin_tree(tree)


@kept_small
def _plan(batch: Batch) -> None:
    for place in range(batch.sizes.n_outputs):
        plan_one(tree_of(batch, place))


@kept_small
def _all_reduce_built(work: Workspace) -> None:
    batch, n_cells = work.batch, work.n_feature_cells
    for place in range(batch.sizes.n_outputs):
        tree = tree_of(batch, place)
        for task in tree.tasks[: tree.state.n_children]:
            if task.is_built:
                first = slot_start(tree, task.slot)
                all_reduce(work.peers, batch.pool[2 * first : 2 * (first + n_cells)])
                all_reduce(work.peers, batch.hessian_pool[first : first + n_cells * i64(builds_hessians_apart(tree))])


def _count_built_rows(work: Workspace) -> int:
    tree, n_rows = tree_of(work.batch, 0), 0
    for task in tree.tasks[: tree.state.n_children]:
        n_rows += task.is_built * (work.ranges[task.node][1] - work.ranges[task.node][0])
    return n_rows


def _compile_loop(build: Any) -> Any:
    @kept_small
    def run_stages(work: Workspace, job_state: Any, stages: int) -> bool:
        """Run these stages of `Grower`'s loop. With REPEAT, go on until the tree is done or a pause is due."""
        state, sizes, effort = tree_of(work.batch, 0).state, work.batch.sizes, 0
        shares = stages & REPEAT != 0 and work.peers.n_workers > 1
        while stages:
            if stages & COUNT:
                list_root(work, job_state)
                if shares:
                    all_reduce(work.peers, work.batch.exponents)
            if has_failed(work.peers):
                return True
            if stages & START:
                _start_root(work.batch)
            if stages & PARTITION:
                partition(work, job_state)
            is_prepared, is_searched = stages & REPEAT != 0 and state.first_child > 0, False
            if is_prepared:
                prepare_nodes(work)
            if stages & BUILD:
                n_rows = _count_built_rows(work)
                is_searched = build(work, job_state, n_rows, is_prepared and not shares)
                if shares:
                    _all_reduce_built(work)
                if has_failed(work.peers):
                    return True
                effort += sizes.n_outputs * (n_rows * sizes.n_features + 2 * state.n_tasks * sizes.n_cells)
            if stages & EVALUATE:
                if not is_prepared:
                    prepare_nodes(work)
                if not is_searched:
                    search_features(work, job_state)
                adopt_splits(work)
            if stages & PLAN:
                _plan(work.batch)
                if state.is_done:
                    label_rows(work, job_state)
                    return True
            stages = STEPS if stages & REPEAT and effort < EFFORT_BETWEEN_PAUSES * work.n_threads else 0
        return False

    return jit(run_stages)


_run_dense, _run_sparse = _compile_loop(build_dense), _compile_loop(build_sparse)
