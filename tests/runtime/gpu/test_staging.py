"""Copies that run on while the caller works. Only CuPy's runtimes stage them, but every runtime gives the same."""

import ctypes
from contextlib import closing
from unittest.mock import MagicMock

import numpy as np
import pytest

from emberboost.runtime.gpu.runtime import STAGE_BYTES
from emberboost.runtime.gpu.staging import Stager, Write

SIZES = (1, STAGE_BYTES, 3 * STAGE_BYTES + 5, 77, 5 * STAGE_BYTES)


def prepared_writes(backend):
    sources = [np.random.default_rng(size).integers(256, size=size, dtype=np.uint8) for size in SIZES]
    buffers = [backend.zeros(size, np.uint8) for size in SIZES]
    return sources, buffers, [(buffer.memory, source) for buffer, source in zip(buffers, sources, strict=True)]


def test_each_write_is_whole_when_its_turn_comes_even_if_the_caller_uploads_too(gpu_backend):
    sources, buffers, writes = prepared_writes(gpu_backend)
    for _, source, buffer in zip(gpu_backend.runtime.write_each(writes), sources, buffers, strict=True):
        assert np.array_equal(gpu_backend.download(buffer), source)
        assert np.array_equal(gpu_backend.download(gpu_backend.upload(sources[2])), sources[2])


def stager_to_the_host():
    cupy = MagicMock()
    cupy.cuda.alloc_pinned_memory = bytearray
    cupy.cuda.runtime.memcpyAsync = lambda *arguments: ctypes.memmove(*arguments[:3])
    return Stager(cupy, 0, MagicMock())


def test_streamed_writes_arrive_whole_and_touch_nothing_else():
    sources = [np.random.default_rng(size).integers(256, size=size, dtype=np.uint8) for size in SIZES]
    targets = [np.zeros(size + 1, np.uint8) for size in SIZES]
    writes = [(target.ctypes.data, source) for target, source in zip(targets, sources, strict=True)]
    for _, source, target in zip(stager_to_the_host().stream(writes), sources, targets, strict=True):
        assert np.array_equal(target, np.append(source, np.uint8(0)))


@pytest.mark.parametrize("n_first", [1, STAGE_BYTES + 3, 3 * STAGE_BYTES + 5])
def test_a_write_in_two_parts_arrives_in_order_and_a_failing_one_raises(n_first):
    stager, source = stager_to_the_host(), np.random.default_rng(0).integers(256, size=SIZES[2], dtype=np.uint8)
    target = np.zeros_like(source)
    with stager.sending(Write.of(target.ctypes.data, source)._replace(unit=1000), n_first):
        assert np.array_equal(target[:n_first], source[:n_first])
    assert np.array_equal(target, source)
    failing = Write(target.ctypes.data, target.size, lambda start, _: start and [].pop())
    with pytest.raises(IndexError), stager.sending(failing, n_first):
        pass


def test_abandoned_writes_do_not_land_on_later_work(gpu_backend):
    _, buffers, writes = prepared_writes(gpu_backend)
    with closing(gpu_backend.runtime.write_each(writes)) as arrivals:
        next(arrivals)
    gpu_backend.clear(buffers[-1])
    assert not gpu_backend.download(buffers[-1]).any()
