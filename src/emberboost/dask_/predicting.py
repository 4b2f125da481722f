"""Prediction, partition by partition."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from operator import call
from typing import Any

import numpy as np

from emberboost.api.booster import Booster
from emberboost.base.errors import InputError
from emberboost.dask_.partitions import as_array, delayed_parts, is_collection
from emberboost.dask_.serialization import dumps
from emberboost.data.sources import is_cell
from emberboost.params import overlay


def predict(model: Any, data: Any, **options: Any) -> Any:
    """Return a lazy Dask Array of `model.predict(partition, **options)`, with a chunk for each partition.

    `model` is a Booster or a fitted estimator. SHAP values of sparse data for several classes come as a list of arrays.
    """
    return map_partitions(model.to_local() if hasattr(model, "to_local") else model, "predict", data, options)


def map_partitions(model: Any, method: str, data: Any, options: Mapping[str, Any]) -> Any:
    if not is_collection(data) or data.ndim != 2:
        raise TypeError(
            f"The data must be a 2-D Dask Array or a Dask DataFrame, not {type(data).__name__}. "
            "For data in this process, use the model from to_local(), or the Booster."
        )
    # Dask runs as many partitions at once as a worker has threads.
    options = overlay({"num_threads": 1}, options)
    by_row = {} if is_cell(options.get("init_score")) else {"init_score": options.pop("init_score")}
    # One row of zeros shows the result's type and shape, and any mistake in the options.
    row: Any = np.zeros((1, (model if isinstance(model, Booster) else model.booster_).num_feature()))
    if hasattr(data._meta, "tocsr"):
        row = type(data._meta)(row)
    example = getattr(model, method)(row, **overlay(options, {"device_type": "cpu"}) | {"init_score": 0})
    blank = [matrix[:0] for matrix in example] if isinstance(example, list) else example[:0]
    results = delayed_results(PartPredictor(model, method, options, blank), data, by_row, is_optimised=not by_row)
    if isinstance(blank, list):
        return [joined([own[output] for own in results], data, like) for output, like in enumerate(blank)]
    return joined(results, data, blank)


def delayed_results(
    function: Callable[..., Any], data: Any, by_row: Mapping[str, Any], is_optimised: bool = False
) -> list[Any]:
    """Return a delayed `function(partition, **by_row)` for each partition, with its own rows of those arrays."""
    import dask
    import dask.array as da

    parts, cut = delayed_parts(data, is_optimised), {}
    for name, values in by_row.items():
        if hasattr(data, "chunks") and not np.isnan(data.shape[0] + np.sum(np.shape(values))):
            values = da.asarray(values).rechunk({0: data.chunks[0]})
        cut[name] = delayed_parts(values) if is_collection(values) else []
        if len(cut[name]) != len(parts):
            raise InputError(f"{name} must be a Dask collection with the same partitions as the data.")
    task = dask.delayed(_Task(function, (data, by_row)), traverse=False, pure=False)
    return [dask.delayed(call)(task, part, **{name: cut[name][i] for name in cut}) for i, part in enumerate(parts)]


def joined(results: list[Any], data: Any, blank: Any) -> Any:
    """Return the partitions' results as one Dask Array. `blank` is that of no rows."""
    import dask.array as da

    lengths = data.chunks[0] if hasattr(data, "chunks") else [np.nan] * len(results)
    shapes = [(length, *blank.shape[1:]) for length in lengths]
    return da.concatenate([da.from_delayed(*pair, meta=blank) for pair in zip(results, shapes, strict=True)])


class _Task:
    """One node of the graph, so that the model travels to each worker once.

    On the client it keeps the collections alive. The delayed parts of a frame of futures do not hold those, so Dask
    would drop their data with the frame.
    """

    def __init__(self, function: Callable[..., Any], collections: Any = None) -> None:
        self._function, self._collections = function, collections

    def __reduce__(self) -> tuple[Any, ...]:
        return _Task, (self._function,)

    def __call__(self, part: Any, **by_row: Any) -> Any:
        return self._function(part, **{name: as_array(values) for name, values in by_row.items()})


class PartPredictor:
    """A model's method as it is now: later fits do not reach it. A partition without rows gets `blank`."""

    def __init__(self, model: Any, method: str, options: Mapping[str, Any], blank: Any = None) -> None:
        self._pickle, self._method, self._options, self._blank = dumps(model), method, options, blank
        self._function: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_function": None}

    def __call__(self, part: Any, **by_row: Any) -> Any:
        self._function = self._function or getattr(pickle.loads(self._pickle), self._method)
        return self._function(part, **self._options, **by_row) if part.shape[0] else self._blank
