"""Several models' rounds in one set of launches on a GPU.

One grower takes all their trees, on the rows of the table that they share; a fold is a mask over those rows. The small
launches that each model needs for itself (scores, metrics, gradients) are branches of one graph.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from emberboost.boosting.batch_kernels import add_own_trees, hand_in_row, shrink_by_tree
from emberboost.boosting.gbdt import GBDT
from emberboost.boosting.learner import TreeLearner, create_grower
from emberboost.boosting.modes import Boosting
from emberboost.boosting.scored_set import ScoredSet
from emberboost.metrics import Result
from emberboost.metrics.base import SummedMetric
from emberboost.model.tree import Tree
from emberboost.numerics.accumulator import WORDS
from emberboost.numerics.exact_sums import rounded
from emberboost.runtime import Buffer
from emberboost.tree.transfer import TreeReader


def batch_key(trainer: GBDT) -> Hashable | None:
    """Return what the trainers of a batch must have in common, or None if this one has to grow its trees alone."""
    learner, sets = trainer.learner, trainer.sets
    if not (learner and learner.can_run_ahead and type(trainer.mode) is Boosting) or trainer.params.linear_tree:
        return None
    task = learner.task
    if task.constraints.costs.size or any(scored.binned.is_sparse for scored in sets):
        return None
    shapes = [*vars(task.constraints).values(), task.features["monotone"], task.features["gain_factor"]]
    whole, _ = sets[0].binned.as_mask()
    return trainer.backend, whole, task.n_trees, task.pool_bytes, *[np.asarray(value).tobytes() for value in shapes]


@dataclass(eq=False)
class Seat:
    """It holds all that the graph's launches touch, even when the model has gone its own way."""

    number: int
    trainer: GBDT
    learner: TreeLearner
    sets: list[ScoredSet]
    places: Buffer  # i32: of its rows among the shared ones.
    metrics: dict[int, list[tuple[SummedMetric, int]]]  # By set, each with the place of its first sum.


