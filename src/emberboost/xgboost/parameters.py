"""XGBoost's parameters: their defaults, their checks, and what they are called in the engine."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.data.targets import read_numbers
from emberboost.model.xgboost_objectives import OBJECTIVES, OLD_NAMES, UNSET_PAIRS
from emberboost.params import did_you_mean
from emberboost.params.spec import Range
from emberboost.params.table import MAX_LEAVES, NOT_NEGATIVE, POSITIVE, PROBABILITY, SHARE
from emberboost.xgboost.config import get_config

Settings = dict[str, Any]  # Checked values under their main names.

LEAST_GAIN = 1e-6
_LEAST_RATE = 1e-300  # The engine needs a positive one. Leaves then round to 0.


class Parameter(NamedTuple):
    default: Any  # Its type is the parameter's. None takes any value, which the translation then reads.
    valid: Range | tuple[str, ...] | None = None
    engine_name: str = ""  # Where the value passes on as it is.


GENERAL = {
    "device": Parameter("auto"),
    "nthread": Parameter(0),
    "seed": Parameter(0),
    "seed_per_iteration": Parameter(False),  # Draws always depend on the seed and the round alone.
    "validate_parameters": Parameter(True),
    "verbosity": Parameter(1, Range(at_least=0, at_most=3)),
}
LEARNER = {
    "booster": Parameter("gbtree", ("gbtree", "dart")),
    "objective": Parameter("reg:squarederror", (*OBJECTIVES, *OLD_NAMES)),
    "disable_default_eval_metric": Parameter(False),
    "multi_strategy": Parameter("one_output_per_tree", ("one_output_per_tree", "multi_output_tree"), "multi_strategy"),
}
METHOD = {
    "tree_method": Parameter("auto", ("auto", "hist", "approx", "exact", "gpu_hist")),
    "process_type": Parameter("default", ("default",)),
    "updater": Parameter("grow_quantile_histmaker"),
}
TREE = {
    "eta": Parameter(0.3, NOT_NEGATIVE),
    "gamma": Parameter(0.0, NOT_NEGATIVE),
    "max_depth": Parameter(6, NOT_NEGATIVE, "max_depth"),
    "max_leaves": Parameter(0, NOT_NEGATIVE),
    "max_bin": Parameter(256, Range(at_least=2)),
    "grow_policy": Parameter("depthwise", ("depthwise", "lossguide"), "grow_policy"),
    "min_child_weight": Parameter(1.0, NOT_NEGATIVE, "min_sum_hessian_in_leaf"),
    "max_delta_step": Parameter(0.0, NOT_NEGATIVE, "max_delta_step"),
    "lambda": Parameter(1.0, NOT_NEGATIVE, "lambda_l2"),
    "alpha": Parameter(0.0, NOT_NEGATIVE, "lambda_l1"),
    "subsample": Parameter(1.0, SHARE, "bagging_fraction"),
    "sampling_method": Parameter("uniform", ("uniform", "gradient_based")),
    "colsample_bytree": Parameter(1.0, SHARE, "feature_fraction"),
    "colsample_bylevel": Parameter(1.0, SHARE, "feature_fraction_bylevel"),
    "colsample_bynode": Parameter(1.0, SHARE, "feature_fraction_bynode"),
    "max_cat_to_onehot": Parameter(4, POSITIVE, "max_cat_to_onehot"),
    "max_cat_threshold": Parameter(64, POSITIVE, "max_cat_threshold"),
    "monotone_constraints": Parameter(None),
    "interaction_constraints": Parameter(None),
}
DROPOUT = {
    "rate_drop": Parameter(0.0, PROBABILITY, "drop_rate"),
    "skip_drop": Parameter(0.0, PROBABILITY, "skip_drop"),
    "one_drop": Parameter(False, None, "one_drop"),
    "sample_type": Parameter("uniform", ("uniform", "weighted")),
    "normalize_type": Parameter("tree", ("tree", "forest"), "normalize_type"),
}
# Only some objectives and metrics read these.
LOSS = {
    "scale_pos_weight": Parameter(1.0, POSITIVE, "scale_pos_weight"),
    "huber_slope": Parameter(1.0, POSITIVE, "huber_slope"),
    "tweedie_variance_power": Parameter(1.5, Range(at_least=1, below=2), "tweedie_variance_power"),
    "quantile_alpha": Parameter(()),
    "expectile_alpha": Parameter(()),
    "aft_loss_distribution": Parameter("normal", ("normal", "logistic", "extreme"), "aft_loss_distribution"),
    "aft_loss_distribution_scale": Parameter(1.0, POSITIVE, "aft_loss_distribution_scale"),
    "lambdarank_pair_method": Parameter("topk", ("topk", "mean"), "lambdarank_pair_method"),
    "lambdarank_num_pair_per_sample": Parameter(UNSET_PAIRS, POSITIVE),
    "lambdarank_normalization": Parameter(True, None, "lambdarank_norm"),
    "lambdarank_score_normalization": Parameter(True, None, "lambdarank_score_normalization"),
    "lambdarank_unbiased": Parameter(False),
    "lambdarank_bias_norm": Parameter(1.0, NOT_NEGATIVE),
    "ndcg_exp_gain": Parameter(True, None, "ndcg_exp_gain"),
}
PARAMETERS = GENERAL | LEARNER | METHOD | TREE | DROPOUT | LOSS
PARAMETERS |= {
    "num_parallel_tree": Parameter(1, POSITIVE, "num_parallel_tree"),
    "num_class": Parameter(0, NOT_NEGATIVE),
    "num_target": Parameter(1, POSITIVE),
    "base_score": Parameter(()),
    "eval_metric": Parameter(None),
    # These tune or check XGBoost's own internals, and never change a model.
    **dict.fromkeys(("debug_synchronize", "max_cached_hist_node", "sparse_threshold"), Parameter(None)),
}
DEFAULTS = {name: parameter.default for name, parameter in PARAMETERS.items()} | {"eval_metric": ()}
ALIASES = {"learning_rate": "eta", "min_split_loss": "gamma", "reg_lambda": "lambda", "reg_alpha": "alpha"}
ALIASES |= {"n_jobs": "nthread", "random_state": "seed"}

_ENGINE_OBJECTIVES = {"reg:squarederror": "regression", "count:poisson": "poisson", "reg:gamma": "gamma"}
_ENGINE_OBJECTIVES |= {"reg:tweedie": "tweedie"}
_ENGINE_METRICS = {name: name for name in ("rmse", "merror", "mlogloss", "quantile", "expectile")}
_ENGINE_METRICS |= {"mae": "l1", "gamma-nloglik": "gamma", "aft-nloglik": "survival:aft"}
_ENGINE_METRICS["interval-regression-accuracy"] = "interval_accuracy"
_READ_BY_METRIC = {"mphe": "huber_", "quantile": "quantile_", "expectile": "expectile_", "ndcg": "ndcg_", "aft": "aft_"}
_LOGISTIC = ("reg:logistic", "binary:logistic", "binary:logitraw")
_GROWERS = {"grow_quantile_histmaker", "grow_gpu_hist", "grow_histmaker", "grow_gpu_approx", "grow_colmaker"}


def as_pairs(params: Any, value: Any = None) -> list[tuple[str, Any]]:
    """From a dict, a list of pairs, or one name and its value."""
    if isinstance(params, str):
        return [(params, value)]
    return list(params.items() if isinstance(params, Mapping) else params or ())


def with_changes(given: Settings, pairs: Sequence[tuple[str, Any]]) -> tuple[Settings, list[str]]:
    """The settings with these changes, and the names among them that are no parameter's. Metrics add up.

    Of two names for one parameter the later in the alphabet counts, as in XGBoost: `learning_rate` over `eta`.
    """
    changed, unknown = dict(given), []
    for key, value in sorted(pairs, key=lambda pair: str(pair[0])):
        name = ALIASES.get(key, key)
        if value is None:
            continue
        if name == "eval_metric":
            added = [value] if isinstance(value, str) else value
            changed[name] = tuple(dict.fromkeys([*changed.get(name, ()), *map(str, added)]))
        elif name in PARAMETERS:
            changed[name] = _checked(key, value, PARAMETERS[name])
        else:
            unknown.append(key)
    return changed, unknown


def _checked(name: str, value: Any, parameter: Parameter) -> Any:
    if (name, str(value)) in (("booster", "gblinear"), ("process_type", "update")):
        raise InputError(f"{name}={value} is not available: Emberboost only grows new trees. Use XGBoost for that.")
    try:
        checked = _converted(value, type(parameter.default))
    except (TypeError, ValueError, OverflowError, KeyError, AttributeError):
        raise InputError(f"{name} must be of type {type(parameter.default).__name__}, not {value!r}.") from None
    if parameter.valid is not None and checked not in parameter.valid:
        wanted = parameter.valid if isinstance(parameter.valid, Range) else f"one of {', '.join(parameter.valid)}"
        raise InputError(f"{name} must be {wanted}, not {value!r}.")
    return OLD_NAMES.get(checked, checked) if name == "objective" else checked


def _converted(value: Any, kind: type) -> Any:
    if kind is tuple:
        listed = np.array(re.findall(r"[^\s,()\[\]]+", value), float) if isinstance(value, str) else value
        return tuple(np.ravel(listed if np.ndim(listed) == 0 else read_numbers(listed, "value")).astype(float).tolist())
    if kind is bool:
        return {"1": True, "true": True, "0": False, "false": False}[str(value).lower()]
    if kind is int and not isinstance(value, str) and int(value) != value:
        raise ValueError
    return kind(value) if kind in (int, float, str) else json.loads(json.dumps(value, default=lambda own: own.tolist()))


def completed(given: Settings) -> Settings:
    """With the defaults, some of which depend on other settings."""
    implied: Settings = {}
    if given.get("num_class", 0) > 1:
        implied["objective"] = "multi:softmax"
    if given.get("objective") == "count:poisson":
        implied["max_delta_step"] = 0.7
    return DEFAULTS | implied | given


def metric_names(settings: Settings) -> list[str]:
    if settings["eval_metric"] or settings["disable_default_eval_metric"]:
        return list(settings["eval_metric"])
    name = OBJECTIVES[settings["objective"]].metric
    if settings["objective"].startswith("rank:") and settings["lambdarank_pair_method"] == "topk":
        pairs = settings["lambdarank_num_pair_per_sample"]
        return [f"{name}@{32 if pairs == UNSET_PAIRS else pairs}"]
    return [f"{name}@{settings['tweedie_variance_power']:g}" if name == "tweedie-nloglik" else name]


def report_unused(given: Settings, unknown: Sequence[str]) -> None:
    """Warn of what is misspelt, of what this objective never reads, and of methods that histograms stand in for."""
    settings = completed(given)
    read = set(OBJECTIVES[settings["objective"]].settings) - {"scale_pos_weight", "lambdarank_bias_norm"}
    read |= {"scale_pos_weight"} if settings["objective"] in _LOGISTIC else set()
    prefixes = tuple(own for start, own in _READ_BY_METRIC.items() if start in " ".join(metric_names(settings)))
    changed = [name for name in LOSS if settings[name] != DEFAULTS[name]]
    unused = [*unknown, *(name for name in changed if name not in read and not name.startswith(prefixes))]
    if unused and settings["validate_parameters"]:
        hint = did_you_mean(unknown[0], [*PARAMETERS, *ALIASES]) if unknown else ""
        log.caution(f"Parameters: {{ {', '.join(map(json.dumps, unused))} }} are not used.{hint}")
    if _GROWERS.isdisjoint(settings["updater"].split(",")):
        raise InputError(f"updater={settings['updater']} is not available: Emberboost only grows new trees.")
    for name in ("tree_method", "updater"):
        if settings[name] in ("approx", "exact") or (name == "updater" and name in given):
            log.caution(f"{name}={settings[name]} trains by histograms here, as tree_method=hist does.")


def device_params(settings: Settings) -> dict[str, Any]:
    """`device` is a kind, such as cuda or sycl:gpu, with an optional number: cuda:1."""
    kind, *rest = ("cuda" if settings["tree_method"] == "gpu_hist" else settings["device"]).split(":")
    numbers = [int(word) for word in rest if word.isdecimal()]
    if len(numbers) + (kind == "sycl" and "gpu" in rest) != len(rest):
        raise InputError(f"device must be a kind with an optional number, such as cuda:0, not {settings['device']!r}.")
    threads = max(settings["nthread"] or get_config()["nthread"], 0)
    return {"device_type": kind, "gpu_device_id": numbers[0] if numbers else -1, "num_threads": threads}


def engine_metrics(settings: Settings) -> list[str]:
    from emberboost.metrics import find_metric

    metrics = {name: _ENGINE_METRICS.get(name, f"xgboost:{name}") for name in metric_names(settings)}
    if unknown := [name for name, metric in metrics.items() if not find_metric(metric)]:
        raise InputError(f"Unknown metric function {unknown[0]!r} in eval_metric.")
    return list(metrics.values()) or ["None"]


def loss_params(settings: Settings) -> dict[str, Any]:
    """What the engine needs to make the objective and the metrics."""
    name, metrics = settings["objective"], engine_metrics(settings)
    params = _passed_on(settings, LOSS) | {"objective": _ENGINE_OBJECTIVES.get(name, name), "metric": metrics}
    params["lambdarank_num_pair_per_sample"] = settings["lambdarank_num_pair_per_sample"] % UNSET_PAIRS
    if name.startswith("multi:"):
        params["num_class"] = max(settings["num_class"], 1)
    if name == "count:poisson":
        params["poisson_max_delta_step"] = settings["max_delta_step"] or _LEAST_RATE
    for kind in ("expectile", "quantile"):
        if name == f"reg:{kind}error" or kind in metrics:
            if not settings[f"{kind}_alpha"]:
                raise InputError(f"The {kind} loss needs {kind}_alpha, a level between 0 and 1 or a list of them.")
            params["alpha"] = settings[f"{kind}_alpha"]
    return params


def learning_rate(settings: Settings) -> float:
    return max(settings["eta"], _LEAST_RATE)


def has_dropout(settings: Settings) -> bool:
    return bool(settings["rate_drop"] or settings["one_drop"])


def tree_params(settings: Settings, names: Sequence[str] | None, n_features: int) -> dict[str, Any]:
    n_leaves = min(settings["max_leaves"] or MAX_LEAVES, 2 ** min(settings["max_depth"] or 30, 30), MAX_LEAVES)
    params = _passed_on(settings, PARAMETERS.keys() - LOSS.keys()) | {
        "xgboost_trees": True,
        "learning_rate": learning_rate(settings),
        "seed": settings["seed"] % 2**31,
        "num_leaves": max(n_leaves, 2),
        "min_gain_to_split": max(settings["gamma"], LEAST_GAIN) if n_leaves > 1 else np.finfo(np.float64).max,
        "min_data_in_leaf": 1,
        "min_data_per_group": 1,
        "cat_l2": 0.0,
        "cat_smooth": 0.0,
        "bagging_freq": 1,
        "data_sample_strategy": "bagging" if settings["sampling_method"] == "uniform" else "gradient_based",
        "monotone_constraints": _monotone_signs(settings["monotone_constraints"], names, n_features),
        "interaction_constraints": _groups(settings["interaction_constraints"], names, n_features),
    }
    if has_dropout(settings):
        params |= {"boosting": "dart", "xgboost_dart_mode": True, "max_drop": 0}
        params["uniform_drop"] = settings["sample_type"] == "uniform"
    return params


def _passed_on(settings: Settings, names: Any) -> dict[str, Any]:
    return {PARAMETERS[name].engine_name: settings[name] for name in names if PARAMETERS[name].engine_name}


def _position(feature: Any, names: Sequence[str] | None, n_features: int) -> int:
    position = feature if not isinstance(feature, str) else names.index(feature) if names and feature in names else -1
    if not 0 <= position < n_features:
        raise InputError(f"Constrained features are not a subset of training data feature names: {feature!r}.")
    return int(position)


def _monotone_signs(given: Any, names: Sequence[str] | None, n_features: int) -> list[float]:
    """Features past the end of a list are free."""
    if isinstance(given, Mapping):
        signs = {_position(feature, names, n_features): sign for feature, sign in given.items()}
        given = [signs.get(feature, 0) for feature in range(n_features)]
    listed = _checked("monotone_constraints", () if given is None else given, Parameter(()))
    return [*listed, *[0] * (n_features - len(listed))] if any(listed) else []


def _groups(given: Any, names: Sequence[str] | None, n_features: int) -> list[list[int]]:
    """A feature that is in no group may still be used alone."""
    try:
        listed = json.loads(given or "[]") if isinstance(given, str) else () if given is None else given
        groups = [[_position(feature, names, n_features) for feature in group] for group in listed]
    except (json.JSONDecodeError, TypeError):
        raise InputError(f"interaction_constraints must be lists of features in a list, not {given!r}.") from None
    alone = set(range(n_features)).difference(*groups) if groups else ()
    return groups + [[feature] for feature in sorted(alone)]
