"""Cutting and joining the raw data that a Dataset keeps, in the user's own container type."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base import log
from emberboost.data.frame import Frame, is_pandas_frame
from emberboost.data.sources import is_path, is_stream, open_source


def take_rows(data: Any, rows: NDArray[np.int64]) -> Any:
    if is_path(data) or is_stream(data):
        log.caution("Cannot subset a file or a stream, so the subset's raw data is the whole of it.")
        return data
    if is_pandas_frame(data):
        return data.iloc[rows].copy()
    if hasattr(data, "tocsr"):
        return data.tocsr()[rows].asformat(data.format)
    if hasattr(data, "columns"):
        import narwhals

        return narwhals.from_native(data, eager_only=True)[rows].to_native()
    if hasattr(data, "shape"):
        return data[rows]
    if isinstance(data, dict):
        return {name: np.asarray(column)[rows] for name, column in data.items()}
    source = open_source(data)
    return [data[row] for row in rows.tolist()] if isinstance(source, Frame) else source.take(rows)


def join_columns(left: Any, right: Any) -> Any:
    """Both side by side, in the type of `left`; None unless each is an array, a sparse matrix or a pandas frame."""
    if not all(isinstance(x, np.ndarray) or hasattr(x, "tocsr") or is_pandas_frame(x) for x in (left, right)):
        return None
    if hasattr(left, "tocsr"):
        import scipy.sparse

        return scipy.sparse.hstack((left, right.to_numpy() if is_pandas_frame(right) else right), format=left.format)
    if hasattr(right, "tocsr"):
        right = right.toarray()
    if isinstance(left, np.ndarray):
        return np.hstack((left, right))
    import pandas

    return pandas.concat((left, pandas.DataFrame(right).set_axis(left.index)), axis=1, ignore_index=True)


def distinct_names(names: tuple[str, ...], added: tuple[str, ...]) -> tuple[str, ...]:
    """Both lists, with LightGBM's prefix D2_, D3_ and so on for an added name that is taken."""
    taken = dict.fromkeys(names)
    for name in added:
        candidate, number = name, 2
        while candidate in taken:
            candidate, number = f"D{number}_{name}", number + 1
        taken[candidate] = None
    return tuple(taken)
