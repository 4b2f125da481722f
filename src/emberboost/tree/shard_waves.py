"""What a wave on a GPU does besides, when other shards hold the rest of the rows."""

from __future__ import annotations

from emberboost.formulas.language import Array, i64, kernel, u32
from emberboost.tree.state import Child, TreeState


@kernel
def place_own_rows(
    tree: i64,
    first_tree: i64,
    capacity: i64,
    spare: i64,
    growths: Array[TreeState],
    children: Array[Child],
    counts: Array[u32],
) -> None:
    """The plan laid the lists out for the rows of all shards; lay them out for the counted rows of this one."""
    growth, end = growths[first_tree + tree], 0
    for at in range(tree * capacity, tree * capacity + (i64(growth.n_children) if growth.is_done == 0 else 0)):
        child, start = children[at], end
        if child.list_end > child.list_start:
            end += i64(counts[at]) + spare
        child.list_start = start
        child.list_end = end
        counts[at] = 0
    growth.n_listed = end


@kernel
def move_histograms(i: i64, starts: Array[i64], size: i64, pool: Array[i64], parcel: Array[i64], to_pool: bool) -> None:
    """Copy a word between the pool's histograms at `starts` and a parcel that holds them end to end."""
    at = starts[i // size] + i % size
    if to_pool:
        pool[at] = parcel[i]
    else:
        parcel[i] = pool[at]
