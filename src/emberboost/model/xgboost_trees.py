"""XGBoost's node arrays as our trees, and the other way round."""

from __future__ import annotations

import heapq
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.data.missing import MISSING_NAN, MISSING_NONE, ZERO_BAND
from emberboost.model.checks import MAX_LEAVES, MAX_OUTPUTS, excerpt, read_count, refuse
from emberboost.model.tree import (
    CATEGORICAL,
    CATEGORY_NAN_LEFT,
    DEFAULT_LEFT,
    KEEPS_TINY_VALUES,
    LEAF,
    MISSING_SHIFT,
    SPLIT,
    Tree,
    outside_zero_band,
)

MAX_CATEGORY = (1 << 24) - 1  # XGBoost's own limit.
MAX_CATEGORY_WORDS = 1 << 26  # 256 MB of bitsets, which a short list of large codes could otherwise exceed.
NO_PARENT = 2**31 - 1
LARGEST_F32 = np.finfo(np.float32).max

Nodes = dict[str, Any]  # One tree as XGBoost stores it: mostly arrays with an entry for each node.


class Section:
    """A JSON object whose members are read with their types checked."""

    def __init__(self, members: object, path: str) -> None:
        if not isinstance(members, dict):
            refuse(f"XGBoost's {path} should be an object, not {excerpt(members)}")
        self.members: dict[str, Any] = members
        self.path = path

    def __contains__(self, name: str) -> bool:
        return name in self.members

    def get(self, name: str) -> Any:
        if name not in self.members:
            refuse(f"XGBoost's {self.path} has no {name!r}")
        return self.members[name]

    def section(self, name: str) -> Section:
        return Section(self.get(name), name)

    def text(self, name: str) -> str:
        return self._typed(name, str, "text")

    def items(self, name: str) -> list[Any]:
        return self._typed(name, list, "a list") if name in self else []

    def count(self, name: str, least: int, most: int, default: int | None = None) -> int:
        if default is not None and name not in self:
            return default
        return read_count(self.get(name), f"{name} in XGBoost's {self.path}", least, most)

    def integers(self, name: str, size: int | None = None) -> NDArray[np.int64]:
        return self._numbers(name, "biu", size).astype(np.int64)

    def floats(self, name: str, size: int | None = None) -> NDArray[np.float64]:
        """XGBoost's values are float32, whatever digits the file gives."""
        return self._numbers(name, "iuf", size).astype(np.float32).astype(np.float64)

    def _typed(self, name: str, kind: Any, described: str) -> Any:
        if not isinstance(self.get(name), kind):
            refuse(f"{name} in XGBoost's {self.path} should be {described}, not {excerpt(self.get(name))}")
        return self.get(name)

    def _numbers(self, name: str, kinds: str, size: int | None) -> NDArray[Any]:
        values = self._typed(name, list | np.ndarray, "a list")
        is_flat = isinstance(values, np.ndarray) or {int, float, bool}.issuperset(map(type, values))
        if not is_flat or (len(values := np.asarray(values)) and values.dtype.kind not in kinds):
            refuse(f"{name} in XGBoost's {self.path} should hold {'numbers' if 'f' in kinds else 'integers'}")
        if size is not None and len(values) != size:
            refuse(f"{name} in XGBoost's {self.path} should have {size:,} values, but has {len(values):,}")
        return values


