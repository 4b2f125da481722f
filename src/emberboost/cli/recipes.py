"""The fits that choose their own rounds: automatic ones, and those of survival models and of distributions."""

from __future__ import annotations

from argparse import Namespace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberboost import Booster
from emberboost.api.distributions import fit_distribution
from emberboost.api.survival import fit_survival
from emberboost.auto.fitting import Options, fit_auto
from emberboost.base.errors import InputError
from emberboost.cli.inputs import device_settings, setting
from emberboost.cli.problem import Problem, select_rows
from emberboost.cli.validation import Validation
from emberboost.params import by_main_name, lookup, without

_OPTIONS = ("auto", "event", "distribution")
_AUTO_TASKS = ("regression", "binary", "multiclass")
_AUTO_SETTINGS = ("objective", "metric", "monotone_constraints", "seed", "categorical_feature")
_OF_THE_COMMAND = ("verbosity", "header", "output_model")


class Fit(NamedTuple):
    booster: Booster
    out_of_fold: NDArray[np.float64] | None = None  # Each row's prediction by trees that did not see it, or NaN.


def recipe_of(arguments: Namespace) -> str | None:
    """The option that asks for such a fit, if one does. Options that the fit would ignore are refused."""
    given, settings = [f"--{name}" for name in _OPTIONS if getattr(arguments, name)], arguments.settings
    if not arguments.auto and (arguments.effort or arguments.time_limit is not None):
        raise InputError("--effort and --time-limit belong to an automatic fit. Add --auto.")
    if not given:
        return None
    others = [f"--{name}" for name in ("group", "checkpoint") if getattr(arguments, name, None)]
    others += ["--offset"] if arguments.offset and not arguments.distribution else []
    others += [f"{name}=" for name in ("input_model", "snapshot_freq", "metric_freq") if lookup(settings, name)]
    if arguments.auto:
        rest = without(settings, *_AUTO_SETTINGS, *_OF_THE_COMMAND, *device_settings(settings))
        others += [f"{name}=" for name in by_main_name(rest, warn=True)]
        if setting(settings, "objective") not in _AUTO_TASKS:
            raise InputError(f"With --auto, objective= only names the task: {', '.join(_AUTO_TASKS)}. Use metric=.")
    for other in [*given[1:], *others]:
        raise InputError(f"{given[0]} does not go with {other}. Leave one of them out.")
    return given[0]


def fit_by_recipe(
    problem: Problem, validation: Validation, kept: NDArray[np.int64] | None, arguments: Namespace
) -> Fit:
    """Fit to the `kept` rows, or to all."""
    rows = problem.rows if kept is None else select_rows(problem.rows, kept)
    if rows.group is not None or (rows.init_score is not None and not arguments.distribution):
        raise InputError(f"{recipe_of(arguments)} takes no initial scores and no queries. Move their side files away.")
    chosen = slice(None) if kept is None else kept
    groups = None if validation.units is None else validation.units[chosen]
    params = without(arguments.settings, "output_model")
    params = params if problem.source is None else without(params, "categorical_feature")
    if arguments.event:
        return Fit(fit_survival(rows.data, rows.label[:, 0], rows.label[:, 1], params, rows.weight, groups))
    if arguments.distribution:
        family = arguments.distribution
        return Fit(fit_distribution(rows.data, rows.label, family, params, rows.weight, rows.init_score, groups))
    if lookup(params, "categorical_feature"):
        raise InputError("--auto reads a LibSVM file's features as numbers. Leave categorical_feature= out.")
    settings, time = arguments.settings, None
    if validation.time is not None:  # The search's own folds go by time if there is one, or else by group.
        values = validation.time.column.values[chosen].astype(np.float64)
        time, groups = np.nan_to_num(values, nan=-np.finfo(np.float64).max), None
    options = Options(
        arguments.effort or "good",
        arguments.time_limit,
        lookup(settings, "metric"),
        lookup(settings, "monotone_constraints"),
        setting(settings, "seed") or 0,
        device_settings(settings),
    )
    return Fit(*fit_auto(rows.data, rows.label, problem.task.classes, options, rows.weight, groups, time))
