"""Rows of every kind of column, and ways to split and compare them."""

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import emberboost as lgb

# The sample is a part of the rows, so that it has to be gathered.
PARAMS = {"num_leaves": 12, "min_data_per_group": 5, "bin_construct_sample_cnt": 700, "verbosity": 0, "device": "cpu"}


def mixed_table(n=2000, seed=0):
    """The label `y` comes first. Some labels and nulls turn up only in late rows."""
    rng = np.random.default_rng(seed)
    late = np.arange(n) > 0.8 * n
    size, count, day = rng.normal(size=n).astype("f4"), rng.integers(-9, 9, n), rng.integers(19000, 19400, n, "i4")
    city, wood, member = rng.integers(1, 7, n) * ~(late & (rng.random(n) < 0.5)), rng.integers(5, size=n), size > 0.3
    y = size + count / 5 + np.sin(3 * city) * 2 + wood % 2 * 2 + day % 400 / 150 + rng.normal(size=n) / 4
    columns = {
        "y": y,
        "size": pa.array(size, mask=rng.random(n) < 0.1),
        "count": pa.array(count, mask=late & (rng.random(n) < 0.2)),
        "city": pa.array(np.array(list("aöczbyd"))[city], mask=rng.random(n) < 0.05),
        "wood": pa.DictionaryArray.from_arrays(wood.astype("i1"), ["oak", "ash", "yew", "elm", "fir"]),
        "day": pa.array(day).cast(pa.date32()),
        "seen": pa.array(rng.integers(0, 2**40, n), pa.timestamp("ms", "Europe/Oslo")),
        "member": pa.array(member, mask=late & (count == 0)),
        "spelt": pa.array(
            [f"{value:.1f}" if is_late else f"{value:.0f}" for value, is_late in zip(y, late[::-1], strict=True)]
        ),
        "code": pa.array([b"\xff%d" % value for value in wood]),
        "nothing": pa.nulls(n),
    }
    return pa.table(columns)


def write_parts(table, folder, cuts, **options):
    folder.mkdir(exist_ok=True)
    bounds = [0, *cuts, table.num_rows]
    paths = [folder / f"part-{i}.parquet" for i in range(len(bounds) - 1)]
    for path, start, stop in zip(paths, bounds, bounds[1:], strict=False):
        parquet.write_table(table.slice(start, stop - start), path, **options)
    return paths


def fit(dataset, rounds=6, **params):
    return lgb.train(PARAMS | params, dataset, rounds)


def fit_in_memory(table, **params):
    return fit(lgb.Dataset(table.drop_columns("y"), table["y"]), **params)


def assert_same_model(ours, expected):
    assert expected.feature_importance().sum() > 20
    assert ours.schema == expected.schema
    assert ours.model_to_string().partition("parameters:")[0] == expected.model_to_string().partition("parameters:")[0]
