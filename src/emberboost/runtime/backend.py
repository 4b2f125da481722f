"""What every back end offers to the layers above it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from emberboost.base.device_arrays import to_host
from emberboost.base.memory import host_bytes
from emberboost.formulas.language import Array, Number, Struct, i64

# A flat array with `dtype` and `size`: a NumPy array on the CPU, a DeviceBuffer elsewhere. Only its own back end may
# look inside. There are no views: kernels take offsets.
Buffer = Any
Choice = TypeVar("Choice")
Fill = Callable[[int, np.ndarray], object]  # Writes a buffer's elements from this one on into a flat host array.


class Matrix(Struct):
    """Feature values on a back end: row r has column c at values[r * row_stride + c * column_stride]."""

    values: Array[Number]
    n_rows: i64
    row_stride: i64
    column_stride: i64


Job = Callable[[Matrix, Buffer], None]  # Fills a flat buffer with the results for some rows.


def host_matrix(block: Any) -> Matrix:
    """Describe a block as flat host memory, copying it only if it has gaps or lies on a device."""
    array = to_host(block)
    n_rows, n_columns = array.shape
    if array.flags.c_contiguous or abs(array.strides[0]) > abs(array.strides[1]):
        return Matrix(np.require(array, requirements=["C", "A"]).reshape(-1), n_rows, n_columns, 1)
    return Matrix(np.require(array.T, requirements=["C", "A"]).reshape(-1), n_rows, 1, n_rows)


class Backend(ABC):
    """Work is queued in order; only `download` waits for it."""

    device_type: str  # "cpu", "cuda", "opencl", ...
    max_block_bytes: int  # Of raw values held at once while binning.
    runs_ahead: bool  # Queued work goes on while the host does something else.

    @abstractmethod
    def pick(self, cpu: Choice, gpu: Choice) -> Choice:
        """Return the one for this kind of device: a tuned constant, or one of a stage's `cpu` and `gpu` modules."""

    @property
    def memory(self) -> object:
        """Equal for back ends that can read each other's buffers."""
        return self.pick(cpu="host", gpu=self)

    @property
    def memory_bytes(self) -> int:
        return host_bytes()

    def within(self, megabytes: float) -> Backend:
        """Return a back end whose users together keep at most this much on the device, if it is above zero."""
        return self

    @abstractmethod
    def empty(self, size: int, dtype: DTypeLike) -> Buffer: ...

    def empty_if_spare(self, size: int, dtype: DTypeLike, spare_bytes: int) -> Buffer:
        """As `empty`, but paged unless it leaves so much of a device's memory for buffers that are used more."""
        return self.empty(size, dtype)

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
    def assemble(self, size: int, dtype: DTypeLike, fill: Fill) -> Buffer:
        """Return a new buffer, whose pieces several threads `fill` at once."""

    def assembling(
        self, size: int, dtype: DTypeLike, fill: Fill, n_first: int, unit: int
    ) -> AbstractContextManager[Buffer]:
        """As `assemble`, but work that is queued inside the block may read only the first elements.

        Pieces are best cut at multiples of `unit`.
        """
        return nullcontext(self.assemble(size, dtype, fill))

    @abstractmethod
    def write(self, buffer: Buffer, array: np.ndarray, start: int = 0) -> None:
        """Copy an array of the buffer's dtype into it, from element `start`."""

    @abstractmethod
    def download(self, buffer: Buffer, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return a copy of the elements, once all queued work is done."""

    def download_later(self, buffer: Buffer) -> Callable[[], np.ndarray]:
        """Queue a copy of the buffer as it will be by then, and return a function that waits for that copy alone."""
        copy = self.download(buffer)
        return lambda: copy

    @abstractmethod
    def map(self, function: Callable[..., None], n: int, *arguments: Any, cost: int = 1) -> None:
        """Run `function(i, *arguments)` for each i below n, in no particular order.

        `cost` is one call's work in units of a few nanoseconds; it tells the CPU when threads repay their start.
        """

    def capture_graph(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        """Return a cheap way to repeat work that only launches, with the same arguments and no allocation.

        Nothing runs yet. The caller keeps the buffers alive.
        """
        return queue_work

    def side_queue(self, owner: object) -> Callable[[], AbstractContextManager[None]]:
        """Return what makes contexts in which a thread's work goes to a further queue, where there are such.

        That work follows all that the main queue held on entry, but nothing waits for it except its own downloads and
        the end of `owner`, which must hold all its memory.
        """
        return nullcontext

    def side_by_side(self, branches: Sequence[Callable[[], None]]) -> None:
        """Queue work whose branches write nothing that another touches. In a graph they may run at once."""
        for branch in branches:
            branch()

    @abstractmethod
    def place_matrix(self, block: Any) -> Matrix:
        """Make a 2-D NumPy or CuPy array readable by kernels, without a copy where it already is."""

    @abstractmethod
    def sort_columns(self, values: Buffer, column_size: int) -> None:
        """Sort each stretch of `column_size` floats in place, NaNs last."""
