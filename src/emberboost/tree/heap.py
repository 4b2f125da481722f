"""The order in which splits join a tree: best first, or level by level."""

from __future__ import annotations

from emberboost.formulas.language import Array, device_function, i32, i64, smaller
from emberboost.tree.state import Node, TreeParams, TreeState


@device_function
def goes_first(a: Node, b: Node) -> bool:
    if a.turn != b.turn:
        return a.turn < b.turn
    if a.gain != b.gain:
        return a.gain > b.gain
    return a.feature < b.feature if a.feature != b.feature else a.leaf < b.leaf


@device_function
def offer(state: TreeState, nodes: Array[Node], heap: Array[i32], index: i64) -> None:
    """Let a leaf of the tree compete for the next commit, if it has a split."""
    if nodes[index].gain > 0:
        at = i64(state.n_waiting)
        state.n_waiting = at + 1
        while at > 0 and goes_first(nodes[index], nodes[heap[(at - 1) >> 1]]):
            heap[at] = heap[(at - 1) >> 1]
            at = (at - 1) >> 1
        heap[at] = index


@device_function
def drop_best(state: TreeState, nodes: Array[Node], heap: Array[i32]) -> None:
    size = state.n_waiting - 1
    state.n_waiting = size
    last, at, below = i64(heap[size]), 0, 1
    while below < size:
        if below + 1 < size and goes_first(nodes[heap[below + 1]], nodes[heap[below]]):
            below += 1
        if not goes_first(nodes[heap[below]], nodes[last]):
            break
        heap[at] = heap[below]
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
def commit_best(params: TreeParams, state: TreeState, nodes: Array[Node], heap: Array[i32]) -> None:
    """Make the split at the top of the heap, whose children exist, part of the tree."""
    node = nodes[heap[0]]
    number_split(params, nodes, heap[0], state.n_commits)
    state.n_commits += 1
    state.least_gain = smaller(state.least_gain, node.gain)
    drop_best(state, nodes, heap)
    for side in range(2):
        offer(state, nodes, heap, node.left + side)
