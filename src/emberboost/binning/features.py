"""A binned column, laid out alike on the host and on every device."""

from __future__ import annotations

from emberboost.formulas.language import Record, f64, i32, i64


class Feature(Record):
    """A column with at least two bins. Features keep their columns' order, which breaks ties."""

    gain_factor: f64  # feature_contri
    first_edge: i64  # Upper bounds, or category codes in rising order.
    first_cell: i64  # Bin b is histogram cell first_cell + b * cell_stride.
    cell_stride: i32
    column: i32
    first_plane: i32  # A plane holds one byte of every row's bin, lowest byte first.
    n_planes: i32
    n_edges: i32
    n_bins: i32
    missing_type: i32
    missing_bin: i32  # The bin that follows the learned direction, or -1.
    nan_bin: i32
    categorical_index: i32  # Position among the categorical features, or -1.
    monotone: i32
