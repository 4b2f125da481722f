"""Splits that every tree starts with."""

import json

import lightgbm
import numpy as np
import pytest

import emberboost
from emberboost.base.errors import InputError
from tree_cases import MIXED_CATEGORICAL, assert_same_splits, fit, mixed_table, numeric_table, tree_field, trees_text


def split(feature, threshold, **children):
    return {"feature": feature, "threshold": threshold, **children}


@pytest.fixture
def forcing(tmp_path):
    def write(content):
        path = tmp_path / "forced.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return {"forcedsplits_filename": str(path)}

    return write


LIBRARIES = (emberboost, lightgbm)
BRANCHING = split(4, 0.3, left=split(1, -0.5, right=split(5, 1)), right=split(2, 0.0, left=split(4, 1.2)))


@pytest.mark.parametrize(
    ("splits", "params"),
    [
        (split(4, 0.3), {}),
        (BRANCHING, {}),
        (BRANCHING, {"num_leaves": 6}),
        (BRANCHING, {"lambda_l2": 0.5, "max_depth": 5}),
        (BRANCHING, {"min_gain_to_split": 3}),
        (BRANCHING, {"interaction_constraints": [[0, 1, 4, 5], [2, 3, 4]]}),
        (split(4, -2.3, right=split(0, 0)), {"min_data_in_leaf": 100}),  # The left leaf is smaller than that.
        (split(0, 0, left=split(0, 1), right=split(1, 0)), {}),  # The second gains nothing, which ends the forcing.
    ],
    ids=str,
)
def test_trees_are_lightgbms_split_for_split(forcing, splits, params):
    x, y = numeric_table(1)
    params = params | forcing(splits)
    # In later trees LightGBM measures the root's gain from a value that is left over from the tree before.
    assert_same_splits(fit(x, y, 1, **params), fit(x, y, 1, library=lightgbm, **params))
    if "min_gain_to_split" not in params:
        np.testing.assert_allclose(*(fit(x, y, library=lib, **params).predict(x) for lib in LIBRARIES), atol=1e-6)


def test_a_category_and_missing_values_go_left_as_in_lightgbm(forcing):
    x, y = mixed_table(2, n_levels=20)
    params = {"data": {"categorical_feature": MIXED_CATEGORICAL}, **forcing(split(5, 37, right=split(1, 0.5)))}
    ours = fit(x, y, **params)
    np.testing.assert_allclose(ours.predict(x), fit(x, y, library=lightgbm, **params).predict(x), atol=1e-6)
    assert tree_field(ours, "internal_count")[0][1] == np.sum(x[:, 5] != 37)


def test_a_feature_may_be_named(forcing):
    x, y = numeric_table(3)
    assert trees_text(fit(x, y, **forcing(split("Column_4", 0.3)))) == trees_text(fit(x, y, **forcing(split(4, 0.3))))


@pytest.mark.parametrize(("params", "expected"), [({"num_leaves": 3}, [4, 1]), ({"max_depth": 2}, [4, 1, 2])], ids=str)
def test_the_size_of_a_tree_still_binds(forcing, params, expected):
    x, y = numeric_table(4)
    assert tree_field(fit(x, y, **params, **forcing(BRANCHING)), "split_feature")[0].tolist() == expected


def test_features_that_were_not_sampled_are_still_forced(forcing):
    x, y = numeric_table(5)
    booster = fit(x, y, 8, feature_fraction=0.34, **forcing(split(4, 0.3, left=split(1, 0))))
    assert [features[:2].tolist() for features in tree_field(booster, "split_feature")] == [[4, 1]] * 8


@pytest.mark.parametrize("method", ["basic", "intermediate", "advanced"])
def test_monotone_constraints_win(forcing, method):
    x, y = numeric_table(6)
    params = {"monotone_constraints": [1, 1, 0, 0, 0, 0], "monotone_constraints_method": method}
    booster = fit(x, y, **params, **forcing(split(0, 0, left=split(1, 0.5, right=split(1, 1.2)))))
    assert tree_field(booster, "split_feature")[0][0] == 0
    for column in (0, 1):
        probe = np.repeat(x[:100], 50, axis=0)
        probe[:, column] = np.tile(np.linspace(-3, 3, 50), 100)
        assert np.diff(booster.predict(probe).reshape(100, 50)).min() >= 0


@pytest.mark.parametrize(
    ("splits", "message"),
    [(split(3, 7), "Column_3"), (split(4, 99), "Column_4"), (split(0, 1e9), "Column_0"), (split(0, -1e9), None)],
    ids=str,
)
def test_a_split_that_cannot_divide_the_rows_is_reported(forcing, capsys, splits, message):
    x, y = mixed_table(7, 1000, n_levels=5)
    data = {"categorical_feature": MIXED_CATEGORICAL}
    if message is None:
        splits, message = {**splits, "right": splits}, "gains nothing"
    booster = fit(x, y, data=data, verbosity=0, **forcing(splits))
    printed = capsys.readouterr()
    assert (printed.out + printed.err).count(message) == 1
    assert len(tree_field(booster, "split_feature")[0]) == 30


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"{", "not valid JSON"),
        (b"\xff\x00\xfe", "not valid JSON"),
        (b"[" * 200_000, "not valid JSON"),
        ([], "root .* needs a feature and a threshold"),
        (split(0, 0, left={"feature": 1}), r"root\.left .* needs a feature and a threshold"),
        (split(0, 1e9, right=split(6, 0)), r"includes feature index 6, .* columns 0 to 5.* root\.right "),
        (split(-1, 0), "index -1"),
        (split(0.5, 0), "index 0.5"),
        (split("age", 0), "index 'age'"),
        (split([0], 0), r"index \[0\]"),
        (split(0, "1"), "not a finite number"),
        (split(0, float("nan")), "not a finite number"),
        (split(0, 10**400), "not a finite number"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused(forcing, content, message):
    with pytest.raises(InputError, match=message):
        fit(*numeric_table(8, 100), **forcing(content))


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"absent.json.* cannot be read"):
        fit(*numeric_table(8, 100), forcedsplits_filename=str(tmp_path / "absent.json"))
