"""A training or validation set with its running scores, on the trainer's back end."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from emberboost.base.errors import InputError
from emberboost.base.forking import cached_property
from emberboost.binning.binned_set import BinnedSet
from emberboost.binning.raw_values import RawValues
from emberboost.boosting.score_kernels import add_constant, divide_score
from emberboost.boosting.watch import Watch
from emberboost.data.targets import Targets
from emberboost.metrics import BoundMetric, Metric, Result
from emberboost.model.tree import Tree
from emberboost.objectives import BoundTargets
from emberboost.runtime import Backend, Buffer, Collective
from emberboost.tree.constraints.cegb import CegbState
from emberboost.tree.transfer import upload_trees

LEAVES_AT_ONCE = 1 << 12  # Of the trees that one launch adds.
Change = Callable[["ScoredSet"], None]  # To a set's scores.


class ScoredSet:
    """Scores change in place, so an interrupt can leave them half changed. The history gives them again, to the bit."""

    def __init__(
        self,
        backend: Backend,
        binned: BinnedSet,
        targets: Targets,
        n_outputs: int,
        offsets: Sequence[np.ndarray | None],
        collective: Collective,
    ) -> None:
        """The scores start as the sum of the `offsets`."""
        self.backend = backend
        self.collective = collective
        self.binned = binned
        self.rows = binned.on(backend)
        self.n_rows = binned.n_rows
        self.targets = BoundTargets.upload(backend, targets)
        self.n_outputs = n_outputs
        self.scores = starting_scores(backend, n_outputs, self.n_rows, *offsets)  # f64[output, row]
        self.ledger = CegbState()  # Used by the training set only.
        self.values = binned.values
        self._offsets = offsets
        self._history: list[tuple[int, Change]] = []  # Since the offsets, each with the trainer's version before it.
        self._metrics: list[BoundMetric] | None = None
        self._watch = Watch(backend, [], self.scores)

    @cached_property
    def runs(self) -> tuple[Buffer, int]:
        """As `row_id` takes them."""
        return self.backend.upload(self.collective.runs), len(self.collective.runs)

    @cached_property
    def raw(self) -> RawValues:
        return RawValues.upload(self.backend, self.values)

    def note(self, version: int, change: Change) -> None:
        self._history.append((version, change))

    def forget_history(self) -> None:
        self._offsets, self._history = [self.backend.download(self.scores)], []

    def rebuilt(self, backend: Backend, version: int) -> ScoredSet:
        """Return the set as it was when the trainer reached this version."""
        twin = ScoredSet(backend, self.binned, self.targets.host, self.n_outputs, self._offsets, self.collective)
        twin._history = [entry for entry in self._history if entry[0] < version]
        for _, change in twin._history:
            change(twin)
        return twin

    def set_scores(self, scores: np.ndarray) -> None:
        self.backend.write(self.scores, scores)

    def add_constants(self, constants: Sequence[float], scores: Buffer = None) -> None:
        scores = self.scores if scores is None else scores
        for output, constant in enumerate(constants):
            if constant:
                self.backend.map(add_constant, self.n_rows, scores, output * self.n_rows, constant)

    def add_base_scores(self, constants: Sequence[float]) -> None:
        if self.targets.host.init_score is None:
            self.add_constants(constants)

    def add_trees(self, trees: list[Tree], scores: Buffer = None) -> None:
        """Add whole rounds of trees that were grown on these bins."""
        backend, bins, scores = self.backend, self.rows.bins, self.scores if scores is None else scores
        n_rounds = LEAVES_AT_ONCE // (self.n_outputs * max([tree.n_leaves for tree in trees], default=1))
        n_at_once = self.n_outputs * max(n_rounds, 1)
        for first in range(0, len(trees), n_at_once):
            own = trees[first : first + n_at_once]
            if not any(tree.linear for tree in own):
                upload_trees(backend, bins, own).add_to(scores, self.rows)
                continue
            for number, tree in enumerate(own):
                leaves = upload_trees(backend, bins, [tree]).leaves_of(self.rows)
                self.raw.add_outputs(backend, tree, leaves, scores, number % self.n_outputs)

    def divided_scores(self, divisor: int, quotients: Buffer = None) -> Buffer:
        """Return the scores divided, by default in a new buffer."""
        quotients = self.backend.empty(self.scores.size, np.float64) if quotients is None else quotients
        self.backend.map(divide_score, quotients.size, self.scores, float(divisor), quotients)
        return quotients

    def bind_metrics(self, metrics: list[Metric]) -> list[BoundMetric]:
        if self._metrics is None:
            self._metrics = [metric.bind(self.backend, self.targets, self.collective) for metric in metrics]
            self._watch = Watch(self.backend, self._metrics, self.scores)
        return self._metrics

    def forget_metrics(self) -> None:
        self._metrics, self._watch = None, Watch(self.backend, [], self.scores)

    def measure_ahead(self, version: int) -> None:
        """The queued work leaves the scores as they will be at this version of the trainer."""
        self._watch.measure_ahead(version)

    def evaluate(self, metrics: list[Metric], scores: Buffer, version: int) -> list[Result]:
        bound = self.bind_metrics(metrics)
        if scores is self.scores and (results := self._watch.results(version)):
            return results
        return [result for metric in bound for result in metric.evaluate(scores)]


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
