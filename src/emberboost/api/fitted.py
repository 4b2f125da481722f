"""What is fitted after the trees, such as a calibration. It is saved among the Booster's attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from emberboost.api.booster import Booster
from emberboost.base.errors import InputError


def _mark(booster: Booster) -> list[float]:
    """It changes when rounds are added, dropped or refitted."""
    trees = booster._forest.trees
    return [len(trees), float(trees[-1].leaves["value"][0]) if trees else 0.0]


def store_fitted(booster: Booster, name: str, version: int, facts: Mapping[str, Any]) -> None:
    booster.attributes[name] = {"version": version, "trees": _mark(booster), **facts}


def read_fitted(booster: Booster, name: str, version: int, maker: str) -> dict[str, Any]:
    facts = booster.attributes.get(name)
    if not isinstance(facts, dict) or not isinstance(facts.get("version"), int):
        raise InputError(f"This model has no fitted {name}. Train it with {maker}.")
    if facts["version"] > version:
        raise InputError(f"The model's {name} has format {facts['version']}, from a later release. Upgrade Emberboost.")
    if facts.get("trees") != _mark(booster):
        raise InputError(f"The model's trees have changed since its {name} was fitted. Train it again with {maker}.")
    return facts


def stored_numbers(facts: Mapping[str, Any], name: str, ndim: int = 1) -> np.ndarray:
    try:
        values = np.array(facts[name], np.float64)
    except (KeyError, TypeError, ValueError, OverflowError):
        values = np.array(np.nan)
    if values.ndim != ndim or not np.isfinite(values).all():
        raise InputError(f"The model is damaged: its {name} entry does not hold finite numbers.")
    return values
