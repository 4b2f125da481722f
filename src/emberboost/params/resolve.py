"""From a user's mapping to checked `Params`."""

from collections.abc import Mapping, Sequence
from typing import Any

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.params.conflicts import settle
from emberboost.params.names import by_main_name, lookup, warn_unread
from emberboost.params.table import SPECS, Params
from emberboost.params.unbuilt import refuse_unbuilt
from emberboost.params.values import read_value

_PER_FEATURE = (
    "monotone_constraints",
    "feature_contri",
    "feature_weights",
    "max_bin_by_feature",
    "cegb_penalty_feature_lazy",
    "cegb_penalty_feature_coupled",
)


def apply_verbosity(mapping: Mapping[str, Any]) -> None:
    level = lookup(mapping, "verbosity")
    if level is not None:
        log.set_verbosity(read_value(SPECS["verbosity"], level))


def is_loss_formula(objective: Any) -> bool:
    """Whether this objective is a `@loss` function, which runs on the device as a built-in one does."""
    return getattr(objective, "is_objective_formula", False)


def resolve_params(
    mapping: Mapping[str, Any] | None, feature_names: Sequence[str] | None = None, *, warn: bool = True
) -> Params:
    """Check and complete parameters given under any alias, as Python values or as text.

    With `feature_names`, per-feature parameters may name columns, and their lengths are checked.
    """
    mapping = mapping or {}
    apply_verbosity(mapping)
    # Unset parameters fall through to the class's defaults, so the cost follows what was given, not the table.
    params = object.__new__(Params)
    given = vars(params)
    chosen = by_main_name(mapping, warn=warn)
    for name, value in chosen.items():
        is_function = name == "objective" and callable(value)
        given[name] = "custom" if is_function else read_value(SPECS[name], value, feature_names)
        if is_function and is_loss_formula(value):
            given["objective_formula"] = value
    settle(params, given, warn)
    refuse_unbuilt(given)
    if warn:
        warn_unread(params, chosen)
    if feature_names is not None:
        for name in _PER_FEATURE:
            if given.get(name) and len(given[name]) != len(feature_names):
                raise InputError(
                    f"{name} has {len(given[name])} entries, but the data has {len(feature_names)} features. "
                    "Give one for each feature."
                )
    return params


def setting(params: Mapping[str, Any], name: str) -> Any:
    """One parameter's checked value or its default, without resolving the others."""
    return read_value(SPECS[name], lookup(params, name, SPECS[name].default))
