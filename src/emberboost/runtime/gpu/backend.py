"""Memory and launches on any GPU runtime."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from emberboost.compiler.notice import compiling
from emberboost.compiler.signatures import (
    GENERIC_ELEMENTS,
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
SORT_BYTES = 32 << 10
CACHED_SECONDS = 0.3  # A driver loads a cached program in less.
ALIGNMENT = 256  # Sizes round up to this, so that a vector load at the end of a buffer stays inside it.


class Kernel:
    def __init__(self, runtime: Runtime, launch: Launch) -> None:
        self._runtime, self._launch = runtime, launch

    def __call__(self, groups: int | tuple[int, int], threads: int, *arguments: Any, local_bytes: int = 0) -> None:
        """Queue a launch. A Python int is passed as i64, a float as f64 and a bool as u8."""
        self._runtime.require_own()
        grid = groups if isinstance(groups, tuple) else (groups, 1)
        if grid[0] > 0 and grid[1] > 0:
            self._launch(grid, threads, [_passed(argument) for argument in leaves(arguments)], local_bytes)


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
        element = np.dtype(dtype)
        n_bytes = (int(size) * element.itemsize // ALIGNMENT + 1) * ALIGNMENT
        self._runtime.require_own()
        memory, lease = self._placement.allocate(n_bytes)
        return DeviceBuffer(memory, element, int(size), lease)

    def clear(self, buffer: Buffer) -> None:
        if buffer.size:
            self.runtime.clear(buffer.memory, buffer.nbytes)

    def upload(self, array: np.ndarray) -> Buffer:
        buffer = self.empty(array.size, array.dtype)
        self.write(buffer, array)
        return buffer

    def assemble(self, size: int, dtype: DTypeLike, fill: Fill) -> Buffer:
        buffer, width = self.empty(size, dtype), np.dtype(dtype).itemsize
        self.runtime.assemble(buffer.memory, buffer.nbytes, lambda at, piece: fill(at // width, piece.view(dtype)))
        return buffer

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
        typed = typed_arguments(function, arguments)
        program = Program(mapped=function, mapped_elements=_generic_elements(function, typed))
        kernel = self.kernel(program, map_kernel_name(function))
        if cost >= SOLITARY_COST and n <= self.limits.n_units * MAP_GROUPS_PER_UNIT // 2:
            kernel(int(n), 1, int(n), *typed)  # In one warp, their different branches would take turns.
        else:
            kernel(self.groups_for(n), GROUP_THREADS, int(n), *typed)

    def groups_for(self, n_threads: int) -> int:
        """Return the work-groups for a kernel whose threads stride over `n_threads` items."""
        return min(-(-int(n_threads) // GROUP_THREADS), self.limits.n_units * MAP_GROUPS_PER_UNIT)

    def capture_graph(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        return self.runtime.capture_graph(queue_work)

    def place_matrix(self, block: Any) -> Matrix:
        memory = None if isinstance(block, np.ndarray) else self.runtime.borrow(block)
        if memory is None:
            matrix = host_matrix(block)
            return matrix._replace(values=self.upload(matrix.values))
        row_stride, column_stride = (stride // block.dtype.itemsize for stride in block.strides)
        return Matrix(DeviceBuffer(memory, block.dtype, block.size), len(block), row_stride, column_stride)

    def sorted_column_size(self, n_values: int) -> int:
        return max(1 << (n_values - 1).bit_length(), 4)

    def sort_columns(self, values: Buffer, column_size: int) -> None:
        capacity = min(self.limits.local_bytes // 2, SORT_BYTES) // values.dtype.itemsize
        capacity = 1 << (capacity.bit_length() - 1)
        program = Program(
            ("runtime/gpu/sort.cl",),
            constants=(("SORT_CAPACITY", capacity),),
            types=(("Real", scalar_name(values.dtype)),),
        )
        near, far = self.kernel(program, "sort_near"), self.kernel(program, "sort_far")
        size = min(capacity, column_size)
        near(values.size // size, self.limits.max_group, values, size, 2, size, column_size)
        for run in (2**power for power in range(size.bit_length(), column_size.bit_length())):
            distance = run // 4
            while 2 * distance >= size:
                far(self.groups_for(values.size // 4), GROUP_THREADS, values, values.size, run, distance, column_size)
                distance //= 4
            near(values.size // size, self.limits.max_group, values, size, run, run, column_size)


def _generic_elements(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[str, ...]:
    """Say what each Real and Code stands for, given the arguments that follow a kernel's index."""
    pairs = zip(signature_of(function).leaves[1:], leaves(arguments), strict=True)
    return tuple(
        [scalar_name(value.dtype) for held, value in pairs if getattr(held, "element", "") in GENERIC_ELEMENTS]
    )
