"""Metrics of times to an event."""

from __future__ import annotations

import math

import numpy as np

from emberboost.base.errors import InputError
from emberboost.formulas.language import Array, f64, i32, i64, kernel, u64
from emberboost.formulas.maths import log
from emberboost.metrics.area_kernels import first_tied
from emberboost.metrics.base import METRICS, BoundMetric, Result
from emberboost.metrics.pointwise import metric
from emberboost.numerics.exact_sums import ExactSums, weight_scale
from emberboost.numerics.sorting import RunningTotals, Sorter
from emberboost.numerics.sorting_kernels import FIRST_RUN
from emberboost.numerics.weights import Weights, row_weight
from emberboost.objectives.aft import BOUNDS
from emberboost.objectives.all_rows import AllRows, time_keys
from emberboost.objectives.cox import RiskSets, Timeline, relative_score, times_and_events
from emberboost.runtime import Buffer, Collective

ROW_BITS = 30
ENDED, HAPPENED, WAITING = range(3)  # The order of entries at one time.


@metric("interval_accuracy", labels=BOUNDS, higher_is_better=True)
def is_within_bounds(time: f64, lower: f64, upper: f64) -> f64:
    return f64(lower <= time <= upper)


@kernel
def cox_terms(row: i64, line: Timeline, scores: Array[f64], weights: Weights, terms: Array[f64]) -> None:
    terms[row], weight = 0.0, row_weight(weights, row)
    if line.is_event[row] > 0 and weight > 0.0:
        at_risk = line.hazard_totals[line.n_at_risk[line.n_passed[row] - 1]]
        terms[row] = weight * (log(at_risk) - relative_score(scores[row], line.reference[0]))


class CoxMetric(BoundMetric):
    """The negative log of the partial likelihood, for each event."""

    read_labels = staticmethod(times_and_events)

    def prepare(self) -> None:
        self.require_one_output()
        rows = (self.backend, self.targets, self.collective)
        if self.objective and self.objective.entry.labels is BOUNDS:
            raise InputError(f"{self.user} takes times and events, not bounds. Use 'concordance' or 'aft'.")
        self._risk_sets = RiskSets(*rows, *self.read_labels(*rows, self.user))
        self._n_events = math.fsum(self.backend.download(self._risk_sets.line.events))
        self._terms = self.backend.empty(self.targets.n_rows, np.float64)
        self._sum = ExactSums(self.backend, self.collective, self.targets.n_rows)

    def evaluate(self, scores: Buffer) -> list[Result]:
        self._risk_sets.total_hazards(scores)
        rows = (self._risk_sets.line, scores, self.targets.weights)
        self.backend.map(cox_terms, self.targets.n_rows, *rows, self._terms, cost=5)
        self._sum.add_rows(self._terms)
        return [(self.name, self._sum.take()[0] / (self._n_events or 1.0), False)]


@kernel
def pair_neighbours(
    entry: i64, rows: Array[i32], sides: Array[i64], scores: Array[f64], sign: f64, risks: Array[f64], pairs: Array[f64]
) -> None:
    """Start each entry's count with the events before it in its first run, which the sort does not merge."""
    risk, earlier = sign * scores[rows[entry]], 0
    if sides[entry] < 0:
        for other in range(entry & -FIRST_RUN, entry):
            earlier += max(sides[other], 0) * i64(sign * scores[rows[other]] >= risk)
    risks[entry], pairs[entry] = risk, f64(earlier) * f64(max(-sides[entry], 0))


@kernel
def weigh_events(place: i64, half: i64, order: Array[i32], sides: Array[i64], weights: Array[i64]) -> None:
    """Of the events in the first half of a merged run; of all events if `half` is 0."""
    weights[place] = max(sides[order[place]], 0) * i64((order[place] & half) == 0)


