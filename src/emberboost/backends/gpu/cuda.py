"""NVIDIA GPUs through CuPy."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from emberboost.backends.cpu.threads import available_cores, run_on_threads
from emberboost.backends.gpu.runtime import DeviceInfo, Launch, Limits, Runtime

INSTALL = "Install emberboost[cuda13], or emberboost[cuda12] for an NVIDIA driver older than 580."
STAGE_BYTES = 4 << 20
MAX_STAGING_THREADS = 12
STATIC_LOCAL_BYTES = 48 << 10  # A kernel must ask for more.


def find_devices() -> list[DeviceInfo]:
    try:
        import cupy
    except ImportError:
        return [DeviceInfo("cuda", -1, "", problem=f"CuPy is not installed. {INSTALL}")]
    try:
        count = 0 if cupy.cuda.runtime.is_hip else cupy.cuda.runtime.getDeviceCount()
        names = [cupy.cuda.runtime.getDeviceProperties(index)["name"].decode() for index in range(count)]
    except (RuntimeError, OSError) as error:
        return [DeviceInfo("cuda", -1, "", problem=f"CUDA did not start ({error}). Install the NVIDIA driver.")]
    found = [DeviceInfo("cuda", index, name) for index, name in enumerate(names)]
    return found or [DeviceInfo("cuda", -1, "", problem=f"No NVIDIA GPU was found. {INSTALL}")]


def open_device(index: int) -> Runtime:
    return CudaRuntime(index)


class CudaRuntime(Runtime):
    device_type = "cuda"

    def __init__(self, index: int) -> None:
        import cupy

        self._cupy = cupy
        self._api = cupy.cuda.runtime
        self._index = index
        properties = self._api.getDeviceProperties(index)
        self.limits = Limits(
            n_units=properties["multiProcessorCount"],
            max_group=properties["maxThreadsPerBlock"],
            local_bytes=properties["sharedMemPerBlockOptin"],
            memory_bytes=properties["totalGlobalMem"],
            max_allocation=properties["totalGlobalMem"],
        )
        with self._device():
            self._stream = cupy.cuda.Stream(non_blocking=True)
        self._recording = threading.local()
        self._staging_lock = threading.Lock()
        self._stages: list[_Stage] = []

    def _device(self) -> Any:
        return self._cupy.cuda.Device(self._index)

    def _queue(self) -> Any:
        return getattr(self._recording, "stream", None) or self._stream

    def allocate(self, n_bytes: int) -> Any:
        with self._device(), self._stream:
            return self._cupy.ndarray(n_bytes, np.uint8)

    def clear(self, memory: Any, n_bytes: int) -> None:
        with self._device():
            self._api.memsetAsync(memory.data.ptr, 0, n_bytes, self._queue().ptr)

    def write(self, memory: Any, offset: int, source: np.ndarray) -> None:
        address = memory.data.ptr + offset
        with self._device():
            if source.size > STAGE_BYTES:
                self._write_staged(address, source)
                return
            # From pageable memory the call returns once the source has been read.
            kind = self._api.memcpyHostToDevice
            self._api.memcpyAsync(address, source.ctypes.data, source.size, kind, self._stream.ptr)

    def _write_staged(self, address: int, source: np.ndarray) -> None:
        """Copy through pinned buffers on many threads: the driver's own staging uses one, at a quarter of the speed."""
        starts = iter(range(0, source.size, STAGE_BYTES))
        origin = source.ctypes.data

        def copy_pieces(thread: int) -> None:
            with self._device():
                stage = self._stages[thread]
                for start in starts:
                    stage.send(address + start, origin + start, min(STAGE_BYTES, source.size - start))
                stage.stream.synchronize()

        n_threads = min(available_cores(), MAX_STAGING_THREADS, -(-source.size // STAGE_BYTES))
        with self._staging_lock:
            self._stream.synchronize()  # Queued work may still use this memory.
            self._stages += [_Stage(self._cupy) for _ in range(len(self._stages), n_threads)]
            run_on_threads(n_threads, copy_pieces)

    def read(self, memory: Any, offset: int, target: np.ndarray) -> None:
        with self._device():
            kind = self._api.memcpyDeviceToHost
            self._api.memcpyAsync(target.ctypes.data, memory.data.ptr + offset, target.size, kind, self._stream.ptr)
            self._stream.synchronize()

    def compile(self, source: str) -> Callable[[str], Launch]:
        module = self._cupy.RawModule(code=source, options=("--fmad=false",))

        def find(name: str) -> Launch:
            with self._device():
                kernel = module.get_function(name)
            allowed = STATIC_LOCAL_BYTES // 2

            def launch(groups: tuple[int, int], threads: int, arguments: list[Any], local_bytes: int) -> None:
                nonlocal allowed
                with self._device():
                    if local_bytes > allowed:
                        kernel.max_dynamic_shared_size_bytes = allowed = local_bytes
                    kernel(groups, (threads,), tuple(arguments), shared_mem=local_bytes, stream=self._queue())

            return launch

        return find

    def record(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        with self._device():
            # A stream of its own keeps other threads' launches out of the graph.
            stream = self._recording.stream = self._cupy.cuda.Stream(non_blocking=True)
            stream.begin_capture(self._api.streamCaptureModeRelaxed)
            try:
                queue_work()
            finally:
                self._recording.stream = None
                graph = stream.end_capture()

        def replay() -> None:
            with self._device():
                graph.launch(self._stream)

        return replay

    def borrow(self, array: Any) -> Any | None:
        if not isinstance(array, self._cupy.ndarray) or array.device.id != self._index:
            return None
        with self._device():
            self._cupy.cuda.get_current_stream().synchronize()  # Its owner may still be writing it.
        return array


class _Stage:
    """Two pinned buffers and a stream: one buffer is filled while the other is sent."""

    def __init__(self, cupy: Any) -> None:
        self._api = cupy.cuda.runtime
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._halves = [
            (cupy.cuda.alloc_pinned_memory(STAGE_BYTES), cupy.cuda.Event(disable_timing=True)) for _ in range(2)
        ]

    def send(self, target: int, source: int, n_bytes: int) -> None:
        self._halves.reverse()
        pinned, sent = self._halves[0]
        sent.synchronize()
        ctypes.memmove(pinned.ptr, source, n_bytes)
        self._api.memcpyAsync(target, pinned.ptr, n_bytes, self._api.memcpyHostToDevice, self.stream.ptr)
        sent.record(self.stream)
