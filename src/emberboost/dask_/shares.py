"""A worker's share of one set: its pieces as one table with its targets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from emberboost.api.bins import Bins
from emberboost.api.dataset import Dataset
from emberboost.base.device_arrays import array_module, to_host
from emberboost.base.errors import InputError
from emberboost.dask_.allreduce import DaskCollective
from emberboost.dask_.partitions import Fields, Piece
from emberboost.dask_.schemas import open_partition
from emberboost.data import Schema, Table, Targets, read_targets
from emberboost.data.frame import Frame
from emberboost.data.matching import conform
from emberboost.data.table import ArrayTable, SparseTable, StackedTable
from emberboost.data.targets import read_weight

FINGERPRINT_CELLS = 1 << 18  # Of the features.


class SharedDataset(Dataset):
    """What a Session, and a user's objective or metric, see of a share."""

    def __init__(self, share: Share, table: Table, bins: Bins, params: Mapping[str, Any]) -> None:
        super().__init__(table, params=params)
        self._bins, self._targets = bins, share.targets
        self._has_label, self._collective = share.has_label, share.collective

    def _build(self, fit_params: Mapping[str, Any]) -> tuple[Bins, Targets]:
        return self._built("the bins")


class Share:
    def __init__(
        self, pieces: list[Piece], collective: DaskCollective, prepare: Callable[[Fields], Fields] | None
    ) -> None:
        starts = np.cumsum([0, *(piece.n_rows for piece in pieces)])
        runs = [(start, piece.first_row) for start, piece in zip(starts, pieces, strict=False)]
        self.collective = collective.holding(np.array(runs or [(0, 0)], np.int64))
        self.sources: list[Table | Frame] = []
        self._first_rows, parts = [], []
        for piece in pieces:
            with _naming(piece.first_row):
                parts.append(_read_fields(piece.n_rows, prepare(piece.fields) if prepare else piece.fields))
        has_label = any("label" in piece.fields for piece in pieces)
        facts = collective.gather((int(starts[-1]), has_label, list(map(_emptied, parts))))
        counts, have_labels, shapes = zip(*facts, strict=True)
        self.total_rows, self.has_label = sum(counts), any(have_labels)
        self.targets = _joined(parts, [shape for own in shapes for shape in own])
        for piece in pieces:
            self._first_rows += [piece.first_row] * len(piece.parts)
            with _naming(piece.first_row):
                self.sources += map(open_partition, piece.parts)

    def table(self, schema: Schema) -> Table:
        tables = []
        for first_row, source in zip(self._first_rows, self.sources, strict=True):
            with _naming(first_row):
                tables.append(conform(source, schema, check_shape=True))
        if any(self.collective.gather(any(isinstance(table, SparseTable) for table in tables))):
            return _sparse_table(tables, schema.n_features)
        if len(tables) < 2:
            return tables[0] if tables else ArrayTable(np.empty((0, schema.n_features), np.float32))
        if all(table.on_device for table in tables):
            blocks = [table.block(0, table.n_rows) for table in tables]
            return ArrayTable(array_module(blocks[0]).concatenate(blocks), on_device=True)
        return StackedTable([ArrayTable(to_host(t.block(0, t.n_rows))) if t.on_device else t for t in tables])

    def fingerprint(self, table: Table) -> bytes:
        """Digest the targets and a sample of the features, alike for any partitions."""
        targets, collective = self.targets, self.collective
        step = max(self.total_rows * table.n_features // FINGERPRINT_CELLS, 1)
        sampled = collective.own_rows(np.arange(0, self.total_rows, step), table.n_rows)
        sample = to_host(table.take(sampled)).astype(np.float64)
        cells = collective.row_ids(sampled)[:, None] * table.n_features + np.arange(table.n_features)
        sums = [_digest(_keys(cells.reshape(-1)), np.where(np.isnan(sample), np.nan, sample + 0.0).reshape(-1))]
        keys = _keys(collective.row_ids(np.arange(table.n_rows)))
        for field in (targets.label, targets.weight, targets.init_score, targets.position):
            sums += [np.uint64(0)] if field is None else [_digest(keys, values) for values in np.atleast_2d(field)]
        sums.append(np.uint64(0) if targets.group_starts is None else keys[targets.group_starts[:-1]].sum())
        return collective.sum(np.array(sums, np.uint64)).astype("<u8").tobytes()


def _sparse_table(tables: list[Table], n_features: int) -> Table:
    parts = [t if isinstance(t, SparseTable) else SparseTable.from_dense(to_host(t.block(0, t.n_rows))) for t in tables]
    return SparseTable.stack(parts or [SparseTable.from_dense(np.zeros((0, n_features), np.float32))])


def _keys(ids: np.ndarray) -> np.ndarray:
    keys = (ids.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return keys ^ (keys >> np.uint64(29))


def _digest(keys: np.ndarray, values: np.ndarray) -> Any:
    """A sum modulo 2^64, so that workers add up."""
    bits = np.ascontiguousarray(values).view(f"u{values.itemsize}").astype(np.uint64)
    return np.dot(keys, bits ^ (bits >> np.uint64(32)))


@contextmanager
def _naming(first_row: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if first_row:
            error.args = (f"Counting from row {first_row}, where a partition starts: {error}",)
        raise


def _read_fields(n_rows: int, fields: Fields) -> Targets:
    others = {name: values for name, values in fields.items() if name != "weight"}
    targets, weight = read_targets(n_rows, **({"label": None} | others)), fields.get("weight")
    if weight is None:
        return targets
    # One partition may well have no weight at all, so a last row stands for the others.
    padded = read_weight(np.concatenate([weight, np.ones((1, *weight.shape[1:]), weight.dtype)]), n_rows + 1)
    return replace(targets, weight=None if padded is None else padded[:-1])


def _emptied(targets: Targets) -> Targets:
    fields = {name: None if values is None else values[..., :0].copy() for name, values in vars(targets).items()}
    return Targets(**fields)  # type: ignore[arg-type]


def _joined(parts: list[Targets], shapes: list[Targets]) -> Targets:
    """`shapes` are all workers' parts without their rows. Every worker gets the same fields, even with no rows."""
    fields: dict[str, Any] = {}
    for name in ("label", "weight", "init_score", "position"):
        if kinds := [values for shape in shapes if (values := getattr(shape, name)) is not None]:
            if len({kind.shape for kind in kinds}) > 1:
                raise InputError(f"The partitions of {name} differ in their number of columns.")
            own = [np.ones(part.n_rows, np.float32) if (x := getattr(part, name)) is None else x for part in parts]
            fields[name] = np.concatenate([kinds[0], *own], axis=-1)
    if shapes[0].group_starts is not None:
        sizes = [np.diff(part.group_starts) for part in parts if part.group_starts is not None]
        fields["group_starts"] = np.concatenate([[0], *sizes]).cumsum().astype(np.int64)
    return Targets(**fields)
