"""Choose the back end for a job from `device_type` and the devices that are present."""

from __future__ import annotations

import importlib
from functools import cache
from typing import TYPE_CHECKING

from emberboost.backends.base import Backend
from emberboost.backends.gpu.runtime import DeviceInfo, Runtime
from emberboost.errors import DeviceError

if TYPE_CHECKING:
    from emberboost.params import Params

# In order of preference. Each module has `find_devices()` and `open_device(index)`.
RUNTIMES = ("cuda", "opencl")
# Cells of data times rounds from which a GPU wins: it takes about a second to start, and milliseconds once started.
COLD_GPU_WORK = 2e9
WARM_GPU_WORK = 2e7

_opened: dict[tuple[str, int], Backend] = {}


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
    problems = []
    for runtime in RUNTIMES if wanted in ("auto", "gpu") else (wanted,):
        devices = sorted(_devices(runtime), key=lambda device: not device.is_gpu)
        for device in devices:
            if device.problem:
                problems.append(f"{runtime}: {device.problem}")
            elif params.gpu_device_id not in (-1, device.index):
                problems.append(f"{runtime}: {device.name} has gpu_device_id={device.index}.")
            elif device.is_gpu or wanted == runtime:
                return device_backend(runtime, device.index)
            else:
                problems.append(f"{runtime}: {device.name} is not a GPU; device_type='{runtime}' would use it.")
    if wanted == "auto":
        return cpu_backend(params.num_threads)
    which = f" with gpu_device_id={params.gpu_device_id}" if params.gpu_device_id >= 0 else ""
    raise DeviceError(f"device_type='{wanted}'{which} found no usable device. {' '.join(problems)} Or use 'cpu'.")


def cpu_backend(n_threads: int = 0) -> Backend:
    from emberboost.backends.cpu.backend import CpuBackend

    return CpuBackend(n_threads)


def device_backend(runtime: str, index: int) -> Backend:
    """Return the process's one back end for a device, so that fits share its compiled kernels."""
    from emberboost.backends.gpu.backend import GpuBackend

    if (runtime, index) not in _opened:
        opened: Runtime = importlib.import_module(f"emberboost.backends.gpu.{runtime}").open_device(index)
        _opened.setdefault((runtime, index), GpuBackend(opened))
    return _opened[runtime, index]


@cache
def _devices(runtime: str) -> tuple[DeviceInfo, ...]:
    return tuple(importlib.import_module(f"emberboost.backends.gpu.{runtime}").find_devices())
