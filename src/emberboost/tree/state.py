"""What trees grow in, laid out alike on the host and on every device.

Gradients and hessians are summed as integers (`fixed_point.py`). A *batch* is the trees that share their launches.
"""

from __future__ import annotations

from emberboost.binning.binned_rows import Columns
from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, Record, Struct, device_function, f32, f64, i32, i64, u8, u32, u64

NO_SLOT = -1
BASIC, INTERMEDIATE, ADVANCED = 0, 1, 2  # Monotone methods.


class TreeParams(Record):
    """What shapes one tree. The trees of a batch may differ in all of it."""

    l1: f64
    l2: f64
    max_step: f64
    smoothing: f64
    min_gain: f64
    min_shared_gain: f64  # Takes min_gain's place for the sum over the outputs of a vector leaf.
    min_sum_hessian: f64
    min_mean_hessian: f64  # Over a vector leaf's outputs. By XGBoost's rules it stands in for min_sum_hessian.
    cat_l2: f64
    cat_smooth: f64
    min_category_rows: f64
    monotone_penalty: f64
    penalty_scale: f64  # A monotone split at depth d loses penalty_scale / 2^d of its gain.
    split_cost: f64  # For each row of the node.
    min_rows: i64
    min_group_rows: i64
    max_leaves: i64
    max_depth: i64
    max_one_hot: i64
    max_categories: i64  # On the left of one split.
    is_unconstrained: i64  # No clamping or smoothing of outputs, so the gain has a closed form.
    has_split_rule: i64  # Only `split_gain` knows how to judge a split, so the devices' faster searches are off.
    is_leaf_limited: i64  # max_leaves can bind, so the order of splits matters.
    is_depthwise: i64
    is_shared: i64  # It is one output of a tree with vector leaves.
    is_xgboost: i64
    extra_trees: i64
    extra_seed: i64
    feature_seed: i64
    n_tree_features: i64
    n_level_features: i64
    n_node_features: i64
    limits_nodes: i64  # A node may not use all of its tree's features.
    output: i64  # Its number in its model's round, for the draws.
    has_bag: i64
    bag_start: i64  # Of its rows in `in_bag`.
    is_constant_hessian: i64
    n_absent: i64  # Rows that are not its model's: out of the bag, with derivatives of zero. On a GPU only.


class TreeState(Record):
    """One tree's progress."""

    gradient_unit: f64  # The real value of one integer step.
    hessian_unit: f64
    least_gain: f64  # Of the splits committed so far.
    deferral_gain: f64  # Splits below it are not expanded speculatively.
    n_not_finite: i64
    n_listed: i64  # Places in the row list.
    gradient_scale: f32
    hessian_scale: f32
    is_wide: i32  # A row's integers take two limbs.
    n_nodes: i32
    n_commits: i32
    n_waiting: i32  # Leaves in the heap.
    n_used_slots: i32
    first_child: i32  # The step's children are consecutive nodes.
    n_children: i32
    n_tasks: i32  # The children, then the stale leaves.
    n_steps: i32
    commits_at_once: i32  # The step's splits joined the tree without passing through the heap.
    next_forced: i32  # The node whose forced split is due, or -1.
    stopped_forcing: i32
    changes_costs: i32  # The step's split is the model's first on a feature with a coupled cost.
    is_done: i32
    is_void: i32  # It must be grown again with wide sums, or refused.


class Node(Record):
    """Its first 32 bytes hold all that orders the splits."""

    gain: f64  # Of the best split; 0 when there is none.
    feature: i32
    left: i32  # The right child follows the left one. 0 until the children exist.
    parent: i32
    commit: i32  # 1 + the split's number in the tree; 0 while the split is not part of it.
    leaf: i32  # Its number for as long as it is a leaf.
    turn: i32  # Its place in depth-wise order; 0 under best-first growth.
    gradient_fixed: i64
    hessian_fixed: i64
    count: i64
    depth: i32
    slot: i32  # Of its histogram in the pool.
    sum_hessian: f64
    value: f64
    lowest_value: f64  # Bounds from monotone constraints.
    highest_value: f64
    parent_gain: f64  # A split's gain is measured from this, which includes min_gain.
    key: u64  # A hash of the round, the output and the path.
    recorded_gain: f64  # As the model stores it. This and the rest describe the best split.
    left_gradient: i64
    left_hessian: i64
    left_count: i64
    left_value: f64
    right_value: f64
    threshold: i32  # The last bin on the left; for categories, how many are on the left.
    default_left: i32
    has_values: i32  # 0, or why a policy has set the children's values: SET_VALUES or SITS_OUT.


