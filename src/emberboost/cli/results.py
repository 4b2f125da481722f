"""What `predict` and `explain` share: names for a model's outputs, and its results in chunks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emberboost import Booster
from emberboost.base.errors import InputError
from emberboost.cli.inputs import find_listed, prediction_settings
from emberboost.cli.writing import Columns
from emberboost.data import Table
from emberboost.data.columns import read_column
from emberboost.data.files.libsvm import LibsvmFile
from emberboost.data.frame import Frame
from emberboost.data.schema import CATEGORY
from emberboost.data.table import SparseTable
from emberboost.evaluation.explanations import shap_values

_CHUNK_CELLS = 1 << 23
_SPARSE_ROW_CELLS = 64

Kept = Callable[[slice], Columns]  # The columns to copy, for some rows.
Offsets = NDArray[Any] | None  # What is added to each row's raw scores.


def output_names(booster: Booster, stem: str) -> list[str]:
    n_outputs = booster.num_model_per_iteration()
    return [stem] if n_outputs == 1 else [f"{stem}_{name}" for name in booster._forest.classes or range(n_outputs)]


def shap_columns(booster: Booster, rows: NDArray[Any], settings: Mapping[str, Any], offsets: Offsets) -> Columns:
    names = [*booster.feature_name(), "expected_value"]
    values = shap_values(booster, rows, offsets, **prediction_settings(settings))
    return [
        (name, values[:, k, i]) for i, stem in enumerate(names) for k, name in enumerate(output_names(booster, stem))
    ]


def chunks_of(table: Table, outputs_per_row: int, offsets: Offsets = None) -> Iterator[tuple[slice, Any, Offsets]]:
    """Ranges of rows, those rows and their offsets. Sparse ones stay so, unless their results are as wide as they."""
    sparse = table if isinstance(table, SparseTable) and outputs_per_row < table.n_features else None
    step = max(_CHUNK_CELLS // max(_SPARSE_ROW_CELLS if sparse else table.n_features, outputs_per_row), 1)
    for start in range(0, table.n_rows, step):
        stop = min(start + step, table.n_rows)
        rows = sparse.select(np.arange(start, stop)) if sparse else table.block(start, stop)
        yield slice(start, stop), rows, None if offsets is None else offsets[start:stop]


def predict_columns(booster: Booster, rows: Any, settings: Mapping[str, Any], offsets: Offsets = None) -> NDArray[Any]:
    """[row, value]"""
    values = np.asarray(booster.predict(rows, init_score=offsets, **prediction_settings(settings)))
    return values.reshape(len(values), -1)


def in_chunks(
    table: Table, outputs_per_row: int, kept: Kept, offsets: Offsets, compute: Callable[[Any, Offsets], Columns]
) -> Iterator[Columns]:
    for span, rows, own_offsets in chunks_of(table, outputs_per_row, offsets):
        columns = compute(rows, own_offsets)
        taken = {name for name, _ in columns}  # A reader would take an old prediction for the new one.
        yield [*((f"input_{name}" if name in taken else name, values) for name, values in kept(span)), *columns]


def kept_columns(source: Frame | LibsvmFile, lists: list[str]) -> Kept:
    """Columns to copy to the output, as the file holds them: ids keep their zeros and all their digits."""
    if not lists:
        return lambda _: []
    if not isinstance(source, Frame):
        raise InputError("A LibSVM file has no columns to keep. Leave --keep out.")
    positions, passes = list(dict.fromkeys(find_listed(source, lists, "--keep"))), source.passes

    def read(rows: slice) -> Columns:
        piece, span = (source, rows) if passes is None else (passes.load(positions, rows), slice(None))
        assert piece.stored is not None  # Every file has it.
        return [(source.name(at), _kept_values(piece.stored(at)[span], source.name(at))) for at in positions]

    return read


def _kept_values(cells: Any, name: str) -> Any:
    """In a type that can be written as text too."""
    types = pa.types
    cells = (cells.cast(cells.type.value_type) if types.is_dictionary(cells.type) else cells).combine_chunks()
    exact = (types.is_integer, types.is_decimal, types.is_boolean, types.is_timestamp, types.is_date, types.is_time)
    if any(check(cells.type) for check in exact):
        return cells
    column = read_column(cells, name)
    if column.kind == CATEGORY:
        return label_array(column.labels).take(pa.array(column.values, mask=column.is_missing()))
    return pa.array(column.values, from_pandas=True)


def label_array(labels: Any) -> Any:
    is_uniform = len(set(map(type, labels))) == 1 and not any(type(x) is int and abs(x) >= 2**63 for x in labels)
    return pa.array(labels) if is_uniform else pa.array(map(str, labels), pa.string())
