"""`calibrant calibrate`: fit one domain, or each domain in a table."""

import argparse
import json
from pathlib import Path
from typing import Any

from calibrant.cli.files import add_file_options, check_named_columns
from calibrant.cli.fits import fit_each, print_calibrations
from calibrant.cli.remote import Reader, add_service_options, connect, misuse
from calibrant.cli.terminal import print_json, progress
from calibrant.client import Calibration
from calibrant.names import check_domain_name
from calibrant.tables import Table, check_aligned


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="forecast", help="a surrogate, an encoder, whiten or forecast (default)")
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--domain", help="the domain's name")
    which.add_argument("--domain-column", metavar="COLUMN", help="calibrate one domain for each value in this column")
    files: dict[str, Any] = {"type": Path, "metavar": "FILE"}
    parser.add_argument("--inputs", nargs="+", help="rows of inputs, or each trajectory's external inputs", **files)
    parser.add_argument("--outputs", help="rows of outputs observed in the domain", **files)
    parser.add_argument("--table", help="one file with both the inputs and the outputs, by name", **files)
    parser.add_argument("--reference-inputs", help="unlabelled inputs of the domain, for --outputs alone", **files)
    parser.add_argument("--trajectory", nargs="+", help="evenly spaced states, oldest first", **files)
    parser.add_argument("--method", help="auto, unless another is named")
    parser.add_argument(
        "--option", type=_option, action="append", metavar="NAME=VALUE", help="an option of the method; repeatable"
    )
    parser.add_argument("--append", action="store_true", help="add these rows to the domain's, and fit on all")
    parser.add_argument("--expected-version", type=int, metavar="N", help="write only if this version is active")
    add_service_options(parser)
    add_file_options(parser)


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write it as NAME=VALUE")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def run(arguments: argparse.Namespace) -> None:
    with connect(arguments) as client:
        data = _read_data(Reader(client, arguments, group=arguments.domain_column), arguments)

        def fit(domain: str, fields: dict[str, Any]) -> Calibration:
            return client.calibrate(
                arguments.model,
                domain,
                method=arguments.method,
                options=dict(arguments.option) if arguments.option else None,
                append=arguments.append,
                expected_version=arguments.expected_version,
                **fields,
            )

        if arguments.domain_column is not None:
            leader = _grouped_table(data, arguments.domain_column)
            fit_each(list(leader.groups), lambda name: fit(name, _share(data, leader, name)), as_json=arguments.json)
            return
        with progress("calibrating", 1):
            calibration = fit(arguments.domain, data)
    if arguments.json:
        print_json(calibration.json)
    else:
        print_calibrations([calibration])


def _read_data(reader: Reader, arguments: argparse.Namespace) -> dict[str, Any]:
    """The files, as arguments of `Client.calibrate`."""
    input_paths, output_path = arguments.inputs or [], arguments.outputs
    reader.check_table()
    if arguments.table:
        input_paths, output_path = [arguments.table], arguments.table
    if reader.forecasts != bool(arguments.trajectory):
        raise misuse("give --trajectory for a forecast, or --model with --outputs or --inputs")
    if reader.model.kind == "surrogate" and output_path is None:
        raise misuse("a surrogate is calibrated on --outputs, with their --inputs where those are known")
    if reader.model.kind == "whiten" and (output_path or not input_paths):
        raise misuse("whiten is calibrated on --inputs alone")
    inputs = [reader.inputs(path) for path in input_paths]
    states = [reader.states(path) for path in arguments.trajectory or []]
    outputs = reader.outputs(output_path)
    partners = states or [outputs]
    if inputs and len(inputs) != len(partners):
        raise misuse("give one file of --inputs for --outputs, or one for each --trajectory")
    for first, second in zip(inputs, partners, strict=False):
        if first and second:
            check_aligned(first, second)
    data: dict[str, Any] = {"outputs": outputs, "reference_inputs": reader.inputs(arguments.reference_inputs)}
    check_named_columns(arguments, reader.tables)
    if len(states) > 1:
        data |= {"trajectories": states, "inputs": inputs or None}
    elif states and states[0] and states[0].values.ndim == 3:
        data |= {"trajectories": states[0].values, "inputs": inputs[0].values if inputs and inputs[0] else None}
    else:
        data |= {"trajectory": states[0] if states else None, "inputs": inputs[0] if inputs else None}
    return {field: value for field, value in data.items() if value is not None}


def _grouped_table(data: dict[str, Any], column: str) -> Table:
    """The table that names the domains. Every name is checked before anything is stored."""
    if "trajectories" in data:
        raise misuse("--domain-column takes one --trajectory file")
    for field in ("trajectory", "inputs", "outputs"):
        table: Table | None = data.get(field)
        if table and table.groups:
            for name in table.groups:
                check_domain_name(name)
            return table
    raise misuse(f"--domain-column: no file has a column {column!r}")


def _share(data: dict[str, Table], leader: Table, domain: str) -> dict[str, Table]:
    """One domain's rows. Reference inputs are common to all domains, unless they name their own."""
    rows = leader.groups[domain]
    share = {field: table.take(domain, rows) for field, table in data.items() if field != "reference_inputs"}
    if reference := data.get("reference_inputs"):
        if reference.groups and domain not in reference.groups:
            raise misuse(f"{reference.sheet.source} has no rows of this domain")
        share["reference_inputs"] = reference.take(domain, reference.groups[domain]) if reference.groups else reference
    return share
