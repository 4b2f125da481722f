"""Collective operations by recursive doubling, in log2(n) steps.

At each step a worker swaps with the one whose rank differs in one bit. Workers past the last power of two hand their
part to a partner first, and get the result from it at the end.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from emberboost.dask_.connections import Connection, OutOfStepError, Scratch
from emberboost.dask_.packing import pack, packed_room, unpack
from emberboost.runtime.collective import Collective, Item

# Longer arrays are halved at each step and put together again: twice the steps, but only twice their size in all.
MOST_WORDS_SENT_WHOLE = 1 << 13
_NOTHING = np.empty(0, np.uint8)


def _core_size(n_workers: int) -> int:
    return 1 << (n_workers.bit_length() - 1)


def partners(rank: int, n_workers: int) -> list[int]:
    """Return the ranks that a worker needs connections to."""
    size = _core_size(n_workers)
    core = [rank ^ (1 << bit) for bit in range(size.bit_length() - 1)] if rank < size else []
    return core + [rank ^ size] * (rank ^ size < n_workers)


class DaskCollective(Collective):
    def __init__(self, rank: int, n_workers: int, connections: Mapping[int, Connection]) -> None:
        self.rank, self.n_workers, self._connections = rank, n_workers, connections
        size = _core_size(n_workers)
        self._joined, self._packed = Scratch(), Scratch()
        self._is_spare = rank >= size
        self._twin = connections.get(rank ^ size)  # A spare worker's partner, or that partner's spare.
        self._bits = [] if self._is_spare else [1 << bit for bit in range(size.bit_length() - 1)]

    @property
    def n_bytes_sent(self) -> int:
        return sum(connection.n_bytes_sent for connection in self._connections.values())

    def holding(self, runs: np.ndarray) -> DaskCollective:
        """Return the same worker, for a set of which it holds these runs of rows."""
        other = copy(self)
        other.runs = runs
        return other

    def _total(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        values = arrays[0]
        if len(arrays) > 1 or not values.flags.c_contiguous:
            values = np.concatenate(arrays, out=self._joined.take(sum(x.nbytes for x in arrays)).view(np.int64))
        if self.shared_memory:
            self.shared_memory.all_reduce(values)
        elif self._twin and self._is_spare:
            self._swap(self._twin, values, values[:0])
            self._swap(self._twin, values[:0], values)
        elif self._twin:
            self._swap(self._twin, values[:0], values, adds=True)
            self._reduce_in_core(values, self._bits)
            self._swap(self._twin, values, values[:0])
        else:
            self._reduce_in_core(values, self._bits)
        return values

    def _reduce_in_core(self, values: np.ndarray, bits: list[int]) -> None:
        if values.size <= MOST_WORDS_SENT_WHOLE or len(bits) == 1:
            for bit in bits:
                self._swap(self._connections[self.rank ^ bit], values, values, adds=True)
            return
        low, high = values[: values.size // 2], values[values.size // 2 :]
        kept, given = (high, low) if self.rank & bits[0] else (low, high)
        connection = self._connections[self.rank ^ bits[0]]
        self._swap(connection, given, kept, adds=True)
        self._reduce_in_core(kept, bits[1:])
        self._swap(connection, kept, given)

    def _swap(self, connection: Connection, sent: np.ndarray, received: np.ndarray, adds: bool = False) -> None:
        room = self._packed.take(packed_room(sent.size))
        if not unpack(connection.swap(room[: pack(sent, room)]), received, adds):
            raise OutOfStepError

    def gather(self, item: Item) -> list[Item]:
        held = {self.rank: item}
        if self._twin:
            held |= _swap_objects(self._twin, held if self._is_spare else {})
        for bit in self._bits:
            held |= _swap_objects(self._connections[self.rank ^ bit], held)
        if self._twin:
            held = _swap_objects(self._twin, {} if self._is_spare else held) | held
        return [held[rank] for rank in range(self.n_workers)]

    def exchange(self, items: Sequence[Item]) -> list[Item]:
        held = {(self.rank, receiver): item for receiver, item in enumerate(items)}

        def pass_on(connection: Connection, goes: Callable[[int], object]) -> None:
            held.update(_swap_objects(connection, {route: held.pop(route) for route in list(held) if goes(route[1])}))

        if self._twin:
            pass_on(self._twin, lambda receiver: self._is_spare)
        for bit in self._bits:
            pass_on(self._connections[self.rank ^ bit], lambda receiver: (receiver ^ self.rank) & bit)  # noqa: B023
        if self._twin:
            pass_on(self._twin, lambda receiver: receiver != self.rank)
        return [held[sender, self.rank] for sender in range(self.n_workers)]


def _swap_objects(connection: Connection, objects: dict[Any, Any]) -> dict[Any, Any]:
    received = connection.swap(np.frombuffer(pickle.dumps(objects, protocol=5), np.uint8) if objects else _NOTHING)
    return pickle.loads(received.data) if received.size else {}
