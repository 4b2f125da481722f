"""Gradient boosting: one round after another, with every set's scores kept up to date on the back end."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.base.memory import require_room
from emberboost.binning.binned_set import BinnedSet
from emberboost.boosting.dart import Drop, choose_drop
from emberboost.boosting.learner import TreeLearner
from emberboost.boosting.overflow import require_finite
from emberboost.boosting.score_kernels import divide_score, scale_dropped
from emberboost.boosting.scored_set import ScoredSet, add_round
from emberboost.boosting.snapshots import check_arrays, check_trees
from emberboost.data.schema import Schema
from emberboost.data.targets import Targets
from emberboost.metrics import Result, create_metrics
from emberboost.model.forest import Forest
from emberboost.model.tree import Tree
from emberboost.objectives import create_objective
from emberboost.params import Params
from emberboost.runtime import Backend, Buffer, Collective, select_backend
from emberboost.tree.state import Node

_NO_CUSTOM_FOREST = "boosting=rf does not support a custom objective function. Use a built-in objective or a formula."


class GBDT:
    def __init__(
        self,
        params: Params,
        binned: BinnedSet,
        targets: Targets,
        schema: Schema,
        init_forest: Forest | None = None,
        init_scores: np.ndarray | None = None,
        collective: Collective | None = None,
    ) -> None:
        """`init_forest` is the trainer's to grow, and `init_scores` are its raw predictions, f64[output, row]."""
        self.params = params
        self.backend = _backend_for(params, binned)
        self._collective = collective or Collective()
        self._schema = schema
        self._bins = binned.bins
        self._n_labels = len(np.atleast_2d(targets.label))
        self._objective = create_objective(params, self._n_labels)
        self._metrics = create_metrics(params, self._objective)
        n_outputs = self._objective.n_outputs if self._objective else max(params.num_class, self._n_labels)
        if self.backend.device_type == "cpu":
            _require_room_to_train(params, binned, n_outputs)
        self.forest = init_forest or Forest(schema=schema, feature_infos=[], n_outputs=n_outputs, num_class=n_outputs)
        if self.forest.n_outputs != n_outputs:
            raise InputError(
                f"init_model has {self.forest.n_outputs} output(s), but these parameters give {n_outputs}. "
                "Continue with the same objective and num_class."
            )
        self.forest.schema, self.forest.feature_infos = schema, list(binned.feature_infos)
        self.forest.objective = self._objective.text if self._objective else ""
        _match_averaging(self.forest, params)
        self._n_inherited = len(self.forest.trees)  # These may not split on our bins.
        self._n_barren = 0  # Rounds that added no tree. They count for the draws, so that the next gets new ones.
        self._weights: list[float] = []  # Of the rounds grown here, for DART.
        self._drop: Drop | None = None  # Of the coming round, once `_basis` is without those trees.
        self._replay_commit: Callable[[], None] | None = None
        self._sets = [self._caught_up(binned, targets, init_scores, self._collective)]
        self._bind_training_set()

    # Rounds

    def update(self, gradients: tuple[Any, Any] | None = None) -> bool:
        """Add one round, from a user's gradients and hessians if given. Return True if no tree could split."""
        forest, learner = self.forest, self._learner
        if forest.average_output:
            return self._add_averaged_round(gradients)
        is_first = not forest.trees
        biases = self._start_scores(learner is None) if is_first and gradients is None else [0.0] * forest.n_outputs
        if is_first:
            self._add_constants(biases)
        try:
            drop = self._drop_rounds()
            n_splits = self._grow(gradients)
        except BaseException:
            self._add_constants([-bias for bias in biases])
            raise
        if is_first and not self.params.boost_from_average and learner and gradients is None and 0 in n_splits:
            # As in LightGBM, an output that cannot split at all still predicts its best constant.
            biases = [0.0 if n else score for n, score in zip(n_splits, self._start_scores(True), strict=True)]
            self._add_constants(biases)
        self._drop, rate = None, drop.shrinkage if drop else self.params.learning_rate
        if learner and any(n_splits):
            if drop and drop.rounds:
                self._rescale_dropped(drop)
            self._append(self._commit(learner, n_splits, rate, biases), rate)
            return False
        if is_first:
            self._append(self._constant_trees(biases), rate)
        else:
            self._n_barren += 1
        log.warning("Stopped training because there are no more leaves that meet the split requirements")
        return True

    def _add_averaged_round(self, gradients: tuple[Any, Any] | None) -> bool:
        """Each tree of a random forest is a whole model, bias included. The sets' scores are their sums."""
        if gradients is not None:
            raise InputError(_NO_CUSTOM_FOREST)
        n_splits = self._grow(None)
        if self._learner:
            self._append(self._commit(self._learner, n_splits, 1.0, self._forest_biases), 1.0)
        else:
            self._add_constants(self._forest_biases)
            self._append(self._constant_trees(self._forest_biases), 1.0)
        return False

    @property
    def _round_number(self) -> int:
        return self.forest.n_rounds + self._n_barren

    def _grow(self, gradients: tuple[Any, Any] | None) -> list[int]:
        if self._learner is None:
            return [0] * self.forest.n_outputs
        self._learner.start(self._round_number, gradients)
        return self._learner.finish()

    def _append(self, trees: list[Tree], weight: float) -> None:
        require_finite(trees, f"Round {self._round_number + 1}")
        self.forest.trees += trees
        self._weights.append(weight)

    def _constant_trees(self, values: list[float]) -> list[Tree]:
        n_rows = self._collective.total_rows(self._sets[0].n_rows)
        return [Tree.constant(value, n_rows) for value in values]

    def _commit(self, learner: TreeLearner, n_splits: list[int], rate: float, biases: list[float]) -> list[Tree]:
        """Shrink the grown trees, add them to all scores and fetch them. Only a random forest's lack the biases."""
        if self.params.linear_tree:
            return self._commit_linear(learner, n_splits, rate, biases)
        trees, is_averaged = learner.grower.trees, self.forest.average_output
        if self._replay_commit is None:
            train, *others = self._sets

            def queue() -> None:
                trees.shrink(rate, self.params.xgboost_trees)
                trees.pack_splits()
                trees.add_to(train.scores, train.rows, node_of_row=learner.grower.node_of_row)
                for other in others:
                    trees.add_to(other.scores, other.rows)

            self._replay_commit = None if self.params.boosting == "dart" else self.backend.capture_graph(queue)
        if is_averaged:
            trees.add_biases(biases)
        (self._replay_commit or queue)()
        if any(biases) and not is_averaged:
            trees.add_biases(biases)
        fetch = trees.download_later()
        if learner.can_run_ahead and self._replay_commit and len(self._weights) + 1 < self.params.num_iterations:
            # The device works on while the host reads these trees and runs callbacks.
            learner.start(self._round_number + 1)
        nodes, bitsets = fetch()
        return [
            learner.reader.read(nodes[k], bitsets[k], n, 1.0 if biases[k] or not n else rate)
            for k, n in enumerate(n_splits)
        ]

    def _commit_linear(self, learner: TreeLearner, n_splits: list[int], rate: float, biases: list[float]) -> list[Tree]:
        is_averaged = self.forest.average_output
        grown = learner.read_linear_trees(n_splits, is_first=not self.forest.trees and not is_averaged)
        shrunk = [tree.scaled(rate) if tree.n_leaves > 1 else tree for tree in grown]
        whole = [tree.shifted(bias) if bias else tree for tree, bias in zip(shrunk, biases, strict=True)]
        self._add_trees(whole if is_averaged else shrunk, self._sets)
        return whole

    def _start_scores(self, is_forced: bool) -> list[float]:
        has_own = self._sets[0].targets.host.init_score is not None
        if self._bound is None or has_own or not (is_forced or self.params.boost_from_average):
            return [0.0] * self.forest.n_outputs
        scores = self._bound.start_scores()
        require_finite([Tree.constant(score) for score in scores], "The start score")
        for score in scores:
            log.info(f"Start training from score {score:f}")
        return scores

    def _add_constants(self, constants: list[float]) -> None:
        for scored in self._sets:
            scored.add_constants(constants, scored.scores)
        self._drop = None

    # Dropout

    def _drop_rounds(self) -> Drop | None:
        """Under DART, choose the coming round's dropped trees and leave the scores without them in `_basis`."""
        if self._drop is None and self.params.boosting == "dart":
            drop, train = choose_drop(self.params, self._weights, self._round_number), self._sets[0]
            self.backend.map(divide_score, train.scores.size, train.scores, 1.0, self._basis)
            for number in drop.rounds:
                add_round([tree.scaled(-1.0) for tree in self.forest.trees[self._span(number)]], [(train, self._basis)])
            self._drop = drop
        return self._drop

    def _rescale_dropped(self, drop: Drop) -> None:
        train, *others = self._sets
        self.backend.map(scale_dropped, train.scores.size, self._basis, drop.factor, train.scores)
        for number in drop.rounds:
            trees = self.forest.trees[self._span(number)]
            self._add_trees([tree.scaled(drop.factor - 1) for tree in trees], others)
            self.forest.trees[self._span(number)] = [tree.scaled(drop.factor) for tree in trees]
            self._weights[number] *= drop.factor

    def _span(self, own_round: int) -> slice:
        first = self._n_inherited + own_round * self.forest.n_outputs
        return slice(first, first + self.forest.n_outputs)

    # Changes to the trees

    def rollback(self) -> None:
        """Take back the last round that this trainer added. As in LightGBM, what DART rescaled stays so."""
        trees, n_outputs = self.forest.trees, self.forest.n_outputs
        if len(trees) > self._n_inherited:
            self._add_trees([tree.scaled(-1.0) for tree in trees[-n_outputs:]], self._sets)
            del trees[-n_outputs:], self._weights[-1]

    def set_leaf_output(self, tree: int, leaf: int, value: float) -> None:
        """Change a leaf, and the scores of the rows in it."""
        trees, n_outputs = self.forest.trees, self.forest.n_outputs
        if tree < self._n_inherited:
            raise InputError(f"Tree {tree} came from init_model. Change its leaves before training goes on from it.")
        change = trees[tree].scaled(0.0).with_leaf_value(leaf, value - trees[tree].leaves["value"][leaf])
        self._add_trees([change if k == tree % n_outputs else Tree.constant(0.0) for k in range(n_outputs)], self._sets)
        trees[tree] = trees[tree].with_leaf_value(leaf, value)

    def _add_trees(self, trees: list[Tree], sets: list[ScoredSet]) -> None:
        """Add whole rounds of trees that were grown on our bins."""
        for first in range(0, len(trees), self.forest.n_outputs):
            add_round(trees[first : first + self.forest.n_outputs], [(scored, scored.scores) for scored in sets])
        if trees and self._sets[0] in sets:
            self._forget_coming_round()

    def _forget_coming_round(self) -> None:
        self._drop = None
        if self._learner:
            self._learner.abandon()

    # Checkpoints

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return all that the coming rounds depend on, besides the trees."""
        arrays = {f"scores_{index}": self.backend.download(scored.scores) for index, scored in enumerate(self._sets)}
        arrays["round_weights"] = np.array(self._weights, np.float64)
        return arrays | self.shared_state() | self._sets[0].ledger.state(self.backend)

    def shared_state(self) -> dict[str, np.ndarray]:
        """Return the part of a snapshot that is small, and the same on every shard."""
        objective = self._bound.state() if self._bound else np.empty(0)
        return {"barren_rounds": np.array([self._n_barren], np.int64), "objective": objective}

    @property
    def can_skip_rounds(self) -> bool:
        """Whether the trees tell the scores to the bit. DART rescales them, and rows remember what they paid for."""
        params = self.params
        has_costs = params.cegb_penalty_feature_lazy or params.cegb_penalty_feature_coupled
        return params.boosting != "dart" and not has_costs

    def skip_to(self, trees: list[Tree], arrays: dict[str, np.ndarray]) -> None:
        """Go to a later `shared_state` of the same fit, which had these trees, without growing those that are new."""
        new, n_outputs = trees[len(self.forest.trees) :], self.forest.n_outputs
        check_trees(new, self._bins, n_outputs, self.params.linear_tree)
        check_arrays(arrays, self.shared_state())
        self._add_trees(new, self._sets)
        self.forest.trees += new
        self._weights += [self.params.learning_rate] * (len(new) // n_outputs)
        self._restore_shared(arrays)

    def restore(self, trees: list[Tree], arrays: dict[str, np.ndarray]) -> None:
        """Go to the snapshot of a trainer that had the same arguments and validation sets, and these trees."""
        own, n_outputs = trees[self._n_inherited :], self.forest.n_outputs
        check_trees(own, self._bins, n_outputs, self.params.linear_tree)
        check_arrays(arrays, self.snapshot() | {"round_weights": np.empty(len(own) // n_outputs)})
        self._sets[0].ledger.restore(self.backend, arrays)
        self.forest.trees[self._n_inherited :] = own
        for index, scored in enumerate(self._sets):
            self.backend.write(scored.scores, arrays[f"scores_{index}"])
        self._weights = arrays["round_weights"].tolist()
        self._restore_shared(arrays)

    def _restore_shared(self, arrays: dict[str, np.ndarray]) -> None:
        self._n_barren = int(arrays["barren_rounds"][0])
        if self._bound:
            self._bound.restore(arrays["objective"])
        self._forget_coming_round()

    # Data and parameters

    def add_validation(
        self,
        binned: BinnedSet,
        targets: Targets,
        init_scores: np.ndarray | None = None,
        collective: Collective | None = None,
    ) -> None:
        scored = self._caught_up(binned, targets, init_scores, collective or self._collective)
        scored.bind_metrics(self._metrics)
        self._sets.append(scored)
        self._replay_commit = None

    def replace_validation(
        self, index: int, binned: BinnedSet, targets: Targets, init_scores: np.ndarray | None = None
    ) -> None:
        self.add_validation(binned, targets, init_scores, self._sets[index].collective)
        self._sets[index] = self._sets.pop()

    def replace_training_set(self, binned: BinnedSet, targets: Targets, init_scores: np.ndarray | None = None) -> None:
        previous, self._sets[0] = self._sets[0], self._caught_up(binned, targets, init_scores, self._collective)
        self._sets[0].ledger = previous.ledger
        try:
            self._bind_training_set()
        except InputError:
            self._sets[0] = previous
            self._bind_training_set()
            raise

    def _caught_up(
        self, binned: BinnedSet, targets: Targets, init_scores: np.ndarray | None, collective: Collective
    ) -> ScoredSet:
        if self.params.linear_tree and binned.values is None:
            raise InputError("linear_tree needs raw feature values. Construct every Dataset with linear_tree=True.")
        if self.forest.average_output:
            if targets.init_score is not None:
                raise InputError("boosting=rf averages whole models, so it takes no init_score. Remove it.")
            if init_scores is not None:
                init_scores = init_scores * (self._n_inherited // self.forest.n_outputs)
        scored = ScoredSet(self.backend, binned, targets, self.forest.n_outputs, init_scores, collective)
        self._add_trees(self.forest.trees[self._n_inherited :], [scored])
        return scored

    def reset_params(self, params: Params) -> None:
        previous, self._replay_commit = self.params, None
        if replace(previous, learning_rate=params.learning_rate) == params:
            self.params, self._drop = params, None
            if self._learner:
                self._learner.set_learning_rate(params.learning_rate)
            return
        for name in ("boosting", "linear_tree", "device_type", "gpu_device_id"):
            if getattr(params, name) != getattr(previous, name):
                raise InputError(f"{name} cannot change during training. Continue with init_model instead.")
        learned = self._bound.state() if self._bound else np.empty(0)
        try:
            self._adopt(params)
        except InputError:
            self._adopt(previous)
            raise
        finally:
            if self._bound and self._bound.state().size == learned.size:
                self._bound.restore(learned)

    def _adopt(self, params: Params) -> None:
        objective = create_objective(params, self._n_labels)
        if objective and objective.n_outputs != self.forest.n_outputs:
            raise InputError("The number of classes or outputs cannot change during training.")
        self.params, self._objective, self._metrics = params, objective, create_metrics(params, objective)
        self.forest.objective = objective.text if objective else ""
        if self.backend.device_type == "cpu":
            self.backend = self._sets[0].backend = select_backend(replace(params, device_type="cpu"))
        for scored in self._sets:
            scored.forget_metrics()
        self._bind_training_set()

    def _bind_training_set(self) -> None:
        params, train, objective = self.params, self._sets[0], self._objective
        if params.linear_tree and any(params.monotone_constraints):
            raise InputError("The slopes of linear leaves would break monotone_constraints. Leave out one of the two.")
        self._replay_commit = None
        self._learner: TreeLearner | None = (
            None  # Frees the old one's memory first. There is none without a usable column.
        )
        self._drop = None
        self._bound = objective.bind(self.backend, train.targets, self._collective) if objective else None
        # The scores that gradients are taken at.
        self._basis = train.scores if params.boosting == "gbdt" else self.backend.zeros(train.scores.size, np.float64)
        if self.forest.average_output:
            if objective is None:
                raise InputError(_NO_CUSTOM_FOREST)
            self._forest_biases = self._start_scores(is_forced=not len(self._bins.features))
            train.add_constants(self._forest_biases, self._basis)
        if len(self._bins.features):
            is_constant = bool(objective and objective.is_constant_hessian(train.targets))
            self._learner = TreeLearner(params, train, self._schema, self._basis, self._bound, is_constant)

    # Results

    def evaluate(self, index: int) -> list[Result]:
        """Measure set `index`; 0 is the training set."""
        return self._sets[index].evaluate(self._metrics, self._raw_scores(index))

    def scores(self, index: int, raw: bool, to_fit: bool = False) -> np.ndarray:
        """Return a set's scores, f64[output, row]; with `to_fit`, the raw ones that the next gradients belong to."""
        return self.backend.download(self._scores(index, raw, to_fit)).reshape(self.forest.n_outputs, -1)

    def device_scores(self, index: int, raw: bool, to_fit: bool = False) -> Any:
        """As `scores`, but a CuPy array of the caller's own where the back end runs on CuPy."""
        if self.backend.device_type not in ("cuda", "rocm"):
            return self.scores(index, raw, to_fit)
        import cupy

        scores = self._scores(index, raw, to_fit)
        with scores.memory.device:
            result = cupy.empty((self.forest.n_outputs, self._sets[index].n_rows), np.float64)
        lent = self.backend.place_matrix(result).values
        self.backend.map(divide_score, scores.size, scores, 1.0, lent)
        self.backend.download(lent, 0, 1)  # The caller reads it on another stream.
        return result

    def _raw_scores(self, index: int) -> Buffer:
        scored, forest = self._sets[index], self.forest
        return scored.divided_scores(max(forest.n_rounds, 1)) if forest.average_output else scored.scores

    def _scores(self, index: int, raw: bool, to_fit: bool) -> Buffer:
        if to_fit:
            self._drop_rounds()
            return self._basis
        scores = self._raw_scores(index)
        if raw or self._objective is None:
            return scores
        linked = self.backend.empty(scores.size, np.float64)
        self._objective.link.apply(self.backend, scores, self._sets[index].n_rows, self.forest.n_outputs, into=linked)
        return linked


