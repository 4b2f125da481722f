"""The order of the search: a pilot, features that pay, more settings, a blend, and the models that are kept."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from time import monotonic

import numpy as np

from emberboost.auto import crosses
from emberboost.auto.features import View
from emberboost.auto.members import Member, OutOfTime, Recipe, Trainer
from emberboost.auto.plans import Plan
from emberboost.auto.scoring import Blend, Scorer, choose_blend, linked
from emberboost.auto.task import Floats, Fold, Rows, total
from emberboost.base import log
from emberboost.model import Forest
from emberboost.model.derived import DATE_PARTS, fold_into_columns
from emberboost.objectives.links import link_from_text

N_PARTS = 5
MOST_HELD_OUT_ROWS = 50_000  # Of a large table, for stopping the models that are kept.
LEAST_EVIDENCE = 3.0  # Standard deviations by which the pilot must beat a constant, for crosses to be sought.
LEAST_PROBE_ROUNDS, MOST_PROBE_ROUNDS = 20, 200
_QUIET_SECONDS = 2.0


class Comparison:
    """Members that were measured on the same held-out rows."""

    def __init__(self, trainer: Trainer, folds: list[Fold]) -> None:
        self.trainer, self.task, self.folds = trainer, trainer.features.task, folds
        self.rows: Rows = np.concatenate([fold.valid for fold in folds])
        self.losses: dict[Member, float] = {}
        self._constants: dict[str, Member] = {}

    @property
    def best(self) -> Member:
        return min(self.losses, key=self.losses.__getitem__)

    def add(self, recipes: Sequence[Recipe]) -> list[Member]:
        members = self.trainer.compare(recipes, self.folds, is_needed=not self.losses)
        self.losses |= {member: self.scorer(member).loss(member.scores) for member in members}
        return members

    def scorer(self, like: Member, part: slice = slice(None), metric: str | None = None) -> Scorer:
        return Scorer(self.task, self.rows[part], like.recipe.objective, metric or self.trainer.metric)

    def constant(self, like: Member) -> Member:
        if (objective := like.recipe.objective) not in self._constants:
            self._constants[objective] = self.trainer.constant(objective, self.folds)
        return self._constants[objective]

    def residuals(self, member: Member) -> Floats:
        """[output, row], for the task's outputs."""
        task, predictions = self.task, linked(member.scores, member.forests[0].objective)
        predictions = predictions[task.described_classes] if task.n_classes > 2 else predictions
        return (np.array([output[self.rows] for output in task.outputs]) - predictions) * task.weights[self.rows]

    def has_signal(self, member: Member) -> bool:
        """Whether its predictions move with the target by more than chance would have it."""
        by_constant = self.residuals(self.constant(member))
        products = np.add.accumulate(by_constant * (by_constant - self.residuals(member)))[-1]
        return total(products) > LEAST_EVIDENCE * math.sqrt(total(products * products))

    def blendable(self) -> list[Member]:
        """Raw scores add up only under one link."""
        link = link_from_text(self.best.forests[0].objective)
        return [member for member in self.losses if link_from_text(member.forests[0].objective) == link]

    def blend(self, n_picks: int, part: slice = slice(None)) -> Blend:
        scores = [np.ascontiguousarray(x.scores[:, part]) for x in (self.constant(self.best), *self.blendable())]
        return choose_blend(scores[1:], scores[0], self.scorer(self.best, part), n_picks)

    def blended_scores(self, n_picks: int) -> Floats:
        """Each half of the held-out rows is predicted by the blend that the other half chooses."""
        scores, constant = [member.scores for member in self.blendable()], self.constant(self.best).scores
        blended = np.array(self.best.scores)
        for half in range(2 if len(self.rows) > 1 else 0):
            blended[:, half::2] = self.blend(n_picks, slice(1 - half, None, 2)).apply(scores, constant)[:, half::2]
        return blended


