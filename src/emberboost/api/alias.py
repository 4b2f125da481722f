"""Answering to `import lightgbm` or `import xgboost`, for tools that know no other name."""

import sys
from collections.abc import Mapping
from importlib import import_module

from emberboost.base.errors import LightGBMError

# Each module, with its classes of models. Tools such as mlflow tell models apart by the module that their class names.
_LIGHTGBM = dict.fromkeys(("callback", "compat", "plotting"), "") | {
    "basic": "Booster Dataset",
    "dask": "DaskLGBMClassifier DaskLGBMRanker DaskLGBMRegressor",
    "engine": "CVBooster",
    "sklearn": "LGBMClassifier LGBMModel LGBMRanker LGBMRegressor",
}
_XGBOOST = dict.fromkeys(("callback", "config", "interpret", "objective", "plotting", "training"), "") | {
    "core": "Booster DMatrix ExtMemQuantileDMatrix QuantileDMatrix",
    "dask": "DaskXGBClassifier DaskXGBRanker DaskXGBRegressor DaskXGBRFClassifier DaskXGBRFRegressor",
    "sklearn": "XGBClassifier XGBModel XGBRanker XGBRegressor XGBRFClassifier XGBRFRegressor",
}


def alias_as_lightgbm() -> None:
    """Make `import lightgbm` give Emberboost for the rest of this process. Call it before importing such tools."""
    _alias("LightGBM", "emberboost", _LIGHTGBM)


def alias_as_xgboost() -> None:
    """Make `import xgboost` give `emberboost.xgboost` for the rest of this process. Call it before importing tools."""
    _alias("XGBoost", "emberboost.xgboost", _XGBOOST)


def _alias(library: str, own_name: str, modules: Mapping[str, str]) -> None:
    package, alias = import_module(own_name), library.lower()
    if sys.modules.get(alias) not in (None, package):
        raise LightGBMError(
            f"{library} is imported already, and code that holds it would mix the two libraries. "
            f"Call emberboost.alias_as_{alias}() before importing {alias} or the tools that use it."
        )
    for name in package.__all__:  # optuna-integration reads them from the module's __dict__.
        getattr(package, name)
    sys.modules[alias] = package
    for name, classes in modules.items():
        module = sys.modules[f"{alias}.{name}"] = import_module(f"{own_name}.{name}")
        for class_name in classes.split():
            getattr(module, class_name).__module__ = f"{alias}.{name}"
