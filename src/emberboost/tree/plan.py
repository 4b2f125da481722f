"""The leaf-wise growth policy: which split is picked next, and what its children start from.

A node is *expanded* when its children have been searched, and *picked* when its split is certain to be in the tree.
Picks are made strictly best first, and stop at the first node that still has to be expanded. A back end may expand
any other nodes ahead of need without changing the tree.
"""

from __future__ import annotations

import math

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, device_function, f64, i32, i64, larger, smaller, u32, u64
from emberboost.numerics.hashing import mix
from emberboost.tree.gain import child_output, free_output, split_l2, unsplit_gain
from emberboost.tree.state import NO_SLOT, Candidate, Child, Node, TreeParams, TreeState

INFINITY = math.inf


@device_function
def begin_tree(growth: TreeState, root: Node, child: Child, round_number: i64, output: i64) -> None:
    """Make the root the only child of the first wave."""
    growth.n_nodes, growth.n_picks, growth.n_waiting, growth.n_waves, growth.is_done = 1, 0, 0, 0, 0
    growth.first_child, growth.n_children, growth.least_gain = 0, 1, INFINITY
    child.slot, child.sibling_slot = 0, NO_SLOT
    root.key = mix(mix(u64(0), round_number), output)
    root.parent, root.depth, root.slot, root.leaf = 0, 0, 0, 0
    root.lowest_value, root.highest_value = -INFINITY, INFINITY


@device_function
def end_tree(rules: TreeParams, growth: TreeState, root: Node) -> None:
    growth.is_done = 1
    growth.deferral_gain = rules.deferral * growth.least_gain if growth.n_picks == rules.max_leaves - 1 else 0.0
    if growth.n_picks == 0:
        root.value = 0.0  # As in LightGBM, a tree without a split adds nothing.


@device_function
def set_sums(growth: TreeState, node: Node, gradient: i64, hessian: i64, count: i64) -> None:
    node.gradient, node.hessian, node.count = gradient, hessian, count
    node.weight = f64(hessian) * growth.hessian_unit
    node.gain, node.left, node.pick = 0.0, 0, 0


@device_function
def open_root(rules: TreeParams, growth: TreeState, root: Node, gradient: i64, hessian: i64, count: i64) -> None:
    set_sums(growth, root, gradient, hessian, count)
    root.value = free_output(rules, f64(gradient) * growth.gradient_unit, root.weight, rules.l2)
    root.unsplit_gain = unsplit_gain(rules, f64(gradient) * growth.gradient_unit, root)


@device_function
def sums_can_split(rules: TreeParams, growth: TreeState, depth: i64, hessian: i64, count: i64) -> bool:
    has_weight = f64(hessian) * growth.hessian_unit >= 2 * rules.min_weight
    return depth < rules.max_depth and count >= 2 * rules.min_rows and has_weight and growth.n_not_finite == 0


@device_function
def can_split(rules: TreeParams, growth: TreeState, node: Node) -> bool:
    return sums_can_split(rules, growth, node.depth, node.hessian, node.count)


@device_function
def children_can_split(rules: TreeParams, growth: TreeState, node: Node) -> bool:
    depth, hessian, count = node.depth + 1, node.left_hessian, node.left_count
    left_can = sums_can_split(rules, growth, depth, hessian, count)
    return left_can or sums_can_split(rules, growth, depth, node.hessian - hessian, node.count - count)


@device_function
def adopt_split(
    rules: TreeParams,
    nodes: Array[Node],
    index: i64,
    features: Array[Feature],
    f: i64,
    candidate: Candidate,
    orders: Array[i32],
    bitsets: Array[u32],
) -> None:
    """Make a feature's candidate the node's split. `orders` holds the node's category orders, one per feature."""
    node, categorical_index = nodes[index], features[f].categorical_index
    node.gain, node.feature, node.threshold = candidate.gain, f, candidate.threshold
    node.left_gradient, node.left_hessian = candidate.left_gradient, candidate.left_hessian
    node.left_count, node.default_left = candidate.left_count, candidate.default_left
    if categorical_index >= 0:
        node.default_left = 0
        first_word = index * rules.n_bitset_words
        for word in range((features[f].n_bins + 31) >> 5):
            bitsets[first_word + word] = 0
        first = (2 * categorical_index + candidate.default_left) * rules.max_categories
        for place in range(first, first + candidate.threshold):
            word = first_word + (orders[place] >> 5)
            bitsets[word] = i64(bitsets[word]) | (1 << (orders[place] & 31))


