"""A sparse table's bins on a back end."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from emberboost.base import log
from emberboost.binning.binned_rows import BinnedRows
from emberboost.binning.bins import Bins
from emberboost.binning.sparse.bundles import RowCells, find_bundles, lay_out_rows
from emberboost.binning.sparse.nonzeros import Entries
from emberboost.runtime.backend import Backend

if TYPE_CHECKING:
    from emberboost.runtime.cpu import CpuBackend

HOST_BLOCK_ROWS = 1 << 14
DEVICE_BLOCK_ROWS = 32


class SparseRows(BinnedRows):
    """Entries feature by feature, which route rows; and on demand row by row, which feed histograms. No planes."""

    def __init__(self, backend: Backend, host: CpuBackend, bins: Bins, entries: Entries, may_bundle: bool) -> None:
        super().__init__(backend, bins, entries.n_rows, backend.empty(0, np.uint8))
        self.host = host
        self.entries = entries
        self.may_bundle = may_bundle
        self.columns = tuple(map(backend.upload, (*entries[1:], bins.zero_bins)))
        self.block_rows = HOST_BLOCK_ROWS if backend.device_type == "cpu" else DEVICE_BLOCK_ROWS
        self.n_blocks = -(-self.n_rows // self.block_rows)
        # A recorded launch cannot allocate. Fits may share this, as a device runs one launch at a time.
        self._scratch = None if backend.device_type == "cpu" else backend.empty(self.n_rows, np.int32)
        self._by_rows: RowCells | None = None

    @classmethod
    def of(cls, rows: BinnedRows) -> SparseRows:
        """Return any rows as sparse ones."""
        if isinstance(rows, SparseRows):
            return rows
        from emberboost.runtime.cpu import CpuBackend  # It imports this module.

        planes = rows.backend.download(rows.planes).reshape(rows.bins.n_planes, rows.n_rows)
        return cls(rows.backend, CpuBackend(), rows.bins, Entries.from_planes(planes, rows.bins), may_bundle=True)

    def on(self, backend: Backend) -> SparseRows:
        return SparseRows(backend, self.host, self.bins, self.entries, self.may_bundle)

    def take(self, rows: np.ndarray) -> SparseRows:
        return SparseRows(self.backend, self.host, self.bins, self.entries.take(rows.astype(np.int64)), self.may_bundle)

    def by_rows(self, backend: Backend) -> RowCells:
        """`backend` reads the result, and lends its threads if it is the CPU."""
        if self._by_rows is None:
            host = cast("CpuBackend", backend) if backend.device_type == "cpu" else self.host
            bundles = find_bundles(self.entries, self.bins, self.may_bundle)
            starts, cells, n_bundles, codes, cell_of_code = lay_out_rows(host, self.entries, self.bins, bundles)
            log.debug(f"{np.count_nonzero(bundles >= 0)} of {len(bundles)} sparse features lie in {n_bundles} bundles")
            upload = self.backend.upload
            self._by_rows = RowCells(upload(starts), upload(cells), n_bundles, upload(codes), upload(cell_of_code))
        return self._by_rows

    def route(
        self, backend: Backend, formula: Callable[..., None], trees: tuple[Any, ...], rest: tuple[Any, ...], n: int = 1
    ) -> None:
        """Map a formula that sends each block of rows down `n` trees."""
        scratch = backend.empty(self.n_rows, np.int32) if self._scratch is None else self._scratch
        arguments = (self.block_rows, self.n_rows, *self.columns, *trees, scratch, *rest)
        backend.map(formula, self.n_blocks, *arguments, cost=min(3 * n, 100) * self.block_rows)
