"""Read compressed rows of values. `slots` give each column its place among those that are wanted, or -1."""

from __future__ import annotations

from emberboost.formulas.language import Array, Real, device_function, f64, i32, i64, kernel, u32
from emberboost.model.routing import StoredSplit, locate_row, score_row
from emberboost.numerics.accumulator import chunk_range


@device_function
def spread_row(
    row: i64,
    row_starts: Array[i64],
    columns: Array[i32],
    stored: Array[Real],
    slots: Array[i32],
    dense: Array[Real],
    row_stride: i64,
    erases: bool,
    absent: f64,
) -> None:
    """Write a row's stored values to their slots, or make those slots `absent` again."""
    for at in range(row_starts[row], row_starts[row + 1]):
        slot = slots[u32(columns[at])]
        if slot >= 0:
            dense[row * row_stride + slot] = absent if erases else f64(stored[at])


@kernel
def score_sparse_rows(
    lane: i64,
    n_lanes: i64,
    interleaved: bool,
    n_rows: i64,
    row_starts: Array[i64],
    columns: Array[i32],
    stored: Array[Real],
    slots: Array[i32],
    scratch: Array[Real],
    width: i64,
    absent: f64,
    splits: Array[StoredSplit],
    starts: Array[i64],
    sets: Array[u32],
    values: Array[f64],
    terms: Array[i64],
    is_linear: bool,
    n_outputs: i64,
    first_round: i64,
    n_rounds: i64,
    check_every: i64,
    clear_lead: f64,
    divisor: f64,
    scores: Array[f64],
) -> None:
    """`score_row` for a lane's rows. Each passes through the lane's one row of `scratch`, all `absent` and left so."""
    x = scratch[lane * width :]
    start, stop, stride = chunk_range(lane, n_lanes, interleaved, n_rows)
    for row in range(start, stop, stride):
        spread_row(row, row_starts, columns, stored, slots, x, 0, False, absent)
        score_row(
            row,
            x,
            0,
            1,
            splits,
            starts,
            sets,
            values,
            terms,
            is_linear,
            n_outputs,
            first_round,
            n_rounds,
            check_every,
            clear_lead,
            divisor,
            scores,
        )
        spread_row(row, row_starts, columns, stored, slots, x, 0, True, absent)


@kernel
def locate_sparse_rows(
    lane: i64,
    n_lanes: i64,
    interleaved: bool,
    n_rows: i64,
    row_starts: Array[i64],
    columns: Array[i32],
    stored: Array[Real],
    slots: Array[i32],
    scratch: Array[Real],
    width: i64,
    absent: f64,
    splits: Array[StoredSplit],
    starts: Array[i64],
    sets: Array[u32],
    first_tree: i64,
    n_trees: i64,
    leaves: Array[i32],
) -> None:
    """`locate_row` in the same way."""
    x = scratch[lane * width :]
    start, stop, stride = chunk_range(lane, n_lanes, interleaved, n_rows)
    for row in range(start, stop, stride):
        spread_row(row, row_starts, columns, stored, slots, x, 0, False, absent)
        locate_row(row, x, 0, 1, splits, starts, sets, first_tree, n_trees, leaves)
        spread_row(row, row_starts, columns, stored, slots, x, 0, True, absent)
