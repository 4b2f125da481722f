"""A training or validation set with its running scores, on the trainer's back end."""

from __future__ import annotations

import numpy as np

from emberboost.base.errors import InputError
from emberboost.base.forking import cached_property
from emberboost.binning.binned_set import BinnedSet
from emberboost.binning.raw_values import RawValues
from emberboost.boosting.score_kernels import add_constant, divide_score
from emberboost.data.targets import Targets
from emberboost.metrics import BoundMetric, Metric, Result
from emberboost.model.tree import Tree
from emberboost.objectives import BoundTargets
from emberboost.runtime import Backend, Buffer, Collective
from emberboost.tree.constraints.cegb import CegbState
from emberboost.tree.transfer import upload_trees


class ScoredSet:
    def __init__(
        self,
        backend: Backend,
        binned: BinnedSet,
        targets: Targets,
        n_outputs: int,
        init_scores: np.ndarray | None,
        collective: Collective,
    ) -> None:
        """`init_scores` are an earlier model's raw predictions; the targets' own init_score adds to them."""
        self.backend = backend
        self.collective = collective
        self.runs = backend.upload(collective.runs), len(collective.runs)  # As the formula `row_id` takes them.
        self.rows = binned.on(backend)
        self.n_rows = binned.n_rows
        self.targets = BoundTargets.upload(backend, targets)
        self.n_outputs = n_outputs
        self.scores = starting_scores(backend, n_outputs, self.n_rows, init_scores, targets.init_score)  # [output, row]
        self.ledger = CegbState()  # Used by the training set only.
        self.values = binned.values
        self._metrics: list[BoundMetric] | None = None

    @cached_property
    def raw(self) -> RawValues:
        return RawValues.upload(self.backend, self.values)

    def add_constants(self, constants: list[float], scores: Buffer) -> None:
        for output, constant in enumerate(constants):
            if constant:
                self.backend.map(add_constant, self.n_rows, scores, output * self.n_rows, constant)

    def divided_scores(self, divisor: int) -> Buffer:
        """Return the scores divided, in a new buffer."""
        quotients = self.backend.empty(self.scores.size, np.float64)
        self.backend.map(divide_score, quotients.size, self.scores, float(divisor), quotients)
        return quotients

    def bind_metrics(self, metrics: list[Metric]) -> list[BoundMetric]:
        if self._metrics is None:
            self._metrics = [metric.bind(self.backend, self.targets, self.collective) for metric in metrics]
        return self._metrics

    def forget_metrics(self) -> None:
        self._metrics = None

    def evaluate(self, metrics: list[Metric], scores: Buffer) -> list[Result]:
        return [result for metric in self.bind_metrics(metrics) for result in metric.evaluate(scores)]


def starting_scores(backend: Backend, n_outputs: int, n_rows: int, *offsets: np.ndarray | None) -> Buffer:
    """Return the sum of the offsets that are given, as f64[output, row]."""
    given = [offset.reshape(-1) for offset in offsets if offset is not None]
    for offset in given:
        if offset.size != n_outputs * n_rows:
            raise InputError(
                f"init_score needs {n_outputs} value(s) for each of the {n_rows} rows, one for each class or "
                f"output, but it has {offset.size} in all."
            )
    scores = backend.zeros(n_outputs * n_rows, np.float64)
    if given:
        backend.write(scores, np.asarray(np.sum(given, axis=0, dtype=np.float64)))
    return scores


def add_round(trees: list[Tree], targets: list[tuple[ScoredSet, Buffer]]) -> None:
    """Add one tree for each output to scores of each set's rows. The trees were grown on those sets' bins."""
    if not targets:
        return
    backend, bins = targets[0][0].backend, targets[0][0].rows.bins
    if not any(tree.linear for tree in trees):
        uploaded = upload_trees(backend, bins, trees)
        for scored, scores in targets:
            uploaded.add_to(scores, scored.rows)
        return
    for output, tree in enumerate(trees):
        uploaded = upload_trees(backend, bins, [tree])
        for scored, scores in targets:
            scored.raw.add_outputs(backend, tree, uploaded.leaves_of(scored.rows), scores, output)
