"""Features as XGBoost reads them: float32, with NaN or a sparse gap for missing, and categories as their codes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.device_arrays import array_module, to_host
from emberboost.base.errors import InputError
from emberboost.data.frame import Frame, is_pandas_frame
from emberboost.data.schema import NUMBER, Schema, default_names
from emberboost.data.sources import open_source
from emberboost.data.table import ArrayTable, SparseTable, StackedTable, Table
from emberboost.model.xgboost_model import XGBoostModel, label_array
from emberboost.model.xgboost_trees import MAX_CATEGORY

Labels = Mapping[int, NDArray[Any]]  # By feature: its categories, in the order of their codes.

_TYPE_OF_KIND = {"b": "i", "i": "int", "u": "int"}


@dataclass(frozen=True, eq=False)
class Features:
    table: Table
    names: list[str] | None = None
    types: list[str] | None = None
    labels: Labels = field(default_factory=dict)

    @property
    def categorical(self) -> tuple[int, ...]:
        return tuple(feature for feature, kind in enumerate(self.types or ()) if kind == "c")

    @property
    def schema(self) -> Schema:
        return Schema(
            tuple(self.names or default_names(self.table.n_features)), self.categorical, gaps_are_missing=True
        )

    def binning(self, max_bin: int) -> dict[str, Any]:
        """The engine's parameters. Every category keeps a bin of its own."""
        by_feature = [MAX_CATEGORY if kind == "c" else max_bin for kind in self.types or ()] if self.categorical else []
        return {"max_bin": max_bin, "max_bin_by_feature": by_feature, "min_data_in_bin": 1, "xgboost_trees": True}

    def name(self, feature: int) -> str:
        return self.names[feature] if self.names else f"f{feature}"

    def take(self, rows: NDArray[np.int64]) -> Features:
        table = self.table
        part = table.select(rows) if isinstance(table, SparseTable) else ArrayTable(table.take(rows), table.on_device)
        return replace(self, table=part)

    def compressed(self) -> SparseTable:
        """The cells that are not missing."""
        if isinstance(self.table, SparseTable):
            return self.table
        block = to_host(self.table.block(0, self.table.n_rows))
        rows, columns = np.nonzero(block == block)
        starts = rows.searchsorted(np.arange(len(block) + 1))
        return SparseTable(starts, columns, block[rows, columns], block.shape[1], np.nan)

    def as_read_by(self, model: XGBoostModel) -> Features:
        """A sparse matrix may end early, as a LibSVM file does when its last features are missing."""
        table, width = self.table, model.n_features
        if isinstance(table, SparseTable) and table.n_features < width:
            return replace(self, table=table.resized(width), names=None, types=model.feature_types)
        if table.n_features != width:
            raise InputError(f"Feature shape mismatch: the data has {table.n_features} columns, and the model {width}.")
        return self.recoded(model.labels)

    def recoded(self, labels: Labels) -> Features:
        """With the codes that these labels have. Data or a model without labels is taken to use the same codes."""
        if not labels or not self.labels:
            return self
        if differing := labels.keys() ^ self.labels.keys():
            raise InputError(
                f"The data type doesn't match the one in training: {self.name(min(differing))!r} holds categories in "
                "one and numbers in the other."
            )
        changed = [feature for feature, own in self.labels.items() if own.tolist() != labels[feature].tolist()]
        if not changed:
            return self
        block = np.array(to_host(self.table.block(0, self.table.n_rows)))
        for feature in changed:
            block[:, feature] = self._recode(feature, block[:, feature], labels[feature])
        return replace(self, table=ArrayTable(block), labels=labels)

    def _recode(self, feature: int, codes: NDArray[np.float32], known: NDArray[Any]) -> NDArray[np.float32]:
        own, place = self.labels[feature], {label: code for code, label in enumerate(known.tolist())}
        if len(own) and len(known) and (own.dtype == object) != (known.dtype == object):
            raise InputError(
                f"The categories of {self.name(feature)!r} are text in one set and integers in the other, but the "
                "index type must match between the training and test set."
            )
        indices = np.nan_to_num(codes, nan=-1).astype(np.int64)
        recoded = np.array([*(place.get(label, -1) for label in own.tolist()), np.nan], np.float32)[indices]
        if (unseen := np.flatnonzero(recoded < 0)).size:
            raise InputError(
                f"Found a category not in the training set: {own.tolist()[indices[unseen[0]]]!r} in row {unseen[0]} "
                f"of {self.name(feature)!r}. Make such values missing, or train with them."
            )
        return recoded


