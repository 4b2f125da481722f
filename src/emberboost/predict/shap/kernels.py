"""Exact TreeSHAP by Gauss-Legendre quadrature.

Let each feature be known with probability t. A leaf is then reached with probability P(t), a product with one factor
for each feature on its path: z + (1 - z) t if the row agrees with all of the path's splits on that feature, and
z (1 - t) if not, where z is the share of training rows that those splits let through. A feature's Shapley value is the
integral over t of the sum over leaves of value * P * g, with g the logarithmic derivative of the feature's factor. That
is a polynomial, so a few points integrate it exactly.

A row carries a vector V, one entry for each point, through a tree in depth-first order. On the way down V is P; on the
way up it is the sum of value * P over the leaves below. Each edge has a *ratio* by which it changes P and a *slope*, by
which it changes g, times the point's weight. Both depend on the row only through the split's state, so they are tables.
"""

from __future__ import annotations

from emberboost.formulas.language import Array, Record, Struct, device_function, f64, i32, i64, kernel, u16, u32, u64
from emberboost.predict.keys import goes_right

# A split's state for a row. STRAYED: the row already left the path at a split on the same feature.
WENT_LEFT, WENT_RIGHT, STRAYED = 0, 1, 2
N_STATES = 3

# A split's table is [vector, state, point]. A leaf's value is part of the ratio of its edge.
LEFT_RATIO, LEFT_SLOPE, RIGHT_RATIO, RIGHT_SLOPE = 0, 1, 2, 3
PAIR_RATIO, PAIR_SLOPE = 0, 1  # For a split of two leaves, all that is needed: both edges added up.

# The kinds of step. "Credit" adds the dot product of V and a slope to the split's feature.
FORK = 0  # Save V; multiply it by the left ratio.
PAIR = 1  # Credit the pair's slope; multiply V by its ratio.
SWITCH = 2  # Credit the left slope; swap V with the saved one; multiply it by the right ratio.
JOIN = 3  # Credit the right slope; add the saved V.


class Step(Record):
    threshold: u64
    table: i32  # Where the split's table starts.
    slot: i32
    column: i32  # The feature, numbered among those that the trees use.
    level: i32  # The split's depth. V is 1 at the start of level 0.
    earlier: i32  # 2 * level + side of the nearest edge above on the same feature, or -1.
    kind: u16
    flags: u16


class Branching(Record):
    """What a split's table is made from."""

    left_share: f64
    right_share: f64
    share_above: f64  # z of this feature before the split.
    left_value: f64  # 1 unless that child is a leaf.
    right_value: f64
    table: i32
    is_pair: i32


class ShapPlan(Struct):
    steps: Array[Step]  # Two spare ones at the end, so that kernels may read ahead.
    part_starts: Array[i64]  # Into `steps`: each output's parts in turn, and the end.
    tables: Array[f64]
    weights: Array[f64]
    sets: Array[u32]
    slots: Array[i32]
    features: Array[i32]  # Per column.
    expected: Array[f64]  # Per output.
    n_outputs: i64
    parts_per_output: i64
    n_points: i64
    n_levels: i64
    n_columns: i64

    @property
    def n_parts(self) -> int:
        return self.n_outputs * self.parts_per_output


class Scratch(Struct):
    """For interactions. Item i has vectors[level, point] and path[level] = (state, slope of the edge taken, feature).

    They start at i times `vector_step` and `path_step`, and their entries lie `stride` apart.
    """

    vectors: Array[f64]
    path: Array[i32]
    vector_step: i64
    path_step: i64
    stride: i64


@device_function
def edge_effect(state: i64, side: i64, share: f64, share_above: f64, t: f64) -> tuple[f64, f64]:
    """An edge's change to P and to g at the point t."""
    if state == STRAYED:
        return share, 0.0
    z = share_above * share
    before = share_above + (1.0 - share_above) * t
    g_before = (1.0 - share_above) / before
    if state == side:
        after = z + (1.0 - z) * t
        return after / before, (1.0 - z) / after - g_before
    return z * (1.0 - t) / before, -1.0 / (1.0 - t) - g_before


@kernel
def fill_table(
    split: i64, branchings: Array[Branching], points: Array[f64], weights: Array[f64], n_points: i64, tables: Array[f64]
) -> None:
    branching = branchings[split]
    vector = N_STATES * n_points
    for state in range(N_STATES):
        for point in range(n_points):
            t, weight, at = points[point], weights[point], branching.table + state * n_points + point
            left, left_slope = edge_effect(state, WENT_LEFT, branching.left_share, branching.share_above, t)
            right, right_slope = edge_effect(state, WENT_RIGHT, branching.right_share, branching.share_above, t)
            left, right = left * branching.left_value, right * branching.right_value
            if branching.is_pair != 0:
                tables[at + PAIR_RATIO * vector] = left + right
                tables[at + PAIR_SLOPE * vector] = weight * (left * left_slope + right * right_slope)
            else:
                tables[at + LEFT_RATIO * vector] = left
                tables[at + LEFT_SLOPE * vector] = weight * left_slope
                tables[at + RIGHT_RATIO * vector] = right
                tables[at + RIGHT_SLOPE * vector] = weight * right_slope


