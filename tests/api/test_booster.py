import copy
import inspect
import json
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import emberboost as lgb

PARAMS = {"objective": "regression", "num_leaves": 7, "learning_rate": 0.3, "verbosity": -1}


def grown(library, rows, rounds=4, **extra):
    booster = library.Booster(PARAMS | extra, library.Dataset(*rows))
    for _ in range(rounds):
        booster.update()
    return booster


def test_every_public_name_and_argument_of_lightgbm_exists():
    def check(ours, theirs):
        wanted = [(p.name, p.kind, p.default) for p in inspect.signature(theirs).parameters.values()]
        found = [(p.name, p.kind, p.default) for p in inspect.signature(ours).parameters.values()]
        assert [entry for entry in found if entry in wanted] == wanted, theirs

    for name in lightgbm.__all__:
        if name.startswith("Dask"):
            continue
        ours, theirs = getattr(lgb, name), getattr(lightgbm, name)
        assert getattr(getattr(lgb, theirs.__module__.partition(".")[2]), name) is ours
        check(ours, theirs)
        for member in dir(theirs) if inspect.isclass(theirs) else ():
            if not member.startswith("_"):
                assert hasattr(ours, member), (name, member)
                if inspect.isfunction(getattr(theirs, member)):
                    check(getattr(ours, member), getattr(theirs, member))


def test_a_model_is_described_as_lightgbm_describes_it(woods):
    frame, y = woods
    theirs = lightgbm.train(PARAMS, lightgbm.Dataset(frame.astype({"wood": "category"}), y), 5)
    ours = lgb.Booster(model_str=theirs.model_to_string())
    pd.testing.assert_frame_equal(ours.trees_to_dataframe(), theirs.trees_to_dataframe(), check_dtype=False, rtol=1e-5)
    assert (ours.lower_bound(), ours.upper_bound()) == pytest.approx((theirs.lower_bound(), theirs.upper_bound()))
    assert_array_equal(ours.feature_importance(iteration=2), theirs.feature_importance(iteration=2))
    for arguments in (("size",), (0, 3, True), (0, [-1, 0, 1], True)):
        found, wanted = ours.get_split_value_histogram(*arguments), theirs.get_split_value_histogram(*arguments)
        assert_array_equal(np.concatenate([*np.asarray(found, object)]), np.concatenate([*np.asarray(wanted, object)]))
    loaded = lightgbm.Booster(model_str=theirs.model_to_string()).params
    assert ours.params == {name: value for name, value in loaded.items() if name != "device_type"}


def test_rollback_undoes_a_round_and_its_scores(rows, device):
    booster, straight = (grown(lgb, rows, rounds, device_type=device) for rounds in (4, 3))
    assert booster.rollback_one_iter().eval_train() == straight.eval_train()
    booster.update(), straight.update()
    assert_array_equal(booster.predict(rows[0]), straight.predict(rows[0]))


def test_scores_follow_a_changed_leaf(rows, device):
    booster = grown(lgb, rows, device_type=device)
    booster.set_leaf_output(1, 2, booster.get_leaf_output(1, 2) + 5)
    assert booster.eval_train()[0].metric_value == pytest.approx(np.mean((booster.predict(rows[0]) - rows[1]) ** 2))
    with pytest.raises(lgb.InputError, match="7 leaves"):
        booster.set_leaf_output(1, 7, 0.0)


def test_changes_between_rounds_act_as_in_lightgbm(rows):
    X, y = rows
    results = []
    for library in (lgb, lightgbm):
        booster = grown(library, (X[:600], y[:600]))
        later = booster.train_set.create_valid(X[600:], y[600:]).construct()
        measured = booster.eval(later, "late")[0][2]
        booster.train_set.set_label(-y[:600])
        booster.update()
        booster.reset_parameter({"num_leaves": 3}).update(train_set=later)
        booster.update(fobj=lambda scores, data: (scores - 1, np.ones_like(scores)))
        results.append([measured, *booster.predict(X)])
    assert_allclose(*results, atol=1e-4)  # Gradients are rounded differently.


@pytest.mark.parametrize("change", [{"max_bin": 7}, {"metric": "rmse"}])
def test_what_is_fixed_cannot_be_reset(rows, change):
    with pytest.raises(lgb.InputError, match="Cannot change"):
        grown(lgb, rows).reset_parameter(change)


def test_refit_matches_lightgbm(rows):
    X, y = rows
    theirs = lightgbm.train(PARAMS, lightgbm.Dataset(X, y), 5)
    ours = lgb.Booster(model_str=theirs.model_to_string())
    weight = np.linspace(0.5, 2, len(y))
    refitted = ours.refit(X, -y, decay_rate=0.3, weight=weight)
    assert_allclose(refitted.predict(X), theirs.refit(X, -y, decay_rate=0.3, weight=weight).predict(X), atol=1e-4)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-12)


def test_the_configuration_round_trips_and_takes_effect(rows):
    source = grown(lgb, rows, lambda_l2=30.0, min_child_samples=50)
    config = source.save_config()
    assert json.loads(config)["params"]["min_data_in_leaf"] == 50
    fresh = lgb.Booster({"verbosity": -1}, lgb.Dataset(*rows)).load_config(config)
    for _ in range(4):
        fresh.update()
    assert_array_equal(fresh.predict(rows[0]), source.predict(rows[0]))
    for booster in (fresh, grown(lgb, rows), lgb.Booster(model_str=grown(lgb, rows).model_to_string())):
        assert booster.load_config(config).save_config() == config
    with pytest.raises(lgb.InputError, match="save_config"):
        fresh.load_config("[]")


