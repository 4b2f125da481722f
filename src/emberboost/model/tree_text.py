"""One tree as the block of `name=values` lines that LightGBM's model text uses."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.model.checks import MAX_LEAVES, MAX_NODES, excerpt, read_count, refuse
from emberboost.model.tree import LEAF, NO_BOUNDARIES, NO_WORDS, SPLIT, LinearLeaves, Tree

# The lines that hold one record field each, in the file's order: (line, Tree attribute, field).
_COLUMNS = (
    ("split_feature", "splits", "feature"),
    ("split_gain", "splits", "gain"),
    ("threshold", "splits", "threshold"),
    ("decision_type", "splits", "decision_type"),
    ("left_child", "splits", "left"),
    ("right_child", "splits", "right"),
    ("leaf_value", "leaves", "value"),
    ("leaf_weight", "leaves", "weight"),
    ("leaf_count", "leaves", "count"),
    ("internal_value", "splits", "value"),
    ("internal_weight", "splits", "weight"),
    ("internal_count", "splits", "count"),
)
_REQUIRED = frozenset({"split_feature", "threshold", "left_child", "right_child", "leaf_value"})


def join_numbers(values: Iterable[float], separator: str = " ") -> str:
    """The shortest digits that read back exactly, and whole numbers without a point."""
    return (separator.join(map(repr, values)) + separator).replace(".0" + separator, separator)[: -len(separator)]


def write_tree(tree: Tree) -> str:
    lines = {"num_leaves": str(tree.n_leaves), "num_cat": str(tree.n_categorical)}
    for name, part, field in _COLUMNS:
        lines[name] = join_numbers(getattr(tree, part)[field].tolist())
    if tree.n_categorical:
        lines["cat_boundaries"] = join_numbers(tree.cat_boundaries.tolist())
        lines["cat_threshold"] = join_numbers(tree.cat_words.tolist())
    lines["is_linear"] = "0" if tree.linear is None else "1"
    if tree.linear is not None:
        lines["leaf_const"] = join_numbers(tree.linear.constants.tolist())
        lines["num_features"] = join_numbers(np.diff(tree.linear.starts).tolist())
        for name, terms in (("leaf_features", tree.linear.features), ("leaf_coeff", tree.linear.coefficients)):
            groups = [join_numbers(group.tolist()) for group in np.split(terms, tree.linear.starts[1:-1])]
            lines[name] = "".join(group + "  " if group else " " for group in groups)
    lines["shrinkage"] = join_numbers([float(tree.shrinkage)])
    return "".join(f"{name}={values}\n" for name, values in lines.items())


def read_tree(lines: dict[str, str], number: int) -> Tree:
    """Parse a tree's lines. Only counts and number formats are checked here: `check_trees` does the rest."""
    block = _Block(lines, number)
    n_leaves = block.count("num_leaves", 1, MAX_LEAVES)
    block.numbers("leaf_value", np.float64, n_leaves)  # Before allocating: the count must be backed by text.
    parts = {"splits": np.zeros(n_leaves - 1, SPLIT), "leaves": np.zeros(n_leaves, LEAF)}
    for name, part, field in _COLUMNS:
        column = parts[part][field]
        if lines.get(name) or (name in _REQUIRED and len(column)):
            column[:] = block.numbers(name, column.dtype, len(column))
    boundaries, words = NO_BOUNDARIES, NO_WORDS
    if n_sets := block.count("num_cat", 0, MAX_LEAVES):
        boundaries = block.numbers("cat_boundaries", np.int32, n_sets + 1)
        words = block.numbers("cat_threshold", np.uint32, int(boundaries[-1]))
    shrinkage = float(block.numbers("shrinkage", np.float64, 1)[0]) if "shrinkage" in lines else 1.0
    linear = _read_linear(block, n_leaves) if "is_linear" in lines and block.count("is_linear", 0, 1) else None
    return Tree(parts["splits"], parts["leaves"], boundaries, words, shrinkage, linear)


def _read_linear(block: _Block, n_leaves: int) -> LinearLeaves:
    sizes = block.numbers("num_features", np.int32, n_leaves)
    n_terms = int(sizes.sum(dtype=np.int64))
    if sizes.min() < 0 or n_terms > MAX_NODES:
        refuse(f"tree {block.number} has num_features out of range")
    return LinearLeaves(
        constants=block.numbers("leaf_const", np.float64, n_leaves),
        starts=np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32),
        features=block.numbers("leaf_features", np.int32, n_terms),
        coefficients=block.numbers("leaf_coeff", np.float64, n_terms),
    )


class _Block:
    def __init__(self, lines: dict[str, str], number: int) -> None:
        self.lines, self.number = lines, number

    def text(self, name: str) -> str:
        if name not in self.lines:
            refuse(f"tree {self.number} has no {name} line")
        return self.lines[name]

    def count(self, name: str, least: int, most: int) -> int:
        return read_count(self.text(name), f"{name} of tree {self.number}", least, most)

    def numbers(self, name: str, dtype: Any, expected: int) -> NDArray[Any]:
        words = self.text(name).split()
        if len(words) != expected:
            refuse(f"tree {self.number} should have {expected:,} values of {name}, but has {len(words):,}")
        parse = float if np.dtype(dtype).kind == "f" else int
        try:
            return np.fromiter(map(parse, words), dtype, expected)
        except (ValueError, OverflowError):
            refuse(f"tree {self.number} has a {name} that is no {np.dtype(dtype)} number in {excerpt(self.text(name))}")
