import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from emberboost.runtime.threads import MAX_THREADS, cpu_quota, run_on_threads, run_tasks
from tree_cases import fit, numeric_table, trees_text


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, MAX_THREADS),
        ("0::/pod/job", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "max 100000"}, 3),
        ("2:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "5000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, MAX_THREADS),
        ("", {}, MAX_THREADS),
    ],
)
def test_a_containers_quota_is_read(tmp_path, groups, files, expected):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{f}": t for f, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(str(tmp_path)) == expected


def test_threads_run_side_by_side():
    meeting, seen = threading.Barrier(4, timeout=60), []
    run_on_threads(4, lambda thread: seen.append((thread, meeting.wait())))
    assert sorted(thread for thread, _ in seen) == [0, 1, 2, 3]


def test_a_tasks_error_reaches_the_caller_and_the_pool_stays_usable():
    with pytest.raises(ZeroDivisionError):
        run_tasks(3, 50, lambda task: 1 / (task - 7))
    done = []
    run_tasks(3, 50, done.append)
    assert sorted(done) == list(range(50))


def train(seed, device="cpu"):
    return trees_text(fit(*numeric_table(seed, 20_000), 8, device_type=device, num_threads=2))


def test_two_threads_can_train_at_once(device):
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(train, range(4), [device] * 4))
    assert together == [train(seed) for seed in range(4)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_train():
    expected = train(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(train, (0,)).get(timeout=120) == expected
