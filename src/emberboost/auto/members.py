"""Training the models that a search compares."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

import numpy as np

from emberboost.api.booster import Booster
from emberboost.api.callbacks import CallbackEnv
from emberboost.api.dataset import Dataset
from emberboost.api.many import train_many
from emberboost.auto.features import Features, View
from emberboost.auto.plans import COMMON, SETTINGS
from emberboost.auto.task import Floats, Fold, Rows, total
from emberboost.base import log
from emberboost.boosting.fit import EarlyStopException
from emberboost.model import Forest
from emberboost.model.derived import ARITHMETIC, LOOKUP

PATIENCE, MOST_STEPS = 2.5, 150.0  # In rounds times the learning rate.
ROWS_PER_BIN, ROWS_PER_DERIVED_BIN, LEAST_BINS, MOST_BINS = 24, 128, 40, 255
ROWS_PER_LEAF = 40  # On a tiny table, the least rows in a leaf are at most this share of all.


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Recipe:
    setting: str
    view: View
    objective: str
    rate: float
    growth: float = 1.0  # Multiplies the leaves, for more rows than the setting was chosen on.


@dataclass(frozen=True, eq=False)
class Member:
    recipe: Recipe
    forests: list[Forest]  # One for each fold.
    scores: Floats  # [output, row]: raw, for the folds' held-out rows, one fold after another

    @property
    def rounds(self) -> float:
        return sum(forest.n_rounds for forest in self.forests) / len(self.forests)


@dataclass(frozen=True)
class Trainer:
    features: Features
    metric: str
    signs: Mapping[int, int]  # The monotone constraints, by column.
    device: Mapping[str, Any]
    deadline: float  # Of `monotonic`.

    def compare(self, recipes: Sequence[Recipe], folds: Sequence[Fold], is_needed: bool = False) -> list[Member]:
        """Train recipes of one view on every fold, with early stopping. If they are needed, time only cuts rounds."""
        stopping = [
            {"early_stopping_round": math.ceil(PATIENCE / rate), "num_iterations": math.ceil(MOST_STEPS / rate)}
            for rate in map(learning_rate, recipes)
        ]
        settings = [self._params(recipe, folds) | own for recipe, own in zip(recipes, stopping, strict=True)]
        matrix, rows, pairs = self._table(recipes[0].view, folds, is_needed)
        boosters = self._train(settings, recipes[0].view, matrix, rows, pairs, is_needed)
        members = []
        for number, recipe in enumerate(recipes):
            own = boosters[number * len(folds) : (number + 1) * len(folds)]
            sizes, scores = [booster.current_iteration() for booster in own], []
            for fold, (booster, (_, valid)) in enumerate(zip(own, pairs, strict=True)):
                # A fold's best round is luckiest on its own rows, so it is measured no later than the others' best.
                others = sorted(sizes[:fold] + sizes[fold + 1 :]) or sizes
                rounds = min(sizes[fold], others[len(others) // 2])
                raw = booster.predict(matrix[valid], num_iteration=rounds, raw_score=True, **self._threads)
                scores.append(raw.reshape(len(valid), -1).T)
            members.append(Member(recipe, [x._forest for x in own], np.ascontiguousarray(np.hstack(scores))))
        return members

    def refit(self, recipes: Sequence[tuple[Recipe, float]], rows: Rows, seed: int) -> list[Forest]:
        """Train recipes of one view on these rows, each for its number of rounds and with its own random draws."""
        view, folds = recipes[0][0].view, [Fold(rows, rows[:0], seed)]
        settings = [
            self._params(recipe, folds, seed + number) | {"num_iterations": math.ceil(rounds)}
            for number, (recipe, rounds) in enumerate(recipes)
        ]
        matrix, rows, _ = self._table(view, folds)
        return [booster._forest for booster in self._train(settings, view, matrix, rows, None)]

    def count_splits(self, recipe: Recipe, rounds: float, fold: Fold, candidates: Callable[[Rows], Floats]) -> Floats:
        """How often trees use each candidate, when they may use it beside the view, on the fold's training rows."""
        matrix, rows, _ = self._table(recipe.view, [fold._replace(valid=fold.valid[:0])])
        matrix = np.hstack([matrix, candidates(rows)])
        view = recipe.view + (-1,) * (matrix.shape[1] - len(recipe.view))
        params = self._params(replace(recipe, view=view), [fold])
        params |= {"num_iterations": math.ceil(rounds), "feature_fraction": 0.3}
        return self._train([params], view, matrix, rows, None)[0].feature_importance("split")[len(recipe.view) :]

    def constant(self, objective: str, folds: Sequence[Fold]) -> Member:
        """The best prediction that reads no column."""
        return self.compare([Recipe("medium", (), objective, MOST_STEPS)], folds, is_needed=True)[0]

    @property
    def _threads(self) -> dict[str, Any]:
        return {"num_threads": self.device.get("num_threads", 0)}

    def _table(self, view: View, folds: Sequence[Fold], is_needed: bool = False) -> tuple[Floats, Rows, Any]:
        if not is_needed:
            self._check_time()
        matrix, rows, pairs = self.features.table(view, folds)
        return matrix if view else np.zeros((len(rows), 1)), rows, pairs

    def _params(self, recipe: Recipe, folds: Sequence[Fold], seed: int = 0) -> dict[str, Any]:
        task = self.features.task
        params = {name: value for name, value in (COMMON | SETTINGS[recipe.setting]).items() if name != "pace"}
        n_rows = min(len(fold.train) for fold in folds)
        params["min_data_in_leaf"] = min(params["min_data_in_leaf"], 1 + n_rows // ROWS_PER_LEAF)
        params["num_leaves"] = round(params["num_leaves"] * recipe.growth)
        if n_rows < ROWS_PER_LEAF:
            params["bagging_fraction"] = 1.0
        if recipe.objective == "poisson":  # Its hessians are in the target's unit.
            mean = total(task.weights * task.label) / task.n_rows
            params |= {name: params[name] * mean for name in ("lambda_l2", "min_sum_hessian_in_leaf")}
            params |= {"poisson_max_delta_step": 0.1, "max_delta_step": 3.0}
        if task.n_classes:
            params |= {"num_class": task.n_classes if task.n_classes > 2 else 1, "max_delta_step": 4.0}
        if any(signs := [self.signs.get(feature, 0) for feature in recipe.view]):
            params["monotone_constraints"] = signs
        if recipe.view:
            params["max_bin_by_feature"] = [self._n_bins(feature, n_rows) for feature in recipe.view]
        own_seed = int(task.random(3, seed, list(SETTINGS).index(recipe.setting)).randint(2**31 - 1))
        own = {"objective": recipe.objective, "metric": self.metric, "learning_rate": learning_rate(recipe)}
        return params | own | {"seed": own_seed, "min_data_in_bin": 1, "verbosity": -1, **self.device}

    def _n_bins(self, feature: int, n_rows: int) -> int:
        """On a small table, searching the bins takes longer than filling them."""
        is_own = 0 <= feature and self.features.op(feature) not in (*ARITHMETIC, LOOKUP)
        return min(max(n_rows // (ROWS_PER_BIN if is_own else ROWS_PER_DERIVED_BIN), LEAST_BINS), MOST_BINS)

    def _train(
        self, settings: list[Any], view: View, matrix: Floats, rows: Rows, pairs: Any, is_needed: bool = False
    ) -> list[Booster]:
        task = self.features.task
        weight, categorical = None if task.weight is None else task.weight[rows], self.features.categorical(view)
        data = Dataset(matrix, task.label[rows], weight=weight, categorical_feature=categorical)
        allowance = (self.deadline - monotonic()) / len(pairs or [None]) / len(settings)

        def callbacks(_: int) -> list[Any]:
            return [_Allowance(allowance) if is_needed else self._check_time] * (self.deadline < math.inf)

        with log.verbosity_kept():
            return train_many(settings, data, folds=pairs, callbacks=callbacks)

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


def learning_rate(recipe: Recipe) -> float:
    return float(recipe.rate * SETTINGS[recipe.setting].get("pace", 1.0))
