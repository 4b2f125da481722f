"""emberboost evaluate"""

from __future__ import annotations

import json
from argparse import Namespace

from emberboost.cli.inputs import file_options, load_model, prediction_settings
from emberboost.evaluation import judge
from emberboost.evaluation.labelled import Roles, open_rows, read_labelled, with_recorded


def run(arguments: Namespace) -> None:
    booster = load_model(arguments)
    roles = with_recorded(roles_of(arguments), booster)
    source = open_rows(arguments.data, booster, roles, *file_options(arguments))
    labelled = read_labelled(booster, source, roles, arguments.data, **prediction_settings(arguments.settings))
    evaluation = judge(labelled, arguments.threshold)
    print(json.dumps(evaluation.to_dict(), indent=2, allow_nan=False) if arguments.json else evaluation)


def roles_of(arguments: Namespace) -> Roles:
    return Roles(arguments.target, arguments.weight, arguments.group, arguments.event, arguments.by)
