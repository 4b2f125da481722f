"""Grow trees on a GPU in waves: each set of launches expands many nodes, of every tree of the round."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from emberboost.base.errors import DeviceError
from emberboost.compiler.signatures import scalar_name
from emberboost.runtime.gpu.backend import GROUP_THREADS, GpuBackend
from emberboost.runtime.gpu.program import Program
from emberboost.tree import fixed_point
from emberboost.tree import gain as gains
from emberboost.tree import plan as growth
from emberboost.tree.constraints import feature_choice
from emberboost.tree.evaluate import split_search
from emberboost.tree.grower import HISTOGRAM_WORDS, Grower, GrowthTask
from emberboost.tree.histogram.gpu import lay_out_tiles, pool_budget
from emberboost.tree.partition import routing
from emberboost.tree.shard_waves import move_histograms, place_own_rows
from emberboost.tree.state import NO_SLOT, Candidate, Child, Tile

MAX_EXPANSIONS = 512  # In one wave of one tree: the route kernel counts each child's rows in local memory.
EXPANSIONS_PER_LEAF = 4  # Room for nodes that are expanded in vain.
FLUSH_COST = 2048  # Clearing and flushing a tile takes about as long as summing this many rows.
MIN_SHARE = 768  # Of the histogram work, in rows, that repays a group of its own.
DEFERRAL = 0.8  # Of the last tree's least gain: smaller gains are not expanded ahead of need...
MIN_TILES_TO_DEFER = 8  # ...where rows are so wide that summing them in vain costs more than extra waves.
ROWS_PER_THREAD = 8
PLAIN_WIDTH = 8  # Byte-sized features to a group of the plain search.
NARROW_WIDTH = 4  # And of the general one.
MAX_PLANNED_CANDIDATES = 8192  # In one wave; more are read by a launch of their own.
OWNED_PIECES_PER_GROUP = 16
GROUPS_PER_UNIT = 8
MAX_BATCH = 64  # Trees to a launch.
WAVE_BYTES = 256 << 20  # For one tree's candidates.

_FORMULAS = (
    *(fixed_point.exponent_of, fixed_point.scale_gradients, fixed_point.scale_hessians),
    *(fixed_point.fixed_gradient, fixed_point.fixed_hessian),
    *(growth.begin_tree, growth.open_root, growth.can_split, growth.adopt_split, growth.offer, growth.pick_splits),
    *(growth.assign_slots, growth.end_tree),
    *(routing.pack_step, routing.side_of, routing.left_child_of),
    *(split_search.try_bin, gains.gain_terms, split_search.propose_threshold, split_search.scan_categories),
    *(split_search.is_sortable, split_search.category_key, split_search.n_ordered_categories),
    *(feature_choice.choose_features, feature_choice.is_searched),
)


@cache
def growth_program(tile_width: int, node_type: np.dtype[Any]) -> Program:
    constants = {
        "THREADS": GROUP_THREADS,
        "PLAIN_WIDTH": PLAIN_WIDTH,
        "ANY": split_search.ANY,
        "TILE_WIDTH": tile_width,
        "MAX_EXPANSIONS": MAX_EXPANSIONS,
        "FLUSH_COST": FLUSH_COST,
        "MIN_SHARE": MIN_SHARE,
        "ROWS_PER_THREAD": ROWS_PER_THREAD,
        "CENSUS_SIZE": fixed_point.CENSUS_SIZE,
        "NO_SLOT": NO_SLOT,
        "IN_FULL": routing.IN_FULL,
        "LISTS_LEFT": routing.LISTS_LEFT,
        "PLANE_SHIFT": routing.PLANE_SHIFT,
    }
    files = (
        "tree/state.h",
        "tree/root.cl",
        "tree/partition/gpu.cl",
        "tree/histogram/gpu.cl",
        "tree/evaluate/gpu.cl",
        "tree/evaluate/categories.cl",
        "tree/plan.cl",
    )
    return Program(files, _FORMULAS, (Tile,), tuple(constants.items()), (("Code", scalar_name(node_type)),))


def tile_bytes(width: int) -> int:
    return 4 * (HISTOGRAM_WORDS * 256 * width + 1)


class GpuGrower(Grower):
    def __init__(self, backend: GpuBackend, task: GrowthTask) -> None:
        self._is_ordered = bool(task.rules["is_ordered"][0])
        n_expansions = (int(task.rules["max_leaves"][0]) - 1) * (EXPANSIONS_PER_LEAF if self._is_ordered else 1)
        super().__init__(backend, task, node_capacity=2 * n_expansions + 1)
        self.numbers_splits = self._is_ordered
        self._backend = backend
        widest = next((w for w in (32, 16) if tile_bytes(w) < backend.limits.local_bytes), 8)
        self._width = min(task.collective.gather(widest))  # Shards add up histograms of one layout.
        self._program = growth_program(self._width, self.node_of_row.dtype)
        lanes = task.rows.lane_features(self._width)
        tiles, self.rules["n_cells"] = lay_out_tiles(self.features, lanes, self._width)
        self._tiles = backend.upload(tiles)
        self._packed = task.rows.packed(backend, self._width)
        is_plain = self.size("is_plain") and not self.size("extra_trees")
        search, width = ("search_plainly", PLAIN_WIDTH) if is_plain else ("search_thresholds", NARROW_WIDTH)
        is_numeric = self.features["categorical_index"] < 0
        narrow = np.where((lanes >= 0) & is_numeric[lanes], lanes, -1).reshape(-1, width)
        wide = np.flatnonzero(is_numeric & (self.features["n_planes"] > 1))
        searches = ((search, narrow[narrow.max(axis=1, initial=-1) >= 0], width), ("search_thresholds", wide, 1))
        self._searches = [(name, backend.upload(f.astype(np.int32)), width) for name, f, width in searches if f.size]
        limits = backend.limits
        self._n_builders = limits.n_units * max(
            min(1024 // limits.max_group, limits.local_bytes // tile_bytes(self._width)), 1
        )
        self._carries = backend.zeros(self._n_builders * 2 * 256 * self._width, np.int64)
        root_share = task.rows.n_rows * self._tiles.size * task.n_trees // self._n_builders
        self.rules["max_owned_rows"] = max(root_share // OWNED_PIECES_PER_GROUP, MIN_SHARE)
        self.rules["deferral"] = DEFERRAL if self._tiles.size >= MIN_TILES_TO_DEFER else 0
        self._allocate(*self._plan_memory())
        self._round = backend.zeros(1, np.int64)
        self._parcel: Any = None  # The histograms that shards add up in one wave.
        self._is_random = bool(self.size("limits_features") or self.size("extra_trees"))
        # A guess at the next tree's.
        self._n_waves = min(self.size("max_depth"), self.size("max_leaves").bit_length()) - 1
        self._graphs: tuple[Callable[[], None], Callable[[], None]] | None = None

    def _plan_memory(self) -> tuple[int, dict[str, tuple[int, Any]]]:
        """Size the pool and the waves. Return the trees in a batch, and the size and type of each array of one tree."""
        task, limits, n_features = self.task, self._backend.limits, len(self.features)
        ceiling = min(limits.memory_bytes // 8, limits.max_allocation)
        order_size = 2 * self.size("n_categorical") * self.size("max_categories")
        n_affordable = WAVE_BYTES // (2 * (n_features * Candidate.dtype.itemsize + 4 * order_size))
        n_slots = pool_budget(task, ceiling) // (8 * self.slot_words)
        n_useful = self.trees.capacity // 2 + 1
        if not self._is_ordered:  # The last level needs no histograms.
            n_useful = min(n_useful, 1 << min(self.size("max_depth") - 1, 30))
        self.plan_pool(n_slots, max(min(MAX_EXPANSIONS, self.size("max_leaves") - 1, n_affordable), 1), n_useful)
        n_children = 2 * self.size("max_expansions")
        arrays: dict[str, tuple[int, Any]] = {
            "census": (fixed_point.CENSUS_SIZE, np.int64),
            "heap": (self.size("max_leaves"), np.int32),
            "children": (n_children, Child.dtype),
            "cursors": (n_children, np.uint32),
            "list": (task.rows.n_rows + n_children * FLUSH_COST, np.uint32),
            "pool": (self.size("n_slots") * self.slot_words, np.int64),
            "candidates": (n_children * n_features, Candidate.dtype),
            "orders": (n_children * order_size, np.int32),
            "splittable": (self.trees.capacity * n_features, np.uint8),
            "tree_features": (n_features, np.uint8),
            "node_features": (n_children * n_features, np.uint8),
        }
        n_fitting = ceiling // sum(size * np.dtype(kind).itemsize for size, kind in arrays.values())
        if task.pool_bytes:
            n_fitting = min(n_fitting, n_slots // self.size("n_slots"))
        return min(task.collective.gather(max(min(task.n_trees, MAX_BATCH, n_fitting), 1))), arrays

    def _allocate(self, batch: int, arrays: dict[str, tuple[int, Any]]) -> None:
        backend, task, trees = self._backend, self.task, self.trees
        self._batch = batch
        self._arrays = {name: backend.empty(batch * size, kind) for name, (size, kind) in arrays.items()}
        backend.clear(self._arrays["census"])
        self._inputs = (
            backend.upload(self.rules),
            backend.upload(self.features),
            task.rows.planes,
            task.rows.n_rows,
            task.in_bag,
        )
        self._state = (
            self.growths,
            task.gradients,
            self.node_of_row,
            trees.nodes,
            trees.steps,
            trees.bitsets,
            *self._arrays.values(),
        )
        self._groups = backend.upload(task.groups)
        self._n_groups = max(backend.limits.n_units * GROUPS_PER_UNIT // batch, 1)  # For each tree.
        if n_categorical := self.size("n_categorical"):
            max_bins = task.rows.bins.max_categorical_bins
            n_fitting = max(WAVE_BYTES // (16 * max_bins * batch), 1)
            self._n_category_groups = min(self._n_groups, 2 * self.size("max_expansions") * n_categorical, n_fitting)
            size = batch * self._n_category_groups * max_bins
            features = backend.upload(np.flatnonzero(self.features["categorical_index"] >= 0).astype(np.int32))
            self._category_arguments = (
                features,
                backend.empty(size, np.float64),
                backend.empty(2 * size, np.int32),
                max_bins,
            )

    # Steering

    @property
    def _is_replayable(self) -> bool:
        return self._batch == self.task.n_trees and self.task.collective.n_workers == 1

    def start(self, round_number: int) -> None:
        if self._is_random:
            self._backend.write(self._round, np.array([round_number], np.int64))
        if self._is_replayable:
            if self._graphs is None:
                trees = range(self.task.n_trees)
                self._graphs = (
                    self.record(self._backend, self._open, trees),
                    self.record(self._backend, self._wave, trees),
                )
            self._graphs[0]()
            for _ in range(self._n_waves):  # Spare waves do nothing.
                self._graphs[1]()

    def finish(self) -> np.ndarray:
        if self._graphs is None:
            for first in range(0, self.task.n_trees, self._batch):
                trees = range(first, min(first + self._batch, self.task.n_trees))
                self._open(trees)
                growths = self._complete(trees, partial(self._wave, trees), n_waves_at_once=1)
            return growths
        growths = self._complete(range(self.task.n_trees), self._graphs[1], n_waves_at_once=2)
        self._n_waves = max(*growths["n_waves"].tolist(), self._n_waves - 1)
        return growths

    def _complete(self, trees: range, queue_wave: Callable[[], None], n_waves_at_once: int) -> np.ndarray:
        for _ in range(self.trees.capacity):  # Each wave adds nodes, so only a broken device gets past this.
            growths = self._backend.download_later(self.growths)()
            if all(growths["is_done"][trees.start : trees.stop].tolist()):
                return growths
            for _ in range(n_waves_at_once):
                queue_wave()
        raise DeviceError(
            f"The {self._backend.device_type} device did not finish a tree. "
            "Run `emberboost selftest`, or use device_type='cpu'."
        )

    # Launches

    def _launch(self, name: str, groups: int, trees: range, *extra: Any) -> None:
        kernel = self._backend.kernel(self._program, name)
        kernel((groups, len(trees)), GROUP_THREADS, *self._inputs, trees.start, *self._state, *extra)

    def _open(self, trees: range) -> None:
        n_rows = self.task.rows.n_rows
        self._launch("take_census", min(self._n_groups, 1 + max(n_rows, self.slot_words) // (4 * GROUP_THREADS)), trees)
        if self.task.collective.n_workers > 1:
            census = self._arrays["census"]
            self._backend.write(census, self.task.collective.sum(self._backend.download(census)))
        self._launch("begin_trees", 1, trees, self._round)
        if self.task.collective.n_workers > 1:
            self._find_built_slots(trees)
        self._build(trees)
        self._launch("open_roots", 1, trees)
        self._search(trees, n_children=1)

    def _wave(self, trees: range) -> None:
        if self.task.collective.n_workers > 1:
            self._find_built_slots(trees)
            self._launch("route_rows", self._n_groups, trees, True)
            self._place_own_rows(trees)
        self._launch("route_rows", self._n_groups, trees, False)
        self._build(trees)
        self._search(trees, n_children=2 * self.size("max_expansions"))

    def _build(self, trees: range) -> None:
        arguments = (
            *self._inputs,
            trees.start,
            *self._state,
            len(trees),
            self._tiles,
            self._tiles.size,
            self._packed,
            self._carries,
        )
        kernel = self._backend.kernel(self._program, "build_histograms")
        kernel(self._n_builders, self._backend.limits.max_group, *arguments, local_bytes=tile_bytes(self._width))
        if self.task.collective.n_workers > 1:
            self._reduce_histograms()

    def _search(self, trees: range, n_children: int) -> None:
        if self.size("limits_features"):
            self._launch("choose_features", -(-n_children // GROUP_THREADS), trees, self._groups)
        for name, features, width in self._searches:
            self._launch(
                name, min(self._n_groups, n_children * features.size // width), trees, features, features.size, width
            )
        if self.size("n_categorical"):
            self._launch("search_categories", self._n_category_groups, trees, *self._category_arguments)
        plan_adopts = min(n_children, self.size("max_leaves")) * len(self.features) <= MAX_PLANNED_CANDIDATES
        if not plan_adopts:
            self._launch("adopt_splits", min(self._n_groups, -(-n_children // 2)), trees)
        self._launch("plan_best_first" if self._is_ordered else "plan_all", 1, trees, plan_adopts)

    # Shards. A wave waits for the device twice: to learn what it builds, and for those histograms.

    def _find_built_slots(self, trees: range) -> None:
        """Note where in the pool this wave's histograms from rows will start."""
        growths = self._backend.download(self.growths, trees.start, trees.stop)
        children = self._backend.download(self._arrays["children"]).reshape(self._batch, -1)[: len(trees)]
        is_current = np.arange(children.shape[1]) < (growths["n_children"] * (growths["is_done"] == 0))[:, None]
        tree, child = np.nonzero(is_current & (children["list_end"] > children["list_start"]))
        starts = (tree * self.size("n_slots") + children["slot"][tree, child]) * self.slot_words
        self._n_built_words = len(starts) * self.slot_words
        if self._parcel is None or self._parcel.size < self._n_built_words:
            self._parcel = self._backend.empty(2 * self._n_built_words, np.int64)
            self._built_starts = self._backend.empty(2 * len(starts), np.int64)
        self._backend.write(self._built_starts, starts.astype(np.int64))

    def _place_own_rows(self, trees: range) -> None:
        lists = (self.growths, self._arrays["children"], self._arrays["cursors"])
        capacity = 2 * self.size("max_expansions")
        self._backend.map(place_own_rows, len(trees), trees.start, capacity, FLUSH_COST, *lists)

    def _reduce_histograms(self) -> None:
        backend, n_words = self._backend, self._n_built_words
        places = (self._built_starts, self.slot_words, self._arrays["pool"], self._parcel)
        backend.map(move_histograms, n_words, *places, False)
        self.task.collective.all_reduce([own := backend.download(self._parcel, 0, n_words)])
        backend.write(self._parcel, own)
        backend.map(move_histograms, n_words, *places, True)
