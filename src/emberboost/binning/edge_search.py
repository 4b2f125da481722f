"""Find every column's bins from a sample that is drawn, sorted and cut on the back end."""

from __future__ import annotations

import json
import operator
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from emberboost.base import log
from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError
from emberboost.binning.bins import Bins, Mappers, categorical_mapper
from emberboost.binning.blocks import is_in_memory, place
from emberboost.binning.edge_kernels import EdgeSearch, find_edges
from emberboost.binning.kernels import gather_sample, sample_row
from emberboost.binning.sparse.sample import sort_by_column
from emberboost.data.missing import MISSING_NAN, MISSING_NONE, MISSING_ZERO
from emberboost.data.schema import Schema
from emberboost.data.streamed import bands_of
from emberboost.data.table import ArrayTable, SparseTable, Table
from emberboost.params import Params
from emberboost.runtime.backend import Backend, Buffer, Matrix
from emberboost.runtime.collective import Collective
from emberboost.runtime.cpu import CpuBackend

MAX_FORCED_BYTES = 64 << 20
GATHERED_ROWS = 64
GATHERED_COLUMNS = 8  # One 32-byte sector of a float32 row.
MIN_BAND_BYTES = 256 << 20  # Of the sample, sorted at once.


def find_bins(
    backend: Backend, table: Table, whole: Matrix | None, schema: Schema, params: Params, collective: Collective
) -> Bins:
    """`whole` is the table on the back end, if it is there in one piece, or just its sampled rows."""
    max_bins = _max_bins(params, table.n_features)
    forced = _forced_edges(params.forcedbins_filename, schema)

    def search(source: Table, placed: Matrix | None, within: range, columns: range) -> Mappers:
        """Search some of the table's `columns`, which lie `within` the source."""
        categorical = tuple(column - columns.start for column in schema.categorical if column in columns)
        own_schema = Schema(schema.feature_names[columns.start : columns.stop], categorical)
        own_forced = {column - columns.start: edges for column, edges in forced.items() if column in columns}
        own_max_bins = max_bins[columns.start : columns.stop]
        return _search(backend, source, placed, within, own_schema, params, own_max_bins, own_forced)

    if collective.n_workers == 1:
        bands = _bands_to_sort(table, params) if whole else [range(table.n_features)]
        return Bins(reduce(operator.add, [search(table, whole, band, band) for band in bands]), schema.gaps_are_missing)
    # Each shard takes the sample of some columns, so that none holds another's rows.
    limits = [table.n_features * rank // collective.n_workers for rank in range(collective.n_workers + 1)]
    columns, band = range(*limits[collective.rank : collective.rank + 2]), _own_band(table, limits, params, collective)
    own = [search(band, None, range(len(columns)), columns)] if columns else []
    return Bins(
        reduce(operator.add, [mappers for found in collective.gather(own) for mappers in found]),
        schema.gaps_are_missing,
    )


def _bands_to_sort(table: Table, params: Params) -> list[range]:
    """A band's sample is about as large as the bins will be, so that they can take over its memory."""
    column_size = min(table.n_rows, params.bin_construct_sample_cnt)
    width = 1 + max(MIN_BAND_BYTES, table.n_rows * table.n_features) // (column_size * table.dtype.itemsize)
    return [range(first, min(first + width, table.n_features)) for first in range(0, table.n_features, width)]


def _own_band(table: Table, limits: list[int], params: Params, collective: Collective) -> Table:
    """Return all shards' sampled rows, in the columns from this shard's limit to the next."""
    ids = sampled_rows(CpuBackend(params.num_threads), collective.total_rows(table.n_rows), params)
    rows = collective.own_rows(ids, table.n_rows)
    if not any(collective.gather(isinstance(table, SparseTable))):
        bands = np.split(to_host(table.take(rows)), limits[1:-1], axis=1)
        return ArrayTable(np.concatenate(collective.exchange(bands)))
    own = table.select(rows) if isinstance(table, SparseTable) else SparseTable.from_dense(to_host(table.take(rows)))
    parts = [own.keeping((own.features >= a) & (own.features < b), b - a) for a, b in pairwise(limits)]
    for part, first in zip(parts, limits, strict=False):
        part.features -= first
    return SparseTable.stack(collective.exchange(parts))


def _search(
    backend: Backend,
    table: Table,
    whole: Matrix | None,
    columns: range,
    schema: Schema,
    params: Params,
    max_bins: np.ndarray,
    forced: dict[int, list[float]],
) -> Mappers:
    """Unless the table is `whole` on the back end, `columns` are all of its own."""
    searches = np.zeros(len(columns), EdgeSearch.dtype)
    searches["n_forced"][list(forced)] = [len(edges) for edges in forced.values()]
    searches["first_forced"] = searches["n_forced"].cumsum() - searches["n_forced"]
    if isinstance(table, SparseTable):
        backend = CpuBackend(params.num_threads)
        n_sampled = (rows := sampled_rows(backend, table.n_rows, params)).size
        sample, starts = sort_by_column(backend, table, rows, searches["n_forced"] > 0)
        searches["first_value"], searches["n_values"] = starts[:-1], np.diff(starts)
    else:
        sample = _sorted_sample(backend, table, whole, columns, params)
        n_sampled = sample.size // len(columns)
        searches["first_value"], searches["n_values"] = np.arange(len(columns)) * n_sampled, n_sampled
    # The sample cannot fill more bins than this, so a huge max_bin costs no memory.
    searches["room"] = np.minimum(max_bins + params.xgboost_trees, searches["n_values"] + 2 * searches["n_forced"] + 4)
    searches["room"][list(schema.categorical)] = 0
    spans = searches["room"] * (1 + (searches["n_forced"] > 0))
    searches["max_bin"], searches["first_edge"] = max_bins, spans.cumsum() - spans
    results, edges = backend.empty(searches.size, searches.dtype), backend.zeros(int(spans.sum()), np.float64)
    backend.write(results, searches)
    missing_rule = (MISSING_ZERO if params.zero_as_missing else MISSING_NAN) if params.use_missing else MISSING_NONE
    all_forced = backend.upload(np.array([edge for column in sorted(forced) for edge in forced[column]], np.float64))
    arguments = (results, sample, all_forced, params.min_data_in_bin, missing_rule, params.xgboost_trees, edges)
    backend.map(find_edges, len(columns), *arguments, cost=20_000)

    categorical = {}
    for column in schema.categorical:
        first, n_values = searches[["first_value", "n_values"]][column].tolist()
        n_more_zeros = n_sampled - n_values if isinstance(table, SparseTable) and table.absent == 0 else 0
        limits = (int(max_bins[column]), params.min_data_in_bin, params.use_missing, n_more_zeros, params.xgboost_trees)
        values = backend.download(sample, first, first + n_values)
        categorical[column] = categorical_mapper(schema.feature_names[column], values, *limits)
    found = edges if isinstance(edges, np.ndarray) else backend.download(edges)
    return Mappers.found(backend.download(results), found, categorical)


def sampled_rows(backend: Backend, n_rows: int, params: Params) -> Buffer:
    """Return the sample's global row ids."""
    rows = backend.empty(min(n_rows, params.bin_construct_sample_cnt), np.int64)
    backend.map(sample_row, rows.size, rows.size, n_rows, params.data_random_seed, rows, cost=5)
    return rows


def _sorted_sample(backend: Backend, table: Table, whole: Matrix | None, columns: range, params: Params) -> Buffer:
    """Return sample[column, place]."""
    rows = sampled_rows(backend, (whole or table).n_rows, params)
    n_sampled = rows.size
    if whole is None and len(bands := bands_of(table)) > 1:
        sample = backend.empty(table.n_features * n_sampled, table.dtype)
        for first, band in bands:
            part = backend.download(_sorted_sample(backend, band, None, range(band.n_features), params))
            backend.write(sample, part, first * n_sampled)
        return sample
    if whole is None:
        whole = place(backend, table, backend.download(rows), columns)
        # A table that is not in memory may have lent its owner's own array.
        if is_in_memory(table) and table.is_column_major and whole.values.dtype == table.dtype:
            backend.sort_columns(whole.values, n_sampled)
            return whole.values
        rows = backend.upload(np.arange(n_sampled, dtype=np.int64))
    sample = backend.empty(len(columns) * n_sampled, table.dtype)
    # A CPU thread takes a few rows, which stay in its cache, through all columns.
    height, width = backend.pick(cpu=(GATHERED_ROWS, len(columns)), gpu=(1, GATHERED_COLUMNS))
    source = (whole, columns.start, len(columns), rows, n_sampled)
    n_items = -(-len(columns) // width) * -(-n_sampled // height)
    backend.map(gather_sample, n_items, height, width, *source, sample, cost=height * width)
    backend.sort_columns(sample, n_sampled)
    return sample


def _max_bins(params: Params, n_columns: int) -> np.ndarray:
    if not params.max_bin_by_feature:
        return np.full(n_columns, params.max_bin, np.int64)
    if len(params.max_bin_by_feature) != n_columns or min(params.max_bin_by_feature) < 2:
        raise InputError(
            f"max_bin_by_feature needs a number of at least 2 for each of the {n_columns} columns, but it has "
            f"{len(params.max_bin_by_feature)}, the least being {min(params.max_bin_by_feature)}."
        )
    return np.array(params.max_bin_by_feature, np.int64)


def _as_list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError(f"{value!r:.50} is not a list")
    return value


def _forced_edges(path: str, schema: Schema) -> dict[int, list[float]]:
    """Read LightGBM's forced bins file: a JSON list of {"feature": index, "bin_upper_bound": [numbers]}."""
    forced: dict[int, list[float]] = {}
    if not path:
        return forced
    try:
        with open(path, "rb") as file:
            text = file.read(MAX_FORCED_BYTES + 1)
        if len(text) > MAX_FORCED_BYTES:
            raise ValueError(f"it is larger than {MAX_FORCED_BYTES >> 20} MB")
        for entry in _as_list(json.loads(text)):
            column, edges = entry["feature"], [float(edge) for edge in _as_list(entry["bin_upper_bound"])]
            if not (type(column) is int and 0 <= column < schema.n_features and np.isfinite(edges).all()):
                raise ValueError(
                    f"feature {column!r} is not one of the {schema.n_features} columns, or has a bound that is not "
                    "finite"
                )
            if column in schema.categorical:
                log.warning(f"Column '{schema.feature_names[column]}' is categorical, so its forced bins are not used.")
            forced[column] = list(dict.fromkeys(forced.get(column, []) + edges))
    except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise InputError(
            f"forcedbins_filename='{path}' cannot be used: {error}. It should hold JSON such as "
            '[{"feature": 0, "bin_upper_bound": [0.5, 1.5]}].'
        ) from error
    return forced
