"""Cox's partial likelihood, with Breslow's rule for ties: a row of weight w counts as w equal rows.

A row is at risk until its time, with the hazard w exp(score). An event's chance is its hazard over that of all at risk.
"""

from __future__ import annotations

from math import inf

import numpy as np

from emberboost.base.errors import InputError
from emberboost.formulas.language import Array, Struct, device_function, f32, f64, i32, i64, kernel, larger, smaller, u8
from emberboost.formulas.maths import exp
from emberboost.numerics.ordered_totals import OrderedTotals
from emberboost.numerics.weights import Weights, row_weight
from emberboost.objectives.all_rows import AllRows, time_keys
from emberboost.objectives.base import BoundObjective
from emberboost.objectives.entry import OBJECTIVES, Entry
from emberboost.objectives.labels import Labels, sum_labels
from emberboost.objectives.link_kernels import EXP
from emberboost.objectives.row_kernels import store_gradients
from emberboost.objectives.targets import BoundTargets
from emberboost.runtime import Backend, Buffer, Collective

WIDEST = 250.0  # Scores count as at most this far from the reference, so that squared hazards stay in range.
ROW_BITS = 31

TIME_AND_EVENT = Labels(
    "two label columns, a finite time >= 0 and an event of 0 or 1",
    "The event is 1 if it happened at that time, and 0 if the row was still waiting.",
    n_columns=2,
    test=lambda time, event: (time >= 0) & (time < inf) & ((event == 0) | (event == 1)),
)


class Timeline(Struct):
    """All workers' rows from the latest to the earliest, and the distinct times of events from the earliest on."""

    order: Array[i32]
    weights: Array[f32]  # In that order.
    n_at_risk: Array[i32]  # At each time: so many of the order's first rows.
    events: Array[f64]  # Their weight at each time.
    n_passed: Array[i32]  # For each of this worker's rows: how many of the times it was at risk.
    is_event: Array[u8]  # For each of this worker's rows.
    hazard_totals: Array[f64]  # Element i: of the order's first i rows.
    step_totals: Array[f64]  # [i, 2]: over the first i times, of events / hazard at risk and of events / its square.
    reference: Array[f64]  # The one score that all others are measured from.


@device_function
def relative_score(score: f64, reference: f64) -> f64:
    return smaller(larger(score - reference, -WIDEST), WIDEST)


@kernel
def fill_ratios(row: i64, scores: Array[f64], references: Array[f64], reference: i64, ratios: Array[f64]) -> None:
    """Apart from the kernels that gather, which a CPU cannot vectorise."""
    ratios[row] = exp(relative_score(scores[row], references[reference]))


@kernel
def fill_hazards(place: i64, line: Timeline, scores: Array[f64], ratios: Array[f64]) -> None:
    line.hazard_totals[place] = f64(line.weights[place]) * ratios[line.order[place]]
    if place == 0:
        line.reference[0] = scores[line.order[0]]


@kernel
def fill_steps(time: i64, line: Timeline) -> None:
    at_risk = line.hazard_totals[line.n_at_risk[time]]
    line.step_totals[2 * time] = line.events[time] / at_risk
    line.step_totals[2 * time + 1] = line.events[time] / at_risk / at_risk


@kernel
def cox_gradients(row: i64, line: Timeline, ratios: Array[f64], weights: Weights, gradients: Array[f32]) -> None:
    weight, at = row_weight(weights, row), 2 * i64(line.n_passed[row])
    hazard = weight * ratios[row]
    expected = hazard * line.step_totals[at]
    hessian = larger(expected - hazard * hazard * line.step_totals[at + 1], 0.0)
    store_gradients(gradients, row, expected - weight * f64(i64(line.is_event[row])), hessian)


class RiskSets:
    """Who is at risk at each event. Every worker keeps the whole order, and receives all scores in each round."""

    def __init__(
        self, backend: Backend, targets: BoundTargets, collective: Collective, time: np.ndarray, is_event: np.ndarray
    ) -> None:
        self._backend = backend
        self._rows = rows = AllRows(backend, collective, targets.n_rows)
        times, weights = rows.column(time), rows.weights(targets.host.weight, targets.n_rows)
        keys = np.sort(time_keys(times) << ROW_BITS | np.arange(rows.n_rows))  # Much quicker than a stable argsort.
        order, keys = keys & (2**ROW_BITS - 1), keys >> ROW_BITS
        is_first = np.concatenate([[True], keys[1:] != keys[:-1]])
        group = np.cumsum(is_first) - 1
        events = np.bincount(group, (rows.column(is_event) * weights)[order])  # It adds in the order given.
        starts = np.flatnonzero(is_first)[events > 0]
        n_passed = np.empty(rows.n_rows, np.int32)
        n_passed[order] = np.cumsum(events > 0)[group]
        self.times = times[order[starts]]
        self._hazards, self._steps = OrderedTotals(backend, rows.n_rows), OrderedTotals(backend, len(starts), 2)
        self._latest_row = int(order[-1])
        self.ratios = backend.empty(rows.n_rows, np.float64)  # Hazard ratios of this worker's rows, once totalled.
        self.line = Timeline(
            order=backend.upload(order[::-1].astype(np.int32)),
            weights=backend.upload(weights[order[::-1]]),
            n_at_risk=backend.upload((rows.n_rows - starts).astype(np.int32)),
            events=backend.upload(events[events > 0]),
            n_passed=backend.upload(n_passed[rows.own]),
            is_event=backend.upload(is_event.astype(np.uint8)),
            hazard_totals=self._hazards.values,
            step_totals=self._steps.values,
            reference=backend.zeros(1, np.float64),
        )

    def total_hazards(self, scores: Buffer) -> None:
        run, n_rows, all_scores = self._backend.map, self._rows.n_rows, self._rows.scores(scores)
        run(fill_ratios, n_rows, all_scores, all_scores, self._latest_row, self.ratios)
        run(fill_hazards, n_rows, self.line, all_scores, self.ratios)
        if all_scores is not scores:
            run(fill_ratios, scores.size, scores, self.line.reference, 0, self.ratios)
        self._hazards.accumulate()

    def total_steps(self, scores: Buffer) -> None:
        self.total_hazards(scores)
        self._backend.map(fill_steps, len(self.times), self.line)
        self._steps.accumulate()


def times_and_events(
    backend: Backend, targets: BoundTargets, collective: Collective, user: str
) -> tuple[np.ndarray, np.ndarray]:
    """Check the labels, and return this worker's times and whether each is an event's."""
    targets.require_labels(2, user)
    sum_labels(backend, targets, collective, TIME_AND_EVENT, user)
    return targets.host.label[0], targets.host.label[1] > 0


class Cox(BoundObjective):
    has_level = False
    read_labels = staticmethod(times_and_events)

    def prepare(self) -> None:
        rows = (self.backend, self.targets, self.collective)
        self.risk_sets = RiskSets(*rows, *self.read_labels(*rows, self.user))
        self.is_replayable = self.collective.n_workers == 1
        if not len(self.risk_sets.times):
            raise InputError(f"{self.user} cannot learn a risk, since no row with weight has an event.")

    def compute_gradients(self, scores: Buffer, gradients: Buffer) -> None:
        self.risk_sets.total_steps(scores)
        rows = (self.risk_sets.line, self.risk_sets.ratios, self.targets.weights)
        self.backend.map(cox_gradients, self.targets.n_rows, *rows, gradients, cost=3)


OBJECTIVES["cox"] = Entry(bound=Cox, labels=TIME_AND_EVENT, link=EXP)
