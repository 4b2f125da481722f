import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.params import MAIN_NAME, SPECS, from_saved, overlay, resolve_params, to_saved
from emberboost.params.values import read_value


@pytest.fixture(autouse=True)
def default_verbosity(monkeypatch):
    monkeypatch.setattr(log, "_registered", None)
    before = log.verbosity()
    log.set_verbosity(1)
    yield
    log.set_verbosity(before)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("num_leaves", " 63", 63),
        ("num_leaves", np.int64(63), 63),
        ("num_leaves", 63.0, 63),
        ("learning_rate", "1e-2", 0.01),
        ("extra_trees", "+", True),
        ("extra_trees", np.False_, False),
        ("monotone_constraints", "1, 0,-1", (1, 0, -1)),
        ("monotone_constraints", "(1,0)", (1, 0)),
        ("monotone_constraints", np.array([1, -1]), (1, -1)),
        ("interaction_constraints", "[0,1],[2]", ((0, 1), (2,))),
        ("interaction_constraints", "[[0, 1], [2]]", ((0, 1), (2,))),
        ("metric", "AUC,mse,l2", ("auc", "l2")),
        ("metric", {"rmse", "auc"}, ("auc", "rmse")),
        ("metric", "None", ("custom",)),
        ("alpha", "0.1,0.9", (0.1, 0.9)),
        ("alpha", [0.5], 0.5),
        ("seed", 2**32 - 1, -1),
    ],
)
def test_values_and_their_text_forms(name, value, expected):
    assert read_value(SPECS[name], value) == expected


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"num_leaves": 1}, "num_leaves must be >= 2"),
        ({"num_leaves": 7.5}, "should be of type int"),
        ({"max_bin": 2**40}, "32 bits"),
        ({"eta": float("nan")}, "learning_rate"),
        ({"use_missing": "perhaps"}, "type bool"),
        ({"objective": "binnary"}, "Did you mean binary"),
        ({"objective": "multiclass"}, "num_class"),
        ({"objective": "binary", "num_class": 3}, "must be 1"),
        ({"objective": "binary", "metric": "multi_error"}, "don't match"),
        ({"boosting": "rf"}, "same tree every round"),
        ({"boosting": "goss", "subsample": 0.5, "subsample_freq": 1}, "Cannot use bagging in GOSS"),
        ({"linear_tree": True, "zero_as_missing": True}, "zero_as_missing"),
        ({"parser_config_file": "x.json"}, "not supported"),
    ],
)
def test_bad_parameters_are_named(params, words):
    with pytest.raises(InputError, match=words):
        resolve_params(params)


def test_columns_may_be_named():
    names = ("age", "size", "rooms")
    assert read_value(SPECS["monotone_constraints"], {"rooms": 1, 0: -1}, names) == (-1, 0, 1)
    assert read_value(SPECS["interaction_constraints"], [["age", 2], ["size"]], names) == ((0, 2), (1,))
    with pytest.raises(InputError, match="Did you mean rooms"):
        read_value(SPECS["monotone_constraints"], {"room": 1}, names)


def test_a_misspelt_name_offers_the_nearest_even_when_silenced(capsys):
    resolve_params({"num_leavs": 3})
    assert "Unknown parameter: num_leavs. Did you mean num_leaves?" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="Did you mean learning_rate"):
        resolve_params({"learning_rat": 0.3, "verbose": -1})


def test_subsample_without_a_frequency_warns(capsys):
    resolve_params({"subsample": 0.5, "subsample_freq": 1})
    assert capsys.readouterr().out == ""
    resolve_params({"subsample": 0.5})
    assert "subsample_freq" in capsys.readouterr().out


def test_later_parameters_win_under_any_spelling():
    assert resolve_params(overlay({"learning_rate": 0.5, "max_depth": 2}, {"eta": 0.25})).learning_rate == 0.25


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("01.,-[]e na", max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", 0, 9]), inner, max_size=2),
    max_leaves=5,
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(sorted(MAIN_NAME)), anything)
def test_any_value_is_taken_or_refused_cleanly(key, value):
    try:
        params = resolve_params({key: value}, ("a", "b"), warn=False)
    except InputError as error:
        assert str(error)
    else:
        assert hash(params) == hash(resolve_params(vars(params), ("a", "b"), warn=False))


def test_of_two_forced_layouts_the_columns_win(capsys):
    params = resolve_params({"force_col_wise": True, "force_row_wise": True, "verbosity": 0})
    assert (params.force_col_wise, params.force_row_wise) == (True, False)
    assert "opposite layouts" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("params", "hint"),
    [
        ({"alpha": 0.9}, "objective=quantile"),
        ({"objective": "multiclass", "num_class": 3, "unbalance": True}, "objective=binary"),
        ({"objective": "poisson", "tweedie_variance_power": 1.1}, "objective=tweedie"),
        ({"objective": "binary", "eval_at": [3]}, "metric=ndcg"),
        ({"rate_drop": 0.3}, "boosting=dart"),
        ({"linear_lambda": 2}, "linear_tree=true"),
        ({"mc_penalty": 2}, "set monotone_constraints"),
    ],
)
def test_a_parameter_that_nothing_reads_is_reported_even_when_quiet(params, hint):
    with pytest.warns(UserWarning, match=f"Unused parameter.*{hint}") as caught:
        resolve_params(params | {"verbose": -1})
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_a_parameter_that_a_metric_reads_or_that_asks_for_nothing_is_not_reported():
    listing = from_saved(to_saved(resolve_params({"objective": "huber", "alpha": 2, "seed": 3})))
    for params in (
        {"alpha": 0.2, "metric": "quantile"},
        {"boosting": "goss", "top_rate": 0.3},
        {"is_unbalance": False, "scale_pos_weight": 1},
        {"mc_method": "advanced", "mc": [0, 1]},
        listing,
    ):
        assert resolve_params(params | {"verbosity": -1}).verbosity == -1


def test_the_readers_of_each_parameter_exist():
    for spec in SPECS.values():
        assert SPECS["objective"].valid.spellings.keys() >= set(spec.objectives)
        assert SPECS["metric"].valid.spellings.keys() >= set(spec.metrics)
