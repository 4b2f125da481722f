"""A thread pool with cheap hand-offs that survives a fork."""

from __future__ import annotations

import itertools
import math
import os
import platform
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path, PurePosixPath
from queue import SimpleQueue

from emberboost.base.forking import in_forked_child
from emberboost.compiler import debugging

MAX_THREADS = 1024
_idle: list[SimpleQueue[Callable[[], None]]] = []  # The inbox of each waiting thread.

in_forked_child(_idle.clear)  # A child has none of its parent's threads.


def available_cores() -> int:
    n_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(n_cores, cpu_quota())


@cache
def cpu_quota(root: str = "/") -> int:
    """The cores' worth of time that this process's control groups grant. More spinning threads only use it up."""
    groups, quota = {PurePosixPath()}, MAX_THREADS  # Inside a container, its own group is mounted as the top one.
    with suppress(OSError, ValueError):
        for line in Path(root, "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = PurePosixPath(name.lstrip("/"))
                groups |= {group, *group.parents}
    for group in groups:
        for files in ([group / "cpu.max"], [f"cpu/{group}/cpu.cfs_{part}_us" for part in ("quota", "period")]):
            with suppress(OSError, ValueError):  # No limit is "max" in version 2, and -1 in version 1.
                text = " ".join(Path(root, "sys/fs/cgroup", file).read_text() for file in files)
                granted, period = map(int, text.split())
                if granted > 0:
                    quota = min(quota, math.ceil(granted / period))
    return quota


def thread_count(num_threads: int) -> int:
    """Read `num_threads` as LightGBM does: zero or less means OMP_NUM_THREADS, or else every core."""
    if debugging.INTERPRETS:
        return 1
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
