"""What an estimator keeps in a model file beside the trees: its kind and its parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from emberboost.api.booster import Booster
from emberboost.base.errors import InputError
from emberboost.params.choices import MULTICLASS_OBJECTIVES

_ESTIMATORS = {"classifier": "LGBMClassifier", "regressor": "LGBMRegressor", "ranker": "LGBMRanker"}
_ESTIMATORS |= {"survival estimator": "SurvivalRegressor", "distribution estimator": "DistributionRegressor"}
# The others are a regressor's. A custom objective has no name here, and may be anybody's.
_KINDS_OF_OBJECTIVE = {
    **dict.fromkeys(("binary", *MULTICLASS_OBJECTIVES), ("classifier",)),
    **dict.fromkeys(("cross_entropy", "cross_entropy_lambda", "xentropy", "xentlambda"), ("classifier", "regressor")),
    **dict.fromkeys(("lambdarank", "rank_xendcg"), ("ranker",)),
    **dict.fromkeys(("cox", "aft"), ("survival estimator",)),
    **dict.fromkeys(
        ("normal", "lognormal", "student_t", "gamma_distribution", "negative_binomial"), ("distribution estimator",)
    ),
    "custom": ("classifier", "regressor", "ranker"),
}


def describe(kind: str | None, params: Mapping[str, Any]) -> dict[str, Any]:
    """Entries for `Booster.attributes`. JSON's keys are text, so a dict such as `class_weight` is kept as pairs."""
    dicts = {name: list(value.items()) for name, value in params.items() if isinstance(value, Mapping)}
    return {
        "estimator": {name: value for name, value in params.items() if _is_json(value)},
        "estimator_dicts": {name: pairs for name, pairs in dicts.items() if _is_json(pairs)},
        "estimator_kind": kind,
    }


def _is_json(value: Any) -> bool:
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return all(map(_is_json, value))
    return value is None or isinstance(value, str | int | float | np.number | np.bool_)


def saved_params(booster: Booster) -> dict[str, Any]:
    try:
        dicts = {name: dict(pairs) for name, pairs in booster.attributes.get("estimator_dicts", {}).items()}
        return {**booster.attributes.get("estimator", {}), **dicts}
    except (AttributeError, TypeError, ValueError):  # The names are the user's own.
        return {}


def objective_name(booster: Booster) -> str:
    """Of a model with several outputs, that of each."""
    return booster._forest.objective.removeprefix("multi_output ").partition(" ")[0] or "custom"


def require_kind(booster: Booster, kind: str | None, estimator: str) -> None:
    """Refuse a model that another kind of estimator made: its scores would be passed off as classes, or the reverse."""
    objective, stated = objective_name(booster), booster.attributes.get("estimator_kind")
    if stated in tuple(_ESTIMATORS):
        kinds: tuple[str, ...] = (stated,)
    elif booster.class_labels:
        kinds = ("classifier",)
    elif saved_params(booster).get("objective") is not None:  # Either of these may be given any objective.
        kinds = ("regressor", "ranker", *_KINDS_OF_OBJECTIVE.get(objective, ()))
    else:
        kinds = _KINDS_OF_OBJECTIVE.get(objective, ("regressor",))
    if kind is not None and kind not in kinds:
        raise InputError(
            f"{estimator} is a {kind}, but the file holds a {kinds[0]}'s model, with objective={objective}. "
            f"Load it with {_ESTIMATORS[kinds[0]]}.load_model, or as a Booster."
        )
