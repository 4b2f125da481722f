import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from emberboost.dask_.allreduce import Butterfly, partners


class Pipe:
    def __init__(self, outbox, inbox):
        self.outbox, self.inbox, self.n_bytes_sent = outbox, inbox, 0

    def swap(self, payload):
        self.n_bytes_sent += payload.size
        self.outbox.put(payload.copy())
        return self.inbox.get(timeout=60)


def on_ranks(count, work):
    boxes = {(a, b): queue.SimpleQueue() for a in range(count) for b in partners(a, count)}
    shards = [
        Butterfly(a, count, {b: Pipe(boxes[a, b], boxes[b, a]) for b in partners(a, count)}) for a in range(count)
    ]
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, shards))


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 7, 8, 13])
def test_every_rank_gets_numpys_answer(count):
    shapes = [(0,), (1,), (3, 5), (40_001,)]  # The last is summed by halves, of odd sizes.
    arrays = [np.random.default_rng(count).integers(-(2**60), 2**60, (count, *shape)) for shape in shapes]

    def work(shard):
        sums = [shard.sum(array[shard.rank]).tolist() for array in arrays]
        own = [arrays[1][shard.rank].copy(), arrays[3][shard.rank].copy()]
        shard.all_reduce(own)
        assert [array.tolist() for array in own] == sums[1::2]
        return sums, shard.gather(str(shard.rank)), shard.exchange([(shard.rank, to) for to in range(count)])

    for rank, (sums, gathered, received) in enumerate(on_ranks(count, work)):
        assert sums == [array.sum(axis=0).tolist() for array in arrays]
        assert gathered == list(map(str, range(count)))
        assert received == [(sender, rank) for sender in range(count)]


def test_a_large_sum_costs_each_rank_under_twice_its_size():
    array = np.ones(1 << 16, np.int64)
    assert max(on_ranks(16, lambda shard: (shard.sum(array), shard.n_bytes_sent)[1])) < 2 * array.nbytes
