import json

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from emberboost.model import dump
from model_cases import CASES, forest_of, lightgbm_model, make_data, predict


@pytest.mark.parametrize("case", ["multiclass_with_categories", "constant"])
def test_importances_and_bounds_match_lightgbm(case):
    forest, oracle = forest_of(case), lightgbm_model(case)

    for rounds in (-1, 4):
        assert_array_equal(forest.feature_importance("split", rounds), oracle.feature_importance("split", rounds))
        # The text keeps six digits of a gain.
        assert_allclose(forest.feature_importance("gain", rounds), oracle.feature_importance("gain", rounds), rtol=1e-5)
    assert (forest.lower_bound(), forest.upper_bound()) == pytest.approx((oracle.lower_bound(), oracle.upper_bound()))


def test_a_tree_scales_and_shifts_its_linear_leaves_too():
    forest, x = forest_of("linear_with_categories"), make_data(1, 100)[0]
    before = predict(forest, x)

    forest.trees = [tree.scaled(0.5).shifted(1.0) for tree in forest.trees]

    assert_allclose(predict(forest, x), before / 2 + len(forest.trees), rtol=1e-13)


def assert_same_document(ours, theirs, key=""):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        for name in theirs:
            assert_same_document(ours[name], theirs[name], name)
    elif isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same_document(*pair, key)
    elif isinstance(theirs, float):
        # LightGBM keeps gains as float32, and reads numbers other than thresholds and leaves a few bits off.
        assert ours == pytest.approx(theirs, rel={"split_gain": 1e-7, "threshold": 0, "leaf_value": 0}.get(key, 1e-14))
    else:
        assert ours == theirs, key


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("rounds", [{}, {"num_iteration": 2}])
def test_the_dump_matches_lightgbm(case, rounds):
    expected = lightgbm.Booster(model_str=lightgbm_model(case).model_to_string()).dump_model(**rounds)

    assert_same_document(dump(forest_of(case), **rounds), expected)


def test_the_dump_is_strict_json():
    forest = forest_of("regression")
    forest.trees[0].splits["threshold"][0] = np.inf

    assert json.loads(json.dumps(dump(forest), allow_nan=False))["tree_info"][0]["tree_structure"]["threshold"] == 1e300
