"""The passes over sparse rows while a tree grows: listing a child's rows, and summing their entries.

A cell is three adjacent words: the sums of gradients and of hessians, and the count. No entry falls in the cell of a
feature's zero bin; the search fills that one in. A row's *pair* is its integer gradient, and twice its integer hessian
plus one; or zeros if it is out of the bag.
"""

from __future__ import annotations

from emberboost.formulas.accumulator import lane_range
from emberboost.formulas.feature_choice import is_searched
from emberboost.formulas.fixed_point import fixed_gradient, fixed_hessian
from emberboost.formulas.language import Array, Code, atomic_add, f32, formula, i32, i64, u8, u32, u64
from emberboost.formulas.records import NO_SLOT, Child, Feature, Growth, Node, Rules
from emberboost.formulas.sparse_routing import peel_rows, zero_side

CELL_WORDS = 3
N_CODES = 256
OUT_OF_BAG = -1  # A label.
# Places in `counters`. The first three have a word for each child: its rows, the bits of its best gain, and the number
# of features less the lowest one with that gain.
N_LISTED, BEST_GAIN, WINNER, ROOT_SUMS, N_COUNTERS = 0, 2, 4, 6, 9


@formula
def is_built(growth: Growth, children: Array[Child], side: i64) -> bool:
    return side < growth.n_children and children[side].slot != NO_SLOT and children[side].sibling_slot == NO_SLOT


@formula
def add_to_cell(cells: Array[i64], cell: i64, gradient: i64, hessian: i64, count: i64, is_shared: bool) -> None:
    if is_shared:
        atomic_add(cells, CELL_WORDS * cell, gradient)
        atomic_add(cells, CELL_WORDS * cell + 1, hessian)
        atomic_add(cells, CELL_WORDS * cell + 2, count)
    else:
        at = u64(CELL_WORDS * cell)  # Visibly not negative: Numba drops its wrap-around.
        cells[at] += gradient
        cells[at + u64(1)] += hessian
        cells[at + u64(2)] += count


@formula
def pair_rows(
    lane: i64,
    n_lanes: i64,
    interleaved: bool,
    tree: i64,
    growths: Array[Growth],
    n_rows: i64,
    all_gradients: Array[f32],
    in_bag: Array[u8],
    has_bag: bool,
    pairs: Array[i32],
    labels: Array[i32],
    counters: Array[i64],
) -> None:
    """Round the gradients, put the bag's rows in the root and sum them."""
    gradient_scale, hessian_scale = growths[tree].gradient_scale, growths[tree].hessian_scale
    gradients, all_gradient, all_hessian, count = all_gradients[2 * tree * n_rows :], 0, 0, 0
    start, stop, stride = lane_range(lane, n_lanes, interleaved, n_rows)
    for row in range(start, stop, stride):
        is_in = i64(not has_bag or in_bag[row] != 0)
        gradient = is_in * fixed_gradient(gradients[2 * row], gradient_scale)
        hessian = is_in * fixed_hessian(gradients[2 * row + 1], hessian_scale)
        pairs[2 * row], pairs[2 * row + 1], labels[row] = gradient, 2 * hessian + is_in, OUT_OF_BAG * (1 - is_in)
        all_gradient, all_hessian, count = all_gradient + gradient, all_hessian + hessian, count + is_in
    add_to_cell(counters[ROOT_SUMS:], i64(0), all_gradient, all_hessian, count, True)


@formula
def list_children(
    block: i64,
    block_rows: i64,
    n_rows: i64,
    starts: Array[i64],
    rows: Array[i32],
    bins: Array[Code],
    zero_bins: Array[i32],
    all_rules: Array[Rules],
    features: Array[Feature],
    tree: i64,
    growths: Array[Growth],
    all_nodes: Array[Node],
    children: Array[Child],
    all_bitsets: Array[u32],
    label_of_node: Array[i32],
    labels: Array[i32],
    counters: Array[i64],
    lists: Array[i32],
) -> None:
    """Move a block's rows from the parent to its children, and list those of the built ones in lists[side, place]."""
    rules, growth = all_rules[0], growths[tree]
    start, stop, root = block * block_rows, min((block + 1) * block_rows, n_rows), tree * rules.node_capacity
    own_labels = label_of_node[growth.first_child :]
    if growth.n_children == 2:
        parent = root + all_nodes[root + growth.first_child].parent
        node, bitset = all_nodes[parent], all_bitsets[parent * rules.n_bitset_words :]
        side = zero_side(node, features, zero_bins, bitset)
        old, new = i64(own_labels[side]), i64(own_labels[1 - side])
        peel_rows(start, stop, starts, rows, bins, node, features[node.feature], bitset, side, old, new, labels)
    for side in range(2):
        if is_built(growth, children, side):
            label, held, count = i64(own_labels[side]), labels[start:], 0
            for at in range(stop - start):
                count += i64(held[at] == label)
            if count > 0:
                listed, place, at = lists[side * n_rows + atomic_add(counters, N_LISTED + side, count) :], 0, 0
                while place < count:  # Without a branch: the next row overwrites one that does not belong.
                    listed[u64(place)] = start + at
                    place, at = place + i64(held[u64(at)] == label), at + 1


