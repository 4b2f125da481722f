"""A table in bins, kept on the back end that binned it."""

from __future__ import annotations

import weakref
from collections.abc import Callable

import numpy as np

from emberboost.base.errors import InputError
from emberboost.base.memory import require_room
from emberboost.binning.binned_rows import BinnedRows
from emberboost.binning.bins import Bins, Mappers
from emberboost.binning.dense import bin_dense, require_room_for_planes
from emberboost.binning.edge_search import find_bins
from emberboost.binning.raw_values import (
    Values,
    copy_values,
    join_values,
    take_values,
    values_from_arrays,
    values_to_arrays,
)
from emberboost.binning.sparse.nonzeros import Entries, bin_entries
from emberboost.binning.sparse.rows import SparseRows
from emberboost.data.schema import Schema
from emberboost.data.streamed import bands_of
from emberboost.data.table import MAX_ROWS, ArrayTable, SparseTable, Table
from emberboost.params import Params
from emberboost.runtime.backend import Backend
from emberboost.runtime.collective import Collective
from emberboost.runtime.cpu import CpuBackend
from emberboost.runtime.select import cpu_backend, select_backend, select_for_array, with_cpu_fallback

BINNING_PARAMS = frozenset(
    {
        "max_bin",
        "max_bin_by_feature",
        "min_data_in_bin",
        "bin_construct_sample_cnt",
        "data_random_seed",
        "use_missing",
        "zero_as_missing",
        "forcedbins_filename",
        "linear_tree",
    }
)
COLUMN_BYTES = 500  # About what one column's records, name and range take.
CELLS_PER_ENTRY = 8  # A sparse table with up to this many cells for each entry is kept in planes.
SPARSE_ARRAYS = ("entry_facts", "entry_starts", "entry_rows", "entry_bins")
_DAMAGED = "The stored bins are damaged: {}. Build the Dataset again."


