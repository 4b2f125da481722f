"""Memory and parallel loops on the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from emberboost.compiler.jit import Compiled, jit
from emberboost.compiler.llvm.intrinsics import job_of
from emberboost.compiler.signatures import typed_arguments
from emberboost.runtime.backend import Backend, Buffer, Choice, Fill, Matrix, host_matrix
from emberboost.runtime.thread_pool import ThreadPool, parallel_for
from emberboost.runtime.threads import run_tasks, thread_count

WAKE_COST = 20_000  # About what waking a thread takes, in `map`'s units of cost.
HAND_OFF_COST = 2_000  # Less work does not repay even a thread that is awake.
BRIEF_COST = 100_000
MAX_TASK_COST = 20_000_000  # Keeps the caller's thread in reach of Ctrl-C.
TASKS_PER_THREAD = 4
PIECE_ITEMS = 1 << 18  # Bounds what a `Fill` holds on the side.


class CpuBackend(Backend):
    device_type = "cpu"
    max_block_bytes = 2**62
    runs_ahead = False

    def __init__(self, num_threads: int = 0) -> None:
        self.n_threads = thread_count(num_threads)

    def pick(self, cpu: Choice, gpu: Choice) -> Choice:
        return cpu

    def empty(self, size: int, dtype: DTypeLike) -> Buffer:
        return np.empty(size, dtype)

    def zeros(self, size: int, dtype: DTypeLike) -> Buffer:
        return np.zeros(size, dtype)

    def clear(self, buffer: Buffer) -> None:
        buffer.view(np.uint8).fill(0)

    def upload(self, array: np.ndarray) -> Buffer:
        return np.ascontiguousarray(array).reshape(-1)

    def assemble(self, size: int, dtype: DTypeLike, fill: Fill) -> Buffer:
        buffer = np.empty(size, dtype)

        def fill_pieces(first: int, stop: int) -> None:
            for start in range(first * PIECE_ITEMS, stop * PIECE_ITEMS, PIECE_ITEMS):
                fill(start, buffer[start : start + PIECE_ITEMS])

        self.run_ranges(-(-size // PIECE_ITEMS), PIECE_ITEMS, fill_pieces)
        return buffer

    def write(self, buffer: Buffer, array: np.ndarray, start: int = 0) -> None:
        buffer[start : start + array.size] = array.reshape(-1)

    def download(self, buffer: Buffer, start: int = 0, stop: int | None = None) -> np.ndarray:
        return np.array(buffer[start:stop])

    def map(self, function: Callable[..., None], n: int, *arguments: Any, cost: int = 1) -> None:
        loop, typed = _loop_over(function), typed_arguments(function, arguments)
        total = n * max(cost, 1)
        with ThreadPool.acquire() as thread_pool:
            n_awake = thread_pool.count_awake(min(self.n_threads, total // HAND_OFF_COST))
            n_threads = min(max(n_awake, self._count_worth_waking(total)), n)
            if loop.is_new:
                loop(thread_pool.job_state, 1, 0, 0, 0, typed)  # Compile now, with no thread standing by.
            thread_pool.wake(n_threads)
            n_steps = min(
                1 + total // (MAX_TASK_COST * max(n_threads, 1)), max(n // (TASKS_PER_THREAD * self.n_threads), 1)
            )
            for step in range(n_steps):
                start, stop = n * step // n_steps, n * (step + 1) // n_steps
                n_tasks = min(stop - start, n_threads * TASKS_PER_THREAD if n_threads > 1 else 1)
                loop(thread_pool.job_state, n_threads, n_tasks, start, stop - start, typed, is_brief=total < BRIEF_COST)

    def place_matrix(self, block: Any) -> Matrix:
        return host_matrix(block)

    def sort_columns(self, values: Buffer, column_size: int) -> None:
        columns = values.reshape(-1, column_size)
        self.run_ranges(len(columns), 4 * column_size, lambda start, stop: columns[start:stop].sort())

    def run_ranges(self, n: int, cost: int, work: Callable[[int, int], object]) -> None:
        """Cover range(n) with calls of `work(start, stop)`, on as many threads as the cost repays."""
        total = n * max(cost, 1)
        n_threads = self._count_worth_waking(total)
        n_tasks = min(n, max(n_threads * TASKS_PER_THREAD if n_threads > 1 else 1, 1 + total // MAX_TASK_COST))
        if n_tasks == 1:
            work(0, n)
        else:
            run_tasks(n_threads, n_tasks, lambda task: work(n * task // n_tasks, n * (task + 1) // n_tasks))

    def _count_worth_waking(self, total_cost: int) -> int:
        return max(min(self.n_threads, math.isqrt(total_cost // WAKE_COST)), 1)  # They wake one after another.


def _loop_over(function: Callable[..., None]) -> Compiled:
    if "cpu_loop" not in function.__dict__:

        def run_task(data: Any, task: int, thread: int) -> None:
            n_tasks, start, n, arguments = data
            for i in range(start + n * task // n_tasks, start + n * (task + 1) // n_tasks):
                function(i, *arguments)

        def loop(job_state: Any, n_threads: int, n_tasks: int, start: int, n: int, arguments: tuple[Any, ...]) -> None:
            parallel_for(job_state, n_threads, n_tasks, job_of(run_task, (n_tasks, start, n, arguments)))

        loop.__name__ = f"map_{function.__name__}"
        function.__dict__["cpu_loop"] = jit(loop)
    compiled: Compiled = function.__dict__["cpu_loop"]
    return compiled
