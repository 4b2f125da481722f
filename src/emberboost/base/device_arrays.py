"""Arrays of other libraries, taken without a copy through DLPack or the CUDA or SYCL array interface."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from emberboost.base.errors import DeviceError, InputError

# DLDeviceType values.
_HOST_MEMORY = {1, 3, 11}  # CPU, and pinned memory of CUDA and ROCm
_GPU_MEMORY = {2, 10, 13}  # CUDA, ROCm, CUDA managed
_SYCL_MEMORY = 14


def is_foreign_array(data: Any) -> bool:
    kind = type(data)
    if isinstance(data, np.ndarray) or kind.__module__.startswith(("pyarrow", "pandas", "polars")):
        return False
    return hasattr(kind, "__dlpack__") or hasattr(data, "__cuda_array_interface__") or _is_usm(data)


def _is_usm(data: Any) -> bool:
    return hasattr(data, "__sycl_usm_array_interface__")


def import_array(data: Any) -> Any:
    """A NumPy array if `data` is in host memory, else a CuPy or dpnp array over the same device memory."""
    if library_of(data) == "cupy":
        return data
    try:
        if _is_usm(data):  # Before DLPack, which cannot describe memory in a user's own context.
            return _where_usable(_dpnp().asarray(data))
        return _import_exported(_exportable(data))
    except InputError:
        raise
    except (AssertionError, BufferError, TypeError, ValueError, RuntimeError) as error:
        # CuPy only asserts that the memory is its own vendor's.
        cause = str(error) or "its memory is not that of the GPUs which this CuPy is built for"
        raise InputError(f"Cannot read this {type(data).__name__} as a dense array of numbers: {cause}") from error


def _exportable(data: Any) -> Any:
    if not hasattr(data, "requires_grad"):
        return data
    data = data.detach()  # torch exports neither tracked tensors nor types that NumPy lacks.
    if data.is_floating_point() and data.element_size() < 4:
        data = data.float()
    if getattr(data, "is_xpu", False):  # dpnp passes no queue to DLPack, so nothing else orders it after torch's.
        sys.modules["torch"].xpu.synchronize(data.device)
    return data


def _import_exported(data: Any) -> Any:
    memory, device_id = data.__dlpack_device__() if hasattr(data, "__dlpack_device__") else (None, None)
    if memory in _HOST_MEMORY:
        return np.asarray(data) if hasattr(data, "__array__") else np.from_dlpack(data)
    if memory is None:
        return _cupy().asarray(data)
    if memory in _GPU_MEMORY:
        cupy = _cupy()
        with cupy.cuda.Device(device_id):
            return cupy.from_dlpack(data)
    if memory == _SYCL_MEMORY:
        return _where_usable(_dpnp().from_dlpack(data))
    raise InputError(
        f"This {type(data).__name__} is on a device (DLPack type {int(memory)}) whose memory cannot be shared. "
        "Copy it to the CPU first."
    )


def _where_usable(array: Any) -> Any:
    """A SYCL device without float64 can neither run the kernels nor hold a prediction."""
    return array if array.sycl_device.has_aspect_fp64 else array.asnumpy()


def to_host(array: Any) -> NDArray[Any]:
    """`array` itself if it is NumPy's, else a copy of the CuPy or dpnp array."""
    if isinstance(array, np.ndarray):
        return array
    return array.asnumpy() if _is_usm(array) else array.get()


def array_module(array: Any) -> Any:
    """The module whose functions take this array. NumPy hands calls on to CuPy, but not to dpnp."""
    return _dpnp() if library_of(array) == "dpnp" else np


def copy_beside(array: Any, values: np.ndarray) -> Any:
    """Host values, on the device of `array` and in its library."""
    if _is_usm(array):
        return _dpnp().asarray(values, usm_type=array.usm_type, sycl_queue=array.sycl_queue)
    with array.device:
        return _cupy().asarray(values)


def empty_beside(array: Any, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    """A new row-major array of the same library as a device array, on its device and, for dpnp, its queue."""
    if _is_usm(array):
        return _dpnp().empty(shape, dtype=dtype, usm_type=array.usm_type, sycl_queue=array.sycl_queue)
    with array.device:
        return _cupy().empty(shape, dtype)


def made_current(array: Any) -> AbstractContextManager[Any]:
    """A context in which a device array's own library works on its device. dpnp always does."""
    return nullcontext() if _is_usm(array) else array.device


def library_of(data: Any) -> str:
    return type(data).__module__.partition(".")[0]


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            "The data is on a GPU, and reading it there needs CuPy. Install emberboost[cuda12], emberboost[cuda13] "
            "or emberboost[rocm], or copy the data to the CPU."
        ) from error
    return cupy


def _dpnp() -> Any:
    try:
        import dpnp
    except ImportError as error:
        raise DeviceError(
            "The data is on a SYCL device, and reading it there needs dpnp. Install emberboost[sycl-arrays], "
            "or copy the data to the CPU."
        ) from error
    return dpnp
