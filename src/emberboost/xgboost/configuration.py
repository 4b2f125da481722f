"""A Booster's settings as the nested JSON of XGBoost's `save_config`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from emberboost.base.errors import InputError
from emberboost.model.xgboost_file import VERSION, describe_objective, describe_outputs, describe_trees
from emberboost.model.xgboost_model import XGBoostModel
from emberboost.model.xgboost_objectives import OBJECTIVES, setting_text
from emberboost.xgboost import parameters
from emberboost.xgboost.parameters import ALIASES, DEFAULTS, PARAMETERS, Settings, metric_names

_FIXED_BY_THE_MODEL = ("base_score", "num_target", "updater", "max_cached_hist_node")


def write_config(settings: Settings, model: XGBoostModel) -> str:
    def section(names: Iterable[str]) -> dict[str, str]:
        texts = {name: _text(name, settings[name]) for name in names}
        return texts | {alias: texts[name] for alias, name in ALIASES.items() if name in texts}

    objective = describe_objective(model)
    booster = {
        "name": "gbtree",
        "gbtree_model_param": describe_trees(model) | section(["num_parallel_tree"]),
        "gbtree_train_param": section(parameters.METHOD),
        "tree_train_param": section(parameters.TREE),
        "dart_train_param": section(parameters.DROPOUT),
    }
    # A metric shares the settings of the objective that it is the default for.
    own_metric = OBJECTIVES[model.objective].metric
    learner = {
        "generic_param": section(parameters.GENERAL) | {"rng_state": f"{settings['seed']} {len(model.rounds)}"},
        "gradient_booster": booster,
        "learner_model_param": describe_outputs(model),
        "learner_train_param": section(parameters.LEARNER),
        "metrics": [(objective if own_metric in name else {}) | {"name": name} for name in metric_names(settings)],
        "objective": objective,
    }
    return json.dumps({"learner": learner, "version": VERSION}, sort_keys=True)


def _text(name: str, value: Any) -> str:
    if name.endswith("_constraints") and not isinstance(value, str):
        return "" if value is None else json.dumps(value)
    return repr(value) if isinstance(value, float) else setting_text(value)


def read_config(config: str | bytes | Mapping[str, Any]) -> list[tuple[str, Any]]:
    """The parameters in a configuration of ours or of XGBoost's."""
    try:
        learner = (config if isinstance(config, Mapping) else json.loads(config))["learner"]
        pairs = dict(_leaves(learner)) | {"eval_metric": [metric["name"] for metric in learner.get("metrics", ())]}
        for name in ("monotone_constraints", "interaction_constraints"):
            if str(pairs.get(name)).startswith("{"):
                pairs[name] = json.loads(str(pairs[name]))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise InputError("The configuration is not the JSON that Booster.save_config() returns.") from None
    known = [name for name in pairs if name in PARAMETERS and name not in _FIXED_BY_THE_MODEL]
    return [(name, pairs[name]) for name in known if name != "verbosity" or pairs[name] != str(DEFAULTS[name])]


def _leaves(section: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _leaves(value)
        elif isinstance(value, str):
            yield name, value
