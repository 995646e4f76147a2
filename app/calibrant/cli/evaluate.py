"""`calibrant evaluate`: score a calibration on labelled rows."""

import argparse
from pathlib import Path

from calibrant.cli.files import add_file_options
from calibrant.cli.remote import Reader, add_query_options, add_service_options, connect, misuse
from calibrant.cli.terminal import print_json, print_table, print_warning, progress
from calibrant.client import Evaluation

_OUTPUTS_LISTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_query_options(parser)
    truth = parser.add_mutually_exclusive_group(required=True)
    truth.add_argument("--outputs", type=Path, metavar="FILE", help="the true outputs of --inputs")
    truth.add_argument("--table", type=Path, metavar="FILE", help="one file with the inputs and outputs, by name")
    truth.add_argument("--trajectory", type=Path, metavar="FILE", help="the states that followed")
    add_service_options(parser)
    add_file_options(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.model == "forecast" and not arguments.trajectory:
        raise misuse("give --trajectory for a forecast, or --model with --inputs and --outputs")
    if arguments.outputs and not arguments.inputs:
        raise misuse("give the --inputs that belong to --outputs")
    with connect(arguments) as client:
        reader = Reader(client, arguments, arguments.domain)
        reader.check_table()
        inputs = reader.inputs(arguments.inputs or arguments.table)
        with progress("evaluating", 1):
            evaluation = client.evaluate(
                arguments.model,
                arguments.domain,
                inputs=inputs,
                outputs=reader.outputs(arguments.outputs or arguments.table),
                trajectory=reader.states(arguments.trajectory),
                history=reader.states(arguments.history),
                interval=arguments.interval,
                joint=arguments.joint,
                version=arguments.version,
            )
    if arguments.json:
        print_json(evaluation.json)
        return
    _print(evaluation, reader.output_names, "persistence" if reader.forecasts else "source")
    for warning in evaluation.warnings:
        print_warning(warning, table=inputs)


def _print(score: Evaluation, names: list[str] | None, baseline: str) -> None:
    print_table(
        ["domain", "version", "samples", "error", f"{baseline} error", "interval", "coverage"],
        [
            [
                score.domain,
                score.version,
                score.n_samples,
                score.error,
                score.source_error,
                score.interval,
                score.coverage,
            ]
        ],
    )
    outputs = zip(
        names or range(len(score.rmse_by_output)), score.rmse_by_output, score.source_rmse_by_output, strict=True
    )
    rows = list(outputs)
    print()
    if len(rows) > _OUTPUTS_LISTED:
        print(f"The {_OUTPUTS_LISTED} largest of {len(rows):,} errors, in each output's units (--json has all):")
        rows = sorted(rows, key=lambda row: -row[1])[:_OUTPUTS_LISTED]
    print_table(["output", "RMSE", f"{baseline} RMSE"], rows)
