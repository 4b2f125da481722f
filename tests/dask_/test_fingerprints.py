"""The grid of tree/fingerprints.py on two worker processes. EMBERBOOST_WHOLE_GRID=1 runs every case."""

import json
import os
from pathlib import Path

import pytest

import emberboost as lgb
from cluster_kit import dealt
from tree.fingerprints import N_CASES, POLICIES, case, digest
from tree_cases import trees_text

EXPECTED = json.loads((Path(__file__).parents[1] / "samples" / "fingerprints.json").read_text())
NUMBERS = range(N_CASES if os.environ.get("EMBERBOOST_WHOLE_GRID") else len(POLICIES))


@pytest.mark.parametrize("number", NUMBERS)
def test_two_workers_grow_the_recorded_trees(client, workers, number, tmp_path):
    x, y, data, params = case(number, tmp_path)
    rows = lgb.Dataset(dealt(client, x, [0, len(y) // 5, len(y)], workers[:2]), y, **data)
    booster = lgb.dask.train(params | {"verbosity": -1, "device_type": "cpu"}, rows, 3, client=client)
    assert digest(trees_text(booster)) == EXPECTED[number]
