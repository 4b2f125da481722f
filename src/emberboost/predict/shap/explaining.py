"""SHAP values and interaction values for a range of rounds."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from emberboost.base.errors import InputError
from emberboost.model.tree import Tree
from emberboost.predict.keys import fill_wide_keys
from emberboost.predict.shap import cpu, gpu
from emberboost.predict.shap.kernels import Scratch, ShapPlan, add_expected, add_interactions, add_parts
from emberboost.predict.shap.plan import plan_shap
from emberboost.runtime.backend import Backend, Buffer, Matrix

# A plan takes about 100 bytes for each split and quadrature point, so a large forest is planned a segment at a time.
SEGMENT_SPLITS = 1 << 18
KEPT_PLANS = 2


class Explainer:
    def __init__(self, backend: Backend, trees: list[Tree], n_outputs: int, n_features: int, divisor: float) -> None:
        if any(tree.linear is not None for tree in trees):
            raise InputError("SHAP values are not defined here for linear trees. Train with linear_tree=False.")
        self.n_outputs, self.width, self.divisor = n_outputs, n_features + 1, divisor
        self._segments = list(_segments(trees, n_outputs))
        self._kept = [self._plan(backend, segment) for segment in self._segments[:KEPT_PLANS]]

    def contributions(self, backend: Backend, rows: Matrix, out: Buffer) -> None:
        """Fill out[row, output, feature], with the expected value as one more feature."""
        device = backend.pick(cpu, gpu)
        for plan in self._plans(backend, rows, out, self.width):
            for first, count, keys in _key_batches(backend, plan, rows, device.rows_at_once(backend, plan)):
                parts = backend.zeros(plan.n_parts * plan.n_columns * count, np.float64)
                device.explain_parts(backend, plan, keys, count, parts)
                n_sums = self.n_outputs * plan.n_columns * count
                backend.map(add_parts, n_sums, plan, parts, count, first, self.width, out, cost=plan.parts_per_output)

    def interactions(self, backend: Backend, rows: Matrix, out: Buffer) -> None:
        """Fill out[row, output, feature, feature], with the expected value in the last corner."""
        budget = backend.pick(cpu, gpu).scratch_bytes(backend)
        for plan in self._plans(backend, rows, out, self.width**2):
            vector_size, path_size = (plan.n_levels + 2) * plan.n_points, 3 * plan.n_levels
            row_bytes = 8 * (self.n_outputs * (vector_size + path_size) + plan.slots.size)
            cost = plan.steps.size * plan.n_points * plan.n_points // self.n_outputs
            for first, count, keys in _key_batches(backend, plan, rows, max(budget // row_bytes, 1)):
                n = count * self.n_outputs
                vectors, path = backend.empty(n * vector_size, np.float64), backend.empty(n * path_size, np.int32)
                # A GPU wants neighbouring threads' scratch interleaved, and a CPU wants each one's together.
                scratch = Scratch(vectors, path, *backend.pick(cpu=(vector_size, path_size, 1), gpu=(1, 1, n)))
                backend.map(add_interactions, n, plan, keys, count, scratch, first, self.width, out, cost=cost)

    def _plan(self, backend: Backend, trees: list[Tree]) -> ShapPlan:
        return plan_shap(backend, trees, self.n_outputs, self.divisor)

    def _plans(self, backend: Backend, rows: Matrix, out: Buffer, width: int) -> Iterator[ShapPlan]:
        """Start `out` at the expected values, and yield each plan that has splits to add to it."""
        backend.clear(out)
        for number, segment in enumerate(self._segments):
            plan = self._kept[number] if number < len(self._kept) else self._plan(backend, segment)
            backend.map(add_expected, rows.n_rows * self.n_outputs, plan.expected, self.n_outputs, width, out)
            if plan.n_columns:
                yield plan


def _segments(trees: list[Tree], n_outputs: int) -> Iterator[list[Tree]]:
    """Runs of whole rounds."""
    start = n_splits = 0
    for stop, tree in enumerate(trees, 1):
        n_splits += len(tree.splits)
        if stop == len(trees) or (stop % n_outputs == 0 and n_splits >= SEGMENT_SPLITS):
            yield trees[start:stop]
            start, n_splits = stop, 0


def _key_batches(backend: Backend, plan: ShapPlan, rows: Matrix, size: int) -> Iterator[tuple[int, int, Buffer]]:
    """Yield the first row, the number of rows and keys[slot, row] of each batch."""
    n_slots = plan.slots.size
    for first in range(0, rows.n_rows, size):
        count = min(size, rows.n_rows - first)
        keys = backend.empty(n_slots * count, np.uint64)
        backend.map(fill_wide_keys, count, rows, first, plan.slots, n_slots, count, keys, cost=n_slots)
        yield first, count, keys