class TreeReader:
    """Converts the trees of one model, within one budget for their category sets."""

    def __init__(self, n_features: int) -> None:
        self.n_features = n_features
        self.words_left = MAX_CATEGORY_WORDS

    def read(self, nodes: Section) -> list[Tree]:
        """One tree, or one for each output if the leaves are vectors."""
        sizes = nodes.section("tree_param")
        n_nodes = sizes.count("num_nodes", 1, 2 * MAX_LEAVES - 1)
        width = max(sizes.count("size_leaf_vector", 0, MAX_OUTPUTS, default=1), 1)
        left, right = nodes.integers("left_children", n_nodes), nodes.integers("right_children", n_nodes)
        order = _reachable(left.tolist(), right.tolist(), nodes.path)
        inner, outer = order[left[order] != -1], np.sort(order[left[order] == -1])
        renumbered = np.zeros(n_nodes, np.int64)
        renumbered[inner], renumbered[outer] = np.arange(len(inner)), ~np.arange(len(outer))

        splits, leaves = np.zeros(len(inner), SPLIT), np.zeros(len(outer), LEAF)
        splits["feature"] = np.clip(nodes.integers("split_indices", n_nodes)[inner], -1, self.n_features)
        splits["left"], splits["right"] = renumbered[left[inner]], renumbered[right[inner]]
        conditions = nodes.floats("split_conditions", n_nodes)
        splits["threshold"] = _largest_below(conditions[inner])
        goes_left = nodes.integers("default_left", n_nodes)[inner] != 0
        is_tiny = np.abs(splits["threshold"]) <= 2 * ZERO_BAND
        splits["decision_type"] = MISSING_NAN << MISSING_SHIFT | goes_left * DEFAULT_LEFT | is_tiny * KEEPS_TINY_VALUES
        if "loss_changes" in nodes:  # This and the cover are sums over the outputs.
            splits["gain"] = nodes.floats("loss_changes", n_nodes)[inner] / width
        if "sum_hessian" in nodes:
            cover = nodes.floats("sum_hessian", n_nodes) / width
            splits["weight"], leaves["weight"] = cover[inner], cover[outer]
        boundaries, words = self._read_category_sets(nodes, inner, splits)

        if width == 1:
            values = conditions[outer, None]
        elif "leaf_weights" in nodes:  # A leaf's row is kept where a split has its right child.
            if right[outer].min() < 0 or right[outer].max() >= len(outer):
                refuse(f"XGBoost's {nodes.path} has a leaf index out of range")
            values = nodes.floats("leaf_weights", len(outer) * width).reshape(-1, width)[right[outer]]
        else:
            values = nodes.floats("base_weights", n_nodes * width).reshape(-1, width)[outer]
        self._spend(len(words) * (width - 1))
        trees = [Tree(splits.copy(), leaves.copy(), boundaries, words) for _ in range(width)]
        node_values = nodes.floats("base_weights") if "base_weights" in nodes else conditions[:0]
        for output, tree in enumerate(trees):
            tree.leaves["value"] = values[:, output]
            if len(node_values) == n_nodes * width:
                tree.splits["value"] = node_values[inner * width + output]
        return trees

    def _spend(self, n_words: int) -> None:
        self.words_left -= n_words
        if self.words_left < 0:
            refuse(f"its category sets would take more than {MAX_CATEGORY_WORDS * 4 >> 20} MB")

    def _read_category_sets(
        self, nodes: Section, inner: NDArray[Any], splits: NDArray[Any]
    ) -> tuple[NDArray[np.int32], NDArray[np.uint32]]:
        """Rewrite the categorical splits in place. XGBoost sends the set right, so the children swap."""
        boundaries, words = [0], [np.zeros(0, np.uint32)]
        n_nodes = nodes.section("tree_param").count("num_nodes", 1, 2 * MAX_LEAVES)
        chosen = np.flatnonzero(nodes.integers("split_type", n_nodes)[inner]) if "split_type" in nodes else inner[:0]
        if len(chosen):
            codes, owners = nodes.integers("categories"), nodes.integers("categories_nodes").tolist()
            starts, sizes = (
                nodes.integers(f"categories_{part}", len(owners)).tolist() for part in ("segments", "sizes")
            )
            if min(starts + sizes, default=0) < 0 or sum(sizes) > len(codes):
                refuse(f"XGBoost's {nodes.path} has category segments out of range")
            sets = {node: codes[start : start + size] for node, start, size in zip(owners, starts, sizes, strict=True)}
        for split in chosen:
            members = sets.get(int(inner[split]), codes[:0])
            if not len(members) or members.min() < 0 or members.max() > MAX_CATEGORY:
                refuse(f"XGBoost's {nodes.path} has a categorical split without valid categories")
            self._spend(int(members.max()) // 32 + 1)
            words.append(np.zeros(members.max() // 32 + 1, np.uint32))
            np.bitwise_or.at(words[-1], members // 32, (1 << members % 32).astype(np.uint32))
            node = splits[split]
            node["left"], node["right"], node["threshold"] = node["right"], node["left"], len(boundaries) - 1
            nan_flag = 0 if node["decision_type"] & DEFAULT_LEFT else CATEGORY_NAN_LEFT
            node["decision_type"] = CATEGORICAL | MISSING_NAN << MISSING_SHIFT | nan_flag
            boundaries.append(boundaries[-1] + len(words[-1]))
        return np.array(boundaries, np.int32), np.concatenate(words)


def _reachable(left: list[int], right: list[int], path: str) -> NDArray[np.int64]:
    """The nodes, parents first, with the splits in the order that they were made. Pruning leaves others in the file."""
    order, waiting, seen = [], [(left[0], 0)], {0}
    while waiting:
        order.append(node := heapq.heappop(waiting)[1])
        for child in (left[node], right[node]) if left[node] != -1 else ():
            if child in seen or not 0 <= child < len(left):
                refuse(f"XGBoost's {path} has a cycle, or a child that is shared or out of range")
            seen.add(child)
            heapq.heappush(waiting, (left[child], child))
    return np.array(order, np.int64)


def _largest_below(conditions: NDArray[np.float64]) -> NDArray[np.float64]:
    """Thresholds t such that x <= t exactly when XGBoost's float32(x) < condition, for every float64 x."""
    previous = np.nextafter(conditions.astype(np.float32), np.float32(-np.inf))
    overflow = 2.0**128  # Where infinity would lie among the float32s, for the purpose of rounding.
    middle = (np.maximum(previous.astype(np.float64), -overflow) + np.minimum(conditions, overflow)) / 2
    return np.where(middle.astype(np.float32) == previous, middle, np.nextafter(middle, -np.inf))


def node_ids(tree: Tree) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """XGBoost's number of each split and of each leaf. The children of split s are nodes 2s + 1 and 2s + 2."""
    splits = tree.splits
    children = np.column_stack([splits["left"], splits["right"]])
    is_swapped = splits["decision_type"] & CATEGORICAL != 0
    children[is_swapped] = children[is_swapped, ::-1]
    ids = np.zeros(2 * len(splits) + 1, np.int32)
    ids[children.ravel()] = np.arange(1, len(ids))  # A leaf's negative index counts from the end.
    return ids[: len(splits)], ids[len(splits) :][::-1]


def write_nodes(trees: list[Tree], n_features: int, number: int = 0) -> Nodes:
    """One tree, or several that share their splits as one with vector leaves."""
    tree, splits, width = trees[0], trees[0].splits, len(trees)
    inner, outer = node_ids(tree)
    kind, lefts = splits["decision_type"], 2 * np.arange(len(inner)) + 1
    is_set = kind & CATEGORICAL != 0
    in_order = np.argsort(outer)

    def by_node(dtype: Any, of_splits: Any, of_leaves: Any = 0, shape: tuple[int, ...] = ()) -> NDArray[Any]:
        values = np.empty((len(inner) + len(outer), *shape), dtype)
        values[inner], values[outer] = of_splits, of_leaves
        return values

    def stacked(part: str, field: str) -> NDArray[np.float64]:
        return np.column_stack([getattr(own, part)[field] for own in trees])

    reads_nan_as_zero = (kind >> MISSING_SHIFT) & 3 == MISSING_NONE
    goes_left = np.where(reads_nan_as_zero, splits["threshold"] >= 0, kind & DEFAULT_LEFT != 0)
    values = by_node(np.float32, stacked("splits", "value"), stacked("leaves", "value"), (width,))
    conditions = np.where(is_set, 0, _smallest_above(splits["threshold"], kind & KEEPS_TINY_VALUES == 0))
    set_splits = np.flatnonzero(is_set)[np.argsort(inner[is_set])]
    sets = [tree.categories(split) for split in set_splits]
    sizes = np.array([len(codes) for codes in sets], np.int64)
    nodes: Nodes = {
        "base_weights": values.ravel(),
        "categories": np.array([code for codes in sets for code in codes], np.int32),
        "categories_nodes": inner[set_splits],
        "categories_segments": np.cumsum(sizes) - sizes,
        "categories_sizes": sizes,
        "default_left": by_node(np.uint8, np.where(is_set, kind & CATEGORY_NAN_LEFT == 0, goes_left)),
        "id": number,
        "left_children": by_node(np.int32, lefts, -1),
        "loss_changes": by_node(np.float32, stacked("splits", "gain").sum(axis=1)),
        "parents": np.array([NO_PARENT if width == 1 else -1, *np.repeat(inner, 2)], np.int32),
        "right_children": by_node(np.int32, lefts + 1, -1 if width == 1 else np.argsort(in_order)),
        "split_conditions": by_node(np.float32, conditions, values[outer, 0] if width == 1 else 0),
        "split_indices": by_node(np.int32, splits["feature"]),
        "split_type": by_node(np.uint8, is_set),
        "sum_hessian": by_node(np.float32, *(stacked(part, "weight").sum(axis=1) for part in ("splits", "leaves"))),
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(n_features),
            "num_nodes": str(len(values)),
            "size_leaf_vector": str(width),
        },
    }
    return nodes | {"leaf_weights": values[outer[in_order]].ravel()} if width > 1 else nodes


@np.errstate(over="ignore", under="ignore")
def _smallest_above(thresholds: NDArray[np.float64], rounds_to_zero: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Conditions c such that x < c exactly when x <= threshold, for every float32 x short of the largest."""
    thresholds = outside_zero_band(thresholds, rounds_to_zero)
    nearest = thresholds.astype(np.float32)
    above = np.where(nearest > thresholds, nearest, np.nextafter(nearest, np.float32(np.inf)))
    return np.clip(above, -LARGEST_F32, LARGEST_F32)
