"""emberboost export"""

from __future__ import annotations

from argparse import Namespace

from emberboost import Booster
from emberboost.base import log
from emberboost.cli.outputs import check_outputs


def run(arguments: Namespace) -> None:
    check_outputs(arguments, [arguments.output], [arguments.model])
    Booster(model_file=arguments.model).save_model(arguments.output)
    log.info(f"Saved the model to {arguments.output}.")
