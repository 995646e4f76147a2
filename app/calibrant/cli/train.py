"""`calibrant train`: train a surrogate, or an encoder and decoder, into the models folder."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calibrant.cli.files import check_named_columns, read_file
from calibrant.cli.installing import add_source_options, model_folder, read_source, reporting, training_progress
from calibrant.cli.options import read_settings
from calibrant.cli.terminal import print_note
from calibrant.columns import match_columns
from calibrant.errors import InvalidRequestError

if TYPE_CHECKING:
    import torch

    from calibrant_models.training import Columns, TrainingOptions

# With the default layers, a GPU only pays once inputs and outputs are this wide together.
_GPU_WIDTH = 2048


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the model's name; a model of that name is replaced")
    parser.add_argument(
        "--inputs",
        type=Path,
        action="append",
        required=True,
        metavar="X",
        help="source inputs as .npy, CSV or Parquet; for an encoder, a trajectory (repeat it for several)",
    )
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument("--outputs", type=Path, metavar="Y", help="source outputs, a row for each row of X")
    kind.add_argument("--latents", type=int, metavar="N", help="train an encoder to N latents, and its decoder")
    add_source_options(parser, "device")

    add = parser.add_argument_group("training").add_argument
    add("--seed", type=int, help="seed of the validation split, weights and batches (default: 0)")
    add("--steps", type=int, help="optimiser steps in all (default: by the data's size)")
    add("--hidden", type=widths, metavar="W,W", help="widths of the hidden layers (default: 128,128,128)")
    add(
        "--skip", choices=["auto", "off", "linear", "cubic"], help="the closed-form term beside the MLP (default: auto)"
    )
    add("--targets", choices=["standardized", "zca", "anchored"], help="the outputs' space (default: standardized)")
    add("--epsilon", type=float, help="added to the eigenvalues of whitened targets' correlation (default: 0.001)")
    add("--whiten-layers", action="store_true", help="put anchored whitening before each activation")
    add("--min-fidelity", type=float, help="the floor of anchored whitening (default: the best possible)")


def widths(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def run(arguments: argparse.Namespace) -> None:
    folder = model_folder(arguments)
    options = _read_options(arguments)
    with reporting(folder):
        (_train_surrogate if arguments.latents is None else _train_encoder)(arguments, folder, options)


def _train_surrogate(arguments: argparse.Namespace, folder: Path, options: "TrainingOptions") -> None:
    from calibrant_models.training import train_surrogate

    if len(arguments.inputs) > 1:
        raise InvalidRequestError("invalid_option", "a surrogate takes one --inputs file: join the files first")
    inputs, outputs = read_source(arguments, arguments.inputs[0], arguments.outputs)
    _check_apart(inputs, outputs)
    device = _hardware(arguments, inputs.width + outputs.width)
    with training_progress(folder.name) as progress:
        fit = train_surrogate(folder, inputs, outputs, options, device, progress)
    print(f"Error on {fit.held_out:,} validation rows: {fit.error:.3g} standard deviations (skip: {fit.skip})")
    for warning in fit.warnings:
        print_note(f"warning: {warning.message}")


def _check_apart(inputs: "Columns", outputs: "Columns") -> None:
    """A table of whole cases, given as the inputs, would train a flawless model that predicts nothing."""
    at = {name: column for column, name in enumerate(inputs.names or ())}
    names = outputs.names or ()
    if names and at.keys() >= set(names) and inputs.rows[:, [at[name] for name in names]].equal(outputs.rows):
        raise InvalidRequestError(
            "invalid_table", f"{inputs.field} holds the outputs too, such as {names[0]!r}: give the inputs on their own"
        )


def _train_encoder(arguments: argparse.Namespace, folder: Path, options: "TrainingOptions") -> None:
    from calibrant_models.training import train_encoder

    tables = [read_file(arguments, path, series=True) for path in arguments.inputs]
    check_named_columns(arguments, tables)
    names = next((table.names for table in tables if table.names), None)
    trajectories: list[Any] = []
    for path, table in zip(arguments.inputs, tables, strict=True):
        values = (
            table.values[:, match_columns(table.names, names, str(path))] if names and table.names else table.values
        )
        trajectories.extend(values if values.ndim == 3 else [values])
    device = _hardware(arguments, arguments.latents + trajectories[0].shape[-1])
    with training_progress(folder.name) as progress:
        error = train_encoder(folder, trajectories, arguments.latents, names, options, device, progress)
    print(f"Error of decoding the encoded states: {error:.3g} standard deviations")


def _read_options(arguments: argparse.Namespace) -> "TrainingOptions":
    from pydantic import ValidationError

    from calibrant_models.training import TrainingOptions

    given = {name: value for name in TrainingOptions.model_fields if (value := getattr(arguments, name)) is not None}
    if "min_fidelity" in given and not (arguments.whiten_layers or arguments.targets == "anchored"):
        raise InvalidRequestError("invalid_option", "--min-fidelity needs --targets anchored or --whiten-layers")
    if "epsilon" in given and arguments.targets not in ("zca", "anchored"):
        raise InvalidRequestError("invalid_option", "--epsilon needs --targets zca or --targets anchored")
    try:
        return TrainingOptions(**given)
    except ValidationError as error:
        first = error.errors()[0]
        flag = str(first["loc"][0]).replace("_", "-")
        raise InvalidRequestError("invalid_option", f"--{flag}: {first['msg']}") from None


def _hardware(arguments: argparse.Namespace, width: int) -> "torch.device":
    """The device to train on. A small network also gets few threads, since more would only wait for each other."""
    import torch

    from calibrant.devices import CPU, Devices

    if width < _GPU_WIDTH and not arguments.hidden:
        torch.set_num_threads(min(2, torch.get_num_threads()))
    return Devices.named(read_settings(arguments).device).choose(pays=width >= _GPU_WIDTH) or CPU
