"""The result of an evaluation, for people and for programs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from emberboost.base.text import aligned, count
from emberboost.evaluation.bootstrap import CONFIDENCE, interval
from emberboost.evaluation.metrics import measure
from emberboost.evaluation.outcomes import BINARY, SURVIVAL, Outcomes

BETTER, UNCLEAR, WORSE = "better", "unclear", "worse"
_VERDICTS = {
    BETTER: "The model beats a constant prediction",
    UNCLEAR: "These rows do not show that the model beats a constant prediction",
    WORSE: "The model is worse than a constant prediction",
}
_SEGMENT_METRICS = 3


@dataclass(frozen=True)
class Score:
    """NaN is a figure that does not exist for these rows, such as the AUC of one class."""

    value: float
    low: float  # The ends of the 95% bootstrap interval.
    high: float
    baseline: float  # What the best constant prediction scores.

    @property
    def range(self) -> str:
        return "-" if math.isnan(self.low) else f"{figure(self.low, 4)} to {figure(self.high, 4)}"


@dataclass(frozen=True, repr=False)
class Evaluation(Mapping[str, Score]):
    """Maps each metric's name to its Score. The verdict goes by the first."""

    task: str
    n_rows: int
    scores: dict[str, Score]
    verdict: str  # "better" or "worse" than the baseline if the interval of the difference says so, else "unclear".
    positive_class: Any = None
    threshold: float | None = None
    has_one_target: bool = False  # A constant that knew this one class or value would be perfect.
    by: str | None = None
    segments: dict[str, Evaluation] = field(default_factory=dict)

    @classmethod
    def of(cls, outcomes: Outcomes, threshold: float = 0.5) -> Evaluation:
        task, metrics = outcomes.task, measure(outcomes, threshold)
        scores = {
            name: Score(float(model[0]), *interval(model), math.nan if baseline is None else float(baseline[0]))
            for name, _, model, baseline in metrics
        }
        _, better, model, baseline = metrics[0]
        assert baseline is not None
        least, most = interval(better * (model - baseline))
        targets = outcomes.label[outcomes.weight > 0, 0]
        has_one_target = task.kind != SURVIVAL and bool((targets == targets[:1]).all())
        verdict = UNCLEAR if has_one_target else BETTER if least > 0 else WORSE if most < 0 else UNCLEAR
        positive, cut = (task.classes[1], threshold) if task.kind == BINARY and task.classes else (None, None)
        return cls(task.kind, len(outcomes.label), scores, verdict, positive, cut, has_one_target)

    def __getitem__(self, metric: str) -> Score:
        return self.scores[metric]

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return "\n".join(self.lines(count(self.n_rows, "row")))

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, with None for a figure that does not exist."""
        metrics = {
            name: {key: x if math.isfinite(x) else None for key, x in vars(score).items()}
            for name, score in self.items()
        }
        content = {"task": self.task, "rows": self.n_rows, "verdict": self.verdict, "metrics": metrics}
        if self.threshold is not None:
            content |= {"positive_class": self.positive_class, "threshold": self.threshold}
        if self.by is not None:
            content |= {"by": self.by, "segments": {name: part.to_dict() for name, part in self.segments.items()}}
        return content

    def lines(self, rows: str) -> list[str]:
        """`rows` says what was measured, such as "150 held-out rows"."""
        lines = [f"Scores on {rows}:", *aligned(self.table()), *filter(None, [self.cut(), self.sentence()])]
        return [*lines, "", *aligned(self.segment_table())] if self.segments else lines

    def table(self) -> list[list[str]]:
        rows = [[name, figure(score.value), figure(score.baseline), score.range] for name, score in self.items()]
        return [["metric", "model", "baseline", f"{CONFIDENCE:.0%} interval"], *rows]

    def segment_table(self) -> list[list[str]]:
        first, *others = list(self)[:_SEGMENT_METRICS]
        rows = [[str(self.by), "rows", first, "baseline", f"{CONFIDENCE:.0%} interval", *others]]
        for name, part in self.segments.items():
            score, more = part[first], (figure(part[other].value) for other in others)
            rows.append([name, f"{part.n_rows:,}", figure(score.value), figure(score.baseline), score.range, *more])
        return rows

    def sentence(self) -> str:
        if self.has_one_target:
            return "Every row has the same target, so these rows cannot show that the model beats a constant."
        name, score = next(iter(self.items()))
        sentence = f"{_VERDICTS[self.verdict]}: {name} {figure(score.value)} against {figure(score.baseline)}"
        if self.verdict == BETTER and score.value < score.baseline:
            return f"{sentence}, which is {1 - score.value / score.baseline:.1%} less."
        if self.verdict != BETTER and "auc" in self and name != "auc" and self["auc"].low > 0.5:
            return f"{sentence}. It orders the rows better than chance, but its probabilities are off."
        return f"{sentence}."

    def cut(self) -> str:
        if self.threshold is None:
            return ""
        return f"A row counts as {self.positive_class!r} when its probability is above {self.threshold:g}."


def figure(value: float, digits: int = 6) -> str:
    if math.isnan(value):
        return "-"
    is_whole = value == 0 or 10 ** (digits - 1) <= abs(value) < 1e15
    return str(round(value)) if is_whole else f"{value:#.{digits}g}"
