"""Training and prediction on a Dask cluster."""

from emberboost.distributed.estimators import DaskLGBMClassifier, DaskLGBMRanker, DaskLGBMRegressor
from emberboost.distributed.predicting import predict
from emberboost.distributed.training import train

__all__ = ["DaskLGBMClassifier", "DaskLGBMRanker", "DaskLGBMRegressor", "predict", "train"]
