"""Parameters as the model text records them."""

import re
from collections.abc import Mapping
from typing import Any

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.params.table import SPECS, Params
from emberboost.params.values import convert

# LightGBM pastes these values into JSON unescaped, and a line break would start a new entry.
# Surrogates, which stand for the bytes of a file name that is not UTF-8, cannot be encoded.
_UNSAFE = re.compile(r'[\x00-\x1f"\\\x7f\x85\u2028\u2029\ud800-\udfff]')


def format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(f"[{format_value(item)}]" if isinstance(item, tuple) else format_value(item) for item in value)
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, float):
        return repr(min(max(value, -1e308), 1e308)).removesuffix(".0")
    return _UNSAFE.sub("_", str(value))


# LightGBM 4.0 cannot load a file whose `parameters:` section has a name that it lacks. These follow the section.
SAVED_APART = frozenset({"bagging_by_query", "early_stopping_min_delta", "lambdarank_position_bias_regularization"})
_DEFAULT_TEXT = {name: format_value(spec.default) for name, spec in SPECS.items() if spec.saved}


def to_saved(params: Params) -> dict[str, str]:
    """The entries of a model file's `parameters:` section."""
    saved = _DEFAULT_TEXT | {name: format_value(value) for name, value in vars(params).items() if name in _DEFAULT_TEXT}
    if params.objective == "aft":  # LightGBM cannot open this model anyway, and a refit needs its settings.
        saved |= {name: format_value(getattr(params, name)) for name, spec in SPECS.items() if "aft" in spec.objectives}
    # A model does not depend on the device that trained it, and every build of LightGBM accepts "cpu".
    saved["device_type"] = "cpu"
    return saved


def from_saved(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Those entries as Python values. What cannot be read is left out, since the trees do not depend on it."""
    values = {}
    for name, text in saved.items():
        if name not in SPECS:
            log.warning(f"Ignoring unrecognized parameter '{name}' found in model string.")
        elif text != "":
            try:
                values[name] = as_lists(convert(SPECS[name], text))
            except InputError as error:
                log.warning(f"Ignoring a parameter of the model: {error}")
    return values


def as_lists(value: Any) -> Any:
    return [as_lists(item) for item in value] if isinstance(value, tuple) else value
