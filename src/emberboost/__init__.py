"""Gradient-boosted trees that train wholly on the GPU, behind LightGBM's API."""

from emberboost.log import register_logger

__version__ = "0.1.0"

__all__ = ["register_logger"]
