"""One round after another: a forest, and every set's scores kept in step with it on the back end.

Each change lies between `_begin` and `_commit`. If it never gets there, through Ctrl-C or an error, the forest is as
it was before, and the next use rebuilds everything else to match.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.binning.binned_set import BinnedSet
from emberboost.boosting.cpu import require_room_to_train, with_threads
from emberboost.boosting.dart import Dart
from emberboost.boosting.gpu import to_cupy, uses_cupy
from emberboost.boosting.learner import TreeLearner
from emberboost.boosting.levels import missing_constants
from emberboost.boosting.modes import Boosting, Grown, ParallelTrees, RandomForest, Revision, shifted
from emberboost.boosting.overflow import require_finite
from emberboost.boosting.scored_set import Change, ScoredSet
from emberboost.boosting.snapshots import check_arrays, check_trees
from emberboost.boosting.stumps import fit_stumps
from emberboost.data.schema import Schema
from emberboost.data.targets import Targets
from emberboost.metrics import Result, create_metrics
from emberboost.model.forest import Forest
from emberboost.model.tree import Tree
from emberboost.objectives import BoundObjective, create_objective
from emberboost.params import Params
from emberboost.runtime import Backend, Buffer, Collective, select_backend
from emberboost.runtime.select import with_cpu_fallback

MODES: dict[str, type[Boosting]] = {"gbdt": Boosting, "dart": Dart, "rf": RandomForest}
Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def _falls_back(method: Callable[Concatenate[GBDT, Arguments], Returned]) -> Callable[..., Returned]:
    """Under `auto`, go on on the CPU if the GPU cannot build a kernel. Workers would fall out of step."""

    @wraps(method)
    def call(self: GBDT, /, *arguments: Arguments.args, **named: Arguments.kwargs) -> Returned:
        def job(params: Params) -> Returned:
            if params is not self.params:
                self.backend, self._is_torn = select_backend(params), bool(self.sets)
            return method(self, *arguments, **named)

        return with_cpu_fallback(self.params, job) if self._collective.n_workers == 1 else job(self.params)

    return call


def work_of(params: Params, binned: BinnedSet) -> int:
    """What `auto` weighs a GPU's start against."""
    return binned.n_cells * params.num_iterations * params.num_class


