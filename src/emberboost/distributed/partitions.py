"""Dask collections as partitions in the workers' memory, and those as pieces: rows together with their fields."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emberboost.api.dataset import Dataset
from emberboost.api.fields import FIELDS
from emberboost.data.device import import_array, is_foreign_array, to_host
from emberboost.data.table import MAX_ROWS
from emberboost.data.targets import read_group
from emberboost.distributed.cluster import Cluster
from emberboost.distributed.links import WorkerLostError
from emberboost.errors import InputError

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


def whole_rows(collection: Any) -> Any:
    """Join an array's blocks across its columns."""
    if any(count > 1 for count in getattr(collection, "numblocks", ())[1:]):
        return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return collection


@dataclass
class Partitions:
    parts: list[Any]  # Futures, or one array that the client holds.
    starts: np.ndarray  # [part + 1]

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
    from dask import delayed

    if not is_collection(data := datasets[0].data):
        raise TypeError(
            f"The training data must be a Dask Array or DataFrame, not {type(data).__name__}. "
            "Wrap it with dask.array.from_array or dask.dataframe.from_pandas, or train without Dask."
        )
    lazy: dict[int, list[Any]] = {}
    for dataset in datasets:
        if dataset.data is None or dataset.used_indices is not None:
            raise InputError("On Dask, a Dataset must hold its raw data: it cannot be constructed, or a subset.")
        if not is_collection(dataset.data):
            lazy[id(dataset.data)] = [delayed(dataset.data, traverse=False)]
        for value in (dataset.data, *(getattr(dataset, name) for name in FIELDS)):
            if is_collection(value):
                # Optimised apart, features and labels would be computed twice, and a shuffle would order them apart.
                blocks = whole_rows(value).to_delayed(optimize_graph=False)
                lazy[id(value)] = list(blocks.ravel() if isinstance(blocks, np.ndarray) else blocks)
    futures = cluster.client.compute([part for parts in lazy.values() for part in parts], optimize_graph=False)
    lengths = cluster.gather(cluster.client.map(_length, futures, pure=False))
    loaded, first = {}, 0
    for identity, parts in lazy.items():
        own = slice(first, first := first + len(parts))
        loaded[identity] = Partitions(futures[own], np.cumsum([0, *lengths[own]]))
    return [_rows_of(cluster, dataset, loaded) for dataset in datasets]


def _rows_of(cluster: Cluster, dataset: Dataset, loaded: dict[int, Partitions]) -> Rows:
    data, fields = loaded[id(dataset.data)], {}
    n_rows = int(data.starts[-1])
    if n_rows == 0:
        raise InputError("The data is empty: it has no rows.")
    if n_rows > MAX_ROWS:
        raise InputError(f"The data has {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
    for name in FIELDS:
        if (value := getattr(dataset, name)) is not None and name != "group":
            if is_collection(value):
                fields[name] = loaded[id(value)]
            else:
                fields[name] = Partitions([array := as_array(value)], np.array([0, len(array)]))
            if (length := fields[name].starts[-1]) != n_rows:
                advice = " For several outputs, give it a column for each." * (name == "init_score")
                raise InputError(f"Length of {name} ({length}) differs from the number of rows ({n_rows}).{advice}")
    if is_collection(sizes := dataset.group):
        sizes = np.concatenate([as_array(part).reshape(-1) for part in cluster.gather(loaded[id(sizes)].parts)])
    return Rows(data, fields, None if sizes is None else read_group(sizes, n_rows))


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
    if len(getattr(part, "shape", ())) == 0:
        raise InputError(f"A partition must be an array, a sparse matrix or a data frame, not {type(part).__name__}.")
    return int(part.shape[0])


def _cut(part: Any, start: int, stop: int) -> Any:
    return (part.tocsr() if hasattr(part, "tocsr") else getattr(part, "iloc", part))[start:stop]


def _join(first_row: int, n_rows: int, parts: list[Any], fields: dict[str, list[Any]]) -> Piece:
    if sum(map(_length, parts)) != n_rows:
        raise InputError(f"The partition from row {first_row} had another length when Dask computed it again.")
    arrays = {name: [as_array(part) for part in own] for name, own in fields.items()}
    joined = {name: own[0] if len(own) == 1 else np.concatenate(own) for name, own in arrays.items()}
    return Piece(first_row, n_rows, parts, joined)
