"""Objectives: valid labels, start scores, gradients and links. They name kernels and know no device."""

from __future__ import annotations

from emberboost.base.errors import InputError
from emberboost.model.checks import MAX_OUTPUTS
from emberboost.objectives import (  # noqa: F401 - they fill the table.
    aft,
    classification,
    cox,
    distributions,
    quantiles,
    ranking,
    regression,
    xgboost,
    xgboost_ranking,
)
from emberboost.objectives.base import BoundObjective, Objective
from emberboost.objectives.entry import OBJECTIVES
from emberboost.objectives.links import Link, link_from_text
from emberboost.objectives.targets import BoundTargets
from emberboost.params import Params

__all__ = ["BoundObjective", "BoundTargets", "Link", "Objective", "create_objective", "link_from_text"]

_LARGEST_SETTINGS = {"sigmoid": 1e19, "scale_pos_weight": 1e38, "fair_c": 1e38, "poisson_max_delta_step": 88}


def create_objective(params: Params, n_labels: int = 1) -> Objective | None:
    """Return the objective for data with `n_labels` label columns, or None if the caller brings the gradients."""
    _check_settings(params)
    if params.objective != "custom":
        return Objective(OBJECTIVES[params.objective], params, n_labels)
    if params.objective_formula is None:
        return None
    if params.num_class > 1:
        raise InputError("A compiled loss has no num_class. Give it n_scores, or pass an array function.")
    return Objective(params.objective_formula.entry, params, n_labels)


def _check_settings(params: Params) -> None:
    if params.num_class > MAX_OUTPUTS:
        raise InputError(
            f"num_class is limited to {MAX_OUTPUTS:,}, not {params.num_class:,}. Is the task a regression?"
        )
    for name, most in _LARGEST_SETTINGS.items():
        if getattr(params, name) > most:
            raise InputError(
                f"{name} must be at most {most:g}, not {getattr(params, name):g}: gradients would overflow."
            )
