"""Walk a row down the trees as they are stored. That needs no preparation and serves every kind of model."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from emberboost.binning.sparse.values import SparseValues, spread_row
from emberboost.formulas.language import Array, Number, Real, Struct, device_function, f64, i32, i64, kernel, u32
from emberboost.model.routing import StoredSplit, goes_left, linear_output
from emberboost.numerics.accumulator import chunk_range
from emberboost.runtime.backend import Matrix


class ChunkedRows(Struct):
    """Compressed rows. Each passes through its chunk's one row of `scratch`, which is all `absent` and is left so."""

    compressed: SparseValues
    n_chunks: i64
    is_interleaved: bool
    slots: Array[i32]
    scratch: Array[Real]
    width: i64
    absent: f64


class StoredForest(Struct):
    """A `FlatForest` on a back end."""

    splits: Array[StoredSplit]
    starts: Array[i64]
    sets: Array[u32]
    values: Array[f64]
    terms: Array[i64]
    is_linear: bool


class Summation(Struct):
    """Which trees add up to a raw score, and how. A row stops once its lead is clear, unless `check_every` is 0."""

    n_outputs: i64
    first_round: i64
    n_rounds: i64
    check_every: i64
    clear_lead: f64
    divisor: f64

    @property
    def rounds(self) -> range:
        return range(self.first_round, self.first_round + self.n_rounds)

    @property
    def trees(self) -> range:
        return range(self.rounds.start * self.n_outputs, self.rounds.stop * self.n_outputs)


@device_function
def find_leaf(x: Array[Real], column_stride: i64, forest: StoredForest, tree: i64) -> i64:
    """The leaf, numbered within its tree, of the row that begins at x[0]."""
    root = forest.starts[tree]
    splits, sets = forest.splits[root:], forest.sets
    node = 0 if forest.starts[tree + 1] > root else -1
    while node >= 0:
        split = splits[node]
        value = x[split.feature * column_stride]
        node = split.left if goes_left(value, split.threshold, split.decision_type, sets) else split.right
    return ~node


@device_function
def lead_of(scores: Array[f64], n_outputs: i64) -> f64:
    """How far the best class is ahead of the next."""
    if n_outputs == 1:
        return 2.0 * abs(scores[0])
    best, second = -inf, -inf
    for k in range(n_outputs):
        if scores[k] > best:
            best, second = scores[k], best
        elif scores[k] > second:
            second = scores[k]
    return best - second


@kernel
def score_row(row: i64, rows: Matrix, forest: StoredForest, summation: Summation, out: Array[f64]) -> None:
    """Fill out[row, output]."""
    n_outputs, next_check = summation.n_outputs, summation.check_every
    x, stride, scores = rows.values[row * rows.row_stride :], rows.column_stride, out[row * n_outputs :]
    values, is_linear = forest.values, forest.is_linear
    for k in range(n_outputs):
        scores[k] = 0.0
    for done in range(summation.n_rounds):
        for k in range(n_outputs):
            tree = (summation.first_round + done) * n_outputs + k
            leaf = forest.starts[tree] + tree + find_leaf(x, stride, forest, tree)
            scores[k] += linear_output(x, 0, stride, values, forest.terms, leaf) if is_linear else values[leaf]
        if done + 1 == next_check:
            if lead_of(scores, n_outputs) > summation.clear_lead:
                break
            next_check += summation.check_every
    for k in range(n_outputs):
        scores[k] /= summation.divisor


@kernel
def locate_row(row: i64, rows: Matrix, forest: StoredForest, summation: Summation, leaves: Array[i32]) -> None:
    """Fill leaves[row, tree]."""
    first, n_trees = summation.first_round * summation.n_outputs, summation.n_rounds * summation.n_outputs
    x = rows.values[row * rows.row_stride :]
    for tree in range(n_trees):
        leaves[row * n_trees + tree] = find_leaf(x, rows.column_stride, forest, first + tree)


def _over_chunks(walk_row: Callable[..., None]) -> Callable[..., None]:
    @kernel
    def walk_chunk(i: i64, rows: ChunkedRows, forest: StoredForest, summation: Summation, out: Array[Number]) -> None:
        x = rows.scratch[i * rows.width :]
        start, stop, stride = chunk_range(i, rows.n_chunks, rows.is_interleaved, rows.compressed.n_rows)
        for row in range(start, stop, stride):
            spread_row(row, rows.compressed, rows.slots, x, 0, False, rows.absent)
            walk_row(row, Matrix(x, 1, 0, 1), forest, summation, out)
            spread_row(row, rows.compressed, rows.slots, x, 0, True, rows.absent)

    return walk_chunk


score_chunk, locate_chunk = _over_chunks(score_row), _over_chunks(locate_row)
