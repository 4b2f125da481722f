"""Structs as arguments, variables and results, on every device."""

import numpy as np
import pytest

from emberboost.compiler.jit import jit
from emberboost.compiler.signatures import FormulaError
from emberboost.formulas.language import Array, Code, Record, Struct, device_function, f32, f64, i32, i64, kernel
from emberboost.runtime.gpu.program import Program


class Scale(Record):
    factor: f64
    shift: i32


class Row(Struct):
    cells: Array[Code]
    width: i32
    scale: Scale


class Grid(Struct):
    first: Row
    scales: Array[Scale]
    is_negated: bool
    weight: f32
    sums: Array[f64]


@device_function
def row_of(grid: Grid, index: i64) -> Row:
    first = grid.first
    return Row(first.cells[index * first.width :], scale=grid.scales[index % 2], width=first.width)


@device_function
def total_of(row: Row) -> f64:
    total = 0.0
    for i in range(row.width):
        total += f64(i64(row.cells[i]) + row.scale.shift) * row.scale.factor
    return total


@kernel
def sum_row(index: i64, grid: Grid) -> None:
    row = row_of(grid, index)
    total = (total_of(row) + total_of(grid.first)) * f64(grid.weight)
    grid.sums[index] = -total if grid.is_negated else total


CELLS = np.arange(12).reshape(4, 3)
SCALES = np.array([(2.0, 1), (0.5, -3)], Scale.dtype)
TOTALS = (CELLS + SCALES["shift"][[0, 1, 0, 1], None]).sum(axis=1) * SCALES["factor"][[0, 1, 0, 1]]
EXPECTED = (-0.25 * (TOTALS + TOTALS[0])).tolist()


def grid_on(backend, dtype):
    scales = backend.upload(SCALES)
    return Grid(Row(backend.upload(CELLS.astype(dtype)), 3, scales), scales, True, 0.25, sums=backend.zeros(4, "f8"))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_a_mapped_kernel_takes_builds_and_returns_structs(backend, dtype):
    grid = grid_on(backend, dtype)
    backend.map(sum_row, 4, grid)
    assert backend.download(grid.sums).tolist() == EXPECTED


def test_a_hand_written_kernel_takes_a_struct(gpu_backend, tmp_path):
    file = tmp_path / "sums.cl"
    file.write_text("KERNEL void sums(i64 n, PARAMETERS_Grid(g)) { UNPACK_Grid(g); f_sum_row(GROUP_ID % n, g); }")
    grid, program = grid_on(gpu_backend, np.uint8), Program((str(file),), (sum_row,), types=(("Code", "u8"),))
    gpu_backend.kernel(program, "sums")(4, 1, 4, grid)
    assert gpu_backend.download(grid.sums).tolist() == EXPECTED


@kernel
def sum_last_row(index: i64, grid: Grid) -> None:
    row = grid.first
    for later in range(1, index + 1):
        row = row_of(grid, later)
    grid.sums[index] = total_of(row if index else grid.first)


def test_a_struct_from_the_host_and_a_new_one_are_of_one_type(backend):
    grid = grid_on(backend, np.uint8)
    backend.map(sum_last_row, 4, grid)
    assert backend.download(grid.sums).tolist() == TOTALS.tolist()


def test_a_field_of_the_wrong_type_is_refused(backend):
    grid = grid_on(backend, np.uint8)
    with pytest.raises(TypeError, match="'sums' of 'Grid' holds float32"):
        backend.map(sum_row, 4, Grid(grid.first, grid.scales, True, 1.0, backend.zeros(4, "f4")))


def widens(row):
    row.width = 5


def test_a_field_cannot_change():
    with pytest.raises(FormulaError, match=r"row\.width = 5"):
        jit(widens)(Row(CELLS, 3, SCALES))
