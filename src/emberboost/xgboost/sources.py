"""Where a matrix's rows come from: memory, an iterator of batches, or a file."""

from __future__ import annotations

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl

import numpy as np
from numpy.typing import NDArray

from emberboost.base.archive import Archive
from emberboost.base.errors import InputError
from emberboost.base.files import FilePath, checked_suffix
from emberboost.data.sources import open_source
from emberboost.data.table import ArrayTable, SparseTable
from emberboost.data.targets import read_numbers
from emberboost.model.xgboost_model import label_array
from emberboost.xgboost.features import Features, joined, read_features

Rows = tuple[Features, dict[str, Any]]  # With the arguments of `set_info` that came with them.

_ARCHIVE = Archive("DMatrix", version=1)
_OF_COLUMNS = ("feature_names", "feature_types", "feature_weights")


class DataIter(ABC):
    """Gives a matrix its rows in batches. With a `cache_prefix`, dense batches wait in a temporary file beside it."""

    def __init__(
        self,
        cache_prefix: str | None = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix, self.on_host, self.min_cache_page_bytes = cache_prefix, on_host, min_cache_page_bytes

    @abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Call `input_data(data=..., label=..., ...)` with the next batch, or return False if there is none."""


def read_batches(iterator: DataIter, missing: float | None, enable_categorical: bool) -> Rows:
    batches: list[Features] = []
    parts: dict[str, list[NDArray[Any]]] = {}
    of_columns: dict[str, Any] = {}
    prefix = getattr(iterator, "cache_prefix", None)

    def input_data(*args: Any, data: Any = None, **fields: Any) -> None:
        if args:
            raise TypeError("Keyword arguments are needed here, as in input_data(data=X, label=y).")
        batch = read_features(data, missing, enable_categorical, copy=True)
        if batches:
            check_alike(batch, batches[0])
            batch = batch.recoded(batches[0].labels)
        batches.append(batch)
        if prefix is not None and isinstance(batch.table, ArrayTable) and not batch.table.on_device:
            batches[-1] = replace(batch, table=spill.add(batch.table.array))
        for name, value in fields.items():
            if value is not None and name in _OF_COLUMNS:
                of_columns[name] = value
            elif value is not None:
                parts.setdefault(name, []).append(np.array(read_numbers(value, name)))

    spill = _Spill(os.path.dirname(prefix or "") or os.curdir)
    iterator.reset()
    while iterator.next(input_data):
        pass
    iterator.reset()
    if not batches:
        raise InputError("The iterator must give at least 1 batch.")
    if partial := [name for name, own in parts.items() if len(own) != len(batches)]:
        raise InputError(f"Only some of the batches came with {partial[0]}. Give it for all or for none.")
    return joined(batches), of_columns | {name: np.concatenate(own) for name, own in parts.items()}


def check_alike(batch: Features, first: Features) -> None:
    if batch.table.n_features != first.table.n_features or (batch.names and first.names and batch.names != first.names):
        raise InputError("Inconsistent number or names of columns between batches. Give each the same columns.")
    if batch.labels.keys() != first.labels.keys():
        raise InputError(
            "Inconsistent number of categories between batches. Inconsistent feature types cause that: give each "
            "batch the same category columns."
        )


class _Spill:
    """A file without a name, which lasts as long as the arrays that are mapped from it."""

    def __init__(self, folder: str) -> None:
        self._folder, self._file = folder, None

    def add(self, block: NDArray[np.float32]) -> ArrayTable:
        if not block.size:
            return ArrayTable(block)
        file: Any = self._file or tempfile.TemporaryFile(dir=self._folder)
        self._file, offset = file, file.seek(0, os.SEEK_END)
        file.write(np.ascontiguousarray(block).data)
        file.flush()
        return ArrayTable(np.asarray(np.memmap(file, np.float32, "c", offset, block.shape)))


def read_uri(uri: FilePath, missing: float | None, enable_categorical: bool) -> Rows:
    """What `save_binary` wrote, or a table's path with options: `?format=libsvm`, `?format=csv&label_column=0`."""
    from emberboost.data.files.libsvm import LibsvmFile
    from emberboost.data.files.reading import open_file

    path, _, query = os.fspath(uri).partition("?") if not os.path.exists(uri) else (os.fspath(uri), "", "")
    options = dict(parse_qsl(query))
    if unknown := sorted(options.keys() - {"format", "label_column", "weight_column", "indexing_mode"}):
        raise InputError(f"{path}: The option {unknown[0]!r} is not known.")
    if not options and os.path.isfile(path):
        with open(path, "rb") as file:
            if file.read(len(_ARCHIVE.magic)) == _ARCHIVE.magic:
                return _load_rows(path)
    opened = open_file(path)
    if isinstance(opened, LibsvmFile):
        table, mode = opened.table, int(options.get("indexing_mode", 0))
        if mode > 0 or (mode < 0 and table.features.min(initial=1) > 0):  # The file counts from 1.
            table = SparseTable(table.starts, table.features - 1, table.values, table.n_features - 1)
            if table.features.min(initial=0) < 0:
                raise InputError(f"{path} has an index of 0, but indexing_mode=1 says that it counts from 1.")
        return read_features(table, missing), {"label": opened.label, "qid": opened.query}
    roles = {name: int(options[f"{name}_column"]) for name in ("label", "weight") if f"{name}_column" in options}
    if not all(0 <= position < opened.n_columns for position in roles.values()):
        raise InputError(f"{path} has columns 0 to {opened.n_columns - 1}, so it cannot follow {query!r}.")
    fields = {name: opened.column(position, None).values for name, position in roles.items()}
    return read_features(opened.without(roles.values()), missing, enable_categorical), fields


def save_rows(path: FilePath, features: Features, fields: dict[str, NDArray[Any]]) -> None:
    checked_suffix(path, "the DMatrix", [".buffer"])
    table = features.compressed()
    labels = [[feature, own.dtype.str, own.tolist()] for feature, own in features.labels.items()]
    facts = {"n_features": table.n_features, "names": features.names, "types": features.types, "labels": labels}
    cells: dict[str, Any] = {"starts": table.starts, "columns": table.features.astype(np.int32), "values": table.values}
    _ARCHIVE.write(path, facts, cells | fields)


def _load_rows(path: str) -> Rows:
    import scipy.sparse

    facts, arrays = _ARCHIVE.read(path)
    try:
        values, columns, starts = (arrays.pop(name) for name in ("values", "columns", "starts"))
        table = open_source(scipy.sparse.csr_matrix((values, columns, starts), (len(starts) - 1, facts["n_features"])))
        labels = {int(feature): label_array(tuple(own), dtype) for feature, dtype, own in facts["labels"]}
        described = {"feature_names": facts["names"], "feature_types": facts["types"]}
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"Cannot read {path}: it is damaged ({error}).") from error
    return replace(read_features(table, None), labels=labels), arrays | described
