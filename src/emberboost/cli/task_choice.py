"""Decides from the target column what kind of model is wanted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.cli.inputs import setting
from emberboost.data.columns import Column
from emberboost.data.labels import Label
from emberboost.data.schema import CATEGORY, NUMBER
from emberboost.evaluation.outcomes import REGRESSION, TASKS
from emberboost.params import lookup
from emberboost.params.choices import MULTICLASS_OBJECTIVES

_BINARY = ("binary", "binary:logistic")
_MOST_NUMBERED_CLASSES = 32
_MOST_TEXT_CLASSES = 1000
_LONGEST_TAIL = 50  # Counts thin out towards large values; numbered classes seldom differ this much in size.


@dataclass(frozen=True)
class Task:
    objective: str
    classes: list[Label] | None  # what class 0, 1, ... stand for
    description: str


def choose_task(target: Column, name: str, settings: Mapping[str, Any], has_queries: bool) -> Task:
    objective = setting(settings, "objective") if lookup(settings, "objective") else None
    if target.kind not in (NUMBER, CATEGORY):
        raise InputError(f"The target {name!r} is a {target.kind}. It must hold numbers or class labels.")
    values, counts = np.unique(target.values[~target.is_missing()], return_counts=True)
    if len(values) == 0:
        raise InputError(f"The target {name!r} is empty in every row.")
    if objective is None:
        objective = "lambdarank" if has_queries else _infer_objective(target, name, values, counts)
        remark = " To choose otherwise, add objective=" + ("regression." if objective == "multiclass" else "NAME.")
    else:
        remark = ""
    is_binary = objective in _BINARY
    if not is_binary and objective not in MULTICLASS_OBJECTIVES:
        if target.kind == CATEGORY:
            first = target.labels[values[0]]
            raise InputError(f"objective={objective} needs numbers, but the target {name!r} has {first!r}.")
        what = TASKS.get(objective, REGRESSION)
        span = f"{name!r} runs from {values[0]:.6g} to {values[-1]:.6g}"
        return Task(objective, None, f"Task: {what} (objective={objective}); {span}.{remark}")
    classes = _find_classes(target, name, values, 2 if is_binary else setting(settings, "num_class"))
    listed = ", ".join(map(repr, classes[:8])) + (", ..." if len(classes) > 8 else "")
    what = "binary" if is_binary else "multiclass"
    return Task(
        objective, classes, f"Task: {what} classification; {name!r} has {len(classes)} classes: {listed}.{remark}"
    )


def are_classes(n_distinct: int, settings: Mapping[str, Any]) -> bool:
    """Whether a target of huge whole numbers holds the ids of classes, rather than amounts."""
    if not lookup(settings, "objective"):
        return n_distinct <= _MOST_NUMBERED_CLASSES
    return setting(settings, "objective") in (*_BINARY, *MULTICLASS_OBJECTIVES)


def _infer_objective(target: Column, name: str, values: NDArray[Any], counts: NDArray[Any]) -> str:
    if len(values) == 1:
        only = target.labels[values[0]] if target.kind == CATEGORY else values[0].item()
        raise InputError(f"The target {name!r} is {only!r} in every row, so there is nothing to learn.")
    if target.kind == CATEGORY:
        return "binary" if len(values) == 2 else "multiclass"
    if len(values) > _MOST_NUMBERED_CLASSES or not _are_whole(values):
        return "regression"
    if len(values) == 2:
        return "binary"
    are_numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    are_filled = counts.max() <= _LONGEST_TAIL * counts.min() and counts.sum() >= 5 * len(values)
    return "multiclass" if are_numbered and are_filled else "regression"


def _are_whole(values: NDArray[Any]) -> bool:
    return bool(np.isfinite(values).all() and (values == np.floor(values)).all())


def _find_classes(target: Column, name: str, values: NDArray[Any], wanted: int) -> list[Label]:
    """`wanted` is the number of classes that the parameters fix, or 1."""
    if target.kind == CATEGORY:
        classes = [target.labels[code] for code in values.tolist()]
    elif not _are_whole(values):
        raise InputError(f"The target {name!r} has fractions, which are not classes. Use objective=regression.")
    elif wanted > 1 and values[0] >= 0 and values[-1] < wanted:
        return list(range(wanted))
    else:
        classes = [int(value) for value in values.tolist()]
    if len(classes) < 2 or wanted not in (1, len(classes)):
        raise InputError(
            f"The parameters ask for {max(wanted, 2)} classes, but the target {name!r} has {len(classes)}. "
            "Leave out objective and num_class to have them chosen."
        )
    if wanted == 1 and len(classes) > min(_MOST_TEXT_CLASSES, max(len(target.values) // 2, 10)):
        raise InputError(
            f"The target {name!r} has {len(classes):,} different values, such as {classes[0]!r}: too many for classes. "
            "If they are numbers, write them as plain numbers; if they are classes, set num_class."
        )
    return classes