class Search:
    """At every moment after the pilot, `comparison` and `refitted` describe the best model so far."""

    def __init__(self, trainer: Trainer, plan: Plan, objectives: Sequence[str]) -> None:
        self.trainer, self.features, self.task = trainer, trainer.features, trainer.features.task
        self.plan, self.objectives = plan, objectives
        rows = self.task.sample(plan.study_rows)
        n_folds = min(math.ceil(plan.held_out_rows * N_PARTS / len(rows)), N_PARTS)
        self.comparison = Comparison(trainer, self.task.folds(rows, N_PARTS, n_folds))
        self.refitted: dict[Member, list[tuple[Recipe, Forest]]] = {}
        self.ended_by: str | None = None
        self._started = monotonic()

    def run(self, view: View) -> None:
        try:
            self._try("the first model", [Recipe(self.plan.settings[0], view, self.objectives[0], self.plan.rate)])
            self._try_objectives()
            if self.comparison.has_signal(self.comparison.best):
                self._try_keys()
                self._try_arithmetic()
            best = self.comparison.best.recipe
            self._try("other settings", [replace(best, setting=name) for name in self.plan.settings[1:]])
            if self.task.n_rows > self.plan.study_rows:
                self._scale_up()
            else:
                self._refit()
        except OutOfTime:
            self.ended_by = "the time limit"
        except KeyboardInterrupt:
            if not self.comparison.losses:
                raise
            self.ended_by = "an interrupt"

    def _try(self, what: str, recipes: Sequence[Recipe]) -> None:
        if recipes:
            self.comparison.add(recipes)
            best = self.comparison.best
            self._tell(
                f"Tried {what}. Best {self.trainer.metric}: {self.comparison.scorer(best).score(best.scores):.5g}"
            )

    def _tell(self, text: str) -> None:
        if (seconds := monotonic() - self._started) > _QUIET_SECONDS:
            log.progress(f"{seconds:.0f} s: {text}.")

    def _try_objectives(self) -> None:
        others = self.objectives[1:] if self.plan.tries_links else ()
        self._try("other losses", [replace(self.comparison.best.recipe, objective=name) for name in others])

    def _try_adding(self, what: str, added: View) -> None:
        best = self.comparison.best.recipe
        self._try(what, [replace(best, view=best.view + added)] * bool(added))

    def _ranked(self) -> list[int]:
        """The unconstrained columns and parts of dates, those with the most gain first."""
        features, best = self.features, self.comparison.best
        gains = np.zeros(features.n_columns + len(features.derived))
        for forest in best.forests:
            gains[list(best.recipe.view)] += forest.feature_importance("gain")
        gains[: features.n_columns] = fold_into_columns(gains, features.derived)
        usable = [*range(features.n_columns), *(x for x in best.recipe.view if features.op(x) in DATE_PARTS)]
        return sorted((x for x in usable if gains[x] > 0 and x not in self.trainer.signs), key=lambda x: -gains[x])

    def _try_keys(self) -> None:
        comparison, features, ranked = self.comparison, self.features, self._ranked()
        found = crosses.telling_keys(features, ranked, comparison.rows, comparison.residuals(comparison.best))
        paired = [inputs for inputs in crosses.category_keys(features, ranked) if inputs not in found]
        for what, keys in (("crosses", found), ("pairs of categories", paired)):
            self._try_adding(what, tuple(feature for inputs in keys for feature in features.add_statistics(inputs)))

    def _try_arithmetic(self) -> None:
        features, best, fold = self.features, self.comparison.best, self.comparison.folds[0]
        candidates = crosses.arithmetic(features, self._ranked(), fold.train, self.plan.n_operands)
        if len(candidates) > self.plan.n_arithmetic:
            rounds = min(max(best.rounds, LEAST_PROBE_ROUNDS), MOST_PROBE_ROUNDS)
            splits = self.trainer.count_splits(
                best.recipe, rounds, fold, lambda rows: features.compute(candidates, rows)
            )
            candidates = [candidates[i] for i in np.argsort(-splits, kind="stable")[: self.plan.n_arithmetic]]
        self._try_adding("arithmetic", features.add_computed(candidates))

    def _picks(self) -> list[list[Member]]:
        """The blend's members, as often as it picks each, in lists of one view."""
        members = self.comparison.blendable()
        picks = [members[pick] for pick in self.comparison.blend(self.plan.n_picks).picks]
        picks.sort(key=lambda member: member.recipe.view)
        return [list(own) for _, own in groupby(picks, lambda member: member.recipe.view)]

    def _refit(self) -> None:
        """Train each pick again on all rows, more slowly."""
        folds, plan = self.comparison.folds, self.plan
        more_rows = self.task.n_rows * len(folds) / sum(len(fold.train) for fold in folds)
        for number, members in enumerate(self._picks()):
            recipes = [replace(member.recipe, rate=plan.final_rate) for member in members]
            rounds = [member.rounds * more_rows * plan.rate / plan.final_rate for member in members]
            wanted = list(zip(recipes, rounds, strict=True))
            forests = self.trainer.refit(wanted, np.arange(self.task.n_rows), N_PARTS * 2 + number * plan.n_picks)
            refitted = dict(self.refitted)
            for member, recipe, forest in zip(members, recipes, forests, strict=True):
                refitted[member] = [*refitted.get(member, ()), (recipe, forest)]
            self.refitted = refitted
            self._tell(f"Trained {sum(map(len, refitted.values()))} of {plan.n_picks} models on all rows")

    def _scale_up(self) -> None:
        """Train the best picks on the whole of a large table, with larger trees, stopping on a few of its rows."""
        n_rows = self.task.n_rows
        folds = self.task.folds(np.arange(n_rows), max(n_rows // MOST_HELD_OUT_ROWS, 2 * N_PARTS), 1)
        picks = [member for members in self._picks() for member in members]
        chosen = sorted(dict.fromkeys(picks), key=lambda member: -picks.count(member))[: 1 + self.plan.n_picks // 3]
        whole, growth = Comparison(self.trainer, folds), math.sqrt(n_rows / self.plan.study_rows)
        for number, member in enumerate(chosen, 1):
            recipe = replace(member.recipe, rate=self.plan.final_rate, growth=growth)
            [trained] = self.trainer.compare([recipe], folds)
            whole.losses[trained] = whole.scorer(trained).loss(trained.scores)
            self.comparison = whole
            self._tell(f"Trained {number} of {len(chosen)} models on all rows")