SET_VALUES, SITS_OUT = 1, 2


class Candidate(Record):
    """The best split of one node on one feature."""

    left_gradient: i64
    left_hessian: i64
    left_count: i64
    threshold: i32
    default_left: i32  # For categories: 1 if the left ones come from the top of the order.


class Task(Record):
    """A node that the step evaluates, and where its histogram comes from."""

    list_start: i64  # Its rows' place in the row list, if it is built from them.
    list_end: i64
    n_listed: i64
    node: i32
    slot: i32  # NO_SLOT when it needs no histogram.
    sibling_slot: i32  # To be subtracted from the parent's histogram, which is in `slot`; or NO_SLOT.
    is_built: i32


class ForcedSplit(Record):
    feature: i32  # -1 for a node without one.
    bin: i32  # The last on the left, or the one category on the left.


class Cost(Record):
    """What using a feature takes off a split's gain."""

    coupled: f64  # Until the model has used it.
    lazy: f64  # For each row that has not passed a split on it.


class Span(Record):
    """The bins of one feature that can reach a node. A categorical feature's span never narrows."""

    first: i32
    last: i32
    has_missing: i32


class NodeTables(Struct):
    """A round's trees. Tree k's root is node k * capacity, and its nodes refer to each other from there."""

    capacity: i64
    n_words: i64
    states: Array[TreeState]
    nodes: Array[Node]
    bitsets: Array[u32]  # [node, word]: the bins that go left.
    packed_splits: Array[i64]  # [node]
    values: Array[f64]  # [node]
    features: Array[Feature]


class Sizes(Struct):
    """Of the arrays that each tree of a batch has."""

    n_features: i64
    n_categorical: i64
    max_categories: i64
    max_leaves: i64
    max_tasks: i64
    list_size: i64
    n_cells: i64  # Of a histogram.
    n_slots: i64
    n_kept_slots: i64  # The rest of the pool holds histograms for one step only.
    min_kept_rows: i64  # Smaller nodes, and those of the last level, pass through those slots too. 0 keeps all.
    n_outputs: i64  # That share a tree's splits. They grow in lockstep, on the first one's rows.
    total_rows: i64  # On all workers.


class Policies(Struct):
    """The constraints that all trees of a batch have in common. Arrays of those that are not in use are empty."""

    is_sequential: bool  # A split can change what other leaves gain, so there is one to a step.
    n_group_words: i64
    groups: Array[u64]  # [feature, word]: the interaction groups that hold each feature.
    has_feature_weights: bool
    feature_weights: Array[f64]
    n_forced_nodes: i64
    forced_splits: Array[ForcedSplit]  # [node]
    forced_sums: Array[i64]  # [place, node, 3]: what goes left.
    has_feature_costs: bool
    has_lazy_costs: bool
    costs: Array[Cost]
    is_used: Array[u8]  # [feature]
    paid: Array[u8]  # [feature, row]
    n_unpaid: Array[i64]  # [node, feature]
    monotone_method: i64
    spans: Array[Span]  # [place, node, feature]
    relations: Array[u8]  # [tree, leaf, leaf]
    bounded_values: Array[f64]  # [task, feature, side]: of each candidate's children, under the advanced method.