class Batch:
    def __init__(self, trainers: Sequence[GBDT], measures_training: bool) -> None:
        """The trainers have one `batch_key`."""
        self._backend = backend = trainers[0].backend
        learners = [trainer.learner for trainer in trainers if trainer.learner]
        rows = trainers[0].sets[0].binned.as_mask()[0].on(backend)
        self._n_outputs, self._n_rows = learners[0].task.n_trees, rows.n_rows
        params = np.concatenate([learner.task.params for learner in learners])
        params["n_absent"] = rows.n_rows - np.repeat([own.task.total_rows for own in learners], self._n_outputs)
        params["has_bag"], params["bag_start"] = 1, np.arange(len(params)) // self._n_outputs * rows.n_rows
        params["is_constant_hessian"] &= params["n_absent"] == 0
        gradients = backend.zeros(2 * len(params) * rows.n_rows, np.float32)
        in_bag = backend.zeros(len(trainers) * rows.n_rows, np.uint8)
        task = replace(learners[0].task, rows=rows, total_rows=rows.n_rows, gradients=gradients, in_bag=in_bag)
        self._grower = create_grower(backend, replace(task, params=params))
        self._on_own_queue = backend.side_queue(self)
        rates = np.repeat([trainer.params.learning_rate for trainer in trainers], self._n_outputs)
        self._reader, self._rates = TreeReader(rows.bins, params, self._grower.takes_all), rates.tolist()
        self._shrinkages = backend.upload(params), backend.upload(rates)
        self._rounds = backend.empty(len(trainers), np.int64)
        self._n_sums, self._places = 0, dict[int, Buffer]()
        self._all_seats = [
            self._seat(*own, measures_training) for own in zip(range(len(trainers)), trainers, learners, strict=True)
        ]
        self._sums = backend.empty(self._n_sums * WORDS, np.int64)
        self._replay: Callable[[], None] | None = None
        self._is_started = False
        self.seats = list(self._all_seats)  # Those whose models are still here.
        self.size = len(trainers)

    def _seat(self, number: int, trainer: GBDT, learner: TreeLearner, measures_training: bool) -> Seat:
        binned, metrics = trainer.sets[0].binned, {}
        if id(binned) not in self._places:
            places = binned.as_mask()[1]
            places = np.arange(binned.n_rows) if places is None else places
            self._places[id(binned)] = self._backend.upload(places.astype(np.int32))
        for index in range(not measures_training, len(trainer.sets)):
            bound = trainer.sets[index].bind_metrics(trainer.metrics)
            summed = [metric for metric in bound if isinstance(metric, SummedMetric)]
            if len(summed) == len(bound):
                metrics[index] = [(metric, self._reserve(metric.totals.n_sums)) for metric in summed]
        return Seat(number, trainer, learner, list(trainer.sets), self._places[id(binned)], metrics)

    def _reserve(self, n_sums: int) -> int:
        self._n_sums += n_sums
        return self._n_sums - n_sums

    def advance(self) -> Callable[[], None]:
        """Finish a round on the device, and return what adds it to the models. Nothing else may have changed them."""
        levels = [seat.trainer.open_round() for seat in self.seats]
        with self._on_own_queue():  # One batch's short launches and waits then leave the device to another.
            return partial(self._commit, levels, *self._queue_round(restarts=any(map(any, levels))))

    def _commit(
        self,
        levels: list[list[float]],
        n_splits: list[int],
        fetch_trees: Callable[[], Any],
        fetch_sums: Callable[[], Any],
    ) -> None:
        n_outputs, seats = self._n_outputs, self.seats
        nodes, bitsets = fetch_trees()
        trees = self._reader.read(nodes, bitsets, n_splits, self._rates)
        sums = [rounded(words) for words in fetch_sums().reshape(-1, WORDS).tolist()]
        for seat, level in zip(seats, levels, strict=True):
            trainer, own = seat.trainer, slice(seat.number * n_outputs, (seat.number + 1) * n_outputs)
            may_shift = not trainer.grown.weights and 0 in n_splits[own]  # A first stump can still get a start score.
            trainer.close_round(level, n_splits[own], partial(_added_already, trees[own]))
            trainer.measured = {} if may_shift else {at: _results(its, sums) for at, its in seat.metrics.items()}
            self._is_started &= not may_shift

    def _queue_round(self, restarts: bool) -> tuple[list[int], Callable[[], Any], Callable[[], Any]]:
        """Return the trees' numbers of splits, and what fetches the trees and the metrics' sums."""
        backend, grower, n_outputs, seats = self._backend, self._grower, self._n_outputs, self.seats
        rounds = np.full(self.size, -1, np.int64)
        rounds[[seat.number for seat in seats]] = [seat.trainer.grown.round_number for seat in seats]
        if restarts or not self._is_started:
            backend.write(self._rounds, rounds)
            for seat in seats:
                seat.learner.lend(int(rounds[seat.number]))
            self._start(rounds, seats)
        states = grower.finish()
        if states["n_not_finite"].any():
            for seat in seats:
                if states["n_not_finite"].reshape(self.size, -1)[seat.number].any():
                    seat.learner.refuse_gradients(int(rounds[seat.number]))
        if renewing := [seat for seat in seats if seat.learner.renews_leaves]:
            grower.trees.pack_splits()
            for seat in renewing:
                seat.learner.renew_leaves(grower, seat.number * n_outputs)

        rounds += rounds >= 0
        backend.write(self._rounds, rounds)
        self._replay = self._replay or backend.capture_graph(self._between_rounds())
        self._replay()
        fetch_trees, fetch_sums = grower.trees.download_later(), backend.download_later(self._sums)
        self._is_started = any(len(s.trainer.grown.weights) + 1 < s.trainer.params.num_iterations for s in seats)
        if self._is_started:  # The device works on while the host reads these trees and runs callbacks.
            self._start(rounds, [seat for seat in seats if not seat.learner.is_replayable])
        return states["n_commits"].tolist(), fetch_trees, fetch_sums

    def _start(self, rounds: np.ndarray, unfilled: list[Seat]) -> None:
        for seat in unfilled:
            if seat.learner.is_replayable:
                seat.learner.fill_by(self._rounds, seat.number)
            else:
                seat.learner.fill(int(rounds[seat.number]))
            self._hand_in(seat)()
        self._grower.start(np.repeat(rounds, self._n_outputs))

    def _hand_in(self, seat: Seat) -> Callable[[], None]:
        own, task = seat.learner.task, self._grower.task
        source = (own.gradients, own.in_bag, own.in_bag.size > 0, self._n_outputs, own.total_rows)
        target = (seat.places, task.gradients, task.in_bag, self._n_rows)
        return partial(self._backend.map, hand_in_row, own.total_rows, self._rounds, seat.number, *source, *target)

    def _between_rounds(self) -> Callable[[], None]:
        """Return what adds the grown trees to all scores, measures those, and hands in the next gradients."""
        # It must not refer to the batch, or a dropped one's memory would wait for the garbage collector.
        backend, trees, rounds, sums = self._backend, self._grower.trees, self._rounds, self._sums
        shrinkages, n_outputs = self._shrinkages, self._n_outputs

        def queue_own(seat: Seat, hand_in: Callable[[], None]) -> None:
            for index, scored in enumerate(seat.sets):
                own = (rounds, seat.number, trees.tables, n_outputs, scored.rows.columns, scored.scores)
                backend.map(add_own_trees, scored.n_rows, *own)
                for metric, first in seat.metrics.get(index, ()):
                    metric.add_up(scored.scores)
                    metric.totals.move_to(sums, first)
            if seat.learner.is_replayable:
                seat.learner.fill_by(rounds, seat.number)
            hand_in()

        def queue() -> None:
            backend.map(shrink_by_tree, trees.n_trees * trees.capacity, trees.tables, *shrinkages)
            trees.pack_splits()
            backend.side_by_side(branches)

        branches = [partial(queue_own, seat, self._hand_in(seat)) for seat in self._all_seats]
        return queue


def _added_already(trees: list[Tree], n_splits: list[int], rate: float) -> list[Tree]:
    return trees


def _results(metrics: list[tuple[SummedMetric, int]], sums: list[float]) -> list[Result]:
    return [result for metric, at in metrics for result in metric.results(sums[at : at + metric.totals.n_sums])]
