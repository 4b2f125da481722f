"""What an adapter gives the GPU back end: it allocates, copies, compiles and launches, and nothing else."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class DeviceInfo:
    device_type: str
    index: int  # The value of gpu_device_id that picks it; -1 in the entry of a runtime without devices.
    name: str
    is_gpu: bool = True
    problem: str = ""  # Why it cannot be used, and what to install; empty when it can.


@dataclass(frozen=True)
class Limits:
    n_units: int  # Multiprocessors or compute units.
    max_group: int  # Threads in a work-group.
    local_bytes: int  # Local memory of one work-group.
    memory_bytes: int
    max_allocation: int


@dataclass(frozen=True, slots=True)
class DeviceBuffer:
    memory: Any  # The runtime's own handle, which frees the memory when dropped.
    dtype: np.dtype[Any]
    size: int

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


# Work-groups along x and y, threads in each, memory handles and NumPy scalars, and the bytes behind LARGE_LOCAL.
Launch = Callable[[tuple[int, int], int, list[Any], int], None]


class Runtime(ABC):
    """One device and one in-order queue, shared by every thread. Offsets and sizes are in bytes."""

    device_type: str
    limits: Limits

    @abstractmethod
    def allocate(self, n_bytes: int) -> Any:
        """Return a handle to uninitialised memory, or raise MemoryError."""

    @abstractmethod
    def clear(self, memory: Any, n_bytes: int) -> None: ...

    @abstractmethod
    def write(self, memory: Any, offset: int, source: np.ndarray) -> None:
        """Copy a flat uint8 array in. The caller may reuse it on return."""

    @abstractmethod
    def read(self, memory: Any, offset: int, target: np.ndarray) -> None:
        """Wait for the queue, and copy out into a flat uint8 array."""

    @abstractmethod
    def compile(self, source: str) -> Callable[[str], Launch]:
        """Build a program, and return a look-up of its kernels by name."""

    def record(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        """Turn launches into a graph, where the runtime has graphs."""
        return queue_work

    def borrow(self, array: Any) -> Any | None:
        """Return a handle to the first element of another library's array, if it lies on this device."""
        return None
