"""Training and prediction on a Dask cluster."""

from emberboost.dask_.estimators import DaskLGBMClassifier, DaskLGBMRanker, DaskLGBMRegressor
from emberboost.dask_.predicting import predict
from emberboost.dask_.training import train

__all__ = ["DaskLGBMClassifier", "DaskLGBMRanker", "DaskLGBMRegressor", "predict", "train"]
