"""AUC, average precision and auc_mu."""

from __future__ import annotations

import numpy as np

from emberboost.base.errors import InputError
from emberboost.metrics import area_kernels as areas
from emberboost.metrics.auc_segments import AucSegments
from emberboost.metrics.base import METRICS, Result, SummedMetric
from emberboost.objectives import labels
from emberboost.runtime import Buffer


class SegmentMetric(SummedMetric):
    """The share of their full area that some segments reach."""

    _segments: AucSegments

    def lay_out(self, starts: np.ndarray, kind: int) -> AucSegments:
        self._segments = AucSegments(self.backend, self.collective, starts, kind)
        self.totals = self._segments.sums
        return self._segments

    def add_up(self, scores: Buffer) -> None:
        self._segments.add_up(scores)

    def results(self, totals: list[float]) -> list[Result]:
        """It is 1 where one side is empty."""
        area, full = totals
        return [(self.name, min(area / full, 1.0) if full else 1.0, True)]


class AreaMetric(SegmentMetric):
    """With several label columns, AUC is the mean over those that have both classes."""

    def prepare(self) -> None:
        n_labels = self.targets.n_labels
        if self.name != "auc" or n_labels == 1:
            self.require_one_output()
        weights = self.whole_weights(labels.FINITE, n_labels)
        targets = self.targets
        kind = areas.PRECISION if self.name != "auc" else areas.ROC if n_labels == 1 else areas.MEAN_ROC
        segments = self.lay_out(np.arange(n_labels + 1) * targets.n_rows, kind)
        self.backend.map(areas.enter_rows, segments.n_entries, targets.n_rows, targets.label, weights, segments.sides)


class AucMu(SegmentMetric):
    """The mean AUC over each pair of classes that have rows."""

    def prepare(self) -> None:
        backend, n_classes = self.backend, self.n_outputs
        self.targets.require_labels(1, self.user)
        weights = self.whole_weights(labels.classes(n_classes), n_classes)
        self._costs = backend.upload(self._read_costs())
        targets = self.targets
        self._n_rows = targets.n_rows

        classes = targets.host.label.astype(np.int32)
        sizes = np.bincount(classes, minlength=n_classes)
        present = np.flatnonzero(self.collective.sum(sizes)).astype(np.int32)
        pairs = present[np.column_stack(np.triu_indices(len(present), 1))]
        segments = self.lay_out(_starts_of(sizes[pairs].sum(axis=1)), areas.MEAN_ROC)
        self._pairs = backend.upload(pairs)
        self._rows = backend.empty(segments.n_entries, np.int32)
        self._margins = backend.empty(segments.n_entries, np.float64)
        layout = (segments.sorter.starts, segments.sorter.segment_of, self._pairs)
        by_class = map(backend.upload, (_starts_of(sizes), np.argsort(classes, kind="stable").astype(np.int32)))
        entries = (*layout, *by_class, weights, self._rows, segments.sides)
        backend.map(areas.enter_classes, segments.n_entries, *entries)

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

    def add_up(self, scores: Buffer) -> None:
        segments = self._segments
        entries = (segments.sorter.segment_of, self._pairs, self._rows, scores, self._n_rows)
        costs = (self.n_outputs, self._costs, bool(self.params.auc_mu_weights))
        self.backend.map(areas.score_entries, segments.n_entries, *entries, *costs, self._margins, cost=2)
        segments.add_up(self._margins)


def _starts_of(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


METRICS.update(auc=AreaMetric, average_precision=AreaMetric, auc_mu=AucMu)
