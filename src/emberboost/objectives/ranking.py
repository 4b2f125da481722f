"""LambdaRank, with a learned bias for each position, and the cross-entropy bound on NDCG."""

from __future__ import annotations

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.base.forking import cached_property
from emberboost.numerics.exact_sums import ExactSums
from emberboost.numerics.sorting import MAX_ITEMS
from emberboost.objectives import labels
from emberboost.objectives import ranking_kernels as ranking
from emberboost.objectives.base import BoundObjective
from emberboost.objectives.entry import OBJECTIVES, Entry
from emberboost.objectives.queries import DEFAULT_GAINS, Queries, label_gains
from emberboost.objectives.ranking_cpu import LONGEST_QUERY, SCRATCH, sum_pairs_of_queries
from emberboost.params import Params
from emberboost.runtime import Backend, Buffer, Collective
from emberboost.runtime.cpu import TASKS_PER_THREAD, CpuBackend

MAX_POSITIONS = 100_000
MAX_PAIRS_OF_A_QUERY = 10**10
MAX_XENDCG_GRADES = 900  # Sums of 2^label must stay finite.


class LambdaRank(BoundObjective):
    has_level = False

    def prepare(self) -> None:
        backend, targets, collective = self.backend, self.targets, self.collective
        self._truncation = min(self.truncation(), MAX_ITEMS)
        self._queries = Queries(backend, targets, collective, self.user, self.gains(), [self._truncation])
        longest = max(collective.gather(self._queries.sorter.longest))
        if longest * min(longest, self._truncation) > MAX_PAIRS_OF_A_QUERY:
            raise InputError(
                f"A query of {longest:,} rows has more than the limit of {MAX_PAIRS_OF_A_QUERY:,} pairs. "
                "Lower lambdarank_truncation_level, or split the query."
            )
        self._contenders = backend.empty(targets.n_rows, ranking.Contender.dtype)
        self._pulls = backend.empty(targets.n_rows, ranking.Pull.dtype)
        self._factors = backend.empty(self._queries.n_queries, np.float64)
        n_top = np.minimum(np.diff(targets.query_starts(self.user)), self._truncation)
        self._top_starts = backend.upload(np.concatenate([[0], np.cumsum(n_top)]))
        self._positions = None
        if targets.host.position is not None:
            self._positions = PositionBiases(backend, targets.host.position, collective, self.params)
            self.is_replayable = collective.n_workers == 1

    def gains(self) -> tuple[float, ...] | None:
        return label_gains(self.params)

    def truncation(self) -> int:
        return self.params.lambdarank_truncation_level

    @cached_property
    def _chunks(self) -> tuple[Buffer, Buffer] | None:
        """On the CPU, the first query of each chunk and their scratch, unless most rows lie in very long queries."""
        if not isinstance(self.backend, CpuBackend):
            return None
        starts, n_chunks = self._queries.starts, TASKS_PER_THREAD * self.backend.n_threads
        sizes = np.diff(starts)
        if 2 * sizes[sizes > LONGEST_QUERY].sum() > starts[-1]:
            return None
        return starts.searchsorted(np.arange(n_chunks + 1) * starts[-1] // n_chunks), np.empty(n_chunks * SCRATCH)

    def fill_pulls(self, contenders: Buffer, pulls: Buffer) -> bool:
        """Sum each row's pairs, and return whether large queries are then damped."""
        queries, normalised = self._queries, self.params.lambdarank_norm
        rows = (queries.starts, queries.query_of, contenders, queries.discounts, queries.ideals)
        rules, cost = (self._truncation, self.params.sigmoid, normalised), 2 * min(queries.mean_size, self._truncation)
        if self._chunks:
            n_chunks = len(self._chunks[0]) - 1
            cost = cost * self.targets.n_rows // (4 * n_chunks)
            self.backend.map(sum_pairs_of_queries, n_chunks, *self._chunks, *rows, *rules, pulls, cost=cost)
        else:
            tops = (self._top_starts, queries.n_queries)
            self.backend.map(ranking.sum_pairs_by_length, self.targets.n_rows, *tops, *rows, *rules, pulls, cost=cost)
        return normalised

    def compute_gradients(self, scores: Buffer, gradients: Buffer) -> None:
        run, queries, n_rows = self.backend.map, self._queries, self.targets.n_rows
        if self._positions:
            scores = self._positions.added_to(scores)
        _, order = queries.sorter.sort(scores)
        layout, slope = (queries.starts, queries.query_of), self.params.sigmoid
        run(ranking.line_up, n_rows, *layout, order, scores, queries.gains, slope, self._contenders, cost=3)
        damping = (queries.starts, self._pulls, self.fill_pulls(self._contenders, self._pulls), self._factors)
        run(ranking.damp_queries, queries.n_queries, *damping, cost=queries.mean_size)
        pulls = (queries.query_of, order, self._pulls, self._factors)
        run(ranking.store_pulls, n_rows, *pulls, self.targets.weights, gradients)
        if self._positions:
            self._positions.learn(gradients)

    def state(self) -> np.ndarray:
        return self.backend.download(self._positions.biases) if self._positions else super().state()

    def restore(self, state: np.ndarray) -> None:
        if self._positions:
            self.backend.write(self._positions.biases, state)


class PositionBiases:
    """What being shown at each position adds to a score. It is learned beside the trees and left out of the model."""

    def __init__(self, backend: Backend, positions: np.ndarray, collective: Collective, params: Params) -> None:
        known = np.unique(np.concatenate(collective.gather(np.unique(positions))))
        if len(known) > MAX_POSITIONS:
            raise InputError(
                f"`position` has {len(known):,} distinct values, above the limit of {MAX_POSITIONS:,}. "
                "It should say where each row was shown, not which row it is."
            )
        indices = np.searchsorted(known, positions).astype(np.int32)
        self.backend, self.params, self._n_rows = backend, params, len(positions)
        self._positions = backend.upload(indices)
        self._counts = backend.upload(collective.sum(np.bincount(indices, minlength=len(known)).astype(np.int64)))
        self._sums = ExactSums(backend, collective, self._n_rows, 2 * len(known))
        self._biased = backend.empty(self._n_rows, np.float64)
        self.biases = backend.zeros(len(known), np.float64)

    def added_to(self, scores: Buffer) -> Buffer:
        self.backend.map(ranking.add_biases, self._n_rows, scores, self._positions, self.biases, self._biased)
        return self._biased

    def learn(self, gradients: Buffer) -> None:
        self._sums.add(ranking.sum_by_position, self._n_rows, self._positions, gradients, cost=10)
        step = (self._counts, self.params.lambdarank_position_bias_regularization, self.params.learning_rate)
        sums = self._sums.take_in_place()
        self.backend.map(ranking.step_biases, self.biases.size, *sums, *step, self.biases, cost=200)


class CrossEntropyNdcg(BoundObjective):
    has_level = False

    def prepare(self) -> None:
        backend, targets, collective = self.backend, self.targets, self.collective
        starts = targets.query_starts(self.user)
        n_grades = min(max(len(self.params.label_gain), len(DEFAULT_GAINS)), MAX_XENDCG_GRADES)
        labels.sum_labels(backend, targets, collective, labels.grades(n_grades), self.user)
        if targets.host.position is not None:
            log.warning("rank_xendcg learns no position bias. Use objective='lambdarank' for that.")
        self._n_queries = len(starts) - 1
        self._starts = backend.upload(starts)
        self._round = backend.zeros(1, np.int64)
        self._draws = (self.params.objective_seed, self._round, backend.upload(collective.runs), len(collective.runs))
        self._scratch = [backend.empty(targets.n_rows, np.float64) for _ in range(2)]

    def compute_gradients(self, scores: Buffer, gradients: Buffer) -> None:
        targets, run = self.targets, self.backend.map
        rows = (self._starts, scores, targets.label, targets.weights)
        cost = 10 * targets.n_rows // max(self._n_queries, 1)
        run(ranking.xendcg_gradients, self._n_queries, *rows, *self._draws, *self._scratch, gradients, cost=cost)
        run(ranking.count_round, 1, self._round)

    def set_round(self, iteration: int) -> None:
        self.backend.write(self._round, np.array([iteration], np.int64))


OBJECTIVES["lambdarank"] = Entry(bound=LambdaRank, takes_columns=False)
OBJECTIVES["rank_xendcg"] = Entry(bound=CrossEntropyNdcg, takes_columns=False)
