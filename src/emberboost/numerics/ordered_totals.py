"""Running totals of floats. They are added in one fixed order, so every device rounds them alike."""

from __future__ import annotations

import numpy as np

from emberboost.formulas.language import Array, f64, i64, kernel
from emberboost.runtime.backend import Backend

SPAN = 32  # Part of the order of the additions: it must not depend on the device.


@kernel
def total_spans(call: i64, n: i64, width: i64, values: Array[f64], totals: Array[f64]) -> None:
    start, total = call // width * SPAN, 0.0
    for i in range(start, min(start + SPAN, n)):
        total += values[i * width + call % width]
    totals[call] = total


@kernel
def run_through_spans(call: i64, n: i64, width: i64, values: Array[f64], before: Array[f64]) -> None:
    start, total = call // width * SPAN, before[call] if call >= width else 0.0
    for i in range(start, min(start + SPAN, n + 1)):
        value = values[i * width + call % width]
        values[i * width + call % width] = total
        total += value


class OrderedTotals:
    """Fill the first n rows of `values`, f64[n + 1, width]; `accumulate` makes each row the sum of those before it."""

    def __init__(self, backend: Backend, n: int, width: int = 1) -> None:
        self._backend, self._n, self._width = backend, n, width
        self.values = backend.zeros((n + 1) * width, np.float64)
        self._spans = OrderedTotals(backend, n // SPAN, width) if n >= SPAN else None

    def accumulate(self) -> None:
        totals = self._spans.values if self._spans else self.values  # A single span reads no totals.
        n_whole, arguments = self._n // SPAN * self._width, (self._n, self._width, self.values, totals)
        if self._spans:
            self._backend.map(total_spans, n_whole, *arguments, cost=SPAN // 4)
            self._spans.accumulate()
        self._backend.map(run_through_spans, n_whole + self._width, *arguments, cost=SPAN // 4)
