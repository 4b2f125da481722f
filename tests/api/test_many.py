import numpy as np
import pytest

import emberboost as lgb
from emberboost.boosting import together
from emberboost.tree.grower import Grower
from tree_cases import MIXED_CATEGORICAL, mixed_table

SETTINGS = [
    {"num_leaves": 7, "learning_rate": 0.5, "early_stopping_round": 3},
    {"num_leaves": 20, "lambda_l2": 3, "bagging_fraction": 0.6, "bagging_freq": 2, "feature_fraction": 0.6, "seed": 4},
    {"max_depth": 3, "objective": "huber", "num_iterations": 9, "min_data_in_leaf": 5},
]
FOLDS = [(np.flatnonzero(np.arange(900) % 2 != k), np.flatnonzero(np.arange(900) % 2 == k)) for k in range(2)]


def summary(booster):
    return booster.model_to_string(), booster.best_iteration, booster.best_score


def test_each_fold_of_each_setting_is_its_separate_fit(rows, device):
    data = lgb.Dataset(*rows).construct()
    models = lgb.train_many([own | {"device_type": device} for own in SETTINGS], data, 25, folds=FOLDS)
    apart = [
        lgb.train(own | {"device_type": "cpu"}, data.subset(kept), 25, [data.subset(held_out)], ["valid"])
        for own in SETTINGS
        for kept, held_out in FOLDS
    ]
    assert list(map(summary, models)) == list(map(summary, apart))
    assert models[0].num_trees() < 20


def test_models_stop_apart_under_one_callback(rows):
    X, y = rows
    data = lgb.Dataset(X[:600], y[:600]).construct()
    options = {"valid_sets": [data.create_valid(X[600:], y[600:])], "callbacks": [lgb.early_stopping(3, verbose=False)]}
    settings = [{"learning_rate": rate} for rate in (0.9, 0.2, 0.5)]
    models = lgb.train_many(settings, data, 40, **options)
    assert list(map(summary, models)) == [summary(lgb.train(own, data, 40, **options)) for own in settings]
    assert len({model.best_iteration for model in models}) == 3


def test_each_model_may_have_callbacks_of_its_own(rows):
    histories = [{} for _ in range(3)]
    lgb.train_many([{}], lgb.Dataset(*rows), 4, folds=3, callbacks=lambda i: [lgb.record_evaluation(histories[i])])
    mean = np.mean([history["valid"]["l2"] for history in histories], axis=0)
    assert mean.tolist() == lgb.cv({}, lgb.Dataset(*rows), 4, nfold=3)["valid l2-mean"]
    with pytest.raises(lgb.InputError, match="of its own"):
        lgb.train_many([{}, {}], lgb.Dataset(*rows), callbacks=[lgb.record_evaluation({})])


def test_models_that_ask_for_other_bins_are_refused(rows):
    with pytest.raises(lgb.InputError, match=r"item 0.*max_bin"):
        lgb.train_many([{"max_bin": 15}, {}], lgb.Dataset(*rows))


def test_an_error_in_one_model_ends_all(rows):
    with pytest.raises(lgb.InputError, match="labels"):
        lgb.train_many([{}, {"objective": "poisson"}], lgb.Dataset(*rows), 10**6)


def assert_as_apart(settings, data, device, n_rounds=6, folds=FOLDS, callbacks=lambda number: [], **options):
    """Every round's results count too, as a batch measures in its own way."""
    models = [(own, *fold) for own in settings for fold in folds]
    curves, curves_apart = ([{} for _ in models] for _ in range(2))
    found = lgb.train_many(
        [own | {"device_type": device} for own in settings],
        data,
        n_rounds,
        folds=folds,
        callbacks=lambda i: [lgb.record_evaluation(curves[i]), *callbacks(i)],
        **options,
    )
    for i, (own, kept, held_out) in enumerate(models):
        watchers = [lgb.record_evaluation(curves_apart[i]), *callbacks(i)]
        sets = data.subset(kept), n_rounds, [data.subset(held_out)], ["valid"]
        apart = lgb.train(own | {"device_type": "cpu"}, *sets, callbacks=watchers, **options)
        assert (summary(found[i]), curves[i]) == (summary(apart), curves_apart[i]), own


OPTIONS = [
    {"objective": "quantile", "alpha": 0.3, "bagging_fraction": 0.7, "bagging_freq": 1},
    {"data_sample_strategy": "goss", "learning_rate": 0.4, "metric": ["r2", "l1"]},
    {"use_quantized_grad": True, "quant_train_renew_leaf": True},
    {"extra_trees": True, "path_smooth": 2, "feature_fraction_bynode": 0.5},
    {"min_gain_to_split": 1e9, "boost_from_average": False},
    {"min_gain_to_split": 60, "learning_rate": 1},
    {"boosting": "dart", "drop_rate": 0.5},
    {"max_depth": 2, "grow_policy": "depthwise"},
]


def test_models_of_any_options_train_together(rows, device):
    assert_as_apart([{"num_leaves": 6} | own for own in OPTIONS], lgb.Dataset(*rows).construct(), device)


def test_classifiers_with_weights_train_together(rows, device):
    X, y = rows
    weights, classes = np.exp(np.sin(np.arange(900))), np.digitize(y, np.quantile(y, [0.3, 0.8]))
    binary = [{"objective": "binary", "metric": ["auc", "binary_error"], "is_unbalance": True, "max_depth": 2}]
    assert_as_apart(binary, lgb.Dataset(X, classes > 1, weight=weights).construct(), device)
    several = {"objective": "multiclass", "num_class": 3, "num_leaves": 5}
    settings = [
        several,
        several | {"metric": "auc_mu", "lambda_l1": 1},
        several | {"multi_strategy": "multi_output_tree"},
    ]
    assert_as_apart(settings, lgb.Dataset(X, classes, weight=weights).construct(), device)


