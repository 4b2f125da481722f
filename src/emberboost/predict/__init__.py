"""Scores, leaves and explanations from a forest, on any device."""

from emberboost.predict.predictor import Predictor

__all__ = ["Predictor"]
