"""The arguments of `fit` and `predict`, checked in the ways that scikit-learn's tools rely on."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.booster import Booster
from emberboost.base.device_arrays import import_array, is_foreign_array, to_host
from emberboost.base.errors import InputError
from emberboost.data import names_files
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


def read_rows_for(booster: Booster, X: Any, estimator: str) -> Any:
    """What to predict for."""
    X = X if names_files(X, booster.schema) else read_features(X)
    shape: Any = getattr(X, "shape", ())
    if len(shape) == 2 and shape[1] != booster.num_feature() and not hasattr(X, "columns"):
        raise InputError(
            f"X has {shape[1]} features, but {estimator} is expecting {booster.num_feature()} features as input."
        )
    return X


def find_classes(y: NDArray[Any]) -> NDArray[Any]:
    from sklearn.utils import assert_all_finite
    from sklearn.utils.multiclass import check_classification_targets

    assert_all_finite(y, input_name="y")
    try:
        check_classification_targets(y)
        return np.unique(y)
    except TypeError:
        raise InputError("The labels in y cannot be sorted: some are missing, or their types differ.") from None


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


def require_target(y: Any, estimator: str) -> None:
    if y is None:
        raise InputError(f"{estimator} requires y to be passed, but the target y is None.")


def read_target(y: Any, estimator: str) -> NDArray[Any]:
    require_target(y, estimator)
    if hasattr(y, "column_names"):  # An Arrow table.
        y = np.column_stack([np.asarray(column) for column in y.columns])
    values = np.asarray(to_host(import_array(y)) if is_foreign_array(y) and not hasattr(y, "to_numpy") else y)
    if isinstance(y, list | tuple) and values.dtype.kind == "f" and all(type(x) is int and x >= 0 for x in y):
        values = np.array(y, np.uint64)  # NumPy makes floats of a list with integers on both sides of 2^63.
    if values.ndim == 2 and values.shape[1] == 1:
        from sklearn.utils.validation import column_or_1d

        return column_or_1d(values, warn=True)
    if values.ndim not in (1, 2):
        raise InputError(f"y should be a 1d array, but its shape is {values.shape}.")
    return values
