"""A Booster's configuration as JSON."""

from __future__ import annotations

import json
from typing import Any

from emberboost.base.errors import InputError
from emberboost.params import SPECS, Params

_VERSION = 1


def write_config(params: Params) -> str:
    return json.dumps({"version": _VERSION, "params": {name: getattr(params, name) for name in SPECS}})


def read_config(text: str | bytes) -> dict[str, Any]:
    try:
        content = json.loads(text)
        is_later, params = content["version"] > _VERSION, dict(content["params"])
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InputError("The configuration is not the JSON that Booster.save_config() returns.") from None
    if is_later:
        raise InputError(
            f"The configuration has format {content['version']}, from a later release. Upgrade Emberboost."
        )
    return params
