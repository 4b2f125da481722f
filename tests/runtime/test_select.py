import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import emberboost as lgb
from emberboost.base import log
from emberboost.base.errors import DeviceError
from emberboost.params import Params
from emberboost.runtime import select
from emberboost.runtime.gpu import cuda
from emberboost.runtime.gpu.runtime import DeviceInfo, no_device

POCL = DeviceInfo("opencl", 0, "PoCL", is_gpu=False, platform=0)
IRIS = DeviceInfo("opencl", 1, "Iris", problem="Iris lacks float64.", is_integrated=True, platform=1)
APU = DeviceInfo("opencl", 2, "APU", is_integrated=True, platform=2)
RADEON = DeviceInfo("opencl", 3, "Radeon", platform=2)
TESLAS = [DeviceInfo("cuda", 0, "T4"), DeviceInfo("cuda", 1, "H100")]
LARGE_JOB = 1e12


@pytest.fixture
def machine(monkeypatch):
    """Pretend that the machine has just these devices."""

    def equip(*devices):
        found = {
            runtime: [d for d in devices if d.device_type == runtime] or no_device(runtime, f"Install {runtime}.")
            for runtime in select.RUNTIMES
        }
        monkeypatch.setattr(select, "_found", found)
        monkeypatch.setattr(select, "_opened", {})

    return equip


@pytest.mark.parametrize(
    ("devices", "settings", "expected"),
    [
        ([POCL, IRIS, APU, RADEON], {"device_type": "gpu"}, "Radeon"),
        ([POCL, IRIS, APU, RADEON], {"device_type": "opencl"}, "Radeon"),
        ([POCL, IRIS, APU], {"device_type": "opencl"}, "APU"),
        ([POCL, IRIS], {"device_type": "opencl"}, "PoCL"),
        ([RADEON, *TESLAS], {"device_type": "gpu"}, "T4"),
        ([RADEON, DeviceInfo("rocm", 0, "MI300")], {"device_type": "auto"}, "MI300"),
        (TESLAS, {"device_type": "cuda", "gpu_device_id": 1}, "H100"),
        ([POCL, IRIS, APU, RADEON], {"device_type": "opencl", "gpu_device_id": 2}, "APU"),
        ([POCL, IRIS, APU, RADEON, *TESLAS], {"device_type": "gpu", "gpu_platform_id": 2}, "Radeon"),
        ([POCL, IRIS, APU, RADEON], {"device_type": "gpu", "gpu_platform_id": 2, "gpu_device_id": 0}, "APU"),
    ],
)
def test_the_best_device_is_chosen(machine, devices, settings, expected):
    machine(*devices)
    assert select.choose_device(Params(**settings)).name == expected


@pytest.mark.parametrize(
    ("settings", "reasons"),
    [
        ({"device_type": "gpu"}, ["Install cuda.", "Install sycl.", "Iris lacks float64.", "PoCL is not a GPU"]),
        ({"device_type": "rocm"}, ["Install rocm."]),
        ({"device_type": "opencl", "gpu_device_id": 5}, ["gpu_device_id=5", "PoCL has gpu_device_id=0"]),
        ({"device_type": "opencl", "gpu_platform_id": 7}, ["gpu_platform_id=7", "not on that OpenCL platform"]),
    ],
)
def test_a_refusal_gives_each_devices_reason(machine, settings, reasons):
    machine(POCL, IRIS)
    with pytest.raises(DeviceError) as raised:
        select.select_backend(Params(**settings))
    assert [reason for reason in reasons if reason not in str(raised.value)] == []


def test_auto_never_takes_a_cpu_posing_as_a_device(machine):
    machine(POCL, IRIS)
    assert select.select_backend(Params(), LARGE_JOB).device_type == "cpu"


