"""What happened in each row, beside what a model predicted for it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api import distributions
from emberboost.api.booster import Booster
from emberboost.api.held_out import raw_scores
from emberboost.auto import intervals as automatic
from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError
from emberboost.params import lookup

BINARY, MULTICLASS, REGRESSION, RANKING, SURVIVAL = "binary", "multiclass", "regression", "ranking", "survival"
TASKS = {
    **dict.fromkeys(("lambdarank", "rank_xendcg", "rank:ndcg", "rank:map", "rank:pairwise"), RANKING),
    **dict.fromkeys(("cox", "aft", "survival:cox", "survival:aft"), SURVIVAL),
}
HINGE = "binary:hinge"  # Its scores order the rows, but are no probabilities.
_HIDDEN_BY_THEIR_LINES = {"survival:cox": "cox", "survival:aft": "aft", "binary:logitraw": "binary:logitraw"}
_WITHOUT_A_LINK = ("custom", "binary:logitraw", HINGE, "multi:softmax")
_LEVEL = 0.9  # Of the prediction intervals that are checked.
_PER_ROW = ("label", "prediction", "weight", "clusters", "band")


@dataclass(frozen=True)
class Task:
    """What a model's predictions mean."""

    kind: str
    objective: str
    n_labels: int = 1  # Columns of the target.
    classes: list[Any] | None = None
    quantiles: tuple[float, ...] = ()  # The level of each output, if the model says.
    expectiles: tuple[float, ...] = ()
    tweedie_power: float = 1.5
    label_gains: tuple[float, ...] = ()

    @classmethod
    def of(cls, booster: Booster) -> Task:
        forest, n_outputs = booster._forest, booster.num_model_per_iteration()
        words, classes = forest.objective.split() or ["custom"], forest.classes
        given = forest.attributes.get("xgboost_objective", forest.parameters.get("objective"))
        name = _HIDDEN_BY_THEIR_LINES.get(str(given), words[words[0] == "multi_output"])
        if classes is None and words[0] != "multi_output":  # A classifier may be trained with any objective.
            labels = forest.class_labels or ([0, 1] if name.startswith("binary:") else [])
            classes = labels if len(labels) == max(n_outputs, 2) else None
        if classes is not None:
            return cls(BINARY if n_outputs == 1 else MULTICLASS, name, classes=classes)
        if name == "binary":
            return cls(BINARY, name, n_outputs, [0, 1])
        levels = tuple(sorted(_numbers(booster, "alpha")))
        levels = levels if name.startswith("multi_") else levels * n_outputs
        return cls(
            TASKS.get(name, REGRESSION),
            name,
            n_outputs if words[0] in ("multi_output", "custom") else 1,
            quantiles=levels * name.endswith("quantile"),
            expectiles=levels * name.endswith("expectile"),
            tweedie_power=(*_numbers(booster, "tweedie_variance_power"), 1.5)[0],
            label_gains=_numbers(booster, "label_gain"),
        )


def _numbers(booster: Booster, parameter: str) -> tuple[float, ...]:
    text = lookup(booster._forest.parameters, parameter) or ""
    try:
        return tuple(float(word) for word in text.split(",") if word)
    except ValueError:
        return ()


@dataclass(frozen=True)
class Outcomes:
    task: Task
    label: NDArray[np.float64]  # [row, label]: a class's number or a value; for survival, the time and the event
    prediction: NDArray[np.float64]  # [row, output]: probabilities (of class 1 alone if binary), values or risks
    weight: NDArray[np.float64]
    clusters: NDArray[Any] | None = None  # Equal for rows that belong together: a ranking's queries, or groups.
    band: NDArray[np.float64] | None = None  # [row, 2]: a prediction interval, if the model gives them
    band_level: float = 0.0

    @staticmethod
    def joined(parts: Sequence[Outcomes]) -> Outcomes:
        names = [name for name in _PER_ROW if getattr(parts[0], name) is not None]
        arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return replace(parts[0], **arrays)

    def take(self, rows: NDArray[Any]) -> Outcomes:
        return replace(self, **{name: x[rows] for name in _PER_ROW if (x := getattr(self, name)) is not None})


def observe(
    booster: Booster,
    features: Any,
    label: NDArray[Any],
    weight: NDArray[Any] | None = None,
    clusters: NDArray[Any] | None = None,
    **options: Any,
) -> Outcomes:
    """Predict for these rows. `options` are those of `Booster.predict`."""
    task = Task.of(booster)
    if task.kind == SURVIVAL:
        prediction = raw_scores(booster, features, options)[0] * (1 if task.objective == "cox" else -1)
    elif distributions.family_of(booster) is not None:
        prediction = distributions.mean(booster, features, **options)
    elif task.classes is not None:
        prediction = _probabilities(booster, features, task, options)
    else:
        prediction = to_host(booster.predict(features, **options))
    outcomes = outcomes_of(task, prediction, label, weight, clusters)
    with suppress(InputError):  # Most models have none, and a few were calibrated on too few rows.
        return replace(outcomes, band=predict_interval(booster, features, _LEVEL, **options), band_level=_LEVEL)
    return outcomes


def predict_interval(booster: Booster, rows: Any, level: float, **options: Any) -> NDArray[Any]:
    """[row, (low, high)], from whichever kind of model has them."""
    if automatic.has_intervals(booster):
        return automatic.predict_interval(booster, rows, level, **options)
    if distributions.family_of(booster) is None:
        raise InputError("This model has no intervals. Train a regression with --auto or --distribution FAMILY.")
    return distributions.predict_interval(booster, rows, level, **options)


def _probabilities(booster: Booster, features: Any, task: Task, options: dict[str, Any]) -> NDArray[Any]:
    """As a classifier's `predict_proba`. Scores without a link are taken as log-odds."""
    if task.objective in _WITHOUT_A_LINK:
        scores = raw_scores(booster, features, options)
        return np.exp(-np.logaddexp(0, -scores) if task.kind == BINARY else scores - scores.max(axis=0)).T
    predicted = to_host(booster.predict(features, **options))
    return -np.expm1(-predicted) if task.objective == "cross_entropy_lambda" else np.clip(predicted, 0, 1)


def outcomes_of(
    task: Task,
    prediction: NDArray[Any],
    label: NDArray[Any],
    weight: NDArray[Any] | None = None,
    clusters: NDArray[Any] | None = None,
) -> Outcomes:
    n_rows = len(label)
    prediction = np.asarray(prediction, np.float64).reshape(n_rows, -1)
    if task.kind == MULTICLASS:  # One-against-all probabilities do not add up to 1.
        prediction = prediction / prediction.sum(axis=1, keepdims=True)
    weight = np.ones(n_rows) if weight is None else np.asarray(weight, np.float64)
    outcomes = Outcomes(task, np.asarray(label, np.float64).reshape(n_rows, -1), prediction, weight, clusters)
    if task.objective == "multi_quantile" and task.quantiles:
        return replace(outcomes, band=prediction[:, [0, -1]], band_level=task.quantiles[-1] - task.quantiles[0])
    return outcomes
