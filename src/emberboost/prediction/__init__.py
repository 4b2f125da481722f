"""Scores, leaves and explanations from a forest, on any device."""

from emberboost.prediction.predictor import Predictor

__all__ = ["Predictor"]
