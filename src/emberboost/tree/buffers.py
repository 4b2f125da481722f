"""What a grower is given, and how much memory its trees grow in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from emberboost.base.errors import InputError
from emberboost.binning.binned_rows import BinnedRows
from emberboost.runtime import Backend, Buffer, Collective
from emberboost.tree.constraints.cegb import CegbState
from emberboost.tree.fixed_point import EXPONENT_COUNTS
from emberboost.tree.settings import Constraints
from emberboost.tree.state import ADVANCED, BASIC, Batch, Candidate, NodeTables, Policies, Sizes, Span, Task

REVISITED_POOL_BYTES = 8 << 30
MAX_RELATION_BYTES = 1 << 30
LEAST_SLOTS = 3  # One is kept, so that the largest child of all is never built from its rows.


@dataclass(frozen=True)
class GrowthTask:
    rows: BinnedRows
    params: np.ndarray  # A TreeParams record for each tree.
    features: np.ndarray  # Feature records with constraints and gain factors: [tree, feature], or one row for all.
    constraints: Constraints
    cegb: CegbState
    gradients: Buffer  # f32[tree, row, 2], read afresh for each round.
    in_bag: Buffer  # u8, from each tree's bag_start.
    collective: Collective
    total_rows: int  # On all workers.
    pool_bytes: int | None = None
    by_columns: bool | None = None  # force_col_wise or force_row_wise; None leaves it to the device.

    @property
    def n_trees(self) -> int:
        return len(self.params)

    @property
    def n_features(self) -> int:
        return len(self.rows.bins.features)

    @property
    def order_size(self) -> int:
        """The most categories that a split can list. By XGBoost's rules a one-hot split may list all but one."""
        one_hot = min(self.most("max_one_hot"), self.rows.bins.max_categorical_bins) * self.most("is_xgboost")
        return max(self.most("max_categories"), one_hot)

    def most(self, name: str) -> int:
        return int(self.params[name].max())


