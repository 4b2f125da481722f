"""The decisions of a tree that grows on sparse rows, one split at a time: which node is next, and where its sums go."""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, device_function, i32, i64, kernel, u8, u32, u64
from emberboost.tree.constraints.feature_choice import choose_features
from emberboost.tree.histogram.sparse import N_COUNTERS, ROOT_SUMS, WINNER
from emberboost.tree.partition.sparse import zero_side
from emberboost.tree.plan import (
    adopt_split,
    begin_tree,
    can_split,
    end_tree,
    offer,
    open_children,
    open_root,
    pick_splits,
)
from emberboost.tree.state import NO_SLOT, Candidate, Child, Node, TreeParams, TreeState
from emberboost.tree.stepwise.step_choice import choose_scales
from emberboost.tree.stepwise.step_search import orders_start

NOBODY = -1  # Holds a free slot.


@kernel
def begin_sparse_tree(
    i: i64,
    all_rules: Array[TreeParams],
    tree: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    children: Array[Child],
    round_number: Array[i64],
    census: Array[i64],
    n_copies: i64,
    holders: Array[i32],
    counters: Array[i64],
) -> None:
    rules = all_rules[0]
    choose_scales(growths[tree], census, n_copies)
    begin_tree(growths[tree], all_nodes[tree * rules.node_capacity], children[0], round_number[0], tree)
    for slot in range(rules.n_slots):
        holders[slot] = NOBODY if slot > 0 else 0
    for counter in range(N_COUNTERS):
        counters[counter] = 0


@kernel
def open_sparse_root(
    i: i64,
    all_rules: Array[TreeParams],
    tree: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    counters: Array[i64],
) -> None:
    rules, sums = all_rules[0], counters[ROOT_SUMS:]
    open_root(rules, growths[tree], all_nodes[tree * rules.node_capacity], sums[0], sums[1], sums[2])


@kernel
def allow_features(
    side: i64,
    all_rules: Array[TreeParams],
    tree: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    groups: Array[u64],
    tree_features: Array[u8],
    node_features: Array[u8],
) -> None:
    rules, growth = all_rules[0], growths[tree]
    if side < growth.n_children:
        nodes, allowed = all_nodes[tree * rules.node_capacity :], node_features[side * rules.n_features :]
        choose_features(rules, nodes, growth.first_child + side, groups, tree_features, allowed)


@device_function
def take_slot(rules: TreeParams, nodes: Array[Node], holders: Array[i32], index: i64, spared: i64) -> i64:
    """Give a node a free slot, or else the one whose leaf has the fewest rows to be summed again."""
    best, least = 0, nodes[0].count + 1
    for slot in range(rules.n_slots):
        holder = nodes[max(holders[slot], 0)]
        n_rows = holder.count if holders[slot] != NOBODY and holder.left == 0 and holder.gain > 0 else 0
        if slot != spared and n_rows < least:
            best, least = slot, n_rows
    if holders[best] != NOBODY:
        nodes[holders[best]].slot = NO_SLOT
    holders[best], nodes[index].slot = index, best
    return best


@device_function
def plan_children(
    rules: TreeParams, growth: TreeState, nodes: Array[Node], parent: i64, children: Array[Child], holders: Array[i32]
) -> None:
    """Build the smaller child and subtract it from the parent, or build both if the parent has lost its slot."""
    node = nodes[parent]
    small, spared = i64(2 * node.left_count > node.count), i64(NO_SLOT)
    for side in range(2):
        children[side].slot, children[side].sibling_slot = NO_SLOT, NO_SLOT
    if node.slot != NO_SLOT and can_split(rules, growth, nodes[node.left + 1 - small]):
        slot, large = i64(node.slot), node.left + 1 - small
        holders[slot], nodes[large].slot, children[1 - small].slot = large, slot, slot
        children[small].slot = take_slot(rules, nodes, holders, node.left + small, slot)
        children[1 - small].sibling_slot = children[small].slot
        return
    for side in range(2):
        if can_split(rules, growth, nodes[node.left + side]):
            spared = take_slot(rules, nodes, holders, node.left + side, spared)
            children[side].slot = spared


@kernel
def expand_next(
    i: i64,
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    children: Array[Child],
    all_bitsets: Array[u32],
    zero_bins: Array[i32],
    n_lanes: i64,
    lane_features: Array[i32],
    candidates: Array[Candidate],
    orders: Array[i32],
    heap: Array[i32],
    label_of_node: Array[i32],
    holders: Array[i32],
    counters: Array[i64],
) -> None:
    """Give the searched nodes their best splits, pick what is certain, and open the next node to expand."""
    rules, growth = all_rules[0], growths[tree]
    if growth.is_done != 0:
        return
    root = tree * rules.node_capacity
    nodes, bitsets = all_nodes[root:], all_bitsets[root * rules.n_bitset_words :]
    for side in range(growth.n_children):
        if counters[WINNER + side] > 0:
            best, own_orders = 2 * (n_lanes - counters[WINNER + side]) + side, orders[orders_start(rules, side) :]
            f, index = i64(lane_features[best]), growth.first_child + side
            adopt_split(rules, nodes, index, features, f, candidates[best], own_orders, bitsets)
    for counter in range(N_COUNTERS):
        counters[counter] = 0
    if growth.first_child == 0:
        offer(growth, nodes, heap, 0)
    parent = pick_splits(rules, growth, nodes, features, heap)
    if parent < 0:
        end_tree(rules, growth, nodes[0])
        growth.n_children = 0
        return
    left = i64(growth.n_nodes)
    open_children(rules, growth, nodes, features, parent, left)
    growth.first_child, growth.n_children, growth.n_nodes = left, 2, left + 2
    side = zero_side(nodes[parent], features, zero_bins, bitsets[parent * rules.n_bitset_words :])
    label_of_node[left + side], label_of_node[left + 1 - side] = label_of_node[parent], left + 1 - side
    plan_children(rules, growth, nodes, parent, children, holders)
