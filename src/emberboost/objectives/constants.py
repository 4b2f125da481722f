"""Find the constants at which a loss's gradients sum to zero. Exact sums give every device the same steps."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emberboost.formulas.language import Array, f32, f64, i64, kernel
from emberboost.numerics.accumulator import Accumulators, add_term, chunk_of, close_sum, open_sum
from emberboost.numerics.exact_sums import ExactSums
from emberboost.runtime import Backend, Buffer, Collective

MAX_STEPS = 200
MAX_BISECTIONS = 80
LEAST_CURVATURE = 1e-6
TOLERANCE = 1e-5  # Of the longest step so far.
SLOW = 0.3  # A Newton step that is not below this share of the one before shows an overstated curvature.

Totals = Callable[[list[float]], list[float]]  # From constants to each output's sums of gradients and of hessians.


@kernel
def add_constants(i: i64, offsets: Array[f64], n_rows: i64, constants: Array[f64], scores: Array[f64]) -> None:
    scores[i] = offsets[i] + constants[i // n_rows]


@kernel
def sum_derivatives(chunk: i64, sums: Accumulators, gradients: Array[f32], n_rows: i64) -> None:
    """Sum 2k is of output k's gradients, and the next of its hessians."""
    index = chunk // sums.n_chunks
    at, first = open_sum(sums, chunk, index), (index >> 1) * 2 * n_rows + (index & 1)
    high, low = 0.0, 0.0
    start, stop, step = chunk_of(sums, chunk, n_rows)
    for row in range(start, stop, step):
        high, low = add_term(sums, at, high, low, f64(gradients[first + 2 * row]))
    close_sum(sums, at, high, low)


@dataclass
class _Search:
    """Newton's method for one output. Steps start short, at most double, and halve after passing the zero."""

    value: float
    step: float = 0.0
    newton: float = 0.0  # The last step's length before those limits.
    longest: float = 0.0
    has_passed: bool = False
    below: float = math.nan  # The latest values on either side of the zero.
    above: float = math.nan

    def advance(self, gradient: float, hessian: float) -> bool:
        """Take a step, and return whether it was a small one."""
        if not abs(gradient) > 0:
            return True
        self._narrow(gradient)
        newton = abs(gradient) / hessian if 0 < hessian < math.inf else math.inf
        if gradient * self.step > 0:
            length, self.has_passed = min(newton, abs(self.step) / 2), True
        elif self.step and not self.has_passed and newton > SLOW * self.newton:
            length = 2 * abs(self.step)
        else:
            length = min(newton, 2 * abs(self.step) or max(1.0, abs(self.value) / 1024))
        self.step, self.newton, self.longest = math.copysign(length, -gradient), newton, max(self.longest, length)
        self.value += self.step
        rounding = min(1e-9 * max(abs(self.value), 1e-3), 1e-3)  # Capped, as Huber's steps are short at any distance.
        return length <= max(TOLERANCE * min(self.longest, 1.0), rounding)

    def bisect(self, gradient: float) -> bool:
        """For losses with straight tails, whose curvature says nothing of how far the zero is. Return whether done."""
        if not abs(gradient) > 0:
            return True
        self._narrow(gradient)
        if math.isnan(middle := (self.below + self.above) / 2):
            return True
        length, self.value = abs(middle - self.value), middle
        return length <= 1e-9 * max(abs(middle), 1e-3)

    def _narrow(self, gradient: float) -> None:
        self.below, self.above = (self.value, self.above) if gradient < 0 else (self.below, self.value)


def derivative_totals(
    backend: Backend,
    collective: Collective,
    compute_gradients: Callable[[Buffer, Buffer], None],
    offsets: Buffer,
    n: int,
) -> Totals:
    """`offsets` is f64[n, row], and the constants are added to it."""
    n_rows = offsets.size // n
    scores, gradients = backend.empty(offsets.size, np.float64), backend.empty(2 * offsets.size, np.float32)
    sums = ExactSums(backend, collective, n_rows, 2 * n, 2 * n)

    def totals_at(constants: list[float]) -> list[float]:
        backend.map(add_constants, scores.size, offsets, n_rows, backend.upload(np.array(constants)), scores)
        compute_gradients(scores, gradients)
        sums.add(sum_derivatives, gradients, n_rows)
        return sums.take()

    return totals_at


def newton_step(totals_at: Totals, start: list[float]) -> list[float]:
    """The constants after one full step from these."""
    totals = totals_at(start)
    return [value - totals[2 * k] / max(totals[2 * k + 1], LEAST_CURVATURE) for k, value in enumerate(start)]


def search_constants(totals_at: Totals, guess: list[float], movable: list[bool]) -> list[float]:
    """Outputs that are not movable keep their guess."""
    searches = [_Search(value) for value in guess]
    for step in range(MAX_STEPS + MAX_BISECTIONS):
        totals = totals_at([search.value for search in searches])
        settled = [
            search.advance(*totals[2 * k : 2 * k + 2]) if step < MAX_STEPS else search.bisect(totals[2 * k])
            for k, search in enumerate(searches)
            if movable[k]
        ]
        if all(settled):
            break
    return [search.value for search in searches]
