"""Row weights as kernels read them."""

from __future__ import annotations

from emberboost.formulas.language import Array, Struct, device_function, f32, f64, i64
from emberboost.formulas.maths import where


class Weights(Struct):
    values: Array[f32]  # If none are given, any array with an element for each row.
    is_given: bool
    scale: f64 = 1.0  # For `whole_weight`, from `weight_scale`.


@device_function
def row_weight(weights: Weights, row: i64) -> f64:
    return where(weights.is_given, weights.values[row], 1.0)  # A branch would keep loops from vectorising.


@device_function
def whole_weight(weights: Weights, row: i64) -> i64:
    """A row's weight as an integer. No positive weight becomes zero."""
    if not weights.is_given:
        return 1
    weight = f64(weights.values[row])
    return max(i64(weight * weights.scale + 0.5), i64(weight > 0.0))
