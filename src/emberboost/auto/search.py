"""The order of the search: a pilot, features that pay, more settings, a blend, and the models that are kept."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any

import numpy as np

from emberboost.auto import crosses
from emberboost.auto.additive import LOSSES
from emberboost.auto.comparison import Comparison
from emberboost.auto.members import Member, Model, OutOfTime, Trainer
from emberboost.auto.plans import PILOT, Plan
from emberboost.auto.recipes import Recipe
from emberboost.base import log
from emberboost.features.catalogue import View
from emberboost.features.task import Floats
from emberboost.model.derived import ARITHMETIC, DATE_PARTS, WORD, Derived, fold_into_columns

N_PARTS = 5
MOST_HELD_OUT_ROWS = 50_000  # Of a large table, for stopping the models that are kept.
LEAST_LEAD = 1.05  # Standard deviations by which a change must gain to be kept. One row alone can give 1.
CLEAR_LEAD = 2.5  # And for more to be built on them.
N_EXTENDED = 4
MORE_STEPS = 1.3
LEAST_PROBE_ROUNDS, MOST_PROBE_ROUNDS, MOST_PROBE_TREES = 20, 150, 600
_QUIET_SECONDS = 2.0


class Search:
    """At every moment after the pilot, `comparison` and `refitted` describe the best model so far."""

    lead: Member  # The latest pilot whose change paid.
    view: View  # Its features, less the words that it hardly used.

    def __init__(self, trainer: Trainer, plan: Plan, objectives: Sequence[str]) -> None:
        self.trainer, self.features, self.task = trainer, trainer.features, trainer.features.task
        self.plan, self.objectives = plan, objectives
        rows = self.task.sample(plan.study_rows)
        n_folds = min(math.ceil(plan.held_out_rows * N_PARTS / len(rows)), N_PARTS)
        self.comparison = Comparison(trainer, self.task.folds(rows, N_PARTS, n_folds))
        self.refitted: dict[Member, list[Model]] = {}
        self.ended_by: str | None = None
        self._started = monotonic()

    def run(self, view: View) -> None:
        try:
            for step in (lambda: self.try_pilot(view), *self.later_steps()):
                step()
        except OutOfTime:
            self.ended_by = "the time limit"
        except KeyboardInterrupt:
            if not self.comparison.losses:
                raise
            self.ended_by = "an interrupt"

    def later_steps(self) -> list[Callable[[], None]]:
        steps = [self.try_keys, self.try_cells, self.try_objectives, self.try_arithmetic, self.try_settings]
        return [*steps, self.scale_up] if self.task.n_rows > self.plan.study_rows else [*steps, self.stack, self.refit]

    def try_pilot(self, view: View) -> None:
        pilot = Recipe(PILOT, view, self.objectives[0], self.plan.rate)
        [self.lead] = self.trainer.compare([pilot], self.comparison.folds, is_needed=True)
        self.comparison.link = self.lead.link
        self._enter("the first model", [self.lead])
        gains = self._gains()
        words = sorted((x for x in view if self.features.op(x) == WORD), key=lambda x: -gains[x])
        dropped = {x for place, x in enumerate(words) if place >= self.plan.n_words or not gains[x]}
        self.view = tuple(feature for feature in view if feature not in dropped)

    def try_objectives(self) -> None:
        for name in self.objectives[1:] if self.plan.is_thorough else ():
            [member] = self._try("another loss", [self._recipe(objective=name)])
            if self.comparison.lead(member, self.lead) > LEAST_LEAD:
                self.lead, self.comparison.link = member, member.link

    def try_keys(self) -> None:
        """Statistics of the sets of columns that explain the errors, and again while that clearly pays."""
        if self.comparison.has_signal(self.lead):
            for _ in range(self.plan.key_rounds):
                if self._try_statistics("crosses", self._telling_keys(())) < CLEAR_LEAD:
                    break
            self._try_statistics("pairs of categories", crosses.category_keys(self.features, self._ranked()))

    def try_cells(self) -> None:
        if self.plan.is_thorough and self.comparison.has_signal(self.lead):
            cells = self.features.add_computed(crosses.cells(self.features, self._ranked(), self.comparison.rows))
            self._try_statistics("neighbourhoods", self._telling_keys(cells) if cells else [])

    def try_arithmetic(self) -> None:
        """On pairs of columns, and for as long as that clearly pays, on the best results and a further operand."""
        features, fold, extended = self.features, self.comparison.folds[0], list[int]()
        for _ in range(self.plan.arithmetic_rounds if self.comparison.has_signal(self.lead) else 0):
            candidates = crosses.arithmetic(features, self._ranked(), fold.train, self.plan.n_operands, extended)
            if self._try_adding("arithmetic", features.add_computed(self._most_used(candidates))) < CLEAR_LEAD:
                break
            gains = self._gains()
            results = [feature for feature in self.view if features.op(feature) in ARITHMETIC]
            extended = sorted(results, key=lambda feature: -gains[feature])[:N_EXTENDED]

    def try_settings(self) -> None:
        self._try("other settings", [self._recipe(setting=name) for name in self.plan.settings])

    def stack(self) -> None:
        if self.plan.stacked and self.view and self.lead.recipe.objective in LOSSES:
            recipes = [self._recipe(setting=name) for name in self.plan.stacked]
            self._enter("an additive model", self.trainer.compare_stacked(recipes, self.comparison.folds))

    def refit(self) -> None:
        """Train each pick again on all rows, more slowly."""
        folds, plan, batches = self.comparison.folds, self.plan, dict[tuple[View, int], list[Member]]()
        more_rows = self.task.n_rows * len(folds) / sum(len(fold.train) for fold in folds)
        # An average of slow learners overfits later than one fast learner. But stretched logits are surer already.
        leeway = 1 / max(self.comparison.blend(plan.n_picks).scale, 1) if self.task.n_classes else MORE_STEPS
        more_rounds = leeway * more_rows * plan.rate / plan.final_rate
        for member in self.comparison.picks(plan.n_picks):
            batches.setdefault((member.recipe.view, member.recipe.stage), []).append(member)
        for number, members in enumerate(batches.values()):
            wanted = [(replace(x.recipe, rate=plan.final_rate), x.rounds * more_rounds) for x in members]
            models = self.trainer.refit(wanted, np.arange(self.task.n_rows), N_PARTS * 2 + number * plan.n_picks)
            pairs = list(zip(members, models, strict=True))
            self.refitted |= {member: [model for own, model in pairs if own is member] for member in members}
            self._tell(f"Trained {sum(map(len, self.refitted.values()))} of {plan.n_picks} models on all rows")

    def scale_up(self) -> None:
        """Train the best picks on the whole of a large table, with larger trees, stopping on a few of its rows."""
        n_rows, picks = self.task.n_rows, self.comparison.picks(self.plan.n_picks)
        folds = self.task.folds(np.arange(n_rows), max(n_rows // MOST_HELD_OUT_ROWS, 2 * N_PARTS), 1)
        chosen = sorted(dict.fromkeys(picks), key=lambda member: -picks.count(member))[: 1 + self.plan.n_picks // 3]
        whole, growth = Comparison(self.trainer, folds), math.sqrt(n_rows / self.plan.study_rows)
        for number, member in enumerate(chosen, 1):
            whole.add(self.trainer.compare([replace(member.recipe, rate=self.plan.final_rate, growth=growth)], folds))
            self.comparison = whole
            self._tell(f"Trained {number} of {len(chosen)} models on all rows")

    def _recipe(self, **changes: Any) -> Recipe:
        return replace(replace(self.lead.recipe, view=self.view), **changes)

    def _try(self, what: str, recipes: Sequence[Recipe]) -> list[Member]:
        return self._enter(what, self.trainer.compare(recipes, self.comparison.folds)) if recipes else []

    def _enter(self, what: str, members: list[Member]) -> list[Member]:
        self.comparison.add(members)
        score = self.comparison.reporter(self.trainer.metric).score(self.comparison.best.scores)
        self._tell(f"Tried {what}. Best {self.trainer.metric}: {score:.5g}")
        return members

    def _tell(self, text: str) -> None:
        if (seconds := monotonic() - self._started) > _QUIET_SECONDS:
            log.progress(f"{seconds:.0f} s: {text}.")

    def _telling_keys(self, cells: View) -> list[View]:
        rows, residuals = self.comparison.rows, self.comparison.residuals(self.lead)
        return crosses.telling_keys(self.features, self._ranked(), cells, rows, residuals)

    def _try_statistics(self, what: str, keys: Sequence[View]) -> float:
        return self._try_adding(what, tuple(x for inputs in keys for x in self.features.add_statistics(inputs)))

    def _try_adding(self, what: str, added: View) -> float:
        """Return the gain, in standard deviations."""
        if not added:
            return 0.0
        [member] = self._try(what, [self._recipe(view=self.view + added)])
        if (lead := self.comparison.lead(member, self.lead)) > LEAST_LEAD:
            self.lead, self.view = member, member.recipe.view
        return lead

    def _gains(self) -> Floats:
        """Of the lead, by feature."""
        gains, view = np.zeros(self.features.n_columns + len(self.features.derived)), list(self.lead.recipe.view)
        for [part] in self.lead.models:
            gains[view] += part.forest.feature_importance("gain")[: len(view)]
        return gains

    def _ranked(self) -> list[int]:
        """The unconstrained columns and parts of dates, those with the most gain first."""
        features, gains = self.features, self._gains()
        gains[: features.n_columns] = fold_into_columns(gains, features.derived)
        usable = [*range(features.n_columns), *(x for x in self.view if features.op(x) in DATE_PARTS)]
        return sorted((x for x in usable if gains[x] > 0 and x not in self.trainer.signs), key=lambda x: -gains[x])

    def _most_used(self, candidates: list[Derived]) -> list[Derived]:
        if len(candidates) <= self.plan.n_arithmetic:
            return candidates
        rounds = min(self.lead.rounds, MOST_PROBE_ROUNDS, MOST_PROBE_TREES / len(self.lead.scores))
        uses = self.trainer.try_out(
            self._recipe(),
            max(rounds, LEAST_PROBE_ROUNDS),
            self.comparison.folds[0],
            lambda rows: self.features.compute(candidates, rows),
        )
        return [candidates[place] for place in np.argsort(-uses, kind="stable")[: self.plan.n_arithmetic]]
