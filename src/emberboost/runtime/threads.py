"""A thread pool with cheap hand-offs that survives a fork."""

from __future__ import annotations

import itertools
import os
import platform
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

MAX_THREADS = 1024
_idle: list[SimpleQueue[Callable[[], None]]] = []  # The inbox of each waiting thread.

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # A child has none of its parent's threads.


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(num_threads: int) -> int:
    """Read `num_threads` as LightGBM does: zero or less means OMP_NUM_THREADS, or else every core."""
    if num_threads <= 0:
        setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
        num_threads = int(setting) if setting.isdecimal() and int(setting) > 0 else available_cores()
    return min(num_threads, MAX_THREADS)


def describe_cpu() -> str:
    return f"{platform.machine() or 'CPU'}, {available_cores()} threads"


def start_on_thread(work: Callable[[], object], report: Callable[[BaseException | None], None] | None = None) -> None:
    """Begin work on another thread. `report` gets its error or None, once that thread is free again."""
    inbox = _take_thread()

    def job() -> None:
        outcome = None
        try:
            work()
        except BaseException as error:
            outcome = error
            if report is None:
                raise
        _idle.append(inbox)
        if report:
            report(outcome)

    inbox.put(job)


def run_on_threads(n_threads: int, work: Callable[[int], object]) -> None:
    """Call `work(thread)` on each of `n_threads` threads, the caller's being 0, and wait for all of them."""
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

    for thread in range(1, n_threads):
        start_on_thread(partial(work, thread), outcomes.put)
    try:
        work(0)
    finally:
        errors = [outcomes.get() for _ in range(1, n_threads)]
    for error in errors:
        if error is not None:
            raise error


def run_tasks(n_threads: int, n_tasks: int, work: Callable[[int], object]) -> None:
    """Call `work(task)` for each task; threads take the next one as they come free, and stop after an error."""
    tasks = itertools.count()
    failed = False

    def take_tasks(_: int) -> None:
        nonlocal failed
        try:
            while not failed and (task := next(tasks)) < n_tasks:
                work(task)
        except BaseException:
            failed = True
            raise

    run_on_threads(min(n_threads, n_tasks), take_tasks)


def _take_thread() -> SimpleQueue[Callable[[], None]]:
    try:
        return _idle.pop()
    except IndexError:
        inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="emberboost", daemon=True).start()
        return inbox


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        inbox.get()()
