"""A table's bins on a back end."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from emberboost.binning.bins import Bins
from emberboost.binning.kernels import FEATURES_PER_ITEM, bin_values, pack_row, take_row
from emberboost.runtime.backend import Backend, Buffer, Matrix


class BinnedRows:
    """Column-major planes of bytes, which route rows; and on demand row-major tiles, which feed histograms."""

    def __init__(self, backend: Backend, bins: Bins, n_rows: int, planes: Buffer | None = None) -> None:
        self.backend = backend
        self.bins = bins
        self.n_rows = n_rows
        self.planes = backend.empty(bins.n_planes * n_rows, np.uint8) if planes is None else planes
        self.is_streamed = False  # Built in passes, so memory matters more than speed.
        self._packed: dict[int, Buffer] = {}
        self.cpu_layout: Any = None  # What the CPU grows trees from, kept for the next model on these rows.

    def fill(self, blocks: Iterable[Matrix], columns: range) -> None:
        """Bin consecutive blocks of rows, which hold these columns."""
        backend, bins, first_row = self.backend, self.bins, 0
        own = bins.features[(bins.features["column"] >= columns.start) & (bins.features["column"] < columns.stop)]
        own["column"] -= columns.start
        has_own_loop = (own["categorical_index"] < 0) & (backend.device_type == "cpu")
        numeric, mapped = own[has_own_loop], own[~has_own_loop]
        features, edges, category_bins = map(backend.upload, (mapped, bins.edges, bins.category_bins))
        tables = (features, len(mapped), edges, category_bins)
        n_groups = -(-len(mapped) // FEATURES_PER_ITEM)
        for block in blocks:
            target = (self.planes, self.n_rows, first_row)
            if numeric.size:
                from emberboost.binning.cpu import bin_numbers

                bin_numbers(backend, block, numeric, edges, *target)
            if n_groups:
                backend.map(bin_values, n_groups * block.n_rows, *block, *tables, *target, cost=15 * FEATURES_PER_ITEM)
            first_row += block.n_rows

    def take(self, rows: np.ndarray) -> BinnedRows:
        taken, n_planes = BinnedRows(self.backend, self.bins, len(rows)), self.bins.n_planes
        source = (self.planes, self.n_rows, self.backend.upload(rows.astype(np.int32)))
        self.backend.map(take_row, len(rows), *source, n_planes, taken.planes, len(rows), cost=n_planes)
        taken.is_streamed = self.is_streamed
        return taken

    def is_readable_by(self, backend: Backend) -> bool:
        return backend is self.backend or backend.device_type == self.backend.device_type == "cpu"

    def lane_features(self, width: int) -> np.ndarray:
        """Return the byte-sized features, `width` to a tile, padded with -1. Like numbers of bins share a tile."""
        features = self.bins.features
        narrow = np.flatnonzero(features["n_planes"] == 1)
        lanes = np.full(-(-narrow.size // width) * width, -1, np.int32)
        lanes[: narrow.size] = narrow[np.argsort(-features["n_bins"][narrow], kind="stable")]
        return lanes

    def packed(self, backend: Backend, width: int) -> Buffer:
        """Return bins[tile, row, lane], as 64-bit words, in the order of `lane_features`."""
        if width not in self._packed:
            lanes = self.lane_features(width)
            lane_planes = np.where(lanes < 0, -1, self.bins.features["first_plane"][lanes]).astype(np.int32)
            packed = backend.empty(lanes.size // 8 * self.n_rows, np.uint64)
            arguments = (self.planes, self.n_rows, backend.upload(lane_planes), width // 8, packed)
            backend.map(pack_row, lanes.size // width * self.n_rows, *arguments, cost=width // 2)
            self._packed[width] = packed
        return self._packed[width]