def test_copies_and_files_keep_the_best_iteration_and_stay_apart(rows, tmp_path):
    booster = grown(lgb, rows)
    booster.best_iteration, booster.attributes["note"] = 2, "a\nb"
    expected = booster.predict(rows[0], num_iteration=2)
    booster.save_model(tmp_path / "all.txt", num_iteration=-1)
    twins = [copy.deepcopy(booster), pickle.loads(pickle.dumps(booster)), lgb.Booster(model_file=tmp_path / "all.txt")]
    booster.set_leaf_output(0, 0, 99.0)
    for twin in twins:
        assert (twin.num_trees(), twin.best_iteration, twin.attributes) == (4, 2, {"note": "a\nb"})
        assert_array_equal(twin.predict(rows[0]), expected)
        with pytest.raises(lgb.LightGBMError, match="no training data"):
            twin.update()


def test_prediction_arguments(rows):
    X, booster = rows[0][:20], grown(lgb, rows)
    assert_array_equal(booster.predict(X[:1]), booster.predict(X)[:1])
    assert_array_equal(
        booster.predict(X[:1], 1, 2), booster.predict(X, start_iteration_predict=1, num_iteration_predict=2)[:1]
    )
    assert_array_equal(booster.predict(X, leaf_index=True), booster.predict(X, pred_leaf=True))
    sparse = booster.predict(scipy.sparse.csc_matrix(X), pred_contrib=True)
    assert sparse.format == "csc"
    assert_array_equal(sparse.toarray(), booster.predict(X, pred_contrib=True))
    assert_array_equal(booster.predict(np.hstack([X, X]), predict_disable_shape_check=True), booster.predict(X))
    with pytest.warns(UserWarning, match="Did you mean num_threads"):
        booster.predict(X, num_treads=1)


def test_shuffling_keeps_the_sum(rows):
    booster = grown(lgb, rows, 8)
    first, total = booster.predict(rows[0], num_iteration=1), booster.predict(rows[0])
    booster.shuffle_models()
    assert not np.allclose(booster.predict(rows[0], num_iteration=1), first)
    assert_allclose(booster.predict(rows[0]), total, atol=1e-12)


@pytest.mark.parametrize("extra", [{}, {"boosting": "dart", "skip_drop": 0, "drop_rate": 0.5}])
def test_metrics_follow_fields_that_are_set_in_mid_training(rows, device, extra):
    X, y = rows
    booster = grown(lgb, rows, device_type=device, **extra)
    first, second = (booster.train_set.create_valid(X, y) for _ in range(2))
    booster.add_valid(first, "first").add_valid(second, "second").update()
    weight = np.arange(len(y)) % 3
    first.set_label(y + 5).set_weight(weight)
    for _ in range(2):
        errors = booster.predict(X) - y
        expected = [np.average((errors - 5) ** 2, weights=weight), np.mean(errors**2)]
        assert_allclose([result[2] for result in booster.eval_valid()], expected, rtol=1e-6)
        booster.update()
    booster.train_set.set_label(-y)
    assert_allclose(booster.eval_train()[0][2], np.mean((booster.predict(X) + y) ** 2), rtol=1e-6)


@pytest.mark.parametrize(("old_kind", "new_kind"), [("gbdt", "gbdt"), ("rf", "gbdt"), ("rf", "rf")])
def test_scores_follow_a_changed_leaf_of_init_model(rows, device, old_kind, new_kind):
    X, y = rows
    params = PARAMS | {"device_type": device, "feature_fraction": 0.75}
    old = lgb.train(params | {"boosting": old_kind}, lgb.Dataset(X, y), 3)
    before = old.predict(X)
    booster = lgb.train(
        params | {"boosting": new_kind}, lgb.Dataset(X, y), 2, init_model=old, keep_training_booster=True
    )
    booster.add_valid(booster.train_set.create_valid(X[:99], y[:99]), "valid").set_leaf_output(1, 2, 9.0)
    for _ in range(2):
        errors = (booster.predict(X) - y) ** 2
        measured = [result[2] for result in booster.eval_train() + booster.eval_valid()]
        assert_allclose(measured, [errors.mean(), errors[:99].mean()], rtol=1e-6)
        booster.update()
    assert booster.get_leaf_output(1, 2) == 9.0
    assert_array_equal(old.predict(X), before)


def test_a_renamed_column_stands_in_only_when_validation_is_turned_off(woods):
    frame, y = woods
    model, renamed = lgb.train({}, lgb.Dataset(frame, y), 3), frame.rename(columns={"size": "girth"})
    assert_array_equal(model.predict(renamed, validate_features=False), model.predict(frame))
    for data, options in ((renamed, {}), (renamed[["wood", "girth"]], {"validate_features": False})):
        with pytest.raises(lgb.InputError, match="lacks the column 'size'"):
            model.predict(data, **options)


def test_contributions_are_sparse_for_a_sparse_matrix_only(rows, tmp_path):
    X, y = rows[0][:200] * (rows[0][:200] > 0), rows[1][:200]
    model = lgb.train({}, lgb.Dataset(X, y), 3)
    lines = ["0 " + " ".join(f"{i}:{value!r}" for i, value in enumerate(row) if value) for row in X.tolist()]
    (tmp_path / "rows.svm").write_text("\n".join(lines))
    for data in (tmp_path / "rows.svm", pd.DataFrame(X).astype(pd.SparseDtype(float, 0))):
        assert_array_equal(model.predict(data, pred_contrib=True), model.predict(X, pred_contrib=True), strict=True)
