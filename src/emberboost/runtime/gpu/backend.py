"""Memory and launches on any GPU runtime."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from emberboost.compiler.notice import compiling
from emberboost.compiler.signatures import (
    SCALARS,
    leaves,
    scalar_name,
    signature_of,
    typed_arguments,
)
from emberboost.runtime.backend import Backend, Buffer, Choice, Fill, Matrix, host_matrix
from emberboost.runtime.gpu.caches import cache_folders
from emberboost.runtime.gpu.placement import Placement
from emberboost.runtime.gpu.program import Program, map_kernel_name
from emberboost.runtime.gpu.runtime import BuildError, DeviceBuffer, Launch, Runtime

GROUP_THREADS = 256  # Every supported device allows work-groups of this size.
MAP_GROUPS_PER_UNIT = 32
SOLITARY_COST = 10_000  # A few items of this cost get a work-group each.
SORT_BYTES = 32 << 10  # Of local memory.
SORT_ITEMS = 15  # For each thread. An odd number spreads the threads over the banks of local memory.
SORT_SPARE_BYTES = 64 << 20
CACHED_SECONDS = 0.3  # A driver loads a cached program in less.
ALIGNMENT = 256  # Sizes round up to this, so that a vector load at the end of a buffer stays inside it.
_AS_IS = frozenset(SCALARS.values())


class Kernel:
    def __init__(self, runtime: Runtime, launch: Launch) -> None:
        self._runtime, self._launch = runtime, launch

    def __call__(self, groups: int | tuple[int, int], threads: int, *arguments: Any, local_bytes: int = 0) -> None:
        """Queue a launch. A Python int is passed as i64, a float as f64 and a bool as u8."""
        self.launch(groups if isinstance(groups, tuple) else (groups, 1), threads, leaves(arguments), local_bytes)

    def launch(self, grid: tuple[int, int], threads: int, flat: list[Any], local_bytes: int) -> None:
        self._runtime.require_own()
        if grid[0] > 0 and grid[1] > 0:
            passed = [x.memory if type(x) is DeviceBuffer else x if type(x) in _AS_IS else _passed(x) for x in flat]
            self._launch(grid, threads, passed, local_bytes)


def _passed(argument: Any) -> Any:
    if isinstance(argument, DeviceBuffer):
        return argument.memory
    if isinstance(argument, bool | np.bool_):
        return np.uint8(argument)
    if isinstance(argument, np.generic):
        return argument
    return np.int64(argument) if isinstance(argument, int) else np.float64(argument)


class GpuBackend(Backend):
    runs_ahead = True

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.device_type = runtime.device_type
        self._limit_memory(runtime.limits.memory_bytes)
        self._limited: dict[int, GpuBackend] = {}
        self._programs: dict[Program, Callable[[str], Launch]] = {}
        self._kernels: dict[tuple[Program, str], Kernel] = {}
        self._mapped: dict[tuple[Any, ...], Kernel] = {}  # By the function, then its generic arrays' types.

    @property
    def runtime(self) -> Runtime:
        self._runtime.require_own()
        return self._runtime

    def _limit_memory(self, n_bytes: int) -> None:
        self.limits = replace(self.runtime.limits, memory_bytes=n_bytes)
        self.max_block_bytes = min(n_bytes // 8, self.limits.max_allocation // 2)
        self._placement = Placement(self.runtime, n_bytes)

    def pick(self, cpu: Choice, gpu: Choice) -> Choice:
        return gpu

    @property
    def memory_bytes(self) -> int:
        return self.limits.memory_bytes

    def within(self, megabytes: float) -> Backend:
        if not 0 < megabytes * 2**20 < self.limits.memory_bytes:
            return self
        n_bytes = int(megabytes * 2**20)
        if n_bytes not in self._limited:
            limited = copy.copy(self)  # It shares the queue and the compiled kernels.
            limited._limit_memory(n_bytes)
            self._limited.setdefault(n_bytes, limited)
        return self._limited[n_bytes]

    def empty(self, size: int, dtype: DTypeLike) -> Buffer:
        return self.empty_if_spare(size, dtype, 0)

    def empty_if_spare(self, size: int, dtype: DTypeLike, spare_bytes: int) -> Buffer:
        element = np.dtype(dtype)
        n_bytes = (int(size) * element.itemsize // ALIGNMENT + 1) * ALIGNMENT
        self._runtime.require_own()
        memory, lease = self._placement.allocate(n_bytes, spare_bytes)
        return DeviceBuffer(memory, element, int(size), lease)

    def clear(self, buffer: Buffer) -> None:
        if buffer.size:
            self.runtime.clear(buffer.memory, buffer.nbytes)

    def upload(self, array: np.ndarray) -> Buffer:
        buffer = self.empty(array.size, array.dtype)
        self.write(buffer, array)
        return buffer

    def assemble(self, size: int, dtype: DTypeLike, fill: Fill) -> Buffer:
        with self.assembling(size, dtype, fill, size, 1) as buffer:
            return buffer

    @contextmanager
    def assembling(self, size: int, dtype: DTypeLike, fill: Fill, n_first: int, unit: int) -> Iterator[Buffer]:
        buffer, width = self.empty(size, dtype), np.dtype(dtype).itemsize

        def fill_bytes(start: int, piece: np.ndarray) -> None:
            fill(start // width, piece.view(dtype))

        with self.runtime.assembling(buffer.memory, buffer.nbytes, fill_bytes, n_first * width, unit * width):
            yield buffer

    def write(self, buffer: Buffer, array: np.ndarray, start: int = 0) -> None:
        if array.dtype != buffer.dtype or start + array.size > buffer.size:
            raise ValueError(f"{array.size} of {array.dtype} do not fit {buffer.size} of {buffer.dtype} at {start}")
        if array.size:
            source = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            self.runtime.write(buffer.memory, start * buffer.dtype.itemsize, source)

    def download(self, buffer: Buffer, start: int = 0, stop: int | None = None) -> np.ndarray:
        size = (buffer.size if stop is None else min(stop, buffer.size)) - start
        target = np.empty(size * buffer.dtype.itemsize, np.uint8)
        if size:
            self.runtime.read(buffer.memory, start * buffer.dtype.itemsize, target)
        return target.view(buffer.dtype)

    def download_later(self, buffer: Buffer) -> Callable[[], np.ndarray]:
        if not buffer.size:
            return lambda: np.empty(0, buffer.dtype)
        fetch = self.runtime.read_later(buffer.memory, buffer.nbytes)
        return lambda: np.frombuffer(fetch(), buffer.dtype, buffer.size)

    def kernel(self, program: Program, name: str) -> Kernel:
        """Return a program's kernel, compiling the program the first time."""
        kernel = self._kernels.get((program, name))
        if kernel is None:
            with compiling(f"the {self.device_type} device", CACHED_SECONDS):
                kernel = self._kernels[program, name] = Kernel(self._runtime, self._build(program, name))
        return kernel

    def _build(self, program: Program, name: str) -> Launch:
        runtime, source = self.runtime, "" if program in self._programs else program.source()
        try:
            if source:
                self._programs[program] = runtime.compile(source)
            return self._programs[program](name)
        except Exception as error:  # Each library has its own errors, with no common base.
            runtime.has_failed_build = True
            folders = " and ".join(cache_folders(self.device_type))
            advice = f" If a kernel cache is damaged, empty {folders}." if folders else ""
            raise BuildError(
                f"The {self.device_type} device could not build a kernel; device_type='cpu' needs none.{advice} {error}"
            ) from error

    def map(self, function: Callable[..., None], n: int, *arguments: Any, cost: int = 1) -> None:
        flat = leaves((np.int64(n), *typed_arguments(function, arguments)))
        key: tuple[Any, ...] = (function, *[flat[place].dtype for place in signature_of(function).generic_places])
        if (kernel := self._mapped.get(key)) is None:
            program = Program(mapped=function, mapped_elements=tuple(map(scalar_name, key[1:])))
            kernel = self._mapped[key] = self.kernel(program, map_kernel_name(function))
        if cost >= SOLITARY_COST and n <= self.limits.n_units * MAP_GROUPS_PER_UNIT // 2:
            kernel.launch((int(n), 1), 1, flat, 0)  # In one warp, their different branches would take turns.
        else:
            kernel.launch((self.groups_for(n), 1), GROUP_THREADS, flat, 0)

    def groups_for(self, n_threads: int) -> int:
        """Return the work-groups for a kernel whose threads stride over `n_threads` items."""
        return min(-(-int(n_threads) // GROUP_THREADS), self.limits.n_units * MAP_GROUPS_PER_UNIT)

    def capture_graph(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        return self.runtime.capture_graph(queue_work)

    def side_queue(self, owner: object) -> Callable[[], AbstractContextManager[None]]:
        return self.runtime.side_queue(owner)

    def side_by_side(self, branches: Sequence[Callable[[], None]]) -> None:
        if not self.runtime.fork_graph(branches):
            super().side_by_side(branches)

    def place_matrix(self, block: Any) -> Matrix:
        memory = None if isinstance(block, np.ndarray) else self.runtime.borrow(block)
        if memory is None:
            matrix = host_matrix(block)
            return replace(matrix, values=self.upload(np.asarray(matrix.values)))
        row_stride, column_stride = (stride // block.dtype.itemsize for stride in block.strides)
        values: Buffer = DeviceBuffer(memory, block.dtype, block.size)
        return Matrix(values, len(block), row_stride, column_stride)

    def sort_columns(self, values: Buffer, column_size: int) -> None:
        width = values.dtype.itemsize
        room = min(self.limits.local_bytes, SORT_BYTES) // ((SORT_ITEMS + 1) * width)
        threads = 1 << (min(room, self.limits.max_group).bit_length() - 1)
        constants = (("THREADS", threads), ("ITEMS", SORT_ITEMS))
        program = Program(("runtime/gpu/sort.cl",), constants=constants, types=(("Bits", f"u{8 * width}"),))
        sort, merge = self.kernel(program, "sort_tiles"), self.kernel(program, "merge_tiles")
        n_tiles = -(-column_size // (threads * SORT_ITEMS))
        n_merges = (n_tiles - 1).bit_length()
        batch = min(max(SORT_SPARE_BYTES // (column_size * width), 1) * column_size, values.size)
        spare = self.empty(batch if n_merges else 0, values.dtype)
        for first in range(0, values.size, batch):
            n_groups = min(batch, values.size - first) // column_size * n_tiles
            held, free = ((spare, 0), (values, first)) if n_merges % 2 else ((values, first), (spare, 0))
            sort(n_groups, threads, values, first, *held, column_size, n_tiles)
            for step in range(n_merges):
                merge(n_groups, threads, *held, *free, column_size, n_tiles, threads * SORT_ITEMS << step)
                held, free = free, held
