import re
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emberboost
from emberboost.base.errors import InputError
from emberboost.data import Schema
from emberboost.model import load_model, read_model, write_text
from model_cases import CASES, forest_of, lightgbm_model, make_data, predict, probing_rows

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.mark.parametrize("case", CASES)
def test_lightgbm_loads_our_text_and_predicts_the_same(case, tmp_path):
    forest, original = forest_of(case), lightgbm_model(case)
    x, text = probing_rows(forest, np.float64), write_text(forest)
    (tmp_path / "model.txt").write_bytes(text.encode())

    for loaded in (lightgbm.Booster(model_str=text), lightgbm.Booster(model_file=tmp_path / "model.txt")):
        assert_array_equal(loaded.predict(x), original.predict(x))
        assert loaded.params["num_leaves"] == original.params["num_leaves"]
    assert write_text(read_model(text)) == text


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: "\n" + text.rstrip(),
    ],
)
def test_text_as_editors_save_it(resave):
    text = write_text(forest_of("linear_with_categories"))

    assert write_text(read_model(resave(text))) == text


def test_a_range_of_rounds_is_written_as_lightgbm_writes_it():
    case = "multiclass_with_categories"
    forest, x = forest_of(case), probing_rows(forest_of(case), np.float64)
    forest.best_iteration = 4

    part = read_model(write_text(forest, start_iteration=2, num_iteration=3))

    expected = lightgbm_model(case).predict(x, start_iteration=2, num_iteration=3, raw_score=True)
    assert_array_equal(predict(part, x, raw_score=True), expected)
    assert part.best_iteration == 0
    assert [read_model(write_text(forest, 0, n)).best_iteration for n in (3, 4, -1)] == [0, 4, 4]


def test_pandas_categories_travel_both_ways():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(rng.choice(["s", "m", "l"], 400), ["s", "m", "l"], ordered=True),
            "unit price": rng.normal(size=400),
            "town": pd.Categorical(rng.choice(["Åre", "a\nb", "zed"], 400)),
            "code": pd.Categorical(rng.choice([30, 10, 20], 400)),
        }
    )
    y = frame["size"].cat.codes + 2.0 * (frame["town"] == "Åre") - (frame["code"] == 20) + frame["unit price"]
    original = lightgbm.train({"verbose": -1, "min_data_per_group": 5}, lightgbm.Dataset(frame, y), 10)
    later = frame.assign(town=frame["town"].cat.reorder_categories(["zed", "Åre", "a\nb"]))

    forest = read_model(original.model_to_string())

    assert_array_equal(predict(forest, later), original.predict(frame))
    assert_array_equal(predict(forest, later[5:6]), original.predict(frame[5:6]))
    assert_array_equal(lightgbm.Booster(model_str=write_text(forest)).predict(later), original.predict(frame))


@pytest.mark.parametrize("params", [{"objective": "multiclass", "num_class": 3}, {"zero_as_missing": True}])
def test_lightgbm_predicts_and_explains_a_model_trained_here(params):
    x, y = make_data()
    frame = pd.DataFrame(x, columns=list("abcdef"))
    frame["c"] = pd.Categorical([None if np.isnan(code) else f"town {code:g}" for code in x[:, 2]])
    params = {"device_type": "cpu", "verbose": -1, "min_data_per_group": 5, **params}
    ours = emberboost.train(params, emberboost.Dataset(frame, np.digitize(y, [-1, 1])), 5)

    theirs = lightgbm.Booster(model_str=ours.model_to_string())

    assert ours.feature_importance()[2] > 0
    for options in ({}, {"pred_leaf": True}, {"pred_contrib": True}):
        assert_allclose(theirs.predict(frame, **options), ours.predict(frame, **options), rtol=0, atol=1e-12)


