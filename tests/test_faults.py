"""Faults injected into whole fits and predictions. Saving, resuming and caches are tested beside their code."""

import gc
import signal
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import emberboost as lgb
from emberboost.base import memory
from emberboost.data.table import SparseTable
from emberboost.runtime.gpu import backend as gpu

PARAMS = {"num_leaves": 7, "verbosity": -1, "device_type": "cpu"}
X = np.random.default_rng(0).normal(size=(500, 4))
Y = X[:, 0] + X[:, 1] * X[:, 2]


def fit(device="cpu"):
    params = PARAMS | {"device_type": device}
    train = lgb.Dataset(X, Y, params=params)
    booster = lgb.train(params, train, 3, [train.create_valid(X[:99], Y[:99])])
    return booster.model_to_string(), booster.predict(X, device_type=device).tolist()


def test_a_full_device_is_explained_at_every_allocation_and_nothing_leaks(gpu_device, gpu_backend, monkeypatch):
    expected, allocate, alive = fit(gpu_device), gpu_backend.runtime.allocate, weakref.WeakSet()
    room = 0  # In allocations.

    class Watched(gpu.DeviceBuffer):
        __hash__ = object.__hash__

        def __init__(self, *arguments, **named):
            super().__init__(*arguments, **named)
            alive.add(self)

    def allocate_while_there_is_room(n_bytes):
        nonlocal room
        room -= 1
        if room < 0:
            raise MemoryError
        return allocate(n_bytes)

    monkeypatch.setattr(gpu, "DeviceBuffer", Watched)
    monkeypatch.setattr(gpu_backend.runtime, "allocate", allocate_while_there_is_room)
    monkeypatch.setattr(gpu_backend.runtime, "allocate_on_host", allocate_while_there_is_room)
    for granted in range(1000):
        room = granted
        try:
            result = fit(gpu_device)
            break
        except lgb.DeviceError as error:
            assert "no room for another" in str(error) and "device_type='cpu'" in str(error)
        if alive:
            gc.collect()
        assert not alive, f"after {granted} allocations"
    assert granted > 10
    assert result == expected


def tall(n_rows):
    return np.resize(X, (n_rows, 4))


def binning():
    rows = np.resize(X, (200_000, 100))
    return lambda: lgb.Dataset(rows, params=PARAMS).construct()


def binning_sparse():
    matrix = scipy.sparse.diags([1.0] * 8, range(8), (1_000_000, 1_000_000), format="csr")
    return lambda: lgb.Dataset(matrix, params=PARAMS).construct()


def training():
    data = lgb.Dataset(tall(500_000), np.resize(Y, 500_000), params=PARAMS).construct()
    return lambda: lgb.train(PARAMS, data, 10_000)


def predicting(**options):
    booster, rows = lgb.train(PARAMS, lgb.Dataset(X, Y), 500), tall(1_000_000)
    booster.predict(rows[:5000], **options)  # Compiles.
    return lambda: booster.predict(rows, **options)


def explaining():
    return predicting(pred_contrib=True)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.parametrize("prepare", [binning, binning_sparse, training, predicting, explaining])
def test_ctrl_c_stops_each_stage_and_the_library_stays_usable(prepare):
    expected, job = fit(), prepare()
    before = signal.signal(signal.SIGPROF, signal.default_int_handler)  # Counts CPU time, which load does not stretch.
    try:
        with pytest.raises(KeyboardInterrupt):
            started = time.thread_time()
            signal.setitimer(signal.ITIMER_PROF, 0.1)
            job()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    assert time.thread_time() - started < 1.1
    assert fit() == expected


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(memory, "host_bytes", lambda: 1 << 30)


def test_a_table_too_wide_to_bin_is_refused(small_machine):
    with pytest.raises(
        lgb.InputError, match=r"2,000 rows of 100,000 columns needs [\d.]+ GB.*bin_construct_sample_cnt"
    ):
        lgb.Dataset(np.broadcast_to(0.0, (2000, 100_000)), params=PARAMS).construct()


@pytest.mark.parametrize("objective", ["multiclass", "multiclassova", lambda scores, data: (scores, scores)])
@pytest.mark.parametrize(("n_classes", "words"), [(60_000, "60,000 outputs.* GB.*num_class"), (2**31 - 1, "limited")])
def test_too_many_classes_are_refused(small_machine, objective, n_classes, words):
    data = lgb.Dataset(tall(2000), np.arange(2000))
    with pytest.raises(lgb.InputError, match=words):
        lgb.train(PARAMS | {"objective": objective, "num_class": n_classes}, data, 1)


def test_predictions_too_large_to_hold_are_refused(small_machine):
    booster = lgb.train(PARAMS, lgb.Dataset(X, Y), 3)
    with pytest.raises(lgb.InputError, match=r"1,000,000,000 rows.* GB.*fewer rows"):
        booster.predict(np.broadcast_to(X[0], (10**9, 4)))


def test_rows_taken_from_a_sparse_table_are_scipys():
    matrix, rows = scipy.sparse.eye(9, 2**19, format="csr", dtype=np.int8), np.array([8, 0, 3, 3, 5])
    assert np.array_equal(SparseTable.from_scipy(matrix).take(rows), matrix[rows].toarray())


def test_a_sparse_matrix_past_the_row_limit_is_refused():
    with pytest.raises(lgb.InputError, match="rows; the limit is"):
        lgb.Dataset(scipy.sparse.coo_matrix((2**40, 3))).construct()


@pytest.mark.parametrize(
    "read", [lambda path: lgb.Booster(model_file=path), lambda path: lgb.Dataset(path).construct()]
)
def test_a_file_too_large_to_hold_is_refused(monkeypatch, tmp_path, read):
    monkeypatch.setattr(memory, "host_bytes", lambda: 1000)
    (tmp_path / "large").write_text("1,2\n" * 200)
    with pytest.raises(lgb.InputError, match="half of this machine's memory"):
        read(tmp_path / "large")
    with pytest.raises(lgb.InputError, match="half of this machine's memory"):
        memory.read_whole(SimpleNamespace(read=lambda size: b"an endless pipe"))
