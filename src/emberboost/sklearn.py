"""LightGBM's import path for the scikit-learn estimators."""

from emberboost.api.estimators.base import LGBMModel
from emberboost.api.estimators.classifier import LGBMClassifier
from emberboost.api.estimators.ranker import LGBMRanker
from emberboost.api.estimators.regressor import LGBMRegressor

__all__ = ["LGBMClassifier", "LGBMModel", "LGBMRanker", "LGBMRegressor"]
