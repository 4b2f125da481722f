"""Intel GPUs, and other SYCL devices with an OpenCL or Level Zero driver, through dpctl."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from emberboost.base.errors import DeviceError
from emberboost.runtime.gpu import spirv
from emberboost.runtime.gpu.runtime import (
    DeviceInfo,
    Launch,
    Runtime,
    limits_of,
    no_device,
    shortfall,
    with_serial_loops,
)

INSTALL_DRIVER = "Install Intel's OpenCL driver (intel-opencl-icd)."
NEEDS_OCLOC = "Level Zero takes only SPIR-V: put Intel's compiler, ocloc (intel-ocloc or intel-opencl-icd), on PATH."

_inherited: list[Any] = []  # Memory that a forked child must not free.


def _all_devices() -> list[Any]:
    """A GPU with both drivers appears twice. OpenCL comes first, because it compiles and caches source by itself."""
    import dpctl

    return [*dpctl.get_devices(backend="opencl"), *dpctl.get_devices(backend="level_zero")]


def _takes_source(device: Any) -> bool:
    return bool(device.backend.name == "opencl")


def find_devices() -> list[DeviceInfo]:
    try:
        devices = _all_devices()
    except ImportError as error:
        cause = "is not installed" if error.name == "dpctl" else f"does not load ({error})"
        return no_device("sycl", f"dpctl {cause}. Install emberboost[sycl].")
    found = []
    for index, device in enumerate(devices):
        name = device.name.strip() + ("" if _takes_source(device) else " (Level Zero)")
        abilities = {
            "float64": device.has_aspect_fp64,
            "64-bit atomics": device.has_aspect_atomic64,
            "unified shared memory": device.has_aspect_usm_device_allocations,
        }
        problem = shortfall(name, abilities, limits_of(device))
        if not (problem or _takes_source(device) or spirv.has_compiler()):
            problem = f"{name} has no compiler. {NEEDS_OCLOC}"
        found.append(DeviceInfo("sycl", index, name, device.is_gpu, problem))
    return found or no_device("sycl", f"No SYCL device was found. {INSTALL_DRIVER}")


@cache
def locate(context: Any, device: Any) -> tuple[Any, ...]:
    """Return the arguments of `open_device` that reach memory of this context and device; index -1 if none do."""
    import dpctl

    devices, whole = _all_devices(), device.get_unpartitioned_parent_device()
    index = devices.index(whole) if whole in devices else -1
    is_default = device == whole and context == dpctl.SyclQueue(whole).sycl_context
    return (index,) if is_default else (index, context, device)


def open_device(index: int, *own: Any) -> Runtime:
    """`own` is a user's context, and the device in it: the one with this index, or a part of it."""
    import dpctl

    return SyclRuntime(dpctl.SyclQueue(*(own or [_all_devices()[index]]), property="in_order"))


class _Held:
    """USM memory. Freeing it is not ordered by the queue, so dropping it first waits for the kernels that use it."""

    def __init__(self, usm: Any, queue: Any) -> None:
        self.usm = usm
        self._queue = queue
        self._process = os.getpid()

    def __del__(self, current_process: Callable[[], int] = os.getpid) -> None:  # At exit, `os` may be gone.
        if current_process() == self._process:
            self._queue.wait()
        else:
            _inherited.append(self.usm)


class SyclRuntime(Runtime):
    device_type = "sycl"

    def __init__(self, queue: Any) -> None:
        """The queue must be in order, and ours alone."""
        import dpctl
        import dpctl.memory
        import dpctl.program
        import dpctl.utils

        self._dpctl = dpctl
        self._queue = queue
        self.limits = limits_of(queue.sycl_device)
        self.takes_source = _takes_source(queue.sycl_device)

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

    def _bytes_at(self, address: int, n_bytes: int, owner: Any) -> Any:
        """Return a view of USM memory that keeps its owner alive: dpctl's copies and launches take no offsets."""
        layout = {"version": 1, "data": (address, True), "shape": (n_bytes,), "typestr": "|u1", "syclobj": self._queue}
        return self._dpctl.memory.as_usm_memory(SimpleNamespace(__sycl_usm_array_interface__=layout, owner=owner))

    def _part(self, memory: _Held, offset: int, n_bytes: int) -> Any:
        return self._bytes_at(memory.usm.__sycl_usm_array_interface__["data"][0] + offset, n_bytes, memory)

    def clear(self, memory: Any, n_bytes: int) -> None:
        self._queue.wait()  # memset would wait for the queue too, but without releasing the GIL.
        self._part(memory, 0, n_bytes).memset()

    def write(self, memory: Any, offset: int, source: np.ndarray) -> None:
        self._queue.memcpy(self._part(memory, offset, source.size), source, source.size)

    def read(self, memory: Any, offset: int, target: np.ndarray) -> None:
        self._queue.memcpy(target, self._part(memory, offset, target.size), target.size)

    def _build(self, source: str) -> Any:
        programs = self._dpctl.program
        try:
            if self.takes_source:
                return programs.create_program_from_source(self._queue, source, "-w")
            device = self._queue.sycl_device
            pci_id = self._dpctl.utils.intel_device_info(device).get("device_id") if device.is_gpu else None
            return programs.create_program_from_spirv(self._queue, spirv.to_spirv(source, pci_id))
        except programs.SyclProgramCompilationError as error:
            raise DeviceError("dpctl keeps no log; device_type='opencl' shows the same driver's.") from error

    def compile(self, source: str) -> Callable[[str], Launch]:
        program = self._build(with_serial_loops(source) if self._queue.sycl_device.is_cpu else source)

        def find(name: str) -> Launch:
            kernel = program.get_sycl_kernel(name)

            def launch(groups: tuple[int, int], threads: int, arguments: list[Any], local_bytes: int) -> None:
                # SYCL's last dimension is OpenCL's first.
                grid, group = [groups[1], groups[0] * threads], [1, threads]
                self._queue.submit_async(kernel, [_passed(argument) for argument in arguments], grid, group)

            return launch

        return find

    def borrow(self, array: Any) -> Any | None:
        theirs, ours = getattr(array, "sycl_queue", None), self._queue
        if theirs is None or theirs.sycl_context != ours.sycl_context or theirs.sycl_device != ours.sycl_device:
            return None
        if not array.size:
            return self.allocate(1)  # An empty view may point past its memory, which dpctl refuses.
        theirs.wait()  # Its owner may still be writing it.
        layout = array.__sycl_usm_array_interface__
        first = layout["data"][0] + layout.get("offset", 0) * array.itemsize
        return _Held(self._bytes_at(first, array.itemsize, array), ours)


def _passed(argument: Any) -> Any:
    if isinstance(argument, _Held):
        return argument.usm
    return np.ctypeslib.as_ctypes_type(argument.dtype)(argument.item())
