"""AMD GPUs through CuPy's ROCm build. Launches are not recorded as graphs: CuPy documents that only for CUDA."""

from __future__ import annotations

import shutil
from typing import Any

from emberboost.runtime.gpu.cupy_runtime import PORTABLE_AND_MAPPED, CupyRuntime, find_cupy_devices
from emberboost.runtime.gpu.runtime import DeviceInfo, Runtime

INSTALL = "Install ROCm 7 and emberboost[rocm]."
NON_COHERENT = 0x8000_0000  # hipHostMallocNonCoherent


def find_devices() -> list[DeviceInfo]:
    return find_cupy_devices("rocm", INSTALL, _compiler_problem)


def _compiler_problem(cupy: Any, gpu: Any) -> str:
    # CuPy compiles with hiprtc, but asks hipcc where the headers are, and finds ROCm's folder from it.
    return "" if shutil.which("hipcc") else "CuPy finds no hipcc. Put ROCm's bin folder on PATH."


def open_device(index: int) -> Runtime:
    return RocmRuntime(index)


class RocmRuntime(CupyRuntime):
    device_type = "rocm"
    compile_options = ("-ffp-contract=off",)
    local_bytes_property = "sharedMemPerBlock"
    # Atomics on coherent host memory cross PCIe, which has no maximum and drops it without an error.
    host_memory_flags = PORTABLE_AND_MAPPED | NON_COHERENT
