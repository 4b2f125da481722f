"""The earlier trees of a continued model read the new data as they did, however it is typed or ordered."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import emberboost as lgb
from user_kit import BASE

STEP, NOISE = np.arange(400) % 4, np.random.default_rng(0).normal(size=400)
SIZE, DAY, Y = 10 + 10 * STEP, pd.Timestamp("2024-01-01") + pd.to_timedelta(STEP, "D"), 2 * STEP + NOISE


@pytest.mark.parametrize(
    ("first", "later", "categorical"),
    [
        (SIZE, pd.Categorical(SIZE), "auto"),
        (SIZE, pd.Categorical(SIZE, ordered=True), "auto"),
        (SIZE, pd.Categorical(SIZE), ["k"]),
        (SIZE, SIZE.astype(str), "auto"),
        (SIZE, pd.array([None] * 400, "string"), "auto"),
        (pd.Categorical(SIZE), SIZE, "auto"),
        (DAY, np.nan, "auto"),
    ],
)
def test_a_column_keeps_the_kind_that_the_earlier_trees_split(first, later, categorical):
    frame = pd.DataFrame({"k": first, "noise": NOISE})
    earlier = lgb.train(BASE, lgb.Dataset(frame, Y, categorical_feature=categorical), 5)
    continued = lgb.train(BASE, lgb.Dataset(frame.assign(k=later), Y), 2, init_model=earlier)
    assert_array_equal(continued.predict(frame, num_iteration=5), earlier.predict(frame))


def test_a_column_that_was_empty_takes_the_kind_of_the_new_data():
    frame = pd.DataFrame({"k": np.array(list("abcd"))[STEP], "noise": NOISE})
    earlier = lgb.train(BASE, lgb.Dataset(frame.assign(k=np.nan), Y), 2)
    assert np.abs(lgb.train(BASE, lgb.Dataset(frame, Y), 40, init_model=earlier).predict(frame) - Y).mean() < 0.3


def test_constraints_by_name_follow_reordered_columns():
    frame, params = pd.DataFrame({"k": SIZE, "noise": NOISE}), BASE | {"monotone_constraints": {"k": -1}}
    earlier = lgb.train(params, lgb.Dataset(frame, Y), 2)
    in_order, reordered = (
        lgb.train(params, lgb.Dataset(frame[names], Y), 5, init_model=earlier)
        for names in (["k", "noise"], ["noise", "k"])
    )
    assert_array_equal(reordered.predict(frame), in_order.predict(frame))
