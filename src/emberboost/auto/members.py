"""Training the models that a search compares."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from emberboost.api.booster import Booster
from emberboost.api.callbacks import CallbackEnv
from emberboost.api.dataset import Dataset
from emberboost.api.many import train_many
from emberboost.auto.additive import N_PENALTIES, Additive
from emberboost.auto.plans import ADDITIVE, PILOT
from emberboost.auto.recipes import CANDIDATE, Recipe
from emberboost.auto.scoring import Scorer
from emberboost.base import log
from emberboost.boosting.fit import EarlyStopException
from emberboost.features.catalogue import Features, FoldTable, View
from emberboost.features.task import Floats, Fold, Rows, total
from emberboost.model import Forest

PATIENCE = 2.5  # In rounds times the learning rate.
LEAST_GAIN = 3e-4  # Of the classes' impurity.


class OutOfTime(Exception):
    pass


class Part(NamedTuple):
    recipe: Recipe
    forest: Forest  # It numbers features by their places in the recipe's view.


Model = tuple[Part, ...]  # Their raw scores add up.


@dataclass(frozen=True, eq=False)
class Member:
    recipe: Recipe
    models: list[Model]  # One for each fold.
    scores: Floats  # [output, row]: raw, for the folds' held-out rows, one fold after another
    rounds: float = 0.0  # Of boosting, on a typical fold.

    @property
    def link(self) -> str:
        return self.models[0][0].forest.objective


@dataclass(frozen=True)
class Trainer:
    features: Features
    metric: str
    signs: Mapping[int, int]  # The monotone constraints, by column.
    device: Mapping[str, Any]
    deadline: float  # Of `monotonic`.
    most_steps: float

    def compare(self, recipes: Sequence[Recipe], folds: Sequence[Fold], is_needed: bool = False) -> list[Member]:
        """Train recipes of one view on every fold, with early stopping. If they are needed, time only cuts rounds."""
        if not is_needed:
            self._check_time()
        table = self.features.table(recipes[0].view, folds)
        return self._boost(recipes, table, [()] * len(folds), None, is_needed)

    def compare_stacked(self, recipes: Sequence[Recipe], folds: Sequence[Fold]) -> list[Member]:
        """The additive model, with the penalty that held-out rows like best, and the recipes boosted on from it."""
        self._check_time()
        matrix, rows, pairs = table = self.features.table(recipes[0].view, folds, is_copied=True)
        models = [self._additive(recipes[0], matrix[train], rows[train]) for train, _ in pairs]
        designs = [model.design(matrix[valid]) for model, (_, valid) in zip(models, pairs, strict=True)]
        held_out = np.concatenate([fold.valid for fold in folds])
        scorer, least = Scorer(self.features.task, held_out, recipes[0].objective, self.metric), math.inf
        for stage in range(1, N_PENALTIES + 1):
            for model in models:
                self._check_time()
                model.relax()
            scores = [model.scores(stage, design) for model, design in zip(models, designs, strict=True)]
            if (loss := scorer.loss(np.hstack(scores))) >= least and stage > 1:
                break
            least, best, best_scores = loss, stage, scores
        alone = replace(recipes[0], setting=ADDITIVE, rate=1.0, stage=best)
        starts: list[Model] = [(Part(alone, model.forest(best)),) for model in models]
        offsets = np.hstack(
            [x for model, own in zip(models, best_scores, strict=True) for x in (model.scores(best), own)]
        )
        stacked = self._boost([replace(recipe, stage=best) for recipe in recipes], table, starts, offsets)
        return [Member(alone, starts, np.hstack(best_scores)), *stacked]

    def refit(self, recipes: Sequence[tuple[Recipe, float]], rows: Rows, seed: int) -> list[Model]:
        """Train recipes of one view and stage on these rows, each for its number of rounds and with its own draws."""
        self._check_time()
        first, start, offsets = recipes[0][0], Model(), None
        table = self.features.table(first.view, [Fold(rows, rows[:0], seed)])
        if first.stage:
            model = self._additive(first, table.matrix, table.rows)
            for _ in range(first.stage):
                self._check_time()
                model.relax()
            start = (Part(replace(first, setting=ADDITIVE, rate=1.0), model.forest(first.stage)),)
            offsets = model.scores(first.stage)
        settings = [
            self._params(recipe, len(rows), seed + number) | {"num_iterations": math.ceil(rounds)}
            for number, (recipe, rounds) in enumerate(recipes)
            if recipe.setting != ADDITIVE
        ]
        boosters = iter(self._train(settings, first.view, table._replace(pairs=[]), offsets) if settings else ())
        return [start if x.setting == ADDITIVE else (*start, Part(x, next(boosters)._forest)) for x, _ in recipes]

    def try_out(self, recipe: Recipe, rounds: float, fold: Fold, candidates: Callable[[Rows], Floats]) -> Floats:
        """How much trees use each candidate, when they may use it beside the view, on the fold's training rows."""
        self._check_time()
        matrix, rows, _ = self.features.table(recipe.view, [fold._replace(valid=fold.valid[:0])])
        table = FoldTable(np.hstack([matrix, candidates(rows)]), rows, [])
        view = recipe.view + (CANDIDATE,) * (table.matrix.shape[1] - len(recipe.view))
        params = self._params(replace(recipe, view=view), len(rows))
        params |= {"num_iterations": math.ceil(rounds), "feature_fraction": 0.3}
        return self._train([params], view, table)[0].feature_importance("split")[len(recipe.view) :]

    def constant(self, objective: str, folds: Sequence[Fold]) -> Member:
        """The best prediction that reads no column."""
        return self.compare([Recipe(PILOT, (), objective, self.most_steps)], folds, is_needed=True)[0]

    def _boost(
        self,
        recipes: Sequence[Recipe],
        table: FoldTable,
        starts: Sequence[Model],
        offsets: Floats | None,
        is_needed: bool = False,
    ) -> list[Member]:
        """`offsets[output, row]` are the scores of each fold's start."""
        n_rows, n_folds = min(len(train) for train, _ in table.pairs), len(table.pairs)
        settings = [self._params(recipe, n_rows) for recipe in recipes]
        for params in settings:
            params["early_stopping_round"] = math.ceil(PATIENCE / params["learning_rate"])
            params["early_stopping_min_delta"] = self._least_gain
            params["num_iterations"] = math.ceil(self.most_steps / params["learning_rate"])
        boosters = self._train(settings, recipes[0].view, table, offsets, is_needed)
        members, held_out = [], [table.matrix[valid] for _, valid in table.pairs]
        for number, recipe in enumerate(recipes):
            own = boosters[number * n_folds : (number + 1) * n_folds]
            sizes, scores = [booster.current_iteration() for booster in own], []
            for fold, (booster, (_, valid)) in enumerate(zip(own, table.pairs, strict=True)):
                # A fold's best round is luckiest on its own rows, so it is measured no later than the others' best.
                others = sorted(sizes[:fold] + sizes[fold + 1 :]) or sizes
                rounds = min(sizes[fold], others[len(others) // 2])
                raw = booster.predict(held_out[fold], num_iteration=rounds, raw_score=True, **self._threads)
                scores.append(raw.reshape(len(valid), -1).T + (0.0 if offsets is None else offsets[:, valid]))
            models = [(*start, Part(recipe, booster._forest)) for start, booster in zip(starts, own, strict=True)]
            typical = min(sum(sizes) / n_folds, 1.5 * sorted(sizes)[n_folds // 2])  # One fold may run on and on.
            members.append(Member(recipe, models, np.ascontiguousarray(np.hstack(scores)), typical))
        return members

    def _additive(self, recipe: Recipe, matrix: Floats, rows: Rows) -> Additive:
        params = self._params(Recipe(PILOT, (), recipe.objective, 1.0), len(rows)) | {"num_iterations": 1}
        [constant] = self._train([params], (), FoldTable(np.zeros((len(rows), 1)), rows, []))
        free = [place for place, feature in enumerate(recipe.view) if feature not in self.signs]
        categorical = self.features.categorical(recipe.view)
        return Additive(self.features.task, rows, matrix, free, categorical, constant._forest)

    @property
    def _least_gain(self) -> float:
        """Where classes can be told apart without fail, the log loss would creep down for ever."""
        task = self.features.task
        if not task.n_classes:
            return 0.0
        shares = np.bincount(task.label.astype(np.int64), task.weights) / task.n_rows
        return LEAST_GAIN * total(shares * (1 - shares))

    @property
    def _threads(self) -> dict[str, Any]:
        return {"num_threads": self.device.get("num_threads", 0)}

    def _params(self, recipe: Recipe, n_rows: int, seed: int = 0) -> dict[str, Any]:
        own = recipe.params(self.features, self.signs, n_rows, seed)
        device = self.device if recipe.view else self._threads | {"device_type": "cpu"}  # A constant repays no device.
        return own | {"metric": self.metric, "verbosity": -1, **device}

    def _train(
        self, settings: list[Any], view: View, table: FoldTable, offsets: Floats | None = None, is_needed: bool = False
    ) -> list[Booster]:
        task, (matrix, rows, pairs) = self.features.task, table
        weight, categorical = None if task.weight is None else task.weight[rows], self.features.categorical(view)
        start = None if offsets is None else offsets.T if len(offsets) > 1 else offsets[0]
        data = Dataset(matrix, task.label[rows], weight=weight, init_score=start, categorical_feature=categorical)
        allowance = (self.deadline - monotonic()) / max(len(pairs), 1) / len(settings)

        def callbacks(_: int) -> list[Any]:
            return [_Allowance(allowance) if is_needed else self._check_time] * (self.deadline < math.inf)

        with log.verbosity_kept():
            return train_many(settings, data, folds=pairs or None, callbacks=callbacks)

    def _check_time(self, env: CallbackEnv | None = None) -> None:
        if monotonic() > self.deadline:
            raise OutOfTime


class _Allowance:
    """Ends one model after some seconds, and keeps its rounds."""

    order = 40  # After early stopping.

    def __init__(self, seconds: float) -> None:
        self.seconds, self.end = seconds, math.inf

    def __call__(self, env: CallbackEnv) -> None:
        self.end = min(self.end, monotonic() + self.seconds)
        if monotonic() >= self.end:
            raise EarlyStopException(env.iteration, env.evaluation_result_list or [])
