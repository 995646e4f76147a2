"""`calibrant export`: write a store's calibrations to a file."""

import argparse
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from calibrant.cli.options import add_settings, read_settings
from calibrant.errors import ConflictError, InvalidRequestError, NotFoundError
from calibrant_store import Report, export_store, open_store, redact


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="where to write every version, with its rows")
    parser.add_argument("--replace", action="store_true", help="overwrite FILE if it exists")
    add_settings(parser, "store")


def run(arguments: argparse.Namespace) -> None:
    path, url = arguments.file, read_settings(arguments).store
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InvalidRequestError("invalid_path", f"{path} must be a plain file in a folder that exists")
    if path.exists() and not arguments.replace:
        raise ConflictError("file_exists", f"{path} exists: name another file, or pass --replace")
    # The file gets its name only once it is whole, so a failed export never passes for a backup.
    with closing(open_store(url)) as store, tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
        partial = Path(folder, path.name)
        partial.touch(mode=0o600)
        with partial.open("wb") as file:
            report = export_store(store, file)
            file.flush()
            os.fsync(file.fileno())
        if not report.domains:
            raise_problems(report)
            raise NotFoundError("empty_store", f"{redact(url)} holds no calibrations: check --store")
        partial.replace(path)
    print(f"Exported {report.domains:,} domains ({report.versions:,} versions) to {path}")
    raise_problems(report)


def raise_problems(report: Report) -> None:
    for problem in report.problems:
        print(problem, file=sys.stderr)
    if report.problems:
        raise ConflictError("incomplete_copy", "not everything was copied: see the lines above")