def read_features(data: Any, missing: float | None, enable_categorical: bool = True, copy: bool = False) -> Features:
    """Without `copy`, a float32 array that needs no change is shared with the caller."""
    missing = np.nan if missing is None else float(missing)
    if isinstance(data, Features):
        return data
    if type(data).__name__ == "LazyFrame":
        data = data.collect()
    if hasattr(data, "to_frame") and not hasattr(data, "columns"):  # A Series.
        data = data.to_frame()
    elif isinstance(data, np.ndarray) and data.dtype == object:
        data = data.astype(np.float32)
    source = open_source(data)
    if isinstance(source, Frame):
        return _read_frame(source, data, missing, enable_categorical, copy)
    if not isinstance(source, SparseTable):
        return Features(ArrayTable(_narrowed(source.block(0, source.n_rows), missing, copy), source.on_device))
    values = _narrowed(source.values, missing, copy)
    starts, columns = (np.array(array) if copy else array for array in (source.starts, source.features))
    table = SparseTable(starts, columns, values, source.n_features, np.nan)
    return Features(table.keeping(values == values, table.n_features) if np.isnan(values).any() else table)


def refuse_infinities(values: Any) -> None:
    """A model's file cannot say where they go."""
    if array_module(values).isinf(values).any():
        raise InputError("Input data contains `inf` or a value too large for float32. Change it, or pass missing=inf.")


def _narrowed(values: Any, missing: float, copy: bool) -> Any:
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32, copy=copy or missing == missing)
        if missing == missing:
            narrow[narrow == np.float32(missing)] = np.nan
    refuse_infinities(narrow if copy else np.zeros(0))
    return narrow


def _read_frame(frame: Frame, data: Any, missing: float, enable_categorical: bool, copy: bool) -> Features:
    names = None if frame.names is None else list(frame.names)
    if is_pandas_frame(data) and data.columns.nlevels > 1:
        names = [" ".join(map(str, levels)) for levels in data.columns]
    dtypes = _column_types(data, frame.n_columns)
    types = [_TYPE_OF_KIND.get(dtype.kind, "float") for dtype in dtypes]
    if (numbers := frame.numbers(range(frame.n_columns))) is not None:
        return Features(ArrayTable(_narrowed(numbers.block(0, frame.n_rows), missing, copy)), names, types)
    block, labels = np.empty((frame.n_columns, frame.n_rows), np.float32), {}
    for feature in range(frame.n_columns):
        column = frame.column(feature, None)
        if column.declared and enable_categorical:
            if any(isinstance(label, float) for label in column.labels) or dtypes[feature].kind == "f":
                raise InputError(f"The categories of {frame.name(feature)!r} have a floating point dtype. Use text.")
            block[feature], types[feature] = column.lookup(range(len(column.labels)), np.float32), "c"
            labels[feature] = label_array(column.labels, dtypes[feature] if dtypes[feature].kind in "iu" else np.int64)
        elif column.kind == NUMBER:
            block[feature] = _narrowed(column.values, missing, copy)
        else:
            advice = "Set `enable_categorical`" if column.declared else "Convert it, to a category type if it is text"
            raise InputError(f"Column {frame.name(feature)!r} holds no numbers or booleans. {advice}.")
    return Features(ArrayTable(block.T), names, types if names else None, labels)


def _column_types(data: Any, n_columns: int) -> list[np.dtype[Any]]:
    """The nearest NumPy type of each column, or of its categories."""
    unknown = np.dtype(object)
    if is_pandas_frame(data):
        dtypes = [dtype.categories.dtype if hasattr(dtype, "categories") else dtype for dtype in data.dtypes.tolist()]
        plain = [getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)) for dtype in dtypes]
        return [dtype if isinstance(dtype, np.dtype) else unknown for dtype in plain]
    import narwhals

    frame = narwhals.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        return [unknown] * n_columns
    kinds = frame.schema.dtypes()
    return [np.dtype(bool if kind == narwhals.Boolean else int if kind.is_integer() else object) for kind in kinds]


def joined(batches: Sequence[Features]) -> Features:
    """One below the other. Later batches have the first one's columns and codes."""
    first, tables = batches[0], [batch.table for batch in batches]
    if len(tables) == 1:
        return first
    if len(sparse := [table for table in tables if isinstance(table, SparseTable)]) == len(tables):
        return replace(first, table=SparseTable.stack(sparse))
    blocks = [table.block(0, table.n_rows) for table in tables if table.on_device]
    if len(blocks) == len(tables):
        return replace(first, table=ArrayTable(array_module(blocks[0]).concatenate(blocks), on_device=True))
    on_host = [ArrayTable(to_host(table.block(0, table.n_rows))) if table.on_device else table for table in tables]
    return replace(first, table=StackedTable(on_host))


class Categories:
    """The labels of each feature's categories. As a matrix's `feature_types`, it gives the matrix the same codes."""

    def __init__(self, labels: Labels, names: Sequence[str], export_to_arrow: bool) -> None:
        self._labels, self._names, self._is_exported = labels, names, export_to_arrow

    def empty(self) -> bool:
        return not self._labels

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Each feature's name, with an Arrow array of its labels or None."""
        import pyarrow

        if not self._is_exported:
            raise InputError("Pass export_to_arrow=True to get_categories first.")
        labels = self._labels
        return [(name, pyarrow.array(labels[i]) if i in labels else None) for i, name in enumerate(self._names)]
