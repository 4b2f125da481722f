"""SHAP values of some rows, and what they mean."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.booster import Booster

SHAP_ROWS = 1000
_SAMPLE_CELLS = 1 << 23
_UNITS = dict.fromkeys(("poisson", "gamma", "tweedie"), "log of the prediction")
_UNITS |= {"cox": "log of the hazard ratio", "aft": "log of the time"}


def sample(n_rows: int, n_features: int, most: int) -> NDArray[np.int64]:
    """Row numbers in ascending order: the same on every call, and fewer of very wide rows."""
    size = min(n_rows, most, max(_SAMPLE_CELLS // n_features, 1))
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def shap_values(booster: Booster, rows: NDArray[Any], offsets: Any = None, **options: Any) -> NDArray[np.float64]:
    """[row, output, feature], with the expected value as the last feature. Offsets change only that."""
    values = booster.predict(rows, pred_contrib=True, init_score=0 if offsets is None else offsets, **options)
    return np.asarray(values).reshape(len(rows), booster.num_model_per_iteration(), -1)


def shap_unit(booster: Booster) -> str:
    """What SHAP values add up to."""
    forest = booster._forest
    if forest.classes is not None:
        return f"log-odds of class {forest.classes[1]!r}" if forest.n_outputs == 1 else "the class's raw score"
    return _UNITS.get(forest.objective.partition(" ")[0], "the raw prediction")
