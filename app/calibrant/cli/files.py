"""Reading the files that a command names."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from calibrant.cli.terminal import print_note
from calibrant.errors import InvalidRequestError
from calibrant.tables import Dialect, Table, read_table

_MOST_LISTED = 8


def add_file_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files (needed only when a message asks for one)")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: '.' or ','")
    group.add_argument("--header", type=int, metavar="LINE", help="the line of the column names, or 0 for none")
    group.add_argument("--encoding", default="utf-8", help="such as cp1252 or utf-16 (default: utf-8)")
    naming = "its name or, if it has none, its position from 1; repeatable"
    for flag, about in (
        ("--ignore", "leave out a column"),
        ("--keep", "use a column that looks like an index or time"),
    ):
        group.add_argument(flag, action="append", default=[], metavar="COLUMN", help=f"{about}; {naming}")


def read_file(
    arguments: argparse.Namespace,
    path: Path,
    *,
    wanted: Sequence[str] | None = None,
    width: int | None = None,
    series: bool = False,
    group: str | None = None,
) -> Table:
    """`read_table` with the command's options. Where no names chose the columns, it says which it left out."""
    dialect = Dialect(
        decimal=arguments.decimal,
        header=arguments.header,
        encoding=arguments.encoding,
        ignore=tuple(arguments.ignore),
        keep=tuple(arguments.keep),
    )
    table = read_table(path, dialect, wanted=wanted, width=width, series=series, group=group)
    sheet, grouping = table.sheet, table.sheet.find((group,) if group else ())
    notes = [
        f"{sheet.column_title(column)} ({kind})"
        for column, kind in (table.left_out or {}).items()
        if column not in grouping and (kind != "empty" or sheet.name(column))
    ]
    if notes and not (wanted and table.names):
        more = f" and {len(notes) - _MOST_LISTED} more" if len(notes) > _MOST_LISTED else ""
        print_note(f"{path}: not data: {', '.join(notes[:_MOST_LISTED])}{more}")
    return table


def check_named_columns(arguments: argparse.Namespace, tables: Sequence[Table]) -> None:
    """A misspelt --ignore would leave its column in the data."""
    for flag in ("ignore", "keep"):
        for name in getattr(arguments, flag):
            if not any(table.sheet.find((name,)) for table in tables):
                raise InvalidRequestError("invalid_option", f"--{flag}: no file has a column {name!r}")