@device_function
def open_children(
    rules: TreeParams, growth: TreeState, nodes: Array[Node], features: Array[Feature], index: i64, left: i64
) -> None:
    """Create nodes `left` and `left + 1` from a node's split."""
    node = nodes[index]
    feature = features[node.feature]
    node.left = left
    for side in range(2):
        child = nodes[left + side]
        gradient, hessian, count = node.left_gradient, node.left_hessian, node.left_count
        if side == 1:
            gradient, hessian, count = node.gradient - gradient, node.hessian - hessian, node.count - count
        set_sums(growth, child, gradient, hessian, count)
        real_gradient = f64(gradient) * growth.gradient_unit
        child.value = child_output(rules, node, real_gradient, child.weight, count, split_l2(rules, feature))
        child.unsplit_gain = unsplit_gain(rules, real_gradient, child)
        child.lowest_value, child.highest_value = node.lowest_value, node.highest_value
        child.key, child.parent, child.depth, child.slot = mix(node.key, side), index, node.depth + 1, NO_SLOT
    if feature.monotone != 0:
        lower, upper = nodes[left + i64(feature.monotone < 0)], nodes[left + i64(feature.monotone > 0)]
        middle = (lower.value + upper.value) / 2
        lower.highest_value, upper.lowest_value = (
            smaller(lower.highest_value, middle),
            larger(upper.lowest_value, middle),
        )


@device_function
def assign_slots(rules: TreeParams, nodes: Array[Node], index: i64, children: Array[Child], first: i64) -> None:
    """Plan the histograms of an opened node's children, which are `first` and `first + 1` of the wave.

    The smaller child is built from its rows, and the other is the parent less that one. Once the kept slots have run
    out, new histograms last for one wave, and the children of such a node are both built from their rows.
    """
    node = nodes[index]
    small = i64(2 * node.left_count > node.count)
    built, other = children[first + small], children[first + 1 - small]
    expansion = (node.left + 1) >> 1
    built.slot = expansion if expansion < rules.n_kept_slots else rules.n_kept_slots + first
    built.sibling_slot = NO_SLOT
    if node.slot < rules.n_kept_slots:
        other.slot, other.sibling_slot = node.slot, built.slot
    else:
        other.slot, other.sibling_slot = rules.n_kept_slots + first + 1, NO_SLOT
    nodes[node.left + small].slot, nodes[node.left + 1 - small].slot = built.slot, other.slot


@device_function
def goes_first(a: Node, b: Node) -> bool:
    if a.gain != b.gain:
        return a.gain > b.gain
    return a.feature < b.feature if a.feature != b.feature else a.leaf < b.leaf


@device_function
def offer(growth: TreeState, nodes: Array[Node], heap: Array[i32], index: i64) -> None:
    """Let a leaf of the tree compete for the next pick, if it has a split."""
    if nodes[index].gain > 0:
        at = i64(growth.n_waiting)
        growth.n_waiting = at + 1
        while at > 0 and goes_first(nodes[index], nodes[heap[(at - 1) >> 1]]):
            heap[at] = heap[(at - 1) >> 1]
            at = (at - 1) >> 1
        heap[at] = index


@device_function
def drop_best(growth: TreeState, nodes: Array[Node], heap: Array[i32]) -> None:
    size = growth.n_waiting - 1
    growth.n_waiting = size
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
def mark_picked(nodes: Array[Node], index: i64, number: i64) -> None:
    """Number a split and its leaves as LightGBM does: the left child keeps its parent's leaf number."""
    node = nodes[index]
    node.pick = number + 1
    nodes[node.left].leaf, nodes[node.left + 1].leaf = node.leaf, number + 1


@device_function
def pick_splits(
    rules: TreeParams, growth: TreeState, nodes: Array[Node], features: Array[Feature], heap: Array[i32]
) -> i64:
    """Pick all that is certain. Return the node that must be expanded to go on, or -1 when the tree is complete."""
    while growth.n_waiting > 0 and growth.n_picks < rules.max_leaves - 1:
        index = i64(heap[0])
        node = nodes[index]
        if node.left == 0:
            if growth.n_picks < rules.max_leaves - 2 and children_can_split(rules, growth, node):
                return index
            open_children(rules, growth, nodes, features, index, growth.n_nodes)
            growth.n_nodes += 2
        mark_picked(nodes, index, growth.n_picks)
        growth.n_picks += 1
        growth.least_gain = smaller(growth.least_gain, node.gain)
        drop_best(growth, nodes, heap)
        for side in range(2):
            offer(growth, nodes, heap, node.left + side)
    return -1
