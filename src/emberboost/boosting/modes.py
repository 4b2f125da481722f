"""How rounds combine into a model: added up, or averaged. DART is in dart.py."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from emberboost.base.errors import InputError
from emberboost.boosting.scored_set import Change, ScoredSet
from emberboost.data.targets import Targets
from emberboost.model.forest import Forest
from emberboost.model.tree import Tree
from emberboost.params import Params


@dataclass(eq=False)
class Grown:
    """What a fit has added to its forest."""

    forest: Forest
    n_inherited: int  # Trees that came before. They may not split on this fit's bins.
    level: list[float]  # The start scores, which the first round's trees include.
    weights: list[float] = field(default_factory=list)  # Each round's shrinkage.
    n_empty_rounds: int = 0  # They added no tree, but count for the draws, so that the next round gets new ones.

    @property
    def round_number(self) -> int:
        return self.forest.n_rounds + self.n_empty_rounds

    def place(self, own_round: int) -> int:
        """Of a round's first tree in the forest."""
        return self.n_inherited + own_round * self.forest.n_outputs

    def trees(self, own_round: int) -> list[Tree]:
        return self.forest.trees[self.place(own_round) : self.place(own_round + 1)]


class Revision(NamedTuple):
    """Rounds that take the place of a fit's own, from the one numbered `first` to the last."""

    first: int
    trees: list[Tree]
    weights: list[float]
    change: Change | None = None  # What that did to the scores.


class Boosting:
    """Each round is fitted to what the rounds before it have left, and is added to them."""

    is_averaged = False
    rescales = False  # Whether a round changes earlier ones.
    biases: Sequence[float] = ()  # What every round's trees include.

    def __init__(self, train: ScoredSet, start_scores: Callable[[], list[float]] | None) -> None:
        """There are no `start_scores` without an objective."""
        self.basis = train.scores  # The scores that gradients are taken at.

    @classmethod
    def inherit(cls, forest: Forest) -> None:
        """Make an earlier model combine its rounds in this way, with the same predictions."""
        if forest.average_output:
            forest.trees, forest.average_output = [tree.scaled(1 / forest.n_rounds) for tree in forest.trees], False

    @classmethod
    def offsets(cls, grown: Grown, targets: Targets, init_scores: np.ndarray | None) -> list[np.ndarray | None]:
        """Return what a set's scores start from. `init_scores` are the inherited trees' raw predictions."""
        return [init_scores, targets.init_score]

    def prepare(self, params: Params, grown: Grown) -> float:
        """Bring `basis` up to date for the coming round, and return that round's shrinkage."""
        return params.learning_rate

    def forget(self) -> None:
        """Note that the scores or the parameters have changed since `prepare`."""

    def make_room(self, grown: Grown, others: list[ScoredSet]) -> Revision:
        """Change the earlier rounds, and every set's scores, for the prepared round to join them."""
        return Revision(len(grown.weights), [], [])


class ParallelTrees(Boosting):
    """Each `num_parallel_tree` rounds are fitted to the same scores, and share the learning rate."""

    def __init__(self, train: ScoredSet, start_scores: Callable[[], list[float]] | None) -> None:
        self.basis = train.backend.empty(train.scores.size, np.float64)
        self._train, self._is_filled = train, False

    def prepare(self, params: Params, grown: Grown) -> float:
        if not self._is_filled or (len(grown.weights) + grown.n_empty_rounds) % params.num_parallel_tree == 0:
            self._train.divided_scores(1, self.basis)
            self._is_filled = True
        return params.learning_rate / params.num_parallel_tree


class RandomForest(Boosting):
    """Each round is a whole model, start score included. The sets' scores are their sums."""

    is_averaged = True

    def __init__(self, train: ScoredSet, start_scores: Callable[[], list[float]] | None) -> None:
        if start_scores is None:
            raise InputError(
                "boosting=rf does not support a custom objective function. Use a built-in objective or a compiled loss."
            )
        self.biases, self.basis = start_scores(), train.backend.zeros(train.scores.size, np.float64)
        train.add_constants(self.biases, self.basis)

    @classmethod
    def inherit(cls, forest: Forest) -> None:
        if not forest.average_output and forest.n_rounds > 1:
            raise InputError("boosting=rf can only continue a random forest, but init_model adds up its trees.")
        forest.average_output = True

    @classmethod
    def offsets(cls, grown: Grown, targets: Targets, init_scores: np.ndarray | None) -> list[np.ndarray | None]:
        if targets.init_score is not None:
            raise InputError("boosting=rf averages whole models, so it takes no init_score. Remove it.")
        return [] if init_scores is None else [init_scores * (grown.n_inherited // grown.forest.n_outputs)]

    def prepare(self, params: Params, grown: Grown) -> float:
        return 1.0


def shifted(trees: list[Tree], biases: Sequence[float]) -> list[Tree]:
    """Return a round's trees with a constant added to each."""
    if not any(biases):
        return trees
    return [tree.shifted(bias) if bias else tree for tree, bias in zip(trees, biases, strict=True)]
