"""The decisions between steps: how a tree starts, and which split it makes next."""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, device_function, f64, i32, i64, kernel, u8, u32
from emberboost.tree.constraints.monotone_search import bounded_side
from emberboost.tree.evaluate.split_search import bin_sums
from emberboost.tree.fixed_point import CENSUS_SIZE, N_EXPONENTS, scale_gradients, scale_hessians
from emberboost.tree.gain import gain_at, gain_to_beat, unsplit_gain
from emberboost.tree.plan import begin_tree, children_can_split, end_tree, goes_first, mark_picked, open_children
from emberboost.tree.state import Child, Node, TreeParams, TreeState
from emberboost.tree.stepwise.step_records import ADVANCED, NO_PARENT, Cost, ForcedSplit, Step
from emberboost.tree.stepwise.step_rows import slot_start


@device_function
def exponent_range(counts: Array[i64]) -> tuple[i64, i64]:
    lowest, highest = N_EXPONENTS, 0
    for exponent in range(1, N_EXPONENTS - 1):
        if counts[exponent] != 0:
            lowest, highest = min(lowest, exponent), exponent
    return lowest, highest


@device_function
def choose_scales(growth: TreeState, census: Array[i64], n_copies: i64) -> None:
    for at in range(CENSUS_SIZE, n_copies * CENSUS_SIZE):
        census[at % CENSUS_SIZE] += census[at]
    lowest, highest = exponent_range(census)
    scale_gradients(growth, census, lowest, highest)
    lowest, highest = exponent_range(census[N_EXPONENTS:])
    scale_hessians(growth, census, lowest, highest)


@device_function
def start_children(step: Step, ranges: Array[i64], parent: i64, first_child: i64, start: i64, stop: i64) -> None:
    """The children's rows will fill these places from both ends."""
    step.is_active, step.parent, step.first_child, step.n_parent_rows = 1, parent, first_child, stop - start
    for side in range(2):
        end = stop if side == 1 else start
        ranges[2 * (first_child + side)], ranges[2 * (first_child + side) + 1] = end, end


@kernel
def start_tree(
    i: i64,
    steps: Array[Step],
    all_rules: Array[TreeParams],
    tree: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    node_of_leaf: Array[i32],
    queue: Array[i64],
    ranges: Array[i64],
    n_rows: i64,
    census: Array[i64],
    n_copies: i64,
    unused: Array[Child],
) -> None:
    step, growth = steps[0], growths[tree]
    choose_scales(growth, census, n_copies)
    begin_tree(growth, all_nodes[tree * all_rules[0].node_capacity], unused[0], step.round_number, tree)
    start_children(step, ranges, NO_PARENT, 0, 0, n_rows)
    step.built_side, step.moves_rows, step.needs_histograms, step.changes_costs = 0, 1, 1, 0
    step.is_forcing = step.n_forced > 0 and growth.n_not_finite == 0
    node_of_leaf[0], queue[0] = 0, 0


@device_function
def force_split(
    rules: TreeParams,
    growth: TreeState,
    node: Node,
    feature: Feature,
    forced: ForcedSplit,
    histogram: Array[i64],
    bitset: Array[u32],
) -> tuple[bool, f64, f64]:
    """Make it the node's split and return its children's values, unless it gains nothing or breaks a constraint.

    As in LightGBM, missing values go left of a threshold, and the least size of a leaf does not apply.
    """
    is_categorical, g, h, n = feature.categorical_index >= 0, 0, 0, 0
    for b in range(feature.n_bins):
        if b == forced.bin or b == feature.missing_bin or (b < forced.bin and not is_categorical):
            bin_gradient, bin_hessian, bin_count = bin_sums(rules, feature, histogram, b)
            g, h, n = g + bin_gradient, h + bin_hessian, n + bin_count
    lower, upper = node.lowest_value, -node.highest_value
    left, left_gain = bounded_side(rules, growth, node, rules.l2, g, h, n, lower, upper)
    right, right_gain = bounded_side(
        rules, growth, node, rules.l2, node.gradient - g, node.hessian - h, node.count - n, lower, upper
    )
    total = f64(node.gradient) * growth.gradient_unit
    unsplit = gain_at(rules, total, node.weight, rules.l2, node.value) + rules.min_gain
    is_allowed = 0 < n < node.count and node.depth < rules.max_depth and f64(feature.monotone) * (right - left) >= 0
    if not (is_allowed and left_gain + right_gain > gain_to_beat(unsplit)):
        return False, left, right
    node.gain, node.feature = left_gain + right_gain - unsplit, forced.feature
    node.threshold, node.default_left = 1 if is_categorical else forced.bin, not is_categorical
    node.left_gradient, node.left_hessian, node.left_count = g, h, n
    for word in range(rules.n_bitset_words):
        bitset[word] = 1 << (forced.bin & 31) if word == forced.bin >> 5 else 0
    return True, left, right