def _require_room_to_train(params: Params, binned: BinnedSet, n_outputs: int) -> None:
    """Every fit holds the bins twice, and for each row and output a score, a gradient pair and a node."""
    n_nodes = 2 * min(params.num_leaves, binned.n_rows)
    require_room(
        2 * binned.n_bytes + 20 * binned.n_rows * n_outputs + n_outputs * n_nodes * Node.dtype.itemsize,
        f"Training {n_outputs:,} outputs on {binned.n_rows:,} rows of {binned.n_features:,} columns",
        "Use fewer rows or columns, or lower num_class or num_leaves.",
    )


def _match_averaging(forest: Forest, params: Params) -> None:
    """Make an inherited forest sum or average its rounds as this fit does, with the same predictions."""
    is_averaged = params.boosting == "rf"
    if is_averaged and not forest.average_output and forest.n_rounds > 1:
        raise InputError("boosting=rf can only continue a random forest, but init_model adds up its trees.")
    if forest.average_output and not is_averaged:
        forest.trees = [tree.scaled(1 / forest.n_rounds) for tree in forest.trees]
    forest.average_output = is_averaged


def _backend_for(params: Params, binned: BinnedSet) -> Backend:
    if params.device_type == "auto" and params.gpu_device_id < 0 and binned.backend.device_type != "cpu":
        return binned.backend.within(params.device_memory_limit)
    work = binned.n_cells * params.num_iterations * params.num_class
    return select_backend(params, work, home=binned.backend)
