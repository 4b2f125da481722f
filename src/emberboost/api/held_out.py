"""Fit a model that stops by itself, and keep the scores of rows that its trees did not see."""

from __future__ import annotations

import math
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from emberboost.api.booster import Booster
from emberboost.api.cross_validation import cv
from emberboost.api.dataset import Dataset
from emberboost.base import log
from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError
from emberboost.data.columns import Column, read_column
from emberboost.data.schema import CATEGORY
from emberboost.data.targets import Targets
from emberboost.objectives import BoundObjective, BoundTargets, create_objective, link_from_text
from emberboost.params import Params, lookup, overlay, setting
from emberboost.runtime import Collective
from emberboost.runtime.cpu import CpuBackend

N_FOLDS = 5
ENOUGH_ROWS = 2_000  # A 90% interval from so many covers 90% give or take 0.7.
MOST_ROWS = 20_000
LEAST_GAIN = 1e-6  # In log likelihood. Where the held-out rows hold no event, it would creep up for ever.
STOPPING = {"num_iterations": 5_000, "learning_rate": 0.05, "early_stopping_round": 30}
QUIET = {"verbosity": -1}  # Or each of the inner fits would repeat what was said of the parameters and the data.


@dataclass(frozen=True)
class HeldOutFit:
    booster: Booster
    rows: np.ndarray  # Those that were held out.
    scores: np.ndarray  # f64[output, those rows]: raw, each from trees that did not see it.


def with_defaults(params: Mapping[str, Any] | None, defaults: Mapping[str, Any]) -> dict[str, Any]:
    least_gain = {"early_stopping_min_delta": LEAST_GAIN} if lookup(params or {}, "metric") is None else {}
    return overlay(STOPPING | least_gain | dict(defaults), params or {})


def device_of(params: Mapping[str, Any]) -> dict[str, Any]:
    """The options that make a prediction run where the fit did."""
    return {name: setting(params, name) for name in ("device_type", "gpu_device_id", "gpu_platform_id", "num_threads")}


def bind_on_cpu(params: Params, targets: Targets) -> BoundObjective:
    """This checks the labels too, so that errors count rows as the user does and not within a fold."""
    backend = CpuBackend(params.num_threads)
    bound = BoundTargets.upload(backend, targets)
    objective = create_objective(params, bound.n_labels)
    assert objective is not None
    return objective.bind(backend, bound, Collective())


def fit_held_out(
    params: Mapping[str, Any], data: Any, dataset: Dataset, is_needed: np.ndarray, groups: Any = None
) -> HeldOutFit:
    """Train on all rows but a fifth, and stop on that. `dataset` holds `data`.

    Small tables repeat this with other fifths until enough rows were held out; the model is then the mean of those.
    The rows that `is_needed` marks, such as events, are spread evenly, since every fit needs some. `groups` has an
    id for each row, and a group is held out as a whole.
    """
    if setting(params, "boosting") not in ("gbdt", "goss"):
        raise InputError(f"boosting={setting(params, 'boosting')} cannot stop by itself. Use it with `train`.")
    folds = _folds(dataset.get_weight(), is_needed, _units(groups, len(is_needed)), setting(params, "seed"))
    everything = np.arange(len(is_needed))
    pairs = [(np.delete(everything, rows), rows) for rows in folds]
    with log.verbosity_kept():  # One stop for all, so that they are alike.
        curves = cv(overlay(QUIET, params), dataset, folds=pairs, return_cvbooster=True)
    boosters = [each.free_dataset() for each in curves.pop("cvbooster").boosters]
    scores = _at_one_level([raw_scores(each, data, device_of(params)) for each in boosters], folds)
    trees = [tree for each in boosters for tree in each._forest.trees_of(each._forest.rounds(0, each.best_iteration))]
    booster = boosters[0]
    booster._forest.trees = [tree.scaled(1 / len(boosters)) for tree in trees]
    booster.best_iteration = booster.current_iteration()
    means = {key.removesuffix("-mean"): curve[-1] for key, curve in curves.items() if key.endswith("-mean")}
    booster.best_score = defaultdict(
        OrderedDict, valid=OrderedDict((key.removeprefix("valid "), last) for key, last in means.items())
    )
    return HeldOutFit(booster, np.concatenate(folds), scores)


def _at_one_level(scores: list[np.ndarray], folds: list[np.ndarray]) -> np.ndarray:
    """Each fit's scores of its fold, f64[output, held-out row], moved to the mean level of all fits.

    They stand in for the mean of the fits. The one fit that lacks an outlier can be far from that.
    """
    levels = np.array([[math.fsum(output) / len(output) for output in each] for each in scores])
    moves = np.array([math.fsum(output) / len(output) for output in levels.T]) - levels
    return np.hstack([each[:, rows] + move[:, None] for each, rows, move in zip(scores, folds, moves, strict=True)])


def group_numbers(column: Column) -> np.ndarray:
    """In the order of the ids, so that the rows' order does not matter. A row without an id is a group of its own."""
    is_missing, ids = column.is_missing(), column.values
    if column.kind == CATEGORY:
        ids = column.lookup(np.argsort(np.argsort(np.array(list(map(str, column.labels)), object))))
    known, numbers = np.unique(ids[~is_missing], return_inverse=True)
    groups: np.ndarray = len(known) + is_missing.cumsum() - 1
    groups[~is_missing] = numbers
    return groups


def _units(groups: Any, n_rows: int) -> np.ndarray:
    if groups is None:
        return np.arange(n_rows)
    if isinstance(groups, str) or np.shape(groups) != (n_rows,):
        raise InputError(f"groups needs an id for each of the {n_rows:,} rows, such as a column of customers.")
    return group_numbers(read_column(groups, "groups", CATEGORY))


def _folds(weight: np.ndarray | None, is_needed: np.ndarray, units: np.ndarray, seed: int) -> list[np.ndarray]:
    """A unit is a row or a group. Rows of one group are alike, so it is the units that must be enough."""
    counts = np.ones(len(is_needed), bool) if weight is None else weight > 0
    order = np.random.RandomState(seed % 2**32).permutation(np.unique(units[counts]))
    if len(order) < 2:
        raise InputError(
            "The data has only 1 sample or group with weight, and none is left to stop on. Give more rows."
        )
    has_needed = np.isin(order, units[is_needed & counts])
    needed, others = order[has_needed], order[~has_needed]
    order = np.concatenate([needed[: len(needed) * (len(needed) > 1)], others])  # A single one stays in training.
    n_parts = max(min(N_FOLDS, len(order)), min(-(-int(counts.sum()) // MOST_ROWS), len(order) // ENOUGH_ROWS))
    n_folds = min(n_parts, -(-ENOUGH_ROWS * n_parts // len(order)))
    return [np.flatnonzero(np.isin(units, order[fold::n_parts]) & counts) for fold in range(n_folds)]


def raw_scores(booster: Booster, data: Any, options: Mapping[str, Any]) -> np.ndarray:
    """Return f64[output, row], on the host."""
    scores = to_host(booster.predict(data, raw_score=True, **options))
    return np.array(scores.reshape(-1, booster.num_model_per_iteration()).T, order="C")


def linked(booster: Booster, scores: np.ndarray) -> np.ndarray:
    """Turn raw scores, f64[output, row], into predictions."""
    predictions = np.array(scores, order="C")
    link_from_text(booster._forest.objective).apply(CpuBackend(1), predictions.reshape(-1), *scores.shape[::-1])
    return predictions