@kernel
def make_split(
    i: i64,
    steps: Array[Step],
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    node_of_leaf: Array[i32],
    queue: Array[i64],
    pool: Array[i64],
    ranges: Array[i64],
    bitsets: Array[u32],
    forced_splits: Array[ForcedSplit],
    outputs: Array[f64],
    costs: Array[Cost],
    is_used: Array[u8],
) -> None:
    """Make the next forced split or else the best one, and plan the rest of the step. Or end the tree."""
    step, rules, growth = steps[0], all_rules[0], growths[tree]
    step.is_active, step.moves_rows, step.needs_histograms, queue[0] = 0, 0, 0, 0
    if growth.is_done != 0:
        return
    root, number = tree * rules.node_capacity, i64(growth.n_picks)
    nodes, index, has_values, left, right = all_nodes[root:], -1, False, 0.0, 0.0
    if step.is_forcing != 0:
        forced = forced_splits[number]
        node, bitset = nodes[forced.node], bitsets[(root + forced.node) * rules.n_bitset_words :]
        histogram = pool[slot_start(rules, node) :]
        has_values, left, right = force_split(rules, growth, node, features[forced.feature], forced, histogram, bitset)
        index = forced.node if has_values else -1
        step.is_forcing = has_values and number + 1 < step.n_forced
        step.n_stopped_early += i64(not has_values)
    for leaf in range(0 if has_values else number + 1):
        node = nodes[node_of_leaf[leaf]]
        if node.gain > 0 and (index < 0 or goes_first(node, nodes[index])):
            index = i64(node_of_leaf[leaf])
    if index < 0:
        end_tree(rules, growth, nodes[0])
        return

    node, first_child = nodes[index], 2 * number + 1
    if step.method == ADVANCED and not has_values and features[node.feature].categorical_index < 0:
        at = 2 * (node.leaf * rules.n_features + node.feature)
        has_values, left, right = True, outputs[at], outputs[at + 1]
    open_children(rules, growth, nodes, features, index, first_child)
    mark_picked(nodes, index, number)
    growth.n_picks, growth.n_nodes = number + 1, first_child + 2
    step.built_side = 2 * node.left_count > node.count
    for side in range(2):
        child = nodes[first_child + side]
        node_of_leaf[child.leaf] = first_child + side
        child.slot = number + 1 if side == step.built_side else node.slot
        if has_values:
            child.value = right if side == 1 else left
            child.unsplit_gain = unsplit_gain(rules, f64(child.gradient) * growth.gradient_unit, child)
    step.changes_costs = is_used[node.feature] == 0 and costs[node.feature].coupled != 0
    is_used[node.feature] = 1
    start_children(step, ranges, index, first_child, ranges[2 * index], ranges[2 * index + 1])
    if growth.n_picks == rules.max_leaves - 1:
        end_tree(rules, growth, nodes[0])
    else:
        step.needs_histograms = step.is_forcing != 0 or children_can_split(rules, growth, node)
    step.moves_rows = step.needs_histograms | step.has_lazy_costs
