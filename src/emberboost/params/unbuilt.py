"""Parameters that are recognised but cannot be honoured. Each raises unless it is at its default."""

from collections.abc import Mapping
from typing import Any

from emberboost.base.errors import InputError
from emberboost.params.table import SPECS

_ONE_DEVICE = (
    "One process trains on one device. For several GPUs, start a Dask worker for each, as in Client(n_workers=4), and "
    "fit with DaskLGBMClassifier, DaskLGBMRegressor, DaskLGBMRanker or emberboost.dask.train."
)
_DASK_ONLY = "It applies to the Dask estimators and emberboost.dask.train only."
_NO_SOCKETS = (
    "Emberboost opens no port of its own. For several machines, use the Dask estimators or emberboost.dask.train, "
    "which find the workers through the Dask client."
)

# For each name, what to do instead, if there is anything.
UNBUILT = {
    "convert_model_language": "LightGBM and treelite can turn the saved model into source code.",
    "convert_model": "LightGBM and treelite can turn the saved model into source code.",
    "parser_config_file": "Parse the file in Python and pass the table.",
    "num_gpu": _ONE_DEVICE,
    "gpu_device_id_list": _ONE_DEVICE,
    "num_machines": _NO_SOCKETS,
    "machines": _NO_SOCKETS,
    "time_out": _DASK_ONLY,
    "pre_partition": _DASK_ONLY,
}
TAKEN_BY_DASK = frozenset(name for name, advice in UNBUILT.items() if advice in (_ONE_DEVICE, _DASK_ONLY))


def refuse_unbuilt(given: Mapping[str, Any]) -> None:
    for name in sorted(given.keys() & UNBUILT.keys()):
        if given[name] != SPECS[name].default:
            raise InputError(f"{name}={given[name]!r} is not supported. {UNBUILT[name] or 'Leave it at its default.'}")
