"""Rows grouped into queries, with the gain of each row: what ranking objectives and metrics share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from emberboost.base.errors import InputError
from emberboost.numerics.sorting import MAX_ITEMS, Sorter
from emberboost.objectives import labels
from emberboost.objectives import ranking_kernels as ranking
from emberboost.objectives.targets import BoundTargets
from emberboost.params import Params
from emberboost.runtime import Backend, Buffer, Collective

DEFAULT_GAINS = tuple(2.0**label - 1 for label in range(31))
LABELS_AS_GAINS: tuple[float, ...] = ()  # In place of a table of gains.


def label_gains(params: Params) -> tuple[float, ...]:
    if not all(0 <= gain < np.inf for gain in params.label_gain):
        raise InputError(f"Each label_gain must be finite and not negative, but they are {params.label_gain}.")
    return params.label_gain or DEFAULT_GAINS


class Queries:
    def __init__(
        self,
        backend: Backend,
        targets: BoundTargets,
        collective: Collective,
        user: str,
        gains: Sequence[float] | None,
        cutoffs: Sequence[int],
    ) -> None:
        """Without `gains`, a row is relevant or not, and totals are of precisions. `cutoffs` must rise."""
        self._backend, self._binary = backend, gains is None
        self.sorter = Sorter(backend, targets.query_starts(user))
        valid = labels.FINITE if gains is None else labels.grades(len(gains)) if gains else labels.NOT_NEGATIVE
        labels.sum_labels(backend, targets, collective, valid, user)
        self.n_queries, self.starts, self.query_of = self.sorter.n_segments, self.sorter.starts, self.sorter.segment_of
        self.mean_size = targets.n_rows // max(self.n_queries, 1)

        self.gains = backend.empty(targets.n_rows, np.float64)
        table = backend.upload(np.array(gains or [0], np.float64))
        backend.map(ranking.look_up_gains, targets.n_rows, targets.label, table, self._binary, not gains, self.gains)
        self.discounts = backend.empty(self.sorter.longest, np.float64)
        backend.map(ranking.fill_discounts, self.sorter.longest, self.discounts)

        self._cutoffs = backend.upload(np.array([min(cutoff, MAX_ITEMS) for cutoff in cutoffs], np.int64))
        self.ideals = backend.empty(len(cutoffs) * self.n_queries, np.float64)
        self.total_gains(self.gains, self.ideals)

    def total_gains(self, scores: Buffer, totals: Buffer) -> None:
        """Fill totals[n_cutoffs, n_queries] with what each query gains, down to each cutoff, in the scores' order."""
        _, order = self.sorter.sort(scores)
        rows = (self.n_queries, self.starts, order, self.gains, self.discounts, self._binary)
        self._backend.map(
            ranking.total_gains, self.n_queries, *rows, self._cutoffs, self._cutoffs.size, totals, cost=10
        )
