import lightgbm
import numpy as np
import pytest

import emberboost
from boosting_kit import (
    BAGGING,
    assert_predictions_close,
    assert_scores_follow_the_model,
    booster_with_validation,
    draws,
    squared_error,
)
from emberboost.base.errors import InputError
from tree_cases import fit, mixed_table, numeric_table, tree_field, trees_text

X, Y = numeric_table(7, 1000)
FOREST = {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1}
DART = {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0.2}
MODES = [{}, FOREST, DART, {"linear_tree": True}, {**FOREST, "linear_tree": True}, {**DART, "linear_tree": True}]


@pytest.mark.parametrize("objective", ["regression", "quantile", "binary"])
def test_a_random_forest_is_lightgbms_when_every_row_is_drawn(objective):
    params = {**FOREST, "bagging_fraction": 1 - 1e-7, "objective": objective, "num_leaves": 4}
    y = Y > 1 if objective == "binary" else Y
    assert_predictions_close(fit(X, y, 3, **params), fit(X, y, 3, lightgbm, **params), X)


def test_a_random_forest_averages_the_means_of_its_bags(device):
    forest = fit(X, Y, 4, num_leaves=6, device_type=device, **FOREST)
    each = []
    for number, leaves in enumerate(forest.predict(X, pred_leaf=True).T):
        bag = draws(3, BAGGING, number, len(Y)) < 0.6
        each.append((np.bincount(leaves[bag], Y[bag]) / np.bincount(leaves[bag]))[leaves])
    np.testing.assert_allclose(forest.predict(X), np.mean(each, axis=0), atol=1e-5)


@pytest.mark.parametrize("x", [X, np.ones_like(X)])
def test_a_random_forest_that_cannot_split_predicts_the_mean(x):
    np.testing.assert_allclose(fit(x, Y + 5, 3, min_data_in_leaf=600, **FOREST).predict(X), Y.mean() + 5, rtol=1e-6)


def test_what_a_random_forest_cannot_do_is_refused():
    with pytest.raises(InputError, match="custom objective"):
        fit(X, Y, objective=squared_error(Y), **FOREST)
    with pytest.raises(InputError, match="init_score"):
        fit(X, Y, data={"init_score": Y}, **FOREST)
    with pytest.raises(InputError, match="only continue a random forest"):
        emberboost.train(FOREST, emberboost.Dataset(X, Y), init_model=fit(X, Y))


@pytest.mark.parametrize("params", [FOREST, {"boosting": "goss", "learning_rate": 0.5}, {"linear_tree": True}])
def test_a_continued_fit_equals_an_unbroken_one(params):
    results, rows = {}, emberboost.Dataset(X, Y)
    first, record = fit(X, Y, 3, num_leaves=6, **params), [emberboost.record_evaluation(results)]
    continued = emberboost.train({"num_leaves": 6, **params}, rows, 2, [rows], init_model=first, callbacks=record)
    assert_predictions_close(continued, fit(X, Y, 5, num_leaves=6, **params), X)
    assert results["training"]["l2"][-1] == pytest.approx(np.mean((continued.predict(X) - Y) ** 2))


def test_boosting_goes_on_from_a_random_forests_mean():
    forest = fit(X, Y, 3, **FOREST)
    continued = emberboost.train({"verbosity": -1}, emberboost.Dataset(X, Y), 2, init_model=forest)
    np.testing.assert_allclose(continued.predict(X, num_iteration=3), forest.predict(X), atol=1e-12)
    assert np.mean((continued.predict(X) - Y) ** 2) < np.mean((forest.predict(X) - Y) ** 2)


@pytest.mark.parametrize("mode", MODES)
def test_scores_follow_the_model_through_every_change(device, mode):
    x, y = mixed_table(1, 1000, n_levels=20)
    classes = {"objective": "multiclass", "num_class": 3, "device_type": device}
    booster = booster_with_validation(x, np.digitize(y, [0, 2]), {"categorical_feature": [4, 5]}, **classes, **mode)
    changes = [
        booster.rollback_one_iter,
        lambda: booster.set_leaf_output(4, 1, 0.25),
        lambda: booster.reset_parameter({"learning_rate": 0.3}),
        lambda: booster.reset_parameter({"num_leaves": 3}),
        lambda: booster.train_set.set_weight(np.linspace(1, 2, len(y))),
    ]
    for change in changes:
        booster.update()
        booster.update()
        change()
        assert_scores_follow_the_model(booster, x)
    booster.update()
    assert_scores_follow_the_model(booster, x)
    assert tree_field(booster, "num_leaves")[-1] == 3


@pytest.mark.parametrize("mode", [*MODES, {"bagging_fraction": 0.04, "bagging_freq": 2}, {"use_quantized_grad": True}])
def test_a_snapshot_resumes_to_the_same_trees_and_scores(device, mode):
    first, second = booster_with_validation(X, Y, **mode), booster_with_validation(X, Y, device_type=device, **mode)
    for _ in range(5):
        first.update()
    trainer = first._training().trainer
    second._training().trainer.restore(list(trainer.forest.trees), trainer.snapshot())
    for booster in [first, second] * 4:
        booster.update()
    assert trees_text(second) == trees_text(first)
    assert second.eval_valid() == first.eval_valid()


def test_a_damaged_snapshot_is_refused():
    x = X.copy()
    x[:, 0] = 0
    booster = booster_with_validation(x, Y)
    booster.update()
    trainer = booster._training().trainer
    trees, arrays = list(trainer.forest.trees), trainer.snapshot()
    damages = [{name: np.zeros(3)} for name in arrays] + [{"barren_rounds": np.array([-1])}]
    for damage in damages:
        with pytest.raises(InputError, match="checkpoint is damaged"):
            trainer.restore(trees, arrays | damage)
    with pytest.raises(InputError, match="does not fit the training data"):
        trainer.restore(fit(X, Y, 1)._forest.trees, arrays)


def test_device_scores_are_a_copy_of_the_scores(device):
    booster = booster_with_validation(X, Y > 0, objective="binary", device_type=device)
    booster.update()
    trainer = booster._training().trainer
    for raw in (True, False, True):
        scores = trainer.scores(1, raw, on_device=True)
        np.testing.assert_allclose(scores.tolist(), [booster.predict(X[:200], raw_score=raw)], atol=1e-12)
        scores[:] = 0
