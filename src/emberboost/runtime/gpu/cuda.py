"""NVIDIA GPUs through CuPy."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from emberboost.runtime.gpu.cupy_runtime import CupyRuntime, find_cupy_devices
from emberboost.runtime.gpu.runtime import DeviceInfo, Runtime

INSTALL = "Install emberboost[cuda13], or emberboost[cuda12] for a GPU before Turing or a driver older than 580."
GRAPH_BRANCHES = 16  # Each costs the host a few microseconds in every launch of the graph.


def find_devices() -> list[DeviceInfo]:
    return find_cupy_devices("cuda", INSTALL, _compiler_problem)


def _compiler_problem(cupy: Any, gpu: Any) -> str:
    from cuda.pathfinder import find_nvidia_header_directory

    try:
        version, oldest = cupy.cuda.nvrtc.getVersion()[0], min(cupy.cuda.nvrtc.getSupportedArchs())
    except (ImportError, OSError, RuntimeError):
        return f"CuPy finds no NVRTC to compile with. {INSTALL}"
    if 10 * gpu["major"] + gpu["minor"] < oldest:
        advice = "Replace CuPy with that of emberboost[cuda12]." if version > 12 else "Try emberboost[opencl]."
        found = f"{gpu['name'].decode()} has compute capability {gpu['major']}.{gpu['minor']}"
        return f"{found}, but CUDA {version} compiles only from {oldest / 10:.1f} on. {advice}"
    return "" if find_nvidia_header_directory("cudart") else f"CuPy finds no CUDA headers. {INSTALL}"


def open_device(index: int) -> Runtime:
    return CudaRuntime(index)


class _Streams(threading.local):
    """Where a thread's work goes, if not to the runtime's own stream."""

    stream: Any = None  # That records a graph.
    side: Any = None
    branches: Any = None


class CudaRuntime(CupyRuntime):
    device_type = "cuda"
    compile_options = ("--fmad=false",)
    local_bytes_property = "sharedMemPerBlockOptin"

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._recording = _Streams()

    def _queue(self) -> Any:
        return self._recording.stream or self._recording.side or self._stream

    def _allow_local_bytes(self, kernel: Any, local_bytes: int) -> None:
        if local_bytes > kernel.max_dynamic_shared_size_bytes:  # A kernel must ask for more than 48 KB in all.
            kernel.max_dynamic_shared_size_bytes = local_bytes

    def capture_graph(self, queue_work: Callable[[], None]) -> Callable[[], None]:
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
            self.require_own()
            with self._device():
                graph.launch(self._recording.side or self._stream)

        return replay

    def side_queue(self, owner: object) -> Callable[[], AbstractContextManager[None]]:
        with self._device():
            stream, reached = self._cupy.cuda.Stream(non_blocking=True), self._cupy.cuda.Event(disable_timing=True)
        weakref.finalize(owner, lambda: self.is_inherited or stream.synchronize()).atexit = False

        @contextmanager
        def enter() -> Iterator[None]:
            with self._device():
                stream.wait_event(self._stream.record(reached))
            try:
                self._recording.side = stream
                yield
            finally:
                self._recording.side = None

        return enter

    def fork_graph(self, branches: Sequence[Callable[[], None]]) -> bool:
        if (trunk := self._recording.stream) is None:
            return False
        with self._device():
            streams = [self._cupy.cuda.Stream(non_blocking=True) for _ in branches[:GRAPH_BRANCHES]]
            fork = trunk.record(self._cupy.cuda.Event(disable_timing=True))
            for stream in streams:
                stream.wait_event(fork)
            try:
                for number, branch in enumerate(branches):
                    self._recording.stream = streams[number % len(streams)]
                    branch()
            finally:
                self._recording.stream, self._recording.branches = trunk, streams  # They must outlive the capture.
                for stream in streams:
                    trunk.wait_event(stream.record(self._cupy.cuda.Event(disable_timing=True)))
        return True
