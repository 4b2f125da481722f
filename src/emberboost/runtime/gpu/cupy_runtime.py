"""What CUDA and ROCm share: both go through CuPy, under CUDA's names."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator
from contextlib import nullcontext, suppress
from typing import Any, ClassVar

import numpy as np

from emberboost.runtime.backend import Fill
from emberboost.runtime.gpu.caches import ensure_cupy_cache
from emberboost.runtime.gpu.runtime import STAGE_BYTES, DeviceInfo, Launch, Limits, Runtime, no_device
from emberboost.runtime.gpu.staging import Stager, Write

PORTABLE_AND_MAPPED = 1 | 2  # Flags of cudaHostAlloc and of hipHostMalloc.
SLAB_BYTES = 16 << 20
SMALL_BYTES = SLAB_BYTES // 4
_ALREADY_CURRENT = nullcontext()


def find_cupy_devices(device_type: str, install: str, compiler_problem: Callable[[Any, Any], str]) -> list[DeviceInfo]:
    """List one vendor's GPUs. `compiler_problem(cupy, properties)` says what is missing to build kernels."""
    ensure_cupy_cache()
    try:
        import cupy
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else "is installed but does not load"
        return no_device(device_type, f"CuPy {cause}. {install}")
    api = cupy.cuda.runtime
    if api.is_hip != (device_type == "rocm"):
        return no_device(device_type, f"This CuPy is built for {'ROCm' if api.is_hip else 'CUDA'}. {install}")
    try:
        gpus = [api.getDeviceProperties(index) for index in range(api.getDeviceCount())]
    except (RuntimeError, OSError) as error:
        return no_device(device_type, f"The GPU's driver is missing or did not start ({error}). {install}")
    if not gpus:
        return no_device(device_type, "The driver reports no GPU.")
    return [
        DeviceInfo(device_type, index, gpu["name"].decode(), True, compiler_problem(cupy, gpu), bool(gpu["integrated"]))
        for index, gpu in enumerate(gpus)
    ]


