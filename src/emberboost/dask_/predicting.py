"""Prediction, partition by partition."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from emberboost.api.booster import Booster
from emberboost.dask_.partitions import as_array, is_collection, whole_rows
from emberboost.dask_.serialization import dumps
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
    import dask
    import dask.array as da

    # Dask runs as many partitions at once as a worker has threads.
    options = overlay({"num_threads": 1}, options)
    # One row of zeros shows the result's type and shape, and any mistake in the options.
    row: Any = np.zeros((1, (model if isinstance(model, Booster) else model.booster_).num_feature()))
    if hasattr(data._meta, "tocsr"):
        row = type(data._meta)(row)
    example = getattr(model, method)(row, **overlay(options, {"device_type": "cpu"}) | {"init_score": 0})
    blank = [matrix[:0] for matrix in example] if isinstance(example, list) else example[:0]

    task = dask.delayed(_Task(model, method, options, blank), traverse=False, pure=False)
    if not hasattr(data, "numblocks"):
        # Before Dask 2025.5, a frame's `map_partitions` hands the function a delayed argument as it is.
        parts = [dask.delayed(_predict)(part, task) for part in data.to_delayed()]
        return da.concatenate([da.from_delayed(part, (np.nan, *example.shape[1:]), meta=blank) for part in parts])

    def by_blocks(function: Any, array: Any, argument: Any, like: Any) -> Any:
        axes = dict(zip("klm", like.shape[1:], strict=False))
        return da.blockwise(function, ("i", *axes), array, "ij", argument, None, new_axes=axes, meta=like)

    if not isinstance(blank, list):
        return by_blocks(_predict_block, whole_rows(data), task, blank)
    lists = by_blocks(_predict_block, whole_rows(data), task, blank[0])
    return [by_blocks(_pick, lists, output, like) for output, like in enumerate(blank)]


def host_predictor(estimator: Any) -> Callable[[Any], np.ndarray]:
    """A function for workers, from a partition that has rows to its predictions as a NumPy array."""
    task = _Task(estimator, "predict", {"num_threads": 1}, None)
    return lambda part: as_array(_predict(part, task))


class _Task:
    """One node of the graph, so that the model travels to each worker once."""

    def __init__(self, model: Any, method: str, options: Mapping[str, Any], blank: Any) -> None:
        self._pickle, self.options, self.blank = dumps(model), options, blank  # Later fits do not reach it.
        self._method = method

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_function"}

    @property
    def function(self) -> Any:
        if "_function" not in vars(self):
            self._function = getattr(pickle.loads(self._pickle), self._method)
        return self._function


def _predict(part: Any, task: _Task) -> Any:
    return task.function(part, **task.options) if part.shape[0] else task.blank


def _predict_block(blocks: list[Any], task: _Task) -> Any:
    return _predict(blocks[0], task)


def _pick(blocks: list[Any], output: int) -> Any:
    return blocks[0][output]
