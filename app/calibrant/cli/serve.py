"""`calibrant serve`."""

import argparse

from calibrant.cli.options import add_settings, read_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    parser.epilog = "Keys are read from CALIBRANT_API_KEY and CALIBRANT_READ_KEY only, to keep them out of `ps`."


def run(arguments: argparse.Namespace) -> None:
    settings = read_settings(arguments)
    from calibrant.server import serve  # Importing torch takes a second, which `--help` must not.

    serve(settings)
