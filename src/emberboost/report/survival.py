"""Survival curves, observed and predicted."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.survival import survival_function
from emberboost.base.errors import InputError
from emberboost.evaluation.explanations import sample
from emberboost.evaluation.labelled import Labelled
from emberboost.evaluation.metrics import weighted_quantile
from emberboost.report.drawing import line, new_axes, svg
from emberboost.report.page import Markup, figure

_GROUPS = ("lowest risk", "low risk", "high risk", "highest risk")
_TIMES, _PREDICTED_ROWS = 150, 2000


def survival_figure(labelled: Labelled, options: Mapping[str, Any]) -> Markup:
    outcomes, axes, note = labelled.outcomes, new_axes("time", "share without the event"), ""
    (time, event), risk, weight = outcomes.label.T, outcomes.prediction[:, 0], outcomes.weight
    group = weighted_quantile(risk, weight, np.arange(1, len(_GROUPS)) / len(_GROUPS)).searchsorted(risk)
    for k in np.unique(group[weight > 0]).tolist():
        rows = np.flatnonzero((group == k) & (weight > 0))
        times = np.linspace(0, time[rows].max(), _TIMES)
        drawn = line(axes, _GROUPS[k], times, kaplan_meier(time[rows], event[rows], weight[rows], times))
        few = rows[sample(len(rows), labelled.table.n_features, _PREDICTED_ROWS)]
        with suppress(InputError):  # Only a model with a fitted baseline has curves.
            curves = survival_function(labelled.booster, labelled.table.take(labelled.rows[few]), times, **options)
            axes.plot(times, np.average(curves, 0, weight[few]), color=drawn.get_color(), linestyle="--", linewidth=1)
            note = " Dashed lines are the model's mean curves."
    axes.set_ylim(0, 1.03)
    return figure("Survival curves", svg(axes), f"Kaplan-Meier estimates for each quarter of the rows, by risk.{note}")


def kaplan_meier(time: NDArray[Any], event: NDArray[Any], weight: NDArray[Any], at: NDArray[Any]) -> NDArray[Any]:
    moments, step = np.unique(time, return_inverse=True)
    at_risk = np.bincount(step, weight)[::-1].cumsum()[::-1]
    shares = np.cumprod(np.append(1, 1 - np.bincount(step, weight * event) / at_risk))
    return shares[moments.searchsorted(at, "right")]
