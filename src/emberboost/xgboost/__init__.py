"""XGBoost's Python API over Emberboost: `import emberboost.xgboost as xgb`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from emberboost.model.xgboost_file import VERSION
from emberboost.xgboost import callback, config, core, interpret, objective, plotting, training
from emberboost.xgboost.config import build_info, config_context, get_config, set_config
from emberboost.xgboost.core import Booster, DataIter, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix
from emberboost.xgboost.plotting import plot_importance, plot_tree, to_graphviz
from emberboost.xgboost.training import cv, train

if TYPE_CHECKING:
    from emberboost.xgboost.sklearn import (
        XGBClassifier,
        XGBModel,
        XGBRanker,
        XGBRegressor,
        XGBRFClassifier,
        XGBRFRegressor,
    )

__version__ = ".".join(map(str, VERSION))  # Tools choose their calls by it, so it is the release that we follow.

__all__ = [
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
    "build_info",
    "callback",
    "config",
    "config_context",
    "core",
    "cv",
    "get_config",
    "interpret",
    "objective",
    "plot_importance",
    "plot_tree",
    "plotting",
    "set_config",
    "to_graphviz",
    "train",
    "training",
]


def __getattr__(name: str) -> Any:
    """The estimators and Dask load on first use."""
    if name in ("dask", "sklearn"):
        return import_module(f"emberboost.xgboost.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'emberboost.xgboost' has no attribute {name!r}")
    globals()[name] = getattr(import_module("emberboost.xgboost.sklearn"), name)
    return globals()[name]
