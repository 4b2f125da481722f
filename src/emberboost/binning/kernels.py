"""Turn values into bins, stored as planes of one byte a row."""

from __future__ import annotations

from emberboost.binning.edge_kernels import snapped
from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, Real, Struct, device_function, f64, i32, i64, kernel, u8
from emberboost.numerics.hashing import BIN_SAMPLE, draw, uniform
from emberboost.runtime.backend import Matrix

MAX_CATEGORY = 2.0**31


@kernel
def sample_row(i: i64, n_sampled: i64, n_rows: i64, seed: i64, rows: Array[i64]) -> None:
    """Draw one global row id from the i-th of `n_sampled` equal ranges."""
    size, n_longer = n_rows // n_sampled, n_rows % n_sampled
    start, stop = i * size + i * n_longer // n_sampled, (i + 1) * size + (i + 1) * n_longer // n_sampled
    rows[i] = start + i64(uniform(draw(seed, BIN_SAMPLE, 0), start) * f64(stop - start))


@kernel
def gather_sample(
    i: i64,
    height: i64,
    width: i64,
    block: Matrix,
    first_column: i64,
    n_columns: i64,
    rows: Array[i64],
    n_sampled: i64,
    sample: Array[Real],
) -> None:
    """Copy `width` columns of `height` sampled rows into sample[column, place]."""
    n_strips = (n_sampled + height - 1) // height
    group = i // n_strips
    first = (i - group * n_strips) * height
    for column in range(group * width, min((group + 1) * width, n_columns)):
        source, target = block.values[(first_column + column) * block.column_stride :], sample[column * n_sampled :]
        for place in range(first, min(first + height, n_sampled)):
            target[place] = f64(source[rows[place] * block.row_stride])


@device_function
def read_value(block: Matrix, at: i64) -> f64:
    return f64(block.values[at])


@device_function
def count_below(edges: Array[f64], first: i64, n_edges: i64, value: f64) -> i64:
    at, size = max(first, 0), n_edges
    while size > 1:
        half = size >> 1
        at += half & -i64(edges[at + half - 1] < value)
        size -= half
    return at - first + i64(size == 1 and edges[at] < value)


@device_function
def bin_value(feature: Feature, edges: Array[f64], category_bins: Array[i32], value: f64) -> i64:
    if value != value:
        return i64(feature.nan_bin)
    if feature.categorical_index < 0:
        return count_below(edges, feature.first_edge, feature.n_edges, snapped(value))
    if not -1 < value < MAX_CATEGORY:
        return 0
    code = f64(i64(value))
    place = count_below(edges, feature.first_edge, feature.n_edges, code)
    is_known = place < feature.n_edges and edges[feature.first_edge + place] == code
    return i64(category_bins[feature.first_edge + place]) if is_known else 0


@device_function
def store_bin(planes: Array[u8], n_rows: i64, feature: Feature, row: i64, b: i64) -> None:
    for byte in range(feature.n_planes):
        planes[(feature.first_plane + byte) * n_rows + row] = (b >> (8 * byte)) & 255


@device_function
def place_after_sample(row: i64, n_rows: i64, sampled: Array[i64], n_sampled: i64) -> i64:
    """Where a row lies if the rows that `sample_row` drew come first, and then the others."""
    n_before = max(i64(f64(row) / f64(n_rows) * f64(n_sampled)) - 1, 0)  # At most two too few.
    while n_before < n_sampled and sampled[n_before] < row:
        n_before += 1
    return n_before if n_before < n_sampled and sampled[n_before] == row else n_sampled + row - n_before


class Binning(Struct):
    """Which features of a block to bin, by what, and where in the planes its rows go."""

    first_column: i64  # The block's, in the whole table.
    features: Array[Feature]
    first_feature: i64
    stop_feature: i64
    edges: Array[f64]
    category_bins: Array[i32]
    planes: Array[u8]
    n_rows: i64
    first_row: i64


@kernel
def take_row(
    i: i64, source: Array[u8], n_source: i64, rows: Array[i32], n_planes: i64, planes: Array[u8], n: i64
) -> None:
    for plane in range(n_planes):
        planes[plane * n + i] = source[plane * n_source + rows[i]]
