from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from emberboost.compiler.jit import jit
from emberboost.compiler.llvm.intrinsics import job_of
from emberboost.formulas.language import Array, atomic_add, i64, kernel
from emberboost.runtime.cpu import MAX_TASK_COST, CpuBackend
from emberboost.runtime.thread_pool import ThreadPool, parallel_for


def note_run(data, task, thread):
    runs, highest = data
    atomic_add(runs, task, 1)
    highest[task] = max(highest[task], thread)


@jit
def post_jobs(job_state, sizes, runs, highest):
    """Jobs follow each other at once, so that helpers still look for one's tasks when the next is posted."""
    for job in range(len(sizes)):
        parallel_for(job_state, sizes[job, 0], sizes[job, 1], job_of(note_run, (runs[job], highest[job])))


@pytest.mark.parametrize("seed", range(3))
def test_each_task_runs_once_on_a_thread_that_its_job_allows(seed):
    sizes = np.random.default_rng(seed).integers([1, 0], [7, 40], size=(20_000, 2))
    runs, highest = np.zeros((2, len(sizes), 40), np.int64)
    with ThreadPool.acquire() as thread_pool:
        thread_pool.wake(6)
        post_jobs(thread_pool.job_state, sizes, runs, highest)
    np.testing.assert_array_equal(runs, np.arange(40) < sizes[:, 1:])
    assert (highest < sizes[:, :1]).all()


def test_a_crew_whose_waking_was_interrupted_is_not_hired_again(monkeypatch):
    def interrupt(work):
        raise KeyboardInterrupt

    monkeypatch.setattr("emberboost.runtime.thread_pool.start_on_thread", interrupt)
    with pytest.raises(KeyboardInterrupt), ThreadPool.acquire() as broken:
        broken.wake(100)
    with ThreadPool.acquire() as thread_pool:
        assert thread_pool is not broken


@kernel
def count_call(i: i64, calls: Array[i64]) -> None:
    atomic_add(calls, i, 1)


@pytest.mark.parametrize("cost", [1, 5000, MAX_TASK_COST])
def test_maps_from_several_python_threads_cover_every_item_once(cost):
    def cover(n):
        calls = np.zeros(n, np.int64)
        CpuBackend(4).map(count_call, n, calls, cost=cost)
        return (calls == 1).all()

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(cover, [0, 1, 2, 5, 17, 1000, 4099] * 3))
