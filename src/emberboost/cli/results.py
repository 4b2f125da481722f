"""What `predict`, `explain` and `report` share: names for a model's outputs, and its results in chunks."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emberboost import Booster
from emberboost.base.errors import InputError
from emberboost.cli.inputs import find_listed, prediction_settings
from emberboost.cli.writing import Columns
from emberboost.data import Schema, Table
from emberboost.data.columns import Column
from emberboost.data.files.libsvm import LibsvmFile
from emberboost.data.frame import Frame
from emberboost.data.schema import CATEGORY, DATETIME, NUMBER
from emberboost.data.table import SparseTable
from emberboost.params.choices import MULTICLASS_OBJECTIVES

_CHUNK_CELLS = 1 << 23
_SPARSE_ROW_CELLS = 64
_SAMPLE_ROWS = 1000

Kept = Callable[[slice], Columns]  # The columns to copy, for some rows.


def objective_of(booster: Booster) -> str:
    return str(booster._forest.objective.partition(" ")[0])


def classes_of(booster: Booster) -> list[Any] | None:
    """None unless the model is a classifier of one label."""
    objective, n_outputs = objective_of(booster), booster.num_model_per_iteration()
    if objective not in MULTICLASS_OBJECTIVES and (objective, n_outputs) != ("binary", 1):
        return None
    labels = booster.class_labels
    return labels if labels is not None and len(labels) == max(n_outputs, 2) else list(range(max(n_outputs, 2)))


def output_names(booster: Booster, stem: str) -> list[str]:
    n_outputs = booster.num_model_per_iteration()
    return [stem] if n_outputs == 1 else [f"{stem}_{name}" for name in classes_of(booster) or range(n_outputs)]


def shap_unit(booster: Booster) -> str:
    """What SHAP values add up to."""
    classes = classes_of(booster)
    if classes is not None:
        return (
            f"log-odds of class {classes[1]!r}" if booster.num_model_per_iteration() == 1 else "the class's raw score"
        )
    return "log of the prediction" if objective_of(booster) in ("poisson", "gamma", "tweedie") else "the raw prediction"


def shap_values(booster: Booster, rows: NDArray[Any], settings: Mapping[str, Any]) -> NDArray[np.float64]:
    """[row, output, feature], with the expected value as the last feature."""
    values = booster.predict(rows, pred_contrib=True, **prediction_settings(settings))
    return np.asarray(values).reshape(len(rows), booster.num_model_per_iteration(), -1)


def shap_columns(booster: Booster, rows: NDArray[Any], settings: Mapping[str, Any]) -> Columns:
    names = [*booster.feature_name(), "expected_value"]
    values = shap_values(booster, rows, settings)
    return [
        (name, values[:, k, i]) for i, stem in enumerate(names) for k, name in enumerate(output_names(booster, stem))
    ]


def sample_rows(table: Table) -> NDArray[Any]:
    size = min(table.n_rows, _SAMPLE_ROWS, max(_CHUNK_CELLS // table.n_features, 1))
    return table.take(np.sort(np.random.default_rng(0).choice(table.n_rows, size, replace=False)))


def chunks_of(table: Table, outputs_per_row: int) -> Iterator[tuple[slice, Any]]:
    """Ranges of rows, and those rows to predict. Sparse ones stay so, unless their results are as wide as they are."""
    sparse = table if isinstance(table, SparseTable) and outputs_per_row < table.n_features else None
    step = max(_CHUNK_CELLS // max(_SPARSE_ROW_CELLS if sparse else table.n_features, outputs_per_row), 1)
    for start in range(0, table.n_rows, step):
        stop = min(start + step, table.n_rows)
        yield slice(start, stop), sparse.select(np.arange(start, stop)) if sparse else table.block(start, stop)


def predict_columns(booster: Booster, rows: Any, settings: Mapping[str, Any]) -> NDArray[Any]:
    """[row, value]"""
    values = np.asarray(booster.predict(rows, **prediction_settings(settings)))
    return values.reshape(len(values), -1)


def in_chunks(table: Table, outputs_per_row: int, kept: Kept, compute: Callable[[Any], Columns]) -> Iterator[Columns]:
    for span, rows in chunks_of(table, outputs_per_row):
        yield [*kept(span), *compute(rows)]


def kept_columns(source: Frame | LibsvmFile, lists: list[str]) -> Kept:
    """Columns to copy to the output. A text file's cells stay as they were written, so ids keep their zeros."""
    if not lists:
        return lambda _: []
    if not isinstance(source, Frame):
        raise InputError("A LibSVM file has no columns to keep. Leave --keep out.")
    positions, passes = find_listed(source, lists, "--keep"), source.passes
    names = list(map(source.name, positions))
    outlines = [_kept_values(source.outline().column(position, CATEGORY)) for position in positions]
    if passes is None:
        return lambda rows: [(name, values[rows]) for name, values in zip(names, outlines, strict=True)]

    def read(rows: slice) -> Columns:
        piece = passes.load(positions, rows)
        columns = [_kept_values(piece.column(position, CATEGORY)) for position in positions]
        # Every batch gets one type, though its nulls may have made integers floats.
        return [(name, x.cast(like.type)) for name, x, like in zip(names, columns, outlines, strict=True)]

    return read


def _kept_values(column: Column) -> Any:
    if column.kind == CATEGORY:
        return label_array(column.labels).take(pa.array(column.values, mask=column.is_missing()))
    if column.kind == DATETIME:
        ticks = np.round(np.nan_to_num(column.values) * 1e6).astype(np.int64)
        return pa.array(ticks, pa.timestamp("us"), mask=column.is_missing())
    return pa.array(column.values, from_pandas=True)


def label_array(labels: Any) -> Any:
    is_uniform = len(set(map(type, labels))) == 1 and not any(type(x) is int and abs(x) >= 2**63 for x in labels)
    return pa.array(labels) if is_uniform else pa.array(map(str, labels), pa.string())


def describe_value(schema: Schema, feature: int, value: float) -> str:
    """A feature's value as the user knows it."""
    kind, labels = schema.kinds[feature], schema.labels[feature]
    if np.isnan(value):
        return "missing"
    if labels is not None and 0 <= value < len(labels):
        return str(labels[int(value)])
    if kind in (NUMBER, CATEGORY) or abs(value) > 5e10:
        return f"{value:.10g}"
    span = dt.timedelta(seconds=round(value))
    return str(dt.datetime(1970, 1, 1) + span).removesuffix(" 00:00:00") if kind == DATETIME else str(span)
