import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from emberboost.base.errors import DeviceError, InputError
from emberboost.data import Schema, read_table, read_targets, read_training_table

X = np.random.default_rng(0).integers(-9, 9, size=(40, 3)).astype(np.float32)


@pytest.fixture
def cupy():
    cupy = pytest.importorskip("cupy")
    if not cupy.cuda.is_available():
        pytest.skip("CuPy has no device")
    return cupy


class Exporter:
    def __init__(self, array):
        self.array = array


class ArrayInterface(Exporter):
    @property
    def __cuda_array_interface__(self):
        return self.array.__cuda_array_interface__


class Dlpack(Exporter):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def check_on_device(data, cupy, pointer=None):
    table, _ = read_training_table(data)
    block = table.block(0, 40)
    assert table.on_device and isinstance(block, cupy.ndarray) and block.dtype == table.dtype
    assert pointer in (None, block.data.ptr)
    assert_array_equal(block.get(), X)
    assert_array_equal(table.take(np.array([7, 2, 7])).get(), X[[7, 2, 7]])


@pytest.mark.parametrize("wrap", [lambda array: array, ArrayInterface, Dlpack])
@pytest.mark.parametrize("order", "CF")
def test_device_arrays_are_shared(cupy, wrap, order):
    array = cupy.asarray(X, order=order)
    check_on_device(wrap(array), cupy, array.data.ptr)
    check_on_device(wrap(array.astype(np.int64)), cupy)
    assert_array_equal(read_targets(40, wrap(array[:, 1])).label, X[:, 1])


def test_a_narrow_device_array_is_padded_on_the_device(cupy):
    block = read_table(cupy.asarray(X), Schema(tuple("abcd")), check_shape=False).block(0, 40)
    assert_array_equal(block.get(), np.column_stack([X, np.zeros(40)]))


def test_torch_tensors_on_the_gpu_are_shared(cupy):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("torch has no device")
    tensor = torch.tensor(X, device="cuda", requires_grad=True)
    check_on_device(tensor, cupy, tensor.data_ptr())
    check_on_device(tensor.bfloat16(), cupy)
    assert_array_equal(read_targets(40, tensor[:, 1]).label, X[:, 1])


def test_torch_tensors_on_the_host_are_shared():
    tensor = pytest.importorskip("torch").tensor(X, requires_grad=True)
    table, _ = read_training_table(tensor)
    assert not table.on_device and table.block(0, 40).ctypes.data == tensor.data_ptr()


class Elsewhere:
    def __init__(self, memory):
        self.memory = memory

    def __dlpack__(self, **options):
        raise AssertionError("Nothing here could take the capsule.")

    def __dlpack_device__(self):
        return self.memory, 0


def test_gpu_data_without_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match=r"emberboost\[cuda12\]"):
        read_training_table(Elsewhere(2))


def test_sycl_data_without_dpnp_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "dpnp", None)
    with pytest.raises(DeviceError, match=r"emberboost\[sycl-arrays\]"):
        read_training_table(Elsewhere(14))


def test_data_on_another_kind_of_device_is_refused():
    with pytest.raises(InputError, match="Copy it to the CPU"):
        read_training_table(Elsewhere(8))
