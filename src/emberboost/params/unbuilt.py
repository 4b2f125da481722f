"""Parameters that are recognised but cannot be honoured. Each raises unless it is at its default."""

from collections.abc import Mapping
from typing import Any

from emberboost.errors import InputError
from emberboost.params.table import SPECS

_ONE_MACHINE = "Training runs in one process, on one device."

# For each name, what to do instead, if there is anything.
UNBUILT = {
    "convert_model_language": "LightGBM and treelite can turn the saved model into source code.",
    "convert_model": "LightGBM and treelite can turn the saved model into source code.",
    "parser_config_file": "Parse the file in Python and pass the table.",
    "num_gpu": _ONE_MACHINE,
    "gpu_device_id_list": _ONE_MACHINE,
    "num_machines": _ONE_MACHINE,
    "machines": _ONE_MACHINE,
    "machine_list_filename": _ONE_MACHINE,
    "local_listen_port": _ONE_MACHINE,
    "time_out": _ONE_MACHINE,
    "pre_partition": _ONE_MACHINE,
}


def refuse_unbuilt(given: Mapping[str, Any]) -> None:
    for name in sorted(given.keys() & UNBUILT.keys()):
        if given[name] != SPECS[name].default:
            raise InputError(f"{name}={given[name]!r} is not supported. {UNBUILT[name] or 'Leave it at its default.'}")
