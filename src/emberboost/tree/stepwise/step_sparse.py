"""What a step does otherwise on sparse rows: it spreads the one feature that it splits on, and sums entries."""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.binning.kernels import store_bin
from emberboost.formulas.language import Array, Code, device_function, i32, i64, kernel, u8, u32
from emberboost.numerics.accumulator import chunk_range
from emberboost.tree.histogram.sparse import N_CODES
from emberboost.tree.partition.sparse import first_entry_from
from emberboost.tree.state import Node, TreeParams
from emberboost.tree.stepwise.step_records import NO_PARENT, Step
from emberboost.tree.stepwise.step_rows import add_to, output_start


@kernel
def spread_split_feature(
    block: i64,
    block_rows: i64,
    n_rows: i64,
    starts: Array[i64],
    rows: Array[i32],
    bins: Array[Code],
    zero_bins: Array[i32],
    steps: Array[Step],
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    all_nodes: Array[Node],
    planes: Array[u8],
) -> None:
    """Fill a block of the planes that all features take turns at."""
    step, start, stop = steps[0], block * block_rows, min((block + 1) * block_rows, n_rows)
    if step.moves_rows != 0 and step.parent != NO_PARENT:
        f = all_nodes[tree * all_rules[0].node_capacity + step.parent].feature
        for row in range(start, stop):
            store_bin(planes, n_rows, features[f], row, i64(zero_bins[f]))
        first = first_entry_from(rows, starts[f], starts[f + 1], start)
        for at in range(first, first_entry_from(rows, first, starts[f + 1], stop)):
            store_bin(planes, n_rows, features[f], i64(rows[at]), i64(bins[at]))


@device_function
def add_to_planes(sums: Array[i64], n_cells: i64, gradient: i64, hessian: i64, count: i64, is_shared: bool) -> None:
    add_to(sums, 0, gradient, is_shared)
    add_to(sums, n_cells, hessian, is_shared)
    add_to(sums, 2 * n_cells, count, is_shared)


@kernel
def sum_entries(
    lane: i64,
    n_lanes: i64,
    interleaved: bool,
    steps: Array[Step],
    all_rules: Array[TreeParams],
    tree: i64,
    all_nodes: Array[Node],
    n_rows: i64,
    row_list: Array[u32],
    ranges: Array[i64],
    listed: Array[i32],
    starts: Array[i64],
    cells: Array[i32],
    n_bundles: i64,
    codes: Array[u8],
    cell_of_code: Array[i32],
    fresh: Array[i64],
    totals: Array[i64],
) -> None:
    """Add a lane's rows of the built child to `fresh`, but for the zero bins, and to totals[output, 3]."""
    step, rules, is_shared = steps[0], all_rules[0], n_lanes > 1
    if step.needs_histograms == 0:
        return
    child = step.first_child + step.built_side
    first, depth = ranges[2 * child], all_nodes[tree * rules.node_capacity + child].depth
    start, stop, stride = chunk_range(lane, n_lanes, interleaved, ranges[2 * child + 1] - first)
    for k in range(step.n_outputs if start < stop else 0):
        sums, pairs = fresh[output_start(rules, step.n_outputs, k) :], listed[2 * (k * n_rows + first) :]
        all_gradient, all_hessian, count = 0, 0, 0
        for place in range(start, stop, stride):
            row = i64(row_list[(depth & 1) * n_rows + first + place])
            gradient, hessian = i64(pairs[2 * place]), i64(pairs[2 * place + 1])
            for at in range(starts[row], starts[row + 1]):
                add_to_planes(sums[cells[at] :], rules.n_cells, gradient, hessian, 1, is_shared)
            for bundle in range(n_bundles):
                cell = cell_of_code[bundle * N_CODES + i64(codes[row * n_bundles + bundle])]
                if cell >= 0:
                    add_to_planes(sums[cell:], rules.n_cells, gradient, hessian, 1, is_shared)
            all_gradient, all_hessian, count = all_gradient + gradient, all_hessian + hessian, count + 1
        add_to_planes(totals[3 * k :], 1, all_gradient, all_hessian, count, is_shared)


@kernel
def fill_zero_bins(
    f: i64,
    steps: Array[Step],
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    all_nodes: Array[Node],
    n_rows: i64,
    row_list: Array[u32],
    ranges: Array[i64],
    paid: Array[u8],
    zero_bins: Array[i32],
    fresh: Array[i64],
    totals: Array[i64],
) -> None:
    """Give a feature's zero bin what its other bins leave of the totals, and count the rows that owe its lazy cost."""
    step, rules, feature = steps[0], all_rules[0], features[f]
    if step.needs_histograms == 0:
        return
    for k in range(step.n_outputs):
        for plane in range(3):
            sums = fresh[plane * rules.n_cells + output_start(rules, step.n_outputs, k) + feature.first_cell :]
            rest = totals[3 * k + plane]
            for b in range(feature.n_bins):
                rest -= sums[b]
            sums[zero_bins[f]] = rest
    if step.has_lazy_costs != 0:
        child = step.first_child + step.built_side
        half = all_nodes[tree * rules.node_capacity + child].depth & 1
        for place in range(ranges[2 * child], ranges[2 * child + 1]):
            fresh[3 * rules.n_cells + f] += 1 - i64(paid[f * n_rows + i64(row_list[half * n_rows + place])])