def test_categories_gaps_offsets_and_constraints_train_together(device):
    X, y = mixed_table(0, 900)
    data = lgb.Dataset(X, y, init_score=50 + np.arange(900) % 3, categorical_feature=MIXED_CATEGORICAL).construct()
    monotone = {"monotone_constraints": [int(column not in MIXED_CATEGORICAL) for column in range(X.shape[1])]}
    settings = [{"max_cat_threshold": 2}, {"cat_smooth": 1}, monotone | {"monotone_constraints_method": "intermediate"}]
    assert_as_apart([own | {"num_leaves": 8, "min_data_per_group": 5} for own in settings], data, device)


def test_rankers_train_together(rows, device):
    X, y = rows
    data = lgb.Dataset(X, np.digitize(y, np.quantile(y, [0.5, 0.9])), group=[10] * 90).construct()
    folds = [(np.arange(600), np.arange(600, 900)), (np.arange(300, 900), np.arange(300))]
    settings = [{"objective": name, "num_leaves": 5} for name in ("lambdarank", "rank_xendcg")]
    assert_as_apart(settings, data, device, folds=folds)


def test_a_model_that_overflows_is_reported_as_in_its_own_fit(rows, device):
    settings = [{"objective": "poisson", "learning_rate": rate, "device_type": device} for rate in (0.1, 1e4)]
    with pytest.raises(lgb.InputError, match=r"of row \d+ is .* in round 2"):
        lgb.train_many(settings, lgb.Dataset(rows[0], np.abs(rows[1])), 5)


def test_a_fold_scales_its_gradients_by_its_own_rows(rows, device):
    X, y = rows
    for factor in (1.0, 1.3, 1.6):  # One of them puts the mean near a power of two.
        assert_as_apart([{"num_leaves": 4}], lgb.Dataset(X, factor * y).construct(), device, 3)


def test_folds_may_be_short_or_repeat_rows(rows, device):
    drawn = np.random.default_rng(0).integers(900, size=700)
    folds = [(drawn, np.arange(50)), (np.arange(200), np.arange(200, 300))]
    assert_as_apart([{"num_leaves": 4}, {"num_leaves": 6}], lgb.Dataset(*rows).construct(), device, folds=folds)


def test_callbacks_and_functions_may_steer_single_models(rows, device):
    def undo(env):
        if env.iteration == 2:
            env.model.rollback_one_iter()

    def callbacks(number):
        return {0: [undo], 1: [lgb.reset_parameter(learning_rate=lambda step: 0.1 + 0.1 * (step > 3))]}.get(number, [])

    settings = [{"num_leaves": 4}, {"num_leaves": 6}, {"objective": lambda s, data: (s - data.get_label(), s * 0 + 1)}]
    feval = lambda scores, data: ("mean", float(scores.mean()), True)  # noqa: E731
    assert_as_apart(settings, lgb.Dataset(*rows).construct(), device, callbacks=callbacks, feval=feval)


def test_a_stopped_model_gives_its_place_to_a_waiting_one(rows, device, monkeypatch):
    monkeypatch.setattr(together, "GPU_MODELS", 4)
    monkeypatch.setattr(together, "MODELS_PER_THREAD", 4)
    seen = []
    settings = [{"num_leaves": 4, "num_iterations": n, "num_threads": 1} for n in (9, 2, 3)]
    watch = lambda number: [lambda env: seen.append((number, env.iteration))]  # noqa: E731
    assert_as_apart(settings, lgb.Dataset(*rows).construct(), device, callbacks=watch)
    assert seen.index((2, 1)) < seen.index((4, 0)) < seen.index((0, 3))


def test_on_a_gpu_all_folds_share_one_grower(rows, device, monkeypatch):
    growers, create = [], Grower.__init__
    monkeypatch.setattr(Grower, "__init__", lambda self, *a, **k: growers.append(create(self, *a, **k)))
    lgb.train_many([{"device_type": device, "num_leaves": n} for n in range(2, 12)], lgb.Dataset(*rows), 1, folds=2)
    assert len(growers) == (20 if device == "cpu" else 1)
    growers.clear()
    result = lgb.cv({"device_type": device}, lgb.Dataset(*rows), 4, eval_train_metric=True, return_cvbooster=True)
    assert len(growers) == (5 if device == "cpu" else 1)
    on_cpu = lgb.cv({"device_type": "cpu"}, lgb.Dataset(*rows), 5, eval_train_metric=True, return_cvbooster=True)
    result["cvbooster"].update()
    assert result.pop("cvbooster").dump_model()[3]["tree_info"] == on_cpu.pop("cvbooster").dump_model()[3]["tree_info"]
    assert result == {name: curve[:4] for name, curve in on_cpu.items()}


def test_models_with_and_without_target_statistics_share_the_raw_data(rows):
    X, y = rows
    X, plain = np.c_[X, np.arange(len(y)) % 90], {"verbosity": -1, "categorical_feature": [4]}
    settings = [plain, plain | {"target_statistics": True}]
    for params, model in zip(settings, lgb.train_many(settings, lgb.Dataset(X, y), 3), strict=True):
        assert model.model_to_string() == lgb.train(params, lgb.Dataset(X, y), 3).model_to_string()


def test_a_lone_callback_and_a_second_set_named_valid_are_refused(rows):
    with pytest.raises(TypeError, match="not one callback"):
        lgb.train_many([{}], lgb.Dataset(*rows), folds=2, callbacks=lgb.early_stopping(3))
    with pytest.raises(lgb.InputError, match="another name"):
        lgb.train_many([{}], lgb.Dataset(*rows), 2, lgb.Dataset(*rows), "valid", folds=2)
