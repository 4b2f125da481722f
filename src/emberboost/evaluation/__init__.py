"""How good a model is on labelled rows. It needs no optional package."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from emberboost.base.errors import InputError
from emberboost.evaluation.labelled import Labelled, Request, path_of
from emberboost.evaluation.outcomes import BINARY
from emberboost.evaluation.scores import Evaluation, Score
from emberboost.evaluation.segments import divide

__all__ = ["Evaluation", "Score", "evaluate"]

_MOST_VALUES, _RANGES, _MOST_SEGMENTS = 50, 10, 1000


def evaluate(
    model: Any, data: Any, target: Any = None, *, threshold: float | None = None, **options: Any
) -> Evaluation:
    """Score a model on labelled rows, beside the best constant prediction and with bootstrap intervals.

    model: a Booster, a fitted estimator or a model file's path. data: anything that it predicts for.
    target, and the options weight, by, group, event and offset: each a column's name or a value for each row. `by`
        divides the rows into segments, `group` holds a ranking's query ids, `event` says which survival times were
        observed, and `offset` or `init_score` is added to the raw scores. A model that the command line trained knows
        the names of its target, group, event and offset.
    threshold: the probability above which a binary model says yes; 0.5 by default.
    Other options: `decimal` and `dates` as on the command line, and those of `Booster.predict`, such as
        `num_iteration` and `device_type`.
    """
    request = Request(model, target=target, **options)
    return judge(request.labelled(request.open(data), path_of(data)), threshold)


def judge(labelled: Labelled, threshold: float | None = None) -> Evaluation:
    outcomes = labelled.outcomes
    if threshold is not None and (outcomes.task.kind != BINARY or not 0 <= threshold <= 1):
        raise InputError("A threshold is a probability from 0 to 1, and applies to a model of two classes only.")
    threshold = 0.5 if threshold is None else threshold
    whole = Evaluation.of(outcomes, threshold)
    if labelled.by is None:
        return whole
    by_name, column = labelled.by
    segments = divide(column, _MOST_VALUES, _RANGES)
    if len(segments.names) > _MOST_SEGMENTS:
        raise InputError(
            f"{by_name!r} has {len(segments.names):,} different values; the limit for segments is {_MOST_SEGMENTS:,}. "
            "Choose a coarser column."
        )
    parts: dict[str, Evaluation] = {}
    for name, rows in zip(segments.names, segments.members(), strict=True):
        while name in parts:  # A label may be spelt like the gaps' segment, or like a number.
            name += "*"
        if outcomes.weight[rows].any():
            parts[name] = Evaluation.of(outcomes.take(rows), threshold)
    return replace(whole, by=by_name, segments=parts)
