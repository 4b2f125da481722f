"""Choose the rows that a round's trees are fitted to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.boosting.sampling_kernels import (
    bag_query,
    bag_row,
    bag_row_by_round,
    keep_by_size,
    keep_one_side,
    sum_sizes,
    weigh_row,
)
from emberboost.boosting.scored_set import ScoredSet
from emberboost.numerics.exact_sums import ExactSums
from emberboost.numerics.percentiles import Percentiles
from emberboost.params import Params
from emberboost.runtime import Buffer


class Sampler(ABC):
    """A round's sample depends on its number and its gradients, and not on what was drawn before."""

    reweights = False
    is_replayable = False  # It has `draw_by`.

    def __init__(self, params: Params, train: ScoredSet) -> None:
        self._train = train
        self._seed = params.bagging_seed
        self.in_bag = train.backend.empty(train.n_rows, np.uint8)

    @abstractmethod
    def draw(self, round_number: int, learning_rate: float) -> None:
        """Queue the filling of `in_bag`."""

    def draw_by(self, round_numbers: Buffer, at: int) -> None:
        """As `draw`, for a graph."""
        raise NotImplementedError

    def is_waiting(self, round_number: int, learning_rate: float) -> bool:
        """Whether this early round still takes every row."""
        return False


class Bagging(Sampler):
    def __init__(self, params: Params, train: ScoredSet, by_class: bool) -> None:
        super().__init__(params, train)
        self._period = params.bagging_freq
        self._bag_number: int | None = None
        self.is_replayable = not params.bagging_by_query
        self._formula: Callable[..., None]
        self._arguments: tuple[object, ...]
        if params.bagging_by_query:
            starts = train.targets.host.group_starts
            if starts is None:
                raise InputError("bagging_by_query needs queries, but the data has none. Pass `group` to the Dataset.")
            if by_class:
                raise InputError(
                    "bagging_by_query draws whole queries, so it cannot follow pos_bagging_fraction or "
                    "neg_bagging_fraction. Use bagging_fraction."
                )
            self._formula, self._n_items = bag_query, len(starts) - 1
            self._arguments = (train.backend.upload(starts), params.bagging_fraction)
        else:
            shares = (params.pos_bagging_fraction, params.neg_bagging_fraction)
            self._formula, self._n_items = bag_row, train.n_rows
            self._arguments = (train.targets.label, *(shares if by_class else [params.bagging_fraction] * 2))

    def draw(self, round_number: int, learning_rate: float) -> None:
        if (bag_number := round_number // self._period) != self._bag_number:
            key = (self._seed, bag_number, *self._train.runs)
            self._train.backend.map(self._formula, self._n_items, *key, *self._arguments, self.in_bag)
            self._bag_number = bag_number

    def draw_by(self, round_numbers: Buffer, at: int) -> None:
        key, self._bag_number = (self._seed, round_numbers, at, self._period, *self._train.runs), None
        self._train.backend.map(bag_row_by_round, self._n_items, *key, *self._arguments, self.in_bag)


class Goss(Sampler):
    """GOSS: the rows with the largest |gradient * hessian|, ties included, and a weighted sample of the others."""

    reweights = True

    def __init__(self, params: Params, train: ScoredSet, gradients: Buffer) -> None:
        super().__init__(params, train)
        backend, total = train.backend, train.collective.total_rows(train.n_rows)
        n_top, n_others = (max(int(total * rate), 1) for rate in (params.top_rate, params.other_rate))
        self._chance = n_others / max(total - n_top, n_others)
        self._level = max(1 - (n_top - 0.75) / max(total - 1, 1), 0.0)  # A little under the last of the top rows.
        self._gradients = (gradients, train.n_outputs, train.n_rows)
        self._importances = backend.empty(train.n_rows, np.float32)
        self._threshold = backend.zeros(1, np.float64)
        self._percentiles = Percentiles(backend, train.collective, train.n_rows, self._importances, None)
        self._replay: Callable[[], None] | None = None
        self._is_full = False

    def is_waiting(self, round_number: int, learning_rate: float) -> bool:
        return round_number + 1 <= 1 / learning_rate

    def draw(self, round_number: int, learning_rate: float) -> None:
        backend, n_rows, collective = self._train.backend, self._train.n_rows, self._train.collective
        was_full, self._is_full = self._is_full, self.is_waiting(round_number, learning_rate)
        if self._is_full:
            if not was_full:
                backend.map(bag_row, n_rows, 0, 0, *self._train.runs, self._train.targets.label, 1.0, 1.0, self.in_bag)
            return
        if self._replay:
            self._replay()
        else:
            percentiles, gradients = self._percentiles, self._gradients
            level, importances, threshold = self._level, self._importances, self._threshold

            def find_threshold() -> None:
                backend.map(weigh_row, n_rows, *gradients, importances)
                percentiles.select(level, importances, 0, threshold)

            find_threshold()  # The first call allocates, so it cannot be recorded.
            self._replay = backend.capture_graph(find_threshold) if collective.n_workers == 1 else find_threshold
        key, choice = (self._seed, round_number, *self._train.runs), (self._importances, self._threshold)
        backend.map(keep_one_side, n_rows, *key, *choice, self._chance, *self._gradients, self.in_bag, cost=2)


class GradientBased(Sampler):
    """Minimal variance sampling: a row's chance is in proportion to the size of its gradient, up to certainty."""

    reweights = True

    def __init__(self, params: Params, train: ScoredSet, gradients: Buffer) -> None:
        super().__init__(params, train)
        self._n_wanted = train.collective.total_rows(train.n_rows) * params.bagging_fraction
        self._gradients = (gradients, train.n_outputs, train.n_rows)
        self._sums = ExactSums(train.backend, train.collective, train.n_rows, 2, 2)

    def draw(self, round_number: int, learning_rate: float) -> None:
        certain, n_before = np.inf, -1.0
        while True:  # Newton's method, from above, for the size at which the chances add up to what is wanted.
            self._sums.add(sum_sizes, *self._gradients, certain, cost=2)
            total, n_certain = self._sums.take()
            if not n_before < n_certain < self._n_wanted:
                break
            certain, n_before = total / (self._n_wanted - n_certain), n_certain
        key, train = (self._seed, round_number, *self._train.runs), self._train
        train.backend.map(keep_by_size, train.n_rows, *key, certain, *self._gradients, self.in_bag, cost=2)


def create_sampler(params: Params, train: ScoredSet, gradients: Buffer) -> Sampler | None:
    """Return None if every round sees every row."""
    by_class = params.bagging_freq > 0 and min(params.pos_bagging_fraction, params.neg_bagging_fraction) < 1
    strategy = params.data_sample_strategy
    if by_class and (strategy != "bagging" or params.objective != "binary" or train.targets.n_labels > 1):
        log.warning("pos_bagging_fraction and neg_bagging_fraction have no effect but in bagging for one binary label.")
        by_class = False
    if strategy == "goss":
        return Goss(params, train, gradients)
    if strategy == "gradient_based" and params.bagging_fraction < 1:
        return GradientBased(params, train, gradients)
    if by_class or (params.bagging_freq > 0 and params.bagging_fraction < 1):
        return Bagging(params, train, by_class)
    return None
