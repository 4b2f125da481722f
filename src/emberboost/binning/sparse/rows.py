"""A sparse table's bins on a back end."""

from __future__ import annotations

import numpy as np

from emberboost.binning.binned_rows import BinnedRows, Columns
from emberboost.binning.bins import Bins
from emberboost.binning.sparse.nonzeros import Entries
from emberboost.runtime.backend import Backend
from emberboost.runtime.cpu import CpuBackend

BYTES_PER_NONZERO = 6


class SparseRows(BinnedRows):
    """The non-zeros, feature by feature. No planes."""

    def __init__(self, backend: Backend, host: CpuBackend, bins: Bins, entries: Entries, may_bundle: bool) -> None:
        super().__init__(backend, bins, entries.n_rows, backend.empty(0, np.uint8))
        self.host = host
        self.entries = entries
        self.may_bundle = may_bundle
        tables = map(backend.upload, (entries.starts, entries.rows, bins.zero_bins))
        found = backend.upload(entries.bins.view(np.uint8))
        self.columns = Columns(self.n_rows, found, True, entries.bins.itemsize, *tables)
        # A captured launch cannot allocate. Fits may share this, as a queue runs one launch at a time.
        self.labels = backend.empty(self.n_rows, np.int32) if backend.runs_ahead else None

    @classmethod
    def of(cls, rows: BinnedRows) -> SparseRows:
        """Return any rows as sparse ones."""
        if isinstance(rows, SparseRows):
            return rows
        planes = rows.backend.download(rows.planes).reshape(rows.bins.n_planes, rows.n_rows)
        return cls(rows.backend, CpuBackend(), rows.bins, Entries.from_planes(planes, rows.bins), may_bundle=True)

    @property
    def n_bytes(self) -> int:
        return BYTES_PER_NONZERO * self.entries.rows.size

    def on(self, backend: Backend) -> SparseRows:
        return SparseRows(backend, self.host, self.bins, self.entries, self.may_bundle)

    def take(self, rows: np.ndarray) -> SparseRows:
        return SparseRows(self.backend, self.host, self.bins, self.entries.take(rows.astype(np.int64)), self.may_bundle)
