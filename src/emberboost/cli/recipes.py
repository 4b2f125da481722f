"""The fits that choose their own rounds: of survival models and of distributions."""

from __future__ import annotations

from argparse import Namespace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberboost import Booster
from emberboost.api.distributions import fit_distribution
from emberboost.api.survival import fit_survival
from emberboost.base.errors import InputError
from emberboost.cli.problem import Problem, select_rows
from emberboost.cli.validation import Validation
from emberboost.params import lookup, without

_OPTIONS = ("event", "distribution")


class Fit(NamedTuple):
    booster: Booster
    out_of_fold: NDArray[np.float64] | None = None  # Each row's prediction by trees that did not see it, or NaN.


def recipe_of(arguments: Namespace) -> str | None:
    """The option that asks for such a fit, if one does. Options that the fit would ignore are refused."""
    given = [f"--{name}" for name in _OPTIONS if getattr(arguments, name)]
    if not given:
        return None
    others = [f"--{name}" for name in ("group", "checkpoint") if getattr(arguments, name, None)]
    others += [
        f"{name}=" for name in ("input_model", "snapshot_freq", "metric_freq") if lookup(arguments.settings, name)
    ]
    for other in [*given[1:], *others]:
        raise InputError(f"{given[0]} does not go with {other}. Leave one of them out.")
    return given[0]


def fit_by_recipe(
    problem: Problem, validation: Validation, kept: NDArray[np.int64] | None, arguments: Namespace
) -> Fit:
    """Fit to the `kept` rows, or to all."""
    rows = problem.rows if kept is None else select_rows(problem.rows, kept)
    if rows.init_score is not None or rows.group is not None:
        raise InputError(f"{recipe_of(arguments)} takes no initial scores and no queries. Move their side files away.")
    params = without(arguments.settings, "output_model")
    params = params if problem.source is None else without(params, "categorical_feature")
    if arguments.event:
        return Fit(fit_survival(rows.data, *rows.label.T, params, rows.weight))
    return Fit(fit_distribution(rows.data, rows.label, arguments.distribution, params, rows.weight))
