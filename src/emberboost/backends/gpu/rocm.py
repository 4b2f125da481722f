"""AMD GPUs through CuPy's ROCm build. Launches are not recorded as graphs: CuPy documents that only for CUDA."""

from __future__ import annotations

import shutil
from typing import Any

from emberboost.backends.gpu.cupy_runtime import CupyRuntime, find_cupy_devices
from emberboost.backends.gpu.runtime import DeviceInfo, Runtime

INSTALL = "Install ROCm 7 and emberboost[rocm]."


def find_devices() -> list[DeviceInfo]:
    return find_cupy_devices("rocm", INSTALL, _compiler_problem)


def _compiler_problem(cupy: Any) -> str:
    # CuPy compiles with hiprtc, but asks hipcc where the headers are.
    if shutil.which("hipcc") and cupy.cuda.get_rocm_path():
        return ""
    return "CuPy finds no hipcc. Put ROCm's bin folder on PATH and set ROCM_HOME to ROCm's folder."


def open_device(index: int) -> Runtime:
    return RocmRuntime(index)


class RocmRuntime(CupyRuntime):
    device_type = "rocm"
    compile_options = ("-ffp-contract=off",)
    local_bytes_property = "sharedMemPerBlock"
