"""LightGBM's import path for training and cross-validation."""

from emberboost.api.cross_validation import CVBooster, cv
from emberboost.api.training import train

__all__ = ["CVBooster", "cv", "train"]
