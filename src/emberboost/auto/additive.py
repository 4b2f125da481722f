"""An additive model: a smooth curve for each number and an effect for each label, with a ridge penalty.

Trees need many rows to learn a straight line, and it needs few. It is stored as one tree for each feature.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberboost.auto.scoring import Scorer, linked
from emberboost.auto.steps import Steps, as_read, standardised
from emberboost.compiler.jit import jit
from emberboost.features.task import Floats, Rows, Task, total
from emberboost.model import Forest, Tree

# The metric whose gradient is the prediction less the label, and the factor that makes it so.
LOSSES = {"regression": ("l2", 0.5), "poisson": ("poisson", 1.0)}
LOSSES |= {"binary": ("binary_logloss", 1.0), "multiclass": ("multi_logloss", 1.0)}
N_PENALTIES, PENALTY_RATIO = 8, 4.0
N_RAMPS = 8
# The sizes of terms beside a straight line's. The penalty holds a smaller one back more.
RAMP, LABEL, INTERCEPT = 0.6, 1.5, 5.0
MOST_DEVIATIONS = 5.0
N_ITERATIONS, MEMORY = 12, 6


@jit
def _add_products(targets: Any, sources: Any, factors: Any, given: Any, sums: Any, width: int) -> None:
    for entry in range(len(factors)):
        target, source = sums[targets[entry] * width :], given[sources[entry] * width :]
        for place in range(width):
            target[place] += factors[entry] * source[place]


class Sparse(NamedTuple):
    """A matrix whose products add up in one order everywhere, as those of BLAS do not."""

    rows: NDArray[np.int32]
    columns: NDArray[np.int32]
    values: Floats
    shape: tuple[int, int]

    @classmethod
    def of(cls, parts: Sequence[tuple[Rows, Rows, Floats]], shape: tuple[int, int]) -> Sparse:
        rows, columns, values = zip(*parts, strict=True)
        return cls(
            np.concatenate(rows, dtype=np.int32), np.concatenate(columns, dtype=np.int32), np.concatenate(values), shape
        )

    def transposed(self) -> Sparse:
        return Sparse(self.columns, self.rows, self.values, (self.shape[1], self.shape[0]))

    def times(self, matrix: Floats) -> Floats:
        sums = np.zeros((self.shape[0], matrix.shape[1]))
        _add_products(self.rows, self.columns, self.values, matrix.flatten(), sums.reshape(-1), matrix.shape[1])
        return sums


def _curves(values: Floats, steps: Rows, counts: Floats) -> Floats:
    """Return [step, term]: a line, a line in the rank, ramps between quantiles, and a flag for missing values."""
    sizes, terms = counts[:-1], []
    if len(sizes) > 1:
        means = np.bincount(steps, as_read(values), len(counts))[:-1] / np.maximum(sizes, 1)
        terms.append(standardised(np.clip(standardised(means, sizes), -MOST_DEVIATIONS, MOST_DEVIATIONS), sizes))
    if len(sizes) > 2:
        ranks = (np.add.accumulate(sizes) - sizes / 2) / total(sizes)
        terms.append(standardised(ranks, sizes))
        knots = np.unique([0, *np.searchsorted(ranks[:-1], np.arange(1, N_RAMPS) / N_RAMPS), len(sizes) - 1])
        for low, high in pairwise(knots):
            ramp = RAMP * np.clip((np.arange(len(sizes)) - low) / (high - low), 0, 1)
            terms.append(ramp - total(sizes * ramp) / total(sizes))
    curves = np.zeros((len(counts), len(terms) + 1))
    curves[:-1, :-1], curves[-1, -1] = np.transpose(terms).reshape(len(sizes), len(terms)), LABEL
    return curves


class Additive:
    """A fit that `relax` takes through ever smaller penalties.

    Cell 0 holds the score of a row that is in the commonest step of every feature, and each other cell what its own
    step adds to that. So a flag that is rarely set costs little.
    """

    def __init__(
        self, task: Task, rows: Rows, matrix: Floats, used: Sequence[int], categorical: Sequence[int], like: Forest
    ) -> None:
        """The matrix holds these rows of the task. `like` is the forest of a constant, with the same objective."""
        self._like, self._used, self._link, objective = like, used, like.objective, like.objective.partition(" ")[0]
        self.steps = [Steps.of(matrix[:, place], place in categorical) for place in used]
        self._firsts, self._counts = np.cumsum([1, *(steps.size for steps in self.steps)]), list[Floats]()
        parts, squares, n_terms = [(np.zeros(1, int), np.zeros(1, int), np.full(1, INTERCEPT))], [], 1
        squares.append(np.full(1, INTERCEPT * INTERCEPT * len(rows)))
        for steps, first, place in zip(self.steps, self._firsts, used, strict=False):
            column = matrix[:, place]
            located = steps.locate(column)
            counts = np.bincount(located, minlength=steps.size).astype(np.float64)
            usual, cells = int(counts.argmax()), first + np.arange(steps.size)
            if steps.is_categorical:
                terms = n_terms + np.arange(steps.size)
                parts += [(cells, terms, np.full(steps.size, LABEL))]
                parts += [(np.append(cells, 0), np.full(steps.size + 1, terms[usual]), _less(steps.size, LABEL))]
                squares.append(LABEL * LABEL * counts)
            else:
                curves = _curves(column, located, counts)
                shifted = np.vstack([curves - curves[usual], curves[usual]])
                places, terms = np.nonzero(shifted)
                parts.append((np.append(cells, 0)[places], n_terms + terms, shifted[places, terms]))
                squares.append(np.add.accumulate(counts[:, None] * curves * curves)[-1])
            self._counts.append(counts)
            n_terms += len(squares[-1])
        self._basis, self._design = Sparse.of(parts, (self._firsts[-1], n_terms)), self.design(matrix)
        metric, factor = LOSSES[objective]
        self._scorer, self._weights = Scorer(task, rows, objective, metric), task.weights[rows, None]
        self._factor, label = factor * total(self._weights[:, 0]), task.label[rows, None]
        self._targets = (label == np.arange(task.n_classes)).astype(np.float64) if task.n_classes > 2 else label
        self._start = np.array([tree.leaves["value"][0] for tree in like.trees[: like.n_outputs]])
        means = linked(self._start[:, None], self._link)[:, 0]
        self.curvature = total(means * (1 - means)) / len(means) if task.n_classes else 1.0
        self.curvature = max(means[0] if objective == "poisson" else self.curvature, 1e-12)
        self._diagonal = self.curvature * np.concatenate(squares)[:, None]
        self._penalty = self.curvature * len(rows)
        self.path = [np.zeros((n_terms, len(self._start)))]  # [term, output], after each `relax`

    def design(self, matrix: Floats) -> Sparse:
        """[row, cell]"""
        parts = [(np.arange(len(matrix)), np.zeros(len(matrix), int), np.ones(len(matrix)))]
        for steps, first, counts, place in zip(self.steps, self._firsts, self._counts, self._used, strict=False):
            located = steps.locate(matrix[:, place])
            rows = np.flatnonzero(located != counts.argmax())
            parts.append((rows, first + located[rows], np.ones(len(rows))))
        return Sparse.of(parts, (len(matrix), self._firsts[-1]))

    def scores(self, stage: int, design: Sparse | None = None) -> Floats:
        """Raw, [output, row]; by default for the training rows."""
        design = design or self._design
        return np.ascontiguousarray((design.times(self._basis.times(self.path[stage])) + self._start).T)

    def forest(self, stage: int) -> Forest:
        cells = self._basis.times(self.path[stage])
        trees = [Tree.constant(value) for value in cells[0] + self._start]
        for steps, first, counts, feature in zip(self.steps, self._firsts, self._counts, self._used, strict=False):
            trees += [steps.tree(feature, values, counts) for values in cells[first : first + steps.size].T]
        for tree in trees:
            tree.splits["gain"] *= self.curvature / 2  # As boosting's gains would add up to.
        return replace(self._like, trees=trees)

    def relax(self) -> None:
        """Go on with a smaller penalty, by L-BFGS."""
        self._penalty /= PENALTY_RATIO
        terms, raw = self.path[-1], self.scores(-1)
        loss, gradient = self._loss(terms, raw), self._gradient(terms, raw)
        pairs: list[tuple[Floats, Floats, float]] = []
        for _ in range(N_ITERATIONS):
            step = -_inverse_times(pairs[-MEMORY:], self._diagonal + self._penalty, gradient)
            shift = self._design.times(self._basis.times(step)).T
            for _ in range(12):
                if (new_loss := self._loss(terms + step, raw + shift)) < loss:
                    break
                step, shift = step / 3, shift / 3
            else:
                break
            terms, raw = terms + step, raw + shift
            change = self._gradient(terms, raw) - gradient
            pairs += [(step, change, product)] if (product := _dot(step, change)) > 0 else []
            gradient, loss = gradient + change, new_loss
        self.path.append(terms)

    def _loss(self, terms: Floats, raw: Floats) -> float:
        return self._factor * self._scorer.loss(raw) + self._penalty * _dot(terms, terms) / 2

    def _gradient(self, terms: Floats, raw: Floats) -> Floats:
        errors = (linked(raw, self._link).T - self._targets) * self._weights
        return self._basis.transposed().times(self._design.transposed().times(errors)) + self._penalty * terms


def _less(size: int, value: float) -> Floats:
    """Moves a value out of every cell of a feature and into cell 0."""
    return np.append(np.full(size, -value), value)


def _inverse_times(pairs: Sequence[tuple[Floats, Floats, float]], diagonal: Floats, vector: Floats) -> Floats:
    """With the inverse hessian that fits these steps and changes of the gradient."""
    shares = []
    for step, change, product in reversed(pairs):
        shares.append(_dot(step, vector) / product)
        vector = vector - shares[-1] * change
    vector = vector / diagonal
    if pairs:
        vector *= pairs[-1][2] / _dot(pairs[-1][1], pairs[-1][1] / diagonal)
    for (step, change, product), share in zip(pairs, reversed(shares), strict=True):
        vector += (share - _dot(change, vector) / product) * step
    return vector


def _dot(a: Floats, b: Floats) -> float:
    return total((a * b).reshape(-1))
