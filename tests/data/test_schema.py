import json
import pickle
from dataclasses import replace
from pathlib import Path

import pytest

from emberboost.base.errors import InputError
from emberboost.data import Schema
from emberboost.data.schema import Conventions

SAMPLES = Path(__file__).parents[1] / "samples"
SCHEMA = Schema(
    ("größe\n", "wood", "seen"),
    (1,),
    ("number", "category", "datetime"),
    (None, ("ash", 2**60 + 1, 0.5, True), None),
    ("größe\n", "wood", "seen"),
)
SECOND = replace(
    SCHEMA,
    conventions=(Conventions(",", None, "€"), Conventions(), Conventions(None, True)),
    offset="log exposure",
    gaps_are_missing=True,
)


def test_every_format_opens():
    assert Schema.from_json((SAMPLES / "schema-v1.json").read_text()) == SCHEMA
    assert Schema.from_json((SAMPLES / "schema-v2.json").read_text()) == SECOND


def test_json_is_one_ascii_line_and_round_trips():
    text = SECOND.to_json()
    assert text.isascii() and "\n" not in text
    assert Schema.from_json(text) == pickle.loads(pickle.dumps(SECOND)) == SECOND


@pytest.mark.parametrize("entry", [[3, None, None, None], [0, ";", None, None], [0, ",", 1, None], [0, ",", True, 2]])
def test_damaged_conventions_are_refused(entry):
    with pytest.raises(InputError, match="damaged"):
        Schema.from_json(json.dumps(json.loads(SECOND.to_json()) | {"conventions": [entry]}))


@pytest.mark.parametrize(
    "key", ["version", "feature_names", "categorical", "kinds", "labels", "column_names", "conventions"]
)
@pytest.mark.parametrize("value", [{}, "x", [[[]]] * 3, [-1], [3], 1.5])
def test_a_damaged_entry_is_refused(key, value):
    with pytest.raises(InputError, match="damaged"):
        Schema.from_json(json.dumps(json.loads(SCHEMA.to_json()) | {key: value}))


@pytest.mark.parametrize(("text", "message"), [("[" * 10**5, "damaged"), ("", "damaged"), ('{"version":3}', "Upgrade")])
def test_other_text_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Schema.from_json(text)
