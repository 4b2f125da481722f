"""XGBoost's node arrays as our trees."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.data.missing import MISSING_NAN, ZERO_BAND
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
)

MAX_CATEGORY = (1 << 24) - 1  # XGBoost's own limit.
MAX_CATEGORY_WORDS = 1 << 26  # 256 MB of bitsets, which a short list of large codes could otherwise exceed.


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
        if "loss_changes" in nodes:
            splits["gain"] = nodes.floats("loss_changes", n_nodes)[inner]
        if "sum_hessian" in nodes:
            cover = nodes.floats("sum_hessian", n_nodes)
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
        trees = [Tree(splits, leaves.copy(), boundaries, words) for _ in range(width)]
        for tree, column in zip(trees, values.T, strict=True):
            tree.leaves["value"] = column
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
    """The nodes in breadth-first order. Pruning leaves unreachable ones in the file."""
    order, seen = [0], {0}
    for node in order:
        for child in (left[node], right[node]) if left[node] != -1 else ():
            if child in seen or not 0 <= child < len(left):
                refuse(f"XGBoost's {path} has a cycle, or a child that is shared or out of range")
            seen.add(child)
            order.append(child)
    return np.array(order, np.int64)


def _largest_below(conditions: NDArray[np.float64]) -> NDArray[np.float64]:
    """Thresholds t such that x <= t exactly when XGBoost's float32(x) < condition, for every float64 x."""
    previous = np.nextafter(conditions.astype(np.float32), np.float32(-np.inf))
    overflow = 2.0**128  # Where infinity would lie among the float32s, for the purpose of rounding.
    middle = (np.maximum(previous.astype(np.float64), -overflow) + np.minimum(conditions, overflow)) / 2
    return np.where(middle.astype(np.float32) == previous, middle, np.nextafter(middle, -np.inf))