def test_names_and_labels_stay_text(tmp_path):
    names = ("a b", "x\nend of trees\n", 'q"\\=:=', "", "parameters:\u2028é\x00\ud800", "emberboost:{")
    forest = forest_of("regression")
    forest.schema, forest.best_iteration = Schema(names), 5
    forest.class_labels, forest.attributes = ["no\n", 2, True], {"note": "pandas_categorical:[\n"}
    (tmp_path / "model.txt").write_bytes(write_text(forest).encode())

    again, theirs = load_model(tmp_path / "model.txt"), lightgbm.Booster(model_file=tmp_path / "model.txt")

    assert (again.schema, again.best_iteration) == (forest.schema, 5)
    assert (again.class_labels, again.attributes) == (forest.class_labels, forest.attributes)
    assert len(theirs.dump_model()["feature_names"]) == 6
    assert_array_equal(theirs.predict(np.ones((1, 6))), predict(again, np.ones((1, 6))))


def test_infinite_thresholds_and_empty_forests_load_in_lightgbm():
    forest = forest_of("regression")
    forest.trees[0].splits["threshold"][:2] = np.inf, -np.inf
    x = probing_rows(forest, np.float64)
    assert_array_equal(lightgbm.Booster(model_str=write_text(forest)).predict(x), predict(forest, x))

    forest.trees.clear()
    assert read_model(write_text(forest)).trees == []
    assert lightgbm.Booster(model_str=write_text(forest)).num_trees() == 0


def test_lightgbm_refuses_what_it_would_misread():
    forest = forest_of("regression")
    forest.n_outputs = 3

    assert read_model(write_text(forest)).n_outputs == 3
    with pytest.raises(lightgbm.basic.LightGBMError, match="Load it with Emberboost"):
        lightgbm.Booster(model_str=write_text(forest))


def test_format_1_still_opens():
    forest = load_model(SAMPLES / "model-v1.txt")
    rows = pd.DataFrame({"wood type": ["elm", "ash", "elm", "oak"], "age": [1.0, 2.0, np.nan, 9.0]})

    assert (forest.best_iteration, forest.class_labels) == (1, ["bad", "good"])
    assert_allclose(predict(forest, rows, raw_score=True), [-1 + 0.125, 0.5 + 0.125, 2 + 0.125, 0.5 + 0.125])


def test_every_cut_is_noticed():
    text = (SAMPLES / "model-v1.txt").read_text()
    last_needed = text.index("\npandas_categorical") - 1  # That line only repeats the schema, for LightGBM.

    for size in range(last_needed):
        with pytest.raises(InputError, match="Cannot load the model"):
            read_model(text[:size])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("left_child=0 -1", "cycle"),
        ("left_child=-2 1", "no parent or with two|cycle"),
        ("left_child=1 -2", "leaf with no parent or with two"),
        ("left_child=2 -1", "out of range"),
        ("right_child=-2 -4", "out of range"),
        ("left_child=1 99999999999", "no int32"),
        ("split_feature=0 2", "feature outside"),
        ("split_feature=0 -1", "feature outside"),
        ("split_feature=0", "should have 2 values"),
        ("threshold=1 3", "without a set"),
        ("threshold=0 nan", "not a number"),
        ("decision_type=1 14", "unknown decision_type"),
        ("leaf_value=1 inf 2", "not finite"),
        ("leaf_count=1 -1 2", "negative"),
        ("cat_boundaries=1 1", "cat_boundaries"),
        ("cat_boundaries=0 2000000000", "cat_threshold"),
        ("num_leaves=4000000", "should have 4,000,000"),
        ("num_leaves=99999999999", "limits"),
        ("num_tree_per_iteration=0", "limits"),
        ("num_tree_per_iteration=3", "whole rounds"),
        ("num_class=1000000000", "limits"),
        ("max_feature_idx=2000000000", "limits"),
        ("max_feature_idx=2", "feature_names"),
        ("tree_sizes=1 2 3", "lists 3 trees"),
        ("feature_infos=none [1:", "feature_infos"),
        ("emberboost_format=999", "Upgrade"),
        pytest.param("emberboost:" + "[" * 100_000, "nested", id="nesting"),
    ],
)
def test_damage_is_refused_with_its_cause(line, cause):
    name = re.match(r"\w+.", line)[0]
    text = re.sub(f"^{name}.*", line, (SAMPLES / "model-v1.txt").read_text(), count=1, flags=re.MULTILINE)

    with pytest.raises(InputError, match=cause):
        read_model(text)


