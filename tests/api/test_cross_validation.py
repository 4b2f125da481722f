import pickle

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, StratifiedKFold, TimeSeriesSplit

import emberboost as lgb
from emberboost.api.folds import make_folds

PARAMS = {"num_leaves": 7, "learning_rate": 0.3, "verbosity": -1}


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ({}, {"nfold": 3, "seed": 5, "eval_train_metric": True}),
        ({"early_stopping_round": 2}, {"shuffle": False, "metrics": ["rmse", "l2"]}),
        ({}, {"folds": TimeSeriesSplit(2), "fpreproc": lambda a, b, params: (a, b, params | {"num_leaves": 2})}),
    ],
)
def test_curves_are_lightgbms_and_a_continuous_target_needs_no_option(rows, extra, arguments):
    ours = lgb.cv(PARAMS | extra, lgb.Dataset(*rows), 20, **arguments)
    theirs = lightgbm.cv(PARAMS | extra, lightgbm.Dataset(*rows), 20, stratified=False, **arguments)
    assert list(ours) == list(theirs)
    assert_allclose(list(ours.values()), list(theirs.values()), atol=1e-4)  # Gradients are rounded differently.


def test_folds_are_scikit_learns(rows):
    X, rng = rows[0], np.random.default_rng(5)
    label = rng.choice([2, 0, 1], 900, p=[0.7, 0.2, 0.1])
    sizes = np.diff(np.r_[0, np.sort(rng.choice(np.arange(1, 900), 60, replace=False)), 900])
    for data, wanted in (
        (lgb.Dataset(X, label), StratifiedKFold(4, shuffle=True, random_state=9).split(X, label)),
        (lgb.Dataset(X, label, group=sizes), GroupKFold(4).split(X, groups=np.repeat(np.arange(61), sizes))),
    ):
        found = make_folds(data.construct(), "multiclass", 4, True, True, 9)
        for (_, our_rows), (_, their_rows) in zip(found, wanted, strict=True):
            assert_array_equal(our_rows, their_rows)


def test_the_data_is_binned_once_and_devices_agree(rows, device, monkeypatch):
    from emberboost.binning.binned_set import BinnedSet

    expected = lgb.cv(PARAMS | {"device_type": "cpu"}, lgb.Dataset(*rows), 3, nfold=2)
    data = lgb.Dataset(*rows, params={"device_type": device}).construct()
    monkeypatch.delattr(BinnedSet, "build")
    assert lgb.cv(PARAMS | {"device_type": device}, data, 3, nfold=2) == expected


def test_the_boosters_are_saved_together(rows, tmp_path):
    boosters = lgb.cv(PARAMS | {"early_stopping_round": 1}, lgb.Dataset(*rows), nfold=2, return_cvbooster=True)[
        "cvbooster"
    ]
    path = tmp_path / "folds.json"
    boosters.save_model(path)
    for twin in (lgb.CVBooster(path), pickle.loads(pickle.dumps(boosters)), lightgbm.CVBooster(path)):
        assert twin.best_iteration == boosters.best_iteration > 0
        assert_allclose(twin.predict(rows[0]), boosters.predict(rows[0]), atol=1e-12)
