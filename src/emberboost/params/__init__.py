"""Parameters: one table, and the way from what a user writes to checked values."""

from emberboost.params.names import by_main_name, did_you_mean, lookup, overlay, spellings, without
from emberboost.params.resolve import resolve_params, setting
from emberboost.params.saved import from_saved, to_saved
from emberboost.params.table import INTERNAL_PARAMS, MAIN_NAME, SPECS, Params

__all__ = [
    "INTERNAL_PARAMS",
    "MAIN_NAME",
    "SPECS",
    "Params",
    "by_main_name",
    "did_you_mean",
    "from_saved",
    "lookup",
    "overlay",
    "resolve_params",
    "setting",
    "spellings",
    "to_saved",
    "without",
]
