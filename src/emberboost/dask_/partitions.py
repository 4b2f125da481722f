"""Dask collections as partitions in the workers' memory, and those as pieces: rows together with their fields."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emberboost.api.dataset import Dataset
from emberboost.api.fields import FIELDS
from emberboost.base.device_arrays import import_array, is_foreign_array, to_host
from emberboost.base.errors import InputError
from emberboost.dask_.cluster import Cluster
from emberboost.dask_.connections import WorkerLostError
from emberboost.data.inference import suggest
from emberboost.data.sources import open_source
from emberboost.data.table import MAX_ROWS
from emberboost.data.targets import read_group

Fields = dict[str, np.ndarray]


@dataclass
class Piece:
    """Consecutive rows on one worker. Dask does not look inside, so it counts the partition's memory only once."""

    first_row: int
    n_rows: int
    parts: list[Any]  # Of the features: a partition, then the start of later ones if its last query goes on there.
    fields: Fields


def is_collection(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "to_delayed")


def delayed_parts(collection: Any, is_optimised: bool = False) -> list[Any]:
    """Optimised apart, features and labels would be computed twice, and a shuffle would order them apart."""
    if hasattr(collection, "chunks"):
        whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
        return list(whole_rows.to_delayed(optimize_graph=is_optimised).ravel())
    parts = list(collection.to_delayed(optimize_graph=is_optimised))
    # Under verify_meta=False, `from_delayed` gives its aliases their targets' keys, which breaks an array's graph.
    for key, task in parts[0].dask.items():
        if type(task).__name__ == "Alias":
            task.key = key
    return parts


@dataclass
class Partitions:
    parts: list[Any]  # Futures, or one array that the client holds.
    starts: np.ndarray  # [part + 1]

    def map(self, function: Callable[[Any], Any], cluster: Cluster) -> list[Any]:
        """Return the function of each part that has rows, worked out where it lies."""
        parts = [part for part, length in zip(self.parts, np.diff(self.starts), strict=True) if length]
        if isinstance(self.parts[0], np.ndarray):
            return list(map(function, parts))
        return cluster.gather(cluster.client.map(function, parts, pure=False))

    def between(self, start: int, stop: int, client: Any) -> list[Any]:
        """Return the parts that hold these rows, cut to them where they are."""
        found = []
        for index in range(int(np.searchsorted(self.starts, start, "right")) - 1, len(self.parts)):
            part, (first, last) = self.parts[index], self.starts[index : index + 2].tolist()
            if first >= stop:
                break
            limits = max(start - first, 0), min(stop, last) - first
            if isinstance(part, np.ndarray):
                found.append(part[slice(*limits)])
            elif first < last:
                found.append(part if limits == (0, last - first) else client.submit(_cut, part, *limits, pure=False))
        return found


@dataclass
class Rows:
    """One set. `prepare` turns a piece's fields into what a Dataset takes."""

    data: Partitions
    fields: dict[str, Partitions]
    group_starts: np.ndarray | None
    prepare: Callable[[Fields], Fields] | None = None


def load(cluster: Cluster, datasets: Sequence[Dataset]) -> list[Rows]:
    """Compute the partitions of these sets, and leave them where Dask puts them."""
    if datasets[0].reference is not None:
        raise InputError(
            "On Dask, the training set finds its own bins. Remove its reference, or use forcedbins_filename."
        )
    return load_values(cluster, [_split_columns(dataset, datasets[0]) for dataset in datasets])


def load_values(cluster: Cluster, sets: list[dict[str, Any]]) -> list[Rows]:
    """Each set is its "data" and its fields."""
    from dask import delayed

    if not is_collection(data := sets[0]["data"]):
        raise TypeError(
            f"The training data must be a Dask Array or DataFrame, not {type(data).__name__}. "
            "Wrap it with dask.array.from_array or dask.dataframe.from_pandas, or train without Dask."
        )
    lazy = {}
    for role, value in (item for values in sets for item in values.items()):
        if is_collection(value):
            lazy[id(value)] = delayed_parts(value)
        elif role == "data":
            lazy[id(value)] = [delayed(value, traverse=False)]
    futures = cluster.client.compute([part for parts in lazy.values() for part in parts], optimize_graph=False)
    lengths = cluster.gather(cluster.client.map(_length, futures, pure=False))
    loaded, first = {}, 0
    for identity, parts in lazy.items():
        own = slice(first, first := first + len(parts))
        loaded[identity] = Partitions(futures[own], np.cumsum([0, *lengths[own]]))
    return [
        _rows_of(cluster, {role: loaded.get(id(value)) or _held(value) for role, value in values.items()})
        for values in sets
    ]


