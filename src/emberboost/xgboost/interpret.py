"""SHAP values of a Booster or an estimator."""

from __future__ import annotations

from typing import Any

from emberboost.base.errors import InputError
from emberboost.xgboost.booster import Booster
from emberboost.xgboost.matrix import DMatrix


def booster_of(model: Any) -> Booster:
    booster = model.get_booster() if callable(getattr(model, "get_booster", None)) else model
    if not isinstance(booster, Booster):
        raise TypeError(f"The model must be a Booster or have a get_booster method, not {type(model).__name__}.")
    return booster


def shap_values(
    model: Any,
    X: Any,
    *,
    X_background: Any = None,
    output_margin: bool = False,
    iteration_range: tuple[int, int] | None = None,
    missing: float | None = None,
    validate_features: bool = True,
) -> tuple[Any, Any]:
    """Each feature's contribution to the raw score, and the expected value that they add to."""
    booster = booster_of(model)
    if X_background is not None:
        raise NotImplementedError("X_background is not supported: the trees' own covers are the background.")
    if isinstance(X, DMatrix) and missing is not None:
        raise InputError("A DMatrix has its missing value already. Leave out `missing`.")
    if model is not booster:
        X = X if isinstance(X, DMatrix) or missing is not None else model._matrix(X)
        iteration_range = model._iteration_range(iteration_range)
    values = booster.predict(
        X if isinstance(X, DMatrix) else DMatrix(X, missing=missing),
        pred_contribs=True,
        validate_features=validate_features,
        iteration_range=iteration_range or (0, 0),
    )
    return values[..., :-1], values[..., -1]
