import numpy as np
import pandas as pd
import pytest

from emberboost.auto.screening import id_columns, leaking_columns
from emberboost.data import read_training_table


def names_of(find, columns, *target):
    table, schema = read_training_table(pd.DataFrame(columns))
    return [schema.feature_names[column] for column in find(table.block(0, table.n_rows), schema, *target)]


def test_ids_are_told_from_measurements_and_sentences():
    rng = np.random.default_rng(0)
    distinct = rng.permutation(10**6)[:200]
    ids = {"counter": np.arange(200), "customerID": distinct, "user_id": distinct, "code": [f"C-{x}" for x in distinct]}
    others = {"price": distinct, "paid": distinct, "shop_id": distinct % 20, "text": [f"a {x}" for x in distinct]}
    assert names_of(id_columns, ids | others | {"index": rng.random(200)}) == list(ids)


@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_leaks_are_told_from_good_features(n_classes):
    rng = np.random.default_rng(0)
    label = np.sort(rng.integers(0, n_classes or 40, 400)).astype(float)  # Sorted, so that ties could mislead.
    leaks = {"scaled": -3 * label + rng.random(400), "spelt": [f"class {x}" for x in label]}
    others = {
        "good": label + rng.normal(0, label.std() / 2, 400),
        "flat": 1.0,
        "name": [f"n{i:03}" for i in range(400)],
    }
    assert names_of(leaking_columns, leaks | others, label, n_classes) == list(leaks)


def test_a_column_that_is_empty_for_one_class_is_a_leak():
    rng = np.random.default_rng(0)
    cancelled, diverted, minutes = rng.random(5000) < 0.1, rng.random(5000) < 0.01, rng.normal(size=5000)
    columns = {
        "air_time": np.where(cancelled | diverted, np.nan, minutes),
        "gusts": np.where(rng.random(5000) < np.where(cancelled, 0.2, 0.8), np.nan, minutes),
    }
    assert names_of(leaking_columns, columns, cancelled * 1.0, 2) == ["air_time"]
