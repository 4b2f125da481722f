"""Damaged models are refused cleanly, or else work. EMBERBOOST_FUZZ_SECONDS makes each run that long."""

import itertools
import json
import os
import random
import re
import time

import numpy as np
import pytest

from emberboost.base.errors import InputError
from emberboost.data.table import ArrayTable
from emberboost.model import dump, read_model, write_text
from emberboost.params import resolve_params
from emberboost.predict import Predictor, predictor
from model_cases import forest_of, lightgbm_model, make_data

SECONDS = float(os.environ.get("EMBERBOOST_FUZZ_SECONDS", "0"))
NUMBERS = b"0 1 -1 2 -2 3 7 31 63 0.5 -0 1e308 1e999 nan NaN inf 65536 2147483647 -2147483648 4294967296".split()
WORDS = [*NUMBERS, b"9" * 19, b"9" * 400, b"", b"null", b"true", b"[]", b"{}", b'""', b"[[1]]", b"\n", b"\xff", b"="]
VALUES = [None, True, -1, 0, 3, 2**31, 2**63, 10**400, 0.5, 1e300, float("nan"), "", "7", "c", [], [[]], [1], [""], {}]


def damage_bytes(content, rng):
    at = rng.randrange(len(content) + 1)
    match rng.randrange(8):
        case 0:
            return content[:at] + content[at + rng.choice([1, 5, 50, 10**6]) :]
        case 1:
            source = rng.randrange(len(content) + 1)
            return content[:at] + content[source : source + rng.choice([1, 10, 200])] + content[at:]
        case 2 | 3:
            return content[:at] + bytes([rng.choice([0, 1, 2, 127, 255, rng.randrange(256)])]) + content[at + 1 :]
    word = re.compile(rb'-?\d[\w.+-]*|"\w*"|null').search(content, at)
    return content[: word.start()] + rng.choice(WORDS) + content[word.end() :] if word else content


def damage_json(content, rng):
    """Replace or drop one value, and keep the syntax sound."""
    document = json.loads(content)
    places, containers = [], [document]
    for container in containers:
        keys = list(container) if isinstance(container, dict) else list(range(len(container)))
        places += [(container, key) for key in keys]
        containers += [container[key] for key in keys if isinstance(container[key], dict | list)]
    if places:
        container, key = rng.choice(places)
        container[key] = rng.choice(VALUES)
        if rng.random() < 0.15:
            del container[key]
    return json.dumps(document).encode()


def text_seeds():
    cases = ("multiclass_with_categories", "linear_with_categories")
    ours = [forest_of(case) for case in cases]
    for forest in ours:
        forest.parameters = {"categorical_feature": "2", "monotone_constraints": "0,1,0,0,0,0"}
    theirs = lightgbm_model("binary_with_categories").model_to_string(num_iteration=2)
    theirs = theirs.replace("pandas_categorical:null", 'pandas_categorical:[["a", 1, 2.5]]')
    return [text.encode() for text in (*(write_text(forest, 0, 2) for forest in ours), theirs)]


def xgboost_seeds(file_format):
    import pandas as pd

    xgboost = pytest.importorskip("xgboost")
    x, y = make_data(n=200)
    frame = pd.DataFrame({"a": x[:, 0], "b": pd.Categorical(np.where(y > 0, "up", "down"))})
    frame["c"] = pd.Categorical((y * 2).astype(int))
    jobs = [
        ({"booster": "dart", "objective": "count:poisson"}, xgboost.DMatrix(frame, abs(y), enable_categorical=True)),
        ({"multi_strategy": "multi_output_tree"}, xgboost.DMatrix(x, np.column_stack([y, -y]))),
    ]
    return [bytes(xgboost.train({"max_depth": 2, **params}, data, 2).save_raw(file_format)) for params, data in jobs]


def use(forest):
    assert len(read_model(write_text(forest)).trees) == len(forest.trees)
    dump(forest)
    table, params = ArrayTable(np.resize(make_data(n=20)[0], (64, forest.n_features))), resolve_params({})
    try:
        for option in ("raw_score", "pred_leaf", "pred_contrib"):
            assert len(Predictor(forest).predict(table, params, **{option: True})) == 64
        Predictor(forest).predict_row(table.array[:1])
    except InputError as error:
        assert re.search("linear trees|objective", str(error))


@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("parser", ["text", "json", "ubj"])
def test_damaged_models_are_refused_or_work(parser, monkeypatch):
    monkeypatch.setattr(predictor, "FEW_WALKS", -1)
    seeds, deadline = text_seeds() if parser == "text" else xgboost_seeds(parser), time.monotonic() + SECONDS
    n_loaded = 0
    for trial in itertools.count():
        if trial >= 400 and time.monotonic() > deadline:
            break
        rng = random.Random(trial)
        content, damage = rng.choice(seeds), damage_json if parser == "json" and trial % 2 else damage_bytes
        for _ in range(rng.choice([1, 1, 2, 4])):
            content = damage(content, rng)
        try:
            forest = read_model(content)
        except InputError:
            continue
        n_loaded += 1
        if forest.n_features < 1000 and forest.n_outputs < 1000:
            use(forest)
    print(f"{parser}: {trial:,} trials, {n_loaded:,} loaded")
    assert 0 < n_loaded < trial