def test_a_cycle_apart_from_the_root_is_refused():
    forest = forest_of("regression")
    tree = forest.trees[0]
    tree.splits, tree.leaves = tree.splits[:3], tree.leaves[:4]
    tree.splits["left"], tree.splits["right"] = [-1, 2, 1], [-2, -3, -4]

    with pytest.raises(InputError, match="cycle"):
        read_model(write_text(forest))


def test_other_files_are_named(tmp_path):
    for content, cause in ((b"\x80\x04K", "pickle"), (b"a,b\n1,2", "starts with 'a,b'"), (b"[{}]", "save_model")):
        with pytest.raises(InputError, match=cause):
            read_model(content)
    with pytest.raises(InputError, match=r"absent\.txt"):
        load_model(tmp_path / "absent.txt")


EARLY_MODEL = """tree
version=v2
num_class=1
num_tree_per_iteration=1
label_index=0
max_feature_idx=1
{objective}
feature_names=depth width
feature_infos=[0:9] [0:9]

Tree=0
num_leaves=2
num_cat=0
split_feature=1
split_gain=12.5
threshold=4.5
decision_type=2
left_child=-1
right_child=-2
leaf_value=0.25 0.75
leaf_count=30 20
internal_value=0
internal_count=50
shrinkage=1


feature importances:
width=1
{parameters}
pandas_categorical:null
"""


@pytest.mark.parametrize("parameters", ["", "\nparameters:\n[boosting: gbdt]\n"])
@pytest.mark.parametrize("objective", ["objective=regression", "objective=binary sigmoid:1\naverage_output"])
def test_a_whole_model_file_from_before_the_end_of_trees_line_loads(objective, parameters):
    text = EARLY_MODEL.format(objective=objective, parameters=parameters)
    assert_array_equal(predict(read_model(text), np.array([[9.0, 1.0], [0.0, 8.0]])), [0.25, 0.75])
    with pytest.raises(InputError, match="cut short"):
        read_model(text.partition("feature importances")[0])


def test_a_lightgbm_model_takes_its_own_columns_when_their_names_have_blanks(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 4))
    frame = pd.DataFrame(x, columns=["age", " hours", "rate ", " years  here"])
    theirs = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(frame, x.sum(axis=1)), 5)
    ours = emberboost.Booster(model_str=theirs.model_to_string())
    frame.to_csv(tmp_path / "rows.csv", index=False)
    for data in (frame, frame.iloc[:, ::-1], tmp_path / "rows.csv"):
        assert_allclose(ours.predict(data), theirs.predict(frame))
    assert_allclose(ours.predict(frame, validate_features=True), theirs.predict(frame))


def test_parameters_that_lightgbm_4_0_lacks_stay_out_of_its_section():
    x = np.random.default_rng(0).normal(size=(100, 2))
    params = {"early_stopping_min_delta": 0.5, "verbose": -1}
    text = emberboost.train(params, emberboost.Dataset(x, x[:, 0]), 1).model_to_string()
    listed = set(re.findall(r"^\[(\w+):", text.partition("end of parameters")[0], re.MULTILINE))
    assert not listed & {"bagging_by_query", "early_stopping_min_delta", "lambdarank_position_bias_regularization"}
    assert listed <= lightgbm.basic._ConfigAliases._get_all_param_aliases().keys()
    assert emberboost.Booster(model_str=text).params["early_stopping_min_delta"] == 0.5
