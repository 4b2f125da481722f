"""The state of tree growth, laid out alike on the host and on every device.

A histogram has three planes of `n_cells` int64 each: gradient sums, hessian sums and row counts.
"""

from __future__ import annotations

from emberboost.formulas.language import Record, f32, f64, i32, i64, u64

NO_SLOT = -1


class TreeParams(Record):
    """What shapes a tree, and the sizes of the arrays that it grows in."""

    l1: f64
    l2: f64
    max_step: f64
    smoothing: f64
    min_gain: f64
    min_weight: f64
    cat_l2: f64
    cat_smooth: f64
    monotone_penalty: f64
    penalty_scale: f64  # A monotone split at depth d loses penalty_scale / 2^d of its gain.
    deferral: f64  # Share of the last tree's least gain under which nodes are not expanded ahead of need.
    min_rows: i64
    min_group_rows: i64
    max_leaves: i64
    max_depth: i64
    max_one_hot: i64
    max_categories: i64  # On the left of one split.
    is_plain: i64  # No clamping or smoothing of outputs, so the gain has a closed form.
    is_ordered: i64  # max_leaves can bind, so splits must be picked best first.
    extra_trees: i64
    extra_seed: i64
    limits_features: i64  # Any sampling of features, or interaction constraints.
    feature_seed: i64
    n_tree_features: i64
    node_fraction: f64
    n_group_words: i64  # Words in each feature's bitset of interaction groups.
    n_features: i64
    n_categorical: i64
    n_bitset_words: i64
    n_cells: i64
    node_capacity: i64
    max_expansions: i64  # In one wave.
    n_kept_slots: i64  # The rest of the pool holds histograms for one wave only.
    n_slots: i64
    max_owned_rows: i64  # A histogram of so few rows is not shared between work-groups, so it needs no clearing.
    has_bag: i64
    is_constant_hessian: i64


class Node(Record):
    gradient: i64
    hessian: i64
    count: i64
    weight: f64  # The hessian sum in real units.
    value: f64
    lowest_value: f64  # Bounds from monotone constraints.
    highest_value: f64
    unsplit_gain: f64  # A split's gain is measured from this, which includes min_gain.
    key: u64  # A hash of the round, the output and the path.
    gain: f64  # Of the best split; 0 when there is none. The next six fields describe that split.
    left_gradient: i64
    left_hessian: i64
    left_count: i64
    feature: i32
    threshold: i32  # The last bin on the left; for categories, how many are on the left.
    default_left: i32
    left: i32  # The right child follows the left one. 0 until the children exist.
    parent: i32
    depth: i32
    slot: i32  # Of its histogram in the pool.
    pick: i32  # 1 + the split's number in the tree; 0 while the split is not part of it.
    leaf: i32  # Its number for as long as it is a leaf.


class Candidate(Record):
    """The best split of one node on one feature."""

    gain: f64
    left_gradient: i64
    left_hessian: i64
    left_count: i64
    threshold: i32
    default_left: i32  # For categories: 1 if the left ones come from the top of the order.


class Child(Record):
    """A node of the current wave, and where its histogram comes from."""

    list_start: i64  # Its rows' place in the list of rows to sum.
    list_end: i64
    n_listed: i64
    slot: i32  # NO_SLOT when neither sibling can split.
    sibling_slot: i32  # Subtracted from the parent's histogram, which is in `slot`; NO_SLOT when built from rows.


class TreeState(Record):
    """One tree's progress."""

    gradient_unit: f64  # The real value of one integer step.
    hessian_unit: f64
    least_gain: f64  # Of the splits picked so far.
    deferral_gain: f64  # Splits below it wait until they are certain.
    n_not_finite: i64
    n_erased: i64  # Rows whose gradient is not zero but rounds to it.
    n_listed: i64
    gradient_scale: f32
    hessian_scale: f32
    n_nodes: i32
    n_picks: i32
    n_waiting: i32  # Leaves in the heap.
    first_child: i32  # The wave's children are consecutive nodes.
    n_children: i32
    n_waves: i32
    is_done: i32


class Tile(Record):
    """Features whose histogram is built in one sweep over the rows: one byte-sized feature to a lane, or a wide one."""

    first_cell: i64
    n_cells: i32
    n_lanes: i32  # 0 for a wide feature, which is read from its planes.
    feature: i32
    first_bin: i32  # A wide feature with more bins than fit takes several tiles.
