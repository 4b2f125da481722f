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
def entry_of(nodes: Array[Node], index: i64) -> i64:
    """Negative for a leaf without a split."""
    gain, turn = nodes[index].gain, i64(nodes[index].turn)
    entry = (i64(bits_of(gain)) & ~INDEX_MASK if turn == 0 else (INDEX_MASK - turn) << INDEX_BITS) | index
    return entry if gain > 0 else -1


@device_function
def sift_up(nodes: Array[Node], heap: Array[i64], at: i64, entry: i64) -> None:
    while at > 0 and goes_first(nodes, entry, heap[(at - 1) >> 1]):
        heap[at] = heap[(at - 1) >> 1]
        at = (at - 1) >> 1
    heap[at] = entry


@device_function
def replace_best(nodes: Array[Node], heap: Array[i64], size: i64, entry: i64) -> None:
    at, below = 0, 1
    while below < size:
        child, other = heap[below], heap[min(below + 1, size - 1)]
        if child != other and goes_first(nodes, other, child):
            child, below = other, below + 1
        if not goes_first(nodes, child, entry):
            break
        heap[at] = child
        at, below = below, 2 * below + 1
    heap[at] = entry


@device_function
def offer(state: TreeState, nodes: Array[Node], heap: Array[i64], index: i64) -> None:
    """Let a leaf of the tree compete for the next commit, if it has a split."""
    entry = entry_of(nodes, index)
    if entry >= 0:
        sift_up(nodes, heap, state.n_waiting, entry)
        state.n_waiting += 1


@device_function
def best_waiting(heap: Array[i64]) -> i64:
    return heap[0] & INDEX_MASK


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
    index, size = best_waiting(heap), i64(state.n_waiting)
    left = i64(nodes[index].left)
    state.least_gain = smaller(state.least_gain, nodes[index].gain)
    number_split(params, nodes, index, state.n_commits)
    entry, other = entry_of(nodes, left), entry_of(nodes, left + 1)
    entry, other = max(entry, other), min(entry, other)  # The better child often stays at the top.
    state.n_commits, state.n_waiting = state.n_commits + 1, size - i64(entry < 0) + i64(other >= 0)
    replace_best(nodes, heap, size - i64(entry < 0), heap[size - 1] if entry < 0 else entry)
    if other >= 0:
        sift_up(nodes, heap, size, other)
