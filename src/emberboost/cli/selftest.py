"""emberboost selftest"""

from __future__ import annotations

from argparse import Namespace

from emberboost.base.errors import DeviceError
from emberboost.base.text import printable
from emberboost.params import resolve_params
from emberboost.runtime.select import choose_device
from emberboost.selftest import run_selftest


def run(arguments: Namespace) -> None:
    device = choose_device(resolve_params({"device_type": arguments.device, "gpu_device_id": arguments.id}))
    print(printable(f"Checking {device.name} ({device.device_type}) against the CPU."), flush=True)
    failed = []
    for outcome in run_selftest(arguments.device, arguments.id):
        print(printable(f"  {outcome.name:<28}{outcome.seconds:6.1f} s  {outcome.problem or 'ok'}"), flush=True)
        if outcome.problem:
            failed.append(outcome.name)
    if failed:
        raise DeviceError(f"{device.name} failed these checks: {', '.join(failed)}. Use device_type=cpu.")
