"""XGBoost's import path for its main classes."""

from emberboost.base.errors import InputError as XGBoostError
from emberboost.xgboost.booster import Booster
from emberboost.xgboost.config import build_info
from emberboost.xgboost.matrix import DataIter, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix

__all__ = ["Booster", "DMatrix", "DataIter", "ExtMemQuantileDMatrix", "QuantileDMatrix", "XGBoostError", "build_info"]
