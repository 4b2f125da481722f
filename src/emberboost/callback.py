"""LightGBM's import path for callbacks."""

from emberboost.api.callbacks import CallbackEnv, log_evaluation, record_evaluation, reset_parameter
from emberboost.api.progress import progress
from emberboost.boosting.checkpoints import checkpoint
from emberboost.boosting.fit import EarlyStopException
from emberboost.boosting.stopping import early_stopping

__all__ = [
    "CallbackEnv",
    "EarlyStopException",
    "checkpoint",
    "early_stopping",
    "log_evaluation",
    "progress",
    "record_evaluation",
    "reset_parameter",
]
