"""Where each feature's bins lie in a device's histograms, and how much memory those may take."""

from __future__ import annotations

import numpy as np

from emberboost.tree.grower import GrowthTask
from emberboost.tree.state import Tile

MIN_POOL_BYTES = 512 << 20
POOL_BYTES_PER_BIN_BYTE = 4  # By default the pool may take as much memory as the float32 table did.


def pool_budget(task: GrowthTask, ceiling: int) -> int:
    """Return the bytes that histograms may take. It is the same on every shard, as their slots must agree."""
    bin_bytes = task.rows.n_rows * task.rows.bins.n_planes
    default = min(max(MIN_POOL_BYTES, POOL_BYTES_PER_BIN_BYTE * bin_bytes), ceiling)
    return min(task.collective.gather(task.pool_bytes or default))


def lay_out_tiles(features: np.ndarray, lanes: np.ndarray, width: int) -> tuple[np.ndarray, int]:
    """Give each feature its cells, by bin and then by lane as in local memory. Return the tiles and the cell count."""
    tiles, n_cells, max_cells = [], 0, 256 * width
    for tile_lanes in lanes.reshape(-1, width):
        members = tile_lanes[tile_lanes >= 0]
        features["cell_stride"][members], features["first_cell"][members] = width, n_cells + np.arange(members.size)
        size = width * int(features["n_bins"][members].max())
        tiles.append((n_cells, size, members.size, 0, 0))
        n_cells += size
    for f in np.flatnonzero(features["n_planes"] > 1).tolist():
        features["cell_stride"][f], features["first_cell"][f], size = 1, n_cells, int(features["n_bins"][f])
        tiles += [(n_cells + first, min(max_cells, size - first), 0, f, first) for first in range(0, size, max_cells)]
        n_cells += size
    return np.array(tiles, Tile.dtype), -(-n_cells // 16) * 16  # Planes start on cache lines.
