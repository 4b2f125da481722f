"""The passes over rows in one step: counting exponents, moving rows to their nodes and summing histograms.

A node's rows are places ranges[2 * node] to ranges[2 * node + 1] of one half of the row list. Depths take turns at
the halves.
"""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, atomic_add, device_function, f32, i32, i64, kernel, u8, u32
from emberboost.numerics.accumulator import chunk_range
from emberboost.tree.fixed_point import CENSUS_SIZE, N_EXPONENTS, exponent_of, fixed_gradient, fixed_hessian
from emberboost.tree.partition.routing import bin_goes_right, bin_of
from emberboost.tree.state import Node, TreeParams, TreeState
from emberboost.tree.stepwise.step_records import NO_PARENT, Step

LEAST_LANE_ROWS = 8  # Fewer do not repay reserving their places.


@device_function
def add_to(sums: Array[i64], index: i64, value: i64, is_shared: bool) -> None:
    if is_shared:
        atomic_add(sums, index, value)
    else:
        sums[index] += value


@kernel
def count_exponents(
    lane: i64,
    n_lanes: i64,
    interleaved: bool,
    gradients: Array[f32],
    tree: i64,
    n_rows: i64,
    census: Array[i64],
    n_copies: i64,
) -> None:
    pairs, counts = gradients[2 * tree * n_rows :], census[lane % n_copies * CENSUS_SIZE :]
    start, stop, stride = chunk_range(lane, n_lanes, interleaved, n_rows)
    for row in range(start, stop, stride):
        add_to(counts, exponent_of(pairs[2 * row]), 1, n_copies < n_lanes)
        add_to(counts, N_EXPONENTS + exponent_of(pairs[2 * row + 1]), 1, n_copies < n_lanes)


