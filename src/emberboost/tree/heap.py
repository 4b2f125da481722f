"""The order in which splits join a tree: best first, or level by level."""

from __future__ import annotations

from emberboost.formulas.language import Array, bits_of, device_function, i64, smaller
from emberboost.tree.state import Node, TreeParams, TreeState

# An entry holds a node's index below the leading bits of its gain or turn, so most comparisons read no node.
INDEX_BITS = 21
INDEX_MASK = (1 << INDEX_BITS) - 1


@device_function
def goes_first(nodes: Array[Node], entry: i64, other: i64) -> bool:
    if entry ^ other > INDEX_MASK:
        return entry > other
    a, b = nodes[entry & INDEX_MASK], nodes[other & INDEX_MASK]
    if a.gain != b.gain:
        return a.gain > b.gain
    return a.feature < b.feature if a.feature != b.feature else a.leaf < b.leaf


@device_function
def offer(state: TreeState, nodes: Array[Node], heap: Array[i64], index: i64) -> None:
    """Let a leaf of the tree compete for the next commit, if it has a split."""
    gain, turn = nodes[index].gain, i64(nodes[index].turn)
    if gain > 0:
        entry = (i64(bits_of(gain)) & ~INDEX_MASK if turn == 0 else (INDEX_MASK - turn) << INDEX_BITS) | index
        at = i64(state.n_waiting)
        state.n_waiting = at + 1
        while at > 0 and goes_first(nodes, entry, heap[(at - 1) >> 1]):
            heap[at] = heap[(at - 1) >> 1]
            at = (at - 1) >> 1
        heap[at] = entry


@device_function
def best_waiting(heap: Array[i64]) -> i64:
    return heap[0] & INDEX_MASK


@device_function
def drop_best(state: TreeState, nodes: Array[Node], heap: Array[i64]) -> None:
    size = state.n_waiting - 1
    state.n_waiting = size
    last, at, below = heap[size], 0, 1
    while below < size:
        entry, other = heap[below], heap[below + 1]  # The second may be the last entry, which then stays here.
        if goes_first(nodes, other, entry):
            entry, below = other, below + 1
        if not goes_first(nodes, entry, last):
            break
        heap[at] = entry
        at, below = below, 2 * below + 1
    heap[at] = last


@device_function
def number_split(params: TreeParams, nodes: Array[Node], index: i64, number: i64) -> None:
    """Number a split and its leaves as LightGBM does: the left child keeps its parent's leaf number."""
    node = nodes[index]
    left, right = nodes[node.left], nodes[node.left + 1]
    node.commit, left.leaf, right.leaf = number + 1, node.leaf, number + 1
    left.turn, right.turn = params.is_depthwise * (2 * number + 1), params.is_depthwise * (2 * number + 2)


@device_function
def commit_best(params: TreeParams, state: TreeState, nodes: Array[Node], heap: Array[i64]) -> None:
    """Make the split at the top of the heap, whose children exist, part of the tree."""
    node = nodes[best_waiting(heap)]
    number_split(params, nodes, best_waiting(heap), state.n_commits)
    state.n_commits += 1
    state.least_gain = smaller(state.least_gain, node.gain)
    drop_best(state, nodes, heap)
    for side in range(2):
        offer(state, nodes, heap, node.left + side)
