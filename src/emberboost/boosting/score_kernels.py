"""Small passes over scores and gradients."""

from __future__ import annotations

from emberboost.formulas.language import Array, f32, f64, i64, kernel
from emberboost.runtime.backend import Matrix


@kernel
def add_constant(row: i64, scores: Array[f64], first: i64, constant: f64) -> None:
    scores[first + row] += constant


@kernel
def clear_gradient(row: i64, gradients: Array[f32], first: i64) -> None:
    gradients[2 * (first + row)] = f32(0.0)


@kernel
def copy_derivative(i: i64, given: Matrix, n_rows: i64, gradients: Array[f32], kind: i64) -> None:
    """Copy a user's gradients (kind 0) or hessians (kind 1), given as [output, row], into their interleaved places."""
    at = i // n_rows * given.row_stride + i % n_rows * given.column_stride
    gradients[2 * i + kind] = f32(f64(given.values[at]))


@kernel
def divide_score(i: i64, scores: Array[f64], divisor: f64, quotients: Array[f64]) -> None:
    quotients[i] = scores[i] / divisor


@kernel
def scale_dropped(i: i64, without: Array[f64], factor: f64, scores: Array[f64]) -> None:
    """Rescale the part of a score that is due to the dropped trees."""
    scores[i] = without[i] + factor * (scores[i] - without[i])
