"""LightGBM's import path for plots."""

from emberboost.api.plots.charts import plot_importance, plot_metric, plot_split_value_histogram
from emberboost.api.plots.tree_graph import create_tree_digraph, plot_tree

__all__ = ["create_tree_digraph", "plot_importance", "plot_metric", "plot_split_value_histogram", "plot_tree"]