class CupyRuntime(Runtime):
    compile_options: ClassVar[tuple[str, ...]]
    local_bytes_property: ClassVar[str]
    host_memory_flags: ClassVar[int] = PORTABLE_AND_MAPPED

    def __init__(self, index: int) -> None:
        import cupy

        self._cupy = cupy
        self._api = cupy.cuda.runtime
        self._index = index
        self._slab_left = 0
        self._idle_events: list[Any] = []
        properties = self._api.getDeviceProperties(index)
        self.limits = Limits(
            n_units=properties["multiProcessorCount"],
            max_group=properties["maxThreadsPerBlock"],
            local_bytes=properties[self.local_bytes_property],
            memory_bytes=properties["totalGlobalMem"],
            max_allocation=properties["totalGlobalMem"],
        )
        with self._device():
            self._stream = cupy.cuda.Stream(non_blocking=True)
            self._stager = Stager(cupy, index, self._stream)

    def _device(self) -> Any:
        return _ALREADY_CURRENT if self._api.getDevice() == self._index else self._cupy.cuda.Device(self._index)

    def _queue(self) -> Any:
        return self._stream

    def _allow_local_bytes(self, kernel: Any, local_bytes: int) -> None:
        """Prepare a kernel for launches with this much LARGE_LOCAL memory."""

    def allocate(self, n_bytes: int) -> Any:
        with self._device(), self._stream:
            if n_bytes <= SMALL_BYTES:
                if n_bytes > self._slab_left:  # CuPy's pool cuts up a freed slab, which saves a driver call for each.
                    with suppress(MemoryError):
                        self._cupy.cuda.alloc(SLAB_BYTES)
                    self._slab_left = SLAB_BYTES
                self._slab_left -= n_bytes
            return self._cupy.ndarray(n_bytes, np.uint8)

    def allocate_on_host(self, n_bytes: int) -> Any:
        """With unified addresses, which every 64-bit driver has, kernels use the host's own pointer."""
        cuda = self._cupy.cuda
        with self._device():
            try:
                address = self._api.hostAlloc(n_bytes, self.host_memory_flags)
            except self._api.CUDARuntimeError as error:
                raise MemoryError(str(error)) from error
            owner = _HostMemory()
            weakref.finalize(owner, self._free_on_host, address).atexit = False
            memory = cuda.UnownedMemory(address, n_bytes, owner, self._index)
            return self._cupy.ndarray(n_bytes, np.uint8, cuda.MemoryPointer(memory, 0))

    def _free_on_host(self, address: int) -> None:
        if not self.is_inherited:
            with self._device():
                self._stream.synchronize()
                self._api.freeHost(address)

    def trim(self) -> None:
        if not self.is_inherited:
            with self._device():
                self._cupy.get_default_memory_pool().free_all_blocks(self._stream)
            self._slab_left = 0

    def clear(self, memory: Any, n_bytes: int) -> None:
        with self._device():
            self._api.memsetAsync(memory.data.ptr, 0, n_bytes, self._queue().ptr)

    def write(self, memory: Any, offset: int, source: np.ndarray) -> None:
        address = memory.data.ptr + offset
        if source.size > STAGE_BYTES and self._queue() is self._stream:
            list(self._stager.send([Write.of(address, source)]))
            return
        with self._device():  # From pageable memory the call returns once the source has been read.
            self._api.memcpyAsync(address, source.ctypes.data, source.size, self._api.memcpyDefault, self._queue().ptr)

    def assembling(self, memory: Any, n_bytes: int, fill: Fill, n_first: int, unit: int) -> Any:
        if n_bytes <= STAGE_BYTES:
            return super().assembling(memory, n_bytes, fill, n_first, unit)
        return self._stager.sending(Write(memory.data.ptr, n_bytes, fill, unit), n_first)

    def write_each(self, writes: list[tuple[Any, np.ndarray]]) -> Generator[None, None, None]:
        if sum(source.size for _, source in writes) <= STAGE_BYTES:
            return super().write_each(writes)
        return self._stager.stream([(memory.data.ptr, source) for memory, source in writes])

    def read(self, memory: Any, offset: int, target: np.ndarray) -> None:
        with self._device():
            kind, queue = self._api.memcpyDefault, self._queue()
            self._api.memcpyAsync(target.ctypes.data, memory.data.ptr + offset, target.size, kind, queue.ptr)
            queue.synchronize()

    def read_later(self, memory: Any, n_bytes: int) -> Callable[[], Any]:
        with self._device():
            pinned = self._cupy.cuda.alloc_pinned_memory(n_bytes)
            try:
                copied = self._idle_events.pop()
            except IndexError:
                copied = self._cupy.cuda.Event(disable_timing=True)
            self._api.memcpyAsync(pinned.ptr, memory.data.ptr, n_bytes, self._api.memcpyDefault, self._queue().ptr)
            copied.record(self._queue())
        return _PendingRead(self, pinned, copied, self._idle_events)

    def compile(self, source: str) -> Callable[[str], Launch]:
        module = self._cupy.RawModule(code=source, options=self.compile_options)

        def find(name: str) -> Launch:
            with self._device():
                kernel = module.get_function(name)  # The first look-up compiles.
            allowed = 0

            def launch(groups: tuple[int, int], threads: int, arguments: list[Any], local_bytes: int) -> None:
                nonlocal allowed
                with self._device():
                    if local_bytes > allowed:
                        self._allow_local_bytes(kernel, local_bytes)
                        allowed = local_bytes
                    kernel(groups, (threads,), tuple(arguments), shared_mem=local_bytes, stream=self._queue())

            return launch

        return find

    def borrow(self, array: Any) -> Any | None:
        if not isinstance(array, self._cupy.ndarray) or array.device.id != self._index:
            return None
        with self._device():
            self._cupy.cuda.get_current_stream().synchronize()  # Its owner may still be writing it.
        # Once freed, its memory is reused in the order of its owner's stream, which knows nothing of ours.
        handle = array.view()
        weakref.finalize(handle, self._release, array).atexit = False
        return handle

    def _release(self, array: Any) -> None:
        if not self.is_inherited:
            self._stream.synchronize()


class _PendingRead:
    def __init__(self, runtime: Runtime, pinned: Any, copied: Any, idle_events: list[Any]) -> None:
        self._runtime, self._pinned, self._copied, self._idle_events = runtime, pinned, copied, idle_events
        self._has_arrived = False

    def __call__(self) -> Any:
        self._runtime.require_own()
        if not self._has_arrived:
            self._copied.synchronize()
            self._has_arrived = True
        return self._pinned

    def __del__(self) -> None:
        if not self._runtime.is_inherited:
            self()  # If it was abandoned, its memory must not be reused while the copy runs.
            self._idle_events.append(self._copied)


class _HostMemory:
    """Lives as long as any handle to the memory does."""