class GBDT:
    mode: Boosting
    objective: BoundObjective | None  # None if the caller brings the gradients.
    learner: TreeLearner | None  # None without a usable column.
    _replay_addition: Callable[[], None] | None

    def __init__(
        self,
        params: Params,
        binned: BinnedSet,
        targets: Targets,
        schema: Schema,
        init_forest: Forest | None = None,
        init_scores: np.ndarray | None = None,
        collective: Collective | None = None,
        backend: Backend | None = None,
    ) -> None:
        """`init_forest` is the trainer's to grow, and `init_scores` are its raw predictions, f64[output, row]."""
        self.params = params
        self.backend = backend or select_backend(params, work_of(params, binned), home=binned.backend)
        self._collective = collective or Collective()
        self._schema = schema
        self._n_labels = len(np.atleast_2d(targets.label))
        self._objective = create_objective(params, self._n_labels)
        self.metrics = create_metrics(params, self._objective)
        n_outputs = self._objective.n_outputs if self._objective else max(params.num_class, self._n_labels)
        require_room_to_train(self.backend, params, binned, n_outputs)
        self.forest = init_forest or Forest(schema=schema, feature_infos=[], n_outputs=n_outputs, num_class=n_outputs)
        if self.forest.n_outputs != n_outputs:
            raise InputError(
                f"init_model has {self.forest.n_outputs} output(s), but these parameters give {n_outputs}. "
                "Continue with the same objective and num_class."
            )
        self.forest.schema, self.forest.feature_infos = schema, list(binned.feature_infos)
        MODES[params.boosting].inherit(self.forest)
        self.grown = Grown(self.forest, len(self.forest.trees), level=[0.0] * n_outputs)
        self.keeps_level = True  # If not, initial scores get no constant, and DART rescales the start scores.
        self._base_scores: list[float] = []
        self.sets: list[ScoredSet] = []  # The training set is the first.
        self.measured: dict[int, list[Result]] | None = None  # By set, beforehand. Any change makes it None.
        self._version = 0  # Counts the commits.
        self._is_torn = False
        self._learned: dict[str, np.ndarray] = {}  # Besides the trees, when the last change began.
        self.replace_training_set(binned, targets, init_scores)

    # Rounds

    def update(self, gradients: tuple[Any, Any] | None = None) -> bool:
        """Add one round, from a user's gradients and hessians if given. Return True if no tree could split.

        Each of its parallel trees is a round of the forest.
        """
        are_empty = [self._add_round(gradients) for _ in range(self.params.num_parallel_tree)]
        return all(are_empty)

    @_falls_back
    def _add_round(self, gradients: tuple[Any, Any] | None) -> bool:
        level, n_splits = self.open_round(gradients), [0] * self.forest.n_outputs
        if self.learner:
            self.learner.start(self.grown.round_number, gradients)
            if gradients is None and (is_kept := self._add_round_on_trust(self.learner, level)) is not None:
                return not is_kept
            n_splits = self.learner.finish()
        return not self.close_round(level, n_splits, self._add_grown_trees, gradients)

    def _add_round_on_trust(self, learner: TreeLearner, level: list[float]) -> bool | None:
        """Queue the started trees' addition and the next round without waiting, so that the device never idles.

        If the trees turn out incomplete, they have added nothing: start them again, and return None.
        """
        is_routine = self._replay_addition and self.grown.weights and not self.mode.biases
        is_routine = is_routine and self.mode.basis is self.sets[0].scores
        if not (is_routine and learner.can_run_ahead and learner.grower.is_trusted and not learner.renews_leaves):
            return None
        fetch_states = learner.grower.finish_later()
        read = self._queue_addition(learner, self.mode.prepare(self.params, self.grown))
        if (states := fetch_states()) is not None:
            return self.close_round(level, states["n_commits"].tolist(), read)
        learner.abandon()
        learner.start(self.grown.round_number)
        return None

    def open_round(self, gradients: tuple[Any, Any] | None = None) -> list[float]:
        """Make the scores ready for a round's gradients, and return the constants that were added to them."""
        self._begin()
        level = [0.0] * self.forest.n_outputs
        if self._starts_level(gradients):  # XGBoost's stumps learn the level, so no constant is forced on them.
            level = self.start_scores(is_forced=not (self.learner or self.params.xgboost_trees))
            self._add_constants(level)
        self.mode.prepare(self.params, self.grown)
        return level

    def close_round(
        self,
        level: list[float],
        n_splits: list[int],
        add_trees: Callable[[list[int], float], list[Tree]],
        gradients: tuple[Any, Any] | None = None,
    ) -> bool:
        """`add_trees(n_splits, shrinkage)` returns the grown trees once all scores have them. Say if they are kept."""
        mode, learner, keeps_stumps = self.mode, self.learner, self.params.xgboost_trees
        rate = mode.prepare(self.params, self.grown)
        if (
            0 in n_splits
            and learner
            and self._starts_level(gradients)
            and not (self.params.boost_from_average or keeps_stumps)
        ):
            # As in LightGBM, an output that cannot split at all still predicts its best constant.
            level = [0.0 if n else score for n, score in zip(n_splits, self.start_scores(True), strict=True)]
            self._add_constants(level)
        revision, trees = Revision(len(self.grown.weights), [], []), []
        is_kept = any(n_splits) or mode.is_averaged or keeps_stumps
        if learner and is_kept:
            revision = mode.make_room(self.grown, self.sets[1:])
            trees = add_trees(n_splits, rate)
        elif keeps_stumps and not mode.is_averaged and (source := gradients or self.objective):
            trees = fit_stumps(self.params, rate, self.sets[0], mode.basis, source)
            revision = mode.make_room(self.grown, self.sets[1:])
            self._change(partial(ScoredSet.add_trees, trees=trees), is_noted=False)
        elif mode.is_averaged or any(level) or not self.forest.trees:
            n_rows = self._collective.total_rows(self.sets[0].n_rows)
            trees = shifted([Tree.constant(0.0, n_rows)] * self.forest.n_outputs, mode.biases)
            self._change(partial(ScoredSet.add_trees, trees=trees), is_noted=False)
        self._commit_round(revision, trees, rate, level)
        if not is_kept:
            log.warning("Stopped training because there are no more leaves that meet the split requirements")
        return is_kept

    def _starts_level(self, gradients: tuple[Any, Any] | None) -> bool:
        return not self.grown.weights and gradients is None and not self.mode.is_averaged

    def start_scores(self, is_forced: bool = False, params: Params | None = None) -> list[float]:
        """Return the constants that the first round starts from, on top of any initial scores."""
        scores, train = [0.0] * self.forest.n_outputs, self.sets[0]
        if self.objective is None or not (is_forced or (params or self.params).boost_from_average):
            return scores
        if self.forest.average_output or (train.targets.host.init_score is None and not self.grown.n_inherited):
            scores = self.objective.start_scores()
        elif not self.keeps_level or not any(scores := missing_constants(self.objective, train.scores)):
            return scores
        require_finite([Tree.constant(score) for score in scores], "The start score")
        for score in scores:
            log.info(f"Start training from score {score:f}")
        return scores

    @_falls_back
    def set_base_scores(self, constants: list[float]) -> None:
        """Start each set that has no initial scores from these, which no tree will hold. Call it before any round."""
        self._begin()
        self._change(partial(ScoredSet.add_base_scores, constants=constants))
        self._base_scores = constants
        self._commit(Revision(0, [], []), 0)

    def _add_constants(self, constants: list[float]) -> None:
        if any(constants):
            self._change(partial(ScoredSet.add_constants, constants=constants))
            self.mode.forget()

    def _add_grown_trees(self, n_splits: list[int], rate: float) -> list[Tree]:
        """Shrink the learner's trees, add them to all scores and fetch them."""
        learner = self.learner
        assert learner is not None
        mode = self.mode
        if self.params.linear_tree:
            grown = learner.read_linear_trees(n_splits, is_first=not self.forest.trees and not mode.is_averaged)
            linear = shifted([tree.scaled(rate) if tree.n_leaves > 1 else tree for tree in grown], mode.biases)
            self._change(partial(ScoredSet.add_trees, trees=linear), is_noted=False)
            return linear
        return self._queue_addition(learner, rate)(n_splits, rate)

    def _queue_addition(self, learner: TreeLearner, rate: float) -> Callable[[list[int], float], list[Tree]]:
        """Return what reads the trees, given their numbers of splits and the rate."""
        mode, trees = self.mode, learner.grower.trees
        learner.abandon()
        if self._replay_addition is None:
            (train, *others), rounds_to_f32 = self.sets, self.params.xgboost_trees  # `self` would make a cycle.

            def queue() -> None:
                trees.shrink(rate, rounds_to_f32, are_sure=not learner.grower.is_trusted)
                trees.pack_splits()
                trees.add_to(train.scores, train.rows, node_of_row=learner.grower.node_of_row)
                for other in others:
                    trees.add_to(other.scores, other.rows)

            self._replay_addition = None if mode.rescales else self.backend.capture_graph(queue)
        if mode.biases:
            trees.add_biases(list(mode.biases))
        (self._replay_addition or queue)()
        fetch = trees.download_later()
        is_last = len(self.grown.weights) + 1 >= self.params.num_iterations
        if learner.can_run_ahead and mode.basis is self.sets[0].scores and not is_last:
            for scored in self.sets:
                scored.measure_ahead(self._version + 1)
            # The device works on while the host reads these trees and runs callbacks.
            learner.start(self.grown.round_number + 1)
        return lambda n_splits, rate: learner.reader.read(*fetch(), n_splits, [rate] * len(n_splits))

    def _commit_round(self, revision: Revision, trees: list[Tree], rate: float, level: list[float]) -> None:
        """The scores have got the revision and the trees, which lack the `level`. Without trees the round is empty."""
        grown, whole = self.grown, shifted(trees, level)
        require_finite(whole, f"Round {grown.round_number + 1}")
        if revision.change:
            self._note(revision.change)
        self._note(partial(ScoredSet.add_trees, trees=trees))
        self.mode.forget()
        if not grown.weights and self.keeps_level:
            grown.level = level
        revision = Revision(revision.first, revision.trees + whole, revision.weights + [rate] * bool(trees))
        self._commit(revision, grown.n_empty_rounds + (not trees))

    # Changes that happen wholly or not at all

    def _begin(self) -> None:
        self._mend()
        self._learned = self._learned_state()
        self._is_torn, self.measured = True, None

    def _note(self, change: Change) -> None:
        for scored in self.sets:
            scored.note(self._version, change)

    def _change(self, change: Change, is_noted: bool = True) -> None:
        if is_noted:
            self._note(change)
        for scored in self.sets:
            change(scored)

    def _commit(self, revision: Revision, n_empty_rounds: int) -> None:
        grown, first = self.grown, self.grown.place(revision.first)
        # Python delivers Ctrl-C only at calls and in loops, so nothing can come between these lines.
        self.forest.trees[first:], grown.weights[revision.first :] = revision.trees, revision.weights
        grown.n_empty_rounds, self._version, self._is_torn = n_empty_rounds, self._version + 1, False

    def _mend(self) -> None:
        if self._is_torn:
            self.learner = self._replay_addition = self.measured = None
            for index, scored in enumerate(self.sets):
                self.sets[index] = scored.rebuilt(self.backend, self._version)
            self._adopt(self.params)
            self._restore_learned(self._learned)
            self._is_torn = False

    def _learned_state(self) -> dict[str, np.ndarray]:
        return self.sets[0].ledger.state(self.backend) | {"objective": self._objective_state()}

    def _objective_state(self) -> np.ndarray:
        return self.objective.state() if self.objective else np.empty(0)

    def _restore_learned(self, arrays: dict[str, np.ndarray]) -> None:
        self.sets[0].ledger.restore(self.backend, arrays)
        if self.objective:
            self.objective.restore(arrays["objective"])

    # Changes to the trees

    def rollback(self) -> None:
        """Take back what this trainer's last `update` added. As in LightGBM, what DART rescaled stays so."""
        first = max(len(self.grown.weights) - self.params.num_parallel_tree, 0)
        if trees := self.forest.trees[self.grown.place(first) :]:
            self._revise([tree.scaled(-1.0) for tree in trees], Revision(first, [], []))

    def set_leaf_output(self, tree: int, leaf: int, value: float) -> None:
        """Change a leaf of this trainer's own trees, and the scores of the rows in it."""
        own, place = self.forest.trees[self.grown.n_inherited :], tree - self.grown.n_inherited
        change = own[place].scaled(0.0).with_leaf_value(leaf, value - own[place].leaves["value"][leaf])
        own[place], n_outputs = own[place].with_leaf_value(leaf, value), self.forest.n_outputs
        added = [change if k == tree % n_outputs else Tree.constant(0.0) for k in range(n_outputs)]
        self._revise(added, Revision(0, own, list(self.grown.weights)))

    def _revise(self, added: list[Tree], revision: Revision) -> None:
        self._begin()
        self._change(partial(ScoredSet.add_trees, trees=added))
        self._forget_coming_round()
        self._commit(revision, self.grown.n_empty_rounds)

    def _forget_coming_round(self) -> None:
        self.mode.forget()
        if self.learner:
            self.learner.abandon()

    # Checkpoints

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return all that the coming rounds depend on, besides the trees."""
        self._mend()
        arrays = {f"scores_{index}": self.backend.download(scored.scores) for index, scored in enumerate(self.sets)}
        arrays["round_weights"] = np.array(self.grown.weights, np.float64)
        return arrays | self.shared_state() | self._learned_state()

    def shared_state(self) -> dict[str, np.ndarray]:
        """Return the part of a snapshot that is small, and the same on every worker."""
        n_empty, level = np.array([self.grown.n_empty_rounds], np.int64), np.array(self.grown.level, np.float64)
        return {"barren_rounds": n_empty, "level": level, "objective": self._objective_state()}

    @property
    def can_skip_rounds(self) -> bool:
        """Whether the trees tell the scores to the bit. DART rescales them, and rows remember what they paid for."""
        has_costs = self.params.cegb_penalty_feature_lazy or self.params.cegb_penalty_feature_coupled
        return not self.mode.rescales and not has_costs

    def skip_to(self, trees: list[Tree], arrays: dict[str, np.ndarray]) -> None:
        """Go to a later `shared_state` of the same fit, which had these trees, without growing those that are new."""
        new, n_outputs = trees[len(self.forest.trees) :], self.forest.n_outputs
        check_trees(new, self.sets[0].rows.bins, n_outputs, self.params.linear_tree)
        check_arrays(arrays, self.shared_state())
        self._begin()
        self._change(partial(ScoredSet.add_trees, trees=new))
        weights = [self.params.learning_rate] * (len(new) // n_outputs)
        self._arrive(Revision(len(self.grown.weights), new, weights), self._learned | arrays)

    def restore(self, trees: list[Tree], arrays: dict[str, np.ndarray]) -> None:
        """Go to the snapshot of a trainer that had the same arguments and validation sets, and these trees."""
        own, n_outputs = trees[self.grown.n_inherited :], self.forest.n_outputs
        check_trees(own, self.sets[0].rows.bins, n_outputs, self.params.linear_tree)
        check_arrays(arrays, self.snapshot() | {"round_weights": np.empty(len(own) // n_outputs)})
        self._begin()
        for index, scored in enumerate(self.sets):
            scored.note(self._version, partial(ScoredSet.set_scores, scores=arrays[f"scores_{index}"]))
            scored.set_scores(arrays[f"scores_{index}"])
        self._arrive(Revision(0, own, arrays["round_weights"].tolist()), arrays)

    def _arrive(self, revision: Revision, arrays: dict[str, np.ndarray]) -> None:
        self._restore_learned(arrays)
        self._forget_coming_round()
        self.grown.level = arrays["level"].tolist()
        self._commit(revision, int(arrays["barren_rounds"][0]))

    # Data and parameters

    @_falls_back
    def add_validation(
        self,
        binned: BinnedSet,
        targets: Targets,
        init_scores: np.ndarray | None = None,
        collective: Collective | None = None,
        index: int | None = None,
    ) -> None:
        """The set becomes the last, or takes the place of the one at `index`."""
        self._mend()
        scored = self._caught_up(binned, targets, init_scores, collective or self._collective)
        scored.bind_metrics(self.metrics)
        index, self._replay_addition, self.measured = index or len(self.sets), None, None
        self.sets[index : index + 1] = [scored]

    @_falls_back
    def replace_training_set(self, binned: BinnedSet, targets: Targets, init_scores: np.ndarray | None = None) -> None:
        previous = self.sets
        if previous:
            self._begin()
        train = self._caught_up(binned, targets, init_scores, self._collective)
        train.ledger = previous[0].ledger if previous else train.ledger
        try:
            self.sets = [train, *previous[1:]]
            self._bind(self.params)
        except BaseException:
            self.sets = previous
            raise
        self._is_torn = False

    def _caught_up(
        self, binned: BinnedSet, targets: Targets, init_scores: np.ndarray | None, collective: Collective
    ) -> ScoredSet:
        if self.params.linear_tree and binned.values is None:
            raise InputError("linear_tree needs raw feature values. Construct every Dataset with linear_tree=True.")
        offsets = MODES[self.params.boosting].offsets(self.grown, targets, init_scores)
        scored = ScoredSet(self.backend, binned, targets, self.forest.n_outputs, offsets, collective)
        own = self.forest.trees[self.grown.n_inherited :]
        for change in (
            partial(ScoredSet.add_base_scores, constants=self._base_scores),
            partial(ScoredSet.add_trees, trees=own),
        ):
            change(scored)
            scored.note(self._version - 1, change)
        return scored

    @_falls_back
    def reset_params(self, params: Params) -> None:
        previous = self.params
        for name in ("boosting", "linear_tree", "device_type", "gpu_device_id"):
            if getattr(params, name) != getattr(previous, name):
                raise InputError(f"{name} cannot change during training. Continue with init_model instead.")
        self._begin()
        if replace(previous, learning_rate=params.learning_rate) == params:
            self._replay_addition = None
            self.mode.forget()
            if self.learner:
                self.learner.set_learning_rate(params.learning_rate)
        else:
            if params.num_threads != previous.num_threads:
                self.backend = self.sets[0].backend = with_threads(self.backend, params.num_threads)
            try:
                self._adopt(params)
            except InputError:
                self._mend()
                raise
            if self.objective and self._objective_state().size == self._learned["objective"].size:
                self.objective.restore(self._learned["objective"])
        self.params, self._is_torn = params, False

    def _adopt(self, params: Params) -> None:
        self._objective = create_objective(params, self._n_labels)
        if self._objective and self._objective.n_outputs != self.forest.n_outputs:
            raise InputError("The number of classes or outputs cannot change during training.")
        self.metrics = create_metrics(params, self._objective)
        for scored in self.sets:
            scored.forget_metrics()
        self._bind(params)

    def _bind(self, params: Params) -> None:
        """Set up the objective, the mode and the learner for the training set."""
        train, objective = self.sets[0], self._objective
        if params.linear_tree and any(params.monotone_constraints):
            raise InputError("The slopes of linear leaves would break monotone_constraints. Leave out one of the two.")
        self.learner = self._replay_addition = None  # Frees the old one's memory first.
        self.objective = objective.bind(self.backend, train.targets, self._collective) if objective else None
        can_split = len(train.rows.bins.features) > 0
        start_scores = partial(self.start_scores, not can_split, params) if objective else None
        self.mode = (ParallelTrees if params.num_parallel_tree > 1 else MODES[params.boosting])(train, start_scores)
        if can_split:
            is_constant = bool(objective and objective.is_constant_hessian(train.targets))
            self.learner = TreeLearner(params, train, self._schema, self.mode.basis, self.objective, is_constant)
        self.forest.objective = objective.text if objective else ""

    # Results

    def evaluate(self, index: int) -> list[Result]:
        """Measure set `index`; 0 is the training set."""
        return self.measured[index] if self.measured and index in self.measured else self._evaluate(index)

    @_falls_back
    def _evaluate(self, index: int) -> list[Result]:
        scores = self._scores(index, raw=True, to_fit=False)
        return self.sets[index].evaluate(self.metrics, scores, self._version)

    @_falls_back
    def scores(self, index: int, raw: bool, to_fit: bool = False, on_device: bool = False) -> Any:
        """Return a copy of a set's scores, f64[output, row]; with `to_fit`, those that the next gradients belong to.

        `on_device` makes it a CuPy array where the back end runs on CuPy.
        """
        scores, n_outputs = self._scores(index, raw, to_fit), self.forest.n_outputs
        if on_device and uses_cupy(self.backend):
            return to_cupy(self.backend, scores, n_outputs)
        return self.backend.download(scores).reshape(n_outputs, -1)

    def _scores(self, index: int, raw: bool, to_fit: bool) -> Buffer:
        self._mend()
        if to_fit:
            self.mode.prepare(self.params, self.grown)
            return self.mode.basis
        scored = self.sets[index]
        scores = scored.divided_scores(max(self.forest.n_rounds, 1)) if self.mode.is_averaged else scored.scores
        if raw or self._objective is None:
            return scores
        linked = self.backend.empty(scores.size, np.float64)
        self._objective.link.apply(self.backend, scores, scored.n_rows, self.forest.n_outputs, into=linked)
        return linked
