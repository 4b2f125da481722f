import json
import pickle
from pathlib import Path

import pytest

from emberboost.base.errors import InputError
from emberboost.data import Schema

SAMPLE = Path(__file__).parents[1] / "samples" / "schema-v1.json"
SCHEMA = Schema(
    ("größe\n", "wood", "seen"),
    (1,),
    ("number", "category", "datetime"),
    (None, ("ash", 2**60 + 1, 0.5, True), None),
    ("größe\n", "wood", "seen"),
)


def test_the_first_format_opens():
    assert Schema.from_json(SAMPLE.read_text()) == SCHEMA


def test_json_is_one_ascii_line_and_round_trips():
    text = SCHEMA.to_json()
    assert text.isascii() and "\n" not in text
    assert Schema.from_json(text) == pickle.loads(pickle.dumps(SCHEMA)) == SCHEMA


@pytest.mark.parametrize("key", ["version", "feature_names", "categorical", "kinds", "labels", "column_names"])
@pytest.mark.parametrize("value", [{}, "x", [[[]]] * 3, [-1], [3], 1.5])
def test_a_damaged_entry_is_refused(key, value):
    with pytest.raises(InputError, match="damaged"):
        Schema.from_json(json.dumps(json.loads(SCHEMA.to_json()) | {key: value}))


@pytest.mark.parametrize(("text", "message"), [("[" * 10**5, "damaged"), ("", "damaged"), ('{"version":2}', "Upgrade")])
def test_other_text_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Schema.from_json(text)
