"""The one loop that grows trees: plan, partition, build histograms, all-reduce, evaluate.

`cpu.py` and `gpu.py` give the stages their form on each device, for dense and sparse rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from emberboost.base import log
from emberboost.base.errors import DeviceError
from emberboost.runtime import Backend, Buffer
from emberboost.runtime.chunks import chunks_for
from emberboost.runtime.select import cpu_backend
from emberboost.tree.buffers import GrowthTask, create_batch
from emberboost.tree.constraints.cegb import count_unpaid, pay_for_path
from emberboost.tree.constraints.feature_choice import draw_tree_features
from emberboost.tree.constraints.renewal import bound_renewed_values, reconcile_renewed_values
from emberboost.tree.device_trees import DeviceTrees
from emberboost.tree.fixed_point import EXPONENT_COUNTS
from emberboost.tree.state import BASIC, Batch, Sizes

Stretches = tuple[Buffer, list[int], int]  # A buffer, where some stretches of it start, and their size.


class Grower(ABC):
    """Grows a task's trees into `trees`, in batches. Apart from what CEGB pays, that changes nothing else."""

    takes_all = False  # Splits are made in any order, and numbered by whoever reads the trees.
    is_trusted = False  # `start` nearly always queues the whole trees, so that later work need not wait for `finish`.

    def __init__(self, backend: Backend, task: GrowthTask, node_capacity: int) -> None:
        self.backend = backend
        self.task = task
        self.trees = DeviceTrees(backend, task.rows.bins, task.n_trees, node_capacity, task.constraints.n_outputs)
        # Where growth left each row of each tree. That may be above its leaf, or in a node grown in vain below it.
        node_type = np.uint16 if node_capacity <= 2**16 else np.uint32
        self.node_of_row = backend.empty(task.n_trees // task.constraints.n_outputs * task.rows.n_rows, node_type)
        self._is_distributed = task.collective.n_workers > 1
        self._round_numbers = np.zeros(task.n_trees, np.int64)
        self._sample = np.ones((task.n_trees, task.n_features), np.uint8)
        self._samples_trees = bool((task.params["n_tree_features"] < task.n_features).any())
        self._is_random = self._samples_trees or bool((task.params["limits_nodes"] | task.params["extra_trees"]).any())
        self._may_warn = task.constraints.forced_splits.size > 0

    def _allocate(self, sizes: Sizes, batch_size: int, features: np.ndarray, **own: Any) -> None:
        first = create_batch(self.backend, self.task, self.trees.tables, sizes, batch_size, features, own)
        self._batch_size = batch_size
        self._batches = [replace(first, first_tree=tree) for tree in range(0, self.task.n_trees, batch_size)]

    def _count_trees(self, batch: Batch) -> int:
        return min(self._batch_size, self.task.n_trees - batch.first_tree)

    def start(self, round_numbers: int | np.ndarray) -> None:
        """Queue what can be queued without waiting. The numbers key the draws, for all trees or for each."""
        task, batch = self.task, self._batches[0]
        if self._is_random:
            self._round_numbers[:] = round_numbers
            self.backend.write(batch.round_numbers, self._round_numbers)
        if self._samples_trees:
            weights = task.constraints.feature_weights
            draws = (task.params, self._round_numbers, task.n_features, weights.size > 0, weights)
            cpu_backend().map(draw_tree_features, task.n_trees, *draws, self._sample.reshape(-1), cost=task.n_features)
            self.backend.write(batch.tree_features, self._sample)

    def finish(self) -> np.ndarray:
        """Complete the started trees, and return their TreeState records."""
        for batch in self._batches:
            states = self._grow(batch)
            if batch.policies.has_lazy_costs:
                self.backend.map(pay_for_path, batch.columns.n_rows, batch, cost=20)
        if self._may_warn and states["stopped_forcing"].any():
            self._may_warn = False
            log.warning(
                "A forced split gains nothing, or goes against max_depth or a monotone constraint. In such trees it "
                "and the forced splits after it are ignored"
            )
        return states

    def finish_later(self) -> Callable[[], np.ndarray | None]:
        """For a trusted grower: what gives the states after `start`, or None if the trees are not complete then."""
        raise NotImplementedError

    def set_leaf_values(self, tree: int, leaf_values: Buffer) -> None:
        """Give a finished tree's leaves new values, and move those that break a monotone constraint."""
        self.trees.set_leaf_values(tree, leaf_values)
        if self.task.features["monotone"].any():
            restore = (
                bound_renewed_values if self.task.constraints.monotone_method == BASIC else reconcile_renewed_values
            )
            self.backend.map(restore, 1, self._batches[tree // self._batch_size], tree % self._batch_size)

    # The loop

    def _grow(self, batch: Batch) -> np.ndarray:
        self._open(batch)
        return self._complete(batch)

    def _open(self, batch: Batch) -> None:
        self.backend.clear(batch.exponents)
        if batch.policies.has_lazy_costs:
            self.backend.clear(batch.policies.n_unpaid)
        self._count_exponents(batch)
        if self._is_distributed:
            self._all_reduce([(batch.exponents, [0], self._batch_size * EXPONENT_COUNTS)])
        self._start_root(batch)
        self._search(batch, is_root=True)

    def _step(self, batch: Batch) -> None:
        self._partition(batch)
        self._search(batch, is_root=False)

    def _search(self, batch: Batch, is_root: bool) -> None:
        self._build_histograms(batch)
        if batch.policies.has_lazy_costs:
            chunks, n_rows = chunks_for(self.backend, batch.columns.n_rows, self.task.n_features), batch.columns.n_rows
            self.backend.map(
                count_unpaid, self.task.n_features * chunks[0], *chunks, batch, cost=n_rows // 8 // chunks[0]
            )
        if self._is_distributed:
            self._all_reduce(self._built_sums(batch))
        self._evaluate(batch, is_root)
        self._plan(batch, is_root)

    def _complete(self, batch: Batch) -> np.ndarray:
        for _ in range(self.trees.capacity + 1):  # Each step adds nodes, so only a broken device gets past this.
            states = self.backend.download_later(batch.tables.states)()
            if all(states["is_done"][batch.first_tree :][: self._batch_size].tolist()):
                return states
            self._advance(batch)
        raise DeviceError(
            f"The {self.backend.device_type} device did not finish a tree. "
            "Run `emberboost selftest`, or use device_type='cpu'."
        )

    def _advance(self, batch: Batch) -> None:
        """Make a step, or several."""
        self._step(batch)

    def _built_sums(self, batch: Batch) -> list[Stretches]:
        """Return what this step has summed from this worker's rows."""
        sizes, n_trees = batch.sizes, self._count_trees(batch)
        states = self.backend.download(batch.tables.states, batch.first_tree, batch.first_tree + n_trees)
        tasks = self.backend.download(batch.tasks).reshape(self._batch_size, -1)[:n_trees]
        is_present = np.arange(sizes.max_tasks) < (states["n_children"] * (states["is_done"] == 0))[:, None]
        place, task = np.nonzero(is_present & (tasks["is_built"] != 0))
        cells = (place * sizes.n_slots + tasks["slot"][place, task]) * sizes.n_cells
        stretches = self._histogram_stretches(batch, cells)
        if batch.policies.has_lazy_costs:
            nodes = tasks["node"][0, task[place == 0]].astype(np.int64)
            stretches.append((batch.policies.n_unpaid, (nodes * sizes.n_features).tolist(), sizes.n_features))
        return stretches

    # The stages

    @abstractmethod
    def _count_exponents(self, batch: Batch) -> None:
        """Count the exponents of the gradients, and put the rows in the root."""

    @abstractmethod
    def _start_root(self, batch: Batch) -> None:
        """Choose the scales, and make the root the first step's task."""

    @abstractmethod
    def _partition(self, batch: Batch) -> None:
        """Send the rows of the expanded nodes to their children, and list those of the built ones."""

    @abstractmethod
    def _build_histograms(self, batch: Batch) -> None: ...

    @abstractmethod
    def _histogram_stretches(self, batch: Batch, first_cells: np.ndarray) -> list[Stretches]: ...

    @abstractmethod
    def _all_reduce(self, stretches: list[Stretches]) -> None:
        """Replace int64 words by their sums over all workers, in one exchange."""

    @abstractmethod
    def _evaluate(self, batch: Batch, is_root: bool) -> None:
        """Subtract siblings' histograms, and give each task's node its best split."""

    @abstractmethod
    def _plan(self, batch: Batch, is_root: bool) -> None: ...
