"""The stepwise grower makes the tuned growers' trees, and the same ones on every device and any shards."""

import json

import numpy as np
import pytest

from emberboost.base.errors import InputError
from emberboost.boosting import learner
from emberboost.params import resolve_params
from emberboost.tree.stepwise.options import StepwiseOptions
from emberboost.tree.stepwise.step_records import Cost
from tree.test_grower import train_on_shards
from tree_cases import MIXED_CATEGORICAL, fit, mixed_table, numeric_table, trees_text

SHAPING = [
    {"num_leaves": 2},
    {"num_leaves": 300, "min_data_in_leaf": 1},
    {"num_leaves": 20, "max_depth": 4},
    {"min_sum_hessian_in_leaf": 50, "min_gain_to_split": 2},
    {"lambda_l1": 3, "lambda_l2": 30, "max_delta_step": 2},
    {"path_smooth": 25, "max_cat_to_onehot": 50},
    {"max_bin": 1000, "zero_as_missing": True},
    {"bagging_fraction": 0.6, "bagging_freq": 1},
    {"feature_fraction": 0.7, "feature_fraction_bynode": 0.7},
    {"extra_trees": True, "feature_contri": [1, 0.5, 2, 1, 1, 0, 1, 1]},
    {"interaction_constraints": [[0, 1, 4], [1, 2, 5, 6, 7]]},
    {"monotone_constraints": [1, -1, 0, 0, 0, 0, 0, 1], "monotone_penalty": 1.5},
    {"data_sample_strategy": "goss", "learning_rate": 0.6},
    {"use_quantized_grad": True},
]


def random_job(seed):
    rng = np.random.default_rng(seed)
    x, y = mixed_table(seed, int(rng.choice([400, 2500])))
    objective = ("regression", "binary", "multiclass", "l1")[seed % 4]
    if objective in ("binary", "multiclass"):
        y = np.digitize(y, [0] if objective == "binary" else [-1, 1])
    data = {"categorical_feature": MIXED_CATEGORICAL, "weight": rng.lognormal(0, 2, len(x)) if seed % 3 else None}
    params = {"objective": objective, "num_class": 3 if objective == "multiclass" else 1}
    params |= {"min_data_per_group": 10, "cat_smooth": 3, **SHAPING[rng.integers(7)], **SHAPING[seed % len(SHAPING)]}
    return x, y, data, params


def ordered_options(seed, folder):
    path = folder / "forced.json"
    path.write_text(json.dumps({"feature": 7, "threshold": 0.2, "right": {"feature": 4, "threshold": 1}}))
    options = {"monotone_constraints": [1, -1, 1, 0, 0, 0, 0, 0]}
    options["monotone_constraints_method"] = ("advanced", "intermediate", "basic")[seed % 3]
    if seed % 3 == 2 or seed % 2:
        options |= {"cegb_penalty_feature_lazy": [0.004] * 8, "cegb_penalty_feature_coupled": [3] * 8}
    return options | ({"forcedsplits_filename": str(path), "cegb_penalty_split": 0.001} if seed % 5 < 2 else {})


@pytest.mark.parametrize("seed", range(len(SHAPING)))
def test_without_its_options_it_grows_the_tuned_growers_trees(device, seed, monkeypatch):
    x, y, data, params = random_job(seed)
    expected, calls = trees_text(fit(x, y, data=data, **params)), []

    def no_options(params, bins, schema, n_outputs):
        calls.append(params)
        return StepwiseOptions(np.zeros(len(bins.features), Cost.dtype))

    monkeypatch.setattr(learner, "stepwise_options", no_options)
    assert trees_text(fit(x, y, data=data, device_type=device, **params)) == expected
    assert calls


@pytest.mark.parametrize("seed", range(len(SHAPING)))
def test_devices_grow_equal_trees(gpu_device, seed, tmp_path):
    x, y, data, params = random_job(seed)
    params |= ordered_options(seed, tmp_path)
    expected = fit(x, y, data=data, **params)
    assert expected.feature_importance().any()
    assert trees_text(fit(x, y, data=data, device_type=gpu_device, **params)) == trees_text(expected)


def test_the_thread_count_does_not_change_the_trees(tmp_path):
    x, y = mixed_table(1, 60_000)
    params = {"data": {"categorical_feature": MIXED_CATEGORICAL}, **ordered_options(15, tmp_path)}
    assert len({trees_text(fit(x, y, 2, num_threads=n, **params)) for n in (1, 2, 5)}) == 1


@pytest.mark.parametrize("seed", [3, 5, 10])
def test_two_shards_grow_the_trees_of_one(device, seed, tmp_path):
    x, y, data, params = random_job(seed)
    params |= {"verbosity": -1, **ordered_options(seed, tmp_path)}
    (whole,) = train_on_shards(x, y, data["weight"], resolve_params(params | {"device_type": "cpu"}), [0, len(x)])

    params = resolve_params(params | {"device_type": device})
    assert train_on_shards(x, y, data["weight"], params, [0, len(x) // 5, len(x)]) == [whole, whole]


def test_a_pool_that_is_too_small_is_refused_with_the_size_that_works():
    x, y = numeric_table(2)
    with pytest.raises(InputError, match="Set histogram_pool_size=1,"):
        fit(x, y, cegb_penalty_split=0.01, histogram_pool_size=0.5)
    assert fit(x, y, cegb_penalty_split=0.01, histogram_pool_size=1).num_trees() == 3


def test_gradients_that_are_not_finite_are_refused(device, tmp_path):
    x, y = mixed_table(3, 200)
    y[17] = np.inf
    with pytest.raises(InputError, match="17"):
        fit(x, 0 * x[:, 7], objective=lambda *_: (y, np.ones(200)), device_type=device, **ordered_options(5, tmp_path))
