"""What a model remembers about its input: column names, their kinds, how text was read, and category labels."""

from __future__ import annotations

import json
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from emberboost.base.errors import InputError
from emberboost.base.forking import cached_property
from emberboost.data.labels import Label, LabelCodes, OpenCodes, plain_label

NUMBER = "number"  # booleans too
CATEGORY = "category"  # read as the position of its label
DATETIME = "datetime"  # seconds since 1970 in UTC; dates too
TIME = "time"  # seconds since midnight
DURATION = "duration"  # seconds
KINDS = (NUMBER, CATEGORY, DATETIME, TIME, DURATION)

FORMAT_VERSION = 2
LARGEST_CODE = 2**31 - 1

Labels = tuple[Label, ...]


class Conventions(NamedTuple):
    """How to read a cell that has two readings, like 1,234 or 01/02/2024, and what it is in. None: not known."""

    decimal_mark: str | None = None
    day_first: bool | None = None
    unit: str | None = None  # A currency or percent sign, a word such as "kg", or both.

    def over(self, other: Conventions) -> Conventions:
        """These, and the other's where these are not known."""
        day_first = other.day_first if self.day_first is None else self.day_first
        return Conventions(self.decimal_mark or other.decimal_mark, day_first, self.unit or other.unit)


NO_CONVENTIONS = Conventions()


class Trained(NamedTuple):
    """What training knows of a column of numbers, dates or times."""

    kind: str
    conventions: Conventions


Wanted = Trained | str | None  # What a column is asked for as: a model's feature, a kind, or whatever it is.


def kind_of(wanted: Wanted) -> str | None:
    return wanted.kind if isinstance(wanted, Trained) else wanted


@lru_cache(maxsize=8)
def default_names(n_features: int) -> tuple[str, ...]:
    return tuple(f"Column_{i}" for i in range(n_features))


