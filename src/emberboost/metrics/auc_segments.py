"""Entries sorted by score within each segment, and the area that their order gives."""

from __future__ import annotations

import numpy as np

from emberboost.metrics import area_kernels as areas
from emberboost.numerics.exact_sums import ExactSums
from emberboost.numerics.sorting import RunningTotals, Sorter
from emberboost.runtime import Backend, Buffer, Collective

SAMPLES_PER_WORKER = 32  # At least; they decide how evenly the scores are dealt out.
# Each of four columns has an element for each run of equal scores: its segment, its key and its two sides' weights.
Runs = list[np.ndarray]


class AucSegments:
    """The owner fills `sides` once."""

    def __init__(self, backend: Backend, collective: Collective, starts: np.ndarray, kind: int) -> None:
        self._backend, self._collective, self._starts, self._kind = backend, collective, starts, kind
        self.sorter = Sorter(backend, starts)
        self.n_entries = self.sorter.n_items
        self.sides = backend.empty(self.n_entries, np.int64)
        self._totals = RunningTotals(backend, 2 * self.n_entries + 1)
        mean_entries = -(-collective.total_rows(self.n_entries) // collective.n_workers)
        self.sums = ExactSums(backend, collective, mean_entries, areas.N_SUMS)

    def add_up(self, scores: Buffer) -> None:
        backend, n, sorter, weights = self._backend, self.n_entries, self.sorter, self._totals.values
        keys, order = sorter.sort(scores)
        backend.map(areas.split_sides, n, n, order, self.sides, weights)
        if self._collective.n_workers == 1:
            self._totals.accumulate()
            self.sums.add(areas.sum_areas, n, sorter.starts, sorter.segment_of, keys, weights, self._kind, cost=3)
        else:
            segments = np.repeat(np.arange(sorter.n_segments, dtype=np.int32), np.diff(self._starts))
            sides = backend.download(weights, 0, 2 * n).reshape(2, n)
            table = self._place(self._deal(_merge_ties([segments, backend.download(keys), *sides])))
            self.sums.add(areas.sum_listed_areas, table.shape[-1], backend.upload(table), self._kind, cost=3)

    def _deal(self, runs: Runs) -> Runs:
        """Give each worker one stretch of the order of all rows. No worker sees more than its share of the scores."""
        collective, (segments, keys, *_) = self._collective, runs
        n_samples = min(max(SAMPLES_PER_WORKER, 2 * collective.n_workers), len(keys))
        sampled = (2 * np.arange(n_samples) + 1) * len(keys) // max(2 * n_samples, 1)
        own = segments[sampled], keys[sampled], np.full(n_samples, len(keys) / max(n_samples, 1))
        at_segment, at_key, counts = map(np.concatenate, zip(*collective.gather(own), strict=True))
        order = np.lexsort((at_key, at_segment))
        shares = np.arange(1, collective.n_workers) / collective.n_workers * counts.sum()
        cuts = [0]
        for pivot in order[np.searchsorted(counts[order].cumsum(), shares)]:
            start, stop = np.searchsorted(segments, [at_segment[pivot], at_segment[pivot] + 1])
            cuts.append(int(start + np.searchsorted(keys[start:stop], at_key[pivot])))
        narrow = [column.astype(np.min_scalar_type(column.max(initial=0)), copy=False) for column in runs]
        stretches = zip(cuts, [*cuts[1:], None], strict=True)
        received = collective.exchange([[column[start:stop] for column in narrow] for start, stop in stretches])
        joined = [
            np.concatenate([part[index].astype(column.dtype, copy=False) for part in received])
            for index, column in enumerate(runs)
        ]
        order = np.argsort(joined[1], kind="stable")  # Merges the sorted received.
        if self.sorter.n_segments > 1:
            order = order[np.argsort(joined[0][order], kind="stable")]
        return _merge_ties([column[order] for column in joined])

    def _place(self, runs: Runs) -> np.ndarray:
        """Return i64[(own, through this run, in all), side, run]: weights within each run's segment."""
        segments, own = runs[0], np.stack(runs[2:])
        running = np.concatenate([np.zeros((2, 1), np.int64), own.cumsum(axis=1)], axis=1)
        limits = running[:, np.searchsorted(segments, np.arange(self.sorter.n_segments + 1))]
        totals = np.stack(self._collective.gather(np.diff(limits)))  # [worker, side, segment]
        before = totals[: self._collective.rank].sum(axis=0) - limits[:, :-1]
        return np.stack([own, running[:, 1:] + before[:, segments], totals.sum(axis=0)[:, segments]])


def _merge_ties(runs: Runs) -> Runs:
    """Add up the weights of equal scores, which are neighbours, and drop what has no weight."""
    segments, keys, *sides = runs
    if not len(keys):
        return runs
    firsts = np.flatnonzero(np.concatenate([[True], (keys[1:] != keys[:-1]) | (segments[1:] != segments[:-1])]))
    high, low = (np.add.reduceat(side, firsts) for side in sides)
    counts = (high | low) != 0
    return [segments[firsts[counts]], keys[firsts[counts]], high[counts], low[counts]]
