"""emberboost report"""

from __future__ import annotations

from argparse import Namespace

from emberboost.base import log
from emberboost.cli.evaluate import roles_of
from emberboost.cli.inputs import file_options, load_model, prediction_settings
from emberboost.cli.outputs import check_outputs
from emberboost.report import check_report_path, report_on


def run(arguments: Namespace) -> None:
    check_outputs(arguments, [arguments.output], [arguments.model, arguments.data, arguments.reference])
    check_report_path(arguments.output)
    given = arguments.data, arguments.output, roles_of(arguments), arguments.reference, arguments.threshold
    report_on(load_model(arguments), *given, file_options(arguments), prediction_settings(arguments.settings))
    log.info(f"Saved the report to {arguments.output}.")
