"""Printing for people. Names are other people's text, so nothing in them acts as markup or as a control character."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from calibrant.client import CalibrantWarning
from calibrant.tables import Table

_ROWS_LISTED = 5
_SECONDS_BETWEEN_LINES = 5.0


def visible(text: str) -> str:
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_note(text: str) -> None:
    print(visible(text), file=sys.stderr)


def print_warning(warning: CalibrantWarning, *, domain: str | None = None, table: Table | None = None) -> None:
    """A warning about rows says where they are in `table`'s file."""
    text = f"warning: {warning}" if domain is None else f"warning: {domain}: {warning}"
    if table is not None and warning.rows:
        listed = [table.sheet.row_title(row) for row in warning.rows[:_ROWS_LISTED]]
        more = f" and {warning.n_rows - len(listed):,} more" if warning.n_rows > len(listed) else ""
        text += f" ({table.sheet.source}: {', '.join(listed)}{more})"
    print_note(text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns in which no row has a value are left out."""
    from rich import box, table
    from rich.console import Console
    from rich.text import Text

    rows = list(rows)
    shown = [at for at in range(len(headings)) if not rows or any(row[at] not in (None, "") for row in rows)]
    grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at in shown:
        numeric = any(isinstance(row[at], int | float) for row in rows)
        grid.add_column(Text(visible(headings[at])), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(_cell(row[at])) for at in shown))
    # A pipe has no width, and whatever reads it wants each row on one line.
    Console(width=None if sys.stdout.isatty() else 10_000).print(grid)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else visible(str(value))


@contextmanager
def progress(what: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount done: a bar on a terminal, else a line every few seconds."""
    if not sys.stderr.isatty():
        yield _progress_lines(what, total)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (what, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=total)
        yield lambda amount: bar.advance(task, amount)


def _progress_lines(what: str, total: int) -> Callable[[int], None]:
    done, printed = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, printed
        done += amount
        if time.monotonic() - printed >= _SECONDS_BETWEEN_LINES:
            printed = time.monotonic()
            print_note(f"{what}: {done:,} of {total:,}")

    return advance