def _split_columns(dataset: Dataset, train_set: Dataset) -> dict[str, Any]:
    """Return the "data" and the fields. One that names a column takes it out of the data; `group` as "query_ids"."""
    if dataset.data is None or dataset._is_subset:
        raise InputError("On Dask, a Dataset must hold its raw data: it cannot be constructed, or a subset.")
    values, columns, taken = {}, list(getattr(dataset.data, "columns", ())), []
    for role in FIELDS:
        value, inherited = getattr(dataset, role), getattr(train_set, role)
        if value is None and isinstance(inherited, str) and inherited in columns:
            value = inherited
        if isinstance(value, str):
            if value not in columns:
                raise InputError(
                    f"{role}={value!r} names no column of the data.{suggest(value, list(map(str, columns)))}"
                )
            taken.append(value)
            values["query_ids" if role == "group" else role] = dataset.data[value]
        elif value is not None:
            values[role] = value
    return {"data": dataset.data[[x for x in columns if x not in taken]] if taken else dataset.data} | values


def _held(field: Any) -> Partitions:
    return Partitions([array := as_array(field)], np.array([0, len(array)]))


def _rows_of(cluster: Cluster, fields: dict[str, Partitions]) -> Rows:
    data, sizes = fields.pop("data"), None
    n_rows = int(data.starts[-1])
    if n_rows == 0:
        raise InputError("The data is empty: it has no rows.")
    if n_rows > MAX_ROWS:
        raise InputError(f"The data has {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
    if "group" in fields:
        sizes = np.concatenate([[0], *(part.reshape(-1) for part in fields.pop("group").map(as_array, cluster))])
    if "query_ids" in fields:
        ids, counts = map(np.concatenate, zip(*fields.pop("query_ids").map(_runs_of, cluster), strict=True))
        ids, n_runs = _runs_of(ids)  # A query that spans partitions has a run in each.
        sizes = np.add.reduceat(counts, n_runs.cumsum() - n_runs)
        if (is_again := ~np.isin(np.arange(len(ids)), np.unique(ids, return_index=True)[1])).any():
            row = sizes[: np.argmax(is_again)].sum()
            raise InputError(f"The rows of each query must be together, but row {row} returns to an earlier query id.")
    for name, field in fields.items():
        if (length := field.starts[-1]) != n_rows:
            advice = " For several outputs, give it a column for each." * (name == "init_score")
            raise InputError(f"Length of {name} ({length}) differs from the number of rows ({n_rows}).{advice}")
    return Rows(data, fields, None if sizes is None else read_group(sizes, n_rows))


def _runs_of(part: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return each run of equal values as its value and its length."""
    values = as_array(part)
    firsts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    return values[firsts], np.diff(firsts, append=len(values))


def place(cluster: Cluster, sets: Sequence[Rows]) -> dict[str, list[list[Any]]]:
    """Bring each partition's fields to it. Return the futures of pieces[worker][set], in the order of their rows."""
    client, partitions = cluster.client, [part for rows in sets for part in rows.data.parts]
    cluster.wait(partitions)
    holders = client.who_has(partitions)
    placed: dict[str, list[list[Any]]] = {}
    for index, rows in enumerate(sets):
        starts, queries, load = rows.data.starts, rows.group_starts, Counter[str]()
        if queries is not None:  # A query goes with the partition that it begins in.
            starts = queries[np.searchsorted(queries, starts)]
        for part, start, stop in zip(rows.data.parts, starts.tolist(), starts[1:].tolist(), strict=False):
            if start == stop:
                continue
            if not holders.get(part.key):
                raise WorkerLostError("A worker was lost with its partitions.")
            address = min(sorted(holders[part.key]), key=load.__getitem__)
            load[address] += stop - start
            fields = {name: field.between(start, stop, client) for name, field in rows.fields.items()}
            if queries is not None:
                first, last = np.searchsorted(queries, [start, stop])
                fields["group"] = [np.diff(queries[first : last + 1])]
            features = rows.data.between(start, stop, client)
            piece = client.submit(_join, start, stop - start, features, fields, workers=[address], pure=False)
            placed.setdefault(address, [[] for _ in sets])[index].append(piece)
    cluster.wait([piece for own in placed.values() for pieces in own for piece in pieces], placed)
    return placed


def as_array(field: Any) -> np.ndarray:
    if hasattr(field, "column_names"):  # An Arrow table.
        return np.column_stack([np.asarray(column) for column in field.columns])
    is_on_device = is_foreign_array(field) and not hasattr(field, "to_numpy")
    return np.atleast_1d(np.asarray(to_host(import_array(field)) if is_on_device else field))


def _length(part: Any) -> int:
    return int(part.shape[0] if getattr(part, "shape", ()) else open_source(part).n_rows)


def _cut(part: Any, start: int, stop: int) -> Any:
    return (part.tocsr() if hasattr(part, "tocsr") else getattr(part, "iloc", part))[start:stop]


def _join(first_row: int, n_rows: int, parts: list[Any], fields: dict[str, list[Any]]) -> Piece:
    if sum(map(_length, parts)) != n_rows:
        raise InputError(f"The partition from row {first_row} had another length when Dask computed it again.")
    arrays = {name: [as_array(part) for part in own] for name, own in fields.items()}
    joined = {name: own[0] if len(own) == 1 else np.concatenate(own) for name, own in arrays.items()}
    return Piece(first_row, n_rows, parts, joined)
