"""Any vendor's device through pyopencl."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from emberboost.backends.gpu.runtime import DeviceInfo, Launch, Limits, Runtime

REQUIRED_EXTENSIONS = {"cl_khr_fp64": "float64", "cl_khr_int64_base_atomics": "64-bit atomics"}
INSTALL_DRIVER = "Install your GPU's OpenCL driver, or PoCL (pocl-opencl-icd) to run the kernels on the CPU."


def _all_devices() -> list[Any]:
    import pyopencl

    try:
        return [device for platform in pyopencl.get_platforms() for device in platform.get_devices()]
    except pyopencl.Error:
        return []


def find_devices() -> list[DeviceInfo]:
    try:
        import pyopencl
    except ImportError:
        return [DeviceInfo("opencl", -1, "", problem="pyopencl is not installed. Install emberboost[opencl].")]
    found = []
    for index, device in enumerate(_all_devices()):
        lacks = [need for extension, need in REQUIRED_EXTENSIONS.items() if extension not in device.extensions.split()]
        problem = f"{device.name} lacks {' and '.join(lacks)}." if lacks else ""
        is_gpu = not device.type & pyopencl.device_type.CPU
        found.append(DeviceInfo("opencl", index, device.name.strip(), is_gpu, problem))
    return found or [DeviceInfo("opencl", -1, "", problem=f"No OpenCL device was found. {INSTALL_DRIVER}")]


def open_device(index: int) -> Runtime:
    return OpenClRuntime(index)


class OpenClRuntime(Runtime):
    device_type = "opencl"

    def __init__(self, index: int) -> None:
        import pyopencl

        self._cl: Any = pyopencl
        device = _all_devices()[index]
        self._context = self._cl.Context([device])
        self._queue = self._cl.CommandQueue(self._context)
        self._launch_lock = threading.Lock()  # A kernel object holds its arguments until it is queued.
        self.limits = Limits(
            n_units=device.max_compute_units,
            max_group=min(device.max_work_group_size, 256),  # Drivers refuse more for kernels with many registers.
            local_bytes=device.local_mem_size,
            memory_bytes=device.global_mem_size,
            max_allocation=device.max_mem_alloc_size,
        )

    def allocate(self, n_bytes: int) -> Any:
        try:
            return self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, n_bytes)
        except self._cl.Error as error:
            raise MemoryError(str(error)) from error

    def clear(self, memory: Any, n_bytes: int) -> None:
        self._cl.enqueue_fill_buffer(self._queue, memory, np.uint8(0), 0, n_bytes)

    def write(self, memory: Any, offset: int, source: np.ndarray) -> None:
        self._cl.enqueue_copy(self._queue, memory, source, dst_offset=offset)

    def read(self, memory: Any, offset: int, target: np.ndarray) -> None:
        self._cl.enqueue_copy(self._queue, target, memory, src_offset=offset)

    def compile(self, source: str) -> Callable[[str], Launch]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", self._cl.CompilerWarning)
            program = self._cl.Program(self._context, source).build()

        def find(name: str) -> Launch:
            kernel = self._cl.Kernel(program, name)

            def launch(groups: tuple[int, int], threads: int, arguments: list[Any], local_bytes: int) -> None:
                with self._launch_lock:
                    for position, argument in enumerate(arguments):
                        kernel.set_arg(position, argument)
                    self._cl.enqueue_nd_range_kernel(
                        self._queue, kernel, (groups[0] * threads, groups[1]), (threads, 1)
                    )

            return launch

        return find