class BinnedSet:
    def __init__(self, rows: BinnedRows, values: Values | None = None) -> None:
        self.values = values  # Kept only for linear trees.
        self._copies = [rows]  # One for each back end that has needed them.
        self.bins = rows.bins
        self.n_rows = rows.n_rows
        self._whole: Callable[[], BinnedSet | None] = lambda: None  # That `subset` took it from.
        self._places: np.ndarray | None = None

    @property
    def mappers(self) -> Mappers:
        return self.bins.mappers

    @property
    def n_features(self) -> int:
        return len(self.mappers)

    @property
    def feature_infos(self) -> list[str]:
        return self.bins.feature_infos

    @property
    def backend(self) -> Backend:
        return self._copies[0].backend

    @property
    def is_sparse(self) -> bool:
        return isinstance(self._copies[0], SparseRows)

    @property
    def n_bytes(self) -> int:
        """Of one copy of the bins."""
        rows = self._copies[0]
        return rows.entries.rows.nbytes + rows.entries.bins.nbytes if isinstance(rows, SparseRows) else rows.planes.size

    @property
    def n_cells(self) -> int:
        """Of a dense table that takes about as long to train on."""
        rows = self._copies[0]
        return (
            CELLS_PER_ENTRY * rows.entries.rows.size if isinstance(rows, SparseRows) else self.n_rows * self.n_features
        )

    @classmethod
    def build(
        cls,
        table: Table,
        schema: Schema,
        params: Params,
        reference: BinnedSet | None = None,
        collective: Collective | None = None,
    ) -> BinnedSet:
        """Bin a table, with the edges of `reference` if there is one."""
        if reference or collective:  # The reference decides the device, and a worker cannot start again alone.
            return cls._build(table, schema, params, reference, collective)
        return with_cpu_fallback(params, lambda params: cls._build(table, schema, params, None, None))

    @classmethod
    def _build(
        cls, table: Table, schema: Schema, params: Params, reference: BinnedSet | None, collective: Collective | None
    ) -> BinnedSet:
        backend = reference.backend if reference else _backend_for(table, params)
        if reference is None:
            _require_room_to_sample(backend, table, params)
        bins, shards = reference.bins if reference else None, collective or Collective()
        if isinstance(table, SparseTable):
            rows = _bin_sparse(backend, table, bins or find_bins(backend, table, None, schema, params, shards), params)
        else:
            rows = bin_dense(backend, table, bins, schema, params, shards)
        return cls(rows, copy_values(table) if params.linear_tree else None)

    def on(self, backend: Backend) -> BinnedRows:
        for rows in self._copies:
            if rows.is_readable_by(backend):
                return rows
        if isinstance(rows, SparseRows):
            self._copies.append(rows.on(backend))
        else:
            self._copies.append(BinnedRows(backend, self.bins, self.n_rows, backend.upload(self._planes())))
        return self._copies[-1]

    def subset(self, rows: np.ndarray) -> BinnedSet:
        rows = np.asarray(rows)
        if rows.size and not 0 <= rows.min() <= rows.max() < self.n_rows:
            raise InputError(f"A subset's rows must lie from 0 to {self.n_rows - 1}, not {rows.min()} to {rows.max()}.")
        part = BinnedSet(self._copies[0].take(rows), None if self.values is None else take_values(self.values, rows))
        if 2 * rows.size >= self.n_rows and (rows[1:] > rows[:-1]).all():
            part._whole, part._places = weakref.ref(self), rows
        return part

    def as_mask(self) -> tuple[BinnedSet, np.ndarray | None]:
        """Return a set that is at most twice as long and holds these rows, and their places in it unless it is this."""
        whole = self._whole()
        return (self, None) if whole is None else (whole, self._places)

    def joined(self, other: BinnedSet) -> BinnedSet:
        """Return this set's columns followed by the other's."""
        values = None if self.values is None or other.values is None else join_values(self.values, other.values)
        bins = Bins(self.mappers + other.mappers)
        if self.is_sparse or other.is_sparse:
            left, right = SparseRows.of(self._copies[0]), SparseRows.of(other._copies[0])
            entries = left.entries.beside(right.entries)
            return BinnedSet(SparseRows(self.backend, left.host, bins, entries, left.may_bundle), values)
        planes = self.backend.upload(np.concatenate([self._planes(), other._planes()]))
        return BinnedSet(BinnedRows(self.backend, bins, self.n_rows, planes), values)

    def _planes(self) -> np.ndarray:
        return self.backend.download(self._copies[0].planes).reshape(self.bins.n_planes, self.n_rows)

    def to_arrays(self) -> dict[str, np.ndarray]:
        rows = self._copies[0]
        if isinstance(rows, SparseRows):
            facts = np.array([rows.n_rows, rows.may_bundle], np.int64)
            own = dict(zip(SPARSE_ARRAYS, (facts, *rows.entries[1:]), strict=True))
        else:
            own = {"planes": self._planes()}
        return {**self.bins.to_arrays(), **own, **values_to_arrays(self.values)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> BinnedSet:
        """Rebuild what `to_arrays` gave, trusting none of it: kernels index histograms by these bins."""
        is_sparse = not arrays.keys().isdisjoint(SPARSE_ARRAYS)
        if absent := {"edges", "kinds", "ranges", *(SPARSE_ARRAYS if is_sparse else ["planes"])} - arrays.keys():
            raise InputError(_DAMAGED.format(f"{min(absent)} is absent"))
        bins = Bins.from_arrays(arrays)
        rows = _read_entries(arrays, bins) if is_sparse else _read_planes(arrays["planes"], bins)
        return cls(rows, values_from_arrays(arrays, rows.n_rows, len(bins.mappers)))

    def __reduce__(self) -> tuple[object, ...]:
        return BinnedSet.from_arrays, (self.to_arrays(),)


def _bin_sparse(backend: Backend, table: SparseTable, bins: Bins, params: Params) -> BinnedRows:
    """Keep only the entries, unless planes take little more room: they are then much the faster to train on."""
    host = CpuBackend(params.num_threads)
    entries = bin_entries(host, table, bins)
    if params.is_enable_sparse and bins.n_planes * table.n_rows > CELLS_PER_ENTRY * entries.rows.size:
        return SparseRows(backend, host, bins, entries, params.enable_bundle)
    require_room_for_planes(bins, table.n_rows, "Use fewer rows or columns, or leave is_enable_sparse at true.")
    return BinnedRows(backend, bins, table.n_rows, backend.upload(entries.to_planes(host, bins)))


def _read_planes(planes: np.ndarray, bins: Bins) -> BinnedRows:
    if (
        planes.dtype != np.uint8
        or planes.ndim != 2
        or len(planes) != bins.n_planes
        or not 0 < planes.shape[1] <= MAX_ROWS
    ):
        raise InputError(_DAMAGED.format("their planes have the wrong shape"))
    for column, first, n_planes, n_bins in bins.features[["column", "first_plane", "n_planes", "n_bins"]].tolist():
        values = sum(planes[first + byte].astype(np.int64) << (8 * byte) for byte in range(n_planes))
        if np.max(values) >= n_bins:
            raise InputError(_DAMAGED.format(f"column {column} has a bin past its last"))
    return BinnedRows(cpu_backend(), bins, planes.shape[1], np.array(planes).reshape(-1))


def _read_entries(arrays: dict[str, np.ndarray], bins: Bins) -> SparseRows:
    facts, *lists = (np.require(arrays[name], requirements=["C", "A", "W"]) for name in SPARSE_ARRAYS)
    n_rows, may_bundle = facts.tolist() if facts.dtype == np.int64 and facts.shape == (2,) else (0, 0)
    entries, host = Entries(n_rows, *lists), CpuBackend()
    if fault := entries.fault(bins):
        raise InputError(_DAMAGED.format(fault))
    return SparseRows(host, host, bins, entries, bool(may_bundle))


def _require_room_to_sample(backend: Backend, table: Table, params: Params) -> None:
    """The CPU sorts a copy of the sample. A sparse one is no larger than its table."""
    n_rows = min(table.n_rows, params.bin_construct_sample_cnt)
    n_sampled = 0 if isinstance(table, SparseTable) else n_rows
    n_copies = (not isinstance(table, ArrayTable) and len(bands_of(table)) == 1) + (backend.device_type == "cpu")
    column_bytes = n_copies * n_sampled * table.dtype.itemsize + 16 * min(n_sampled, params.max_bin) + COLUMN_BYTES
    require_room(
        table.n_features * column_bytes,
        f"Finding bins from {n_rows:,} rows of {table.n_features:,} columns",
        "Drop empty and rare columns, or lower bin_construct_sample_cnt.",
    )


def _backend_for(table: Table, params: Params) -> Backend:
    if table.on_device:
        return select_for_array(params, table.block(0, 0))
    n_cells = table.n_rows * table.n_features
    if isinstance(table, SparseTable):
        n_cells = min(n_cells, CELLS_PER_ENTRY * len(table.values))
    return select_backend(params, n_cells * params.num_iterations)
