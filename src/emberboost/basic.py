"""LightGBM's import path for Dataset, Booster and what goes with them."""

from emberboost.api.booster import Booster
from emberboost.api.dataset import Dataset
from emberboost.base.errors import LGBMDeprecationWarning, LightGBMError
from emberboost.base.log import register_logger
from emberboost.boosting.evaluation import EvalResult
from emberboost.data import Sequence
from emberboost.data.missing import ZERO_BAND as ZERO_THRESHOLD

__all__ = [
    "ZERO_THRESHOLD",
    "Booster",
    "Dataset",
    "EvalResult",
    "LGBMDeprecationWarning",
    "LightGBMError",
    "Sequence",
    "register_logger",
]
