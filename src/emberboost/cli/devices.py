"""emberboost devices"""

from __future__ import annotations

from argparse import Namespace

from emberboost.base.text import printable
from emberboost.cli.terminal import print_table
from emberboost.runtime import list_devices


def run(arguments: Namespace) -> None:
    devices = list_devices()
    usable = [
        (
            device.device_type,
            "" if device.device_type == "cpu" else device.index,
            "GPU" if device.is_gpu else "CPU",
            device.name,
        )
        for device in devices
        if not device.problem
    ]
    print_table([("device_type", "gpu_device_id", "kind", "name"), *usable])
    for device in devices:
        if device.problem:
            print(printable(f"Not available: {device.device_type}. {device.problem}"))
