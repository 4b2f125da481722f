"""From scores to one round's trees: gradients, sampling, growth and the fitting of leaves. It changes no score."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emberboost.base.errors import InputError
from emberboost.base.forking import cached_property
from emberboost.boosting.leaf_fitter import LeafFitter, flat_leaves, without_zeros
from emberboost.boosting.quantiser import Quantiser
from emberboost.boosting.sampling import create_sampler
from emberboost.boosting.score_kernels import clear_gradient, copy_derivative
from emberboost.boosting.scored_set import ScoredSet
from emberboost.data.schema import Schema
from emberboost.model.tree import Tree
from emberboost.objectives import BoundObjective
from emberboost.params import Params
from emberboost.runtime import Backend, Buffer
from emberboost.tree.buffers import GrowthTask
from emberboost.tree.cpu import CpuGrower
from emberboost.tree.gpu import GpuGrower
from emberboost.tree.grower import Grower
from emberboost.tree.settings import constrained_features, read_constraints, tree_params
from emberboost.tree.transfer import TreeReader


def create_grower(backend: Backend, task: GrowthTask) -> Grower:
    form: Callable[..., Grower] = backend.pick(cpu=CpuGrower, gpu=GpuGrower)
    return form(backend, task)


class TreeLearner:
    def __init__(
        self,
        params: Params,
        train: ScoredSet,
        schema: Schema,
        scores: Buffer,
        objective: BoundObjective | None,
        is_constant_hessian: bool,
    ) -> None:
        """`scores` are what gradients are taken at: the training set's, but for DART and random forests."""
        backend, bins, n_outputs = train.backend, train.rows.bins, train.n_outputs
        self._params = params
        self._scores = scores
        self._learning_rate = params.learning_rate
        self._train = train
        self._objective = objective
        self._n_outputs = n_outputs
        self.gradients = backend.empty(2 * n_outputs * train.n_rows, np.float32)
        self._sampler = sampler = create_sampler(params, train, self.gradients)
        self._in_bag = sampler.in_bag if sampler else backend.empty(0, np.uint8)
        self._renews_by_percentile = bool(objective and objective.renews_leaves)
        self._renews_by_gradients = params.use_quantized_grad and params.quant_train_renew_leaf
        fits_leaves = self._renews_by_gradients or params.linear_tree
        self._quantiser = Quantiser(params, train, self.gradients, fits_leaves) if params.use_quantized_grad else None
        is_constant_hessian = is_constant_hessian and not (sampler and sampler.reweights)
        total_rows = train.collective.total_rows(train.n_rows)
        self.task = task = GrowthTask(
            rows=train.rows,
            params=tree_params(params, bins, n_outputs, total_rows, is_constant_hessian, has_bag=sampler is not None),
            features=constrained_features(params, bins, schema),
            constraints=read_constraints(params, bins, schema, n_outputs),
            cegb=train.ledger,
            gradients=self._quantiser.rounded if self._quantiser else self.gradients,
            in_bag=self._in_bag,
            collective=train.collective,
            total_rows=total_rows,
            pool_bytes=max(int(params.histogram_pool_size * 2**20), 1) if params.histogram_pool_size > 0 else None,
            by_columns=params.force_col_wise or (False if params.force_row_wise else None),
        )
        if task.constraints.is_sequential or task.constraints.costs.size or train.collective.n_workers > 1:
            _ = self.grower  # It may refuse the settings, opens CEGB's ledger, or meets the other workers.
        self.renews_leaves = self._renews_by_percentile or self._renews_by_gradients
        self.is_replayable = bool(  # Whether `fill_by` can stand in for `fill`.
            objective and objective.is_replayable and not self._quantiser and (not sampler or sampler.is_replayable)
        )
        self._replay_gradients: Callable[[], None] | None = None
        self._replay_renewals: dict[int, Callable[[], None]] = {}
        self._started_round: int | None = None
        self._next_round = 0  # That the objective expects.
        if fits_leaves:
            self._fitter = LeafFitter(backend, train.collective, self.gradients, train.n_rows, train.raw)
        if fits_leaves or self._renews_by_percentile:
            self._leaf_of_row = backend.empty(train.n_rows, np.int32)
            self._leaf_values = backend.empty(task.most("max_leaves"), np.float64)
        self.can_run_ahead = bool(
            backend.runs_ahead and objective and not objective.state().size and train.collective.n_workers == 1
        )

    @cached_property
    def grower(self) -> Grower:
        """A model whose trees grow in a batch never needs one."""
        return create_grower(self._train.backend, self.task)

    @cached_property
    def reader(self) -> TreeReader:
        return TreeReader(self.task.rows.bins, self.task.params, needs_numbering=self.grower.takes_all)

    def start(self, round_number: int, derivatives: tuple[Any, Any] | None = None) -> None:
        """Begin a round from the present scores, or from a user's gradients and hessians, unless it has begun."""
        if derivatives is not None or self._started_round != round_number:
            self.fill(round_number, derivatives)
            self.grower.start(round_number)
            self._started_round = round_number

    def fill(self, round_number: int, derivatives: tuple[Any, Any] | None = None) -> None:
        """Queue the task's gradients and its bag."""
        if derivatives is not None:
            self._copy_derivatives(derivatives)
        else:
            self._compute_gradients(round_number)
        if self._sampler:
            self._sampler.draw(round_number, self._learning_rate)
        if self._quantiser:
            self._quantiser.round(round_number)

    def lend(self, round_number: int) -> None:
        """From this round on a batch fills the task and grows the trees, until `start` is called again."""
        self._started_round, self._next_round = None, -1
        if self._objective:
            self._objective.set_round(round_number)

    def fill_by(self, round_numbers: Buffer, at: int) -> None:
        """As `fill`, but for a graph: the device holds the round's number."""
        assert self._objective is not None
        _queue_gradients(self._objective, self._scores, self.gradients)
        if self._sampler:
            self._sampler.draw_by(round_numbers, at)

    def abandon(self) -> None:
        """Forget a round that was begun from scores that have changed since."""
        self._started_round = None

    def set_learning_rate(self, rate: float) -> None:
        """It decides when GOSS begins, and nothing else before a tree is shrunk."""
        sampler, started, before, self._learning_rate = self._sampler, self._started_round, self._learning_rate, rate
        if sampler and started is not None and sampler.is_waiting(started, rate) != sampler.is_waiting(started, before):
            self.abandon()

    def finish(self) -> list[int]:
        """Complete the round's trees in `grower.trees`, unshrunk, and return each one's number of splits."""
        round_number, self._started_round = self._started_round, None
        states = self.grower.finish()
        if any(states["n_not_finite"].tolist()):
            self.refuse_gradients(round_number or 0)
        if self.renews_leaves:
            self.grower.trees.pack_splits()
            self.renew_leaves(self.grower, 0, self.grower.node_of_row)
        n_splits: list[int] = states["n_commits"].tolist()
        return n_splits

    def read_linear_trees(self, n_splits: list[int], is_first: bool) -> list[Tree]:
        """Return the finished trees with linear leaves, unshrunk. As in LightGBM, a model's first have no slopes."""
        self.grower.trees.pack_splits()
        nodes, bitsets = self.grower.trees.download()
        trees = self.reader.read(nodes, bitsets, n_splits, [1.0] * len(n_splits))
        self._train.backend.write(self.grower.trees.tables.nodes, nodes)  # Reading may have numbered the leaves anew.
        for output, tree in enumerate(trees):
            linear = flat_leaves(tree)
            if tree.n_leaves > 1 and not is_first:
                leaf_of_row = self._find_leaves(self.grower, output, self.grower.node_of_row)
                linear = self._fitter.fit_linear(self._params.linear_lambda, output, leaf_of_row, linear)
            trees[output] = replace(tree, linear=without_zeros(linear))
        return trees

    def _compute_gradients(self, round_number: int) -> None:
        objective, train = self._objective, self._train
        if objective is None:
            raise InputError("There is no objective. Set the objective parameter, or pass a function as fobj.")
        if round_number != self._next_round:
            objective.set_round(round_number)
        self._next_round = round_number + 1
        if self._replay_gradients is None:
            queue = partial(_queue_gradients, objective, self._scores, self.gradients)
            self._replay_gradients = train.backend.capture_graph(queue) if objective.is_replayable else queue
        self._replay_gradients()

    def _copy_derivatives(self, derivatives: tuple[Any, Any]) -> None:
        backend, n_rows = self._train.backend, self._train.n_rows
        for kind, values in enumerate(derivatives):
            matrix = backend.place_matrix(values)
            backend.map(copy_derivative, self._n_outputs * n_rows, matrix, n_rows, self.gradients, kind)

    def _find_leaves(self, grower: Grower, tree: int, node_of_row: Buffer) -> Buffer:
        grower.trees.find_leaves(self._leaf_of_row, tree, self._train.rows, node_of_row, self._in_bag)
        return self._leaf_of_row

    def renew_leaves(self, grower: Grower, first_tree: int, node_of_row: Buffer = None) -> None:
        """Refit the leaves of this model's packed trees."""
        values = self._leaf_values
        for output in range(self._n_outputs):
            leaf_of_row = self._find_leaves(grower, first_tree + output, node_of_row)
            grower.trees.get_leaf_values(first_tree + output, values)
            if self._objective and self._renews_by_percentile:
                self._renew_by_percentile(self._objective, output)
            else:
                self._fitter.fit_constants(self._params, output, leaf_of_row, values)
            grower.set_leaf_values(first_tree + output, values)

    def _renew_by_percentile(self, objective: BoundObjective, output: int) -> None:
        if replay := self._replay_renewals.get(output):
            replay()
            return
        values, train = self._leaf_values, self._train
        queue = partial(objective.renew_leaves, self._scores, output, self._leaf_of_row, values.size, values)
        queue()  # The first call allocates, so it cannot be recorded.
        self._replay_renewals[output] = train.backend.capture_graph(queue) if train.collective.n_workers == 1 else queue

    def refuse_gradients(self, round_number: int) -> None:
        gradients = self._train.backend.download(self.gradients)
        collective, places = self._train.collective, np.flatnonzero(~np.isfinite(gradients))[:1]
        outputs, rows = np.divmod(places // 2, self._train.n_rows)
        found = list(zip(outputs, collective.row_ids(rows), places % 2, gradients[places], strict=True))
        _, row, kind, value = min(fault for faults in collective.gather(found) for fault in faults)
        raise InputError(
            f"The {('gradient', 'hessian')[kind]} of row {row} is {value} in round {round_number + 1}. Look for "
            "extreme labels, weights or init_score values, lower learning_rate, set max_delta_step, or correct the "
            "custom objective."
        )


def _queue_gradients(objective: BoundObjective, scores: Buffer, gradients: Buffer) -> None:
    objective.compute_gradients(scores, gradients)
    n_rows = objective.targets.n_rows
    for output in range(objective.objective.n_outputs):
        if not objective.needs_tree(output):  # Without gradients it finds no split.
            objective.backend.map(clear_gradient, n_rows, gradients, output * n_rows)
