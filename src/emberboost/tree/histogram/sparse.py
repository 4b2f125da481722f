"""The passes over sparse rows while a tree grows: listing a child's rows, and summing their entries.

A cell is three adjacent words: the sums of gradients and of hessians, and the count. No entry falls in the cell of a
feature's zero bin; the search fills that one in. A row's *pair* is its integer gradient, and twice its integer hessian
plus one; or zeros if it is out of the bag.
"""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, Code, atomic_add, device_function, f32, i32, i64, kernel, u8, u32
from emberboost.numerics.accumulator import chunk_range
from emberboost.tree.fixed_point import fixed_gradient, fixed_hessian
from emberboost.tree.partition.sparse import peel_rows, zero_side
from emberboost.tree.state import NO_SLOT, Child, Node, TreeParams, TreeState

CELL_WORDS = 3
N_CODES = 256
OUT_OF_BAG = -1  # A label.
# Places in `counters`. The first three have a word for each child: its rows, the bits of its best gain, and the number
# of lanes less the lowest one with that gain.
N_LISTED, BEST_GAIN, WINNER, ROOT_SUMS, N_COUNTERS = 0, 2, 4, 6, 9


@device_function
def is_built(growth: TreeState, children: Array[Child], side: i64) -> bool:
    return side < growth.n_children and children[side].slot != NO_SLOT and children[side].sibling_slot == NO_SLOT


@device_function
def add_to_cell(cells: Array[i64], cell: i64, gradient: i64, hessian: i64, count: i64) -> None:
    atomic_add(cells, CELL_WORDS * cell, gradient)
    atomic_add(cells, CELL_WORDS * cell + 1, hessian)
    atomic_add(cells, CELL_WORDS * cell + 2, count)


@kernel
def pair_rows(
    lane: i64,
    n_lanes: i64,
    interleaved: bool,
    tree: i64,
    growths: Array[TreeState],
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
    start, stop, stride = chunk_range(lane, n_lanes, interleaved, n_rows)
    for row in range(start, stop, stride):
        is_in = i64(not has_bag or in_bag[row] != 0)
        gradient = is_in * fixed_gradient(gradients[2 * row], gradient_scale)
        hessian = is_in * fixed_hessian(gradients[2 * row + 1], hessian_scale)
        pairs[2 * row], pairs[2 * row + 1], labels[row] = gradient, 2 * hessian + is_in, OUT_OF_BAG * (1 - is_in)
        all_gradient, all_hessian, count = all_gradient + gradient, all_hessian + hessian, count + is_in
    add_to_cell(counters[ROOT_SUMS:], 0, all_gradient, all_hessian, count)


@kernel
def list_children(
    block: i64,
    block_rows: i64,
    n_rows: i64,
    starts: Array[i64],
    rows: Array[i32],
    bins: Array[Code],
    zero_bins: Array[i32],
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    growths: Array[TreeState],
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
                    listed[place] = start + at
                    place, at = place + i64(held[at] == label), at + 1


@kernel
def clear_children(
    word: i64, tree: i64, growths: Array[TreeState], children: Array[Child], pool: Array[i64], slot_words: i64
) -> None:
    for side in range(2):
        if is_built(growths[tree], children, side):
            pool[children[side].slot * slot_words + word] = 0


@kernel
def sum_children(
    i: i64,
    team_size: i64,
    n_teams: i64,
    tree: i64,
    growths: Array[TreeState],
    children: Array[Child],
    counters: Array[i64],
    n_rows: i64,
    lists: Array[i32],
    pairs: Array[i32],
    starts: Array[i64],
    cells: Array[i32],
    n_bundles: i64,
    codes: Array[u8],
    copies: Array[i64],
    n_copies: i64,
    pool: Array[i64],
    slot_words: i64,
) -> None:
    """Add the built children's rows to their histograms on a device. A team of neighbouring threads shares a row.

    Bundles go to copies[side, copy, bundle, code]: in one histogram, all threads would meet at their few cells.
    """
    team, member = i // team_size, i % team_size
    for side in range(2):
        if is_built(growths[tree], children, side):
            histogram = pool[children[side].slot * slot_words :]
            sums = copies[(side * n_copies + team % n_copies) * n_bundles * N_CODES * CELL_WORDS :]
            for place in range(team, counters[N_LISTED + side], n_teams):
                row = i64(lists[side * n_rows + place])
                gradient, hessian = i64(pairs[2 * row]), i64(pairs[2 * row + 1]) >> 1
                for at in range(starts[row] + member, starts[row + 1], team_size):
                    add_to_cell(histogram, i64(cells[at]), gradient, hessian, 1)
                for bundle in range(member, n_bundles, team_size):
                    code = i64(codes[row * n_bundles + bundle])
                    if code != 0:
                        add_to_cell(sums, bundle * N_CODES + code, gradient, hessian, 1)


@kernel
def unbundle(
    i: i64,
    tree: i64,
    growths: Array[TreeState],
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
