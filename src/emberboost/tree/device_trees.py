"""One round's trees where they are grown and used: as tables of nodes on a back end, splitting on bins."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from emberboost.binning.binned_rows import BinnedRows, Columns
from emberboost.binning.bins import Bins
from emberboost.binning.sparse.rows import SparseRows
from emberboost.formulas.language import Array, Code, f32, f64, i32, i64, kernel, u8
from emberboost.runtime.backend import Backend, Buffer
from emberboost.runtime.chunks import chunks_for
from emberboost.tree.partition.cpu_routing import add_by_blocks
from emberboost.tree.partition.routing import descend, leaf_above, pack_split
from emberboost.tree.partition.sparse import route_block
from emberboost.tree.state import Node, NodeTables, TreeState

STRETCH_BLOCK_ROWS = 1 << 14  # Of sparse rows, for a thread that reads one stretch.
INTERLEAVED_BLOCK_ROWS = 32


class DeviceTrees:
    def __init__(self, backend: Backend, bins: Bins, n_trees: int, capacity: int, n_shared: int = 1) -> None:
        """Each `n_shared` consecutive trees have the same splits."""
        self.backend = backend
        self.bins = bins
        self.n_trees = n_trees
        self.capacity = capacity
        self._n_shared = n_shared
        n_nodes = n_trees * capacity
        self.tables = NodeTables(
            capacity=capacity,
            n_words=bins.n_bitset_words,
            states=backend.zeros(n_trees, TreeState.dtype),  # Nodes from n_nodes on are left over from older trees.
            nodes=backend.zeros(n_nodes, Node.dtype),
            bitsets=backend.zeros(n_nodes * bins.n_bitset_words, np.uint32),
            packed_splits=backend.zeros(n_nodes, np.int64),
            values=backend.zeros(n_nodes, np.float64),
            features=backend.upload(bins.features),
        )
        self._biases = backend.zeros(n_trees, np.float64)
        self._no_nodes, self._no_bag = backend.empty(0, np.uint16), backend.empty(0, np.uint8)

    def shrink(self, factor: float, rounds_to_f32: bool = False, are_sure: bool = True) -> None:
        """Trees that are not sure to be complete shrink to zero, unless all of them are."""
        n_checked = 0 if are_sure else self.n_trees
        self.backend.map(shrink_node, self.n_trees * self.capacity, self.tables, factor, rounds_to_f32, n_checked)

    def add_biases(self, biases: list[float]) -> None:
        self.backend.write(self._biases, np.array(biases, np.float64))
        self.backend.map(shift_node, self.n_trees * self.capacity, self.tables, self._biases)

    def get_leaf_values(self, tree: int, leaf_values: Buffer) -> None:
        self.backend.map(exchange_leaf_value, self.capacity, self.tables, tree, leaf_values, False)

    def set_leaf_values(self, tree: int, leaf_values: Buffer) -> None:
        self.backend.map(exchange_leaf_value, self.capacity, self.tables, tree, leaf_values, True)

    def pack_splits(self) -> None:
        """Bring the tables that route rows up to date with the nodes."""
        self.backend.map(pack_node, self.n_trees * self.capacity, self.tables)

    def add_to(self, scores: Buffer, rows: BinnedRows, node_of_row: Buffer = None) -> None:
        """Add the packed rounds to scores[output, row]. Training rows go on from where growth left them."""
        trees = (self.tables, rows.columns, self.n_trees, self._n_shared, scores.size // max(rows.n_rows, 1))
        if isinstance(rows, SparseRows) and self.backend.pick(cpu=True, gpu=node_of_row is None):
            self._map_blocks(add_sparse_leaf_values, rows, *trees, scores, cost=min(3 * self.n_trees, 100))
            return
        cost = self.n_trees * (10 if node_of_row is None else 2)
        add = self.backend.pick(
            cpu=partial(add_by_blocks, self.backend), gpu=partial(self.backend.map, add_leaf_values)
        )
        add(rows.n_rows, *trees, *self._start(node_of_row), scores, cost=cost)

    def find_leaves(
        self, leaf_of_row: Buffer, tree: int, rows: BinnedRows, node_of_row: Buffer = None, in_bag: Buffer = None
    ) -> None:
        """Write each row's leaf in a packed tree, or -1 if it is out of the bag."""
        bag = (in_bag, True) if in_bag is not None and in_bag.size else (self._no_bag, False)
        arguments = (self.tables, rows.columns, tree, *bag, leaf_of_row)
        if isinstance(rows, SparseRows):
            self._map_blocks(find_sparse_leaves, rows, *arguments, cost=3)
        else:
            self.backend.map(find_leaf, rows.n_rows, *arguments, self._n_shared, *self._start(node_of_row), cost=5)

    def leaves_of(self, rows: BinnedRows) -> Buffer:
        """Return the leaf of each of any rows in the first packed tree."""
        leaf_of_row = self.backend.empty(rows.n_rows, np.int32)
        self.find_leaves(leaf_of_row, 0, rows)
        return leaf_of_row

    def _start(self, node_of_row: Buffer) -> tuple[Buffer, bool]:
        return (self._no_nodes, False) if node_of_row is None else (node_of_row, True)

    def _map_blocks(self, route: Callable[..., None], rows: SparseRows, *arguments: object, cost: int) -> None:
        size = INTERLEAVED_BLOCK_ROWS if chunks_for(self.backend, rows.n_rows).interleaved else STRETCH_BLOCK_ROWS
        labels = self.backend.empty(rows.n_rows, np.int32) if rows.labels is None else rows.labels
        self.backend.map(route, -(-rows.n_rows // size), size, labels, *arguments, cost=cost * size)

    def download(self) -> tuple[np.ndarray, np.ndarray]:
        """Return nodes[tree, node] and bitsets[tree, node * word]."""
        return self.download_later()()

    def download_later(self) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
        """Queue `download`, so that the next trees can be started before these have arrived."""
        nodes, bitsets = map(self.backend.download_later, (self.tables.nodes, self.tables.bitsets))
        n_words = self.capacity * self.bins.n_bitset_words
        return lambda: (nodes().reshape(self.n_trees, self.capacity), bitsets().reshape(self.n_trees, n_words))


@kernel
def shrink_node(i: i64, tables: NodeTables, factor: f64, rounds_to_f32: bool, n_checked: i64) -> None:
    value = tables.nodes[i].value * factor + 0.0  # Adding zero turns -0 into 0.
    for tree in range(n_checked):
        value = value if tables.states[tree].is_done > tables.states[tree].is_void else 0.0
    tables.nodes[i].value = f64(f32(value)) if rounds_to_f32 else value


@kernel
def shift_node(i: i64, tables: NodeTables, biases: Array[f64]) -> None:
    tables.nodes[i].value += biases[i // tables.capacity]


@kernel
def exchange_leaf_value(i: i64, tables: NodeTables, tree: i64, leaf_values: Array[f64], sets: bool) -> None:
    """Copy a leaf's value out, or in."""
    nodes = tables.nodes[tree * tables.capacity :]
    node = nodes[i]
    if 0 < i < tables.states[tree].n_nodes and node.commit == 0 and nodes[node.parent].commit != 0:
        if sets:
            node.value = leaf_values[node.leaf]
        else:
            leaf_values[node.leaf] = node.value


@kernel
def pack_node(i: i64, tables: NodeTables) -> None:
    index, node = i % tables.capacity, tables.nodes[i]
    nodes = tables.nodes[i - index :]
    tables.packed_splits[i] = pack_split(node, tables.features[node.feature], False) if node.commit != 0 else 0
    tables.values[i] = nodes[leaf_above(nodes, index)].value


@kernel
def add_leaf_values(
    row: i64,
    tables: NodeTables,
    columns: Columns,
    n_trees: i64,
    n_shared: i64,
    n_outputs: i64,
    node_of_row: Array[Code],
    resumes: bool,
    scores: Array[f64],
) -> None:
    at, output = row, 0
    for first in range(0, n_trees, n_shared):
        index = descend(tables, columns, first * tables.capacity, i64(node_of_row[at]) if resumes else 0, row)
        for tree in range(first, first + n_shared):
            scores[output * columns.n_rows + row] += tables.values[tree * tables.capacity + index]
            output = output + 1 if output + 1 < n_outputs else 0
        at += columns.n_rows


@kernel
def add_sparse_leaf_values(
    block: i64,
    size: i64,
    labels: Array[i32],
    tables: NodeTables,
    columns: Columns,
    n_trees: i64,
    n_shared: i64,
    n_outputs: i64,
    scores: Array[f64],
) -> None:
    start, stop = block * size, min((block + 1) * size, columns.n_rows)
    for tree in range(n_trees):
        if tree % n_shared == 0:
            route_block(tables, columns, tree, start, stop, labels)
        own_scores = scores[tree % n_outputs * columns.n_rows :]
        for row in range(start, stop):
            own_scores[row] += tables.values[tree * tables.capacity + labels[row]]


@kernel
def find_leaf(
    row: i64,
    tables: NodeTables,
    columns: Columns,
    tree: i64,
    in_bag: Array[u8],
    has_bag: bool,
    leaf_of_row: Array[i32],
    n_shared: i64,
    node_of_row: Array[Code],
    resumes: bool,
) -> None:
    root, start = tree * tables.capacity, i64(node_of_row[tree // n_shared * columns.n_rows + row]) if resumes else 0
    index = leaf_above(tables.nodes[root:], descend(tables, columns, root, start, row))
    leaf_of_row[row] = -1 if has_bag and in_bag[row] == 0 else tables.nodes[root + index].leaf


@kernel
def find_sparse_leaves(
    block: i64,
    size: i64,
    labels: Array[i32],
    tables: NodeTables,
    columns: Columns,
    tree: i64,
    in_bag: Array[u8],
    has_bag: bool,
    leaf_of_row: Array[i32],
) -> None:
    start, stop = block * size, min((block + 1) * size, columns.n_rows)
    route_block(tables, columns, tree, start, stop, labels)
    for row in range(start, stop):
        leaf_of_row[row] = (
            -1 if has_bag and in_bag[row] == 0 else tables.nodes[tree * tables.capacity + labels[row]].leaf
        )
