"""Fixtures that run a test on every device present, and a closing line that names the others."""

import functools
import os

import pytest

import user_kit
from emberboost.params import resolve_params
from emberboost.runtime import list_devices, select_backend

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime would report each session to its makers.

DEVICES = ("cpu", "opencl", "cuda", "rocm", "sycl")
# Devices whose absence fails their tests instead of skipping them.
REQUIRED = os.environ.get("EMBERBOOST_REQUIRED_DEVICES", "opencl" if os.environ.get("CI") else "").split(",")


@functools.cache
def problem_with(device_type):
    """Return why a device cannot be used, or an empty string."""
    problems = [device.problem for device in list_devices() if device.device_type == device_type]
    return "" if "" in problems else " ".join(problems)


def require(device_type):
    if problem := problem_with(device_type):
        if device_type in REQUIRED:
            pytest.fail(f"This run needs {device_type}: {problem}")
        pytest.skip(problem)
    return device_type


@pytest.fixture(params=DEVICES)
def device(request):
    """A value for device_type."""
    return require(request.param)


@pytest.fixture(params=DEVICES[1:])
def gpu_device(request):
    """A device_type that runs the kernels, for comparing with the CPU."""
    return require(request.param)


@pytest.fixture
def on_each_device(device, monkeypatch):
    for params in (user_kit.BASE, user_kit.ESTIMATOR):
        monkeypatch.setitem(params, "device_type", device)


@pytest.fixture
def backend(device):
    return select_backend(resolve_params({"device_type": device}))


@pytest.fixture
def gpu_backend(gpu_device):
    return select_backend(resolve_params({"device_type": gpu_device}))


def pytest_terminal_summary(terminalreporter):
    for device_type in DEVICES:
        if problem := problem_with(device_type):
            terminalreporter.write_line(f"Skipped device {device_type}: {problem}")
