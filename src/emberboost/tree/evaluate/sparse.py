"""Search the histograms of a sparse node's children. A *lane* is a run of features; its results are [lane, side]."""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, atomic_max, bits_of, device_function, f64, i32, i64, kernel, larger, u8
from emberboost.tree.constraints.feature_choice import is_searched
from emberboost.tree.evaluate.split_search import propose_threshold, scan_categories, scan_thresholds
from emberboost.tree.gain import NO_GAIN, Terms, gain_from_terms, gain_terms, gain_to_beat
from emberboost.tree.histogram.sparse import BEST_GAIN, CELL_WORDS, WINNER
from emberboost.tree.plan import can_split
from emberboost.tree.state import NO_SLOT, Candidate, Child, Node, TreeParams, TreeState
from emberboost.tree.stepwise.step_search import order_categories, orders_start


@device_function
def cell_sums(cells: Array[i64], cell: i64) -> tuple[i64, i64, i64]:
    at = CELL_WORDS * cell
    return cells[at], cells[at + 1], cells[at + 2]


@device_function
def set_cell(cells: Array[i64], cell: i64, gradient: i64, hessian: i64, count: i64) -> None:
    at = CELL_WORDS * cell
    cells[at], cells[at + 1], cells[at + 2] = gradient, hessian, count


@device_function
def plain_gains(
    rules: TreeParams,
    node: Node,
    terms: Terms,
    other_terms: Terms,
    cells: Array[i64],
    other_cells: Array[i64],
    subtracts: bool,
    n_bins: i64,
    zero_bin: i64,
) -> tuple[f64, f64]:
    """Return two siblings' best gains on a plain feature, in one sweep that may take the first's sums off the other's.

    The sweep goes from each end toward zero's bin, so it never needs that one. It sums a split's left side or its
    right, and the plain gain is the same for both, to the bit.
    """
    best, other_best = NO_GAIN, NO_GAIN
    for from_top in range(i64(zero_bin == 0), 2):
        gradient, hessian, count, other_gradient, other_hessian, other_count = 0, 0, 0, 0, 0, 0
        b, step = from_top * (n_bins - 1), 1 - 2 * from_top
        while b != zero_bin:
            # All words are read before any is stored, or a device would wait for memory at each.
            bin_gradient, bin_hessian, bin_count = cell_sums(cells, b)
            rest_gradient, rest_hessian, rest_count = cell_sums(other_cells, b)
            if subtracts:
                rest_gradient, rest_hessian = rest_gradient - bin_gradient, rest_hessian - bin_hessian
                rest_count -= bin_count
                set_cell(other_cells, b, rest_gradient, rest_hessian, rest_count)
            gradient, hessian, count, b = gradient + bin_gradient, hessian + bin_hessian, count + bin_count, b + step
            other_gradient, other_hessian = other_gradient + rest_gradient, other_hessian + rest_hessian
            other_count += rest_count
            best = larger(best, gain_from_terms(terms, True, rules, node, 0, 0.0, gradient, hessian, count))
            gain = gain_from_terms(other_terms, True, rules, node, 0, 0.0, other_gradient, other_hessian, other_count)
            other_best = larger(other_best, gain)
    return best, other_best


@device_function
def complete_cells(
    node: Node, n_bins: i64, zero_bin: i64, own: Array[i64], sibling: Array[i64], subtracts: bool
) -> i64:
    """Take off the sibling's sums, and give zero's bin what the others leave of the node's. Return their rows."""
    gradient, hessian, count = 0, 0, 0
    for other in range(n_bins - 1):
        b = other + i64(other >= zero_bin)
        bin_gradient, bin_hessian, bin_count = cell_sums(own, b)
        if subtracts:
            less_gradient, less_hessian, less_count = cell_sums(sibling, b)
            bin_gradient, bin_hessian = bin_gradient - less_gradient, bin_hessian - less_hessian
            bin_count -= less_count
            set_cell(own, b, bin_gradient, bin_hessian, bin_count)
        gradient, hessian, count = gradient + bin_gradient, hessian + bin_hessian, count + bin_count
    set_cell(own, zero_bin, node.gradient - gradient, node.hessian - hessian, node.count - count)
    return count