class Batch(Struct):
    """Arrays by `tree` hold the whole round. Those by `place`, and so by `task`, are reused by the next batch."""

    first_tree: i64
    sizes: Sizes
    policies: Policies
    columns: Columns
    tables: NodeTables
    params: Array[TreeParams]  # [tree]
    round_numbers: Array[i64]  # [tree]
    features: Array[Feature]  # [tree, feature], or one row for all.
    features_stride: i64
    tree_features: Array[u8]  # [tree, feature]: 1 if it is in the tree's sample.
    gradients: Array[f32]  # [tree, row, 2]
    in_bag: Array[u8]
    exponents: Array[i64]  # [place, EXPONENT_COUNTS], zero between trees.
    heaps: Array[i64]  # [place, leaf]
    row_lists: Array[u32]  # [first output's place / n_outputs, list_size]
    is_packed: bool  # The cells are the CPU's; see cells.py.
    pool: Array[i64]  # [place, slot, word]
    hessian_pool: Array[i64]  # [place, slot, cell], beside packed cells.
    splittable: Array[u8]  # [place, node, feature]
    tasks: Array[Task]  # [place, task]
    node_features: Array[u8]  # [task, feature]
    gains: Array[f64]  # [task, feature], after all costs.
    candidates: Array[Candidate]  # [task, feature]
    orders: Array[i32]  # [task, categorical feature, end, max_categories]


class Tree(Struct):
    """One tree's view of its batch."""

    batch: Batch
    place: i64
    params: TreeParams
    state: TreeState
    nodes: Array[Node]
    features: Array[Feature]
    tasks: Array[Task]


class Sums(Struct):
    gradient: i64
    hessian: i64
    count: i64


@device_function
def tree_of(batch: Batch, place: i64) -> Tree:
    number = batch.first_tree + place
    nodes, features = batch.tables.nodes[number * batch.tables.capacity :], batch.features
    tasks = batch.tasks[place * batch.sizes.max_tasks :]
    state = batch.tables.states[number]
    return Tree(batch, place, batch.params[number], state, nodes, features[number * batch.features_stride :], tasks)


@device_function
def first_output(tree: Tree) -> i64:
    """The place of the tree whose rows and candidates this one follows: its own, without vector leaves."""
    return tree.place if tree.params.is_shared == 0 else tree.place - tree.place % tree.batch.sizes.n_outputs


@device_function
def count_tasks(tree: Tree) -> i64:
    return 0 if tree.state.is_done != 0 else i64(tree.state.n_tasks)


@device_function
def candidate_index(batch: Batch, place: i64, task: i64, f: i64) -> i64:
    return (place * batch.sizes.max_tasks + task) * batch.sizes.n_features + f


@device_function
def node_feature_index(tree: Tree, index: i64, f: i64) -> i64:
    return (tree.place * tree.batch.tables.capacity + index) * tree.batch.sizes.n_features + f


@device_function
def order_of(batch: Batch, place: i64, task: i64, feature: Feature, from_top: i64) -> Array[i32]:
    """The bins of a categorical feature from one end of their order."""
    sizes = batch.sizes
    at = (place * sizes.max_tasks + task) * sizes.n_categorical + feature.categorical_index
    return batch.orders[(2 * at + from_top) * sizes.max_categories :]


@device_function
def bitset_of(tree: Tree, index: i64) -> Array[u32]:
    tables = tree.batch.tables
    return tables.bitsets[((tree.batch.first_tree + tree.place) * tables.capacity + index) * tables.n_words :]


@device_function
def gradients_of(tree: Tree) -> Array[f32]:
    return tree.batch.gradients[2 * (tree.batch.first_tree + tree.place) * tree.batch.columns.n_rows :]


@device_function
def row_list_of(tree: Tree) -> Array[u32]:
    group = tree.place if tree.params.is_shared == 0 else tree.place // tree.batch.sizes.n_outputs
    return tree.batch.row_lists[group * tree.batch.sizes.list_size :]


@device_function
def is_in_bag(tree: Tree, row: i64) -> bool:
    return tree.params.has_bag == 0 or tree.batch.in_bag[tree.params.bag_start + row] != 0


@device_function
def listed_row(tree: Tree, task: Task, at: i64) -> i64:
    """One of a built task's `n_listed` rows, or -1 if it is out of the bag."""
    if task.node == 0:
        return at if is_in_bag(tree, at) else -1
    return i64(row_list_of(tree)[task.list_start + at])


@device_function
def sums_of(node: Node) -> Sums:
    return Sums(node.gradient_fixed, node.hessian_fixed, node.count)


@device_function
def plus(a: Sums, b: Sums) -> Sums:
    return Sums(a.gradient + b.gradient, a.hessian + b.hessian, a.count + b.count)


@device_function
def minus(a: Sums, b: Sums) -> Sums:
    return Sums(a.gradient - b.gradient, a.hessian - b.hessian, a.count - b.count)
