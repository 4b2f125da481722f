"""Objectives and metrics that are the user's own Python functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any

import numpy as np

from emberboost.base.device_arrays import import_array, is_foreign_array, to_host
from emberboost.base.errors import InputError
from emberboost.boosting.evaluation import EvalResult

Function = Callable[..., Any]
Metrics = Function | Iterable[Function | None] | None


class OnDevice:
    def __init__(self, function: Function) -> None:
        update_wrapper(self, function, updated=())
        self.function = function

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def on_device(function: Function) -> OnDevice:
    """Mark a Python objective or metric as taking device arrays, so that nothing travels to the host and back.

    Its scores, and the labels and weights of its second argument, are CuPy arrays on CUDA and ROCm, and NumPy arrays
    elsewhere. It may return arrays of either kind, or torch tensors.
    """
    return OnDevice(function)


@dataclass(frozen=True)
class DeviceFields:
    """What an `on_device` function gets in place of a Dataset. As there, each field comes as a copy."""

    label: Any
    weight: Any
    group: Any

    def get_label(self) -> Any:
        return copy(self.label)

    def get_weight(self) -> Any:
        return copy(self.weight)

    def get_group(self) -> Any:
        return copy(self.group)

    def num_data(self) -> int:
        return len(self.label)


def as_list(feval: Metrics) -> list[Function]:
    return [function for function in ([feval] if callable(feval) else feval or ()) if function is not None]


def read_gradients(returned: Any, n_rows: int, n_outputs: int, keep_on_device: bool) -> tuple[Any, Any]:
    """What an objective returned, as two float32 arrays [n_outputs, n_rows]."""
    if not hasattr(returned, "__len__") or len(returned) != 2:
        raise InputError("A custom objective must return two arrays: the gradients and the hessians.")
    gradient, hessian = (_as_array(values, keep_on_device) for values in returned)
    shapes = {(n_rows * n_outputs,), (n_rows, n_outputs)}
    if gradient.shape not in shapes or hessian.shape not in shapes:
        raise InputError(
            f"The shapes of the gradient {gradient.shape} and the hessian {hessian.shape} don't match "
            f"training data length ({n_rows}) * number of models per one iteration ({n_outputs})."
        )
    with np.errstate(over="ignore"):  # The trainer names the row of a value that is not finite.
        gradient, hessian = (
            values.T.astype(np.float32, order="C", copy=False).reshape(n_outputs, n_rows)
            for values in (gradient, hessian)
        )
    return gradient, hessian


def _as_array(values: Any, keep_on_device: bool) -> Any:
    if is_foreign_array(values):
        return import_array(values) if keep_on_device else to_host(import_array(values))
    return np.asarray(values)


def read_results(returned: Any, dataset_name: str) -> list[EvalResult]:
    results = []
    for result in returned if isinstance(returned, list) else [returned]:
        if not isinstance(result, tuple | list) or len(result) < 3:
            raise InputError(f"A custom metric must return (name, value, higher_is_better), not {result!r}.")
        value = float(result[1]) if is_foreign_array(result[1]) else result[1]
        results.append(EvalResult(dataset_name, result[0], value, result[2]))
    return results
