"""The advanced monotone method's search: each side of a threshold is bounded only by the leaves related to that side.

A *limit* is a lower bound, or an upper bound negated, so that the tighter of two limits is always the larger.
"""

from __future__ import annotations

from emberboost.formulas.language import Array, device_function, f64, i64, larger
from emberboost.tree.cells import bin_sums, cells_of, missing_sums
from emberboost.tree.constraints.monotone import BELOW, UNRELATED, relations_of, spans_of
from emberboost.tree.evaluate.split_search import ANY, Best, only_choice, propose_threshold
from emberboost.tree.gain import NO_GAIN, bounded_side, gain_to_beat, is_large_enough, terms_of
from emberboost.tree.nodes import INFINITY
from emberboost.tree.state import Sums, Tree, candidate_index, minus, plus

# Each bin has a pair of limits, lower then upper, for the side that ends with it and for the side that starts with it.
ENDING, STARTING, LIMITS_PER_BIN = 0, 2, 4


@device_function
def find_limits(tree: Tree, index: i64, f: i64, limits: Array[f64], step: i64) -> tuple[f64, f64]:
    """Fill one feature's limits, a bin's every `step`. Return two more, for the side that takes missing values."""
    own, relations, n_bins = spans_of(tree, index)[f], relations_of(tree, tree.nodes[index]), tree.features[f].n_bins
    for b in range(n_bins):
        for at in range(b * step, b * step + LIMITS_PER_BIN):
            limits[at] = -INFINITY
    missing_lower, missing_upper = -INFINITY, -INFINITY
    for number in range(tree.state.n_nodes):
        other, span = tree.nodes[number], spans_of(tree, number)[f]
        if other.commit == 0 and relations[other.leaf] != UNRELATED:
            kind = i64(relations[other.leaf] != BELOW)
            limit = other.value if kind == 0 else -other.value
            first_shared, last_shared = max(own.first, span.first), min(own.last, span.last)
            if (own.has_missing & span.has_missing) != 0:
                missing_lower = larger(missing_lower, limit if kind == 0 else -INFINITY)
                missing_upper = larger(missing_upper, limit if kind == 1 else -INFINITY)
            elif first_shared > last_shared:  # This feature parts the two, so every side stays related.
                first_shared, last_shared = 0, n_bins - 1
            if first_shared <= last_shared:
                ending, starting = step * first_shared + ENDING + kind, step * last_shared + STARTING + kind
                limits[ending], limits[starting] = larger(limits[ending], limit), larger(limits[starting], limit)
    for b in range(1, n_bins):
        for kind in range(2):
            ending, starting = step * b + ENDING + kind, step * (n_bins - 1 - b) + STARTING + kind
            limits[ending] = larger(limits[ending], limits[ending - step])
            limits[starting] = larger(limits[starting], limits[starting + step])
    return missing_lower, missing_upper


@device_function
def search_within_limits(tree: Tree, task: i64, f: i64, limits: Array[f64], step: i64) -> None:
    """Propose the best threshold and keep its children's values. Ties go as in `try_bin`."""
    node, feature = tree.nodes[tree.tasks[task].node], tree.features[f]
    missing_lower, missing_upper = find_limits(tree, tree.tasks[task].node, f, limits, step)
    cells, terms, n_bins = cells_of(tree, node, feature), terms_of(tree, node, 0, tree.params.l2), i64(feature.n_bins)
    values = tree.batch.policies.bounded_values[2 * candidate_index(tree.batch, tree.place, task, f) :]
    only, left = only_choice(tree.params, node, feature, n_bins - 2), missing_sums(cells, feature)
    best = Best(gain_to_beat(node.parent_gain), 0, left)
    for missing_side in range(2 if left.count > 0 else 1):
        for b in range(n_bins - 1):
            if b != feature.missing_bin:
                left = plus(left, bin_sums(cells, b))
            if b + 1 - missing_side == feature.missing_bin or (only != ANY and b != only):
                continue
            if not is_large_enough(terms, left):
                continue
            left_at, right_at = step * b + ENDING, step * (b + 1) + STARTING
            lower = larger(limits[left_at], missing_lower if missing_side == 0 else -INFINITY)
            upper = larger(limits[left_at + 1], missing_upper if missing_side == 0 else -INFINITY)
            left_value, left_gain = bounded_side(terms, left, lower, -upper)
            lower = larger(limits[right_at], missing_lower if missing_side == 1 else -INFINITY)
            upper = larger(limits[right_at + 1], missing_upper if missing_side == 1 else -INFINITY)
            right_value, right_gain = bounded_side(terms, minus(terms.total, left), lower, -upper)
            gain = NO_GAIN if f64(feature.monotone) * (right_value - left_value) < 0 else left_gain + right_gain
            if gain > best.gain or (gain == best.gain and best.rank > 0 and missing_side == 0):
                best = Best(gain, n_bins - b - 1 if missing_side == 0 else n_bins + b, left)
                values[0], values[1] = left_value, right_value
        left = Sums(0, 0, 0)
    propose_threshold(tree, task, f, best)
