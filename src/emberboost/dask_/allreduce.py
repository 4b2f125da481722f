"""Collective operations in log2(n) steps: at each, a shard swaps with the one whose rank differs in one bit.

Shards past the last power of two hand their part to a partner first, and get the result from it at the end.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from emberboost.base.errors import LightGBMError
from emberboost.dask_.connections import Connection, Scratch
from emberboost.runtime.collective import Collective, Item

# Larger arrays are halved at each step and put together again: twice the steps, but only twice their size in all.
MOST_BYTES_SENT_WHOLE = 1 << 16
_NOTHING = np.empty(0, np.uint8)


def _core_size(n_workers: int) -> int:
    return 1 << (n_workers.bit_length() - 1)


def partners(rank: int, n_workers: int) -> list[int]:
    """Return the ranks that a shard needs links to."""
    size = _core_size(n_workers)
    core = [rank ^ (1 << bit) for bit in range(size.bit_length() - 1)] if rank < size else []
    return core + [rank ^ size] * (rank ^ size < n_workers)


class Butterfly(Collective):
    def __init__(self, rank: int, n_workers: int, links: Mapping[int, Connection]) -> None:
        self.rank, self.n_workers, self._links = rank, n_workers, links
        self._size = _core_size(n_workers)
        self._scratch = Scratch()
        self._is_spare = rank >= self._size
        self._twin = links.get(rank ^ self._size)  # A spare shard's partner, or that partner's spare.
        self._bits = [1 << bit for bit in range(self._size.bit_length() - 1)]

    @property
    def n_bytes_sent(self) -> int:
        return sum(link.n_bytes_sent for link in self._links.values())

    def holding(self, runs: np.ndarray) -> Butterfly:
        """Return the same shard, for a set of which it holds these runs of rows."""
        other = copy(self)
        other.runs = runs
        return other

    def sum(self, integers: np.ndarray) -> np.ndarray:
        total = np.array(integers, order="C")
        self._sum_in_place(total.reshape(-1))
        return total

    def _sum_of_all(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        flat = np.concatenate(arrays, out=self._scratch.take(sum(array.nbytes for array in arrays)).view(np.int64))
        self._sum_in_place(flat)
        return flat

    def _sum_in_place(self, flat: np.ndarray) -> None:
        bits = self._bits
        if self._twin and self._is_spare:
            self._twin.swap(flat.view(np.uint8))
            flat[:] = _swap_numbers(self._twin, flat[:0], flat.size)
            return
        if self._twin:
            flat += _swap_numbers(self._twin, flat[:0], flat.size)
        if flat.nbytes > MOST_BYTES_SENT_WHOLE and len(bits) > 1:
            self._sum_by_halves(flat, bits)
        else:
            for bit in bits:
                flat += _swap_numbers(self._links[self.rank ^ bit], flat, flat.size)
        if self._twin:
            self._twin.swap(flat.view(np.uint8))

    def _sum_by_halves(self, flat: np.ndarray, bits: list[int]) -> None:
        link = self._links[self.rank ^ bits[0]]
        if len(bits) == 1:
            flat += _swap_numbers(link, flat, flat.size)
            return
        low, high = flat[: flat.size // 2], flat[flat.size // 2 :]
        kept, given = (high, low) if self.rank & bits[0] else (low, high)
        kept += _swap_numbers(link, given, kept.size)
        self._sum_by_halves(kept, bits[1:])
        given[:] = _swap_numbers(link, kept, given.size)

    def gather(self, item: Item) -> list[Item]:
        held = {self.rank: item}
        if self._twin:
            held |= _swap_objects(self._twin, held if self._is_spare else {})
        for bit in () if self._is_spare else self._bits:
            held |= _swap_objects(self._links[self.rank ^ bit], held)
        if self._twin:
            held = _swap_objects(self._twin, {} if self._is_spare else held) | held
        return [held[rank] for rank in range(self.n_workers)]

    def exchange(self, items: Sequence[Item]) -> list[Item]:
        held = {(self.rank, receiver): item for receiver, item in enumerate(items)}

        def pass_on(link: Connection, goes: Callable[[int], object]) -> None:
            held.update(_swap_objects(link, {route: held.pop(route) for route in list(held) if goes(route[1])}))

        if self._twin:
            pass_on(self._twin, lambda receiver: self._is_spare)
        for bit in () if self._is_spare else self._bits:
            pass_on(self._links[self.rank ^ bit], lambda receiver: (receiver ^ self.rank) & bit)  # noqa: B023
        if self._twin:
            pass_on(self._twin, lambda receiver: receiver != self.rank)
        return [held[sender, self.rank] for sender in range(self.n_workers)]


def _swap_numbers(link: Connection, numbers: np.ndarray, n_expected: int) -> np.ndarray:
    received = link.swap(numbers.view(np.uint8))
    if received.size != n_expected * numbers.itemsize:
        raise LightGBMError("The workers are out of step. Install the same version of Emberboost on all of them.")
    return received.view(numbers.dtype)


def _swap_objects(link: Connection, objects: dict[Any, Any]) -> dict[Any, Any]:
    received = link.swap(np.frombuffer(pickle.dumps(objects, protocol=5), np.uint8) if objects else _NOTHING)
    return pickle.loads(received.data) if received.size else {}
