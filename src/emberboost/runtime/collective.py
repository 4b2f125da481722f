"""How the workers of one fit add up their sums. Every worker makes the same calls in the same order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

if TYPE_CHECKING:
    from emberboost.runtime.peers import Peers

Item = TypeVar("Item")


class Sharing(Protocol):
    peers: Peers

    def all_reduce(self, values: np.ndarray) -> None: ...

    def check(self) -> None:
        """Raise the error that compiled code has met, if any."""


class Collective:
    """A fit on one worker. A cluster overrides `gather`, and the others when it has cheaper ways."""

    n_workers = 1
    rank = 0
    shared_memory: Sharing | None = None  # If all workers are on one machine.
    # A worker holds runs of consecutive global row ids, in rising order: i64[run, (its first row here, that row's id)].
    runs = np.zeros((1, 2), np.int64)

    def gather(self, item: Item) -> list[Item]:
        """Return every worker's item, by rank."""
        return [item]

    def sum(self, integers: np.ndarray) -> np.ndarray:
        """Return the element-wise sum over all workers, of an array of any shape and integer type."""
        if self.n_workers == 1:
            return integers
        total = np.array(integers, np.int64, order="C")
        self.all_reduce([total.reshape(-1)])
        return total.astype(integers.dtype, copy=False)

    def all_reduce(self, arrays: Sequence[np.ndarray]) -> None:
        """Replace flat int64 arrays by their sums over all workers, in one exchange."""
        if self.n_workers == 1 or not arrays:
            return
        total, start = self._total(arrays), 0
        for array in arrays if total is not arrays[0] else ():
            array[:] = total[start : (start := start + array.size)]

    def _total(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """The sums, end to end. A single array may be summed in place."""
        total: np.ndarray = np.sum(self.gather(np.concatenate(arrays)), axis=0)
        return total

    def exchange(self, items: Sequence[Item]) -> list[Item]:
        """Send each worker the item at its rank, and return what each sent to this one."""
        return [sent[self.rank] for sent in self.gather(items)]

    def total_rows(self, n_rows: int) -> int:
        return sum(self.gather(n_rows))

    def row_ids(self, rows: np.ndarray) -> np.ndarray:
        """Return the global ids of some of this worker's rows."""
        starts, first_ids = self.runs.T
        ids: np.ndarray = rows + (first_ids - starts)[np.searchsorted(starts, rows, side="right") - 1]
        return ids

    def own_rows(self, ids: np.ndarray, n_rows: int) -> np.ndarray:
        """Return where those of the global ids that this worker holds lie among its `n_rows` rows."""
        starts, first_ids = self.runs.T
        run = np.searchsorted(first_ids, ids, side="right") - 1
        rows: np.ndarray = ids + (starts - first_ids)[run]
        return rows[(run >= 0) & (rows < np.append(starts[1:], n_rows)[run])]
