"""What growing one round's trees takes and gives, and the layout that all back ends share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from emberboost.backends.base import Backend, Buffer
from emberboost.backends.binned_rows import BinnedRows
from emberboost.backends.collective import Collective
from emberboost.backends.device_trees import DeviceTrees
from emberboost.formulas.records import Tile

MIN_POOL_BYTES = 512 << 20
POOL_BYTES_PER_BIN_BYTE = 4  # By default the pool may take as much memory as the float32 table did.
HISTOGRAM_WORDS = 3


@dataclass(frozen=True)
class GrowthTask:
    rows: BinnedRows
    rules: np.ndarray  # One Rules record; the grower fills in the sizes of its own arrays.
    features: np.ndarray  # The bins' Feature records, with constraints and gain factors.
    groups: np.ndarray  # u64[feature, word]: the interaction groups that hold each feature.
    n_trees: int
    gradients: Buffer  # f32[tree, row, 2], read afresh for each round.
    in_bag: Buffer  # u8[row], if rules.has_bag.
    pool_bytes: int | None
    collective: Collective


class Grower(ABC):
    """Grows one tree for each output, into `trees`. Growing changes nothing else, so it may run ahead."""

    numbers_splits = True  # In best-first order. If not, that is left to whoever reads the trees.

    def __init__(self, backend: Backend, task: GrowthTask, node_capacity: int) -> None:
        self.task = task
        self.rules = task.rules.copy()
        self.rules["node_capacity"] = node_capacity
        self.features = task.features.copy()
        self.trees = DeviceTrees(backend, task.rows.bins, task.n_trees, node_capacity)
        self.growths = self.trees.growths
        # Where growth left each row of each tree. That may be above its leaf, or in a node grown in vain below it.
        node_type = np.uint16 if node_capacity <= 2**16 else np.uint32
        self.node_of_row = backend.empty(task.n_trees * task.rows.n_rows, node_type)

    @abstractmethod
    def start(self, round_number: int) -> None:
        """Queue what can be queued without waiting."""

    @abstractmethod
    def finish(self) -> np.ndarray:
        """Complete the started trees, and return their Growth records."""

    def size(self, name: str) -> int:
        return int(self.rules[name][0])

    @property
    def slot_words(self) -> int:
        return HISTOGRAM_WORDS * self.size("n_cells")

    def pool_budget(self, ceiling: int) -> int:
        """Return the bytes that histograms may take. It is the same on every shard, as their slots must agree."""
        rows = self.task.rows
        default = min(max(MIN_POOL_BYTES, POOL_BYTES_PER_BIN_BYTE * rows.n_rows * rows.bins.n_planes), ceiling)
        return min(self.task.collective.gather(self.task.pool_bytes or default))

    def plan_pool(self, n_affordable: int, max_expansions: int, n_useful: int | None = None) -> None:
        """Keep a slot for each possible expansion, or share what is affordable between kept and passing slots."""
        n_kept, n_passing = n_useful or self.size("node_capacity") // 2 + 1, 0
        if n_affordable < n_kept:
            max_expansions = min(max_expansions, max(n_affordable // 8, 1))
            n_passing = 2 * max_expansions
            n_kept = max(n_affordable - n_passing, 0)
        self.rules["n_kept_slots"], self.rules["n_slots"] = n_kept, n_kept + n_passing
        self.rules["max_expansions"] = max_expansions

    def lay_out_histogram(self, lanes: np.ndarray, width: int, interleaves: bool, max_cells: int) -> np.ndarray:
        """Give each feature its cells and return the tiles. `interleaves` orders cells by bin, then lane."""
        features, tiles, n_cells = self.features, [], 0
        for tile_lanes in lanes.reshape(-1, width):
            members = tile_lanes[tile_lanes >= 0]
            n_bins = features["n_bins"][members]
            features["cell_stride"][members] = width if interleaves else 1
            features["first_cell"][members] = n_cells + (
                np.arange(members.size) if interleaves else n_bins.cumsum() - n_bins
            )
            size = int(width * n_bins.max() if interleaves else n_bins.sum())
            tiles.append((n_cells, size, members.size, 0, 0))
            n_cells += size
        for f in np.flatnonzero(features["n_planes"] > 1).tolist():
            features["cell_stride"][f], features["first_cell"][f], size = 1, n_cells, int(features["n_bins"][f])
            tiles += [
                (n_cells + first, min(max_cells, size - first), 0, f, first) for first in range(0, size, max_cells)
            ]
            n_cells += size
        self.rules["n_cells"] = -(-n_cells // 16) * 16  # Planes start on cache lines.
        return np.array(tiles, Tile.dtype)
