"""Trees as the steps and tables of `kernels`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.compiler.jit import jit
from emberboost.model.flat import FlatForest, flatten
from emberboost.model.tree import LEAF, Tree, join_records
from emberboost.predict.shap.kernels import FORK, JOIN, N_STATES, PAIR, SWITCH, Branching, ShapPlan, Step, fill_table
from emberboost.predict.shap.quadrature import gauss_legendre
from emberboost.predict.slots import key_tests
from emberboost.runtime.backend import Backend

# The trees are shared out among about this many parts, which run in parallel and are then added in order. It depends on
# neither the device nor the rows, so neither changes the rounding.
N_PARTS = 32
MAX_PATH_FEATURES = 512
MAX_TABLE_ENTRIES = 1 << 29


def plan_shap(backend: Backend, trees: list[Tree], n_outputs: int, divisor: float) -> ShapPlan:
    """Plan whole rounds of trees without linear leaves."""
    flat = flatten(trees)
    splits, n_rounds = flat.splits, flat.n_trees // n_outputs
    tests = key_tests(splits, is_narrow=False)
    features, columns = np.unique(splits["feature"], return_inverse=True)
    branchings, children = _branchings(flat, join_records([tree.leaves for tree in trees], LEAF), divisor)
    tree_order = np.arange(flat.n_trees).reshape(n_rounds, n_outputs).T.ravel()

    n_steps = 3 * len(splits) - 2 * int(branchings["is_pair"].sum())
    steps, step_splits = np.zeros(n_steps + 2, Step.dtype), np.empty(n_steps, np.int64)
    tree_starts, means = np.zeros(flat.n_trees + 1, np.int64), flat.values[flat.starts[:-1] + np.arange(flat.n_trees)]
    means /= divisor
    path = np.empty((int(np.diff(flat.starts).max()) + 1, 3), np.int64)
    work = (path, np.empty(len(path)), np.full(len(features), -1, np.int64))
    n_levels, path_features = _list_steps(
        tree_order, flat.starts, children, columns, branchings, *work, steps, step_splits, tree_starts, means
    )
    n_points = _points_for(path_features)
    sizes = (4 - 2 * branchings["is_pair"].astype(np.int64)) * N_STATES * n_points
    if path_features > MAX_PATH_FEATURES or sizes.sum() > MAX_TABLE_ENTRIES:
        raise InputError(
            f"These trees are too large to explain: {len(splits):,} splits, with up to {path_features:,} different "
            f"features on one path. The limits are {MAX_PATH_FEATURES} such features and {MAX_TABLE_ENTRIES >> 27} GB "
            "of tables for a round. Train with a lower max_depth or num_leaves."
        )
    branchings["table"] = np.cumsum(sizes) - sizes
    per_split = {"threshold": tests.threshold, "slot": tests.slot, "flags": tests.flags, "column": columns}
    for name, values in (*per_split.items(), ("table", branchings["table"])):
        steps[name][:n_steps] = values[step_splits]

    points, weights = map(backend.upload, gauss_legendre(n_points))
    tables = backend.empty(int(sizes.sum()), np.float64)
    backend.map(
        fill_table, len(splits), backend.upload(branchings), points, weights, n_points, tables, cost=8 * n_points
    )
    per_output = min(n_rounds, -(-N_PARTS // n_outputs))
    first_trees = np.arange(n_outputs * per_output + 1) * n_rounds // per_output
    expected = means.reshape(n_rounds, n_outputs).sum(axis=0)
    steps, part_starts, sets, slots, features, expected = map(
        backend.upload, (steps, tree_starts[first_trees], flat.sets, tests.slots, features, expected)
    )
    counts = (n_outputs, per_output, n_points, n_levels, features.size)
    return ShapPlan(steps, part_starts, tables, weights, sets, slots, features, expected, *counts)


def _points_for(path_features: int) -> int:
    """Enough for the polynomials' degree. Large numbers are rounded up, as a device compiles a kernel for each."""
    needed = max((path_features + 1) // 2, 1)
    return needed if needed <= 16 else -(-needed // 8) * 8


def _branchings(flat: FlatForest, leaves: NDArray[Any], divisor: float) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Also children[split, side]: the split in the whole forest, or -1 for a leaf."""
    splits = flat.splits
    tree = np.repeat(np.arange(flat.n_trees), np.diff(flat.starts))[:, None]
    child, root = np.column_stack([splits["left"], splits["right"]]).astype(np.int64), flat.starts[tree]
    is_leaf = child < 0
    node = np.where(is_leaf, len(splits) + root + tree + ~child, root + child)
    counts, weights = (np.concatenate([splits[name], leaves[name]])[node] for name in ("count", "weight"))
    # XGBoost's trees record no counts, and it explains them by their sums of hessians.
    covers = np.where(splits["count"][root] > 0, counts, np.clip(np.nan_to_num(weights), 0, 1e300))
    covers[covers.sum(axis=1) == 0] = 1
    branchings = np.zeros(len(splits), Branching.dtype)
    branchings["left_share"], branchings["right_share"] = covers.T / covers.sum(axis=1)
    values = np.concatenate([np.ones(len(splits)), leaves["value"] / divisor])
    branchings["left_value"], branchings["right_value"] = values[node].T
    branchings["is_pair"] = is_leaf.all(axis=1)
    return branchings, np.where(is_leaf, -1, node)


@jit
def _list_steps(
    tree_order: Any,
    starts: Any,
    children: Any,
    columns: Any,
    branchings: Any,
    path: Any,
    reach: Any,
    last_edge: Any,
    steps: Any,
    step_splits: Any,
    tree_starts: Any,
    means: Any,
) -> tuple[int, int]:
    """Walk the trees depth first. Return the most splits, and the most different features, on any path.

    path[level] is a split, the kind of its next step, and its `earlier`; reach[level] is its share of all rows.
    last_edge[column] is `earlier` for a split that would come next.
    """
    n_steps, n_levels, most_features = 0, 1, 0
    for position in range(len(tree_order)):
        tree = tree_order[position]
        level, n_features = -1, 0
        if starts[tree + 1] > starts[tree]:
            level, means[tree], reach[0], path[0, 0], path[0, 1] = 0, 0.0, 1.0, starts[tree], FORK
        while level >= 0:
            split, kind = path[level, 0], path[level, 1]
            branching, column = branchings[split], columns[split]
            if kind == FORK:
                earlier = path[level, 2] = last_edge[column]
                branching.share_above = 1.0
                if earlier >= 0:
                    above = branchings[path[earlier >> 1, 0]]
                    branching.share_above = above.share_above * (above.right_share if earlier & 1 else above.left_share)
                n_features += earlier < 0
                n_levels, most_features = max(n_levels, level + 1), max(most_features, n_features)
            if kind == FORK or not branching.is_pair:
                step = steps[n_steps]
                step.kind, step.level, step.earlier = PAIR if branching.is_pair else kind, level, path[level, 2]
                step_splits[n_steps] = split
                n_steps += 1
            if kind == JOIN:
                last_edge[column] = path[level, 2]
                n_features -= path[level, 2] < 0
                level -= 1
                continue
            side = 0 if kind == FORK else 1
            path[level, 1], last_edge[column] = JOIN if side else SWITCH, 2 * level + side
            share = reach[level] * (branching.right_share if side else branching.left_share)
            if children[split, side] < 0:
                means[tree] += share * (branching.right_value if side else branching.left_value)
            else:
                level += 1
                path[level, 0], path[level, 1], reach[level] = children[split, side], FORK, share
        tree_starts[position + 1] = n_steps
    return n_levels, most_features
