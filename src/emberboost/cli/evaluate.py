"""emberboost evaluate"""

from __future__ import annotations

import json
from argparse import Namespace

from emberboost.base.errors import InputError
from emberboost.cli.inputs import file_options, load_model, prediction_settings
from emberboost.evaluation import judge
from emberboost.evaluation.labelled import Roles, open_rows, read_labelled, with_recorded
from emberboost.params import lookup

_OPTION_FOR = {"label_column": "--target", "weight_column": "--weight", "group_column": "--group"}


def run(arguments: Namespace) -> None:
    booster = load_model(arguments)
    roles = with_recorded(roles_of(arguments), booster)
    source = open_rows(arguments.data, booster, roles, *file_options(arguments))
    labelled = read_labelled(booster, source, roles, arguments.data, **prediction_settings(arguments.settings))
    evaluation = judge(labelled, arguments.threshold)
    print(json.dumps(evaluation.to_dict(), indent=2, allow_nan=False) if arguments.json else evaluation)


def roles_of(arguments: Namespace) -> Roles:
    for name, option in _OPTION_FOR.items():
        if lookup(arguments.settings, name) is not None:
            raise InputError(f"{name}= has no effect on `emberboost {arguments.command}`. Use {option} COLUMN.")
    return Roles(arguments.target, arguments.weight, arguments.group, arguments.event, arguments.by)
