"""Parallel loops inside compiled code, with hand-offs of about a microsecond.

A pool's helpers wait in one compiled loop, watching its job state, and run whatever job is posted there through a
function pointer. So they need neither the GIL nor the system to wake them between the many short loops of a round. Each
thread has its own share of a job's tasks, which keeps the same data in its cache from job to job, and then takes what
others have left. A thread that the system holds back delays nobody unless it holds a task.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from emberboost.base.forking import in_forked_child
from emberboost.compiler.jit import jit, kept_small
from emberboost.compiler.llvm.intrinsics import (
    atomic_read,
    atomic_replace,
    atomic_write,
    job_of,
    relax,
    run_job,
    yield_core,
)
from emberboost.formulas.language import atomic_add
from emberboost.runtime.threads import MAX_THREADS, start_on_thread

LINE = 16  # Words. Processors fetch cache lines in pairs.
# Places on a job_state. A thread's ticket is a job's number and, in the low bits, how many of its share are unclaimed.
ADDRESS, LENGTH, LEAD_CODE, CODE, DATA, N_TASKS, N_THREADS, JOB_NUMBER = range(8)
UNFINISHED, N_WANTED, IS_PRESENT = LINE, 2 * LINE, 3 * LINE
TICKETS = IS_PRESENT + MAX_THREADS
COUNT_BITS = 24
COUNT_MASK = (1 << COUNT_BITS) - 1
SPINS_BEFORE_YIELD = 500
SPINS_BEFORE_LEAVING = 4000  # A millisecond or two: longer than Python takes between the loops of a round.

_idle: list[ThreadPool] = []

in_forked_child(_idle.clear)  # A child has none of its parent's threads.


class ThreadPool:
    """Serves one Python thread at a time, from `acquire` to the end of the `with` block."""

    def __init__(self) -> None:
        self.job_state = np.zeros(TICKETS + LINE * MAX_THREADS, np.int64)
        # The array describes itself, as the data of `_lead`.
        self.job_state[[ADDRESS, LENGTH]] = self.job_state.ctypes.data, len(self.job_state)
        _stand_by(self.job_state, 0)  # Compile on this thread alone, where Ctrl-C can stop it.

    @staticmethod
    def acquire() -> ThreadPool:
        try:
            return _idle.pop()
        except IndexError:
            return ThreadPool()

    def __enter__(self) -> ThreadPool:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.job_state[N_WANTED] = 0
        if error_type is None:  # Ctrl-C may have come between marking a helper as present and starting it.
            _idle.append(self)

    def count_awake(self, n_threads: int) -> int:
        """How many of the first threads would start at once. The caller's is one."""
        return [1, *self.job_state[IS_PRESENT + 1 : IS_PRESENT + n_threads].tolist(), 0].index(0)

    def wake(self, n_threads: int) -> None:
        """Have this many threads stand by, the caller's included."""
        job_state = self.job_state
        job_state[N_WANTED] = n_threads
        if self.count_awake(n_threads) < n_threads:
            for thread in range(1, n_threads):
                if not job_state[IS_PRESENT + thread]:
                    job_state[IS_PRESENT + thread] = 1
                    start_on_thread(partial(_stand_by, job_state, thread))


def parallel_for(job_state: Any, n_threads: int, n_tasks: int, job: Any) -> None:
    """Run each task of a `job_of` on one of the first `n_threads` threads, and wait for them all."""
    job_state[CODE], job_state[DATA] = job[0], job[1]
    run_job(job_state[LEAD_CODE], job_state[ADDRESS], n_threads, n_tasks)  # By address, so `_lead` compiles only once.


def _lead(job_state: Any, n_threads: int, n_tasks: int) -> None:
    n_threads = min(n_threads, n_tasks)
    if n_threads <= 1:
        for task in range(n_tasks):
            run_job(job_state[CODE], job_state[DATA], task, 0)
        return
    number = job_state[JOB_NUMBER] = (job_state[JOB_NUMBER] + 1) & 0xFFFFFFFF
    job_state[N_TASKS], job_state[N_THREADS], job_state[UNFINISHED] = n_tasks, n_threads, n_tasks
    for thread in range(n_threads):
        share = n_tasks * (thread + 1) // n_threads - n_tasks * thread // n_threads
        atomic_write(job_state, TICKETS + LINE * thread, (number << COUNT_BITS) + share)
    _take_tasks(job_state, 0, number)
    n_spins = 0
    while atomic_read(job_state, UNFINISHED):
        n_spins = spin(n_spins)


@jit
def _stand_by(job_state: Any, thread: int) -> None:
    """Thread 0 does not stand by, but notes how to lead."""
    n_spins = 0
    if thread == 0:
        job_state[LEAD_CODE] = job_of(_lead, job_state)[0]
    while thread > 0 and n_spins < SPINS_BEFORE_LEAVING:
        ticket = atomic_read(job_state, TICKETS + LINE * thread)
        if ticket & COUNT_MASK:
            _take_tasks(job_state, thread, ticket >> COUNT_BITS)
            n_spins = 0
        else:
            n_spins = spin(n_spins)
            if n_spins > SPINS_BEFORE_YIELD and thread < atomic_read(job_state, N_WANTED):
                n_spins = SPINS_BEFORE_YIELD
    atomic_write(job_state, IS_PRESENT + thread, 0)


def spin(n_spins: int) -> int:
    """Wait a moment. After many, let the thread that we may be waiting for have this core."""
    relax()
    if n_spins >= SPINS_BEFORE_YIELD:
        yield_core()
    return n_spins + 1


@kept_small
def _take_tasks(job_state: Any, thread: int, number: int) -> None:
    """Work through this thread's share and then the others'. The state describes the job only while a task is held."""
    owner, n_threads, n_done = thread, 0, 0
    while True:
        place = TICKETS + LINE * owner
        ticket = atomic_read(job_state, place)
        if ticket >> COUNT_BITS == number and ticket & COUNT_MASK:
            if atomic_replace(job_state, place, ticket, ticket - 1):
                n_threads = job_state[N_THREADS]
                task = job_state[N_TASKS] * (owner + 1) // n_threads - (ticket & COUNT_MASK)
                run_job(job_state[CODE], job_state[DATA], task, thread)
                n_done += 1
            continue
        if n_done:
            atomic_add(job_state, UNFINISHED, -n_done)
            n_done = 0
        if thread == 0:  # It posted the job, and must look at every share even if its own was taken.
            n_threads = job_state[N_THREADS]
        owner = owner + 1 if owner + 1 < n_threads else 0
        if owner == thread or n_threads == 0:
            return