@dataclass(frozen=True)
class Schema:
    """A feature's kind says how it is read; `categorical` says how it is split.

    They differ for an ordered category, which splits as a number, and for integer codes that split as categories.
    """

    feature_names: tuple[str, ...]
    categorical: tuple[int, ...] = ()
    kinds: tuple[str, ...] = ()  # one per feature; left out, all are numbers
    labels: tuple[Labels | None, ...] = ()  # one per feature; None unless its kind is CATEGORY
    column_names: tuple[str, ...] | None = None  # of the training frame, which later frames must then have
    # LightGBM's files list the labels of a frame's category columns in order, without saying which those were.
    unplaced_labels: tuple[Labels, ...] = ()
    gaps_are_missing: bool = False  # A sparse matrix's absent cells are missing, as in XGBoost, rather than zeros.
    conventions: tuple[Conventions, ...] = ()  # one per feature; left out, none is known
    offset: str | None = None  # The column that was the init_score, which prediction adds as well.
    # Features that are never read, and that named data may lack. Not stored, as a model's trees tell.
    unused: frozenset[int] = field(default=frozenset(), compare=False)
    # Categories in which an unseen label gets a code past the known ones. Not stored, as derived features tell.
    open: frozenset[int] = field(default=frozenset(), compare=False)
    _memo: dict[Any, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        count = len(self.feature_names)
        object.__setattr__(self, "feature_names", tuple(self.feature_names))
        object.__setattr__(self, "categorical", tuple(self.categorical))
        object.__setattr__(self, "kinds", tuple(self.kinds) or (NUMBER,) * count)
        object.__setattr__(self, "labels", tuple(self.labels) or (None,) * count)
        object.__setattr__(self, "conventions", tuple(self.conventions) or (NO_CONVENTIONS,) * count)

    def __reduce__(self) -> tuple[Any, ...]:
        return _schema_from_json, (self.to_json(),)  # Pickles then last as long as model files do.

    @property
    def n_features(self) -> int:
        return len(self.feature_names)

    @cached_property
    def codes(self) -> tuple[LabelCodes | None, ...]:
        return self._opened([None if labels is None else LabelCodes(labels) for labels in self.labels])

    @cached_property
    def id_features(self) -> tuple[int, ...]:
        """Those with integer labels that are too large for codes."""
        numbered = ((i, own) for i, own in enumerate(self.labels) if own and type(own[0]) is int)
        return tuple(i for i, own in numbered if any(type(x) is int and x >= LARGEST_CODE for x in own))

    def for_one_reading(self) -> Schema:
        """A copy with its own codes for unseen labels, so that a model that serves for long collects none."""
        if not self.open:
            return self
        twin = object.__new__(Schema)
        vars(twin).update(vars(self), codes=self._opened(list(self.codes)))
        return twin

    def _opened(self, codes: list[LabelCodes | None]) -> tuple[LabelCodes | None, ...]:
        for feature in self.open:
            if (known := codes[feature]) is not None:
                codes[feature] = OpenCodes(known, len(self.labels[feature] or ()))
        return tuple(codes)

    @cached_property
    def usual_conventions(self) -> Conventions:
        """The decimal mark and the day order on which the features agree."""
        marks, orders = ({own[i] for own in set(self.conventions)} - {None} for i in range(2))
        return Conventions(*(found.pop() if len(found) == 1 else None for found in (marks, orders)))  # type: ignore[arg-type]

    def wanted(self, feature: int) -> Wanted:
        """What to ask a frame for."""
        if self.kinds[feature] == CATEGORY:
            return CATEGORY
        return Trained(self.kinds[feature], self.conventions[feature].over(self.usual_conventions))

    def without_values_of(self, features: Container[int]) -> Schema:
        """The same columns, with no labels or unit for these."""
        return replace(
            self,
            labels=tuple(() if x and i in features else x for i, x in enumerate(self.labels)),
            conventions=tuple(
                x._replace(unit=None) if x.unit and i in features else x for i, x in enumerate(self.conventions)
            ),
        )

    @property
    def pandas_categorical(self) -> list[list[Label]] | None:
        """The value of the last line of LightGBM's model text."""
        lists = self.unplaced_labels or [labels for labels in self.labels if labels is not None]
        return [list(labels) for labels in lists] if lists or self.column_names is not None else None

    @classmethod
    def from_lightgbm(
        cls, feature_names: Iterable[str], categorical: Iterable[int], pandas_categorical: Any = None
    ) -> Schema:
        """The schema of a model file that has none of ours."""
        lists = pandas_categorical or []
        if not isinstance(lists, list) or not all(isinstance(labels, list) for labels in lists):
            raise InputError("The model's pandas_categorical must be a list of lists of labels.")
        unplaced = tuple(tuple(map(plain_label, labels)) for labels in lists)
        schema = cls(tuple(feature_names), tuple(categorical), unplaced_labels=unplaced)
        return schema.with_labels_at(schema.categorical) if len(unplaced) == len(schema.categorical) else schema

    def with_labels_at(self, features: Sequence[int]) -> Schema:
        """Give `unplaced_labels` to these features, in order."""
        placed = dict(zip(features, self.unplaced_labels, strict=True))
        labels = tuple(placed.get(feature) for feature in range(self.n_features))
        return replace(self, kinds=tuple(NUMBER if x is None else CATEGORY for x in labels), labels=labels)

    def joined(self, other: Schema) -> Schema:
        """This schema's features, then the other's."""
        named = self.column_names is not None and other.column_names is not None
        columns = (*(self.column_names or ()), *(other.column_names or ()))
        return Schema(
            self.feature_names + other.feature_names,
            self.categorical + tuple(self.n_features + feature for feature in other.categorical),
            self.kinds + other.kinds,
            self.labels + other.labels,
            columns if named and len(set(columns)) == len(columns) else None,
            conventions=self.conventions + other.conventions,
            offset=self.offset,
        )

    def to_json(self) -> str:
        """One line of ASCII."""
        fields = ("feature_names", "categorical", "kinds", "labels", "column_names", "unplaced_labels")
        content = {"version": FORMAT_VERSION} | {name: getattr(self, name) for name in fields}
        content |= {
            "gaps_are_missing": self.gaps_are_missing,
            "conventions": [[i, *own] for i, own in enumerate(self.conventions) if own != NO_CONVENTIONS],
            "offset": self.offset,
        }
        return json.dumps(content, separators=(",", ":"), allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> Schema:
        try:
            content = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError) as error:
            raise InputError(f"The stored schema is damaged: it is not JSON ({error}).") from None
        _require(isinstance(content, dict) and type(content.get("version")) is int, "version")
        if content["version"] > FORMAT_VERSION:
            raise InputError(f"The schema has format {content['version']}, from a later release. Upgrade Emberboost.")
        if content["version"] < 2:
            content |= {"conventions": [], "offset": None}
        names, categorical, kinds, labels, columns, unplaced = (
            content.get(key)
            for key in ("feature_names", "categorical", "kinds", "labels", "column_names", "unplaced_labels")
        )
        _require(_is_list(names, str), "feature_names")
        count = len(names)
        _require(_is_list(categorical, int) and all(0 <= feature < count for feature in categorical), "categorical")
        _require(_is_list(kinds, str) and len(kinds) == count and set(kinds) <= set(KINDS), "kinds")
        _require(isinstance(labels, list) and len(labels) == count, "labels")
        for kind, entry in zip(kinds, labels, strict=True):
            _require(_is_list(entry, str, int, float, bool) if kind == CATEGORY else entry is None, "labels")
        _require(columns is None or (_is_list(columns, str) and len(columns) == count), "column_names")
        _require(_is_list(unplaced, list) and all(_is_list(x, str, int, float, bool) for x in unplaced), "labels")
        _require("offset" in content and isinstance(content["offset"], str | None), "offset")
        return cls(
            tuple(names),
            tuple(categorical),
            tuple(kinds),
            tuple(None if entry is None else tuple(map(plain_label, entry)) for entry in labels),
            None if columns is None else tuple(columns),
            tuple(tuple(map(plain_label, entry)) for entry in unplaced),
            gaps_are_missing=content.get("gaps_are_missing") is True,
            conventions=_read_conventions(content.get("conventions"), count),
            offset=content["offset"],
        )


def _schema_from_json(text: str) -> Schema:
    return Schema.from_json(text)


def _read_conventions(entries: Any, count: int) -> tuple[Conventions, ...]:
    _require(_is_list(entries, list) and all(len(entry) == 4 for entry in entries), "conventions")
    found = [NO_CONVENTIONS] * count
    for feature, mark, day_first, unit in entries:
        is_valid = mark in (None, ".", ",") and isinstance(day_first, bool | None) and isinstance(unit, str | None)
        _require(is_valid and type(feature) is int and 0 <= feature < count, "conventions")
        found[feature] = Conventions(mark, day_first, unit)
    return tuple(found)


def _is_list(value: Any, *types: type) -> bool:
    return isinstance(value, list) and all(type(item) in types for item in value)


def _require(holds: bool, key: str) -> None:
    if not holds:
        raise InputError(f"The stored schema is damaged: its {key!r} entry is missing or not valid.")
