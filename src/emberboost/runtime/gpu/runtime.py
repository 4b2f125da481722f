"""What an adapter gives the GPU back end: it allocates, copies, compiles and launches, and nothing else."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from emberboost.base.errors import DeviceError
from emberboost.runtime.backend import Fill

PORTABLE_GROUP = 256  # Threads. Devices allow more, but OpenCL drivers refuse them for kernels with many registers.
MIN_LOCAL_BYTES = 32 << 10
STAGE_BYTES = 4 << 20  # Of the pieces in which large copies travel.


@dataclass(frozen=True)
class DeviceInfo:
    device_type: str
    index: int  # The value of gpu_device_id that picks it; -1 in the entry of a runtime without devices.
    name: str
    is_gpu: bool = True
    problem: str = ""  # Why it cannot be used, and what to install; empty when it can.
    is_integrated: bool = False  # It shares the host's memory, so a card of its own is likely faster.
    platform: int = -1  # OpenCL's gpu_platform_id.


@dataclass(frozen=True)
class Limits:
    n_units: int  # Multiprocessors or compute units.
    max_group: int  # Threads in a work-group.
    local_bytes: int  # Local memory of one work-group.
    memory_bytes: int
    max_allocation: int


def limits_of(device: Any) -> Limits:
    """Read a pyopencl or a dpctl device, which name these alike."""
    return Limits(
        n_units=device.max_compute_units,
        max_group=min(device.max_work_group_size, PORTABLE_GROUP),
        local_bytes=device.local_mem_size,
        memory_bytes=device.global_mem_size,
        max_allocation=device.max_mem_alloc_size,
    )


def no_device(device_type: str, problem: str) -> list[DeviceInfo]:
    return [DeviceInfo(device_type, -1, "", problem=problem)]


def shortfall(name: str, abilities: dict[str, bool], limits: Limits) -> str:
    """Say what a device lacks that the kernels need, or return an empty string."""
    needs = {
        **abilities,
        f"work-groups of {PORTABLE_GROUP} threads": limits.max_group >= PORTABLE_GROUP,
        f"{MIN_LOCAL_BYTES >> 10} KB of local memory": limits.local_bytes >= MIN_LOCAL_BYTES,
    }
    lacks = [need for need, is_met in needs.items() if not is_met]
    return f"{name} lacks {' and '.join(lacks)}." if lacks else ""


def with_serial_loops(source: str) -> str:
    """Prepare a source for Intel's CPU runtime, which would vectorise some loops' float64 sums and so reorder them."""
    return re.sub(r"^( +)(?=(for|while) \()", r'\1_Pragma("clang loop vectorize(disable)") ', source, flags=re.M)


class BuildError(DeviceError):
    """A device could not build a kernel."""


@dataclass(frozen=True, slots=True)
class DeviceBuffer:
    memory: Any  # The runtime's own handle, which frees the memory when dropped.
    dtype: np.dtype[Any]
    size: int
    tenancy: object = None  # Counts it as in use. Slots are cleared by name, so this is dropped after `memory`.

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


# Work-groups along x and y, threads in each, memory handles and NumPy scalars, and the bytes behind LARGE_LOCAL.
Launch = Callable[[tuple[int, int], int, list[Any], int], None]


class Runtime(ABC):
    """One device and one in-order queue, shared by every thread. Offsets and sizes are in bytes."""

    device_type: str
    limits: Limits
    has_failed_build = False  # `auto` then avoids it.
    is_inherited = False  # From the parent, by a forked child. No driver survives a fork: its calls fail or hang.

    def require_own(self) -> None:
        if self.is_inherited:
            raise DeviceError(
                f"This data lies on the {self.device_type} device of the process that this one was forked from. "
                "Start workers with the 'spawn' method, or build the Dataset in the worker or with device_type='cpu'."
            )

    @abstractmethod
    def allocate(self, n_bytes: int) -> Any:
        """Return a handle to uninitialised memory, or raise MemoryError."""

    def allocate_on_host(self, n_bytes: int) -> Any:
        """Return a like handle to host memory, which kernels reach across the bus, or raise MemoryError."""
        raise MemoryError("this runtime cannot")

    @abstractmethod
    def clear(self, memory: Any, n_bytes: int) -> None: ...

    @abstractmethod
    def write(self, memory: Any, offset: int, source: np.ndarray) -> None:
        """Copy a flat uint8 array in. The caller may reuse it on return."""

    @contextmanager
    def assembling(self, memory: Any, n_bytes: int, fill: Fill, n_first: int, unit: int) -> Iterator[None]:
        """Copy in what `fill` writes, as uint8 and STAGE_BYTES at a time.

        A runtime may call it on many threads, cut pieces at multiples of `unit`, and copy what follows the first bytes
        while the block runs.
        """
        stage = np.empty(min(n_bytes, STAGE_BYTES), np.uint8)
        for start in range(0, n_bytes, STAGE_BYTES):
            fill(start, stage[: n_bytes - start])
            self.write(memory, start, stage[: n_bytes - start])
        yield

    def write_each(self, writes: list[tuple[Any, np.ndarray]]) -> Generator[None, None, None]:
        """Fill one memory after another, yielding after each. A runtime may copy on while the caller queues work."""
        for memory, source in writes:
            self.write(memory, 0, source)
            yield

    @abstractmethod
    def read(self, memory: Any, offset: int, target: np.ndarray) -> None:
        """Wait for the queue, and copy out into a flat uint8 array."""

    def read_later(self, memory: Any, n_bytes: int) -> Callable[[], Any]:
        """Queue a copy to the host, and return a function that waits for it and gives memory that starts with it."""
        target = np.empty(n_bytes, np.uint8)
        self.read(memory, 0, target)
        return lambda: target

    @abstractmethod
    def compile(self, source: str) -> Callable[[str], Launch]:
        """Build a program, and return a look-up of its kernels by name. Either step may raise the library's errors."""

    def trim(self) -> None:  # noqa: B027 - most runtimes keep no freed memory.
        """Give freed memory back to the driver."""

    def capture_graph(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        """Turn launches into a graph, where the runtime has graphs."""
        return queue_work

    def side_queue(self, owner: object) -> Callable[[], AbstractContextManager[None]]:
        """See `Backend.side_queue`."""
        return nullcontext

    def fork_graph(self, branches: Sequence[Callable[[], None]]) -> bool:
        """If a graph is being captured, record these as parallel branches of it and return True."""
        return False

    def borrow(self, array: Any) -> Any | None:
        """Return a handle to the first element of another library's array, if it lies on this device."""
        return None
