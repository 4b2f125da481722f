"""Find splits on the CPU. A vector loop finds most features' best gains; only a leading one's split is worked out."""

from __future__ import annotations

from typing import Any

from emberboost.compiler.jit import never_inline
from emberboost.compiler.llvm.intrinsics import atomic_read
from emberboost.formulas.language import atomic_max, bits_of, f64, float_from_bits, i64, smaller, u64
from emberboost.tree.constraints.feature_choice import is_searched
from emberboost.tree.cpu_workspace import OUTPUT, Work
from emberboost.tree.evaluate.split_search import (
    bin_sums,
    category_key,
    is_sortable,
    n_ordered_categories,
    propose_threshold,
    scan_categories,
    scan_thresholds,
)
from emberboost.tree.gain import EPSILON, gain_to_beat, penalised, shrunk
from emberboost.tree.histogram.cpu import COUNT_BITS, MAX_PACKED_ROWS, Cell, subtract_sibling, unpack
from emberboost.tree.plan import adopt_split, can_split
from emberboost.tree.state import NO_SLOT

VECTOR_BINS = 16  # Thresholds are padded to a multiple of this, so that the vector loop has no remainder.
# The bits of ROUNDER * unit, plus a small integer n, are those of (ROUNDER + n) * unit. Many processors have no vector
# instruction that turns int64 into float64.
ROUNDER = 1.5 * 2.0**52
SIGN_BIT = -(2**63)
COUNT_MASK = (1 << COUNT_BITS) - 1


@never_inline
def search_feature(work: Work, thread: int, f: int) -> None:
    """Find both children's candidates on one feature."""
    rules, growth, nodes = work.rules[0], work.growths[work.control[OUTPUT]], work.nodes[work.control[OUTPUT]]
    feature = work.features[f]
    for side in range(growth.n_children):
        index, child, candidate = growth.first_child + side, work.children[side], work.candidates[side][f]
        node, found, candidate.gain = nodes[index], False, 0.0
        if can_split(rules, growth, node) and is_searched(rules, node, f, work.tree_features, work.splittable):
            if child.sibling_slot != NO_SLOT:
                subtract_sibling(work, child, node.count, f)
            if feature.categorical_index >= 0:
                histogram = unpack(work, thread, node, f)
                order = work.orders[side][2 * feature.categorical_index * rules.max_categories :]
                n_ordered = _order_categories(rules, growth, feature, histogram, work.keys[thread], order)
                found = scan_categories(rules, growth, node, feature, histogram, order, n_ordered, candidate)
            elif _has_vector_form(rules, node):
                cells = work.pool[child.slot][2 * work.first_cells[f] :]
                gain = _best_gain(rules, growth, node, feature, cells, work.unpacked[thread])
                found = gain > 0
                candidate.gain = penalised(rules, node, feature, gain - node.unsplit_gain) if found else 0.0
                if _takes_lead(work, side, f, candidate.gain):
                    _scan_best(work, thread, node, f, gain, candidate)
            else:
                found = _scan(work, thread, node, f, 0, feature.n_bins, (0, 0), candidate)
        work.splittable[index * rules.n_features + f] = found


def choose_split(work: Work, side: int) -> None:
    """Give a searched child the best of its candidates."""
    rules, output, candidates = work.rules[0], work.control[OUTPUT], work.candidates[side]
    nodes, index, best, best_gain = work.nodes[output], work.growths[output].first_child + side, -1, 0.0
    for f in range(rules.n_features):
        if candidates[f].gain > best_gain and _may_choose(work, side, f):
            best, best_gain = f, candidates[f].gain
    if best >= 0:
        adopt_split(rules, nodes, index, work.features, best, candidates[best], work.orders[side], work.bitsets[output])


def _may_choose(work: Work, side: int, f: int) -> bool:
    return work.rules[0].limits_features == 0 or work.node_features[side][f] != 0


def _takes_lead(work: Work, side: int, f: int, gain: float) -> bool:
    """Whether no feature has been found better so far. That holds for the winner, whenever it is searched."""
    leads = gain > 0 and _may_choose(work, side, f) and i64(bits_of(gain)) >= atomic_read(work.leading_gains, side)
    if leads:
        atomic_max(work.leading_gains, side, i64(bits_of(gain)))
    return leads


@never_inline
def _scan_best(work: Work, thread: int, node: Any, f: int, gain: float, candidate: Any) -> None:
    """Scan only the stretch of thresholds at which `_best_gain` has just met its result.

    Without missing values the other gains are an earlier feature's, which can only lengthen the stretch.
    """
    feature, bits = work.features[f], i64(bits_of(gain))
    gradients, words, gains, other_gains = _quarters(work.unpacked[thread], feature)
    first, last = feature.n_bins, 0
    for b in range(len(gains)):
        is_best = (gains[b] == bits) | (other_gains[b] == bits)
        first, last = min(first, b if is_best else len(gains)), max(last, b if is_best else 0)
    before = (gradients[first - 1], words[first - 1]) if first else (0, 0)
    _scan(work, thread, node, f, first, min(last + 2, feature.n_bins), before, candidate)


