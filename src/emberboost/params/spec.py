"""What an entry of the parameter table is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Range:
    """The numbers that a parameter, or each item of a list, may take."""

    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None

    def __contains__(self, value: float) -> bool:
        return (
            (self.above is None or value > self.above)
            and (self.at_least is None or value >= self.at_least)
            and (self.below is None or value < self.below)
            and (self.at_most is None or value <= self.at_most)
        )

    def __str__(self) -> str:
        limits = {">": self.above, ">=": self.at_least, "<": self.below, "<=": self.at_most}
        return " and ".join(f"{sign} {limit}" for sign, limit in limits.items() if limit is not None)


class Choice:
    """The words that a parameter may take: each main spelling, with its other spellings in one string."""

    def __init__(self, spellings: Mapping[str, str], *, closed: bool = True) -> None:
        self.spellings = {main: tuple(others.split()) for main, others in spellings.items()}
        self.main_spelling = {word: main for main, others in self.spellings.items() for word in (main, *others)}
        self.closed = closed  # An open choice passes unknown words on, for the layer that uses them to judge.

    @classmethod
    def of(cls, *words: str) -> "Choice":
        return cls(dict.fromkeys(words, ""))

    def __str__(self) -> str:
        return ", ".join(self.spellings)


@dataclass(frozen=True)
class Spec:
    """One entry of the table, as validation and the reference page read it."""

    name: str
    type: Any
    default: Any
    doc: str
    aliases: tuple[str, ...]  # In order of precedence.
    valid: Range | Choice | None
    section: str
    saved: bool  # Whether the model text records it.
    objectives: tuple[str, ...]  # If this or `metrics` names any, nothing else reads the parameter.
    metrics: tuple[str, ...]
    needs: str  # A setting such as "boosting=dart", or a list's name, without which nothing reads this one.


class Section:
    """A group of parameters; calling it declares one."""

    def __init__(self, title: str, *, saved: bool = True) -> None:
        self.title, self.saved = title, saved

    def __call__(
        self,
        default: Any,
        doc: str,
        aliases: str = "",
        valid: Range | Choice | None = None,
        saved: bool | None = None,
        *,
        objectives: str = "",
        metrics: str = "",
        needs: str = "",
    ) -> Any:
        """`objectives` and `metrics` name those that read the parameter, if not all do. Under others it is reported."""
        # Among aliases LightGBM prefers the shortest, then the first in the alphabet.
        ordered = tuple(sorted(aliases.split(), key=lambda alias: (len(alias), alias)))
        entry = {"doc": doc, "aliases": ordered, "valid": valid, "section": self.title}
        entry |= {"objectives": tuple(objectives.split()), "metrics": tuple(metrics.split()), "needs": needs}
        return field(default=default, metadata={**entry, "saved": self.saved if saved is None else saved})
