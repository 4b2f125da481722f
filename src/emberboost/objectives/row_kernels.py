"""Run a row function over all rows. The language has no `*args`, so its kernel is written out for its arguments."""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Callable
from functools import partial
from typing import Any

from emberboost.compiler.source import syntax_of
from emberboost.formulas import language
from emberboost.formulas.language import Array, device_function, f32, f64, i64, remembered
from emberboost.numerics import accumulator
from emberboost.numerics.weights import Weights, row_weight
from emberboost.objectives.entry import RowFunction
from emberboost.objectives.link_kernels import linked

LEAST_NORMAL_F32 = 2.0**-126

# `scores` is f64[output, row] and `labels` f32[column, row]; the function's own start at `first` and `first_label`.
_ROWS = """scores: Array[f64], first: i64, labels: Array[f32], first_label: i64, n_rows: i64, weights: Weights"""

_GRADIENTS = """\
def over_rows(row: i64, {rows}, gradients: Array[f32]{settings}) -> None:
    weight = row_weight(weights, row)
    {results} = function({arguments})
"""
_STORE = "    store_gradients(gradients, first + {k} * n_rows + row, gradient_{k}{weigh}, hessian_{k}{weigh})\n"

_SUM = """\
def over_rows(chunk: i64, sums: Accumulators, index: i64, {rows}, link: i64, slope: f64{settings}) -> None:
    at = open_sum(sums, chunk, index)
    high, low = 0.0, 0.0
    start, stop, step = chunk_of(sums, chunk, n_rows)
    for row in range(start, stop, step):
        weight = row_weight(weights, row)
        if weight != 0.0:
            high, low = add_term(sums, at, high, low, function({arguments}){weigh})
    close_sum(sums, at, high, low)
"""


@device_function
def narrowed(x: f64) -> f32:
    """Round to float32 without subnormals, which some devices' arithmetic reads as zero and others' does not."""
    return f32(0.0 if abs(x) < LEAST_NORMAL_F32 else x)


@device_function
def store_gradients(gradients: Array[f32], at: i64, gradient: f64, hessian: f64) -> None:
    gradients[2 * at] = narrowed(gradient)
    gradients[2 * at + 1] = narrowed(hessian)


def gradient_kernel(function: RowFunction, n_scores: int, n_labels: int, takes_weight: bool) -> Callable[..., None]:
    """Return the kernel that stores the function's gradients and hessians."""
    results = ", ".join(f"gradient_{k}, hessian_{k}" for k in range(n_scores))
    template = _GRADIENTS.replace("{results}", results)
    template += "".join(_STORE.replace("{k}", str(k)) for k in range(n_scores))
    return remembered(function, "gradient_kernel", partial(_write, template, "{}", n_scores, n_labels, takes_weight))


def sum_kernel(function: RowFunction, n_scores: int, n_labels: int, takes_weight: bool) -> Callable[..., None]:
    """Return the kernel for `ExactSums.add` that sums the function's values, of scores that have passed a link."""
    shape = (n_scores, n_labels, takes_weight)
    return remembered(function, f"sum_kernel{shape}", partial(_write, _SUM, "linked(link, slope, {})", *shape))


def _write(
    template: str, score: str, n_scores: int, n_labels: int, takes_weight: bool, function: RowFunction
) -> Callable[..., None]:
    arguments = [score.format(f"scores[first + {k} * n_rows + row]") for k in range(n_scores)]
    arguments += [f"f64(labels[first_label + {m} * n_rows + row])" for m in range(n_labels)] + ["weight"] * takes_weight
    settings = [f"setting_{i}" for i in range(function.__code__.co_argcount - len(arguments))]
    source = template.format(
        rows=_ROWS,
        settings="".join(f", {name}: f64" for name in settings),
        arguments=", ".join(arguments + settings),
        weigh="" if takes_weight else " * weight",
    )
    file = f"<row kernel {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)  # For `inspect` and tracebacks.
    names: dict[str, Any] = {**vars(language), **vars(accumulator), "__name__": __name__, "function": function}
    names |= {"linked": linked, "Weights": Weights, "row_weight": row_weight, "store_gradients": store_gradients}
    exec(compile(source, file, "exec"), names)
    written: Callable[..., None] = language.kernel(names["over_rows"])
    syntax_of(written)  # Now, before anybody clears the line cache.
    return written
