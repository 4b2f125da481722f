"""Cost-efficient boosting: what a split pays for its rows and its feature, and what has been paid so far."""

from __future__ import annotations

import numpy as np

from emberboost.base.errors import InputError
from emberboost.base.memory import require_room
from emberboost.binning.binned_rows import BinnedRows, bin_of
from emberboost.formulas.language import atomic_add, device_function, f64, i64, kernel
from emberboost.numerics.accumulator import chunk_range
from emberboost.runtime.backend import Backend, Buffer
from emberboost.tree.gain import penalised
from emberboost.tree.partition.routing import bin_goes_right
from emberboost.tree.state import Batch, Tree, bitset_of, count_tasks, is_in_bag, listed_row, tree_of


class CegbState:
    """Which features the model has paid for, and which each training row has. It outlives growers."""

    def __init__(self) -> None:
        self._is_used: Buffer = None
        self._paid: Buffer = None
        self._rows: BinnedRows | None = None

    def open(self, backend: Backend, rows: BinnedRows, counts_rows: bool) -> tuple[Buffer, Buffer]:
        """Return is_used u8[feature] and paid u8[feature, row]. Other rows than the last have paid for nothing."""
        n_features = len(rows.bins.features)
        if self._is_used is None:
            self._is_used = backend.zeros(n_features, np.uint8)
        if self._rows is not rows or (counts_rows and not self._paid.size):
            work = f"Noting which of {rows.n_rows:,} rows have paid for which of {n_features:,} columns"
            require_room(n_features * rows.n_rows * counts_rows, work, "Leave out cegb_penalty_feature_lazy.")
            self._rows, self._paid = rows, backend.zeros(n_features * rows.n_rows * counts_rows, np.uint8)
        return self._is_used, self._paid

    def state(self, backend: Backend) -> dict[str, np.ndarray]:
        """Return the arrays for a checkpoint: none, unless features have costs."""
        if self._is_used is None:
            return {}
        return {"cegb_used": backend.download(self._is_used), "cegb_paid": np.packbits(backend.download(self._paid))}

    def restore(self, backend: Backend, arrays: dict[str, np.ndarray]) -> None:
        if self._is_used is None:
            return
        is_used, paid = (arrays.get(name, np.zeros(0)) for name in ("cegb_used", "cegb_paid"))
        is_shaped = is_used.shape == (self._is_used.size,) and paid.shape == (-(-self._paid.size // 8),)
        if not (is_shaped and is_used.dtype == paid.dtype == np.uint8):
            raise InputError("The checkpoint does not fit these cegb_penalty_feature parameters. Start afresh.")
        backend.write(self._is_used, is_used)
        backend.write(self._paid, np.unpackbits(paid, count=self._paid.size))


@device_function
def net_gain(tree: Tree, index: i64, f: i64, gain: f64) -> f64:
    """Take its costs off a positive gain."""
    policies, node, feature = tree.batch.policies, tree.nodes[index], tree.features[f]
    cost = tree.params.split_cost * f64(node.count)
    if policies.has_feature_costs:
        cost += policies.costs[f].coupled if policies.is_used[f] == 0 else 0.0
    if policies.has_lazy_costs:
        cost += policies.costs[f].lazy * f64(policies.n_unpaid[index * tree.batch.sizes.n_features + f])
    # As in LightGBM, monotone_penalty scales the net gain and feature_contri only the gross one.
    return gain if cost == 0 else gain - cost * (penalised(tree.params, node, feature, 1.0) / feature.gain_factor)


@device_function
def split_feature(tree: Tree) -> i64:
    """Of a sequential step's split."""
    return i64(tree.nodes[tree.nodes[tree.state.first_child].parent].feature)


@device_function
def lowers_cost(tree: Tree) -> bool:
    policies = tree.batch.policies
    if not policies.has_feature_costs:
        return False
    return policies.is_used[split_feature(tree)] == 0 and policies.costs[split_feature(tree)].coupled != 0


@kernel
def count_unpaid(i: i64, n_chunks: i64, interleaved: bool, batch: Batch) -> None:
    """Count one chunk of the built children's rows that have not paid for one feature in earlier trees."""
    tree, f = tree_of(batch, 0), i // n_chunks
    paid = batch.policies.paid[f * batch.columns.n_rows :]
    for number in range(count_tasks(tree)):
        task, n_unpaid = tree.tasks[number], 0
        start, stop, stride = chunk_range(i % n_chunks, n_chunks, interleaved, task.n_listed * task.is_built)
        for at in range(start, stop, stride):
            row = listed_row(tree, task, at)
            n_unpaid += i64(row >= 0 and paid[row] == 0)
        if n_unpaid > 0:
            atomic_add(batch.policies.n_unpaid, task.node * batch.sizes.n_features + f, n_unpaid)


@device_function
def settle_costs(tree: Tree, task: i64) -> None:
    """Note what a new child's parent has paid, and count the unpaid rows of one that was not built."""
    policies, n_features, index = tree.batch.policies, tree.batch.sizes.n_features, i64(tree.tasks[task].node)
    policies.is_used[split_feature(tree)] = 1
    if policies.has_lazy_costs:
        own, above = policies.n_unpaid[index * n_features :], policies.n_unpaid[tree.nodes[index].parent * n_features :]
        sibling = policies.n_unpaid[tree.tasks[1 - task].node * n_features :]
        for f in range(n_features):
            if above[f] == 0 or f == split_feature(tree):
                own[f] = 0
            elif tree.tasks[task].sibling_slot >= 0:
                own[f] = above[f] - sibling[f]


@kernel
def pay_for_path(row: i64, batch: Batch) -> None:
    """Note the features that a finished tree tests a row on."""
    tree, index = tree_of(batch, 0), 0
    while tree.nodes[index].commit != 0 and is_in_bag(tree, row):
        node = tree.nodes[index]
        batch.policies.paid[node.feature * batch.columns.n_rows + row] = 1
        b = bin_of(batch.columns, tree.features, node.feature, row)
        index = node.left + i64(bin_goes_right(node, tree.features[node.feature], bitset_of(tree, index), b))
