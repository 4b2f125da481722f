"""The arguments of `fit` and `predict`, checked in the ways that scikit-learn's tools rely on."""

from __future__ import annotations

import inspect
import numbers
import warnings
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.functions import Function, OnDevice
from emberboost.base.device_arrays import import_array, is_foreign_array, to_host
from emberboost.base.errors import InputError, LGBMDeprecationWarning
from emberboost.data.sequence import is_sequence
from emberboost.data.sources import is_stream


def read_features(X: Any) -> Any:
    """Arrays and lists of numbers go through scikit-learn's checks. It would flatten the rest, or refuse it."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind == "f":
        return X
    if hasattr(X, "columns") or is_foreign_array(X) or is_sequence(X) or is_stream(X) or _has_names(X):
        return X
    from sklearn.utils import check_array

    finite = (
        "ensure_all_finite" if "ensure_all_finite" in inspect.signature(check_array).parameters else "force_all_finite"
    )
    if not hasattr(X, "tocsr") and _holds_text(X):
        return X
    return check_array(X, accept_sparse=True, **{finite: False})


def _has_names(X: Any) -> bool:
    if isinstance(X, list) and X:
        return isinstance(X[0], Mapping)
    return (isinstance(X, Mapping) and not hasattr(X, "tocsr")) or (isinstance(X, np.ndarray) and bool(X.dtype.names))


def _holds_text(X: Any) -> bool:
    array = np.asarray(X)
    return array.dtype.kind in "US" or (array.dtype == object and any(isinstance(cell, str) for cell in array.flat))


def require_groups(group: Any, eval_group: Any, eval_set: Any, eval_X: Any, eval_y: Any) -> None:
    if group is None:
        raise InputError("Should set group for ranking task: the size of each query, in the order of the rows.")
    if eval_group is None and not (eval_set is None and eval_X is None and eval_y is None):
        raise InputError("eval_group cannot be None if any of eval_set, eval_X, or eval_y are provided")


def check_group_count(eval_group: Any, pairs: Sized) -> None:
    if eval_group is not None and len(eval_group) != len(pairs):
        raise InputError(f"Length of eval_group ({len(eval_group)}) not equal to length of eval_set ({len(pairs)})")


def require_target(y: Any, estimator: str) -> None:
    if y is None:
        raise InputError(f"{estimator} requires y to be passed, but the target y is None.")


def read_target(y: Any, estimator: str) -> NDArray[Any]:
    require_target(y, estimator)
    if hasattr(y, "column_names"):  # An Arrow table.
        y = np.column_stack([np.asarray(column) for column in y.columns])
    values = np.asarray(to_host(import_array(y)) if is_foreign_array(y) and not hasattr(y, "to_numpy") else y)
    if values.ndim == 2 and values.shape[1] == 1:
        from sklearn.utils.validation import column_or_1d

        return column_or_1d(values, warn=True)
    if values.ndim not in (1, 2):
        raise InputError(f"y should be a 1d array, but its shape is {values.shape}.")
    return values


def combine_weights(sample_weight: Any, class_weight: Any, y: NDArray[Any]) -> Any:
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(len(y), sample_weight)
    elif hasattr(sample_weight, "__len__") and len(sample_weight) == 0:
        sample_weight = None
    elif hasattr(sample_weight, "__array__") and not hasattr(sample_weight, "__len__"):
        sample_weight = np.asarray(sample_weight)
    if class_weight is None:
        return sample_weight
    classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if isinstance(class_weight, Mapping):
        by_class = np.array([class_weight.get(label, 1.0) for label in classes.tolist()], np.float64)
    elif isinstance(class_weight, str) and class_weight == "balanced":
        by_class = len(y) / (len(classes) * counts)
    else:
        raise InputError(f"class_weight must be 'balanced' or a dict from class to weight, not {class_weight!r}.")
    if y.ndim != 1:
        raise InputError("class_weight needs a y of one column. Use sample_weight instead.")
    if sample_weight is None:
        return by_class[codes]
    given = read_target(sample_weight, "sample_weight")
    if given.shape != y.shape:
        raise InputError(f"sample_weight has shape {given.shape}, but y has {y.shape}.")
    return by_class[codes] * given


def evaluation_pairs(eval_set: Any, eval_X: Any, eval_y: Any) -> list[tuple[Any, Any]]:
    if eval_set is not None:
        if eval_X is not None or eval_y is not None:
            raise InputError("Specify either 'eval_set' or 'eval_X' and 'eval_y', but not both.")
        message = "The argument 'eval_set' is deprecated in LightGBM, for 'eval_X' and 'eval_y'. Both forms work here."
        warnings.warn(message, LGBMDeprecationWarning, stacklevel=4)
        return [eval_set] if isinstance(eval_set, tuple) else [(pair[0], pair[1]) for pair in eval_set]
    if (eval_X is None) != (eval_y is None):
        raise InputError("You must specify eval_X and eval_y, not just one of them.")
    if not isinstance(eval_X, tuple) and not isinstance(eval_y, tuple):
        return [] if eval_X is None else [(eval_X, eval_y)]
    if not (isinstance(eval_X, tuple) and isinstance(eval_y, tuple) and len(eval_X) == len(eval_y)):
        raise InputError("If eval_X is a tuple, y_val must be a tuple of same length, and vice versa.")
    return list(zip(eval_X, eval_y, strict=True))


def entry_for(collection: Any, index: int, name: str) -> Any:
    """What an argument such as `eval_sample_weight` gives for one validation set."""
    if collection is None:
        return None
    if isinstance(collection, Mapping):
        return collection.get(index)
    if not isinstance(collection, list | tuple):
        raise TypeError(f"{name} should be dict or list")
    return collection[index] if index < len(collection) else None


def for_train(function: Function, role: str) -> Function:
    """From `(y_true, y_pred[, weight[, group]])` to the `(y_pred, dataset)` that `train` calls."""
    parameters = inspect.signature(function).parameters.values()
    count = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
    if not 2 <= count <= 4:
        raise TypeError(f"Self-defined {role} function should have 2, 3 or 4 arguments, got {count}")

    def adapted(predictions: Any, data: Any) -> Any:
        return function(*(data.get_label(), predictions, data.get_weight(), data.get_group())[:count])

    return OnDevice(adapted) if isinstance(function, OnDevice) else adapted
