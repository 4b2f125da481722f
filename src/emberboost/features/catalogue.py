"""The features of one fit: their values for training, and their fitted form for the model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberboost.data.schema import DATETIME, Schema, default_names
from emberboost.features.statistics import Keys, coarsened, fit_statistics, fold_statistics
from emberboost.features.task import Floats, Fold, Rows, Task
from emberboost.model import Forest
from emberboost.model.derived import DATE_PARTS, LOOKUP, WORD, Derived, all_names, with_inputs, words_of
from emberboost.model.forest import used_features
from emberboost.model.narrowing import renumbered
from emberboost.predict.deriving import Stage

View = tuple[int, ...]  # The features that one model trains on.

MOST_SMALL_LABELS = 32  # Trees split a category of up to this many labels directly.
LEAST_COUNTED_KEYS = 17
STATISTIC_LEVELS = 16
MOST_WORDS, MOST_WORD_CELLS = 100, 100_000_000  # A column's; and all columns' times the rows.
LEAST_WORD_LABELS, LEAST_WORD_ROWS = 3, 8
MOST_SCANNED_LABELS = 50_000


class Statistic(NamedTuple):
    inputs: View
    output: int  # Of `Task.outputs`; -1 for the count.


class FoldTable(NamedTuple):
    matrix: Floats  # [row, place in the view]. An empty view has one column of zeros.
    rows: Rows  # The task's row for each of the matrix's.
    pairs: list[tuple[Rows, Rows]]  # Each fold's training and held-out rows in the matrix.


class Features:
    """Numbered as in a model: the user's columns, then derived features in the order in which they were added."""

    def __init__(self, task: Task) -> None:
        self.task, self.n_columns = task, task.schema.n_features
        self.derived: list[Derived] = []  # Lookups are empty until `finish`.
        self.statistics: dict[int, Statistic] = {}
        self._values: dict[int, NDArray[Any]] = dict(enumerate(task.matrix.T))
        self._keys: dict[View, Keys] = {}

    def values(self, feature: int) -> NDArray[Any]:
        """Of any feature but a statistic, whose values depend on the fold."""
        return self._values[feature]

    def names(self) -> tuple[str, ...]:
        return all_names(self.task.schema.feature_names, self.derived)

    def op(self, feature: int) -> str | None:
        return self.derived[feature - self.n_columns].op if feature >= self.n_columns else None

    def keys(self, inputs: View) -> Keys:
        if inputs not in self._keys:
            self._keys[inputs] = Keys.of([self.values(feature) for feature in inputs])
        return self._keys[inputs]

    def compute(self, derived: Sequence[Derived], rows: Any = slice(None)) -> Floats:
        """Return [row, feature] for arithmetic or parts of dates, from the kernel that prediction uses."""
        inputs = sorted({feature for own in derived for feature in own.inputs})
        local = [replace(own, inputs=tuple(map(inputs.index, own.inputs))) for own in derived]
        block = np.column_stack([self.values(feature)[rows] for feature in inputs])
        return Stage(local, len(inputs)).apply(block, Schema(default_names(len(inputs))), 1)[:, len(inputs) :]

    def add(self, derived: Derived, values: NDArray[Any] | None) -> int:
        self.derived.append(derived)
        number = self.n_columns + len(self.derived) - 1
        if values is not None:
            self._values[number] = values
        return number

    def add_computed(self, derived: Sequence[Derived]) -> View:
        """Add those that vary."""
        columns = self.compute(derived).T if derived else ()
        return tuple(
            self.add(own, values.copy()) for own, values in zip(derived, columns, strict=True) if varies(values)
        )

    def add_dates(self, column: int) -> View:
        is_date = self.task.schema.kinds[column] == DATETIME
        return self.add_computed([Derived(part, (column,)) for part in DATE_PARTS if is_date])

    def add_statistics(self, inputs: View) -> View:
        task = self.task
        names = [f"share{k}" for k in task.described_classes] if task.n_classes > 2 else ["mean"]
        outputs = list(enumerate(names)) + [(-1, "count")] * (len(self.keys(inputs).table) >= LEAST_COUNTED_KEYS)
        added = tuple(self.add(Derived(LOOKUP, inputs, name), None) for _, name in outputs)
        self.statistics |= {
            number: Statistic(inputs, output) for number, (output, _) in zip(added, outputs, strict=True)
        }
        return added

    def add_words(self, column: int, n_text_columns: int) -> View:
        """Flags for the commonest words that several labels share."""
        labels, values = self.task.schema.labels[column] or (), self.values(column)
        codes = np.where(np.isnan(values), len(labels), values).astype(np.int64)
        counts = np.bincount(codes, minlength=len(labels) + 1)[:-1] if labels else np.zeros(0, np.int64)
        present = np.flatnonzero(counts).tolist()
        n_rows, n_labels = Counter[str](), Counter[str]()
        for code in present[:: len(present) // MOST_SCANNED_LABELS + 1]:
            for word in set(words_of(labels[code])):
                n_rows[word] += int(counts[code])
                n_labels[word] += 1
        shared = [word for word in n_rows if LEAST_WORD_LABELS <= n_labels[word] and LEAST_WORD_ROWS <= n_rows[word]]
        most = min(MOST_WORDS, MOST_WORD_CELLS // (len(values) * n_text_columns))
        places = {word: i for i, word in enumerate(sorted(shared, key=lambda word: (-n_rows[word], word))[:most])}
        flags = np.zeros((len(places), len(labels) + 1), np.float16)
        flags[:, -1] = np.nan
        for code in present if places else ():
            flags[[places[word] for word in words_of(labels[code]) if word in places], code] = 1
        columns = {word: flags[place][codes] for word, place in places.items()}
        return tuple(self.add(Derived(WORD, (column,), word), own) for word, own in columns.items() if varies(own))

    def table(self, view: View, folds: Sequence[Fold], is_copied: bool = False) -> FoldTable:
        """Each fold has its own statistics, so where there are any it gets its own copy of the rows."""
        own_rows = [np.concatenate([fold.train, fold.valid]) for fold in folds]
        statistics = {place: self.statistics[x] for place, x in enumerate(view) if x in self.statistics}
        if statistics or is_copied:
            rows, starts = np.concatenate(own_rows), np.cumsum([0, *map(len, own_rows)])
            places = [np.arange(starts[i], starts[i + 1]) for i in range(len(folds))]
        else:
            rows = np.flatnonzero(np.bincount(np.concatenate(own_rows)))
            places = [np.searchsorted(rows, own) for own in own_rows]
        matrix = np.empty((len(view), len(rows)))
        for place, feature in enumerate(view):
            if place not in statistics:
                matrix[place] = self.values(feature)[rows]
        blocks = [self.task.blocks(fold.train, fold.seed) for fold in folds] if statistics else []
        for inputs in dict.fromkeys(statistic.inputs for statistic in statistics.values()):
            parts = [fold_statistics(self.task, self.keys(inputs), *own) for own in zip(folds, blocks, strict=True)]
            values = np.concatenate(parts, axis=1)
            for place, (own_inputs, output) in statistics.items():
                if own_inputs == inputs:
                    matrix[place] = values[-1] if output < 0 else coarsened(values[output], STATISTIC_LEVELS)
        pairs = [(own[: len(fold.train)], own[len(fold.train) :]) for own, fold in zip(places, folds, strict=True)]
        return FoldTable(matrix.T if view else np.zeros((len(rows), 1)), rows, pairs)

    def categorical(self, view: View) -> list[int]:
        """Places in the view."""
        columns = set(self.task.schema.categorical)
        return [place for place, feature in enumerate(view) if feature in columns]

    def fitted(self, features: Sequence[int]) -> tuple[Derived, ...]:
        """These derived features, with statistics of all rows."""
        derived, tables = [], dict[View, Floats]()
        for feature in features:
            own = self.derived[feature - self.n_columns]
            if feature in self.statistics:
                keys, output = self.keys(own.inputs), self.statistics[feature].output
                if own.inputs not in tables:
                    tables[own.inputs] = fit_statistics(self.task, keys, np.arange(self.task.n_rows))
                values = tables[own.inputs][output] if output >= 0 else np.maximum(tables[own.inputs][-1], 1.0)
                differs = values[:-1] != values[-1]
                own = replace(own, keys=keys.table[differs], values=values[:-1][differs], default=float(values[-1]))
            derived.append(own)
        return tuple(derived)

    def finish(self, forest: Forest) -> Forest:
        """For a forest that numbers features as they are here: add the derived ones that it needs, fitted."""
        schema, split_on = self.task.schema, used_features(forest.trees).tolist()
        kept = sorted(with_inputs(split_on, self.derived, self.n_columns).union(range(self.n_columns)))
        numbers = np.zeros(self.n_columns + len(self.derived), np.int32)
        numbers[kept] = np.arange(len(kept))
        fitted = self.fitted(kept[self.n_columns :])
        derived = [replace(own, inputs=tuple(numbers[list(own.inputs)].tolist())) for own in fitted]
        # Of a text that is read for its words alone, no label is stored. One stays, as a column with none is not read.
        by_label = {*split_on, *(column for own in derived if own.op != WORD for column in own.inputs)}
        by_words = {own.inputs[0] for own in derived if own.op == WORD} - by_label
        labels = tuple(("",) if column in by_words else own for column, own in enumerate(schema.labels))
        trees = [renumbered(tree, numbers) for tree in forest.trees]
        return replace(forest, trees=trees, schema=replace(schema, labels=labels), derived=tuple(derived))


def varies(values: NDArray[Any]) -> bool:
    return bool(np.fmin.reduce(values) < np.fmax.reduce(values) or 0 < np.isnan(values).sum() < len(values))


def first_view(features: Features, columns: Sequence[int], free: Sequence[int]) -> View:
    """These columns, with what always pays to derive from those that are `free` of constraints."""
    task, view = features.task, list[int]()
    sizes = {column: len(features.keys((column,)).table) for column in columns if column in task.schema.categorical}
    n_large = sum(size > MOST_SMALL_LABELS for size in sizes.values())
    for column in columns:
        size = sizes.get(column, 0)
        if size <= MOST_SMALL_LABELS:
            view.append(column)
        if column not in free:
            continue
        view += features.add_dates(column)
        if size > (MOST_SMALL_LABELS if task.n_classes > 2 else 2) and 10 * size <= 9 * task.n_rows:
            view += features.add_statistics((column,))
        if size > MOST_SMALL_LABELS:
            view += features.add_words(column, n_large)
    return tuple(view)
