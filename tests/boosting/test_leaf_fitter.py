import pickle

import lightgbm
import numpy as np
import pytest

import emberboost
from boosting_kit import BAGGING, assert_predictions_close, draws
from emberboost.base.errors import InputError
from emberboost.binning.binned_set import BinnedSet
from emberboost.boosting import leaf_fitter
from tree_cases import fit, mixed_table, numeric_table, trees_text

X, Y = numeric_table(3, 1500)
LINEAR = {"linear_tree": True, "num_leaves": 6, "learning_rate": 0.5}


@pytest.mark.parametrize("options", [{}, {"linear_lambda": 30}, {"lambda_l2": 5, "max_bin": 15}])
def test_linear_trees_are_lightgbms(device, options):
    ours = fit(X, Y, 4, device_type=device, **LINEAR, **options)
    assert_predictions_close(ours, fit(X, Y, 4, lightgbm, **LINEAR, **options), X)
    np.testing.assert_allclose(lightgbm.Booster(model_str=ours.model_to_string()).predict(X), ours.predict(X))


def test_missing_values_categories_and_classes_are_treated_as_in_lightgbm():
    x, y = mixed_table(0, 2000)
    x, data = x[:, :5], {"categorical_feature": [4]}
    assert_predictions_close(*(fit(x, y, 4, library, data, **LINEAR) for library in (emberboost, lightgbm)), x)
    params = {**LINEAR, "objective": "multiclass", "num_class": 3, "num_leaves": 3, "linear_lambda": 1}
    labels = np.digitize(Y, [-1, 1])
    assert_predictions_close(fit(X, labels, 3, **params), fit(X, labels, 3, lightgbm, **params), X)


def test_leaves_are_the_least_squares_fits_of_their_rows_in_the_bag():
    """One column is far from zero, one is constant within leaves, and two are proportional."""
    rng = np.random.default_rng(0)
    a, b, flag = rng.normal(size=1500), rng.normal(size=1500), rng.integers(2, size=1500)
    x, y = np.column_stack([a + 1e4, b, 3 * b, flag]), np.float32(a * b + 3 * flag + np.abs(a))
    params = {**LINEAR, "learning_rate": 1, "num_leaves": 12, "bagging_fraction": 0.7, "bagging_freq": 1}
    ours = fit(x, y, 2, feature_fraction_bynode=0.6, **params)
    residuals, step = y - ours.predict(x, num_iteration=1), ours.predict(x, start_iteration=1)
    leaves, bag = ours.predict(x, pred_leaf=True)[:, 1], draws(3, BAGGING, 1, len(y)) < 0.7

    def check(node, columns):
        if "leaf_index" in node:
            rows = bag & (leaves == node["leaf_index"])
            design = np.column_stack([np.ones(rows.sum()), (x - x.mean(axis=0))[rows][:, sorted(columns)]])
            expected = design @ np.linalg.lstsq(design, residuals[rows], rcond=1e-10)[0]
            np.testing.assert_allclose(step[rows], expected, atol=1e-5)  # Gradients are float32.
        else:
            for side in ("left_child", "right_child"):
                check(node[side], columns | {node["split_feature"]})

    check(ours.dump_model()["tree_info"][1]["tree_structure"], set())


def test_leaves_with_too_few_rows_or_infinite_values_stay_constant():
    x = X[:60].copy()
    x[::7, 0] = np.inf
    ours = fit(x, Y[:60], 3, **{**LINEAR, "num_leaves": 40, "min_data_in_leaf": 1, "min_data_in_bin": 1})
    assert ours.num_trees() == 3
    assert np.isfinite(ours.predict(x)).all()


def test_batches_of_sums_do_not_change_the_trees(monkeypatch):
    whole = trees_text(fit(X, Y, 3, **LINEAR))
    monkeypatch.setattr(leaf_fitter, "BATCH_SUMS", 7)
    monkeypatch.setattr(leaf_fitter, "CHUNK_ROWS", 50)
    assert trees_text(fit(X, Y, 3, **LINEAR)) == whole


def test_raw_values_are_copied_and_follow_subsets_pickles_and_files(tmp_path):
    x, params = X.copy(), {"verbosity": -1, "device_type": "cpu", **LINEAR}
    dataset = emberboost.Dataset(x, Y, params=params).construct()
    x[:] = 0
    dataset.save_binary(tmp_path / "rows.bin")
    expected = trees_text(fit(X, Y, 3, **LINEAR))
    copies = pickle.loads(pickle.dumps(dataset)), emberboost.Dataset(tmp_path / "rows.bin"), dataset.subset(range(1500))
    for rows in (dataset, *copies):
        assert trees_text(emberboost.train(params, rows, 3)) == expected
    arrays = dataset._bins.binned.to_arrays()
    with pytest.raises(InputError, match="raw values have the wrong shape"):
        BinnedSet.from_arrays(arrays | {"values": arrays["values"][:-1]})


def test_what_linear_trees_cannot_do_is_refused():
    with pytest.raises(InputError, match="would break monotone_constraints"):
        fit(X, Y, monotone_constraints=[1, 0, 0, 0, 0, 0], **LINEAR)
    with pytest.raises(InputError, match="linear_tree"):
        emberboost.train(LINEAR, emberboost.Dataset(X, Y).construct())
