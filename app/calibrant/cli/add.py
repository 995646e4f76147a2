"""`calibrant add`: install a user's own model into the models folder."""

import argparse
from pathlib import Path

from calibrant.cli.installing import add_source_options, model_folder, read_source, reporting
from calibrant.cli.terminal import print_note
from calibrant.errors import InvalidRequestError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the model's name; a model of that name is replaced")
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="an .onnx or .pt2 file. It is code: add only what you trust"
    )
    parser.add_argument("--inputs", type=Path, required=True, metavar="X", help="source inputs as .npy, CSV or Parquet")
    parser.add_argument(
        "--outputs", type=Path, required=True, metavar="Y", help="true source outputs, in their own units"
    )
    parser.add_argument("--allow-poor-fit", action="store_true", help="add it even if it does not match X and Y")
    add_source_options(parser)

    add = parser.add_argument_group(
        "models trained on whitened targets, as calibrant_models.ZcaOutput gives them"
    ).add_argument
    add("--whitened", action="store_true", help="the model emits Y whitened, not in Y's units")
    add("--epsilon", type=float, help="the whitening's epsilon (default: 0.001)")
    add("--no-standardize", dest="standardize", action="store_false", default=None, help="it used Y's raw covariance")


def run(arguments: argparse.Namespace) -> None:
    folder = model_folder(arguments)
    whitening = {name: value for name in ("epsilon", "standardize") if (value := getattr(arguments, name)) is not None}
    if whitening and not arguments.whitened:
        raise InvalidRequestError("invalid_option", "--epsilon and --no-standardize need --whitened")
    inputs, outputs = read_source(arguments, arguments.inputs, arguments.outputs)

    from calibrant_models.hosting.foreign import add_model
    from calibrant_models.zca_output import ZcaOutput

    layer = ZcaOutput(outputs.rows, **whitening) if arguments.whitened else None
    with reporting(folder):
        added = add_model(folder, arguments.file, inputs, outputs, layer, allow_poor_fit=arguments.allow_poor_fit)
        print(f"Error on the source rows: {added.error:.3g} standard deviations")
        for warning in added.warnings:
            print_note(f"warning: {warning.message}")
