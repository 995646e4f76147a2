"""What `train` and `add` share: naming the model, reading its source data and reporting."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from calibrant.cli.files import add_file_options, check_named_columns, read_file
from calibrant.cli.options import add_settings, read_settings
from calibrant.cli.terminal import progress
from calibrant.errors import InvalidRequestError
from calibrant.names import check_model_name
from calibrant.tables import check_aligned

if TYPE_CHECKING:
    from calibrant_models.hosting import Columns

_BUILT_IN = ("forecast", "whiten")


def add_source_options(parser: argparse.ArgumentParser, *settings: str) -> None:
    add_settings(parser, "models", *settings)
    add_file_options(parser)


def model_folder(arguments: argparse.Namespace) -> Path:
    """Where the named model goes. Its parent is created now, so that a bad path fails before any long work."""
    name = check_model_name(arguments.name)
    if name.lower() in _BUILT_IN:
        raise InvalidRequestError("invalid_name", f"{name!r} is a built-in model: choose another name")
    models = read_settings(arguments).models
    models.mkdir(parents=True, exist_ok=True)
    return models / name


def read_source(arguments: argparse.Namespace, inputs: Path, outputs: Path) -> tuple["Columns", "Columns"]:
    from calibrant_models.hosting import Columns

    x, y = read_file(arguments, inputs), read_file(arguments, outputs)
    check_named_columns(arguments, [x, y])
    check_aligned(x, y)
    return Columns(x.values, x.names, field=str(inputs)), Columns(y.values, y.names, field=str(outputs))


@contextmanager
def reporting(folder: Path) -> Iterator[None]:
    """Say what the block installed in `folder`, and what that means for a replaced model's calibrations."""
    from calibrant_models.errors import InvalidInputError
    from calibrant_models.hosting import read_manifest

    try:
        before = read_manifest(folder).fingerprint
    except InvalidInputError:
        before = None
    yield
    after = read_manifest(folder)
    shapes = " -> ".join(" x ".join(map(str, shape)) for shape in (after.input_shape, after.output_shape))
    print(f"Wrote {after.kind} {folder.name} ({shapes}, fingerprint {after.fingerprint}) to {folder}")
    if before not in (None, after.fingerprint):
        print("It replaces other weights, whose calibrations no longer apply. `calibrant refit` fits them again.")


@contextmanager
def training_progress(name: str) -> Iterator[Callable[[float], None]]:
    """A progress bar, and the function that sets the share of it that is done."""
    shown = 0
    with progress(f"Training {name}", 100) as advance:

        def show(share: float) -> None:
            nonlocal shown
            advance(int(100 * share) - shown)
            shown = int(100 * share)

        yield show
