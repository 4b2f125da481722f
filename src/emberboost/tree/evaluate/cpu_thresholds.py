"""The gains of a feature's thresholds in a vector loop, equal to `split_gain`'s rounding for rounding.

That takes packed cells, whose sums are exact as floats.
"""

from __future__ import annotations

from typing import Any

from emberboost.compiler.jit import inline, never_inline
from emberboost.formulas.language import bits_of, f64, float_from_bits, floor, i64, larger, smaller, u64
from emberboost.tree.cells import COUNT_BITS, COUNT_MASK, has_hessians_apart, slot_start
from emberboost.tree.cpu_workspace import Workspace
from emberboost.tree.gain import EPSILON, NO_GAIN, closed_form_gain, shrunk, shrunk_gain_at
from emberboost.tree.state import Node, Tree

# The bits of ROUNDER * unit, plus a small integer n, are those of (ROUNDER + n) * unit. Many processors have no vector
# instruction that turns int64 into float64, nor one that shifts a signed int64.
ROUNDER = 1.5 * 2.0**52
SIGN_BIT = -(2**63)
FAR = 1 << 60  # Beyond any sum of hessians.
PLAIN, CLOSED_FORM, BOUNDED = range(3)  # Each has a loop of its own. PLAIN has no L1 and no negative hessians.


def has_vector_form(tree: Tree, node: Node) -> bool:
    return tree.params.smoothing == 0 and not has_hessians_apart(tree, node)


@inline
def left_cells(work: Workspace, thread: int, tree: Tree, node: Node, feature: Any) -> tuple[Any, tuple[int, int]]:
    """Return each threshold's left cell without the missing values, and their cell."""
    cells, missing = tree.batch.pool[2 * (slot_start(tree, node.slot) + feature.first_cell) :], 2 * feature.missing_bin
    cells, gradient, word = cells[: 2 * feature.n_bins], 0, 0
    if missing >= 0:
        gradient, word = cells[missing], cells[missing + 1]
    if missing > 0:
        gradient, word = gradient - cells[missing - 2], word - cells[missing - 1]
    if word != 0 and missing < len(cells) - 2:
        own = work.left_cells[thread]
        for at in range(len(cells)):
            own[at] = cells[at] - (0 if at < missing else word if at & 1 else gradient)
        cells = own
    return cells[: 2 * (feature.n_bins - 1)], (gradient, word)


@never_inline
def score_side(work: Workspace, tree: Tree, node: Node, monotone: int, cells: Any, added: Any, gains: Any) -> Any:
    """Try the left cells, each with one added. Return the highest gain or 0, and the stretch of `gains` written."""
    params, is_rising = tree.params, work.progress.has_negative_hessians == 0
    first, last = _allowed_stretch(tree, node, cells, added[1], is_rising)
    cells, gains = cells[2 * first :], gains[first:last]
    if params.is_unconstrained == 0:
        best = _score(BOUNDED, tree, node, monotone, cells, added, gains)
    elif params.l1 > 0 or not is_rising:
        best = _score(CLOSED_FORM, tree, node, monotone, cells, added, gains)
    else:
        best = _score(PLAIN, tree, node, monotone, cells, added, gains)
    return best, first, last


@inline
def _allowed_stretch(tree: Tree, node: Node, cells: Any, added: int, is_rising: bool) -> tuple[int, int]:
    """Bisect for the thresholds that leave both sides enough rows and, if it rises with the bins, enough hessian."""
    least_hessian = -i64(floor(-smaller(tree.params.min_sum_hessian * f64(tree.state.hessian_scale), FAR)))
    least_hessian, least_rows = least_hessian if is_rising else -FAR, tree.params.min_rows
    most_hessian, most_rows = node.hessian_fixed - least_hessian, node.count - least_rows
    first, last, size = 0, 0, len(cells) >> 1
    while size > 0:
        step, size = (size + 1) >> 1, size >> 1
        low, high = cells[2 * (first + step) - 1] + added, cells[2 * (last + step) - 1] + added
        first += step if (low & COUNT_MASK < least_rows) | (low >> COUNT_BITS < least_hessian) else 0
        last += step if (high & COUNT_MASK <= most_rows) & (high >> COUNT_BITS <= most_hessian) else 0
    return first, max(first, last)


@inline
def _score(form: int, tree: Tree, node: Node, monotone: int, cells: Any, added: Any, gains: Any) -> float:
    params, state = tree.params, tree.state
    gradient_rounder, hessian_rounder = ROUNDER * state.gradient_unit, ROUNDER * state.hessian_unit
    gradient_bits = i64(bits_of(gradient_rounder)) + added[0]
    hessian_bits = i64(bits_of(hessian_rounder)) + (added[1] >> COUNT_BITS)
    sign = 0 if form == PLAIN else SIGN_BIT
    total, total_hessian = f64(node.gradient_fixed) * state.gradient_unit, f64(node.hessian_fixed) * state.hessian_unit
    l1, l2, min_hessian, best = 0.0 if form == PLAIN else params.l1, params.l2, params.min_sum_hessian, 0
    lowest, highest = node.lowest_value, node.highest_value
    if params.max_step > 0:
        lowest, highest = _clamp(-params.max_step, lowest, highest), _clamp(params.max_step, lowest, highest)
    for b in range(len(gains)):
        fixed_hessian = i64(u64(cells[2 * b + 1] ^ sign) >> u64(COUNT_BITS)) + (sign >> COUNT_BITS)
        left_hessian = float_from_bits(hessian_bits + fixed_hessian) - hessian_rounder
        left = float_from_bits(gradient_bits + cells[2 * b]) - gradient_rounder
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
