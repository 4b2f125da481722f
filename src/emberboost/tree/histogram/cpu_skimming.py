"""Rule most features of a small node out without a histogram, in time that follows its rows and not the bins."""

from __future__ import annotations

from typing import Any

from emberboost.compiler.jit import kept_small, never_inline
from emberboost.compiler.llvm.intrinsics import add_pair, flag_bits, lowest_bit, read_pair
from emberboost.formulas.language import u64
from emberboost.tree.constraints.forced_splits import is_forced
from emberboost.tree.cpu_workspace import Workspace
from emberboost.tree.evaluate.cpu import is_searched_in_vectors, rule_out
from emberboost.tree.evaluate.tasks import has_work
from emberboost.tree.histogram.cpu_packing import GROUP_VALUES, TILE_GROUPS, members_of
from emberboost.tree.state import NO_SLOT, Tree

MAX_SKIMMED_ROWS = 160


def can_skim(work: Workspace, tree: Tree, task: int) -> bool:
    """Nothing but the search may want the node's histogram."""
    own, sizes = tree.tasks[task], work.batch.sizes
    is_passing = own.slot >= sizes.n_kept_slots and tree.tasks[1 - task].sibling_slot == NO_SLOT
    is_small = tree.nodes[own.node].count <= MAX_SKIMMED_ROWS and sizes.n_outputs == 1
    return is_passing and is_small and not is_forced(tree, own.node) and is_searched_in_vectors(work, own.node)


@kept_small
def skim(work: Workspace, thread: int, tree: Tree, task: int, groups: Any, base: int) -> Any:
    """With the node's rows staged, return the groups that need a histogram. `base` is the tile's first."""
    n_rows, n_left = tree.nodes[tree.tasks[task].node].count, 0
    for group in groups:
        members, bins = members_of(work.rows.packed, group), work.rows.staged_bins[thread][group - base :]
        f, feature, is_settled = members[0].feature, tree.features[members[0].feature], False
        is_plain = feature.categorical_index < 0 and not 0 <= feature.missing_bin < feature.n_bins - 1
        if len(members) == 1 and is_plain and n_rows < feature.n_bins:
            is_settled = not has_work(tree, task, f)
            if not is_settled:
                is_settled = rule_out(
                    work, thread, tree, task, f, _sum_rows(work, thread, bins, n_rows, feature.n_bins)
                )
        groups[n_left] = group
        n_left += not is_settled
    return groups[:n_left]


@never_inline
def _sum_rows(work: Workspace, thread: int, bins: Any, n_rows: int, n_bins: int) -> Any:
    """Return the running sums of the first bin, the last, and the others that have rows."""
    row_cells, cells, flags = work.rows.staged_cells[thread], work.cells[thread], work.bin_flags[thread]
    for b in range(GROUP_VALUES):
        flags[b] = 0
    flags[0], flags[n_bins - 1] = 1, 1
    for i in range(n_rows):
        b = bins[i * TILE_GROUPS]
        flags[b] = 1
        add_pair(cells, 2 * b, read_pair(row_cells, 2 * i))
    sums, at, gradient, hessian_and_count = work.left_cells[thread], 0, 0, 0
    for first in range(0, n_bins, 64):
        bits, own = flag_bits(flags, first), cells[2 * first :]
        while bits != u64(0):
            word, bits = 2 * lowest_bit(bits), bits & (bits - u64(1))
            gradient, hessian_and_count = gradient + own[word], hessian_and_count + own[word + 1]
            own[word], own[word + 1] = 0, 0
            sums[at], sums[at + 1], at = gradient, hessian_and_count, at + 2
    return sums[:at]
