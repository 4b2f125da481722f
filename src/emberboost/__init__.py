"""Gradient-boosted trees that train wholly on the GPU, behind LightGBM's API."""

from emberboost.api.functions import on_device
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
from emberboost.errors import DeviceError, InputError, LightGBMError

__version__ = "0.1.0"

__all__ = [
    "Booster",
    "CVBooster",
    "Dataset",
    "DeviceError",
    "EarlyStopException",
    "EvalResult",
    "InputError",
    "LightGBMError",
    "Sequence",
    "checkpoint",
    "cv",
    "early_stopping",
    "log_evaluation",
    "on_device",
    "record_evaluation",
    "register_logger",
    "reset_parameter",
    "train",
]
