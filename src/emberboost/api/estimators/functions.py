"""An estimator's Python objective and metrics, as `train` calls them."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from emberboost.api.functions import Function, OnDevice, read_gradients
from emberboost.base import log
from emberboost.base.device_arrays import array_module
from emberboost.base.errors import InputError

_NAMES_OF_WEIGHTS = ("weight", "weights", "sample_weight", "sample_weights", "w")


def read_metrics(eval_metric: Any, has_weights: bool = False) -> tuple[list[str], list[Function]]:
    """The names of the built-in metrics, and the functions. `has_weights`: the user gave some for evaluation."""
    metrics = list(eval_metric) if isinstance(eval_metric, list | tuple | set | np.ndarray) else [eval_metric]
    if stray := [metric for metric in metrics if not (metric is None or isinstance(metric, str) or callable(metric))]:
        raise InputError(f"eval_metric takes names and functions, or a list of them, not {stray[0]!r}.")
    names = [metric for metric in metrics if isinstance(metric, str)]
    functions = [metric for metric in metrics if callable(metric)]
    if has_weights and any(_read_signature(function, "eval") == (2, []) for function in functions):
        log.caution("A metric of two arguments cannot apply the evaluation weights. Take them as a third argument.")
    return names, [for_train(function, "eval") for function in functions]


def for_train(function: Function, role: str) -> Function:
    """From `(y_true, y_pred[, weight[, group]])` to the `(y_pred, dataset)` that `train` calls.

    An objective that takes no weights has its gradients and hessians multiplied by them.
    """
    count, keywords = _read_signature(function, role)
    applies_weights = role == "objective" and count == 2 and not keywords

    def adapted(predictions: Any, data: Any) -> Any:
        weight = data.get_weight()
        arguments = (data.get_label(), predictions, weight, data.get_group())[:count]
        returned = function(*arguments, **dict.fromkeys(() if weight is None else keywords, weight))
        if weight is None or not applies_weights:
            return returned
        shape = len(weight), predictions.size // len(weight)
        pair = read_gradients(returned, *shape, keep_on_device=not isinstance(weight, np.ndarray))
        return tuple((array_module(weight).asarray(values) * weight).reshape(-1) for values in pair)

    return OnDevice(adapted) if isinstance(function, OnDevice) else adapted


def _read_signature(function: Function, role: str) -> tuple[int, list[str]]:
    """How many arguments to pass in order, and the keyword for the weights if they are not among those."""
    parameters = inspect.signature(function).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    count = next((i for i, p in enumerate(positional) if i >= 2 and _is_own_setting(p)), len(positional))
    if not 2 <= count <= 4:
        raise TypeError(f"Self-defined {role} function should have 2, 3 or 4 arguments, got {count}")
    keywords = [p.name for p in list(parameters)[2:] if p.name in _NAMES_OF_WEIGHTS and count == 2][:1]
    return count, keywords


def _is_own_setting(parameter: inspect.Parameter) -> bool:
    """As `gamma` in `focal(y_true, y_pred, gamma=2.0)`, which must not be handed the weights."""
    has_value = parameter.default is not parameter.empty and parameter.default is not None
    return has_value and parameter.name not in _NAMES_OF_WEIGHTS
