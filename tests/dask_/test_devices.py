"""Dealing out GPUs, on a made-up machine with four of them."""

import pytest

import emberboost as lgb
from emberboost.dask_ import devices
from emberboost.params import resolve_params, without
from emberboost.runtime import select
from emberboost.runtime.gpu.runtime import DeviceInfo
from loss_kit import on_shards


@pytest.fixture(autouse=True)
def four_gpus(monkeypatch):
    found = {runtime: [] for runtime in select.RUNTIMES}
    monkeypatch.setattr(select, "_found", found | {"cuda": [DeviceInfo("cuda", i, "GPU", True) for i in range(4)]})
    monkeypatch.setattr(devices, "device_backend", lambda runtime, index: None)


def chosen(given, count, work=1e12):
    params, choice = resolve_params(without(given, *devices.CLUSTER_PARAMS)), devices.GpuChoice.read(given)
    taken = on_shards(range(count + 1), lambda rows, shard: devices.choose_devices(params, choice, work, 3, shard))
    assert {own["num_threads"] for own in taken} == {given.get("n_jobs", 3)}
    return [own.get("gpu_device_id", own["device_type"]) for own in taken]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, [0, 1, 2, 3, 0]),
        ({"num_gpu": 2, "device_type": "gpu"}, [0, 1, 0]),
        ({"gpu_device_id_list": "3,1"}, [3, 1, 3]),
        ({"gpu_device_id": 2, "n_jobs": 5}, [2, 2]),
        ({"device_type": "cpu"}, ["cpu", "cpu"]),
    ],
)
def test_the_workers_of_a_machine_take_its_gpus_in_turn(given, expected):
    assert chosen(given, len(expected)) == expected


def test_small_fits_stay_on_cpus_unless_gpus_are_asked_for():
    assert chosen({}, 2, work=100) == ["cpu", "cpu"]
    assert chosen({"num_gpu": 2}, 2, work=100) == [0, 1]


def test_each_machine_starts_at_its_first_gpu(monkeypatch):
    names = iter("abc")
    monkeypatch.setattr(devices.platform, "node", lambda: next(names))
    assert chosen({}, 3) == [0, 0, 0]


def test_one_worker_without_a_gpu_keeps_all_on_cpus(monkeypatch):
    def open_device(runtime, index):
        if index == 1:
            raise lgb.DeviceError("It did not start.")

    monkeypatch.setattr(devices, "device_backend", open_device)
    assert chosen({}, 3) == ["cpu"] * 3


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"num_gpu": 5}, "has 4"),
        ({"gpu_device_id_list": "7"}, "gpu_device_id=7"),
        ({"gpu_device_id_list": "a"}, "numbers separated"),
        ({"num_gpu": 3, "gpu_device_id_list": "0,1"}, "names 2"),
        ({"num_gpu": 2, "gpu_device_id": 0}, "one GPU"),
    ],
)
def test_gpus_that_are_not_there_are_refused(given, words):
    with pytest.raises(lgb.LightGBMError, match=words):
        chosen(given, 1)
