"""Prediction intervals of an automatic regressor, calibrated on its out-of-fold errors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from emberboost.api import intervals
from emberboost.api.booster import Booster
from emberboost.auto.summary import RECORD
from emberboost.base import log
from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError
from emberboost.data import read_table
from emberboost.features.task import Floats, Task

MOST_COLUMNS = 32  # Besides the prediction, the size of an error is learned from this many, the chief ones.
MOST_CATEGORIES = 100  # A column of more would let that small model learn single rows.


def calibrate(booster: Booster, task: Task, held_out: Floats, device: Mapping[str, Any]) -> dict[str, Any]:
    gains = booster._forest.feature_importance("gain")
    ranked = np.argsort(-gains, kind="stable").tolist()
    large = {x for x in task.schema.categorical if len(np.unique(task.matrix[:, x])) > MOST_CATEGORIES}
    columns = [x for x in ranked if gains[x] > 0 and x not in large][:MOST_COLUMNS]
    categorical = [place for place, x in enumerate(columns) if x in task.schema.categorical]
    params = {"seed": task.seed % 2**31, "verbosity": -1, **device}
    with log.verbosity_kept():
        state = intervals.calibrate(
            task.matrix[:, columns], task.label, held_out, task.weight, params, categorical, task.groups
        )
        rows = np.flatnonzero(~np.isnan(held_out))[: intervals.MOST_SPREAD_ROWS]
        label, fitted = task.label[rows], booster.predict(task.matrix[rows], **device)
    share = _error_share(math.fsum(np.abs(label - fitted)), math.fsum(np.abs(label - held_out[rows])))
    return state | {"columns": columns, "residuals": [share * residual for residual in state["residuals"]]}


def _error_share(on_own_rows: float, out_of_fold: float) -> float:
    """The size of the final model's errors on new rows, over that of the folds' models: from 0.95 to 1.

    A model's variance adds to its squared error on new rows about what it takes from that on its own. Training on all
    rows in place of four fifths removes a fifth of it.
    """
    ratio = on_own_rows / out_of_fold if on_own_rows < out_of_fold else 1.0
    return math.sqrt(1 - (1 - ratio * ratio) / 2 / 5)


def has_intervals(booster: Booster) -> bool:
    return isinstance(record := booster.attributes.get(RECORD), dict) and "intervals" in record


def predict_interval(booster: Booster, data: Any, level: float = 0.9, **options: Any) -> Floats:
    """Return [row, (low, high)]. The options are `Booster.predict`'s."""
    try:
        state = booster.attributes[RECORD]["intervals"]
        columns = np.arange(booster.num_feature())[np.array(state["columns"], np.int64)]
    except (KeyError, TypeError, ValueError, IndexError):
        raise InputError("The model has no intervals: it is not an automatic regressor.") from None
    table = read_table(data, booster.schema.for_one_reading())
    matrix = to_host(table.block(0, table.n_rows))[:, columns]
    return intervals.interval(state, matrix, to_host(booster.predict(data, **options)), level, **options)
