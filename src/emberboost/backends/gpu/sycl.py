"""Intel GPUs, and other SYCL devices with an OpenCL driver, through dpctl."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from emberboost.backends.gpu.runtime import (
    PORTABLE_GROUP,
    DeviceInfo,
    Launch,
    Limits,
    Runtime,
    compile_error,
    no_device,
    shortfall,
)

INSTALL_DRIVER = "Install Intel's OpenCL driver (intel-opencl-icd)."


def _all_devices() -> list[Any]:
    import dpctl

    return dpctl.get_devices(backend="opencl")  # dpctl builds OpenCL C on no other back end.


def find_devices() -> list[DeviceInfo]:
    try:
        import dpctl
    except ImportError as error:
        cause = "is not installed" if error.name == "dpctl" else f"does not load ({error})"
        return no_device("sycl", f"dpctl {cause}. Install emberboost[sycl].")
    found = []
    for index, device in enumerate(_all_devices()):
        name = device.name.strip()
        abilities = {
            "float64": device.has_aspect_fp64,
            "64-bit atomics": device.has_aspect_atomic64,
            "unified shared memory": device.has_aspect_usm_device_allocations,
        }
        problem = shortfall(name, abilities, _limits(device))
        found.append(DeviceInfo("sycl", index, name, device.is_gpu, problem))
    reachable = {device.name for device in found}
    for device in dpctl.get_devices(backend="level_zero"):
        if (name := device.name.strip()) not in reachable:
            problem = f"{name} has only a Level Zero driver, which cannot compile kernels from source. {INSTALL_DRIVER}"
            found.append(DeviceInfo("sycl", -1, name, problem=problem))
    return found or no_device("sycl", f"No SYCL device was found. {INSTALL_DRIVER}")


def open_device(index: int) -> Runtime:
    return SyclRuntime(index)


def _limits(device: Any) -> Limits:
    return Limits(
        n_units=device.max_compute_units,
        max_group=min(device.max_work_group_size, PORTABLE_GROUP),
        local_bytes=device.local_mem_size,
        memory_bytes=device.global_mem_size,
        max_allocation=device.max_mem_alloc_size,
    )


class _Held:
    """USM memory. Freeing it is not ordered by the queue, so dropping it first waits for the kernels that use it."""

    def __init__(self, usm: Any, queue: Any) -> None:
        self.usm = usm
        self._queue = queue

    def __del__(self) -> None:
        self._queue.wait()


class SyclRuntime(Runtime):
    device_type = "sycl"

    def __init__(self, index: int) -> None:
        import dpctl
        import dpctl.memory
        import dpctl.program

        self._dpctl = dpctl
        device = _all_devices()[index]
        self._queue = dpctl.SyclQueue(device, property="in_order")
        self.limits = _limits(device)

    def allocate(self, n_bytes: int) -> Any:
        return self._allocate(self._dpctl.memory.MemoryUSMDevice, n_bytes)

    def allocate_on_host(self, n_bytes: int) -> Any:
        # Unlike shared USM, host USM never migrates. The driver's largest allocation bounds it too.
        if not self._queue.sycl_device.has_aspect_usm_host_allocations:
            raise MemoryError("This device cannot read host memory.")
        return self._allocate(self._dpctl.memory.MemoryUSMHost, n_bytes)

    def _allocate(self, kind: Any, n_bytes: int) -> _Held:
        try:
            return _Held(kind(n_bytes, alignment=128, queue=self._queue), self._queue)
        except self._dpctl.memory.USMAllocationError as error:
            raise MemoryError(str(error)) from error

    def _bytes_at(self, address: int, n_bytes: int) -> Any:
        """Return USM memory that owns nothing: dpctl's copies and launches take no offsets."""
        layout = {"version": 1, "data": (address, True), "shape": (n_bytes,), "typestr": "|u1", "syclobj": self._queue}
        return self._dpctl.memory.as_usm_memory(SimpleNamespace(__sycl_usm_array_interface__=layout))

    def _part(self, memory: _Held, offset: int, n_bytes: int) -> Any:
        return self._bytes_at(memory.usm.__sycl_usm_array_interface__["data"][0] + offset, n_bytes)

    def clear(self, memory: Any, n_bytes: int) -> None:
        self._part(memory, 0, n_bytes).memset()

    def write(self, memory: Any, offset: int, source: np.ndarray) -> None:
        self._queue.memcpy(self._part(memory, offset, source.size), source, source.size)

    def read(self, memory: Any, offset: int, target: np.ndarray) -> None:
        self._queue.memcpy(target, self._part(memory, offset, target.size), target.size)

    def compile(self, source: str) -> Callable[[str], Launch]:
        try:
            program = self._dpctl.program.create_program_from_source(self._queue, source, "-w")
        except self._dpctl.program.SyclProgramCompilationError as error:
            raise compile_error("sycl", "dpctl keeps no log; device_type='opencl' shows the same driver's.") from error

        def find(name: str) -> Launch:
            kernel = program.get_sycl_kernel(name)

            def launch(groups: tuple[int, int], threads: int, arguments: list[Any], local_bytes: int) -> None:
                # SYCL's last dimension is OpenCL's first.
                grid, group = [groups[1], groups[0] * threads], [1, threads]
                self._queue.submit_async(kernel, [_passed(argument) for argument in arguments], grid, group)

            return launch

        return find


def _passed(argument: Any) -> Any:
    if isinstance(argument, _Held):
        return argument.usm
    return np.ctypeslib.as_ctypes_type(argument.dtype)(argument.item())
