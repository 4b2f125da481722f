"""Prediction, partition by partition."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from emberboost.base.device_arrays import to_host
from emberboost.dask_.partitions import is_collection
from emberboost.dask_.predicting import delayed_results, joined
from emberboost.xgboost.booster import Booster
from emberboost.xgboost.dask.training import DaskDMatrix
from emberboost.xgboost.matrix import BorrowingMatrix


def predict(client: Any, model: Any, data: Any, *, missing: float = np.nan, **options: Any) -> Any:
    """As `Booster.predict`, lazily. `data` is a DaskDMatrix or a collection; a frame gives a frame or a series.

    model: a Booster, its future, or what `train` returned.
    """
    reading, margin, is_matrix = {"missing": missing}, None, isinstance(data, DaskDMatrix)
    if is_matrix:
        reading = {name: value for name, value in data._options.items() if name != "max_bin"}
        data, margin = data._values["data"], data._values.get("base_margin")
    return map_partitions(partial(_through_matrix, _booster_of(model), reading, options), data, margin, not is_matrix)


def inplace_predict(client: Any, model: Any, data: Any, *, base_margin: Any = None, **options: Any) -> Any:
    """As `Booster.inplace_predict`, lazily."""
    return map_partitions(partial(_booster_of(model).inplace_predict, **options), data, base_margin, as_frame=True)


def _booster_of(model: Any) -> Booster:
    """A copy for one thread: Dask runs as many partitions at once as a worker has threads."""
    model = model["booster"] if isinstance(model, dict) else model.result() if hasattr(model, "result") else model
    if not isinstance(model, Booster):
        raise TypeError(f"The model must be a Booster or what train returned, not {type(model).__name__}.")
    return Booster({"nthread": 1}, model_file=model)


def _through_matrix(booster: Booster, reading: Any, options: Any, part: Any, base_margin: Any = None) -> Any:
    return booster.predict(BorrowingMatrix(part, base_margin=base_margin, **reading), **options)


def map_partitions(function: Callable[..., Any], data: Any, margin: Any, as_frame: bool) -> Any:
    """`function(partition[, base_margin=])` gives an array with an entry for each row."""
    if not is_collection(data) or data.ndim != 2:
        raise TypeError(f"The data must be a 2-D Dask Array or a Dask DataFrame, not {type(data).__name__}.")
    is_array = hasattr(data, "chunks")
    # No rows show the result's type and shape, and any mistake in the options.
    blank = to_host(function(np.zeros((0, data.shape[1]), np.float32) if is_array else _without_labels(data._meta)))
    as_frame = as_frame and not is_array and blank.ndim <= 2
    by_row = {} if margin is None else {"base_margin": margin}
    results = delayed_results(partial(_predict, function, as_frame), data, by_row)
    if as_frame:
        import dask.dataframe as dd

        return dd.from_delayed(results, _framed(blank, data._meta.index), data.divisions, verify_meta=False)
    return joined(results, data, blank)


def _without_labels(frame: Any) -> Any:
    """Dask makes up a label for categories that it does not know."""
    return frame.astype({name: np.float32 for name, dtype in frame.dtypes.items() if dtype == "category"})


def _predict(function: Callable[..., Any], as_frame: bool, part: Any, **by_row: Any) -> Any:
    values = to_host(function(part, **by_row))
    return _framed(values, part.index) if as_frame else values


def _framed(values: Any, index: Any) -> Any:
    import pandas

    return (pandas.Series if values.ndim == 1 else pandas.DataFrame)(values, index=index)
