import os
import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from emberboost.dask_.allreduce import DaskCollective, partners
from emberboost.dask_.connections import OutOfStepError, Timeout
from emberboost.dask_.packing import pack, packed_room, unpack
from emberboost.dask_.shared_memory import SharedMemory


class Pipe:
    def __init__(self, outbox, inbox):
        self.outbox, self.inbox, self.n_bytes_sent = outbox, inbox, 0

    def swap(self, payload):
        self.n_bytes_sent += payload.size
        self.outbox.put(payload.copy())
        return self.inbox.get(timeout=60)


def on_ranks(count, work, is_shared=False, seconds=60):
    boxes = {(a, b): queue.SimpleQueue() for a in range(count) for b in partners(a, count)}

    def run(rank):
        pipes = {other: Pipe(boxes[rank, other], boxes[other, rank]) for other in partners(rank, count)}
        worker = DaskCollective(rank, count, pipes)
        if is_shared:
            worker.shared_memory = SharedMemory.open(worker, [f"w{i}" for i in range(count)], Timeout(seconds))
        return work(worker)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 7, 8, 13])
def test_every_rank_gets_numpys_answer(count, is_shared):
    shapes = [(0,), (1,), (3, 5), (70_001,)]  # The last is summed by halves of odd sizes, or in two turns.
    arrays = [np.random.default_rng(count).integers(-(2**60), 2**60, (count, *shape)) for shape in shapes]

    def work(worker):
        sums = [worker.sum(array[worker.rank]).tolist() for array in arrays]
        own = [arrays[1][worker.rank].copy(), arrays[3][worker.rank].copy()]
        worker.all_reduce(own)
        assert [array.tolist() for array in own] == sums[1::2]
        return sums, worker.gather(str(worker.rank)), worker.exchange([(worker.rank, to) for to in range(count)])

    for rank, (sums, gathered, received) in enumerate(on_ranks(count, work, is_shared)):
        assert sums == [array.sum(axis=0).tolist() for array in arrays]
        assert gathered == list(map(str, range(count)))
        assert received == [(sender, rank) for sender in range(count)]


def test_a_large_sum_costs_each_rank_under_twice_its_packed_size():
    array = np.resize([1 << 24, 1 << 24, -1 << 25], 1 << 16)  # Four and a half bytes each, summed or not.
    assert max(on_ranks(16, lambda worker: (worker.sum(array), worker.n_bytes_sent)[1])) < 2 * 4.5 * array.size


def test_packing_keeps_the_extremes_of_every_length():
    values = np.array([0, *(sign * (1 << bit) + step for bit in range(63) for sign in (1, -1) for step in (-1, 0))])
    values = np.append(values, [2**63 - 1, -(2**63)])
    room, received = np.empty(packed_room(values.size), np.uint8), np.full(values.size, 7)
    data = room[: pack(values, room)]
    assert unpack(data, received, False) and received.tolist() == values.tolist()
    assert unpack(data, received, True) and received.tolist() == (2 * values).tolist()
    assert not unpack(data, received[1:], False) and not unpack(data[:5], received, False)


def test_running_sums_of_pairs_pack_as_their_terms_do():
    terms = np.random.default_rng(0).integers(1, 128, (500, 2))
    values = (terms.cumsum(axis=0) + (2**63 - 9999)).ravel()[:-1]  # They wrap around, too.
    room, received = np.empty(packed_room(values.size), np.uint8), np.ones(values.size, np.int64)
    data = room[: pack(values, room)]
    assert data.size < 1.5 * values.size + 32
    assert unpack(data, received, True) and received.tolist() == (values + 1).tolist()


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux's workers share memory.")


@pytest.mark.parametrize("is_shared", [False, pytest.param(True, marks=on_linux)])
def test_workers_that_bring_different_amounts_are_told(is_shared):
    with pytest.raises(OutOfStepError, match="same version"):
        on_ranks(2, lambda worker: worker.sum(np.ones(3 + worker.rank, np.int64)), is_shared)


@on_linux
def test_a_wait_in_shared_memory_ends_and_names_the_silent_worker():
    with pytest.raises(Exception, match="w1 sent nothing"):
        on_ranks(2, lambda worker: worker.rank or worker.sum(np.ones(3, np.int64)), True, seconds=0.05)


@on_linux
def test_memory_is_shared_only_if_every_worker_finds_the_same(monkeypatch):
    assert all(on_ranks(3, lambda worker: worker.shared_memory, True))
    answers, readlink = iter(["/another/machines/file"]), os.readlink
    monkeypatch.setattr(os, "readlink", lambda path: next(answers, None) or readlink(path))
    assert not any(on_ranks(3, lambda worker: worker.shared_memory, True))
