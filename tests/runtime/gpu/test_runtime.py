"""The contract in runtime.py, on each adapter that has a device."""

import numpy as np
import pytest

from emberboost.base.errors import DeviceError
from emberboost.formulas.language import Array, atomic_add, atomic_max, device_function, f32, f64, i64, kernel
from emberboost.runtime.gpu.program import Program
from emberboost.runtime.gpu.runtime import DeviceBuffer, Limits, shortfall

GRID_KERNEL = """
KERNEL void mirror(GLOBAL i64 *out, i32 shift) {
    LARGE_LOCAL(i32, shared, 64);
    shared[LOCAL_ID] = LOCAL_ID + shift;
    BARRIER();
    out[GROUP_ID_Y * GLOBAL_SIZE + GLOBAL_ID] = GROUP_ID_Y * 10000 + GROUP_ID * 100 + shared[63 - LOCAL_ID];
}
"""


@device_function
def convert(i: i64, singles: Array[f32], doubles: Array[f64], widened: Array[f64], narrowed: Array[f32]) -> None:
    widened[i] = f64(singles[i])
    narrowed[i] = f32(doubles[i])


@kernel
def count_up(i: i64, counts: Array[i64]) -> None:
    counts[i] += i


@kernel
def add_and_raise(i: i64, counts: Array[i64]) -> None:
    atomic_add(counts, 0, 1)
    atomic_max(counts, 1, i)


@pytest.mark.parametrize("size", [7, 3_000_001])  # The larger one goes through CuPy's staging buffers.
def test_copies_keep_their_offsets(gpu_backend, size):
    values = np.arange(size, dtype=np.int32)
    buffer = gpu_backend.zeros(size + 5, np.int32)
    gpu_backend.write(buffer, values, start=3)
    values[:] = -1  # The caller may reuse its array at once.

    np.testing.assert_array_equal(gpu_backend.download(buffer), np.pad(np.arange(size), (3, 2)))
    np.testing.assert_array_equal(gpu_backend.download(buffer, 5, 8), [2, 3, 4])


def test_host_memory_works_like_the_devices(gpu_backend):
    try:
        counts = DeviceBuffer(gpu_backend.runtime.allocate_on_host(8000), np.dtype(np.int64), 1000)
    except MemoryError as error:
        assert "device_type='cuda'" in str(error)
        pytest.skip(str(error))
    gpu_backend.clear(counts)
    gpu_backend.write(counts, np.full(10, 7), start=990)

    gpu_backend.map(count_up, 1000, counts)
    gpu_backend.map(add_and_raise, 1000, counts)

    expected = np.arange(1000) + np.repeat([0, 7], [990, 10])
    expected[:2] = 1000, 999
    np.testing.assert_array_equal(gpu_backend.download(counts), expected)
    if gpu_backend.device_type in ("opencl", "sycl"):  # Their largest allocation holds for host memory too.
        with pytest.raises(MemoryError):
            gpu_backend.runtime.allocate_on_host(gpu_backend.limits.max_allocation + 1)


def test_a_launch_has_two_dimensions_and_local_memory(gpu_backend):
    out = gpu_backend.zeros(2 * 3 * 64, np.int64)
    launch = gpu_backend.runtime.compile(Program().source() + GRID_KERNEL)("mirror")

    launch((3, 2), 64, [out.memory, np.int32(5)], 64 * 4)

    y, x, thread = np.indices((2, 3, 64))
    np.testing.assert_array_equal(gpu_backend.download(out), (y * 10000 + x * 100 + 68 - thread).ravel())


def test_recorded_work_runs_only_when_replayed(gpu_backend):
    counts = gpu_backend.zeros(1000, np.int64)
    replay = gpu_backend.capture_graph(lambda: gpu_backend.map(count_up, 1000, counts))
    assert not gpu_backend.download(counts).any()

    replay()
    replay()

    np.testing.assert_array_equal(gpu_backend.download(counts), 2 * np.arange(1000))


def assert_converts_like_numpy(backend):
    rng = np.random.default_rng(0)
    steps = np.concatenate([np.arange(0, 9, 0.5), 2**23 + np.arange(-2, 2, 0.25), rng.uniform(0, 2**24, 500)])
    doubles = np.concatenate([steps * 2.0**-149, steps * -(2.0**-149), [1e-300, 0.1, np.inf]])
    singles = doubles.astype(np.float32)
    widened, narrowed = backend.empty(doubles.size, np.float64), backend.empty(doubles.size, np.float32)

    backend.map(convert, doubles.size, backend.upload(singles), backend.upload(doubles), widened, narrowed)

    assert backend.download(widened).tobytes() == singles.astype(np.float64).tobytes()
    assert backend.download(narrowed).tobytes() == singles.tobytes()


def test_conversions_keep_float32_denormals(gpu_backend):
    assert_converts_like_numpy(gpu_backend)


@pytest.mark.parametrize("gpu_device", ["opencl"], indirect=True)
def test_conversions_keep_denormals_where_the_driver_flushes_them(gpu_backend):
    runtime = type(gpu_backend.runtime)(0)
    runtime.compile_options.append("-cl-denorms-are-zero")
    assert_converts_like_numpy(type(gpu_backend)(runtime))


def test_a_full_device_says_what_to_change_and_stays_usable(gpu_backend):
    with pytest.raises(DeviceError, match=r"no room.*histogram_pool_size"):
        gpu_backend.empty(2**48, np.uint8)
    assert gpu_backend.download(gpu_backend.zeros(3, np.int64)).tolist() == [0, 0, 0]


def test_a_failed_build_is_a_device_error_that_names_the_caches(gpu_backend, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_backend.runtime, "has_failed_build", False)
    for name in ("POCL_CACHE_DIR", "CUPY_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "prose.cl").write_text("this is not C")
    with pytest.raises(DeviceError, match="could not build") as raised:
        gpu_backend.kernel(Program((str(tmp_path / "prose.cl"),)), "nothing")
    assert str(tmp_path) in str(raised.value) or gpu_backend.device_type == "sycl"


@pytest.mark.parametrize("gpu_device", ["cuda", "rocm"], indirect=True)
def test_a_borrowed_array_outlives_the_kernels_that_read_it(gpu_backend):
    import cupy

    size = 1 << 22
    total = gpu_backend.zeros(size, np.int64)
    source = Program().source() + "KERNEL void add(GLOBAL i64 *a, GLOBAL i64 *b) { a[GLOBAL_ID] += b[GLOBAL_ID]; }"
    launch = gpu_backend.runtime.compile(source)("add")
    for step in range(20):  # Each temporary reuses the memory of the last.
        launch((size // 256, 1), 256, [total.memory, gpu_backend.runtime.borrow(cupy.full(size, step, np.int64))], 0)
    assert (gpu_backend.download(total) == 190).all()


def test_shortfall_names_all_that_is_missing():
    enough, small = Limits(1, 256, 32 << 10, 1, 1), Limits(1, 128, 16 << 10, 1, 1)
    assert shortfall("A", {"float64": True}, enough) == ""
    assert shortfall("A", {"float64": False}, small) == (
        "A lacks float64 and work-groups of 256 threads and 32 KB of local memory."
    )
