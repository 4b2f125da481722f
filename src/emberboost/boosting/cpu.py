"""What a fit needs only on the CPU."""

from __future__ import annotations

from emberboost.base.memory import require_room
from emberboost.binning.binned_set import BinnedSet
from emberboost.params import Params
from emberboost.runtime import Backend
from emberboost.runtime.select import cpu_backend
from emberboost.tree.state import Node


def require_room_to_train(backend: Backend, params: Params, binned: BinnedSet, n_outputs: int) -> None:
    """Every fit holds the bins twice, and for each row and output a score, a gradient pair and a node."""
    if backend.device_type == "cpu":
        n_nodes = 2 * min(params.num_leaves, binned.n_rows)
        require_room(
            2 * binned.n_bytes + 20 * binned.n_rows * n_outputs + n_outputs * n_nodes * Node.dtype.itemsize,
            f"Training {n_outputs:,} outputs on {binned.n_rows:,} rows of {binned.n_features:,} columns",
            "Use fewer rows or columns, or lower num_class or num_leaves.",
        )


def with_threads(backend: Backend, n_threads: int) -> Backend:
    return cpu_backend(n_threads) if backend.device_type == "cpu" else backend