@never_inline
def _scan(work: Work, thread: int, node: Any, f: int, start: int, stop: int, before: Cell, candidate: Any) -> bool:
    rules, growth, feature = work.rules[0], work.growths[work.control[OUTPUT]], work.features[f]
    histogram, sums = unpack(work, thread, node, f), (before[0], before[1] >> COUNT_BITS, before[1] & COUNT_MASK)
    gain, rank, gradient, hessian, count = scan_thresholds(rules, growth, node, feature, histogram, start, stop, *sums)
    if rank:
        propose_threshold(rules, node, feature, candidate, gain, rank, gradient, hessian, count)
    return rank != 0


def _has_vector_form(rules: Any, node: Any) -> bool:
    return rules.is_plain != 0 and rules.extra_trees == 0 and node.count <= MAX_PACKED_ROWS and node.unsplit_gain >= 0


def _quarters(scratch: Any, feature: Any) -> tuple[Any, Any, Any, Any]:
    """For each threshold: the two words of its left sums, and its gain's bits with missing values right and left."""
    size = (feature.n_bins - 1 + VECTOR_BINS - 1) & -VECTOR_BINS
    return scratch[:size], scratch[size : 2 * size], scratch[2 * size : 3 * size], scratch[3 * size : 4 * size]


@never_inline
def _best_gain(rules: Any, growth: Any, node: Any, feature: Any, cells: Any, scratch: Any) -> float:
    """Return the gain that `scan_thresholds` would, or 0 if nothing beats no split."""
    n_thresholds, missing = feature.n_bins - 1, i64(feature.missing_bin)
    gradients, words, gains, other_gains = _quarters(scratch, feature)
    n_padded = len(gradients)
    missing_gradient, missing_word = 0, 0
    if missing >= 0:
        missing_gradient, missing_word = cells[2 * missing], cells[2 * missing + 1]
    gradient, word = 0, 0
    for b in range(n_thresholds):
        gradient, word = gradient + cells[2 * b], word + cells[2 * b + 1]
        gradients[b], words[b] = gradient, word
    for b in range(n_thresholds, n_padded):
        gradients[b], words[b] = gradient, word
    if missing_word == 0:
        return float_from_bits(_best_bits(rules, growth, node, gradients, words, (0, 0), gains))
    for b in range(missing, n_padded if missing < n_thresholds else 0):
        gradients[b], words[b] = gradients[b] - missing_gradient, words[b] - missing_word
    missing_left = _best_bits(rules, growth, node, gradients, words, (missing_gradient, missing_word), other_gains)
    return float_from_bits(max(missing_left, _best_bits(rules, growth, node, gradients, words, (0, 0), gains)))


@never_inline
def _best_bits(rules: Any, growth: Any, node: Any, gradients: Any, words: Any, added: Cell, gains: Any) -> int:
    """Try these left sums, each with a cell added. Positive floats are ordered as their bits are.

    This is `split_gain` for plain rules, rounding for rounding: the sums of so few rows are exact as floats.
    """
    gradient, word = added
    gradient_rounder, hessian_rounder = ROUNDER * growth.gradient_unit, ROUNDER * growth.hessian_unit
    gradient_bits = i64(bits_of(gradient_rounder)) + gradient
    hessian_bits = i64(bits_of(hessian_rounder)) + (SIGN_BIT >> COUNT_BITS)
    total, total_weight = f64(node.gradient) * growth.gradient_unit, f64(node.hessian) * growth.hessian_unit
    least, most, l1, l2 = rules.min_rows, node.count - rules.min_rows, rules.l1, EPSILON + rules.l2
    min_weight, to_beat, best = rules.min_weight, gain_to_beat(node.unsplit_gain), 0
    for b in range(len(gradients)):
        unsigned = u64((words[b] + word) ^ SIGN_BIT)  # Nor have they one that shifts a signed int64.
        count = i64(unsigned) & COUNT_MASK
        left_weight = float_from_bits(hessian_bits + i64(unsigned >> u64(COUNT_BITS))) - hessian_rounder
        left = float_from_bits(gradient_bits + gradients[b]) - gradient_rounder
        right, right_weight = total - left, total_weight - left_weight
        is_allowed = (count >= least) & (count <= most) & (smaller(left_weight, right_weight) >= min_weight)
        if l1 > 0:
            left, right = shrunk(left, l1), shrunk(right, l1)
        left_weight, right_weight = left_weight + l2, right_weight + l2
        gain = (left * left * right_weight + right * right * left_weight) / (left_weight * right_weight)
        bits = gains[b] = i64(bits_of(gain)) & -i64(is_allowed & (gain > to_beat))
        best = max(best, bits)
    return best


def _order_categories(rules: Any, growth: Any, feature: Any, histogram: Any, keys: Any, order: Any) -> int:
    """Fill `order` as `scan_categories` wants it, by insertion: few of thousands of bins enter either end."""
    if feature.n_bins <= rules.max_one_hot:
        return 0
    size, n_sortable = rules.max_categories, 0
    for b in range(1, feature.n_bins):
        gradient, hessian, count = bin_sums(rules, feature, histogram, b)
        if is_sortable(rules, count):
            key = keys[b] = category_key(rules, growth, gradient, hessian)
            for first in (0, size):
                at = min(n_sortable, size)
                while at > 0 and (key >= keys[order[first + at - 1]] if first else key < keys[order[at - 1]]):
                    if at < size:
                        order[first + at] = order[first + at - 1]
                    at -= 1
                if at < size:
                    order[first + at] = b
            n_sortable += 1
    return n_ordered_categories(rules, n_sortable)
