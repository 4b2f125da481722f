"""Objectives: valid labels, start scores, gradients and links. They name formulas and know no device."""

from __future__ import annotations

from collections.abc import Callable

from emberboost.base.errors import InputError
from emberboost.model.checks import MAX_OUTPUTS
from emberboost.objectives.base import BoundObjective, Objective
from emberboost.objectives.classification import Logistic, Softmax
from emberboost.objectives.links import Link, link_from_text
from emberboost.objectives.pointwise import TRAITS, Pointwise
from emberboost.objectives.quantiles import Quantiles
from emberboost.objectives.ranking import Ranking
from emberboost.objectives.targets import BoundTargets
from emberboost.objectives.user import FormulaObjective
from emberboost.params import Params

__all__ = ["BoundObjective", "BoundTargets", "Link", "Objective", "create_objective", "link_from_text"]

_FAMILIES: dict[str, Callable[[Params, int], Objective]] = {
    **dict.fromkeys(("binary", "multiclassova"), Logistic),
    **dict.fromkeys(("multiclass", "multi:softprob", "multi:softmax"), Softmax),
    **dict.fromkeys(("regression_l1", "mape", "quantile"), Quantiles),
    **dict.fromkeys(("lambdarank", "rank_xendcg"), Ranking),
}
_LARGEST_SETTINGS = {"sigmoid": 1e19, "scale_pos_weight": 1e38, "fair_c": 1e38, "poisson_max_delta_step": 88}


def create_objective(params: Params, n_labels: int = 1) -> Objective | None:
    """Return the objective for data with `n_labels` label columns, or None if the caller brings the gradients."""
    _check_settings(params)
    if params.objective == "custom":
        loss = params.objective_formula
        return None if loss is None else FormulaObjective(params, n_labels, loss)
    if params.objective in TRAITS:
        return Pointwise(params, n_labels, TRAITS[params.objective])
    return _FAMILIES[params.objective](params, n_labels)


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
