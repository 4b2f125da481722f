"""Aliases, their precedence, and help with misspelt names."""

from collections.abc import Iterable, Mapping
from typing import Any

from emberboost.base import log
from emberboost.params.table import MAIN_NAME, SPECS

# Other libraries' names for things that have another name here.
_FOREIGN_NAMES = {
    "gamma": "min_gain_to_split",
    "eval_metric": "metric",
    "tree_method": "device_type",
    "colsample_bylevel": "feature_fraction_bynode",
    "booster": "boosting",
    "iterations": "num_iterations",
    "depth": "max_depth",
    "l2_leaf_reg": "lambda_l2",
    "silent": "verbosity",
}


def _nearest(word: str, known: Iterable[str]) -> str:
    import difflib

    return "".join(difflib.get_close_matches(word, list(known), n=1, cutoff=0.75))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest known word; empty if none is near."""
    nearest = _nearest(word, known)
    return f" Did you mean {nearest}?" if nearest else ""


def spellings(name: str) -> tuple[str, ...]:
    """A parameter's main name and then its aliases, in order of precedence."""
    return (name, *SPECS[name].aliases)


def is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | tuple) and not value)


def lookup(mapping: Mapping[str, Any], name: str, default: Any = None) -> Any:
    """The value that `mapping` gives the parameter with this main name, under any spelling."""
    for spelling in spellings(name):
        if mapping.get(spelling) is not None:
            return mapping[spelling]
    return default


def without(mapping: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """A copy of `mapping` with no spelling of the named parameters."""
    return {key: value for key, value in mapping.items() if MAIN_NAME.get(key) not in names}


def overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Both mappings in one; where they spell a parameter differently, `changes` still wins."""
    changed = {MAIN_NAME.get(key, key) for key, value in changes.items() if value is not None}
    kept = {key: value for key, value in base.items() if key in changes or MAIN_NAME.get(key, key) not in changed}
    return kept | {key: value for key, value in changes.items() if value is not None or key not in base}


def by_main_name(mapping: Mapping[str, Any], *, warn: bool = False) -> dict[str, Any]:
    """The known parameters that `mapping` sets, unconverted, under their main names."""
    chosen: dict[str, str] = {}
    for key, value in mapping.items():
        name = MAIN_NAME.get(key)
        if name is None:
            if warn:
                _warn_unknown(str(key))
        elif not is_unset(value):
            if name in chosen:
                winner, loser = sorted((chosen[name], key), key=spellings(name).index)
                if warn and repr(mapping[winner]) != repr(mapping[loser]):
                    kept, ignored = mapping[winner], f"{loser}={mapping[loser]}"
                    log.warning(f"{name} is set={kept}, {ignored} will be ignored. Current value: {name}={kept}")
                chosen[name] = winner
            else:
                chosen[name] = key
    return {name: mapping[key] for name, key in chosen.items()}


def _warn_unknown(key: str) -> None:
    nearest = _FOREIGN_NAMES.get(key) or _nearest(key.lower(), MAIN_NAME)
    hint = ""
    if nearest:
        name = MAIN_NAME[nearest]
        hint = f" Did you mean {name}?" if name == nearest else f" Did you mean {name} (alias {nearest})?"
    # Most scripts pass verbose=-1, and a typing slip would then cost them a setting without a word.
    report = log.caution if hint and log.verbosity() < 0 else log.warning
    report(f"Unknown parameter: {key}.{hint}")
