"""Gradient-boosted trees that train wholly on the GPU, behind LightGBM's API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from emberboost.api.alias import alias_as_lightgbm, alias_as_xgboost
from emberboost.api.functions import on_device
from emberboost.api.many import train_many
from emberboost.base.errors import DeviceError, InputError, LightGBMError
from emberboost.basic import Booster, Dataset, EvalResult, Sequence, register_logger
from emberboost.callback import (
    EarlyStopException,
    checkpoint,
    early_stopping,
    log_evaluation,
    record_evaluation,
    reset_parameter,
)
from emberboost.engine import CVBooster, cv, train
from emberboost.plotting import create_tree_digraph, plot_importance, plot_metric, plot_split_value_histogram, plot_tree

if TYPE_CHECKING:
    from emberboost.api.estimators.distribution import DistributionRegressor
    from emberboost.api.estimators.survival import SurvivalRegressor
    from emberboost.auto.estimators import AutoClassifier, AutoRegressor
    from emberboost.dask import DaskLGBMClassifier, DaskLGBMRanker, DaskLGBMRegressor
    from emberboost.evaluation import evaluate
    from emberboost.objectives.user import loss
    from emberboost.report import write_report
    from emberboost.sklearn import LGBMClassifier, LGBMModel, LGBMRanker, LGBMRegressor

__version__ = "0.1.0"

__all__ = [
    "AutoClassifier",
    "AutoRegressor",
    "Booster",
    "CVBooster",
    "DaskLGBMClassifier",
    "DaskLGBMRanker",
    "DaskLGBMRegressor",
    "Dataset",
    "DeviceError",
    "DistributionRegressor",
    "EarlyStopException",
    "EvalResult",
    "InputError",
    "LGBMClassifier",
    "LGBMModel",
    "LGBMRanker",
    "LGBMRegressor",
    "LightGBMError",
    "Sequence",
    "SurvivalRegressor",
    "alias_as_lightgbm",
    "alias_as_xgboost",
    "checkpoint",
    "create_tree_digraph",
    "cv",
    "early_stopping",
    "evaluate",
    "log_evaluation",
    "loss",
    "on_device",
    "plot_importance",
    "plot_metric",
    "plot_split_value_histogram",
    "plot_tree",
    "record_evaluation",
    "register_logger",
    "reset_parameter",
    "train",
    "train_many",
    "write_report",
]

# Names that load on first use, with their modules: scikit-learn alone takes a second to import.
_LAZY_NAMES = dict.fromkeys(("LGBMClassifier", "LGBMModel", "LGBMRanker", "LGBMRegressor"), "sklearn")
_LAZY_NAMES |= dict.fromkeys(("DaskLGBMClassifier", "DaskLGBMRanker", "DaskLGBMRegressor"), "dask")
_LAZY_NAMES |= {"DistributionRegressor": "api.estimators.distribution", "SurvivalRegressor": "api.estimators.survival"}
_LAZY_NAMES |= dict.fromkeys(("AutoClassifier", "AutoRegressor"), "auto.estimators")
_LAZY_NAMES["loss"] = "objectives.user"
_LAZY_NAMES |= {"evaluate": "evaluation", "write_report": "report"}
_LAZY_MODULES = {"compat", "dask", "sklearn", "xgboost"}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return import_module(f"emberboost.{name}")
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module 'emberboost' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"emberboost.{_LAZY_NAMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
