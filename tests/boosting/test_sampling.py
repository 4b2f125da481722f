import lightgbm
import numpy as np
import pytest

from boosting_kit import (
    BAGGING,
    BY_WEIGHT,
    GOSS,
    assert_predictions_close,
    booster_with_validation,
    draws,
    fit_reweighted,
    squared_error,
)
from emberboost.base.errors import InputError
from tree_cases import fit, numeric_table, tree_field, trees_text

N = 1000
X, Y = numeric_table(0, N)
FROM_ZERO = {**BY_WEIGHT, "boost_from_average": False}


def rows_seen(booster):
    return [counts.sum() for counts in tree_field(booster, "leaf_count")]


@pytest.mark.parametrize(("period", "seed"), [(1, 3), (2, 11)])
def test_a_bag_is_as_good_as_zero_weights_outside_it(device, period, seed):
    bags = [draws(seed, BAGGING, i // period, N) < 0.6 for i in range(5)]
    options = {"bagging_fraction": 0.6, "bagging_freq": period, "bagging_seed": seed}
    ours = fit(X, Y, 5, device_type=device, **options, **FROM_ZERO)
    assert rows_seen(ours) == [bag.sum() for bag in bags]
    assert_predictions_close(ours, fit_reweighted(X, Y, squared_error(Y), lambda i, g, h: bags[i], 5, **BY_WEIGHT), X)


def test_classes_are_drawn_at_their_own_rates():
    options = {"pos_bagging_fraction": 0.9, "neg_bagging_fraction": 0.2, "bagging_freq": 1}
    ours = fit(X, Y > 1, 3, objective="binary", **options)
    assert rows_seen(ours) == [(draws(3, BAGGING, i, N) < np.where(Y > 1, 0.9, 0.2)).sum() for i in range(3)]


def test_class_rates_without_classes_are_reported(capsys):
    ours = fit(X, Y, 1, pos_bagging_fraction=0.5, bagging_freq=1, verbosity=0)
    assert rows_seen(ours) == [N]
    assert "pos_bagging_fraction and neg_bagging_fraction have no effect" in "".join(capsys.readouterr())


def test_queries_are_drawn_whole():
    sizes = np.tile([3, 30, 17], 20)
    bags = [np.repeat(draws(3, BAGGING, i, N)[sizes.cumsum() - sizes] < 0.5, sizes) for i in range(3)]
    ours = fit(X, Y, 3, data={"group": sizes}, bagging_by_query=True, bagging_fraction=0.5, bagging_freq=1, **FROM_ZERO)
    assert_predictions_close(ours, fit_reweighted(X, Y, squared_error(Y), lambda i, g, h: bags[i], 3, **BY_WEIGHT), X)


def test_bagging_by_query_needs_queries_and_a_refused_change_harms_nothing():
    booster, options = booster_with_validation(X, Y), {"bagging_fraction": 0.5, "bagging_freq": 1}
    booster.update()
    with pytest.raises(InputError, match="needs queries"):
        booster.reset_parameter({"bagging_by_query": True, **options})
    booster.update()
    booster.reset_parameter(options)
    booster.update()
    assert rows_seen(booster) == [N, N, (draws(3, BAGGING, 2, N) < 0.5).sum()]


def test_renewed_leaves_are_the_medians_of_the_bag():
    options = {"bagging_fraction": 0.5, "bagging_freq": 1, "learning_rate": 1}
    ours = fit(X, Y, 1, objective="regression_l1", **options, **FROM_ZERO)
    leaves, bag = ours.predict(X, pred_leaf=True).ravel(), draws(3, BAGGING, 0, N) < 0.5
    medians = [np.median(Y[bag & (leaves == leaf)]) for leaf in range(leaves.max() + 1)]
    np.testing.assert_allclose(tree_field(ours, "leaf_value")[0], medians, atol=1e-6)  # Labels are float32.


def test_a_bag_too_small_to_split_is_not_drawn_again():
    sizes = np.array([(draws(3, BAGGING, i, N) < 0.038).sum() for i in range(20)])
    ours = fit(X, Y, 20, bagging_fraction=0.038, bagging_freq=1, min_data_in_leaf=20)
    grown = rows_seen(ours)[1:]
    assert (sizes[1:10] < 40).any()
    assert len(grown) > 2
    assert set(grown) <= set(sizes[sizes >= 40])
    assert set(grown) & set(sizes[10:])


@pytest.mark.parametrize(("top", "other"), [(0.2, 0.1), (0.05, 0.4)])
def test_goss_equals_a_naive_twin(device, top, other):
    def weights(i, gradient, hessian):
        if i < 2:  # 1 / learning_rate
            return 1.0
        importance, chance = np.abs(gradient * hessian), other / (1 - top)
        is_top = importance >= np.sort(importance)[-int(N * top)]
        return np.where(is_top, 1, (draws(3, GOSS, i, N) < chance) / chance)

    options = {"data_sample_strategy": "goss", "top_rate": top, "other_rate": other, "learning_rate": 0.5}
    ours = fit(X, Y, 5, device_type=device, **options, **FROM_ZERO)
    assert_predictions_close(
        ours, fit_reweighted(X, Y, squared_error(Y), weights, 5, learning_rate=0.5, **BY_WEIGHT), X
    )
    assert_predictions_close(
        ours, fit(X, Y, 5, device_type=device, objective=squared_error(Y), **options, **BY_WEIGHT), X
    )


def test_goss_begins_in_lightgbms_round_and_keeps_about_as_many_rows():
    options = {"objective": "multiclass", "num_class": 3, "boosting": "goss", "learning_rate": 0.3, "num_leaves": 8}
    ours, theirs = (fit(X, np.digitize(Y, [-1, 1]), 5, **library, **options) for library in ({}, {"library": lightgbm}))
    np.testing.assert_allclose(rows_seen(ours), rows_seen(theirs), atol=40)  # Four standard deviations.


def test_goss_follows_a_new_learning_rate_although_the_round_has_begun(gpu_device):
    def trees(device):
        booster = booster_with_validation(X, Y, boosting="goss", device_type=device)
        for rate in (0.1, 0.9, 0.01, 0.5):
            booster.reset_parameter({"learning_rate": rate}).update()
        assert [count == N for count in rows_seen(booster)] == [True, False, True, False]
        return trees_text(booster)

    assert trees(gpu_device) == trees("cpu")


@pytest.mark.parametrize("boosting", ["gbdt", "rf", "dart"])
@pytest.mark.parametrize(
    "sampling", [{"bagging_fraction": 1e-9, "bagging_freq": 1}, {"data_sample_strategy": "goss", "learning_rate": 2}]
)
def test_samples_of_no_row_or_two_leave_the_start_score(device, boosting, sampling):
    x, y = np.arange(5.0)[:, None], np.array([1, 2, 3, 5, 9])
    params = {"objective": "quantile", "alpha": 0.5, "linear_tree": True, "use_quantized_grad": True}
    model = fit(x, y, 3, boosting=boosting, device_type=device, min_data_in_bin=1, **params, **sampling)
    np.testing.assert_array_equal(model.predict(x), 3)
