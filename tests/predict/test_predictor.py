import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from emberboost.base.errors import DeviceError, InputError
from emberboost.data import read_table
from emberboost.data.table import ArrayTable, SparseTable
from emberboost.params import resolve_params
from emberboost.predict import Predictor, predictor, streaming
from emberboost.predict import cpu as cpu_predict
from emberboost.predict import gpu as gpu_predict
from emberboost.runtime import select
from emberboost.runtime.gpu.runtime import DeviceInfo
from model_cases import CASES, forest_of, lightgbm_model, make_data, predict, probing_rows

CPU = resolve_params({"device_type": "cpu"})


@pytest.fixture
def as_batch(monkeypatch):
    """Small tables take the paths of large ones."""
    monkeypatch.setattr(predictor, "FEW_WALKS", -1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", CASES)
def test_scores_match_lightgbm_and_the_one_row_path(device, case, dtype, as_batch):
    forest, oracle = forest_of(case), lightgbm_model(case)
    x = probing_rows(forest, dtype, n=1100)

    scores, raw = predict(forest, x, device), predict(forest, x, device, raw_score=True)

    assert_allclose(scores, oracle.predict(x), rtol=1e-12, atol=1e-12)  # Our exp is not the C library's.
    assert_array_equal(raw, oracle.predict(x, raw_score=True) / (forest.n_rounds if forest.average_output else 1))
    assert_array_equal(scores, Predictor(forest).predict_row(x))


@pytest.mark.parametrize("case", ["multiclass_with_categories", "linear_with_categories", "constant"])
def test_leaves_match_lightgbm(device, case):
    forest = forest_of(case)
    x = probing_rows(forest, np.float64)
    options = {"pred_leaf": True, "start_iteration": 0 if case == "constant" else 1, "num_iteration": 7}

    leaves = predict(forest, x, device, **options)

    assert leaves.dtype == np.int32
    assert_array_equal(leaves, lightgbm_model(case).predict(x, **options).reshape(len(x), -1))
    assert_array_equal(leaves[:5], predict(forest, x[:5], device, **options))


@pytest.mark.parametrize(("start", "count"), [(0, 1), (2, 5), (7, 100), (-3, 0), (9, 2), (50, -1)])
def test_iteration_ranges_match_lightgbm(device, start, count, as_batch):
    case, x = "multiclass_with_categories", make_data(2, 100)[0]
    options = {"start_iteration": start, "num_iteration": count, "raw_score": True}

    assert_array_equal(predict(forest_of(case), x, device, **options), lightgbm_model(case).predict(x, **options))


@pytest.mark.parametrize("case", ["binary_with_categories", "multiclass_with_categories", "regression"])
def test_early_stopping_matches_lightgbm(device, case, as_batch):
    x, oracle = make_data(3, 300)[0], lightgbm_model(case)
    stopping = {"pred_early_stop": True, "pred_early_stop_freq": 2, "pred_early_stop_margin": 0.5}

    stopped = predict(forest_of(case), x, device, stopping, raw_score=True)

    assert_array_equal(stopped, oracle.predict(x, raw_score=True, **stopping))
    assert np.array_equal(stopped, oracle.predict(x, raw_score=True)) == (case == "regression")


def test_any_layout_streams_through_in_chunks(device, monkeypatch, as_batch):
    monkeypatch.setattr(cpu_predict, "CHUNK_BYTES", 10_000)
    monkeypatch.setattr(gpu_predict, "CHUNK_BYTES", 10_000)
    forest = forest_of("multiclass_with_categories")
    x = np.nan_to_num(make_data(4, 300)[0]).round()
    expected = Predictor(forest).predict_row(x)
    layouts = [x, np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2], x[::-1].copy()[::-1], x.astype(np.int64)]

    for data in [*layouts, x.astype(np.int8), scipy.sparse.csr_matrix(x)]:
        assert_array_equal(predict(forest, data, device), expected)


def test_a_chunk_passes_through_in_pieces(gpu_device, monkeypatch):
    monkeypatch.setattr(gpu_predict, "PIECE_BYTES", 1)
    monkeypatch.setattr(gpu_predict, "ROWS_PER_UNIT", 3)
    forest, x = forest_of("multiclass_with_categories"), make_data(4, 2003)[0]

    assert_array_equal(predict(forest, x, gpu_device), Predictor(forest).predict_row(x))


def test_a_forest_too_wide_for_local_memory_gives_the_same_bits(gpu_device, monkeypatch):
    monkeypatch.setattr(gpu_predict, "MAX_KEY_BYTES", 64)
    forest, x = forest_of("deep"), make_data(5, 200)[0]

    assert_array_equal(predict(forest, x, gpu_device), predict(forest, x))


def test_no_rows_give_empty_results(device):
    forest, x = forest_of("multiclass_with_categories"), np.empty((0, 6))

    assert predict(forest, x, device).shape == (0, 3)
    assert predict(forest, x, device, pred_leaf=True).shape == (0, 27)


def test_a_predictor_follows_changes_to_its_forest():
    forest, x = forest_of("regression"), make_data(6, 5)[0]
    shared = Predictor(forest)
    before = shared.predict_row(x)

    forest.trees[3] = forest.trees[3].shifted(2.0)
    assert_allclose(shared.predict_row(x), before + 2)
    forest.trees.clear()
    assert_array_equal(shared.predict_row(x), 0)


