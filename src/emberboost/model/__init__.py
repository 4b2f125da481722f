"""The forest as flat arrays, and its file formats."""

from emberboost.model.files import load_model, read_model
from emberboost.model.forest import Forest
from emberboost.model.json_dump import dump
from emberboost.model.text import write_text
from emberboost.model.tree import LEAF, SPLIT, LinearLeaves, Tree

__all__ = ["LEAF", "SPLIT", "Forest", "LinearLeaves", "Tree", "dump", "load_model", "read_model", "write_text"]
