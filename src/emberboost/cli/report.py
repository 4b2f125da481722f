"""emberboost report"""

from __future__ import annotations

from argparse import Namespace

from emberboost.base import log
from emberboost.cli.inputs import judging_options, load_model
from emberboost.cli.outputs import check_outputs
from emberboost.report import write_report


def run(arguments: Namespace) -> None:
    check_outputs(arguments, [arguments.output], [arguments.model, arguments.data, arguments.reference])
    options = judging_options(arguments) | {"path": arguments.output, "reference": arguments.reference}
    write_report(load_model(arguments), arguments.data, **options)
    log.info(f"Saved the report to {arguments.output}.")
