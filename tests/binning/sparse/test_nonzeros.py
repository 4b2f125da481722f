"""Sparse bins are the dense ones, however they were made, cut, joined or stored."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import emberboost as lgb
from emberboost.binning.binned_set import BinnedSet
from emberboost.data import read_table, read_training_table, table
from emberboost.params import resolve_params
from sparse_cases import SPARSE_CATEGORICAL, compressed, sparse_table
from tree_cases import fit, trees_text

PARAMS = {"verbosity": -1, "device_type": "cpu", "num_leaves": 10}
SAMPLES = Path(__file__).parents[2] / "samples" / "api"
STORED_X, STORED_Y = compressed(np.eye(20)[np.arange(120) % 20]), np.minimum(np.arange(120) % 20, 3)


def binned(data, **params):
    source, schema = read_training_table(data, categorical_feature=SPARSE_CATEGORICAL)
    return BinnedSet.build(source, schema, resolve_params(PARAMS | params))


def cells_of(result):
    """Every bin as [feature, row], read from the stored arrays alone."""
    arrays, bins = result.to_arrays(), result.bins
    if "planes" in arrays:
        planes, places = arrays["planes"].astype(int), bins.features[["first_plane", "n_planes"]].tolist()
        return np.array([sum(planes[first + byte] << (8 * byte) for byte in range(n)) for first, n in places])
    cells = np.repeat(bins.zero_bins[:, None], result.n_rows, axis=1)
    cells[np.repeat(np.arange(len(cells)), np.diff(arrays["entry_starts"])), arrays["entry_rows"]] = arrays[
        "entry_bins"
    ]
    return cells


def assert_same_bins(ours, dense):
    assert ours.mappers == dense.mappers
    assert ours.feature_infos == dense.feature_infos
    assert_array_equal(cells_of(ours), cells_of(dense))


@pytest.mark.parametrize("seed", range(12))
def test_bins_equal_those_of_dense_input(seed, monkeypatch):
    monkeypatch.setattr(table, "_PIECE_ENTRIES", 5000)
    rng = np.random.default_rng(seed)
    x = sparse_table(seed, int(rng.choice([40, 1500, 15_000])))[0]
    params = {
        "max_bin": int(rng.choice([2, 3, 16, 255, 600])),
        "min_data_in_bin": int(rng.choice([1, 3, 30])),
        "bin_construct_sample_cnt": int(rng.choice([30, 1000, 200_000])),
        "zero_as_missing": seed % 3 == 1,
        "use_missing": seed % 4 != 2,
        "is_enable_sparse": seed != 5,
        "num_threads": 3,
    }
    assert_same_bins(binned(compressed(x), **params), binned(x, **params))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32])
@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.csc_matrix, scipy.sparse.coo_matrix])
def test_any_type_with_stored_zeros_and_duplicates(dtype, form):
    rng = np.random.default_rng(0)
    stored = (rng.integers(4, size=3000).astype(dtype), rng.integers(120, size=3000), 6 * np.arange(501))
    matrix = form(scipy.sparse.csr_matrix(stored, (500, 120)))
    before = matrix.data.copy()
    assert_same_bins(binned(matrix), binned(matrix.toarray()))
    assert_array_equal(matrix.data, before)


def test_storage_follows_the_density_and_the_parameter():
    x = sparse_table(0)[0]
    assert binned(compressed(x)).is_sparse
    assert not binned(compressed(x), is_enable_sparse=False).is_sparse
    assert not binned(compressed(x[:, :10])).is_sparse
    assert_same_bins(binned(compressed(x[:, :10])), binned(x[:, :10]))


@pytest.mark.parametrize("rows", [[5, 9, 700], [700, 5, 5, 9, 0], list(range(0, 1500, 2))])
def test_subsets(rows):
    x = sparse_table(0)[0]
    assert_same_bins(binned(compressed(x)).subset(np.array(rows)), binned(x).subset(np.array(rows)))


def test_cross_validation_equals_that_of_dense_input(device):
    x, y = sparse_table(1)
    params, options = PARAMS | {"device_type": device}, {"nfold": 2, "stratified": False}
    assert lgb.cv(params, lgb.Dataset(compressed(x), y), 3, **options) == lgb.cv(
        PARAMS, lgb.Dataset(x, y), 3, **options
    )


def test_dense_and_sparse_sets_validate_each_other(device):
    x, y = sparse_table(2)
    curves = []
    for train, valid in ((x, x), (x, compressed(x)), (compressed(x), x)):
        curves.append({})
        data, callbacks = lgb.Dataset(train, y, params=PARAMS).construct(), [lgb.record_evaluation(curves[-1])]
        lgb.train(PARAMS | {"device_type": device}, data, 3, [data.create_valid(valid, y)], callbacks=callbacks)
    assert curves[0] == curves[1] == curves[2]


@pytest.mark.parametrize("linear_tree", [False, True])
def test_joined_saved_and_pickled_datasets_grow_the_same_trees(tmp_path, linear_tree):
    x, y = sparse_table(3)
    params = PARAMS | {"linear_tree": linear_tree, "max_bin": 300}
    data = lgb.Dataset(x[:, :8], y, params=params).construct()
    data.add_features_from(lgb.Dataset(compressed(x[:, 8:]), params=params).construct())
    data.save_binary(tmp_path / "data.bin")
    expected = trees_text(fit(x, y, **params))
    for each in (data, lgb.Dataset(tmp_path / "data.bin"), pickle.loads(pickle.dumps(data))):
        assert trees_text(lgb.train(params, each, 3)) == expected


def test_a_sparse_frame_with_categories_and_dense_columns_stays_sparse():
    x, y = sparse_table(4)
    dense = pd.DataFrame(x).add_prefix("x")
    frame = dense.astype({name: pd.SparseDtype(float, 0.0) for name in dense.columns[2:]})
    for each in (dense, frame):
        each.insert(9, "kind", pd.Categorical(np.where(y > 1, "high", np.where(y < -1, "low", None))))
    source, schema = read_training_table(frame)
    assert isinstance(source, table.SparseTable)
    assert isinstance(read_table(frame.iloc[:, ::-1], schema), table.SparseTable)
    model = fit(frame, y, **PARAMS)
    assert model.model_to_string() == fit(dense, y, **PARAMS).model_to_string()
    assert model.feature_importance()[9] > 0
    assert_array_equal(model.predict(frame.iloc[:, ::-1]), model.predict(dense))
    assert_array_equal(model.predict(frame, pred_contrib=True), model.predict(dense, pred_contrib=True))


def test_a_list_of_matrices_is_one_table():
    x = sparse_table(0)[0]
    assert_same_bins(binned([compressed(x[:700]), scipy.sparse.csc_array(x[700:])]), binned(x))


@pytest.mark.parametrize("linear_tree", [False, True])
def test_a_checkpoint_from_when_sparse_input_was_stored_densely_resumes(tmp_path, linear_tree):
    name = "checkpoint-csr-linear-v1.bin" if linear_tree else "checkpoint-csr-v1.bin"
    params, seen = PARAMS | {"min_data_in_leaf": 5, "linear_tree": linear_tree}, []
    callbacks = [lgb.checkpoint(shutil.copy(SAMPLES / name, tmp_path)), lambda env: seen.append(env.iteration)]
    with pytest.raises(lgb.InputError, match="its data differed"):
        lgb.train(params, lgb.Dataset(STORED_X[:, ::-1], STORED_Y), 3, callbacks=callbacks)
    model = lgb.train(params, lgb.Dataset(STORED_X, STORED_Y), 3, callbacks=callbacks)
    assert seen == [2]
    assert trees_text(model) == trees_text(fit(STORED_X, STORED_Y, 3, **params))


def test_stored_samples_of_the_second_format_train():
    x, y = STORED_X, STORED_Y
    params = PARAMS | {"learning_rate": 1.0, "min_data_in_leaf": 5, "linear_tree": True}
    for data in (lgb.Dataset(SAMPLES / "dataset-v2.bin"), pickle.loads((SAMPLES / "dataset-v2.pickle").read_bytes())):
        assert_allclose(lgb.train(params, data, 1).predict(x), y, atol=1e-5)  # Gradients keep about 20 bits.


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("entry_facts", 0, 100),
        ("entry_starts", 3, 10**9),
        ("entry_starts", -1, 0),
        ("entry_rows", 0, -1),
        ("entry_rows", 5, 0),
        ("entry_bins", -1, 255),
        ("entry_bins", -1, 0),
        ("value_starts", 1, -4),
        ("value_columns", 0, 160),
    ],
)
def test_damaged_entries_are_refused(name, place, value):
    arrays = binned(compressed(sparse_table(0)[0]), linear_tree=True).to_arrays()
    for damaged in ({name: arrays[name][:-1]}, {name: arrays[name].astype(float)}):
        with pytest.raises(lgb.InputError, match="damaged"):
            BinnedSet.from_arrays(arrays | damaged)
    arrays[name][place] = value
    with pytest.raises(lgb.InputError, match="damaged"):
        BinnedSet.from_arrays(arrays)


def test_a_matrix_without_values_gives_a_constant_model():
    x = scipy.sparse.csr_matrix((50, 30))
    assert_allclose(fit(x, np.arange(50.0)).predict(x), 24.5)
