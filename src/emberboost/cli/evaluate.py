"""emberboost evaluate"""

from __future__ import annotations

import json
from argparse import Namespace

from emberboost.cli.inputs import judging_options, load_model
from emberboost.evaluation import evaluate


def run(arguments: Namespace) -> None:
    evaluation = evaluate(load_model(arguments), arguments.data, **judging_options(arguments))
    print(json.dumps(evaluation.to_dict(), indent=2, allow_nan=False) if arguments.json else evaluation)
