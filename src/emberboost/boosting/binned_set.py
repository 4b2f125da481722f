"""A table in bins, kept on the back end that binned it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from emberboost.backends.base import Backend, Matrix
from emberboost.backends.binned_rows import BinnedRows
from emberboost.backends.collective import Collective
from emberboost.backends.select import cpu_backend, select_backend, select_for_array
from emberboost.boosting.edge_search import find_bins
from emberboost.boosting.raw_values import copy_values
from emberboost.data.bins import BinMapper, Bins
from emberboost.data.schema import Schema
from emberboost.data.table import MAX_ROWS, ArrayTable, Table
from emberboost.errors import InputError
from emberboost.memory import require_room
from emberboost.params import Params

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
COPIED_BLOCK_BYTES = 128 << 20  # For tables whose blocks have to be assembled first.
MAPPER_BYTES = 600  # About what the Python objects of one column take.


class BinnedSet:
    def __init__(self, rows: BinnedRows, values: np.ndarray | None = None) -> None:
        self.values = values  # [row, column], kept only for linear trees.
        self._copies = [rows]  # One for each back end that has needed them.
        self.bins = rows.bins
        self.n_rows = rows.n_rows

    @property
    def mappers(self) -> list[BinMapper]:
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
        backend = reference.backend if reference else _backend_for(table, params)
        if reference is None:
            _require_room_to_sample(backend, table, params)
        is_viewed = isinstance(table, ArrayTable) and table.array.dtype == table.dtype and _is_flat(table)
        block_bytes = backend.max_block_bytes if is_viewed else min(backend.max_block_bytes, COPIED_BLOCK_BYTES)
        block_rows = max(block_bytes // (table.n_features * table.dtype.itemsize), 1)
        whole = backend.place_matrix(table.block(0, table.n_rows)) if table.n_rows <= block_rows else None

        def blocks() -> Iterator[Matrix]:
            for start in range(0, table.n_rows, block_rows):
                yield whole or backend.place_matrix(table.block(start, start + block_rows))

        bins = (
            reference.bins
            if reference
            else find_bins(backend, table, whole, schema, params, collective or Collective())
        )
        if backend.device_type == "cpu":
            work = f"Binning {table.n_rows:,} rows of {len(bins.features):,} usable columns"
            require_room(bins.n_planes * table.n_rows, work, "Bins are stored densely: use fewer rows or columns.")
        rows = BinnedRows(backend, bins, table.n_rows)
        rows.is_streamed = getattr(table, "is_streamed", False)
        rows.fill(blocks())
        if table.on_device:
            backend.download(rows.planes, 0, 1)  # The caller may change or free its array once we return.
        return cls(rows, copy_values(table) if params.linear_tree else None)

    def on(self, backend: Backend) -> BinnedRows:
        for rows in self._copies:
            if rows.is_readable_by(backend):
                return rows
        self._copies.append(BinnedRows(backend, self.bins, self.n_rows, backend.upload(self._planes())))
        return self._copies[-1]

    def subset(self, rows: np.ndarray) -> BinnedSet:
        rows = np.asarray(rows)
        if rows.size and not 0 <= rows.min() <= rows.max() < self.n_rows:
            raise InputError(f"A subset's rows must lie from 0 to {self.n_rows - 1}, not {rows.min()} to {rows.max()}.")
        return BinnedSet(self._copies[0].take(rows), None if self.values is None else self.values[rows])

    def joined(self, other: BinnedSet) -> BinnedSet:
        """Return this set's columns followed by the other's."""
        planes = self.backend.upload(np.concatenate([self._planes(), other._planes()]))
        values = None if self.values is None or other.values is None else np.hstack([self.values, other.values])
        return BinnedSet(BinnedRows(self.backend, Bins(self.mappers + other.mappers), self.n_rows, planes), values)

    def _planes(self) -> np.ndarray:
        return self.backend.download(self._copies[0].planes).reshape(self.bins.n_planes, self.n_rows)

    def to_arrays(self) -> dict[str, np.ndarray]:
        values = {} if self.values is None else {"values": self.values}
        return {**self.bins.to_arrays(), "planes": self._planes(), **values}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> BinnedSet:
        """Rebuild what `to_arrays` gave, trusting none of it: kernels index histograms by these bins."""
        damaged = "The stored bins are damaged: {}. Build the Dataset again."
        if absent := {"edges", "kinds", "ranges", "planes"} - arrays.keys():
            raise InputError(damaged.format(f"{min(absent)} is absent"))
        bins, planes = Bins.from_arrays(arrays), arrays["planes"]
        if (
            planes.dtype != np.uint8
            or planes.ndim != 2
            or len(planes) != bins.n_planes
            or not 0 < planes.shape[1] <= MAX_ROWS
        ):
            raise InputError(damaged.format("their planes have the wrong shape"))
        for column, first, n_planes, n_bins in bins.features[["column", "first_plane", "n_planes", "n_bins"]].tolist():
            values = sum(planes[first + byte].astype(np.int64) << (8 * byte) for byte in range(n_planes))
            if np.max(values) >= n_bins:
                raise InputError(damaged.format(f"column {column} has a bin past its last"))
        raw = np.array(arrays["values"], order="C") if "values" in arrays else None
        if raw is not None and (raw.dtype not in ("f4", "f8") or raw.shape != (planes.shape[1], len(bins.mappers))):
            raise InputError(damaged.format("their raw values have the wrong shape"))
        return cls(BinnedRows(cpu_backend(), bins, planes.shape[1], np.array(planes).reshape(-1)), raw)

    def __reduce__(self) -> tuple[object, ...]:
        return BinnedSet.from_arrays, (self.to_arrays(),)


def _require_room_to_sample(backend: Backend, table: Table, params: Params) -> None:
    """The sample is dense even if the table is sparse, and the CPU sorts a copy of it."""
    n_sampled = min(table.n_rows, params.bin_construct_sample_cnt)
    n_copies = (not isinstance(table, ArrayTable)) + (backend.device_type == "cpu")
    column_bytes = n_copies * n_sampled * table.dtype.itemsize + 16 * min(n_sampled, params.max_bin) + MAPPER_BYTES
    require_room(
        table.n_features * column_bytes,
        f"Finding bins from {n_sampled:,} rows of {table.n_features:,} columns",
        "Sparse data is made dense: drop empty and rare columns, or lower bin_construct_sample_cnt.",
    )


def _is_flat(table: ArrayTable) -> bool:
    return bool(table.on_device or table.array.flags.c_contiguous or table.array.flags.f_contiguous)


def _backend_for(table: Table, params: Params) -> Backend:
    if table.on_device:
        return select_for_array(params, table.block(0, 0))
    return select_backend(params, table.n_rows * table.n_features * params.num_iterations)
