"""The forest as flat arrays, and its file formats."""

from emberboost.model.forest import Forest
from emberboost.model.tree import LEAF, SPLIT, LinearLeaves, Tree

__all__ = ["LEAF", "SPLIT", "Forest", "LinearLeaves", "Tree"]
