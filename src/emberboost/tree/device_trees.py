"""One round's trees where they are grown and used: as tables of nodes on a back end, splitting on bins."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from emberboost.binning.binned_rows import BinnedRows
from emberboost.binning.bins import Bins
from emberboost.binning.sparse.rows import SparseRows
from emberboost.runtime.backend import Backend, Buffer
from emberboost.tree.constraints.renewal import bound_renewed_values
from emberboost.tree.partition.routing import (
    add_leaf_values,
    exchange_leaf_value,
    find_leaf,
    rescale_node,
    route_to_leaf,
    seal_node,
)
from emberboost.tree.partition.sparse import add_sparse_leaf_values, find_sparse_leaves
from emberboost.tree.state import Node, TreeState


class DeviceTrees:
    """Tree k's root is node k * capacity, and its nodes refer to each other from there."""

    def __init__(
        self, backend: Backend, bins: Bins, n_trees: int, capacity: int, features: np.ndarray | None = None
    ) -> None:
        """`features` are the bins' own with monotone constraints, which new leaf values must then obey."""
        features = bins.features if features is None else features
        self._is_monotone = bool(features["monotone"].any())
        self.backend = backend
        self.bins = bins
        self.n_trees = n_trees
        self.capacity = capacity
        n_nodes = n_trees * capacity
        self.nodes = backend.zeros(n_nodes, Node.dtype)
        self.growths = backend.zeros(n_trees, TreeState.dtype)  # Nodes from n_nodes on are left over from older trees.
        self.bitsets = backend.zeros(n_nodes * bins.n_bitset_words, np.uint32)  # The bins that go left.
        self.steps = backend.zeros(n_nodes, np.int64)
        self._values = backend.zeros(n_nodes, np.float64)
        self._features = backend.upload(features)
        self._biases = backend.zeros(n_trees, np.float64)
        self._no_rows, self._no_nodes = backend.empty(0, np.int32), backend.empty(0, np.uint16)

    def shrink(self, factor: float) -> None:
        self.backend.map(rescale_node, self.nodes.size, self.nodes, factor, 0.0, self._biases, self.capacity)

    def add_biases(self, biases: list[float]) -> None:
        self.backend.write(self._biases, np.array(biases, np.float64))
        self.backend.map(rescale_node, self.nodes.size, self.nodes, 1.0, 1.0, self._biases, self.capacity)

    def get_leaf_values(self, tree: int, leaf_values: Buffer) -> None:
        self._exchange_leaf_values(tree, leaf_values, sets=False)

    def set_leaf_values(self, tree: int, leaf_values: Buffer) -> None:
        self._exchange_leaf_values(tree, leaf_values, sets=True)
        if self._is_monotone:
            self.backend.map(
                bound_renewed_values, 1, self.nodes, self.growths, tree, tree * self.capacity, self._features
            )

    def _exchange_leaf_values(self, tree: int, leaf_values: Buffer, sets: bool) -> None:
        arguments = (self.nodes, self.growths, tree, tree * self.capacity, leaf_values, sets)
        self.backend.map(exchange_leaf_value, self.capacity, *arguments)

    def seal(self) -> None:
        """Bring the tables that route rows up to date with the nodes."""
        self.backend.map(
            seal_node, self.nodes.size, self.nodes, self._features, self.capacity, self.steps, self._values
        )

    def add_to(self, scores: Buffer, rows: BinnedRows, subset: Buffer = None, node_of_row: Buffer = None) -> None:
        """Add the sealed trees to scores[tree, row], for all rows or, if they are dense, the i32 ids in `subset`."""
        if isinstance(rows, SparseRows):
            assert subset is None
            sums = (self.n_trees, self._values, scores)
            rows.route(self.backend, add_sparse_leaf_values, self._sparse_routing, sums, self.n_trees)
            return
        chosen = (self._no_rows, False) if subset is None else (subset, True)
        resumed = (self._no_nodes, False) if node_of_row is None else (node_of_row, True)
        n_rows = rows.n_rows if subset is None else subset.size
        arguments = (scores, self.n_trees, *chosen, *resumed, self._values, *self._routing(rows))
        self.backend.map(add_leaf_values, n_rows, *arguments, cost=self.n_trees * (10 if node_of_row is None else 2))

    def find_leaves(
        self, leaf_of_row: Buffer, tree: int, rows: BinnedRows, node_of_row: Buffer, in_bag: Buffer
    ) -> None:
        """Write each training row's leaf in a sealed tree. `in_bag` is empty when all rows are in it."""
        if isinstance(rows, SparseRows):
            rows.route(
                self.backend, find_sparse_leaves, self._sparse_routing, (tree, in_bag, in_bag.size > 0, leaf_of_row)
            )
            return
        arguments = (leaf_of_row, tree, node_of_row, in_bag, in_bag.size > 0, *self._routing(rows))
        self.backend.map(find_leaf, rows.n_rows, *arguments, cost=3)

    def leaves_of(self, rows: BinnedRows) -> Buffer:
        """Return the leaf of each of any rows in the first sealed tree."""
        leaf_of_row = self.backend.empty(rows.n_rows, np.int32)
        if isinstance(rows, SparseRows):
            self.find_leaves(leaf_of_row, 0, rows, None, self.backend.empty(0, np.uint8))
        else:
            self.backend.map(route_to_leaf, rows.n_rows, *self._routing(rows)[1:], leaf_of_row, cost=10)
        return leaf_of_row

    @property
    def _sparse_routing(self) -> tuple[Any, ...]:
        return (self.capacity, self.growths, self.nodes, self._features, self.bitsets, self.bins.n_bitset_words)

    def _routing(self, rows: BinnedRows) -> tuple[Any, ...]:
        tables = (self.steps, self.nodes, self._features, self.bitsets, self.bins.n_bitset_words)
        return (self.capacity, rows.planes, rows.n_rows, *tables)

    def download(self) -> tuple[np.ndarray, np.ndarray]:
        """Return nodes[tree, node] and bitsets[tree, node * word]."""
        return self.download_later()()

    def download_later(self) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
        """Queue `download`, so that the next trees can be started before these have arrived."""
        nodes, bitsets = self.backend.download_later(self.nodes), self.backend.download_later(self.bitsets)
        n_words = self.capacity * self.bins.n_bitset_words
        return lambda: (nodes().reshape(self.n_trees, self.capacity), bitsets().reshape(self.n_trees, n_words))