@device_function
def search_in_full(
    rules: TreeParams,
    growth: TreeState,
    node: Node,
    feature: Feature,
    zero_bin: i64,
    child: Child,
    subtracts: bool,
    pool: Array[i64],
    slot_words: i64,
    orders: Array[i32],
    keys: Array[f64],
    candidate: Candidate,
) -> bool:
    """Propose a child's best split on any feature under any rules, if one beats no split."""
    histogram, first, n_bins = pool[child.slot * slot_words :], feature.first_cell, i64(feature.n_bins)
    sibling = pool[max(child.sibling_slot, 0) * slot_words + first :]
    if complete_cells(node, n_bins, zero_bin, histogram[first:], sibling, subtracts) < rules.min_rows:
        return False  # Zero's bin goes one way whole, so the other side has only rows with entries.
    if feature.categorical_index >= 0:
        order = orders[2 * feature.categorical_index * rules.max_categories :]
        n_ordered = order_categories(rules, growth, feature, histogram, keys[first // CELL_WORDS :], order)
        return scan_categories(rules, growth, node, feature, histogram, order, n_ordered, candidate)
    gain, rank, gradient, hessian, count = scan_thresholds(rules, growth, node, feature, histogram, 0, n_bins, 0, 0, 0)
    if rank > 0:
        propose_threshold(rules, node, feature, candidate, gain, rank, gradient, hessian, count)
    return rank > 0


@kernel
def search_lane(
    lane: i64,
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    children: Array[Child],
    pool: Array[i64],
    slot_words: i64,
    zero_bins: Array[i32],
    orders: Array[i32],
    keys: Array[f64],
    lane_gains: Array[f64],
    lane_features: Array[i32],
    candidates: Array[Candidate],
    lane_starts: Array[i32],
    first_cells: Array[i32],
    is_plain: Array[u8],
    tree_features: Array[u8],
    splittable: Array[u8],
    node_features: Array[u8],
    limits_nodes: bool,
) -> None:
    """Find each child's best feature in a lane, and its gain."""
    rules, growth = all_rules[0], growths[tree]
    if growth.n_children == 0:
        return
    nodes, n_features = all_nodes[tree * rules.node_capacity + growth.first_child :], rules.n_features
    # `other` is the side that is subtracted from, if any. Where there is only one histogram, it stands for both.
    other = i64(growth.n_children == 2 and (children[1].sibling_slot != NO_SLOT or children[0].slot == NO_SLOT))
    own = 1 - other if growth.n_children == 2 and children[1 - other].slot != NO_SLOT else other
    node, other_node, subtracts = nodes[own], nodes[other], children[other].sibling_slot != NO_SLOT
    cells, other_cells = pool[children[own].slot * slot_words :], pool[children[other].slot * slot_words :]
    terms, other_terms = gain_terms(rules, growth, node, rules.l2), gain_terms(rules, growth, other_node, rules.l2)
    is_open, is_other_open = own != other and can_split(rules, growth, node), can_split(rules, growth, other_node)
    to_beat, other_to_beat = gain_to_beat(node.unsplit_gain), gain_to_beat(other_node.unsplit_gain)
    flags = splittable[(growth.first_child + own) * n_features :]
    other_flags = splittable[(growth.first_child + other) * n_features :]
    best, other_best, best_gain, other_best_gain = 0, 0, 0.0, 0.0
    for f in range(lane_starts[lane], lane_starts[lane + 1]):
        found, other_found, gain, other_gain = False, False, 0.0, 0.0
        if is_searched(rules, node, f, tree_features, splittable):
            zero_bin = i64(zero_bins[f])
            if is_plain[f] != 0:
                first, n_bins = CELL_WORDS * first_cells[f], first_cells[f + 1] - first_cells[f]
                gain, other_gain = plain_gains(
                    rules, node, terms, other_terms, cells[first:], other_cells[first:], subtracts, n_bins, zero_bin
                )
                found, other_found = is_open and gain > to_beat, is_other_open and other_gain > other_to_beat
                gain, other_gain = gain - node.unsplit_gain, other_gain - other_node.unsplit_gain
            else:
                for side in range(2):
                    if is_other_open if side == other else is_open:
                        candidate, own_orders = candidates[2 * lane + side], orders[orders_start(rules, side) :]
                        is_found = search_in_full(
                            rules,
                            growth,
                            nodes[side],
                            features[f],
                            zero_bin,
                            children[side],
                            subtracts and side == other,
                            pool,
                            slot_words,
                            own_orders,
                            keys[side * slot_words // CELL_WORDS :],
                            candidate,
                        )
                        if side == other:
                            other_found, other_gain = is_found, candidate.gain
                        else:
                            found, gain = is_found, candidate.gain
            if gain > best_gain and found and (not limits_nodes or node_features[own * n_features + f] != 0):
                best, best_gain = f, gain
            if other_gain > other_best_gain and other_found:
                if not limits_nodes or node_features[other * n_features + f] != 0:
                    other_best, other_best_gain = f, other_gain
        flags[f] = found
        other_flags[f] = other_found
    lane_gains[2 * lane + 1 - other], lane_features[2 * lane + 1 - other] = best_gain, best
    lane_gains[2 * lane + other], lane_features[2 * lane + other] = other_best_gain, other_best


@kernel
def find_best_gain(i: i64, n_groups: i64, n_lanes: i64, lane_gains: Array[f64], counters: Array[i64]) -> None:
    """Offer one side's best gain in a group of lanes. Floats that are not negative are ordered as their bits are."""
    best = 0.0
    for at in range(i, 2 * n_lanes, 2 * n_groups):
        best = larger(best, lane_gains[at])
    atomic_max(counters, BEST_GAIN + (i & 1), i64(bits_of(best)))


@kernel
def nominate(
    i: i64,
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    children: Array[Child],
    pool: Array[i64],
    slot_words: i64,
    zero_bins: Array[i32],
    orders: Array[i32],
    keys: Array[f64],
    lane_gains: Array[f64],
    lane_features: Array[i32],
    candidates: Array[Candidate],
    n_lanes: i64,
    counters: Array[i64],
) -> None:
    """If a lane has a child's best gain, write the split out. Of several such lanes the lowest wins."""
    rules, growth, side = all_rules[0], growths[tree], i & 1
    if side < growth.n_children and lane_gains[i] > 0 and i64(bits_of(lane_gains[i])) == counters[BEST_GAIN + side]:
        node, f = all_nodes[tree * rules.node_capacity + growth.first_child + side], lane_features[i]
        own_orders, own_keys = orders[orders_start(rules, side) :], keys[side * slot_words // CELL_WORDS :]
        search_in_full(
            rules,
            growth,
            node,
            features[f],
            i64(zero_bins[f]),
            children[side],
            False,
            pool,
            slot_words,
            own_orders,
            own_keys,
            candidates[i],
        )
        atomic_max(counters, WINNER + side, n_lanes - (i >> 1))
