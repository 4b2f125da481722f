"""Training and prediction on a Dask cluster. The trees are those of one process."""

from emberboost.xgboost.dask.estimators import (
    DaskXGBClassifier,
    DaskXGBRanker,
    DaskXGBRegressor,
    DaskXGBRFClassifier,
    DaskXGBRFRegressor,
)
from emberboost.xgboost.dask.predicting import inplace_predict, predict
from emberboost.xgboost.dask.training import DaskDMatrix, DaskQuantileDMatrix, train

__all__ = [
    "DaskDMatrix",
    "DaskQuantileDMatrix",
    "DaskXGBClassifier",
    "DaskXGBRFClassifier",
    "DaskXGBRFRegressor",
    "DaskXGBRanker",
    "DaskXGBRegressor",
    "inplace_predict",
    "predict",
    "train",
]
