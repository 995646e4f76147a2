"""`calibrant predict`: predict a file's rows, whiten them, or forecast."""

import argparse
import math
from pathlib import Path

import numpy as np

from calibrant.cli.files import add_file_options
from calibrant.cli.predictions import check_destination, write_prediction
from calibrant.cli.remote import Reader, add_query_options, add_service_options, connect, misuse
from calibrant.cli.terminal import print_warning, progress
from calibrant.client import CalibrantWarning, Client, Prediction
from calibrant.errors import ConflictError, InvalidRequestError, TooLargeError
from calibrant.settings import positive
from calibrant.tables import Table

# 8 MiB of float64 each way: large enough to hide a request's cost, and small enough not to hold up other clients.
_CHUNK_VALUES = 2**20
_FORECAST_OPTIONS = ("steps", "history", "paths", "seed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_query_options(parser)
    parser.add_argument("--steps", type=positive, help="how far to forecast")
    parser.add_argument("--paths", type=positive, help="sample forecasts to draw, for --json or an .npz file")
    parser.add_argument("--seed", type=int, help="the seed of --paths")
    parser.add_argument("--inverse", action="store_true", help="map white rows back to the domain's units")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write .csv, .parquet, .npy, .npz or .json (default: print CSV)"
    )
    parser.add_argument("--chunk-rows", type=positive, metavar="N", help="rows in a request (default: 8 MiB of them)")
    add_service_options(parser)
    add_file_options(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.model == "forecast" and arguments.steps is None:
        raise misuse("give --steps for a forecast, or --model with --inputs")
    check_destination(arguments)
    with connect(arguments) as client:
        reader = Reader(client, arguments, arguments.domain)
        inputs, history = reader.inputs(arguments.inputs), reader.states(arguments.history)
        if reader.forecasts:
            prediction = _forecast(client, arguments, inputs, history)
        elif inputs is None or any(getattr(arguments, name) is not None for name in _FORECAST_OPTIONS):
            flags = ", ".join(f"--{name}" for name in _FORECAST_OPTIONS)
            raise misuse(f"{arguments.model} predicts from --inputs, with none of a forecast's options ({flags})")
        else:
            prediction = _predict_in_chunks(client, arguments, inputs, reader)
    write_prediction(prediction, arguments)
    for warning in prediction.warnings:
        print_warning(warning, table=None if reader.forecasts else inputs)


def _forecast(client: Client, arguments: argparse.Namespace, inputs: Table | None, history: Table | None) -> Prediction:
    with progress("forecasting", 1):
        return client.predict(
            arguments.model,
            arguments.domain,
            inputs,
            steps=arguments.steps,
            history=history,
            interval=arguments.interval,
            joint=arguments.joint,
            paths=arguments.paths,
            seed=arguments.seed,
            inverse=arguments.inverse,
            version=arguments.version,
        )


def _predict_in_chunks(client: Client, arguments: argparse.Namespace, inputs: Table, reader: Reader) -> Prediction:
    """The first chunk's version answers the rest, so a calibration that lands meanwhile cannot split the file."""
    rows, answers = inputs.values, (reader.output_width or 1) * (3 if arguments.interval else 1)
    size = arguments.chunk_rows or max(1, _CHUNK_VALUES // max(math.prod(rows.shape[1:]), answers))
    chunks: dict[int, Prediction] = {}
    start, version = 0, arguments.version
    with progress("rows", len(rows)) as advance:
        while start < len(rows):
            part = rows[start : start + size]
            try:
                chunks[start] = client.predict(
                    arguments.model,
                    arguments.domain,
                    part,
                    interval=arguments.interval,
                    joint=arguments.joint,
                    inverse=arguments.inverse,
                    version=version,
                )
            except InvalidRequestError as error:
                if len(part) > 1 and (isinstance(error, TooLargeError) or error.code == "limit_exceeded"):
                    size = len(part) // 2
                    continue
                if not start:
                    raise
                first = f"{inputs.sheet.source}, {inputs.sheet.row_title(start)}"
                raise type(error)(error.code, f"counting rows from {first}: {error}") from None
            start, version = start + len(part), chunks[start].version
            advance(len(part))
    # The columns were put in order for these weights, and the source model has no version to hold on to.
    if client.model(arguments.model).fingerprint != reader.model.fingerprint:
        raise ConflictError("model_replaced", f"{arguments.model} was replaced meanwhile: run the command again")
    return _join(chunks, reader.output_names)


def _join(chunks: dict[int, Prediction], names: list[str] | None) -> Prediction:
    """One prediction from those of chunks, keyed by their first rows."""
    first = chunks[0]
    arrays = {
        name: np.concatenate([getattr(chunk, name) for chunk in chunks.values()])
        for name in ("outputs", "lower", "upper")
        if getattr(first, name) is not None
    }
    warnings: dict[str, CalibrantWarning] = {}
    for start, chunk in chunks.items():
        for warning in chunk.warnings:
            earlier = warnings.get(warning.code, CalibrantWarning(warning.code, warning.message))
            rows = (*earlier.rows, *(start + row for row in warning.rows))
            warnings[warning.code] = CalibrantWarning(
                warning.code, earlier.message, rows, earlier.n_rows + warning.n_rows
            )
    return Prediction(
        **arrays, version=first.version, warnings=tuple(warnings.values()), names=tuple(names) if names else None
    )
