"""The training and evaluation sets of an estimator's `fit`, and the weights of their rows."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.estimators.functions import read_metrics
from emberboost.api.estimators.inputs import read_target
from emberboost.api.functions import Function
from emberboost.base.errors import InputError, LGBMDeprecationWarning


@dataclass(frozen=True, eq=False)
class GivenSet:
    """One set, as the user passed it."""

    X: Any
    y: Any
    sample_weight: Any = None
    class_weight: Any = None
    group: Any = None
    init_score: Any = None

    @property
    def is_weighted(self) -> bool:
        return self.sample_weight is not None or self.class_weight is not None


def read_fit(
    arguments: Mapping[str, Any], class_weight: Any
) -> tuple[GivenSet, list[GivenSet], list[str], list[str], list[Function]]:
    """From `fit`'s arguments: the training set, the sets to measure, their names, built-in metrics and the user's."""
    get, fields = arguments.get, ("sample_weight", "class_weight", "group", "init_score")
    given = GivenSet(get("X"), get("y"), get("sample_weight"), class_weight, get("group"), get("init_score"))
    pairs = evaluation_pairs(get("eval_set"), get("eval_X"), get("eval_y"))
    measured, names = evaluation_sets(given, pairs, get("eval_names"), **{x: get(f"eval_{x}") for x in fields})
    has_weights = any(own.is_weighted for own in measured if own is not given)
    return given, measured, names, *read_metrics(get("eval_metric"), has_weights)


def evaluation_pairs(eval_set: Any, eval_X: Any, eval_y: Any) -> list[tuple[Any, Any]]:
    if eval_set is not None:
        if eval_X is not None or eval_y is not None:
            raise InputError("Specify either 'eval_set' or 'eval_X' and 'eval_y', but not both.")
        message = "The argument 'eval_set' is deprecated in LightGBM, for 'eval_X' and 'eval_y'. Both forms work here."
        warnings.warn(message, LGBMDeprecationWarning, stacklevel=5)
        return read_pairs(eval_set)
    if (eval_X is None) != (eval_y is None):
        raise InputError("You must specify eval_X and eval_y, not just one of them.")
    if not isinstance(eval_X, tuple) and not isinstance(eval_y, tuple):
        return [] if eval_X is None else [(eval_X, eval_y)]
    if not (isinstance(eval_X, tuple) and isinstance(eval_y, tuple) and len(eval_X) == len(eval_y)):
        raise InputError("If eval_X is a tuple, y_val must be a tuple of same length, and vice versa.")
    return list(zip(eval_X, eval_y, strict=True))


def read_pairs(eval_set: Any) -> list[tuple[Any, Any]]:
    is_one = isinstance(eval_set, tuple) and not all(isinstance(pair, tuple) and len(pair) == 2 for pair in eval_set)
    pairs = [eval_set] if is_one else list(eval_set)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise InputError("eval_set must be a list of (X, y) pairs. Weights and the like have arguments of their own.")
    return [(X, y) for X, y in pairs]


def per_set(given: Any, n_sets: int, name: str) -> list[Any]:
    """What an argument such as `eval_sample_weight` gives each set. A set that it does not reach gets None."""
    if given is not None and not isinstance(given, Mapping | list | tuple):
        raise TypeError(f"{name} should be dict or list, with an entry for each evaluation set.")
    entries = given if isinstance(given, Mapping) else dict(enumerate(given or ()))
    if stray := [key for key, value in entries.items() if key not in range(n_sets) and value is not None]:
        raise InputError(
            f"{name} has an entry {stray[0]!r}, but the fit has {n_sets} evaluation set{'s' * (n_sets != 1)}. "
            f"Give one entry for each set, as in {name}=[first, second]."
        )
    return [entries.get(index) for index in range(n_sets)]


def evaluation_sets(
    train: GivenSet, pairs: list[tuple[Any, Any]], names: str | Sequence[str] | None, **by_field: Any
) -> tuple[list[GivenSet], list[str]]:
    """The sets to measure, and their names. `by_field` holds `eval_group` under `group`, and so on.

    The training rows are measured as they are trained on, and so as `train` itself, but for what is given for them.
    """
    if (groups := by_field.get("group")) is not None and len(groups) != len(pairs):
        raise InputError(f"Length of eval_group ({len(groups)}) not equal to length of eval_set ({len(pairs)})")
    columns = {field: per_set(given, len(pairs), f"eval_{field}") for field, given in by_field.items()}
    sets, all_names = [], [names] if isinstance(names, str) else list(names or ())
    for index, (X, y) in enumerate(pairs):
        own = {field: entries[index] for field, entries in columns.items() if entries[index] is not None}
        is_training = X is train.X and y is train.y
        if is_training and own.keys() & {"sample_weight", "class_weight"}:
            own = {"sample_weight": None, "class_weight": None} | own
        if not is_training:
            sets.append(GivenSet(X, y, **own))
        elif all(_is_same(value, getattr(train, field)) for field, value in own.items()):
            sets.append(train)
        else:
            sets.append(replace(train, **own))
        if index == len(all_names):
            is_first = is_training and "training" not in all_names
            all_names.append("training" if is_first else f"valid_{index}")
    return sets, all_names


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray | list) and isinstance(other, np.ndarray | list):
        return np.array_equal(one, other)
    return one is other or (isinstance(one, str | dict) and type(one) is type(other) and one == other)


def check_class_weight(class_weight: Any, classes: Collection[Any], name: str) -> None:
    """A dict may name classes that this sample lacks. While a class has no weight, such a name is likely its own."""
    if isinstance(class_weight, Mapping):
        unknown = [label for label in class_weight if label not in classes]
        if unknown and (unweighted := [label for label in classes if label not in class_weight]):
            raise InputError(
                f"{name} names {unknown[:10]}, which y does not have, and gives no weight to {unweighted[:10]}. "
                "Use the labels of y as keys. To name absent classes too, give every class a weight."
            )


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
        raise InputError(
            f"class_weight must be 'balanced' or a dict from class to weight, not {class_weight!r}. "
            "eval_class_weight is a list of those."
        )
    if y.ndim != 1:
        raise InputError("class_weight needs a y of one column. Use sample_weight instead.")
    if sample_weight is None:
        return by_class[codes]
    given = read_target(sample_weight, "sample_weight")
    if given.shape != y.shape:
        raise InputError(f"sample_weight has shape {given.shape}, but y has {y.shape}.")
    return by_class[codes] * given
