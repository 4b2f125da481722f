"""How the shards of one fit add up their sums. Every shard makes the same calls in the same order."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


class Collective:
    """A fit on one shard. A cluster overrides `gather`, and `sum` when it has a cheaper way."""

    n_shards = 1
    first_row = 0  # The global id of this shard's first row; shards hold consecutive ranges, in order.

    def gather(self, item: Item) -> list[Item]:
        """Return every shard's item, in shard order."""
        return [item]

    def sum(self, integers: np.ndarray) -> np.ndarray:
        """Return the element-wise sum over all shards."""
        if self.n_shards == 1:
            return integers
        total: np.ndarray = np.sum(self.gather(integers), axis=0, dtype=integers.dtype)
        return total

    def total_rows(self, n_rows: int) -> int:
        return sum(self.gather(n_rows))