@kernel
def pair_halves(
    place: i64, half: i64, order: Array[i32], sides: Array[i64], before: Array[i64], pairs: Array[f64]
) -> None:
    entry = order[place]
    if (entry & half) != 0:
        pairs[entry] += f64(before[place] - before[place & -(2 * half)]) * f64(max(-sides[entry], 0))


@kernel
def halve_ties(
    place: i64, keys: Array[u64], order: Array[i32], sides: Array[i64], before: Array[i64], pairs: Array[f64]
) -> None:
    entry = order[place]
    pairs[entry] -= 0.5 * f64(before[place] - before[first_tied(keys, 0, place)]) * f64(max(-sides[entry], 0))


class Concordance(BoundMetric):
    """Harrell's C: of the pairs in which one event is known to come first, the share where it has the higher risk.

    The entries are in the order of time: each row at the last time that it was known to wait, with a negative weight,
    and each event at the time by which it had happened, with a positive one. A pair is an event and a later waiting
    entry. A merge sort by risk meets every pair once, when their two runs merge.
    """

    def prepare(self) -> None:
        backend, targets = self.backend, self.targets
        self.require_one_output()
        self._all = AllRows(backend, self.collective, targets.n_rows)
        lower, upper, self._sign = self.read_bounds()
        lower, upper = self._all.column(lower), self._all.column(upper)
        weights, rows = self._all.weights(targets.host.weight, targets.n_rows), np.arange(len(lower))
        whole = np.ceil(weights.astype(np.float64) * weight_scale(float(weights.max()) * len(rows))).astype(np.int64)
        waits = (time_keys(lower) << 2 | np.where(lower == upper, ENDED, WAITING)) << ROW_BITS | rows
        events = (time_keys(upper) << 2 | HAPPENED) << ROW_BITS | rows
        entries = np.sort(np.concatenate([waits, events[upper < np.inf]]))
        row_of, is_event = entries & (2**ROW_BITS - 1), (entries >> ROW_BITS) & 3 == HAPPENED
        self._rows = backend.upload(row_of.astype(np.int32))
        self._sides = backend.upload(np.where(is_event, 1, -1) * whole[row_of])
        self._sorter = Sorter(backend, np.array([0, len(entries)]))
        self._totals = RunningTotals(backend, len(entries))
        self._risks, self._pairs = (backend.empty(len(entries), np.float64) for _ in range(2))
        self._sum = ExactSums(backend, Collective(), len(entries))  # Every worker counts all pairs.
        self._n_pairs = 2 * self._count(backend.zeros(len(rows), np.float64))

    def read_bounds(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Return between which times each row's event lies, and the factor from a score to a risk."""
        if self.objective and self.objective.entry.labels is BOUNDS:
            self.sum_labels(BOUNDS)
            return self.targets.host.label[0], self.targets.host.label[1], -1.0
        time, is_event = times_and_events(self.backend, self.targets, self.collective, self.user)
        return time, np.where(is_event, time, np.float32(np.inf)), 1.0

    def _count(self, scores: Buffer) -> float:
        run, n, sides, before = self.backend.map, self._sorter.n_items, self._sides, self._totals.values
        run(pair_neighbours, n, self._rows, sides, scores, self._sign, self._risks, self._pairs, cost=10)
        for half, keys, order in self._sorter.merges(self._risks):  # noqa: B007 - the last keys serve below.
            if half:
                run(weigh_events, n, half, order, sides, before)
                self._totals.accumulate()
                run(pair_halves, n, half, order, sides, before, self._pairs)
        run(weigh_events, n, 0, order, sides, before)
        self._totals.accumulate()
        run(halve_ties, n, keys, order, sides, before, self._pairs, cost=3)
        self._sum.add_rows(self._pairs)
        return self._sum.take()[0]

    def evaluate(self, scores: Buffer) -> list[Result]:
        right = self._count(self._all.scores(scores))
        return [(self.name, min(max(right / self._n_pairs, 0.0), 1.0) if self._n_pairs else 0.5, True)]


METRICS.update(cox=CoxMetric, concordance=Concordance)
