"""What growing one round's trees takes and gives, and the layout that all back ends share."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from emberboost.binning.binned_rows import BinnedRows
from emberboost.runtime.backend import Backend, Buffer
from emberboost.runtime.collective import Collective
from emberboost.tree.device_trees import DeviceTrees

HISTOGRAM_WORDS = 3


@dataclass(frozen=True)
class GrowthTask:
    rows: BinnedRows
    rules: np.ndarray  # One TreeParams record; the grower fills in the sizes of its own arrays.
    features: np.ndarray  # The bins' Feature records, with constraints and gain factors.
    groups: np.ndarray  # u64[feature, word]: the interaction groups that hold each feature.
    n_trees: int
    gradients: Buffer  # f32[tree, row, 2], read afresh for each round.
    in_bag: Buffer  # u8[row], if rules.has_bag.
    pool_bytes: int | None
    collective: Collective
    by_columns: bool | None = None  # force_col_wise or force_row_wise; None leaves it to the back end.


class Grower(ABC):
    """Grows one tree for each output, into `trees`. Growing changes nothing else, so it may run ahead."""

    numbers_splits = True  # In best-first order. If not, that is left to whoever reads the trees.

    def __init__(self, backend: Backend, task: GrowthTask, node_capacity: int) -> None:
        self.task = task
        self.rules = task.rules.copy()
        self.rules["node_capacity"] = node_capacity
        self.features = task.features.copy()
        self.trees = DeviceTrees(backend, task.rows.bins, task.n_trees, node_capacity, task.features)
        self.growths = self.trees.growths
        # Where growth left each row of each tree. That may be above its leaf, or in a node grown in vain below it.
        node_type = np.uint16 if node_capacity <= 2**16 else np.uint32
        self.node_of_row = backend.empty(task.n_trees * task.rows.n_rows, node_type)

    @abstractmethod
    def start(self, round_number: int) -> None:
        """Queue what can be queued without waiting."""

    @abstractmethod
    def finish(self) -> np.ndarray:
        """Complete the started trees, and return their TreeState records."""

    def record(self, backend: Backend, step: Callable[..., None], *arguments: object) -> Callable[[], None]:
        """Record one of this grower's methods. Held strongly, it would keep a dropped grower's memory in a cycle."""
        method = weakref.WeakMethod(step)
        return backend.capture_graph(lambda: cast("Callable[..., None]", method())(*arguments))

    def size(self, name: str) -> int:
        return int(self.rules[name][0])

    @property
    def slot_words(self) -> int:
        return HISTOGRAM_WORDS * self.size("n_cells")

    def plan_pool(self, n_affordable: int, max_expansions: int, n_useful: int | None = None) -> None:
        """Keep a slot for each possible expansion, or share what is affordable between kept and passing slots."""
        n_kept, n_passing = n_useful or self.size("node_capacity") // 2 + 1, 0
        if n_affordable < n_kept:
            max_expansions = min(max_expansions, max(n_affordable // 8, 1))
            n_passing = 2 * max_expansions
            n_kept = max(n_affordable - n_passing, 0)
        self.rules["n_kept_slots"], self.rules["n_slots"] = n_kept, n_kept + n_passing
        self.rules["max_expansions"] = max_expansions
