"""What every back end offers to the layers above it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

# A flat array with `dtype` and `size`: a NumPy array on the CPU, a DeviceBuffer elsewhere. Only its own back end may
# look inside. There are no views: formulas take offsets.
Buffer = Any


class Backend(ABC):
    """Work is queued in order; only `download` waits for it."""

    device_type: str  # "cpu", "cuda", "opencl", ...

    @abstractmethod
    def empty(self, size: int, dtype: DTypeLike) -> Buffer: ...

    def zeros(self, size: int, dtype: DTypeLike) -> Buffer:
        buffer = self.empty(size, dtype)
        self.clear(buffer)
        return buffer

    @abstractmethod
    def clear(self, buffer: Buffer) -> None:
        """Set every byte to zero."""

    @abstractmethod
    def upload(self, array: np.ndarray) -> Buffer:
        """Return the array, flattened, for reading only: the CPU shares its memory."""

    @abstractmethod
    def write(self, buffer: Buffer, array: np.ndarray, start: int = 0) -> None:
        """Copy an array of the buffer's dtype into it, from element `start`."""

    @abstractmethod
    def download(self, buffer: Buffer, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return a copy of the elements, once all queued work is done."""

    @abstractmethod
    def map(self, formula: Callable[..., None], n: int, *arguments: Any, cost: int = 1) -> None:
        """Run `formula(i, *arguments)` for each i below n, in no particular order.

        `cost` is one call's work in units of a few nanoseconds; it tells the CPU when threads repay their start.
        """

    def record(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        """Return a cheap way to repeat work that only launches, with the same arguments and no allocation.

        Nothing runs yet. The caller keeps the buffers alive.
        """
        return queue_work
