"""From the user's data to one Booster, with no tuning."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from emberboost.api.booster import Booster
from emberboost.api.predicting import default_device
from emberboost.auto.intervals import calibrate
from emberboost.auto.joining import join
from emberboost.auto.members import Trainer
from emberboost.auto.plans import PLANS
from emberboost.auto.reading import read_task
from emberboost.auto.scoring import linked
from emberboost.auto.screening import id_columns, leaking_columns
from emberboost.auto.search import Search
from emberboost.auto.summary import RECORD, describe
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.features.catalogue import Features, first_view, varies
from emberboost.features.task import Floats, Task
from emberboost.params import resolve_params
from emberboost.params.choices import METRICS

# For each metric, the objectives to try. An error rate moves in jumps, so the search follows the log loss instead.
_SQUARED: tuple[str, ...] = ("regression", "poisson")
_REGRESSION = {"rmse": _SQUARED, "l2": _SQUARED, "r2": _SQUARED, "l1": ("regression_l1", "regression")}
_REGRESSION |= {"mape": ("mape", "regression_l1"), "poisson": ("poisson",), "gamma": ("gamma", "poisson")}
_REGRESSION |= {"tweedie": ("tweedie", "poisson")}
_BINARY = dict.fromkeys(("binary_logloss", "binary_error", "auc", "average_precision"), ("binary",))
_MULTICLASS = dict.fromkeys(("multi_logloss", "multi_error", "auc_mu"), ("multiclass",))
_STEERED_BY = {"binary_error": "binary_logloss", "multi_error": "multi_logloss"}
_SEARCH_SHARE = 0.9  # Of the time limit. The rest is for putting the model together.


@dataclass(frozen=True)
class Options:
    effort: str = "good"
    time_limit: float | None = None
    metric: str | None = None
    monotone_constraints: Any = None
    seed: int = 0
    device: Mapping[str, Any] = field(default_factory=dict)  # Device parameters, such as num_threads.


class Fitted(NamedTuple):
    booster: Booster
    held_out: Floats  # For each given row, its out-of-fold prediction as `Booster.predict` shapes it, or NaN.


def fit_auto(
    data: Any,
    label: Any,
    classes: list[Any] | None,
    options: Options,
    weight: Any = None,
    groups: Any = None,
    time: Any = None,
) -> Fitted:
    """With `classes`, labels are positions in that list. `groups` and `time` hold a value a row, or name a column."""
    if not isinstance(options.effort, str) or options.effort not in PLANS:
        raise InputError(f"effort must be 'fast', 'good' or 'best', not {options.effort!r}.")
    limit = math.inf if options.time_limit is None else options.time_limit
    if not (isinstance(limit, Real) and limit > 0):
        raise InputError(f"time_limit must be a number of seconds above 0, or None, not {limit!r}.")
    if not isinstance(options.seed, Integral):
        raise InputError(f"random_state must be a whole number, a NumPy generator or None, not {options.seed!r}.")
    deadline = monotonic() + _SEARCH_SHARE * limit
    task, places = read_task(data, label, len(classes or ()), weight, groups, time, int(options.seed))
    metric, objectives = _read_metric(options.metric, task)
    signs = _read_signs(options.monotone_constraints, task)
    if signs:  # These set their leaves after a tree has grown, with no regard for constraints.
        objectives = [name for name in objectives if name not in ("regression_l1", "mape")] or ["regression"]

    names = task.schema.feature_names
    ids = [column for column in id_columns(task.matrix, task.schema) if column not in signs]
    leaks = [x for x in leaking_columns(task.matrix, task.schema, task.label, task.n_classes) if x not in ids]
    for column in leaks:
        log.caution(
            f"Column {names[column]!r} alone gives the target away. If it is not known before the target is, "
            "leave it out: the scores will not hold on new rows."
        )
    features, plan = Features(task), PLANS[options.effort].for_classes(task.n_classes)
    columns = [column for column in range(len(names)) if column not in ids and varies(features.values(column))]
    trainer = Trainer(features, _STEERED_BY.get(metric, metric), signs, options.device, deadline, plan.most_steps)
    search = Search(trainer, plan, objectives)
    search.run(first_view(features, columns, [column for column in columns if column not in signs]))
    if search.ended_by == "an interrupt":
        log.caution("The search was interrupted. The model is the best so far.")

    comparison, n_picks = search.comparison, search.plan.n_picks
    best, (forest, shares) = comparison.best, join(search)
    scores, scorer = comparison.blended_scores(n_picks), comparison.reporter(metric)
    has_signal, chance = comparison.has_signal(best), comparison.constant(best).scores
    if not has_signal and scorer.loss(scores) < scorer.loss(chance):
        scores = chance  # The best of several tries gains a little even on noise.
    forest.class_labels = classes
    forest.attributes[RECORD] = describe(forest, search, shares) | {
        "effort": options.effort,
        "metric": metric,
        "score": scorer.score(scores),
        "baseline": scorer.score(chance),
        "has_signal": has_signal,
        "ids": [names[column] for column in ids],
        "leaks": [names[column] for column in leaks],
    }
    booster = Booster._around(forest, {"objective": best.recipe.objective, "num_class": forest.num_class})
    booster._device = default_device(options.device)
    held_out = np.full((task.n_rows + 1, len(scores)), np.nan)  # The last row stands for those that were left out.
    held_out[comparison.rows] = linked(scores, forest.objective).T
    if not task.n_classes:
        forest.attributes[RECORD]["intervals"] = calibrate(booster, task, held_out[:-1, 0], options.device)
    return Fitted(booster, held_out[places] if len(scores) > 1 else held_out[places, 0])


def _read_metric(given: str | None, task: Task) -> tuple[str, list[str]]:
    choices = _MULTICLASS if task.n_classes > 2 else _BINARY if task.n_classes else _REGRESSION
    prefix, name = "multi_" if task.n_classes > 2 else "binary_", str(given or next(iter(choices))).lower()
    name = prefix + name if name in ("logloss", "error") else METRICS.main_spelling.get(name, name)
    if name not in choices:
        raise InputError(f"For this target, metric must be one of {', '.join(choices)}, not {given!r}.")
    first, *others = choices[name]
    can_be_logged = task.label.min() >= 0 and 10 * np.count_nonzero(task.label) > 200  # Every fold needs some above 0.
    return name, [first, *(other for other in others if other != "poisson" or can_be_logged)]


def _read_signs(given: Any, task: Task) -> dict[int, int]:
    if given is None:
        return {}
    names = task.schema.feature_names
    signs = resolve_params({"monotone_constraints": given}, names).monotone_constraints
    if signs and len(signs) != len(names):
        raise InputError(f"monotone_constraints has {len(signs)} values, but the data has {len(names)} columns.")
    if any(signs) and task.n_classes > 2:
        raise InputError("With more than two classes no probability can be held monotone. Leave the constraints out.")
    for column in task.schema.categorical:
        if signs and signs[column]:
            raise InputError(f"Column {names[column]!r} is a category, which has no order to be monotone in.")
    return {column: sign for column, sign in enumerate(signs) if sign}
