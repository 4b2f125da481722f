"""What the threads that grow a tree share."""

from __future__ import annotations

from typing import Any

from emberboost.compiler.llvm.entry import Struct

# Places in `control`.
PHASE, N_TASKS, PARENT, N_SLICES, N_PARTS, BUILD_NUMBER, SEARCHES_AT_ONCE, N_USED_SLOTS = range(8)
ROUND, OUTPUT, EFFORT, IS_SHARDED, TOTAL_ROWS, N_NARROW_LANES, TILE_WIDTH, CONTROL_SIZE = range(8, 16)
ROWS_AHEAD = 48


class Work(Struct):
    control: Any
    rules: Any
    features: Any
    groups: Any
    planes: Any
    in_bag: Any
    # The fields of PackedRows.
    tiles: Any
    lane_starts: Any
    members: Any
    # [output, ...]
    growths: Any
    gradients: Any
    nodes: Any
    bitsets: Any
    node_of_row: Any
    # Of the tree that is growing.
    census: Any
    heap: Any
    children: Any
    row_list: Any  # Each node's rows lie together, in rising order. Prefetching reads ROWS_AHEAD past its end.
    spare_rows: Any  # Where a chunk's rows wait to move: left ones from its start up, right ones from its end down.
    n_lefts: Any  # [chunk + 1]: the rows that go left in each chunk, then in all before it.
    ranges: Any  # [node, 2]: where its rows start and stop in the list.
    first_cells: Any  # [feature]
    pool: Any  # [slot, 2 * cell]
    hessian_pool: Any  # [slot, cell], for nodes with too many rows for the pool alone.
    flush_states: Any  # [child, lane]
    candidates: Any  # [child, feature]
    orders: Any  # [child, ...]
    leading_gains: Any  # [child]: the bits of the highest gain among its candidates so far.
    splittable: Any  # [node * feature]
    tree_features: Any
    node_features: Any  # [child, feature]
    # [thread, ...]
    cells: Any  # Zero between tasks.
    lanes: Any
    staged_words: Any
    staged_bins: Any  # The same memory as bytes.
    staged_gradients: Any
    staged_sums: Any
    unpacked: Any
    keys: Any
    sides: Any  # [thread, bin]: 1 if it goes right at the node being partitioned.