@kernel
def add_parts(
    item: i64, plan: ShapPlan, parts: Array[f64], n_rows: i64, first_row: i64, width: i64, out: Array[f64]
) -> None:
    """Add parts[output, part, column, row], in the parts' order, to out[first_row + row, output, feature]."""
    row, column, output = item % n_rows, item // n_rows % plan.n_columns, item // n_rows // plan.n_columns
    total = 0.0
    for part in range(output * plan.parts_per_output, (output + 1) * plan.parts_per_output):
        total += parts[(part * plan.n_columns + column) * n_rows + row]
    out[((first_row + row) * plan.n_outputs + output) * width + plan.features[column]] += total


@kernel
def add_expected(item: i64, expected: Array[f64], n_outputs: i64, width: i64, out: Array[f64]) -> None:
    """Add to the last entry of out[row, output]."""
    out[(item + 1) * width - 1] += expected[item % n_outputs]


@kernel
def sort_outputs(row: i64, scores: Array[f64], n_outputs: i64, width: i64, out: Array[f64]) -> None:
    """Order out[row, output, width] by scores[row, output], as a link that sorts orders the predictions."""
    first = row * n_outputs
    for output in range(1, n_outputs):
        at = first + output
        while at > first and scores[at - 1] > scores[at]:
            scores[at - 1], scores[at] = scores[at], scores[at - 1]
            for i in range(at * width, (at + 1) * width):
                out[i - width], out[i] = out[i], out[i - width]
            at -= 1


@device_function
def credit_pairs(
    plan: ShapPlan, level: i64, slope: i64, v: Array[f64], path: Array[i32], stride: i64, n_sides: i64, out: Array[f64]
) -> None:
    """Credit an edge, and share that out between its feature and the feature of each edge above it."""
    feature, n_points = path[(3 * level + 2) * stride], plan.n_points
    own = feature * (n_sides + 1)
    for point in range(n_points):  # The level below V's is free to hold these products.
        product = v[point * stride] * plan.tables[slope + point]
        v[(n_points + point) * stride] = product / plan.weights[point]
        out[own] += product
    for above in range(level):
        other = path[(3 * above + 2) * stride]
        if other != feature and path[3 * above * stride] != STRAYED:
            slope_above, shared = path[(3 * above + 1) * stride], 0.0
            for point in range(n_points):
                shared += v[(n_points + point) * stride] * plan.tables[slope_above + point]
            shared *= 0.5
            out[feature * n_sides + other] += shared
            out[other * n_sides + feature] += shared
            out[own] -= shared
            out[other * (n_sides + 1)] -= shared


@kernel
def add_interactions(
    item: i64,
    plan: ShapPlan,
    keys: Array[u64],
    n_rows: i64,
    scratch: Scratch,
    first: i64,
    n_sides: i64,
    out: Array[f64],
) -> None:
    """Add one output's trees to out[first + row, output, feature, feature].

    Two features interact by half the integral of value * P * g * g'.
    """
    row, output = item % n_rows, item // n_rows
    matrix = out[((first + row) * plan.n_outputs + output) * n_sides * n_sides :]
    vectors, path = scratch.vectors[item * scratch.vector_step :], scratch.path[item * scratch.path_step :]
    tables, n_points, stride, n_parts = plan.tables, plan.n_points, scratch.stride, plan.parts_per_output
    vector, one_level = N_STATES * n_points, n_points * stride
    for index in range(plan.part_starts[output * n_parts], plan.part_starts[(output + 1) * n_parts]):
        step = plan.steps[index]
        level, kind = step.level, step.kind
        here, v = 3 * level * stride, vectors[level * one_level :]
        if kind <= PAIR:
            state = i64(goes_right(keys[step.slot * n_rows + row], step.threshold, step.flags, plan.sets))
            if step.earlier >= 0 and path[3 * (step.earlier >> 1) * stride] != step.earlier & 1:
                state = STRAYED
            path[here] = state
            path[here + 2 * stride] = plan.features[step.column]
            for point in range(n_points if level == 0 else 0):
                v[point * stride] = 1.0
        table = step.table + path[here] * n_points
        if kind != FORK and path[here] != STRAYED:
            slope = table + (PAIR_SLOPE if kind == PAIR else LEFT_SLOPE if kind == SWITCH else RIGHT_SLOPE) * vector
            credit_pairs(plan, level, slope, v[0 if kind == PAIR else one_level :], path, stride, n_sides, matrix)
        path[here + stride] = table + (LEFT_SLOPE if kind == FORK else RIGHT_SLOPE) * vector
        for point in range(n_points):
            at = point * stride
            held = v[at]
            if kind == FORK:
                v[at + one_level] = held * tables[table + LEFT_RATIO * vector + point]
            elif kind == PAIR:
                v[at] = held * tables[table + PAIR_RATIO * vector + point]
            elif kind == SWITCH:
                v[at] = v[at + one_level]
                v[at + one_level] = held * tables[table + RIGHT_RATIO * vector + point]
            else:
                v[at] = v[at + one_level] + held
