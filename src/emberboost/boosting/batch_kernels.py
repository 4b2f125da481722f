"""Between a batch's shared buffers and each model's own. `rounds[seat]` is negative once a model has left."""

from __future__ import annotations

from emberboost.binning.binned_rows import Columns
from emberboost.formulas.language import Array, f32, f64, i32, i64, kernel, u8
from emberboost.tree.device_trees import shrink_node
from emberboost.tree.partition.routing import descend
from emberboost.tree.state import NodeTables, TreeParams


@kernel
def hand_in_row(
    row: i64,
    rounds: Array[i64],
    seat: i64,
    own_gradients: Array[f32],
    own_bag: Array[u8],
    has_bag: bool,
    n_outputs: i64,
    n_own_rows: i64,
    places: Array[i32],
    gradients: Array[f32],
    in_bag: Array[u8],
    n_rows: i64,
) -> None:
    """A model that has left gets an empty bag, so its trees end at their roots."""
    place, is_present = i64(places[row]), rounds[seat] >= 0
    in_bag[seat * n_rows + place] = i64(is_present and (not has_bag or own_bag[row] != 0))
    for output in range(n_outputs):
        source, target = 2 * (output * n_own_rows + row), 2 * ((seat * n_outputs + output) * n_rows + place)
        gradients[target] = own_gradients[source] if is_present else f32(0.0)
        gradients[target + 1] = own_gradients[source + 1] if is_present else f32(0.0)


@kernel
def shrink_by_tree(i: i64, tables: NodeTables, params: Array[TreeParams], rates: Array[f64]) -> None:
    tree = i // tables.capacity
    shrink_node(i, tables, rates[tree], params[tree].is_xgboost != 0, 0)


@kernel
def add_own_trees(
    row: i64, rounds: Array[i64], seat: i64, tables: NodeTables, n_outputs: i64, columns: Columns, scores: Array[f64]
) -> None:
    for output in range(n_outputs if rounds[seat] >= 0 else 0):
        root = (seat * n_outputs + output) * tables.capacity
        scores[output * columns.n_rows + row] += tables.values[root + descend(tables, columns, root, 0, row)]
