"""The state of a tree that grows one split at a time, beyond what all growers share.

Split s has its children at nodes 2s + 1 and 2s + 2. A histogram's three planes are followed by one word for each
feature: the number of rows that have not yet paid its lazy cost. When outputs share their splits, each plane holds
the cells of one output after another.
"""

from __future__ import annotations

from emberboost.formulas.language import Record, f64, i32, i64

BASIC, INTERMEDIATE, ADVANCED = 0, 1, 2
NO_PARENT = -1


class Step(Record):
    """What the launches of the current step work on. The first step of a tree makes its root."""

    round_number: i64
    n_outputs: i64  # That share this tree's splits.
    method: i64  # Of monotone constraints.
    n_forced: i64
    has_costs: i64
    has_lazy_costs: i64
    split_cost: f64  # For each row.
    n_stopped_early: i64  # Trees of this round that could not make all their forced splits.
    is_active: i64  # 0 in a spare step.
    is_forcing: i64
    parent: i64  # The node that was split, or NO_PARENT.
    first_child: i64
    built_side: i64  # The child whose histogram is summed from rows. The other's is the parent's less that one.
    n_parent_rows: i64  # On this shard.
    moves_rows: i64
    needs_histograms: i64
    changes_costs: i64  # The split is the first on a feature with a coupled cost.


class Span(Record):
    """The bins of one feature that can reach a node. A categorical feature's span never narrows."""

    first: i32
    last: i32
    has_missing: i32


class ForcedSplit(Record):
    node: i32
    feature: i32
    bin: i32  # The last on the left, or the one category on the left.


class Cost(Record):
    """What using a feature takes off a split's gain."""

    coupled: f64  # Until the model has used it.
    lazy: f64  # For each row that has not passed a split on it.
