"""Which parameters belong to a Dataset, and when a fit asks for other bins than it has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from emberboost.params import MAIN_NAME, SPECS, Params, by_main_name, resolve_params, table
from emberboost.params.values import read_value

DATASET_PARAMS = table.names_in(table.binning, table.file) | {
    "categorical_feature",
    "enable_bundle",
    "feature_pre_filter",
    "is_enable_sparse",
    "linear_tree",
    "pre_partition",
    "precise_float_parser",
    "two_round",
}
_NEEDED_FOR_BINNING = DATASET_PARAMS | table.names_in(table.device) | {"seed", "verbosity", "num_iterations"}


def only(mapping: Mapping[str, Any], names: frozenset[str]) -> dict[str, Any]:
    """The entries that spell one of these parameters."""
    return {key: value for key, value in mapping.items() if MAIN_NAME.get(key) in names}


def resolve_for_binning(mapping: Mapping[str, Any], feature_names: Sequence[str] | None = None) -> Params:
    """Leaves the other parameters to the fit, which may complete them."""
    return resolve_params(only(mapping, _NEEDED_FOR_BINNING), feature_names, warn=False)


def changed_setting(settings: Mapping[str, Any], mapping: Mapping[str, Any]) -> str | None:
    """The first binning parameter to which `mapping` gives another value than the bins were made with."""
    for name, value in by_main_name(mapping).items():
        if name in settings and name != "categorical_feature" and read_value(SPECS[name], value) != settings[name]:
            return name
    return None
