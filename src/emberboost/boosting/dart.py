"""DART: which earlier rounds a new one is fitted without, and how all are rescaled afterwards."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from emberboost.boosting.modes import Boosting, Grown, Revision, shifted
from emberboost.boosting.sampling_kernels import fill_uniform
from emberboost.boosting.score_kernels import scale_dropped
from emberboost.boosting.scored_set import ScoredSet
from emberboost.model.tree import Tree
from emberboost.numerics.hashing import DROPOUT
from emberboost.params import Params
from emberboost.runtime import Buffer
from emberboost.runtime.select import cpu_backend

MOST_REMEMBERED_TREES = 1000  # The sets' histories hold every dropped tree as it was.


class Drop(NamedTuple):
    rounds: list[int]  # Counted from the first that this fit grew.
    shrinkage: float  # Of the new round.
    factor: float  # For the dropped rounds.


class Dart(Boosting):
    """The start scores are never dropped or rescaled, or the model would lose the level of its labels."""

    rescales = True

    def __init__(self, train: ScoredSet, start_scores: Callable[[], list[float]] | None) -> None:
        self.basis = train.backend.empty(train.scores.size, np.float64)
        self._train = train
        self._drop: Drop | None = None  # Of the coming round, once `basis` is without those trees.
        self._negated: list[Tree] = []
        self._n_remembered = 0

    def prepare(self, params: Params, grown: Grown) -> float:
        if self._drop is None:
            drop = choose_drop(params, grown.weights, grown.round_number)
            self._negated = [tree.scaled(-1.0) for number in drop.rounds for tree in _droppable(grown, number)]
            _scores_with(self._train, self._negated, self.basis)
            self._drop = drop
        return self._drop.shrinkage

    def forget(self) -> None:
        self._drop = None

    def make_room(self, grown: Grown, others: list[ScoredSet]) -> Revision:
        drop = self._drop
        if not drop or not drop.rounds:
            return super().make_room(grown, others)
        self._n_remembered += len(self._negated)
        if self._n_remembered > MOST_REMEMBERED_TREES:
            for scored in (self._train, *others):
                scored.forget_history()
            self._n_remembered = 0
        rescale = partial(_rescale, self._negated, drop.factor)
        rescale(self._train, self.basis)
        for scored in others:
            rescale(scored)
        trees, weights, width = grown.forest.trees[grown.n_inherited :], list(grown.weights), grown.forest.n_outputs
        for number in drop.rounds:
            rescaled = [tree.scaled(drop.factor) for tree in _droppable(grown, number)]
            trees[number * width : (number + 1) * width] = rescaled if number else shifted(rescaled, grown.level)
            weights[number] *= drop.factor
        return Revision(0, trees, weights, rescale)


def _droppable(grown: Grown, number: int) -> list[Tree]:
    return grown.trees(number) if number else shifted(grown.trees(0), [-score for score in grown.level])


def _scores_with(scored: ScoredSet, trees: list[Tree], into: Buffer = None) -> Buffer:
    scores = scored.divided_scores(1, into)
    scored.add_trees(trees, scores)
    return scores


def _rescale(negated: list[Tree], factor: float, scored: ScoredSet, without: Buffer = None) -> None:
    without = _scores_with(scored, negated) if without is None else without
    scored.backend.map(scale_dropped, without.size, without, factor, scored.scores)


def choose_drop(params: Params, weights: list[float], round_number: int) -> Drop:
    """`weights` are the rounds' shrinkages so far. The rules are LightGBM's, with XGBoost's options."""
    rounds = _choose_rounds(params, weights, round_number)
    rate, k = params.learning_rate, min(len(rounds), 1) if params.normalize_type == "forest" else len(rounds)
    newcomer = rate if params.xgboost_dart_mode and k else 1.0
    return Drop(rounds, rate / (k + newcomer), k / (k + newcomer))


def _choose_rounds(params: Params, weights: list[float], round_number: int) -> list[int]:
    draws = np.empty(len(weights) + 2)
    cpu_backend().map(fill_uniform, draws.size, params.drop_seed, DROPOUT, round_number, draws)
    total = len(weights) if params.uniform_drop else math.fsum(weights)
    if not total or draws[0] < params.skip_drop:
        return []
    per_weight, limit = len(weights) / total, params.max_drop if params.max_drop > 0 else None
    rate = min(params.drop_rate, limit * per_weight / total) if limit else params.drop_rate
    chances = rate if params.uniform_drop else rate * per_weight * np.array(weights)
    rounds: list[int] = np.flatnonzero(draws[1:-1] < chances)[:limit].tolist()
    if params.one_drop and not rounds:
        ends = np.cumsum(np.ones(len(weights)) if params.uniform_drop else weights)
        return [int(ends[:-1].searchsorted(draws[-1] * ends[-1], "right"))]
    return rounds
