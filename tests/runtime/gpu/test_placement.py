import gc

import numpy as np
import pytest

from emberboost.base.errors import DeviceError
from emberboost.runtime.gpu.placement import Placement
from tree_cases import fit, numeric_table, trees_text

MB = 1 << 20


@pytest.fixture
def allocations(gpu_backend, monkeypatch):
    """The bytes of each allocation, by where it went."""
    runtime, sizes = gpu_backend.runtime, {"allocate": [], "allocate_on_host": []}
    for name, seen in sizes.items():
        real = getattr(runtime, name)
        monkeypatch.setattr(runtime, name, lambda n, real=real, seen=seen: (real(n), seen.append(n))[0])
    return sizes["allocate"], sizes["allocate_on_host"]


def test_large_buffers_go_to_the_host_first_and_room_returns(gpu_backend, allocations):
    on_device, on_host = allocations
    placement = Placement(gpu_backend.runtime, 8 * MB)
    held = [placement.allocate(size) for size in (6 * MB, 2 * MB, MB, MB // 2, MB // 2)]
    assert (on_device, on_host) == ([6 * MB, MB, MB // 2], [2 * MB, MB // 2])
    del held[0]
    placement.allocate(2 * MB)
    assert on_device[-1] == 2 * MB


def test_a_device_that_other_work_has_filled_pages_too(gpu_backend, allocations, monkeypatch):
    def refuse(n_bytes):
        raise MemoryError("full")

    monkeypatch.setattr(gpu_backend.runtime, "allocate", refuse)
    values = np.arange(3 * MB, dtype=np.int32)
    buffer = gpu_backend.upload(values)
    np.testing.assert_array_equal(gpu_backend.download(buffer), values)
    gpu_backend.clear(buffer)
    assert not gpu_backend.download(buffer).any() and allocations[1]
    monkeypatch.setattr(gpu_backend.runtime, "allocate_on_host", refuse)
    with pytest.raises(DeviceError, match=r"no room.*cannot page.*full"):
        gpu_backend.empty(1, np.uint8)


@pytest.mark.parametrize(
    "params", [{}, {"objective": "l1", "bagging_fraction": 0.7, "bagging_freq": 1}], ids=["plain", "renewed"]
)
@pytest.mark.parametrize("share", [0.5, 4])
def test_a_limit_on_device_memory_pages_the_rest_and_keeps_the_trees(gpu_device, allocations, params, share, capsys):
    x, y = numeric_table(5, 60_000)
    limit = share * x.size / MB  # A bin takes a byte.
    gc.collect()
    paged = fit(x, y, 3, device_type=gpu_device, device_memory_limit=limit, verbosity=0, **params)
    expected = fit(x, y, 3, device_type="cpu", **params)
    assert trees_text(paged) == trees_text(expected)
    assert "pages from the host" in capsys.readouterr().out
    assert max(allocations[0]) <= limit * MB and sum(allocations[1]) > x.size
    np.testing.assert_array_equal(paged.predict(x, device_type=gpu_device), expected.predict(x))
