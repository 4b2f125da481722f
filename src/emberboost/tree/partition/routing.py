"""Send binned rows down trees.

A node's *step* packs its split into one word, so that a warp's rows read few cache lines. From the lowest bit:
8 of threshold, 9 for the one bin that goes against it, 3 flags, 21 of left child and 22 of plane. A leaf's step is 0.
"""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, Code, device_function, f64, i32, i64, kernel, u8, u32
from emberboost.tree.state import Node, TreeState

NO_BIN = 256
IN_FULL = 1 << 17  # The split does not fit: read it from the node.
LISTS_LEFT = 1 << 18  # While growing: list the left child's rows for its histogram. The next bit: the right's.
CHILD_SHIFT, PLANE_SHIFT = 20, 41
CHILD_MASK = (1 << (PLANE_SHIFT - CHILD_SHIFT)) - 1
MAX_PACKED_PLANE = (1 << (63 - PLANE_SHIFT)) - 1


@device_function
def bin_of(planes: Array[u8], n_rows: i64, first_plane: i64, n_planes: i64, row: i64) -> i64:
    b = i64(planes[first_plane * n_rows + row])
    for byte in range(1, n_planes):
        b |= i64(planes[(first_plane + byte) * n_rows + row]) << (8 * byte)
    return b


@device_function
def bin_goes_right(node: Node, feature: Feature, bitsets: Array[u32], first_word: i64, b: i64) -> bool:
    if feature.categorical_index >= 0:
        return (i64(bitsets[first_word + (b >> 5)]) >> (b & 31)) & 1 == 0
    return node.default_left == 0 if b == feature.missing_bin else b > node.threshold


@device_function
def pack_step(node: Node, feature: Feature) -> i64:
    step = i64(node.left) << CHILD_SHIFT
    if feature.categorical_index >= 0 or feature.n_planes > 1 or feature.first_plane > MAX_PACKED_PLANE:
        return step | IN_FULL
    contrary = NO_BIN
    if feature.missing_bin >= 0 and (feature.missing_bin > node.threshold) == (node.default_left != 0):
        contrary = i64(feature.missing_bin)
    return step | (i64(feature.first_plane) << PLANE_SHIFT) | (contrary << 8) | node.threshold


@device_function
def left_child_of(step: i64) -> i64:
    return (step >> CHILD_SHIFT) & CHILD_MASK


@device_function
def packed_side(step: i64, b: i64) -> i64:
    return i64((b > (step & 255)) != (b == ((step >> 8) & 511)))


@device_function
def side_of(
    step: i64,
    row: i64,
    planes: Array[u8],
    n_rows: i64,
    nodes: Array[Node],
    index: i64,
    features: Array[Feature],
    bitsets: Array[u32],
    n_words: i64,
) -> i64:
    """Return 0 if a row goes left at node `index`, whose step is given, and 1 if it goes right."""
    if step & IN_FULL == 0:
        return packed_side(step, i64(planes[(step >> PLANE_SHIFT) * n_rows + row]))
    feature = features[nodes[index].feature]
    b = bin_of(planes, n_rows, feature.first_plane, feature.n_planes, row)
    return i64(bin_goes_right(nodes[index], feature, bitsets, index * n_words, b))


@device_function
def leaf_above(nodes: Array[Node], root: i64, index: i64) -> i64:
    """Return the node itself if it is in the tree, or else the leaf that it was grown under in vain."""
    while index != root and nodes[root + nodes[index].parent].pick == 0:
        index = root + nodes[index].parent
    return index


@kernel
def rescale_node(i: i64, nodes: Array[Node], factor: f64, bias: f64, biases: Array[f64], capacity: i64) -> None:
    nodes[i].value = nodes[i].value * factor + bias * biases[i // capacity]


@kernel
def seal_node(
    i: i64,
    nodes: Array[Node],
    features: Array[Feature],
    capacity: i64,
    steps: Array[i64],
    values: Array[f64],
) -> None:
    """Fill the compact tables that rows are routed by."""
    node = nodes[i]
    steps[i] = pack_step(node, features[node.feature]) if node.pick != 0 else 0
    values[i] = nodes[leaf_above(nodes, i - i % capacity, i)].value


@device_function
def descend(
    root: i64,
    index: i64,
    row: i64,
    planes: Array[u8],
    n_rows: i64,
    steps: Array[i64],
    nodes: Array[Node],
    features: Array[Feature],
    bitsets: Array[u32],
    n_words: i64,
) -> i64:
    """Follow a row from node `index` to where it rests."""
    step = steps[index]
    while step != 0:
        index = (
            root + left_child_of(step) + side_of(step, row, planes, n_rows, nodes, index, features, bitsets, n_words)
        )
        step = steps[index]
    return index


@kernel
def add_leaf_values(
    i: i64,
    scores: Array[f64],
    n_trees: i64,
    rows: Array[i32],
    is_subset: bool,
    node_of_row: Array[Code],
    resumes: bool,
    values: Array[f64],
    capacity: i64,
    planes: Array[u8],
    n_rows: i64,
    steps: Array[i64],
    nodes: Array[Node],
    features: Array[Feature],
    bitsets: Array[u32],
    n_words: i64,
) -> None:
    """Add each tree to its output's score, starting at the root or from where growth left the row."""
    row = i64(rows[i]) if is_subset else i
    for tree in range(n_trees):
        root, place = tree * capacity, tree * n_rows + row
        start = root + i64(node_of_row[place]) if resumes else root
        scores[place] += values[descend(root, start, row, planes, n_rows, steps, nodes, features, bitsets, n_words)]


@device_function
def find_leaf(
    row: i64,
    leaf_of_row: Array[i32],
    tree: i64,
    node_of_row: Array[Code],
    in_bag: Array[u8],
    has_bag: bool,
    capacity: i64,
    planes: Array[u8],
    n_rows: i64,
    steps: Array[i64],
    nodes: Array[Node],
    features: Array[Feature],
    bitsets: Array[u32],
    n_words: i64,
) -> None:
    """Write a training row's leaf number, or -1 if it is out of the bag."""
    root = tree * capacity
    start = root + i64(node_of_row[tree * n_rows + row])
    index = leaf_above(nodes, root, descend(root, start, row, planes, n_rows, steps, nodes, features, bitsets, n_words))
    leaf_of_row[row] = -1 if has_bag and in_bag[row] == 0 else nodes[index].leaf


@kernel
def exchange_leaf_value(
    i: i64, nodes: Array[Node], growths: Array[TreeState], tree: i64, root: i64, leaf_values: Array[f64], sets: bool
) -> None:
    """Copy a leaf's value out, or in."""
    node = nodes[root + i]
    if 0 < i < growths[tree].n_nodes and node.pick == 0 and nodes[root + node.parent].pick != 0:
        if sets:
            node.value = leaf_values[node.leaf]
        else:
            leaf_values[node.leaf] = node.value


@kernel
def route_to_leaf(
    row: i64,
    planes: Array[u8],
    n_rows: i64,
    steps: Array[i64],
    nodes: Array[Node],
    features: Array[Feature],
    bitsets: Array[u32],
    n_words: i64,
    leaf_of_row: Array[i32],
) -> None:
    leaf_of_row[row] = nodes[descend(0, 0, row, planes, n_rows, steps, nodes, features, bitsets, n_words)].leaf
