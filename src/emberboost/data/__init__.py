"""The one input path: whatever holds the user's data becomes a Table, read as a Schema says."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from emberboost.data.conversion import with_ids_as_codes
from emberboost.data.inference import infer
from emberboost.data.matching import conform
from emberboost.data.rows import read_one_row
from emberboost.data.schema import CATEGORY, Schema
from emberboost.data.sequence import Sequence
from emberboost.data.sources import PARQUET_SUFFIXES, is_path, open_source
from emberboost.data.table import ArrayTable, Table
from emberboost.data.targets import Targets, read_targets

__all__ = ["Schema", "Sequence", "Table", "Targets", "names_files", "read_table", "read_targets", "read_training_table"]


def read_training_table(
    data: Any, feature_name: Any = "auto", categorical_feature: Any = "auto", earlier_kinds: Mapping[str, str] = {}
) -> tuple[Table, Schema]:
    """Read training data, and learn its names, kinds and category labels."""
    return infer(open_source(data), feature_name, categorical_feature, earlier_kinds)


def names_files(data: Any, schema: Schema) -> bool:
    """Whether data for this schema is a path or a list of them. Text that could be one row is one row."""
    if isinstance(data, list | tuple) and len(data) == schema.n_features and isinstance(data[0], str):
        if set(schema.kinds) == {CATEGORY} or not all(
            isinstance(x, str) and x.endswith(PARQUET_SUFFIXES) for x in data
        ):
            return False
    return is_path(data)


def read_table(data: Any, schema: Schema, check_shape: bool = True) -> Table:
    """Read data to validate on or to predict. A flat array, a flat list or a dict of values is one row.

    Without `check_shape`, surplus columns of unnamed data are dropped and absent ones are zeros.
    """
    if schema.id_features and type(data) in (np.ndarray, list, tuple):
        data = with_ids_as_codes(data, schema)
    if isinstance(data, np.ndarray):
        width = len(schema.feature_names)
        if data.shape == (width,) and not data.dtype.names:
            data = data.reshape(1, width)
        if type(data) is np.ndarray and data.shape[1:] == (width,) and data.dtype.kind == "f" and data.flags.aligned:
            return ArrayTable(data)
    elif names_files(data, schema):
        from emberboost.data.files import read_prediction_file

        return read_prediction_file(data, schema)
    elif check_shape and (row := read_one_row(data, schema)) is not None:
        return row
    return conform(open_source(data), schema, check_shape)
