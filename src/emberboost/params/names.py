"""Aliases, their precedence, and help with misspelt names."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from emberboost.base import log
from emberboost.params.spec import Spec
from emberboost.params.table import MAIN_NAME, SPECS, Params

# Other libraries' names for things that have another name here.
_FOREIGN_NAMES = {
    "gamma": "min_gain_to_split",
    "eval_metric": "metric",
    "tree_method": "device_type",
    "booster": "boosting",
    "iterations": "num_iterations",
    "depth": "max_depth",
    "l2_leaf_reg": "lambda_l2",
    "silent": "verbosity",
}
_NEVER_TOGETHER = frozenset({"alpha", "fair_c", "poisson_max_delta_step", "tweedie_variance_power"})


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
    (_report_lost if hint else log.warning)(f"Unknown parameter: {key}.{hint}")


def warn_unread(params: Params, names: Collection[str]) -> None:
    """Report those of these parameters that only other objectives, metrics or modes read."""
    is_listing = _NEVER_TOGETHER.issubset(names)  # As in a loaded model's `params`, where the user chose few.
    for name in names:
        spec, value = SPECS[name], getattr(params, name)
        if not (lacking := _missing_reader(spec, params)):
            continue
        if is_listing and (value == spec.default or name.endswith("_seed")):
            continue
        if value == spec.default and value in (0, 1) and name not in _NEVER_TOGETHER:
            continue  # A switch left alone, a penalty of 0 or a factor of 1 asks for nothing.
        _report_lost(f"Unused parameter: {name} has no effect with {lacking[0]}. Did you mean to set {lacking[1]}?")


def _missing_reader(spec: Spec, params: Params) -> tuple[str, str] | None:
    """If nothing reads the parameter: the setting at fault, and those under which something would."""
    if other := spec.needs.partition("=")[0]:
        value = getattr(params, other)
        if other == spec.needs and not any(value):
            return f"no {other}", other
        if other != spec.needs and (present := f"{other}={value}".lower()) != spec.needs:
            return present, spec.needs
    if params.objective in spec.objectives or set(params.metric).intersection(spec.metrics):
        return None
    readers = (("objective", spec.objectives), ("metric", spec.metrics))
    needed = ", or ".join(f"{kind}={' or '.join(words)}" for kind, words in readers if words)
    present = f"objective={params.objective}" if spec.objectives else f"metric={','.join(params.metric)}"
    return (present, needed) if needed else None


def _report_lost(text: str) -> None:
    """Most scripts pass verbose=-1, and a slip would then cost them a setting without a word."""
    (log.caution if log.verbosity() < 0 else log.warning)(text)
