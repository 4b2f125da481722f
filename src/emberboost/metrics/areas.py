"""AUC, average precision and auc_mu. They need one order of all rows, so each shard gathers and sorts them all."""

from __future__ import annotations

import numpy as np

from emberboost.backends import Backend, Buffer, Collective
from emberboost.backends.exact_sums import ExactSums, weight_scale
from emberboost.backends.sorting import RunningTotals, Sorter
from emberboost.data.targets import Targets
from emberboost.errors import InputError
from emberboost.formulas import areas
from emberboost.metrics.base import BoundMetric, Result
from emberboost.objectives import BoundTargets, labels


class Contests:
    """Entries to be sorted by score within each contest; the owner fills `sides` once."""

    def __init__(self, backend: Backend, starts: np.ndarray, kind: int) -> None:
        self._backend, self._kind = backend, kind
        self.sorter = Sorter(backend, starts)
        self.n_entries = self.sorter.n_items
        self.sides = backend.empty(self.n_entries, np.int64)
        self._totals = RunningTotals(backend, 2 * self.n_entries + 1)
        self._sums = ExactSums(backend, Collective(), self.n_entries, areas.N_SUMS)

    def area(self, scores: Buffer) -> float:
        """Return the share of the full area, or 1 where one side is empty."""
        n, sorter, weights = self.n_entries, self.sorter, self._totals.values
        keys, order = sorter.sort(scores)
        self._backend.map(areas.split_sides, n, n, order, self.sides, weights)
        self._totals.accumulate()
        self._sums.add(areas.sum_areas, n, sorter.starts, sorter.segment_of, keys, weights, self._kind, cost=3)
        area, full = self._sums.take()
        return min(area / full, 1.0) if full else 1.0


class GatheringMetric(BoundMetric):
    def all_targets(self) -> BoundTargets:
        if self.collective.n_shards == 1:
            return self.targets
        host = self.targets.host
        shards = self.collective.gather((host.label, host.weight))
        label = np.concatenate([label for label, _ in shards], axis=-1)
        weights = [np.ones(label.shape[-1], np.float32) if weight is None else weight for label, weight in shards]
        weighted = any(weight is not None for _, weight in shards)
        return BoundTargets.upload(self.backend, Targets(label, np.concatenate(weights) if weighted else None))

    def all_scores(self, scores: Buffer) -> Buffer:
        if self.collective.n_shards == 1:
            return scores
        own = self.backend.download(scores).reshape(self.n_outputs, self.targets.n_rows)
        return self.backend.upload(np.concatenate(self.collective.gather(own), axis=1))


class AreaMetric(GatheringMetric):
    """With several label columns, AUC is the mean over those that have both classes."""

    def prepare(self) -> None:
        n_labels = self.targets.n_labels
        if self.name != "auc" or n_labels == 1:
            self.require_one_output()
        scale = weight_scale(self.survey(labels.FINITE).weight * n_labels)
        targets = self.all_targets()
        kind = areas.PRECISION if self.name != "auc" else areas.ROC if n_labels == 1 else areas.MEAN_ROC
        self._contests = Contests(self.backend, np.arange(n_labels + 1) * targets.n_rows, kind)
        rows = (targets.n_rows, targets.label, *targets.weights, scale)
        self.backend.map(areas.enter_rows, self._contests.n_entries, *rows, self._contests.sides)

    def evaluate(self, scores: Buffer) -> list[Result]:
        return [(self.name, self._contests.area(self.all_scores(scores)), True)]


class AucMu(GatheringMetric):
    """The mean AUC over each pair of classes that have rows."""

    def prepare(self) -> None:
        backend, n_classes = self.backend, self.n_outputs
        self.targets.require_labels(1, self.user)
        scale = weight_scale(self.survey(labels.classes(n_classes)).weight * n_classes)
        self._costs = backend.upload(self._read_costs())
        targets = self.all_targets()
        self._n_rows = targets.n_rows

        classes = targets.host.label.astype(np.int32)
        sizes = np.bincount(classes, minlength=n_classes)
        present = np.flatnonzero(sizes).astype(np.int32)
        pairs = present[np.column_stack(np.triu_indices(len(present), 1))]
        self._contests = contests = Contests(backend, _starts_of(sizes[pairs].sum(axis=1)), areas.MEAN_ROC)
        self._pairs = backend.upload(pairs)
        self._rows = backend.empty(contests.n_entries, np.int32)
        self._margins = backend.empty(contests.n_entries, np.float64)
        layout = (contests.sorter.starts, contests.sorter.segment_of, self._pairs)
        by_class = map(backend.upload, (_starts_of(sizes), np.argsort(classes, kind="stable").astype(np.int32)))
        entries = (*layout, *by_class, *targets.weights, scale, self._rows, contests.sides)
        backend.map(areas.enter_classes, contests.n_entries, *entries)

    def _read_costs(self) -> np.ndarray:
        if not self.params.auc_mu_weights:
            return np.zeros(1)
        costs = np.array(self.params.auc_mu_weights, np.float64).reshape(self.n_outputs, self.n_outputs)
        np.fill_diagonal(costs, 1)
        if not costs.all():
            at = np.flatnonzero(costs == 0)[0]
            raise InputError(f"auc_mu_weights must be non-zero off the diagonal, but entry {at} is zero.")
        np.fill_diagonal(costs, 0)
        return costs

    def evaluate(self, scores: Buffer) -> list[Result]:
        contests = self._contests
        entries = (contests.sorter.segment_of, self._pairs, self._rows, self.all_scores(scores), self._n_rows)
        costs = (self.n_outputs, self._costs, bool(self.params.auc_mu_weights))
        self.backend.map(areas.score_entries, contests.n_entries, *entries, *costs, self._margins, cost=2)
        return [(self.name, contests.area(self._margins), True)]


def _starts_of(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)