@device_function
def move_rows(
    lane: i64,
    n_lanes: i64,
    interleaved: bool,
    steps: Array[Step],
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    planes: Array[u8],
    n_rows: i64,
    row_list: Array[u32],
    ranges: Array[i64],
    listed: Array[i32],
    paid: Array[u8],
    bitsets: Array[u32],
    in_bag: Array[u8],
    gradients: Array[f32],
    sides: Array[u8],
) -> None:
    """Share the parent's rows out between its children, and list the built child's gradients beside its rows.

    The root is the left child of the whole table, and the rows that are out of the bag go right.
    """
    step, rules = steps[0], all_rules[0]
    n_lanes = min(n_lanes, 1 + step.n_parent_rows // LEAST_LANE_ROWS)
    if step.moves_rows == 0 or lane >= n_lanes:
        return
    is_root, parent = step.parent == NO_PARENT, max(step.parent, 0)
    index = tree * rules.node_capacity + parent
    node, half = all_nodes[index], all_nodes[index].depth & 1
    source = row_list[half * n_rows + (0 if is_root else ranges[2 * parent]) :]
    target = row_list[0 if is_root else (1 - half) * n_rows :]
    start, stop, stride = chunk_range(lane, n_lanes, interleaved, step.n_parent_rows)
    n_own, n_right = 0, 0
    for at in range(start, stop, stride):
        if is_root:
            goes_right = rules.has_bag != 0 and in_bag[at] == 0
        else:
            feature, row = features[node.feature], i64(source[at])
            b = bin_of(planes, n_rows, feature.first_plane, feature.n_planes, row)
            goes_right = bin_goes_right(node, feature, bitsets, index * rules.n_bitset_words, b)
            if step.has_lazy_costs != 0:
                paid[node.feature * n_rows + row] = 1
        sides[at] = goes_right
        n_own, n_right = n_own + 1, n_right + i64(goes_right)
    # The left child's end and the right child's start move towards each other.
    left = atomic_add(ranges, 2 * step.first_child + 1, n_own - n_right)
    right = atomic_add(ranges, 2 * step.first_child + 2, -n_right) - n_right
    first_built = right if step.built_side == 1 else left
    for at in range(start, stop, stride):
        side = i64(sides[at])
        target[left + side * (right - left)] = at if is_root else i64(source[at])
        left, right = left + 1 - side, right + side
    for k in range(step.n_outputs):
        growth, pairs, fixed = growths[tree + k], gradients[2 * (tree + k) * n_rows :], listed[2 * k * n_rows :]
        for place in range(first_built, right if step.built_side == 1 else left):
            row = i64(target[place])
            fixed[2 * place] = fixed_gradient(pairs[2 * row], growth.gradient_scale)
            fixed[2 * place + 1] = fixed_hessian(pairs[2 * row + 1], growth.hessian_scale)


@device_function
def output_start(rules: TreeParams, n_outputs: i64, k: i64) -> i64:
    return k * (rules.n_cells // n_outputs)


@device_function
def sum_rows(
    i: i64,
    n_parts: i64,
    steps: Array[Step],
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    all_nodes: Array[Node],
    planes: Array[u8],
    n_rows: i64,
    row_list: Array[u32],
    ranges: Array[i64],
    listed: Array[i32],
    paid: Array[u8],
    fresh: Array[i64],
) -> None:
    """Add one part of the built child's rows to the cells of `fresh` for one feature and one output."""
    step, rules, part = steps[0], all_rules[0], i % n_parts
    f, k = i // n_parts // step.n_outputs, i // n_parts % step.n_outputs
    if step.needs_histograms == 0:
        return
    child, feature = step.first_child + step.built_side, features[f]
    first, n_listed = ranges[2 * child], ranges[2 * child + 1] - ranges[2 * child]
    rows = row_list[(all_nodes[tree * rules.node_capacity + child].depth & 1) * n_rows + first :]
    pairs, plane = listed[2 * (k * n_rows + first) :], planes[feature.first_plane * n_rows :]
    gradients, n_planes = fresh[output_start(rules, step.n_outputs, k) + feature.first_cell :], i64(feature.n_planes)
    hessians, counts = gradients[rules.n_cells :], gradients[2 * rules.n_cells :]
    if n_parts == 1 and n_planes == 1:  # The CPU's hot loop.
        for at in range(n_listed):
            byte = plane[rows[at]]
            gradients[byte] += i64(pairs[2 * at])
            hessians[byte] += i64(pairs[2 * at + 1])
            counts[byte] += 1
    else:
        for at in range(part, n_listed, n_parts):
            b = bin_of(plane, n_rows, 0, n_planes, i64(rows[at]))
            add_to(gradients, b, i64(pairs[2 * at]), n_parts > 1)
            add_to(hessians, b, i64(pairs[2 * at + 1]), n_parts > 1)
            add_to(counts, b, 1, n_parts > 1)
    if step.has_lazy_costs != 0 and k == 0 and part < n_listed:
        n_unpaid = 0
        for at in range(part, n_listed, n_parts):
            n_unpaid += 1 - i64(paid[f * n_rows + i64(rows[at])])
        atomic_add(fresh, 3 * rules.n_cells + f, n_unpaid)


@device_function
def slot_start(rules: TreeParams, node: Node) -> i64:
    return node.slot * (3 * rules.n_cells + rules.n_features)


@kernel
def store_histograms(
    lane: i64,
    n_lanes: i64,
    interleaved: bool,
    steps: Array[Step],
    all_rules: Array[TreeParams],
    tree: i64,
    all_nodes: Array[Node],
    fresh: Array[i64],
    pool: Array[i64],
) -> None:
    """Move `fresh` to the built child's slot, and take it off the parent's histogram, which the other child has."""
    step, rules = steps[0], all_rules[0]
    if step.needs_histograms == 0:
        return
    nodes, has_sibling = all_nodes[tree * rules.node_capacity :], step.parent != NO_PARENT
    built = pool[slot_start(rules, nodes[step.first_child + step.built_side]) :]
    other = pool[slot_start(rules, nodes[max(step.parent, 0)]) :]
    just_paid = 3 * rules.n_cells + nodes[max(step.parent, 0)].feature
    start, stop, stride = chunk_range(lane, n_lanes, interleaved, 3 * rules.n_cells + rules.n_features)
    for word in range(start, stop, stride):
        total = fresh[word]
        built[word], fresh[word] = total, 0
        if has_sibling:
            other[word] = 0 if word == just_paid else other[word] - total
