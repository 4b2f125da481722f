"""What `train` and `cv` print about a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost import Booster
from emberboost.base.text import printable
from emberboost.cli.problem import query_of_each_row
from emberboost.data.files.roles import DataFile
from emberboost.evaluation import Evaluation
from emberboost.evaluation.labelled import Labelled, read_features
from emberboost.evaluation.outcomes import Outcomes, observe
from emberboost.params import lookup, table


def device_settings(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name in table.names_in(table.device) if (value := lookup(params, name)) is not None}


def predict_rows(booster: Booster, rows: DataFile, units: NDArray[Any] | None, params: Mapping[str, Any]) -> Labelled:
    """`units` are the groups that were kept together."""
    device, queries = device_settings(params), query_of_each_row(rows)
    features, offsets = read_features(booster, rows.data, rows.init_score, device)
    clusters = units if queries is None else queries
    outcomes = observe(booster, features, rows.label, rows.weight, clusters, init_score=offsets, **device)
    return Labelled(booster, features, np.arange(features.n_rows), outcomes)


def print_scores(outcomes: Outcomes, rows: str) -> None:
    """`rows` says what they are, after their number."""
    print("\n".join(map(printable, Evaluation.of(outcomes).lines(f"{len(outcomes.label):,} {rows}"))))