def plan_sizes(
    task: GrowthTask,
    n_cells: int,
    cell_bytes: int,
    budget: int,
    n_useful: int,
    max_expansions: int,
    min_kept_rows: int = 0,
) -> Sizes:
    """Keep `n_useful` histograms for each tree, or share what is affordable between kept and passing slots.

    All workers get the same sizes but for `list_size`, which is left to the device.
    """
    constraints, max_leaves = task.constraints, task.most("max_leaves")
    min_kept_rows *= not constraints.revisits_leaves
    n_passing = 2 * max_expansions if min_kept_rows else 0
    slot_bytes = n_cells * cell_bytes * constraints.n_outputs
    default = REVISITED_POOL_BYTES if constraints.revisits_leaves else max(budget, LEAST_SLOTS * slot_bytes)
    allowed = min(task.collective.gather(task.pool_bytes or default))
    n_kept, n_affordable = n_useful, allowed // slot_bytes
    if n_affordable < n_useful + n_passing:
        if constraints.revisits_leaves:
            raise InputError(
                "cegb_penalty_feature_coupled and the intermediate and advanced monotone methods keep a histogram for "
                f"every leaf. {max_leaves} leaves take {n_useful * slot_bytes / 2**20:,.1f} MB, but "
                f"{allowed / 2**20:,.1f} MB are allowed. Set histogram_pool_size={-(-n_useful * slot_bytes // 2**20)}, "
                "or lower num_leaves or max_bin."
            )
        max_expansions = min(max_expansions, max(n_affordable // 8, 1))
        n_passing = 2 * max_expansions
        n_kept = max(n_affordable - n_passing, 0)
    if constraints.monotone_method != BASIC and task.n_trees * max_leaves**2 > MAX_RELATION_BYTES:
        raise InputError(
            f"With {task.n_trees} tree(s) a round, the intermediate and advanced monotone methods allow "
            f"{int((MAX_RELATION_BYTES // task.n_trees) ** 0.5)} leaves, not {max_leaves}. Lower num_leaves, or set "
            "monotone_constraints_method='basic'."
        )
    return Sizes(
        n_features=task.n_features,
        n_categorical=task.rows.bins.n_categorical,
        max_categories=task.order_size,
        max_leaves=max_leaves,
        max_tasks=max_leaves if constraints.revisits_leaves else 2 * max_expansions,
        list_size=task.rows.n_rows,
        n_cells=n_cells,
        n_slots=n_kept + n_passing,
        n_kept_slots=n_kept,
        min_kept_rows=min_kept_rows,
        n_outputs=constraints.n_outputs,
        total_rows=task.total_rows,
    )


def arrays_of_one_tree(sizes: Sizes, node_capacity: int) -> dict[str, tuple[int, Any]]:
    """The size and type of those arrays of a batch that all devices allocate alike."""
    n_candidates = sizes.max_tasks * sizes.n_features
    return {
        "exponents": (EXPONENT_COUNTS, np.int64),
        "heaps": (sizes.max_leaves, np.int64),
        "splittable": (node_capacity * sizes.n_features, np.uint8),
        "tasks": (sizes.max_tasks, Task.dtype),
        "node_features": (n_candidates, np.uint8),
        "gains": (n_candidates, np.float64),
        "candidates": (n_candidates, Candidate.dtype),
        "orders": (sizes.max_tasks * 2 * sizes.n_categorical * sizes.max_categories, np.int32),
    }


def create_batch(
    backend: Backend,
    task: GrowthTask,
    tables: NodeTables,
    sizes: Sizes,
    batch_size: int,
    features: np.ndarray,
    own: dict[str, Any],
) -> Batch:
    """`features` have their cells. `own` are the device's own fields."""
    arrays = arrays_of_one_tree(sizes, tables.capacity)
    return Batch(
        first_tree=0,
        sizes=sizes,
        policies=_create_policies(backend, task, sizes, tables.capacity, batch_size),
        columns=task.rows.columns,
        tables=tables,
        params=backend.upload(task.params),
        round_numbers=backend.zeros(task.n_trees, np.int64),
        features=backend.upload(features),
        features_stride=sizes.n_features if features.size > sizes.n_features else 0,
        tree_features=backend.upload(np.ones(task.n_trees * sizes.n_features, np.uint8)),
        gradients=task.gradients,
        in_bag=task.in_bag,
        **{name: backend.zeros(batch_size * size, kind) for name, (size, kind) in arrays.items()},
        **own,
    )


def _create_policies(backend: Backend, task: GrowthTask, sizes: Sizes, capacity: int, batch_size: int) -> Policies:
    constraints, zeros, n_features = task.constraints, backend.zeros, sizes.n_features
    method, n_forced_nodes, is_lazy = (
        constraints.monotone_method,
        constraints.forced_splits.size,
        constraints.has_lazy_costs,
    )
    is_used, paid = (task.cegb if constraints.costs.size else CegbState()).open(backend, task.rows, is_lazy)
    return Policies(
        is_sequential=constraints.is_sequential,
        n_group_words=constraints.groups.shape[1],
        groups=backend.upload(constraints.groups),
        has_feature_weights=constraints.feature_weights.size > 0,
        feature_weights=backend.upload(constraints.feature_weights),
        n_forced_nodes=n_forced_nodes,
        forced_splits=backend.upload(constraints.forced_splits),
        forced_sums=zeros(batch_size * n_forced_nodes * 3, np.int64),
        has_feature_costs=constraints.costs.size > 0,
        has_lazy_costs=is_lazy,
        costs=backend.upload(constraints.costs),
        is_used=is_used,
        paid=paid,
        n_unpaid=zeros(capacity * n_features * is_lazy, np.int64),
        monotone_method=method,
        spans=zeros(batch_size * capacity * n_features * (method != BASIC), Span.dtype),
        relations=zeros(task.n_trees * sizes.max_leaves**2 * (method != BASIC), np.uint8),
        bounded_values=zeros(batch_size * sizes.max_tasks * n_features * 2 * (method == ADVANCED), np.float64),
    )
