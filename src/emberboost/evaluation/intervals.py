"""Prediction intervals, from whichever kind of model has them."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from emberboost.api import distributions
from emberboost.api.booster import Booster
from emberboost.auto import intervals as automatic
from emberboost.base.errors import InputError


def predict_interval(booster: Booster, rows: Any, level: float, **options: Any) -> NDArray[Any]:
    """[row, (low, high)]"""
    if automatic.has_intervals(booster):
        return automatic.predict_interval(booster, rows, level, **options)
    if distributions.family_of(booster) is None:
        raise InputError("This model has no intervals. Train a regression with --auto or --distribution FAMILY.")
    return distributions.predict_interval(booster, rows, level, **options)
