import pickle
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import emberboost as lgb

FIELDS = ("label", "weight", "init_score", "group", "position")


def model_of(data, **params):
    return lgb.train({"num_leaves": 7, **params}, data, 3).model_to_string()


def with_fields(library, rows):
    X, y = rows
    rng = np.random.default_rng(3)
    extras = {"init_score": rng.normal(size=(900, 3)), "position": rng.integers(5, 50, 900), "group": [100] * 9}
    return library.Dataset(X, y, weight=rng.random(900), params={"verbosity": -1}, **extras).construct()


def test_fields_read_back_as_in_lightgbm(rows, tmp_path):
    ours, theirs = with_fields(lgb, rows), with_fields(lightgbm, rows)
    ours.save_binary(tmp_path / "data.bin")
    for data in (ours, lgb.Dataset(tmp_path / "data.bin").construct(), pickle.loads(pickle.dumps(ours))):
        for name in FIELDS:
            assert_array_equal(data.get_field(name), theirs.get_field(name), strict=True)
            assert_array_equal(getattr(data, name), getattr(theirs, name), strict=True)
        assert [data.feature_num_bin(i) for i in range(4)] == [theirs.feature_num_bin(i) for i in range(4)]
    ours, theirs = (data.subset(range(250, 90, -2)).construct() for data in (ours, theirs))
    for name in FIELDS[:4]:
        assert_array_equal(ours.get_field(name), theirs.get_field(name))


def test_saved_and_pickled_datasets_train_the_same_model(woods, device, tmp_path):
    data = lgb.Dataset(*woods, params={"device_type": device}).save_binary(tmp_path / "data.bin")
    expected = model_of(lgb.Dataset(*woods), device_type="cpu")
    assert model_of(lgb.Dataset(tmp_path / "data.bin"), device_type=device) == expected
    assert model_of(pickle.loads(pickle.dumps(data)), device_type=device) == expected


def test_a_damaged_file_is_refused(rows, tmp_path):
    path = tmp_path / "data.bin"
    lgb.Dataset(rows[0][:40], rows[1][:40]).save_binary(path)
    whole, rng = path.read_bytes(), np.random.default_rng(4)
    for at in rng.integers(24, len(whole), 150):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ rng.integers(1, 256)]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(lgb.InputError):
                lgb.Dataset(path).construct()


def test_one_dataset_serves_any_min_data_in_leaf(rows):
    data = lgb.Dataset(*rows)
    for minimum in (400, 20, 1):
        assert model_of(data, min_data_in_leaf=minimum) == model_of(lgb.Dataset(*rows), min_data_in_leaf=minimum)


def test_other_bins_need_the_raw_data(rows):
    expected = model_of(lgb.Dataset(*rows), max_bin=7)
    assert expected != model_of(lgb.Dataset(*rows))
    assert model_of(lgb.Dataset(*rows, free_raw_data=False).construct(), max_bin=7) == expected
    with pytest.raises(lgb.InputError, match=r"Cannot change max_bin .* free_raw_data=False"):
        model_of(lgb.Dataset(*rows).construct(), max_bin=7)


def test_a_validation_set_binned_apart_is_binned_again_or_refused(rows):
    X, y = rows

    def score(valid):
        return lgb.train({}, lgb.Dataset(X[:600], y[:600]), 3, [valid]).best_score["valid_0"]["l2"]

    assert score(lgb.Dataset(X[600:], y[600:], free_raw_data=False).construct()) == score(lgb.Dataset(X[600:], y[600:]))
    with pytest.raises(lgb.InputError, match="binned apart"):
        score(lgb.Dataset(X[600:], y[600:]).construct())


def test_added_features_equal_one_dataset(rows, device):
    X, y = rows
    left = lgb.Dataset(X[:, :1], y, feature_name=["a"], params={"device_type": device}).construct()
    left.add_features_from(lgb.Dataset(X[:, 1:], feature_name=["a", "b", "c"]).construct())
    assert model_of(left, device_type=device) == model_of(lgb.Dataset(X, y, feature_name=["a", "D2_a", "b", "c"]))


@pytest.mark.parametrize("value", [0, "0", np.array([0]), "name:Column_0"])
def test_categorical_features_may_come_from_the_parameters(rows, value):
    X, y = abs(rows[0] * 3).round(), rows[1]
    expected = model_of(lgb.Dataset(X, y, categorical_feature=[0]))
    assert model_of(lgb.Dataset(X, y), cat_column=value) == expected != model_of(lgb.Dataset(X, y))


def test_a_subset_has_its_rows(woods):
    frame, y = woods
    part = lgb.Dataset(frame, y, free_raw_data=False).subset([9, 3, 5, 700]).subset([1, 3]).construct()
    assert part.get_data().equals(frame.iloc[[5, 700]])
    assert_array_equal(part.get_label(), y[[5, 700]].astype(np.float32))
    with pytest.raises(lgb.InputError, match="800 rows"):
        lgb.Dataset(frame, y).subset([800]).construct()


def test_threads_share_a_dataset(rows):
    data = lgb.Dataset(*rows)
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(model_of, [data] * 3)) == {model_of(lgb.Dataset(*rows))}


def test_a_narrow_validation_set_is_not_told_how_to_predict(rows):
    X, y = rows
    with pytest.raises(lgb.InputError, match=r"data \(3\) .* \(4\)\. A validation set needs the columns"):
        lgb.train({}, lgb.Dataset(X, y), 1, [lgb.Dataset(X[:, :3], y)])


def test_a_validation_file_constructed_by_itself_keeps_its_own_layout(rows, tmp_path):
    X, y = rows
    np.savetxt(tmp_path / "train.csv", np.column_stack([X[:, 0], y, X[:, 1:]]), delimiter=",")
    np.savetxt(tmp_path / "valid.csv", np.column_stack([y, X]), delimiter=",")
    train_set = lgb.Dataset(tmp_path / "train.csv", params={"label_column": "1"})
    valid = lgb.Dataset(tmp_path / "valid.csv", reference=train_set).construct()
    assert valid.get_label().tolist() == train_set.get_label().tolist()


def test_save_binary_does_not_write_over_the_data(tmp_path):
    path, text = tmp_path / "rows.txt", "1,2\n3,4\n"
    path.write_text(text)
    with pytest.raises(lgb.InputError, match="own data"):
        lgb.Dataset(path).save_binary(path)
    assert path.read_text() == text
