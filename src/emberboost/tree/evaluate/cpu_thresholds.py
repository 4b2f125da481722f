"""The gains of a feature's thresholds in a vector loop, equal to `split_gain`'s rounding for rounding."""

from __future__ import annotations

from typing import Any

from emberboost.compiler.jit import inline, never_inline
from emberboost.formulas.language import bits_of, f64, float_from_bits, floor, i64, larger, smaller, u64
from emberboost.tree.cells import COUNT_BITS, COUNT_MASK, Cells, cell_sums, cells_of, has_hessians_apart, missing_sums
from emberboost.tree.cpu_workspace import Workspace
from emberboost.tree.fixed_point import LIMB_BITS
from emberboost.tree.gain import EPSILON, NO_GAIN, closed_form_gain, shrunk, shrunk_gain_at
from emberboost.tree.state import Node, Sums, Tree, minus

# The bits of ROUNDER * unit, plus a small integer n, are those of (ROUNDER + n) * unit. Many processors have no vector
# instruction that turns int64 into float64, nor one that shifts a signed int64.
ROUNDER = 1.5 * 2.0**52
SIGN_BIT = -(2**63)
MAX_EXACT_ROWS = 1 << (51 - LIMB_BITS)  # Their sums are such small integers.
FAR = 1 << 60  # Beyond any sum of hessians.
PLAIN, CLOSED_FORM, BOUNDED = range(3)  # Each has a loop of its own. PLAIN has no L1 and no negative hessians.


def has_vector_form(tree: Tree, node: Node) -> bool:
    return tree.params.has_split_rule == 0 and not tree.state.is_wide and node.count < MAX_EXACT_ROWS


@inline
def sums_up_to(cells: Cells, feature: Any, missing: Sums, b: int) -> Sums:
    """Without the missing values."""
    return minus(cell_sums(cells, b), missing) if b >= feature.missing_bin else cell_sums(cells, b)


@never_inline
def score_side(
    work: Workspace, thread: int, tree: Tree, node: Node, feature: Any, words: Any, added: Sums, gains: Any
) -> tuple[float, int, int]:
    """Try the threshold above each packed cell but the last, with these sums added on the left.

    Return the highest gain or 0, and the stretch of `gains` written: that where both sides have enough rows and, if it
    rises with the bins, enough hessian.
    """
    params, is_rising = tree.params, work.progress.has_negative_hessians == 0
    hessian = -i64(floor(-smaller(params.min_sum_hessian * f64(tree.state.hessian_scale), FAR))) if is_rising else -FAR
    least = minus(Sums(0, hessian, params.min_rows), added)
    most = minus(Sums(0, node.hessian_fixed - hessian, node.count - params.min_rows), added)
    shift, first, last, size = COUNT_BITS, 0, 0, (len(words) >> 1) - 1
    if has_hessians_apart(tree, node) or 0 <= feature.missing_bin < feature.n_bins - 1:
        cells = cells_of(tree, node, feature)
        words, shift, missing = work.left_cells[thread], 0, missing_sums(cells, feature)
        for b in range(size):
            left = sums_up_to(cells, feature, missing, b)
            words[2 * b], words[2 * b + 1] = left.gradient, left.hessian
            first += (left.count < least.count) | (left.hessian < least.hessian)
            last += (left.count <= most.count) & (left.hessian <= most.hessian)
    else:
        while size > 0:  # Bisect for both ends at once.
            step, size = (size + 1) >> 1, size >> 1
            low, high = words[2 * (first + step) - 1], words[2 * (last + step) - 1]
            first += step if (low & COUNT_MASK < least.count) | (low >> shift < least.hessian) else 0
            last += step if (high & COUNT_MASK <= most.count) & (high >> shift <= most.hessian) else 0
    last = max(first, last)
    stretch = words[2 * first :], shift, added, gains[first:last]
    if params.is_unconstrained == 0:
        return _score(BOUNDED, tree, node, feature.monotone, *stretch), first, last
    if params.l1 > 0 or not is_rising:
        return _score(CLOSED_FORM, tree, node, 0, *stretch), first, last
    return _score(PLAIN, tree, node, 0, *stretch), first, last


@inline
def _score(form: int, tree: Tree, node: Node, monotone: int, words: Any, shift: int, added: Sums, gains: Any) -> float:
    params, state = tree.params, tree.state
    gradient_rounder, hessian_rounder = ROUNDER * state.gradient_unit, ROUNDER * state.hessian_unit
    gradient_bits = i64(bits_of(gradient_rounder)) + added.gradient
    hessian_bits = i64(bits_of(hessian_rounder)) + added.hessian
    sign = 0 if form == PLAIN or shift == 0 else SIGN_BIT
    total, total_hessian = f64(node.gradient_fixed) * state.gradient_unit, f64(node.hessian_fixed) * state.hessian_unit
    l1, l2, min_hessian, best = 0.0 if form == PLAIN else params.l1, params.l2, params.min_sum_hessian, 0
    lowest, highest = node.lowest_value, node.highest_value
    if params.max_step > 0:
        lowest, highest = _clamp(-params.max_step, lowest, highest), _clamp(params.max_step, lowest, highest)
    for b in range(len(gains)):
        fixed_hessian = i64(u64(words[2 * b + 1] ^ sign) >> u64(shift)) + (sign >> shift)
        left_hessian = float_from_bits(hessian_bits + fixed_hessian) - hessian_rounder
        left = float_from_bits(gradient_bits + words[2 * b]) - gradient_rounder
        right, right_hessian = total - left, total_hessian - left_hessian
        is_allowed = form == PLAIN or smaller(left_hessian, right_hessian) >= min_hessian
        if form != PLAIN:
            left, right = shrunk(left, l1), shrunk(right, l1)
        if form == BOUNDED:
            left_output = _clamp(-left / (left_hessian + EPSILON + l2), lowest, highest)
            right_output = _clamp(-right / (right_hessian + EPSILON + l2), lowest, highest)
            gain = shrunk_gain_at(left, left_hessian, l2, left_output)
            gain += shrunk_gain_at(right, right_hessian, l2, right_output)
            is_allowed &= f64(monotone) * (right_output - left_output) >= 0
        else:
            gain = closed_form_gain(0.0, l2, left, left_hessian, right, right_hessian)
        gain = gains[b] = gain if is_allowed else NO_GAIN
        best = max(best, i64(bits_of(gain)))  # Positive floats are ordered as their bits are.
    return float_from_bits(best)


@inline
def _clamp(output: float, lowest: float, highest: float) -> float:
    return larger(lowest, smaller(output, highest))