def test_auto_weighs_the_gpus_start(machine, monkeypatch):
    machine(*TESLAS)
    gpu = SimpleNamespace(runtime=SimpleNamespace(has_failed_build=False), within=lambda limit: "gpu")
    monkeypatch.setattr(select, "device_backend", lambda *key: select._opened.setdefault(key, gpu))
    middling = (select.WARM_GPU_WORK + select.COLD_GPU_WORK) / 2
    chosen = [select.select_backend(Params(), work) == "gpu" for work in (middling, LARGE_JOB, middling, 1)]
    assert chosen == [False, True, True, False]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 1), ({"device_type": "cuda"}, 1), ({"device_type": "gpu"}, 1), ({"gpu_device_id": 0}, 0)],
)
def test_data_stays_on_its_gpu_unless_another_is_named(machine, monkeypatch, settings, expected):
    def open_once(*place):
        return select._opened.setdefault(
            place, SimpleNamespace(runtime=SimpleNamespace(has_failed_build=False), within=lambda limit: place)
        )

    machine(*TESLAS)
    monkeypatch.setattr(select, "device_backend", open_once)
    cupy = SimpleNamespace(cuda=SimpleNamespace(runtime=SimpleNamespace(is_hip=False)))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    array = SimpleNamespace(device=SimpleNamespace(id=1))

    assert select.select_for_array(Params(**settings), array) == ("cuda", expected)
    assert select.select_backend(Params(**settings), LARGE_JOB, home=open_once("cuda", 1)) == ("cuda", expected)
    assert select.select_for_array(Params(device_type="cpu"), array).device_type == "cpu"


def test_a_gpu_that_does_not_start_fails_only_when_asked_for(machine, monkeypatch):
    def refuse(index):
        raise RuntimeError("device is busy")

    machine(*TESLAS)
    warnings = []
    monkeypatch.setattr("emberboost.runtime.gpu.cuda.open_device", refuse)
    monkeypatch.setattr(log, "warning", warnings.append)

    assert select.select_backend(Params(), LARGE_JOB).device_type == "cpu"
    assert "device is busy" in warnings[0]
    with pytest.raises(DeviceError, match="device is busy"):
        select.select_backend(Params(device_type="cuda"))


def test_every_runtime_is_listed_with_a_device_or_a_reason():
    devices = select.list_devices()
    assert {device.device_type for device in devices} == {"cpu", *select.RUNTIMES}
    assert all(device.problem or (device.name and device.index >= 0) for device in devices)


X = np.random.default_rng(0).normal(size=(3000, 3))


@pytest.fixture
def failing_gpu(gpu_backend, machine, monkeypatch):
    """Have `auto` take a device for every job, on which programs that hold some text do not build."""
    kind, warnings = type(gpu_backend.runtime), []
    device, build = select.choose_device(Params(device_type=gpu_backend.device_type)), kind.compile

    def fail_on(text):
        machine(replace(device, is_gpu=True))
        monkeypatch.setattr(kind, "compile", lambda self, source: 1 / 0 if text in source else build(self, source))
        monkeypatch.setattr(log, "warning", warnings.append)
        for name in ("COLD_GPU_WORK", "WARM_GPU_WORK"):
            monkeypatch.setattr(select, name, 0)
        return warnings

    return fail_on


@pytest.mark.parametrize("text", ["KERNEL", "sort_tiles"], ids=["every kernel", "binning"])
def test_auto_trains_on_the_cpu_if_kernels_do_not_build(failing_gpu, gpu_device, text):
    expected = lgb.train({"device_type": "cpu"}, lgb.Dataset(X, X[:, 0]), 2).predict(X[:50])
    warnings = failing_gpu(text)

    assert np.array_equal(lgb.train({}, lgb.Dataset(X, X[:, 0]), 2).predict(X[:50]), expected)
    assert "could not build" in warnings[0]
    with pytest.raises(DeviceError, match="could not build"):
        lgb.train({"device_type": gpu_device}, lgb.Dataset(X, X[:, 0]), 2)


def test_auto_predicts_on_the_cpu_if_a_kernel_does_not_build(failing_gpu, gpu_device):
    model = lgb.train({"device_type": "cpu"}, lgb.Dataset(X, X[:, 0]), 10)
    expected, warnings = model.predict(X), failing_gpu("score_rows")

    for _ in range(2):
        assert np.array_equal(model.predict(X, device_type="auto"), expected)
    assert len(warnings) == 1
    with pytest.raises(DeviceError, match="could not build"):
        model.predict(X, device_type=gpu_device)


def test_a_gpu_too_old_for_the_installed_cuda_is_not_usable(monkeypatch):
    nvrtc = SimpleNamespace(getVersion=lambda: (13, 0), getSupportedArchs=lambda: (75, 80, 120))
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", SimpleNamespace(find_nvidia_header_directory=str))
    cupy = SimpleNamespace(cuda=SimpleNamespace(nvrtc=nvrtc))

    assert "cuda12" in cuda._compiler_problem(cupy, {"name": b"V100", "major": 7, "minor": 0})
    assert cuda._compiler_problem(cupy, {"name": b"T4", "major": 7, "minor": 5}) == ""
