"""Which device and how many threads each worker takes."""

from __future__ import annotations

import os
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from emberboost.base import log
from emberboost.base.errors import DeviceError, InputError
from emberboost.params import Params, lookup, setting
from emberboost.runtime.collective import Collective
from emberboost.runtime.select import COLD_GPU_WORK, choose_device, device_backend

CLUSTER_PARAMS = ("num_gpu", "gpu_device_id_list", "time_out", "pre_partition")  # One process refuses these.
MOST_GPUS = 64
# Workers that differ in these have been given their own GPUs already, as dask-cuda does.
_VISIBILITY = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")


@dataclass(frozen=True)
class GpuChoice:
    """The GPUs that the workers of one machine take in turn."""

    count: int = 1  # 1 stands for all.
    ids: tuple[int, ...] = ()

    @classmethod
    def read(cls, params: Mapping[str, Any]) -> GpuChoice:
        listed = lookup(params, "gpu_device_id_list", "")
        words = listed.replace(",", " ").split() if isinstance(listed, str) else [str(number) for number in listed]
        if not all(word.isdecimal() for word in words):
            raise InputError(f"gpu_device_id_list must be numbers separated by commas, not {listed!r}.")
        choice = cls(setting(params, "num_gpu"), tuple(map(int, words)))
        if choice.ids and choice.count not in (1, len(choice.ids)):
            raise InputError(f"num_gpu={choice.count}, but gpu_device_id_list names {len(choice.ids)}. Set only one.")
        if choice != cls() and setting(params, "gpu_device_id") >= 0:
            raise InputError("gpu_device_id puts every worker on one GPU. Leave it out to use several.")
        if choice != cls() and setting(params, "device_type") == "cpu":
            raise InputError("num_gpu and gpu_device_id_list do not go with device_type='cpu'. Leave them out.")
        return choice


def choose_devices(
    params: Params, choice: GpuChoice, work: float, n_threads: int, collective: Collective
) -> dict[str, Any]:
    """Return this worker's device parameters. `work` is the mean of all workers' cells times rounds."""
    machine = (platform.node(), *map(os.environ.get, _VISIBILITY))
    machines = collective.gather(machine)
    is_optional = params.device_type == "auto" and choice == GpuChoice()
    own: dict[str, Any] = {}
    if params.device_type != "cpu" and not (is_optional and work < COLD_GPU_WORK):
        try:
            own = _open_gpu(params, choice, machines[: collective.rank].count(machine))
        except DeviceError as error:
            if not is_optional:
                raise
            log.debug(str(error))
    have_gpus = collective.gather(bool(own))
    if any(have_gpus) and not all(have_gpus):  # The two lay out their histograms differently.
        log.warning(f"Only {sum(have_gpus)} of the {len(have_gpus)} workers have a usable GPU, so all use their CPUs.")
    threads = params.num_threads if params.num_threads > 0 else n_threads
    return (own if all(have_gpus) else {"device_type": "cpu"}) | {"num_threads": threads}


def _open_gpu(params: Params, choice: GpuChoice, turn: int) -> dict[str, Any]:
    first = choose_device(params)
    params = replace(params, device_type=first.device_type)
    ids = choice.ids or ((params.gpu_device_id,) if params.gpu_device_id >= 0 else _gpus_like(params, first))
    if len(ids) < choice.count:
        raise DeviceError(f"num_gpu={choice.count}, but {platform.node()} has {len(ids)} like {first.name}.")
    number = ids[turn % (choice.count if choice.count > 1 else len(ids))]
    device = choose_device(replace(params, gpu_device_id=number))
    device_backend(device.device_type, device.index)
    return {"device_type": device.device_type, "gpu_device_id": number}


def _gpus_like(params: Params, first: Any) -> tuple[int, ...]:
    ids = []
    for number in range(MOST_GPUS):
        with suppress(DeviceError):
            device = choose_device(replace(params, gpu_device_id=number))
            if (device.is_gpu, device.is_integrated) == (first.is_gpu, first.is_integrated):
                ids.append(number)
    return tuple(ids)
