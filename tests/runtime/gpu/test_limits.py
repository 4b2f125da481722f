"""The kernels, sized as for other GPUs, give the CPU's models. OpenCL on the CPU can pose as any of them."""

import dataclasses

import pytest

from emberboost.params import Params
from emberboost.runtime import select
from emberboost.runtime.gpu.backend import GpuBackend
from emberboost.runtime.gpu.opencl import OpenClRuntime
from emberboost.runtime.gpu.runtime import Limits
from emberboost.selftest import CASES, run_selftest

GB = 1 << 30
LIMITS = {
    "Intel through OpenCL": Limits(3, 256, 32 << 10, memory_bytes=GB // 4, max_allocation=GB // 16),
    "AMD through OpenCL": Limits(5, 256, 64 << 10, GB, GB // 4),
    "ROCm and T4": Limits(4, 1024, 64 << 10, GB, GB),
    "RTX 50": Limits(4, 1024, 99 << 10, GB, GB),
}
# Between them: constant and varying hessians, several trees a round, wide bins, sorting, prediction and SHAP.
SIZED_CASES = [case for case in CASES if case.name in ("regression", "multiclass", "many bins")]


class LimitedRuntime(OpenClRuntime):
    """Refuses what a device with these limits would refuse."""

    def __init__(self, index, limits):
        super().__init__(index)
        self.largest_group = self._context.devices[0].max_work_group_size
        self.real_limits, self.limits = self.limits, limits
        self.most_local_bytes = 0

    def allocate(self, n_bytes):
        assert n_bytes <= self.limits.max_allocation
        return super().allocate(n_bytes)

    def _build(self, source):
        self._program = super()._build(source)
        return self._program

    def compile(self, source):
        find, program = super().compile(source), self._program

        def find_checked(name):
            launch, kernel = find(name), self._cl.Kernel(program, name)
            declared = kernel.get_work_group_info(self._cl.kernel_work_group_info.LOCAL_MEM_SIZE, self._queue.device)
            assert declared <= self.limits.local_bytes, name
            self.most_local_bytes = max(self.most_local_bytes, declared)

            def launch_checked(groups, threads, arguments, local_bytes):
                assert threads <= self.limits.max_group and local_bytes <= self.limits.local_bytes, name
                assert groups[0] * threads < 2**32 and groups[1] < 2**16, name
                launch(groups, threads, arguments, local_bytes)

            return launch_checked

        return find_checked


@pytest.mark.parametrize("gpu_device", ["opencl"], indirect=True)
@pytest.mark.parametrize("gpu", LIMITS)
def test_models_are_equal_under_other_devices_limits(gpu_device, gpu, monkeypatch):
    index = select.choose_device(Params(device_type=gpu_device)).index
    runtime = LimitedRuntime(index, LIMITS[gpu])
    if runtime.real_limits.local_bytes < runtime.limits.local_bytes or runtime.largest_group < runtime.limits.max_group:
        pytest.skip(f"This OpenCL device is too small to pose as {gpu}.")
    monkeypatch.setattr(select, "_opened", {(gpu_device, index): GpuBackend(runtime)})

    outcomes = list(run_selftest(gpu_device, index, SIZED_CASES))

    assert [dataclasses.astuple(outcome)[:2] for outcome in outcomes] == [(case.name, "") for case in SIZED_CASES]
    assert runtime.most_local_bytes > runtime.limits.local_bytes // 2  # The kernels were sized for this device.
