"""What passes between Python and compiled code, and when it compiles."""

import copy
import os
import pickle
import threading
from typing import Any, NamedTuple

import numpy as np
import pytest

from emberboost.compiler.jit import jit
from emberboost.compiler.llvm import machine
from emberboost.formulas.language import Struct, device_function, f64


@device_function
def halved(value: f64) -> f64:
    return value / 2


class Table(Struct):
    grid: Any
    sums: Any


@jit
def halve_tails(table, start):
    for row in range(len(table.grid)):
        tail = table.grid[row][start:100]
        for i in range(len(tail)):
            table.sums[row] += halved(tail[i])


@pytest.mark.parametrize("duplicate", [lambda table: table, copy.deepcopy, lambda b: pickle.loads(pickle.dumps(b))])
def test_a_struct_has_rows_slices_and_lengths_as_numpy_does(duplicate):
    first = Table(grid=np.arange(15, dtype=np.int32).reshape(3, 5), sums=np.zeros(3))
    table = duplicate(first)
    halve_tails(table, 2)

    assert table.sums.tolist() == (table.grid[:, 2:] / 2).sum(axis=1).tolist()
    assert table is first or not first.sums.any()


@jit
def copy_grid(source, target):
    for row in range(len(source)):
        for column in range(len(source[row])):
            target[row, column] = source[row][column]


def unaligned(grid):
    return np.frombuffer(b" " + grid.tobytes(), grid.dtype, offset=1).reshape(grid.shape)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_arrays_of_any_type_and_layout_are_read_as_numpy_reads_them(dtype):
    grid = np.random.default_rng(0).integers(-300, 300, size=(6, 70)).astype(dtype)
    for source in (grid, grid.T, grid[::-2, 1::3], unaligned(grid), grid[:0]):
        target = np.full(source.shape, np.nan)
        copy_grid(source, target)
        assert np.array_equal(target, source.astype(np.float64))


class Line(NamedTuple):
    points: np.ndarray
    shift: tuple


@jit
def shift_points(line, flips):
    across, up = line.shift
    for point in line.points:
        point.x, point.y, point.seen = point.x + across, -point.y if flips else point.y + up, True
    return len(line.points), across * up, flips


@pytest.mark.parametrize("align", [False, True])
def test_records_and_tuples_go_in_and_numbers_come_out(align):
    points = np.array([(False, 1, 0.5), (False, -2, 4.0)], np.dtype([("seen", "?"), ("x", "i2"), ("y", "f8")], align))

    assert shift_points(Line(points, (3, np.float32(0.25))), False) == (2, 0.75, False)
    assert shift_points(Line(points[1:], (np.int8(-1), 2)), np.True_) == (1, -2, True)
    assert points.tolist() == [(True, 4, 0.75), (True, 0, -4.25)]


@pytest.mark.parametrize("source", [np.zeros((1, 1), np.dtype("f8").newbyteorder()), np.zeros((1, 1), "f2"), "a", None])
def test_what_machine_code_would_misread_is_refused(source):
    with pytest.raises(TypeError, match="cannot read"):
        copy_grid(source, np.zeros((1, 1)))


def doubled(value):
    return 2 * value


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_another_thread_compiles_can_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("EMBERBOOST_CACHE_DIR", str(tmp_path))
    has_begun, assemble = threading.Event(), machine.assemble

    def assemble_slowly(text):
        has_begun.set()
        threading.Event().wait(0.2)
        return assemble(text)

    monkeypatch.setattr(machine, "assemble", assemble_slowly)
    thread = threading.Thread(target=jit(doubled), args=(1,))
    thread.start()
    has_begun.wait()
    if (child := os.fork()) == 0:
        threading.Timer(30, os._exit, [1]).start()
        os._exit(int(jit(doubled)(3.5)))
    thread.join()

    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