def test_data_of_another_width_never_reaches_a_kernel():
    shared, x = Predictor(forest_of("regression")), np.zeros((1, 5))

    for call in (lambda: shared.predict_row(x), lambda: shared.predict(ArrayTable(x), CPU)):
        with pytest.raises(InputError, match="5 features"):
            call()


def test_one_row_in_any_form_equals_its_row_in_a_batch():
    forest, x = forest_of("binary_with_categories"), make_data(7, 20)[0]
    expected = predict(forest, x)

    for row, score in zip(x, expected, strict=True):
        for data in (row, row.tolist(), dict(zip(forest.schema.feature_names, row.tolist(), strict=True))):
            assert predict(forest, data).tolist() == [score]


def test_threads_share_a_predictor(as_batch):
    forest, x = forest_of("multiclass_with_categories"), make_data(8, 400)[0]
    shared, expected = Predictor(forest), predict(forest, x)

    with ThreadPoolExecutor(8) as pool:
        batches = pool.map(lambda _: shared.predict(ArrayTable(x), CPU), range(16))
        rows = pool.map(lambda i: shared.predict_row(x[i : i + 1]), range(len(x)))
        assert_array_equal(np.concatenate(list(rows)), expected)
        assert all(np.array_equal(batch, expected) for batch in batches)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_predicts_after_its_parent_used_a_device(device, monkeypatch, as_batch):
    monkeypatch.setattr(streaming, "MIN_DEVICE_WORK", 0)
    forest, table = forest_of("regression"), ArrayTable(make_data(9, 200)[0])
    shared, params = Predictor(forest), resolve_params({"device_type": device, "num_threads": 2})
    expected = shared.predict(table, params)
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    worker = context.Process(target=lambda: theirs.send(shared.predict(table, params)))

    worker.start()
    got = ours.recv() if ours.poll(60) else None
    worker.kill()
    worker.join()

    assert_array_equal(got, expected)


def test_a_model_for_an_absent_device_predicts_on_the_cpu(monkeypatch, as_batch):
    monkeypatch.setattr(streaming, "MIN_DEVICE_WORK", 0)
    monkeypatch.setattr(select, "_devices", lambda runtime: (DeviceInfo(runtime, -1, "", problem="Not here."),))
    forest, x = forest_of("regression"), make_data(10, 100)[0]
    moved, params = pickle.loads(pickle.dumps(Predictor(forest))), resolve_params({"device_type": "cuda"})

    assert_array_equal(moved.predict(ArrayTable(x), params), lightgbm_model("regression").predict(x))
    with pytest.raises(DeviceError, match="Not here"):
        moved.predict(ArrayTable(x), params, strict_device=True)


def test_small_host_batches_go_to_the_cpu(gpu_device):
    table, params = ArrayTable(np.zeros((10, 6))), resolve_params({"device_type": gpu_device})

    assert streaming.choose_backend(table, params, 1000, strict_device=False).device_type == "cpu"
    assert streaming.choose_backend(table, params, 1e9, strict_device=False).device_type == gpu_device


@pytest.mark.parametrize("gpu_device", ["cuda"], indirect=True)
@pytest.mark.parametrize("option", ["raw_score", "pred_leaf", "pred_contrib", "pred_interactions"])
def test_a_device_array_gives_a_device_array(gpu_device, option, monkeypatch):
    import cupy

    monkeypatch.setattr(gpu_predict, "CHUNK_BYTES", 1 << 16)
    forest = forest_of("multiclass_with_categories")
    x = probing_rows(forest, np.float32, n=2000)

    for data in (cupy.asarray(x), cupy.asfortranarray(cupy.asarray(x))):
        got = Predictor(forest).predict(read_table(data, forest.schema), CPU, **{option: True})
        assert isinstance(got, cupy.ndarray)
        assert_array_equal(got.get(), predict(forest, x, **{option: True}))


@pytest.mark.parametrize("linear", [False, True])
def test_a_very_wide_sparse_matrix_is_never_made_dense(linear, monkeypatch):
    forest = forest_of("linear_with_categories" if linear else "multiclass_with_categories")
    x = np.nan_to_num(make_data(11, 50)[0])
    wide, spacing = forest_of("linear_with_categories" if linear else "multiclass_with_categories"), 20_000
    wide.feature_infos = ["none"] * 6 * spacing
    for tree in wide.trees:
        tree.splits["feature"] *= spacing
        if linear:
            tree.linear.features[:] *= spacing
    narrow = scipy.sparse.csr_matrix(x)
    table = SparseTable.from_scipy(
        scipy.sparse.csr_matrix((narrow.data, narrow.indices * spacing, narrow.indptr), (50, 120_000))
    )
    monkeypatch.setattr(table, "block", None)

    assert_array_equal(Predictor(wide).predict(table, CPU), predict(forest, x))
    assert_array_equal(Predictor(wide).predict(table, CPU, pred_leaf=True), predict(forest, x, pred_leaf=True))
    if not linear:
        values = [matrix[:, ::spacing].toarray() for matrix in Predictor(wide).sparse_contributions(table, CPU)]
        assert_array_equal(np.hstack(values), predict(forest, x, pred_contrib=True))
