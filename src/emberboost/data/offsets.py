"""Initial scores at prediction: given as values, or taken from a column of the data."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.device_arrays import library_of
from emberboost.base.errors import InputError
from emberboost.data.frame import Frame
from emberboost.data.matching import find_columns
from emberboost.data.sources import is_cell, open_source
from emberboost.data.targets import read_init_score, read_number_column


def split_offsets(data: Any, name: str) -> tuple[Frame, NDArray[Any]]:
    """The data without this column, and the column's values."""
    row = data.to_dict() if type(data).__name__ == "Series" and library_of(data) == "pandas" else data
    source = open_source(row) if _may_have_names(row) else None
    if not isinstance(source, Frame) or (position := find_columns([name], source.names or ())[0]) is None:
        raise InputError(
            f"The model adds the column {name!r} to its scores, as its init_score, but the data lacks it. Add the "
            "column, or pass its values to predict as init_score; 0 leaves it out."
        )
    return source.without({position}), read_number_column(source, position)


def _may_have_names(data: Any) -> bool:
    """False for one row of bare values, which is no source."""
    if isinstance(data, np.ndarray):
        return bool(data.dtype.names)
    return not (isinstance(data, list | tuple) and all(map(is_cell, data[:1])))


def read_offsets(init_score: Any, n_rows: int, n_outputs: int) -> NDArray[np.float64]:
    """[row, output], from what a Dataset takes as its init_score, or from one number for all."""
    if isinstance(init_score, numbers.Real):
        return np.broadcast_to(read_init_score([init_score], 1), (n_rows, n_outputs))
    if n_rows == 0:
        return np.zeros((0, n_outputs))
    scores = read_init_score(init_score, n_rows)
    if len(scores) != n_outputs:
        raise InputError(
            f"init_score has {len(scores)} score(s) for each row, but the model has {n_outputs} output(s)."
        )
    return scores.T
