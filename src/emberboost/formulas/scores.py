"""Small passes over scores and gradients."""

from __future__ import annotations

from emberboost.formulas.language import Array, Real, f32, f64, formula, i32, i64, u8, u32
from emberboost.formulas.predict import linear_output
from emberboost.formulas.records import Feature, Node
from emberboost.formulas.routing import descend


@formula
def add_constant(row: i64, scores: Array[f64], first: i64, constant: f64) -> None:
    scores[first + row] += constant


@formula
def clear_gradient(row: i64, gradients: Array[f32], first: i64) -> None:
    gradients[2 * (first + row)] = f32(0.0)


@formula
def copy_derivative(
    i: i64, values: Array[Real], output_stride: i64, row_stride: i64, n_rows: i64, gradients: Array[f32], kind: i64
) -> None:
    """Copy a user's gradients (kind 0) or hessians (kind 1), given as [output, row], into their interleaved places."""
    output = i // n_rows
    gradients[2 * i + kind] = f32(f64(values[output * output_stride + (i - output * n_rows) * row_stride]))


@formula
def divide_score(i: i64, scores: Array[f64], divisor: f64, quotients: Array[f64]) -> None:
    quotients[i] = scores[i] / divisor


@formula
def scale_dropped(i: i64, without: Array[f64], factor: f64, scores: Array[f64]) -> None:
    """Rescale the part of a score that is due to the dropped trees."""
    scores[i] = without[i] + factor * (scores[i] - without[i])


@formula
def route_to_leaf(
    row: i64,
    planes: Array[u8],
    n_rows: i64,
    steps: Array[i64],
    nodes: Array[Node],
    features: Array[Feature],
    bitsets: Array[u32],
    n_words: i64,
    leaf_of_row: Array[i32],
) -> None:
    leaf_of_row[row] = nodes[descend(0, 0, row, planes, n_rows, steps, nodes, features, bitsets, n_words)].leaf


@formula
def add_leaf_output(
    row: i64,
    leaf_of_row: Array[i32],
    is_linear: bool,
    x: Array[Real],
    width: i64,
    values: Array[f64],
    terms: Array[i64],
    scores: Array[f64],
    first: i64,
) -> None:
    leaf = i64(leaf_of_row[row])
    scores[first + row] += linear_output(x, row * width, 1, values, terms, leaf) if is_linear else values[leaf]
