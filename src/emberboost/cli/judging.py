"""What `train` and `cv` print about a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost import Booster
from emberboost.base.text import printable
from emberboost.cli.inputs import device_settings
from emberboost.cli.problem import query_of_each_row
from emberboost.data.files.roles import DataFile
from emberboost.evaluation import Evaluation
from emberboost.evaluation.labelled import Labelled, read_features
from emberboost.evaluation.outcomes import Outcomes, Task, observe, outcomes_of


def predict_rows(booster: Booster, rows: DataFile, units: NDArray[Any] | None, params: Mapping[str, Any]) -> Labelled:
    """`units` are the groups that were kept together."""
    device, queries = device_settings(params), query_of_each_row(rows)
    features = read_features(booster, rows.data, device)
    clusters = units if queries is None else queries
    outcomes = observe(booster, features, rows.label, rows.weight, clusters, init_score=rows.init_score, **device)
    return Labelled(booster, features, np.arange(features.n_rows), outcomes)


def out_of_fold_rows(
    booster: Booster, rows: DataFile, predicted: NDArray[Any], units: NDArray[Any] | None, params: Mapping[str, Any]
) -> Labelled:
    """The rows for which a search kept a prediction by trees that did not see them. The others' are NaN."""
    known = np.flatnonzero(~np.isnan(predicted.reshape(len(predicted), -1)[:, 0]))
    outcomes = outcomes_of(Task.of(booster), predicted, rows.label, rows.weight, units).take(known)
    return Labelled(booster, read_features(booster, rows.data, device_settings(params)), known, outcomes)


def print_scores(outcomes: Outcomes, rows: str, has_verdict: bool = True) -> None:
    """`rows` says what they are, after their number."""
    lines = Evaluation.of(outcomes).lines(f"{len(outcomes.label):,} {rows}")
    print("\n".join(map(printable, lines if has_verdict else lines[:-1])))
