"""`calibrant demo`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path("calibrant-demo"),
        metavar="DIR",
        help="where to leave the request bodies and models (default: ./calibrant-demo)",
    )
    parser.add_argument("--models", type=Path, metavar="DIR", help="another place for the models; any there are kept")
    parser.add_argument("--prepare", action="store_true", help="only build the models that are missing")


def run(arguments: argparse.Namespace) -> None:
    from calibrant.demo.tour import prepare_models, run_tour

    folder = arguments.folder.resolve()
    models = (arguments.models or folder / "models").resolve()
    prepare_models(models)
    if not arguments.prepare:
        run_tour(folder, models)
