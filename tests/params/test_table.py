import ctypes
import json
from pathlib import Path

import lightgbm
import numpy as np

from emberboost.params import SPECS, Params, from_saved, resolve_params, to_saved
from emberboost.params.reference import reference_page


def lightgbm_aliases():
    buffer, length = ctypes.create_string_buffer(1 << 20), ctypes.c_int64()
    lightgbm.basic._LIB.LGBM_DumpParamAliases(ctypes.c_int64(len(buffer)), ctypes.byref(length), buffer)
    return json.loads(buffer.value)


def saved_by_lightgbm(params):
    X = np.random.default_rng(0).normal(size=(50, 2))
    text = lightgbm.Booster(params, lightgbm.Dataset(X, X[:, 0] > 0, params=params)).model_to_string()
    lines = text.partition("\nparameters:\n")[2].partition("\n\nend of parameters")[0].splitlines()
    return dict(line[1:-1].split(": ") for line in lines)


def test_names_and_aliases_are_lightgbms_in_its_order_of_precedence():
    theirs = lightgbm_aliases()
    assert len(theirs) == 141
    assert {name: list(SPECS[name].aliases) for name in theirs} == theirs


def test_a_model_records_the_entries_and_defaults_that_lightgbm_records():
    theirs, ours = saved_by_lightgbm({"verbosity": -1}), to_saved(resolve_params({"verbosity": -1}))
    assert {name: ours[name] for name in theirs} == theirs


def test_derived_values_are_lightgbms():
    for params in (
        {"seed": 12345},
        {"random_state": -7, "bagging_seed": 9},
        {"max_depth": 3},
        {"max_depth": 3, "max_leaves": 20},
        {"path_smooth": 0.5, "min_data": 0},
        {"min_data_in_leaf": 0, "min_child_weight": 0},
        {"objective": "RMSE", "metric": ["mae", "l1", "mse"]},
        {"app": "binary", "loss": "l1", "eta": 0.5, "shrinkage_rate": 0.25},
        {"eval_at": [9, 2, 4]},
    ):
        params["verbosity"] = -1
        theirs, ours = saved_by_lightgbm(params), to_saved(resolve_params(params))
        assert {name: ours[name] for name in theirs} == theirs, params


def test_saved_values_read_back_exactly():
    params = Params(learning_rate=0.1 + 0.2, interaction_constraints=((0, 1), (2,)), metric=("l2", "l1"), reg_sqrt=True)
    read = from_saved(to_saved(params))
    assert read["learning_rate"] == 0.1 + 0.2
    assert read["interaction_constraints"] == [[0, 1], [2]]
    assert read["metric"] == ["l2", "l1"]
    assert read["reg_sqrt"] is True


def test_a_users_text_cannot_start_a_line_of_the_model_file():
    assert to_saved(Params(label_column='a"\n[objective: x]'))["label_column"] == "a__[objective: x]"


def test_the_reference_page_is_up_to_date():
    page = Path(__file__).parents[2] / "docs" / "parameters.md"
    assert page.read_text() == reference_page() + "\n", (
        "Run: python -m emberboost.params.reference > docs/parameters.md"
    )
