import numpy as np
import pandas as pd
import pytest

import emberboost as lgb
from emberboost.dask_.schemas import agree_on_schema, open_partition
from emberboost.data import read_training_table
from loss_kit import on_shards

N_ROWS = 240


def agreed(parts, categorical="auto"):
    """Two shards take the partitions in turn, and a third has none."""

    def work(rows, shard):
        own = parts[shard.rank :: 2] if shard.rank < 2 else []
        return agree_on_schema([open_partition(part) for part in own], shard, "auto", categorical)

    first, *others = on_shards([0, 1, 2, 3], work)
    assert others == [first, first]
    return first


@pytest.mark.parametrize("seed", range(10))
def test_the_schema_is_that_of_the_whole_frame(seed):
    rng = np.random.default_rng(seed)
    late = np.arange(N_ROWS) > 200
    frame = pd.DataFrame(
        {
            "number": np.where(late, rng.normal(size=N_ROWS), np.nan),
            "text": np.sort(rng.choice(list("dcba"), N_ROWS))[::-1],
            "rare": pd.Series(np.where(late, "x", None), dtype=object),
            "digits": rng.choice(["10", "20"], N_ROWS),
            "measure": np.where(late, "1.5", "2"),
            "grade": np.where(late, "3+", rng.choice(["1", "2"], N_ROWS)),
            "size": pd.Categorical(rng.choice(["s", "m"], N_ROWS), ["s", "m", "l"], ordered=True),
            "listed": pd.Categorical(rng.choice(["z", "y"], N_ROWS), ["z", "unused", "y"]),
            "unlisted": np.where(late, "ash", "oak"),
            "when": pd.Series(pd.date_range("2020", periods=N_ROWS)).where(late),
        }
    )
    cuts = [0, *np.sort(rng.choice(np.arange(1, N_ROWS), 4, replace=False)), N_ROWS]
    parts = [frame.iloc[cuts[i] : cuts[i + 1]].astype({"unlisted": "category"}) for i in range(5)]
    categorical = "auto" if seed % 2 else ["measure", "size"]
    expected = read_training_table(frame.astype({"unlisted": "category"}), "auto", categorical)[1]
    assert agreed(parts, categorical) == expected


@pytest.mark.parametrize(
    ("left", "right", "words"),
    [
        ({"a": [1.0]}, {"b": [1.0]}, "columns differ"),
        ({"a": [1.0]}, {"a": [1.0], "b": [1.0]}, "has 1 columns"),
        ({"a": [1.0]}, {"a": ["x"]}, "'a' is a category in one partition and a number in another"),
        ({"a": pd.Categorical(["x"], ordered=True)}, {"a": pd.Categorical(["y"], ordered=True)}, "CategoricalDtype"),
        ({"a": ["1", "2"] * 30}, {"a": ["oops", "oops"]}, "holds numbers, but a row has 'oops'"),
    ],
)
def test_partitions_that_disagree_are_refused(left, right, words):
    with pytest.raises(lgb.InputError, match=words):
        agreed([pd.DataFrame(left), pd.DataFrame(right)])


def test_long_ids_in_one_partition_make_the_whole_column_labels():
    frame = pd.DataFrame({"id": [1, 2, 2**60, 2**60 + 1], "code": [0, 1, 1, 0]})
    assert agreed([frame[:2], frame[2:]], ["id", "code"]).labels == ((1, 2, 2**60, 2**60 + 1), None)
