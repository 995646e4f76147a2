"""`calibrant import`: read exported calibrations into a store."""

import argparse
import time
from contextlib import closing
from pathlib import Path

from calibrant.cli.options import add_settings, read_settings
from calibrant.cli.store_export import raise_problems
from calibrant.errors import InvalidRequestError
from calibrant.lease import OUTLAST_LEASE
from calibrant_store import import_store, open_store, redact


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a file written by `calibrant export`")
    parser.add_argument("--replace", action="store_true", help="overwrite domains that the store already has")
    add_settings(parser, "store")


def run(arguments: argparse.Namespace) -> None:
    path, url = arguments.file, read_settings(arguments).store
    if not path.is_file():
        raise InvalidRequestError("invalid_path", f"{path} does not exist, or is not a plain file")
    with path.open("rb") as file, closing(open_store(url)) as store:
        try:
            report = import_store(store, file, replace=arguments.replace)
        finally:
            time.sleep(OUTLAST_LEASE)  # Running replicas may hold what was replaced.
    unchanged = f"; {report.unchanged:,} were already there" if report.unchanged else ""
    print(f"Imported {report.domains:,} domains ({report.versions:,} versions) into {redact(url)}{unchanged}")
    raise_problems(report)
