"""Answering to `import lightgbm`, for tools that know no other name."""

import sys
from importlib import import_module

from emberboost.base.errors import LightGBMError

_MODULES = ("basic", "callback", "compat", "dask", "engine", "plotting", "sklearn")
# Tools such as mlflow tell models apart by the module that their class names.
_MODEL_CLASSES = {
    "basic": ("Booster", "Dataset"),
    "dask": ("DaskLGBMClassifier", "DaskLGBMRanker", "DaskLGBMRegressor"),
    "engine": ("CVBooster",),
    "sklearn": ("LGBMClassifier", "LGBMModel", "LGBMRanker", "LGBMRegressor"),
}


def alias_as_lightgbm() -> None:
    """Make `import lightgbm` give Emberboost for the rest of this process. Call it before importing such tools."""
    package = import_module("emberboost")
    if sys.modules.get("lightgbm") not in (None, package):
        raise LightGBMError(
            "LightGBM is imported already, and code that holds it would mix the two libraries. "
            "Call emberboost.alias_as_lightgbm() before importing lightgbm or the tools that use it."
        )
    for name in package.__all__:  # optuna-integration reads them from the module's __dict__.
        getattr(package, name)
    sys.modules["lightgbm"] = package
    for name in _MODULES:
        module = sys.modules[f"lightgbm.{name}"] = import_module(f"emberboost.{name}")
        for class_name in _MODEL_CLASSES.get(name, ()):
            getattr(module, class_name).__module__ = f"lightgbm.{name}"
