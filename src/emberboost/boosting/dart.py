"""DART: which earlier rounds a new one is fitted without, and how all are rescaled afterwards."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from emberboost.boosting.sampling_kernels import fill_uniform
from emberboost.numerics.hashing import DROPOUT
from emberboost.params import Params
from emberboost.runtime.select import cpu_backend


class Drop(NamedTuple):
    rounds: list[int]  # Counted from the first that this fit grew.
    shrinkage: float  # Of the new round.
    factor: float  # For the dropped rounds.


def choose_drop(params: Params, weights: list[float], round_number: int) -> Drop:
    """`weights` are the rounds' shrinkages so far. The rules are LightGBM's."""
    rounds = _choose_rounds(params, weights, round_number)
    rate, k = params.learning_rate, len(rounds)
    newcomer = rate if params.xgboost_dart_mode and k else 1.0
    return Drop(rounds, rate / (k + newcomer), k / (k + newcomer))


def _choose_rounds(params: Params, weights: list[float], round_number: int) -> list[int]:
    draws = np.empty(len(weights) + 1)
    cpu_backend().map(fill_uniform, draws.size, params.drop_seed, DROPOUT, round_number, draws)
    total = len(weights) if params.uniform_drop else math.fsum(weights)
    if not total or draws[0] < params.skip_drop:
        return []
    per_weight, limit = len(weights) / total, params.max_drop if params.max_drop > 0 else None
    rate = min(params.drop_rate, limit * per_weight / total) if limit else params.drop_rate
    chances = rate if params.uniform_drop else rate * per_weight * np.array(weights)
    rounds: list[int] = np.flatnonzero(draws[1:] < chances)[:limit].tolist()
    return rounds