@formula
def clear_children(
    lane: i64,
    lane_starts: Array[i32],
    all_rules: Array[Rules],
    features: Array[Feature],
    tree: i64,
    growths: Array[Growth],
    all_nodes: Array[Node],
    children: Array[Child],
    tree_features: Array[u8],
    splittable: Array[u8],
    pool: Array[i64],
    slot_words: i64,
) -> None:
    """Zero the built children's cells of a lane's features. Those that will not be searched may hold anything."""
    rules, growth = all_rules[0], growths[tree]
    node = all_nodes[tree * rules.node_capacity + growth.first_child]
    for side in range(2):
        if is_built(growth, children, side):
            f, stop = i64(lane_starts[lane]), i64(lane_starts[lane + 1])
            while f < stop:
                first = f
                while f < stop and is_searched(rules, node, f, tree_features, splittable):
                    f += 1
                if f > first:
                    start = features[first].first_cell
                    words = pool[children[side].slot * slot_words + start :]
                    for word in range(features[f - 1].first_cell + CELL_WORDS * features[f - 1].n_bins - start):
                        words[word] = 0
                f += 1


@formula
def sum_root_columns(
    lane: i64,
    lane_starts: Array[i32],
    starts: Array[i64],
    rows: Array[i32],
    bins: Array[Code],
    all_rules: Array[Rules],
    features: Array[Feature],
    tree_features: Array[u8],
    pairs: Array[i32],
    pool: Array[i64],
) -> None:
    """Sum a lane's features over all rows. On a CPU this beats going row by row, as the cells stay in the cache."""
    for f in range(lane_starts[lane], lane_starts[lane + 1]):
        if all_rules[0].limits_features == 0 or tree_features[f] != 0:
            cells, own_rows, own_bins = pool[features[f].first_cell :], rows[starts[f] :], bins[starts[f] :]
            for at in range(starts[f + 1] - starts[f]):
                row = u64(own_rows[at]) << 1
                gradient, word = i64(pairs[row]), i64(pairs[row + u64(1)])
                add_to_cell(cells, i64(own_bins[at]), gradient, word >> 1, word & 1, False)


@formula
def sum_listed_cells(
    i: i64,
    team_size: i64,
    n_teams: i64,
    tree: i64,
    growths: Array[Growth],
    children: Array[Child],
    counters: Array[i64],
    n_rows: i64,
    lists: Array[i32],
    pairs: Array[i32],
    starts: Array[i64],
    cells: Array[i32],
    pool: Array[i64],
    slot_words: i64,
) -> None:
    """Add the built children's listed entries to their histograms. A team of neighbouring threads shares a row."""
    team, member = i // team_size, i % team_size
    for side in range(2):
        if is_built(growths[tree], children, side):
            histogram = pool[children[side].slot * slot_words :]
            for place in range(team, counters[N_LISTED + side], n_teams):
                row = i64(lists[side * n_rows + place])
                gradient, hessian = i64(pairs[2 * row]), i64(pairs[2 * row + 1]) >> 1
                for at in range(starts[row] + member, starts[row + 1], team_size):
                    add_to_cell(histogram, i64(cells[at]), gradient, hessian, i64(1), True)


@formula
def sum_bundles(
    i: i64,
    team_size: i64,
    n_teams: i64,
    tree: i64,
    growths: Array[Growth],
    children: Array[Child],
    counters: Array[i64],
    n_rows: i64,
    lists: Array[i32],
    pairs: Array[i32],
    n_bundles: i64,
    codes: Array[u8],
    copies: Array[i64],
    n_copies: i64,
) -> None:
    """Add the built children's rows to copies[side, copy, bundle, code]. In one copy, all threads would meet."""
    team, member, is_shared = i // team_size, i % team_size, n_copies < n_teams
    for side in range(2):
        if is_built(growths[tree], children, side):
            sums = copies[(side * n_copies + team % n_copies) * n_bundles * N_CODES * CELL_WORDS :]
            start, stop, stride = lane_range(team, n_teams, is_shared, counters[N_LISTED + side])
            for place in range(start, stop, stride):
                row = i64(lists[side * n_rows + place])
                gradient, hessian, own = i64(pairs[2 * row]), i64(pairs[2 * row + 1]) >> 1, codes[row * n_bundles :]
                for bundle in range(member, n_bundles, team_size):
                    code = i64(own[u64(bundle)])
                    if not is_shared or code != 0:
                        add_to_cell(sums, bundle * N_CODES + code, gradient, hessian, i64(1), is_shared)


@formula
def unbundle(
    i: i64,
    tree: i64,
    growths: Array[Growth],
    children: Array[Child],
    n_bundles: i64,
    cell_of_code: Array[i32],
    copies: Array[i64],
    n_copies: i64,
    pool: Array[i64],
    slot_words: i64,
) -> None:
    """Move one word of one code from its copies to the built children's histograms."""
    cell, copy_words = i64(cell_of_code[i // CELL_WORDS]), n_bundles * N_CODES * CELL_WORDS
    for side in range(2):
        if cell >= 0 and is_built(growths[tree], children, side):
            own, total = copies[side * n_copies * copy_words + i :], 0
            for copy in range(n_copies):
                total += own[copy * copy_words]
            for copy in range(n_copies):
                own[copy * copy_words] = 0
            pool[children[side].slot * slot_words + CELL_WORDS * cell + i % CELL_WORDS] = total
