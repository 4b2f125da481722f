"""Where a prediction runs, and how a table of any size passes through there."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from emberboost.base import log
from emberboost.base.device_arrays import empty_beside, made_current
from emberboost.base.errors import DeviceError
from emberboost.base.memory import require_room
from emberboost.data.table import Table
from emberboost.params import Params
from emberboost.predict.compact import Rows
from emberboost.runtime.backend import Backend, Buffer
from emberboost.runtime.gpu.backend import GpuBackend
from emberboost.runtime.gpu.runtime import DeviceBuffer
from emberboost.runtime.select import backend_holding, cpu_backend, select_backend

# Work is counted in walks of one row down one tree. Below this, a CPU is done before a device has its input.
MIN_DEVICE_WORK = 500_000
TRAINING_CELLS_PER_WALK = 10  # `select_backend` counts work as training does.
HOST_CHUNK_BYTES = 64 << 20
DEVICE_CHUNK_BYTES = 512 << 20
PIECE_BYTES = 32 << 20  # Of input. The device works on one piece while the next are on their way...
ROWS_PER_UNIT = 1024  # ...and needs this many rows to keep each of its units busy.

# Fills a flat buffer with the results for some rows.
Job = Callable[[Rows, Buffer], None]


def choose_backend(table: Table, params: Params, work: float, strict_device: bool) -> Backend:
    """Device arrays stay where they are. For others `device_type` is a preference, unless `strict_device`."""
    if table.on_device:
        return backend_holding(table.block(0, 0)).within(params.device_memory_limit)
    if strict_device:
        return select_backend(params, work * TRAINING_CELLS_PER_WALK)
    if work >= MIN_DEVICE_WORK:
        try:
            return select_backend(params, work * TRAINING_CELLS_PER_WALK)
        except DeviceError as error:
            log.debug(f"Predicting on the CPU: {error}")
    return cpu_backend(params.num_threads)


def stream(backend: Backend, table: Table, job: Job, width: int, dtype: DTypeLike) -> Any:
    """Run a job a chunk of rows at a time. The result is [row, width], on the device if the table is."""
    row_bytes = table.n_features * table.dtype.itemsize + width * np.dtype(dtype).itemsize
    chunk = max(_chunk_bytes(backend) // row_bytes, 1)
    if table.on_device:
        assert isinstance(backend, GpuBackend)
        return _stream_in_place(backend, table, job, width, dtype, chunk)
    if table.n_rows > chunk:
        work = f"The result for {table.n_rows:,} rows, of {width:,} values each,"
        require_room(table.n_rows * width * np.dtype(dtype).itemsize, work, "Pass fewer rows at a time.")
    result = np.empty((table.n_rows, width), dtype)
    for start in range(0, table.n_rows if width else 0, chunk):
        block, target = table.block(start, start + chunk), result[start : start + chunk]
        if isinstance(backend, GpuBackend):
            _pass_through(backend, block, job, target)
        else:
            job(_rows_of(block, np.asarray), target.reshape(-1))
    return result


def _pass_through(backend: GpuBackend, block: np.ndarray, job: Job, target: np.ndarray) -> None:
    """Fill target[row, width] from a block of host rows, working on its first pieces while the rest are copied."""
    step, wave = len(block), backend.limits.n_units * ROWS_PER_UNIT
    if block.flags.c_contiguous:
        step = wave * -(-PIECE_BYTES // (wave * max(block[:1].nbytes, 1)))
    starts = range(0, len(block), step)
    pieces = [_rows_of(block[start : start + step], np.ascontiguousarray) for start in starts]
    buffers = [backend.empty(piece.values.size, block.dtype) for piece in pieces]
    writes = [(buffer.memory, piece.values.view(np.uint8)) for buffer, piece in zip(buffers, pieces, strict=True)]
    with closing(backend.runtime.write_each(writes)) as arrivals:
        for _, start, piece, buffer in zip(arrivals, starts, pieces, buffers, strict=True):
            own = target[start : start + step].reshape(-1)
            out = backend.empty(own.size, own.dtype)
            job(piece._replace(values=buffer), out)
            backend.runtime.read(out.memory, 0, own.view(np.uint8))


def _stream_in_place(backend: GpuBackend, table: Table, job: Job, width: int, dtype: DTypeLike, chunk: int) -> Any:
    def borrow(array: Any) -> Buffer:
        return DeviceBuffer(backend.runtime.borrow(array), array.dtype, array.size)

    result = empty_beside(table.block(0, 0), (table.n_rows, width), dtype)
    with made_current(result):
        for start in range(0, table.n_rows if width else 0, chunk):
            # Giving back a borrowed array waits for the work queued on it.
            job(_rows_of(table.block(start, start + chunk), borrow), borrow(result[start : start + chunk].reshape(-1)))
    return result


def _chunk_bytes(backend: Backend) -> int:
    if isinstance(backend, GpuBackend):
        return min(DEVICE_CHUNK_BYTES, backend.limits.memory_bytes // 16, backend.limits.max_allocation // 2)
    return HOST_CHUNK_BYTES


def _rows_of(block: Any, place: Callable[[Any], Buffer]) -> Rows:
    """A block keeps its order in memory, and is copied only if it has gaps."""
    n_rows, n_features = block.shape
    if abs(block.strides[0]) < abs(block.strides[1]):
        return Rows(place(block.T.ravel()), 1, n_rows, n_rows)
    return Rows(place(block.ravel()), n_features, 1, n_rows)
