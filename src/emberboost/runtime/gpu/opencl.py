"""Any vendor's device through pyopencl."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from emberboost.runtime.gpu.caches import ensure_opencl_caches
from emberboost.runtime.gpu.runtime import (
    DeviceInfo,
    Launch,
    Runtime,
    limits_of,
    no_device,
    shortfall,
    with_serial_loops,
)

REQUIRED_EXTENSIONS = {"float64": "cl_khr_fp64", "64-bit atomics": "cl_khr_int64_base_atomics"}
INSTALL_DRIVER = "Install your GPU's OpenCL driver, or PoCL (pocl-opencl-icd) to run the kernels on the CPU."
NVIDIA = 0x10DE  # Its PCI vendor id.
FORCE_HOST_MEMORY_INTEL = 1 << 20  # A cl_mem_flags bit that pyopencl has no name for.


def _all_devices() -> list[tuple[int, Any]]:
    """Return each device with its platform's number."""
    import pyopencl

    devices: list[tuple[int, Any]] = []
    with contextlib.suppress(pyopencl.Error):
        for number, platform in enumerate(pyopencl.get_platforms()):
            with contextlib.suppress(pyopencl.Error):  # One broken driver must not hide the others.
                devices += [(number, device) for device in platform.get_devices()]
    return devices


def find_devices() -> list[DeviceInfo]:
    ensure_opencl_caches()
    try:
        import pyopencl
    except ImportError as error:
        cause = "is not installed" if error.name == "pyopencl" else f"does not load ({error})"
        return no_device("opencl", f"pyopencl {cause}. Install emberboost[opencl].")
    found = []
    for index, (platform, device) in enumerate(_all_devices()):
        name, extensions = device.name.strip(), device.extensions.split()
        abilities = {need: extension in extensions for need, extension in REQUIRED_EXTENSIONS.items()}
        abilities["a compiler"] = bool(device.compiler_available)
        # Simulators claim to be every type at once.
        is_gpu = bool(device.type & pyopencl.device_type.GPU) and not device.type & pyopencl.device_type.CPU
        problem = shortfall(name, abilities, limits_of(device))
        found.append(DeviceInfo("opencl", index, name, is_gpu, problem, bool(device.host_unified_memory), platform))
    return found or no_device("opencl", f"No OpenCL device was found. {INSTALL_DRIVER}")


def open_device(index: int) -> Runtime:
    return OpenClRuntime(index)


class OpenClRuntime(Runtime):
    device_type = "opencl"

    def __init__(self, index: int) -> None:
        import pyopencl

        self._cl: Any = pyopencl
        _, device = _all_devices()[index]
        self._context = self._cl.Context([device])
        self._queue = self._cl.CommandQueue(self._context)
        self._launch_lock = threading.Lock()  # A kernel object holds its arguments until it is queued.
        self.limits = limits_of(device)
        self._is_intel_on_cpu = device.platform.name.startswith("Intel") and device.type == self._cl.device_type.CPU
        self.compile_options = ["-w"]
        if device.single_fp_config & self._cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self.compile_options.append("-cl-fp32-correctly-rounded-divide-sqrt")

    def allocate(self, n_bytes: int) -> Any:
        return self._buffer(n_bytes, 0)

    def allocate_on_host(self, n_bytes: int) -> Any:
        """Such a buffer, too, may be no larger than `limits.max_allocation`. Where it lies is the driver's choice."""
        device = self._context.devices[0]
        if device.vendor_id == NVIDIA:
            raise MemoryError("NVIDIA's OpenCL driver moves host buffers to the GPU; device_type='cuda' does not.")
        if "cl_intel_mem_force_host_memory" in device.extensions.split():
            return self._buffer(n_bytes, FORCE_HOST_MEMORY_INTEL)
        return self._buffer(n_bytes, self._cl.mem_flags.ALLOC_HOST_PTR)  # AMD's driver pins it and reads it in place.

    def _buffer(self, n_bytes: int, placement: int) -> Any:
        try:
            memory = self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE | placement, n_bytes)
            # Drivers claim memory at its first use, so without this a full device would fail some later launch.
            self._cl.enqueue_fill_buffer(self._queue, memory, np.uint8(0), 0, 1)
        except self._cl.Error as error:
            raise MemoryError(str(error)) from error
        return memory

    def clear(self, memory: Any, n_bytes: int) -> None:
        self._cl.enqueue_fill_buffer(self._queue, memory, np.uint8(0), 0, n_bytes)

    def write(self, memory: Any, offset: int, source: np.ndarray) -> None:
        self._cl.enqueue_copy(self._queue, memory, source, dst_offset=offset)

    def read(self, memory: Any, offset: int, target: np.ndarray) -> None:
        self._cl.enqueue_copy(self._queue, target, memory, src_offset=offset)

    def _build(self, source: str) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", self._cl.CompilerWarning)
            return self._cl.Program(self._context, source).build(self.compile_options)

    def compile(self, source: str) -> Callable[[str], Launch]:
        program = self._build(with_serial_loops(source) if self._is_intel_on_cpu else source)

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
