"""Where a prediction runs, and how a table of any size passes through there."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from emberboost.base import log
from emberboost.base.errors import DeviceError
from emberboost.base.memory import require_room
from emberboost.data.table import Table
from emberboost.params import Params
from emberboost.predict import cpu, gpu
from emberboost.runtime.backend import Backend, Job
from emberboost.runtime.select import backend_holding, cpu_backend, select_backend

# Work is counted in walks of one row down one tree. Below this, a CPU is done before a device has its input.
MIN_DEVICE_WORK = 500_000
TRAINING_CELLS_PER_WALK = 10  # `select_backend` counts work as training does.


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


def empty_result(shape: tuple[int, int], dtype: DTypeLike) -> np.ndarray:
    work = f"The result for {shape[0]:,} rows, of {shape[1]:,} values each,"
    require_room(shape[0] * shape[1] * np.dtype(dtype).itemsize, work, "Pass fewer rows at a time.")
    return np.empty(shape, dtype)


def stream(backend: Backend, table: Table, job: Job, width: int, dtype: DTypeLike) -> Any:
    """Run a job a chunk of rows at a time. The result is [row, width], on the device if the table is."""
    row_bytes = table.n_features * table.dtype.itemsize + width * np.dtype(dtype).itemsize
    device = backend.pick(cpu, gpu)
    chunk = max(device.chunk_bytes(backend) // row_bytes, 1)
    if table.on_device:
        return device.stream_in_place(backend, table, job, width, dtype, chunk)
    result = (empty_result if table.n_rows > chunk else np.empty)((table.n_rows, width), dtype)
    for start in range(0, table.n_rows if width else 0, chunk):
        block, target = table.block(start, start + chunk), result[start : start + chunk]
        device.pass_through(backend, block, job, target)
    return result
