"""Conformal intervals: a row's interval is its prediction plus its spread times two residuals of unseen rows.

Each residual was divided by its own row's spread. If new rows are like those, a new residual is equally likely to fall
into each gap between the sorted ones, whatever the model is.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from emberboost.api.booster import Booster
from emberboost.api.dataset import Dataset
from emberboost.api.fitted import stored_numbers
from emberboost.api.held_out import fit_held_out, linked, with_defaults
from emberboost.base.errors import InputError

VERSION = 1
MOST_RESIDUALS = 1_999  # They cut 2,000 gaps, so that the usual levels fall on a cut.
MOST_SPREAD_ROWS = 100_000
LEAST_ERROR = 1e-3  # Of the mean error: exact predictions must not drive the spread to zero.
SPREAD = {"objective": "gamma", "learning_rate": 0.1, "early_stopping_round": 10, "num_iterations": 300}
SPREAD |= {"num_leaves": 8, "min_data_in_leaf": 40, "max_delta_step": 2.0}


def summarise(residuals: np.ndarray, weight: np.ndarray | None) -> list[float]:
    """Return rising values that cut the residuals into gaps of equal weight."""
    order = np.argsort(residuals, kind="stable")
    weights = np.ones(len(order)) if weight is None else weight[order].astype(np.float64)
    total = math.fsum(weights)
    n_rows = round(total * total / math.fsum(weights * weights))  # So many equal rows would be as informative.
    n_cuts = min(n_rows, MOST_RESIDUALS)
    ranks = np.arange(1, n_cuts + 1) * (n_rows + 1) / (n_cuts + 1)
    places = np.searchsorted(np.cumsum(weights) * (n_rows / total), ranks - 0.5)
    cuts: list[float] = residuals[order[places]].tolist()
    return cuts


def residual_bounds(state: Mapping[str, Any], level: float) -> np.ndarray:
    """Return the two of `state["residuals"]` that leave out equal shares on both sides, and at most 1 - level."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level must be a share between 0 and 1, such as 0.9, not {level!r}.")
    cuts = stored_numbers(state, "residuals")
    n_outside = math.floor((len(cuts) + 1) * (1 - level) / 2 + 1e-9)
    if not n_outside:
        most = math.floor(1000 - 2000 / (len(cuts) + 1)) / 1000
        advice = "" if len(cuts) == MOST_RESIDUALS else ", or train on more rows"
        raise InputError(
            f"The model was calibrated on {len(cuts):,} residuals, too few for level={level:g}. "
            f"Ask for at most {max(most, 0):g}{advice}."
        )
    return cuts[[n_outside - 1, -n_outside]]


def calibrate(
    matrix: np.ndarray,
    label: np.ndarray,
    prediction: np.ndarray,
    weight: np.ndarray | None,
    params: Mapping[str, Any],
    categorical: Sequence[int] = (),
    groups: np.ndarray | None = None,
) -> dict[str, Any]:
    """Prepare intervals for any regressor, from its out-of-fold predictions: NaN where it has none. Return JSON.

    A small model learns the size of the errors from the matrix's numbers and the prediction. `params` are for its fit.
    The `categorical` columns hold codes. With `groups`, each row's spread comes from other groups' errors.
    """
    rows = np.flatnonzero(~np.isnan(prediction) & (True if weight is None else weight > 0))
    if len(rows) > MOST_SPREAD_ROWS:
        rows = np.sort(np.random.RandomState(0).permutation(rows)[:MOST_SPREAD_ROWS])
    state: dict[str, Any] = {"version": VERSION, "is_positive": bool(np.min(label) >= 0), "residuals": [], "spread": ""}
    if len(rows if groups is None else np.unique(groups[rows])) < 2:
        return state
    errors, weight = label[rows] - prediction[rows], None if weight is None else weight[rows]
    sizes = np.abs(errors) + (LEAST_ERROR * math.fsum(np.abs(errors)) / len(rows) or 1.0)
    features, settings = np.column_stack([matrix[rows], prediction[rows]]), with_defaults(params, SPREAD)
    dataset = Dataset(features, sizes, weight=weight, categorical_feature=list(categorical), params=settings)
    fit = fit_held_out(settings, features, dataset.construct(), sizes > 0, None if groups is None else groups[rows])
    spreads = linked(fit.booster, fit.scores)[0]
    state["residuals"] = summarise(errors[fit.rows] / spreads, None if weight is None else weight[fit.rows])
    fit.booster._forest.parameters = {}  # They hold the number of threads.
    return state | {"spread": fit.booster.model_to_string()}


def interval(
    state: Mapping[str, Any], matrix: np.ndarray, prediction: np.ndarray, level: float = 0.9, **options: Any
) -> np.ndarray:
    """Return f64[row, (low, high)], from what `calibrate` returned. The options are `Booster.predict`'s."""
    if state.get("version") != VERSION:
        raise InputError(f"The model's intervals have format {state.get('version')!r}. Upgrade Emberboost.")
    bounds = residual_bounds(state, level)
    spreads = _read_model(str(state.get("spread"))).predict(np.column_stack([matrix, prediction]), **options)
    limits: np.ndarray = prediction[:, None] + spreads[:, None] * bounds
    return np.maximum(limits, 0) if state.get("is_positive") else limits


@lru_cache(maxsize=8)
def _read_model(text: str) -> Booster:
    return Booster(model_str=text)
