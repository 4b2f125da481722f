"""NDCG and mean average precision: what a query's order gains, over what the best order would."""

from __future__ import annotations

import numpy as np

from emberboost.metrics.base import METRICS, Result, SummedMetric
from emberboost.numerics.exact_sums import ExactSums
from emberboost.objectives import ranking_kernels as ranking
from emberboost.objectives.queries import Queries, label_gains
from emberboost.runtime import Buffer

DEFAULT_CUTOFFS = (1, 2, 3, 4, 5)


class RankingMetric(SummedMetric):
    n_sums = 1  # For each cutoff.

    def cutoffs(self) -> list[int]:
        return sorted(self.params.eval_at or DEFAULT_CUTOFFS)

    def gains(self) -> tuple[float, ...] | None:
        return label_gains(self.params) if self.name == "ndcg" else None

    def prepare(self) -> None:
        backend, targets = self.backend, self.targets
        self.require_one_output()
        self._cutoffs = self.cutoffs()
        self._queries = queries = Queries(backend, targets, self.collective, self.user, self.gains(), self._cutoffs)

        self._weights = backend.empty(queries.n_queries, np.float64)
        backend.map(ranking.weigh_queries, queries.n_queries, queries.starts, targets.weights, self._weights, cost=20)
        total = ExactSums(backend, self.collective, queries.n_queries)
        total.add_rows(self._weights)
        (self._total_weight,) = total.take()

        self._terms = backend.empty(self.n_sums * queries.ideals.size, np.float64)
        self.totals = ExactSums(backend, self.collective, queries.n_queries, self.n_sums * len(self._cutoffs))

    def add_up(self, scores: Buffer) -> None:
        queries, terms = self._queries, self._terms
        queries.total_gains(scores, terms)
        self.backend.map(
            ranking.compare_with_ideal, terms.size, queries.n_queries, self._weights, queries.ideals, terms
        )
        self.totals.add_rows(terms)

    def results(self, totals: list[float]) -> list[Result]:
        pairs = zip(self._cutoffs, totals, strict=True)
        return [(f"{self.name}@{cutoff}", total / self._total_weight, True) for cutoff, total in pairs]


METRICS.update(ndcg=RankingMetric, map=RankingMetric)
