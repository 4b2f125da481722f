"""The graph's inputs, and the numbers that the trees read from them."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from emberboost.base.errors import InputError
from emberboost.data.labels import MISSING_IN_TEXT, Label, tidy_label
from emberboost.data.schema import CATEGORY, DATETIME, DURATION, NUMBER, TIME, Schema
from emberboost.export.derived import arithmetic, date_part, has_word, look_up
from emberboost.export.graph import DOUBLE, STRING, Graph, Value, strings
from emberboost.model import Forest
from emberboost.model.derived import ARITHMETIC, CELL, DATE_PARTS, LOOKUP, WORD, Derived

_DESCRIPTIONS = {
    NUMBER: "A number; NaN for a gap.",
    CATEGORY: "A label that is a number; NaN for a gap.",
    DATETIME: "Seconds since 1970-01-01 00:00 UTC; NaN for a gap.",
    TIME: "Seconds since midnight; NaN for a gap.",
    DURATION: "Seconds; NaN for a gap.",
}
_LARGEST_EXACT_INTEGER = 2**53
_MOST_COLUMNS = 1000  # Of a wider table, only the columns that are read become inputs.
_GAP = f"(?i){'|'.join(map(re.escape, sorted(MISSING_IN_TEXT)))}"


def input_names(schema: Schema) -> tuple[str, ...]:
    """ONNX needs names that differ and are not empty, as the features' are."""
    names = schema.column_names or schema.feature_names
    return names if all(names) and len(set(names)) == len(names) else schema.feature_names


def are_numbers(labels: Sequence[Label]) -> bool:
    """Whether a double can stand for each of these labels."""
    return len(labels) > 0 and all(not isinstance(x, str) and abs(x) <= _LARGEST_EXACT_INTEGER for x in labels)


class Features:
    """Each feature as a vector of doubles, as in a Table. A column becomes an input when it is first asked for."""

    def __init__(self, graph: Graph, forest: Forest) -> None:
        schema, self._derived = forest.input_schema, forest.derived
        if schema.unplaced_labels and not any(schema.labels):
            raise InputError(
                "Cannot export this model to ONNX: LightGBM saved its categories' labels without saying which columns "
                "they belong to. Train it here, or with unordered categories only."
            )
        self.graph, self.schema, self._names = graph, schema, input_names(schema)
        self._values: dict[int, Value] = {}

    def __getitem__(self, feature: int) -> Value:
        if feature not in self._values:
            number = feature - self.schema.n_features
            self._values[feature] = self._read(feature) if number < 0 else self._derive(self._derived[number])
        return self._values[feature]

    def accept_the_rest(self) -> None:
        """Columns that no tree reads are inputs too, so that a caller's code fits the next model of the same table."""
        for column, labels in enumerate(self.schema.labels if self.schema.n_features <= _MOST_COLUMNS else ()):
            if column not in self._values:
                is_text = labels is not None and not are_numbers(labels)
                self.graph.input(column, self._names[column], STRING if is_text else DOUBLE, "Not used.")

    def _read(self, column: int) -> Value:
        graph, name, labels = self.graph, self._names[column], self.schema.labels[column]
        if labels is None:
            return graph.input(column, name, DOUBLE, _DESCRIPTIONS[self.schema.kinds[column]])
        if are_numbers(labels):
            given = graph.input(column, name, DOUBLE, _DESCRIPTIONS[CATEGORY])
            code = graph.look_up(given, np.array(labels, np.float64), range(len(labels)), len(labels))
        else:
            given = graph.input(column, name, STRING, 'A label; "" for a gap.')
            code = _code_of_text(graph, given, labels)
        is_gap = graph("Equal", code, len(labels))
        if column in self.schema.open:  # Here a new label differs from a gap.
            is_blank = graph("IsNaN", given) if are_numbers(labels) else graph("RegexFullMatch", given, pattern=_GAP)
            is_gap = graph("And", is_gap, is_blank)
        return graph("Where", is_gap, math.nan, graph("Cast", code, to=DOUBLE))

    def _derive(self, feature: Derived) -> Value:
        graph, inputs = self.graph, [self[number] for number in feature.inputs]
        if feature.op in ARITHMETIC:
            return arithmetic(graph, feature.op, *inputs)
        if feature.op in DATE_PARTS:
            return date_part(graph, feature.op, *inputs)
        if feature.op == CELL:
            return graph("Floor", arithmetic(graph, "divide", inputs[0], graph("Identity", feature.width)))
        if feature.op == LOOKUP:
            return look_up(graph, feature, inputs)
        if feature.op == WORD:
            return has_word(graph, feature.word, self._names[feature.inputs[0]], *inputs)
        raise InputError(f"Cannot export this model to ONNX: the derived feature {feature.op!r} has no ONNX form.")


def _code_of_text(graph: Graph, text: Value, labels: Sequence[Label]) -> Value:
    """As `LabelCodes.find`: by the exact text, or else without what cannot be seen. Otherwise one past the last."""
    tidy, exact = {"": len(labels)}, {}
    for code, label in enumerate(map(str, labels)):
        if tidy.setdefault(tidy_label(label), code) != code and label:
            exact[label] = code
    for label, code in list(tidy.items()):  # ONNX cannot normalise text, so other spellings are listed.
        tidy.setdefault(unicodedata.normalize("NFD", label), code)
    # The one piece has no spaces around it. If all rows are blank there is none, and the text itself is taken.
    piece = graph("StringSplit", text, n_outputs=2, maxsplit=0)
    trimmed = graph("Gather", graph("Concat", piece, graph.columns([text]), axis=1), 0, axis=1)
    found = graph.look_up(trimmed, strings(tidy), list(tidy.values()), len(labels))
    if not exact:
        return found
    own = graph.look_up(text, strings(exact), list(exact.values()), -1)
    return graph("Where", graph("Less", own, 0), found, own)
