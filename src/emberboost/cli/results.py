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
from emberboost.data.columns import read_column
from emberboost.data.files.libsvm import LibsvmFile
from emberboost.data.frame import Frame
from emberboost.data.schema import CATEGORY, DATETIME, NUMBER
from emberboost.data.table import SparseTable
from emberboost.params.choices import MULTICLASS_OBJECTIVES

_CHUNK_CELLS = 1 << 23
_SPARSE_ROW_CELLS = 64
_SAMPLE_ROWS = 1000

Kept = Callable[[slice], Columns]  # The columns to copy, for some rows.
Offsets = NDArray[Any] | None  # What `offsets_in` gives.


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


def shap_values(
    booster: Booster, rows: NDArray[Any], settings: Mapping[str, Any], offsets: Offsets = None
) -> NDArray[np.float64]:
    """[row, output, feature], with the expected value as the last feature. Offsets change only that."""
    values = _predict(booster, rows, settings, offsets, pred_contrib=True)
    return np.asarray(values).reshape(len(rows), booster.num_model_per_iteration(), -1)


def shap_columns(booster: Booster, rows: NDArray[Any], settings: Mapping[str, Any], offsets: Offsets) -> Columns:
    names = [*booster.feature_name(), "expected_value"]
    values = shap_values(booster, rows, settings, offsets)
    return [
        (name, values[:, k, i]) for i, stem in enumerate(names) for k, name in enumerate(output_names(booster, stem))
    ]


def sample_rows(table: Table) -> NDArray[Any]:
    size = min(table.n_rows, _SAMPLE_ROWS, max(_CHUNK_CELLS // table.n_features, 1))
    return table.take(np.sort(np.random.default_rng(0).choice(table.n_rows, size, replace=False)))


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
    values = np.asarray(_predict(booster, rows, settings, offsets))
    return values.reshape(len(values), -1)


def _predict(booster: Booster, rows: Any, settings: Mapping[str, Any], offsets: Offsets, **options: Any) -> Any:
    if booster.schema.offset is not None:
        options["init_score"] = 0 if offsets is None else offsets
    return booster.predict(rows, **options, **prediction_settings(settings))


def in_chunks(
    table: Table, outputs_per_row: int, kept: Kept, offsets: Offsets, compute: Callable[[Any, Offsets], Columns]
) -> Iterator[Columns]:
    for span, rows, own_offsets in chunks_of(table, outputs_per_row, offsets):
        yield [*kept(span), *compute(rows, own_offsets)]


def kept_columns(source: Frame | LibsvmFile, lists: list[str]) -> Kept:
    """Columns to copy to the output, as the file holds them: ids keep their zeros and all their digits."""
    if not lists:
        return lambda _: []
    if not isinstance(source, Frame):
        raise InputError("A LibSVM file has no columns to keep. Leave --keep out.")
    positions, passes = find_listed(source, lists, "--keep"), source.passes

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


def describe_value(schema: Schema, feature: int, value: float) -> str:
    """A feature's value as the user knows it."""
    kind, labels = schema.kinds[feature], schema.labels[feature]
    if np.isnan(value):
        return "not used" if feature in schema.unused else "missing"
    if labels is not None and 0 <= value < len(labels):
        return str(labels[int(value)])
    if feature in schema.open and kind == CATEGORY:
        return "a new label"
    if kind in (NUMBER, CATEGORY) or abs(value) > 5e10:
        return f"{value:.10g}"
    span = dt.timedelta(seconds=round(value))
    return str(dt.datetime(1970, 1, 1) + span).removesuffix(" 00:00:00") if kind == DATETIME else str(span)
