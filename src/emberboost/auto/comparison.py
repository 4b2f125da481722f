"""Members that were measured on the same held-out rows, and their blend."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from emberboost.auto.members import Member, Trainer
from emberboost.auto.scoring import Blend, Scorer, choose_blend, linked
from emberboost.features.task import Floats, Fold, Rows, Task, total
from emberboost.objectives.links import link_from_text

LEAST_SIGNAL = 3.0  # Standard deviations.
MOST_SHARE, USUAL_ROWS = 0.002, 20  # A row counts for at most this share of the target's variance, or so many rows.


class Comparison:
    def __init__(self, trainer: Trainer, folds: list[Fold]) -> None:
        self.trainer, self.task, self.folds = trainer, trainer.features.task, folds
        self.rows: Rows = np.concatenate([fold.valid for fold in folds])
        self.losses: dict[Member, float] = {}
        self.link: str | None = None  # Raw scores add up only under one. By default it is the best member's.
        self._tempered = _tempered(self.task)
        self._constants: dict[str, Member] = {}

    @property
    def best(self) -> Member:
        return min(self.blendable(), key=self.losses.__getitem__)

    def add(self, members: Sequence[Member]) -> None:
        self.losses |= {member: self.scorer(member).loss(member.scores) for member in members}

    def scorer(self, like: Member, part: slice = slice(None)) -> Scorer:
        """For choosing between members."""
        return Scorer(self._tempered, self.rows[part], like.recipe.objective, self.trainer.metric)

    def reporter(self, metric: str) -> Scorer:
        return Scorer(self.task, self.rows, self.best.recipe.objective, metric)

    def constant(self, like: Member) -> Member:
        if (objective := like.recipe.objective) not in self._constants:
            self._constants[objective] = self.trainer.constant(objective, self.folds)
        return self._constants[objective]

    def residuals(self, member: Member) -> Floats:
        """[output, row], for the task's outputs."""
        task, predictions = self.task, linked(member.scores, member.link)
        predictions = predictions[task.described_classes] if task.n_classes > 2 else predictions
        return (np.array([output[self.rows] for output in task.outputs]) - predictions) * task.weights[self.rows]

    def has_signal(self, member: Member) -> bool:
        """Whether its predictions move with the target by more than chance would have it."""
        by_constant = self.residuals(self.constant(member))
        return _evidence(by_constant * (by_constant - self.residuals(member))) > LEAST_SIGNAL

    def lead(self, member: Member, other: Member) -> float:
        """By how many standard deviations its squared errors are smaller; 0 unless its metric is better too."""
        ours, theirs = self.residuals(member), self.residuals(other)
        return _evidence(theirs * theirs - ours * ours) if self.losses[member] < self.losses[other] else 0.0

    def blendable(self) -> list[Member]:
        link = link_from_text(self.link or min(self.losses, key=self.losses.__getitem__).link)
        return [member for member in self.losses if link_from_text(member.link) == link]

    def blend(self, n_picks: int, part: slice = slice(None)) -> Blend:
        scores = [np.ascontiguousarray(x.scores[:, part]) for x in (self.constant(self.best), *self.blendable())]
        return choose_blend(scores[1:], scores[0], self.scorer(self.best, part), n_picks)

    def picks(self, n_picks: int) -> list[Member]:
        """The blend's members, as often as it picks each."""
        members = self.blendable()
        return [members[pick] for pick in self.blend(n_picks).picks]

    def blended_scores(self, n_picks: int) -> Floats:
        """Each half of the held-out rows is predicted by the blend that the other half chooses."""
        scores, constant = [member.scores for member in self.blendable()], self.constant(self.best).scores
        blended = np.array(self.best.scores)
        for half in range(2 if len(self.rows) > 1 else 0):
            blended[:, half::2] = self.blend(n_picks, slice(1 - half, None, 2)).apply(scores, constant)[:, half::2]
        return blended


def _tempered(task: Task) -> Task:
    """With less weight on the few rows of a long tail, or luck on those would decide every comparison."""
    if task.n_classes:
        return task
    deviations = task.label - total(task.weights * task.label) / task.n_rows
    squares = task.weights * deviations * deviations
    most = total(squares) * max(MOST_SHARE, USUAL_ROWS / task.n_rows)
    return replace(task, weight=task.weights * (most / np.maximum(squares, most))) if squares.max() > most else task


def _evidence(terms: Floats) -> float:
    """The sum of terms[output, row], in units of its spread if the rows' signs were random."""
    rows = np.add.accumulate(terms)[-1]
    return total(rows) / (math.sqrt(total(rows * rows)) or 1.0)
