import lightgbm
import numpy as np
import pandas as pd
import pytest

import emberboost as lgb

PARAMS = {"target_statistics": True, "num_leaves": 6, "num_threads": 1, "device_type": "cpu", "verbosity": -1}


def shops(n_rows, seed):
    rng = np.random.default_rng(seed)
    shop, x = rng.integers(0, 300, n_rows), rng.normal(size=n_rows)
    frame = pd.DataFrame({"shop": [f"s{own}" for own in shop], "x": x, "kind": rng.choice(["a", "b"], n_rows)})
    return frame.assign(shop=frame.shop.mask(shop % 50 == 0)), shop % 5 + x + rng.normal(0, 0.3, n_rows)


def test_validation_prediction_and_the_file_agree(device, tmp_path):
    (frame, label), (new, new_label) = shops(900, 0), shops(500, 1)

    def fit(**more):
        valid = lgb.Dataset(new, new_label)
        return lgb.train(PARAMS | more, lgb.Dataset(frame, label), 40, [valid])

    model, plain = fit(device_type=device), fit(target_statistics=False)
    error = np.mean((model.predict(new) - new_label) ** 2)
    assert model.best_score["valid_0"]["l2"] == pytest.approx(error, 1e-6)
    assert error < 0.5 * plain.best_score["valid_0"]["l2"]
    assert model.feature_name() == list(frame) and model.predict(new, pred_contrib=True).shape == (500, 4)
    np.testing.assert_array_equal(model.predict(new), fit().predict(new))
    model.save_model(path := tmp_path / "model.txt")
    np.testing.assert_array_equal(lgb.Booster(model_file=path).predict(new), model.predict(new))
    with pytest.raises(lightgbm.basic.LightGBMError, match="needs=emberboost"):
        lightgbm.Booster(model_file=path)


def test_no_held_out_label_reaches_a_fold():
    frame, label = shops(600, 0)
    folds = [(np.arange(400), np.arange(400, 600)), (np.arange(200, 600), np.arange(200))]
    first = lgb.cv(PARAMS, lgb.Dataset(frame, label), 5, folds, return_cvbooster=True)["cvbooster"].boosters[0]
    label[400:] = -label[400:]
    second = lgb.train_many([PARAMS], lgb.Dataset(frame, label), 5, folds=folds)[0]
    np.testing.assert_array_equal(first.predict(frame), second.predict(frame))


def test_what_is_said_of_a_column_holds_for_its_statistics():
    frame, label = shops(600, 0)
    more = {"interaction_constraints": [[0], [1, 2]], "monotone_constraints": [0, 1, 0], "max_bin_by_feature": [9] * 3}
    model = lgb.LGBMRegressor(n_estimators=20, **PARAMS, **more).fit(frame, label)
    change = model.predict(frame.assign(x=1.0)) - model.predict(frame.assign(x=-1.0))
    assert change.min() > 1 and len(np.unique(change.round(9))) <= 2 and model.feature_importances_[0] > 0
    classes = lgb.LGBMClassifier(n_estimators=20, **PARAMS).fit(frame, np.digitize(label, [1, 3]))
    assert classes.score(frame, np.digitize(label, [1, 3])) > 0.7


def test_a_checkpoint_resumes_it(tmp_path):
    frame, label = shops(300, 0)
    for rounds in (3, 6):
        model = lgb.train(PARAMS, lgb.Dataset(frame, label), rounds, callbacks=[lgb.checkpoint(tmp_path / "fit")])
    np.testing.assert_array_equal(model.predict(frame), lgb.train(PARAMS, lgb.Dataset(frame, label), 6).predict(frame))


def test_what_it_cannot_do_is_refused():
    frame, label = shops(200, 0)
    with pytest.raises(lgb.InputError, match="free_raw_data=False"):
        lgb.train(PARAMS, lgb.Dataset(frame, label).construct(), 1)
    plain = lgb.train(PARAMS | {"target_statistics": False}, lgb.Dataset(frame, label), 1)
    with pytest.raises(lgb.InputError, match="cannot continue"):
        lgb.train(PARAMS, lgb.Dataset(frame, label), 1, init_model=plain)
    with pytest.raises(lgb.InputError, match="change the training set"):
        lgb.Booster(PARAMS, lgb.Dataset(frame, label)).update(lgb.Dataset(frame, label))
