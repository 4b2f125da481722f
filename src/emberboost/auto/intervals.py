"""Prediction intervals of an automatic regressor, calibrated on its out-of-fold errors."""

from __future__ import annotations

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
from emberboost.model import Forest

MOST_COLUMNS = 32  # Besides the prediction, the size of an error is learned from this many, the chief ones.
MOST_CATEGORIES = 100  # A column of more would let that small model learn single rows.


def calibrate(forest: Forest, task: Task, held_out: Floats, device: Mapping[str, Any]) -> dict[str, Any]:
    gains = forest.feature_importance("gain")
    ranked = np.argsort(-gains, kind="stable").tolist()
    large = {x for x in task.schema.categorical if len(np.unique(task.matrix[:, x])) > MOST_CATEGORIES}
    columns = [x for x in ranked if gains[x] > 0 and x not in large][:MOST_COLUMNS]
    categorical = [place for place, x in enumerate(columns) if x in task.schema.categorical]
    params = {"seed": task.seed % 2**31, "verbosity": -1, **device}
    with log.verbosity_kept():
        state = intervals.calibrate(task.matrix[:, columns], task.label, held_out, task.weight, params, categorical)
    return state | {"columns": columns}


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
