"""Choose the back end for a job from `device_type` and the devices that are present."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING

from emberboost import log
from emberboost.backends.base import Backend
from emberboost.backends.gpu.runtime import DeviceInfo, Runtime, no_device
from emberboost.errors import DeviceError

if TYPE_CHECKING:
    from emberboost.params import Params

# In order of preference. Each module has `find_devices()` and `open_device(index)`.
RUNTIMES = ("cuda", "rocm", "opencl", "sycl")
# Cells of data times rounds from which a GPU wins: it takes about a second to start, and milliseconds once started.
COLD_GPU_WORK = 2e9
WARM_GPU_WORK = 2e7
FORKED = "Its driver was started before this process forked. Start workers with the 'spawn' method."

_found: dict[str, list[DeviceInfo]] = {}
_opened: dict[tuple[str, int], Backend] = {}
_inherited: list[Backend] = []  # A forked child must not free its parent's device objects.


def _forget_started_drivers() -> None:
    """No GPU driver survives a fork: calls fail or hang."""
    _inherited.extend(_opened.values())
    _opened.clear()
    for runtime, devices in _found.items():
        if any(device.index >= 0 for device in devices):
            _found[runtime] = no_device(runtime, FORKED)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_started_drivers)


def list_devices() -> list[DeviceInfo]:
    """Return every device, and an entry with the reason for each runtime that has none."""
    from emberboost.backends.cpu.threads import describe_cpu

    cpu = DeviceInfo("cpu", 0, describe_cpu(), is_gpu=False)
    return [cpu, *(device for runtime in RUNTIMES for device in _devices(runtime))]


def select_backend(params: Params, work: float = 0) -> Backend:
    """Return the back end that `params` ask for. `work`, in cells times rounds, lets `auto` weigh a GPU's start."""
    wanted = params.device_type
    if wanted == "cpu" or (wanted == "auto" and work < (WARM_GPU_WORK if _opened else COLD_GPU_WORK)):
        return cpu_backend(params.num_threads)
    try:
        device = choose_device(params)
    except DeviceError as error:
        if wanted != "auto":
            raise
        (log.debug if params.gpu_device_id < 0 and params.gpu_platform_id < 0 else log.warning)(str(error))
        return cpu_backend(params.num_threads)
    try:
        return device_backend(device.device_type, device.index)
    except DeviceError as error:
        if wanted != "auto":
            raise
        log.warning(f"{error} Using the CPU.")
        return cpu_backend(params.num_threads)


def choose_device(params: Params) -> DeviceInfo:
    """Return the first GPU with memory of its own, else an integrated one, else whatever the named runtime has."""
    wanted = params.device_type
    reasons, second_best = [], []
    for runtime in RUNTIMES if wanted in ("auto", "gpu") else (wanted,):
        for device, reason in _with_objections(runtime, params):
            if reason:
                reasons.append(f"\n  {runtime}: {reason}")
            elif device.is_gpu and not device.is_integrated:
                return device
            else:
                second_best.append(device)
    if second_best:
        return min(second_best, key=lambda device: not device.is_gpu)
    ids = {"gpu_platform_id": params.gpu_platform_id, "gpu_device_id": params.gpu_device_id}
    asked = "".join(f", {name}={number}" for name, number in ids.items() if number >= 0)
    raise DeviceError(f"device_type='{wanted}'{asked} found no usable device; 'cpu' always works.{''.join(reasons)}")


def _with_objections(runtime: str, params: Params) -> list[tuple[DeviceInfo, str]]:
    """Pair each device of a runtime with the reason not to take it, if any."""
    devices = _devices(runtime)
    platform = params.gpu_platform_id

    def objection(device: DeviceInfo) -> str:
        if device.problem:
            return device.problem
        if platform >= 0 and device.platform != platform:
            return f"{device.name} is not on that OpenCL platform."
        # As in LightGBM, devices are numbered within the platform when one is named.
        number = device.index - sum(other.platform < platform for other in devices)
        if params.gpu_device_id >= 0 and params.gpu_device_id != number:
            return f"{device.name} has gpu_device_id={number}."
        if not device.is_gpu and params.device_type != runtime:
            return f"{device.name} is not a GPU; device_type='{runtime}' would use it."
        return ""

    return [(device, objection(device)) for device in devices]


def cpu_backend(n_threads: int = 0) -> Backend:
    from emberboost.backends.cpu.backend import CpuBackend

    return CpuBackend(n_threads)


def device_backend(runtime: str, index: int) -> Backend:
    """Return the process's one back end for a device, so that fits share its compiled kernels."""
    from emberboost.backends.gpu.backend import GpuBackend

    if (runtime, index) not in _opened:
        try:
            opened: Runtime = importlib.import_module(f"emberboost.backends.gpu.{runtime}").open_device(index)
        except Exception as error:  # Each library has its own errors, with no common base.
            raise DeviceError(f"The {runtime} device {index} did not start: {error}.") from error
        _opened.setdefault((runtime, index), GpuBackend(opened))
    return _opened[runtime, index]


def _devices(runtime: str) -> list[DeviceInfo]:
    if runtime not in _found:
        try:
            _found[runtime] = importlib.import_module(f"emberboost.backends.gpu.{runtime}").find_devices()
        except Exception as error:  # noqa: BLE001 - a broken driver must not keep the other devices from working
            _found[runtime] = no_device(runtime, f"Listing its devices failed: {type(error).__name__}: {error}.")
    return _found[runtime]
