import pytest

from emberboost import selftest
from emberboost.base.errors import DeviceError, InputError
from emberboost.runtime.gpu.backend import GpuBackend
from emberboost.selftest import CASES, run_selftest


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_device_agrees_with_the_cpu(gpu_device, case):
    outcomes = [(outcome.name, outcome.problem) for outcome in run_selftest(gpu_device, cases=[case])]
    if not outcomes and "device_memory_limit" in case.params:
        pytest.skip("This driver cannot page.")
    assert outcomes == [(case.name, "")]


def test_the_paged_case_pages_where_the_driver_can(gpu_device, gpu_backend, monkeypatch):
    def refuse(n_bytes):
        raise MemoryError

    paged, sizes = [case for case in CASES if "device_memory_limit" in case.params], []
    allocate = gpu_backend.runtime.allocate_on_host
    monkeypatch.setattr(gpu_backend.runtime, "allocate_on_host", lambda size: sizes.append(size) or allocate(size))
    assert not list(run_selftest(gpu_device, cases=paged)) or max(sizes) > 4800 * 6  # The bins.

    monkeypatch.setattr(gpu_backend.runtime, "allocate_on_host", refuse)
    assert not list(run_selftest(gpu_device, cases=paged))


def test_a_device_that_corrupts_its_input_is_caught(gpu_device, monkeypatch):
    place = GpuBackend.place_matrix
    monkeypatch.setattr(GpuBackend, "place_matrix", lambda backend, block: place(backend, block[::-1]))
    (outcome,) = run_selftest(gpu_device, cases=CASES[:1])
    assert "Not equal to the CPU's: trees, metrics, predictions" in outcome.problem


def test_a_failing_driver_is_reported_for_every_case(gpu_device, monkeypatch):
    def fail(*_):
        raise RuntimeError("device lost")

    monkeypatch.setattr(GpuBackend, "empty", fail)
    problems = [outcome.problem for outcome in run_selftest(gpu_device, cases=CASES[:1] * 2)]
    assert problems == ["RuntimeError: device lost"] * 2


def test_there_must_be_a_device_to_compare(monkeypatch):
    monkeypatch.setattr(selftest, "_check", None)  # Nothing is trained.
    with pytest.raises(InputError, match="compares a device with the CPU"):
        run_selftest("cpu")
    with pytest.raises(DeviceError, match="no usable device"):
        run_selftest("gpu", gpu_device_id=99)
