"""Delimited text files."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from calibrant.tables.layout import Layout, find_layout, split
from calibrant.tables.sheet import Dialect, Floats, Sheet, unreadable
from calibrant.tables.spelling import MISSING, is_number, parse_numbers, shows_mark

_HEAD_LINES, _FEWEST_HEAD_LINES, _HEAD_CHARACTERS = 100, 8, 50_000
_BATCH_CELLS = 200_000


def read_text(path: Path, dialect: Dialect, wanted: Sequence[str], width: int | None, verbatim: str | None) -> Sheet:
    """The file's sheet. The column `verbatim` keeps its spelling, so that a domain "007" does not become 7."""
    try:
        # Reading as text turns every kind of line end into "\n". Polars wants UTF-8.
        content = path.read_text(dialect.encoding).removeprefix("\ufeff").encode()
    except (UnicodeError, LookupError):
        raise unreadable(
            str(path), f"it is not {dialect.encoding} text: save it as CSV UTF-8, or name its encoding with --encoding"
        ) from None
    try:
        layout = find_layout(str(path), _head(content, dialect.header or 0), dialect, wanted, width)
        blank = Sheet(str(path), layout.names, np.empty((0, layout.width)))
        kept = blank.find((verbatim,) if verbatim else ())
        return _read_plain(blank, content, layout, dialect, kept) or _read_cells(blank, content, layout, dialect, kept)
    except csv.Error as error:
        raise unreadable(str(path), f"it is not CSV, or a quote is left open ({error})") from None


def _lines(content: bytes) -> Iterator[str]:
    return map(bytes.decode, io.BytesIO(content))


def _head(content: bytes, header: int) -> list[str]:
    """The lines that show the layout. A few are enough if they are very long."""
    head, size = [], 0
    for line in islice(_lines(content), max(header, 0) + _HEAD_LINES):
        head.append(line)
        size += len(line)
        if size > _HEAD_CHARACTERS and len(head) >= header + _FEWEST_HEAD_LINES:
            break
    return head


def _sole_mark(content: bytes, layout: Layout, dialect: Dialect) -> str | None:
    """The decimal mark, if the first rows show it and no cell has the other."""
    sample = [cell for row in layout.sample for cell in row]
    if layout.separator == ",":
        return None if dialect.decimal == "," or any("," in cell for cell in sample) else "."
    start = sum(map(len, islice(io.BytesIO(content), layout.first_line - 1)))
    for mark, other in (".,", ",."):
        if content.find(other.encode(), start) < 0 and dialect.decimal != other:
            return mark if any(shows_mark(cell, mark) for cell in sample) else None
    return None


def _read_plain(blank: Sheet, content: bytes, layout: Layout, dialect: Dialect, kept: set[int]) -> Sheet | None:
    """Read a file in which every cell is filled and every number plain, several times faster. None for other files."""
    mark = _sole_mark(content, layout, dialect)
    if mark is None:
        return None
    words = {column for column, cell in enumerate(layout.sample[0]) if not is_number(cell)} | kept
    schema = {str(column): pl.String if column in words else pl.Float64 for column in range(layout.width)}
    try:
        frame = pl.read_csv(
            content,
            has_header=False,
            separator=layout.separator,
            skip_lines=layout.first_line - 1,
            schema=schema,
            decimal_comma=mark == ",",
        )
    except pl.exceptions.PolarsError:
        return None
    lines = content.count(b"\n") + (not content.endswith(b"\n")) - (layout.first_line - 1)
    if frame.height != lines or any(frame.null_count().row(0)):
        return None
    text = {column: frame.to_series(column).str.strip_chars() for column in words}
    if not all(np.isnan(parse_numbers(text[column], mark)).all() for column in words - kept):
        return None
    sheet = replace(
        blank,
        numbers=frame.cast({str(column): pl.Float64 for column in words}, strict=False).to_numpy(),
        text={column: cells.to_numpy() for column, cells in text.items()},
        lines=np.arange(frame.height) + layout.first_line,
    )
    return replace(sheet, faults={column: _not_a_number(sheet, 0, column) for column in words})


def _read_cells(blank: Sheet, content: bytes, layout: Layout, dialect: Dialect, kept: set[int]) -> Sheet:
    """Read any file cell by cell, knowing each cell's line."""
    # In a single column, pandas tells a missing value from a blank line by quoting it.
    content = re.sub(rb'(?m)^""$', b"NaN", content) if layout.width == 1 else content
    cells, sheet = _tokenise(blank, content, layout)
    shape = (-1, layout.width)
    missing = cells.str.to_lowercase().is_in(MISSING).to_numpy().reshape(shape)
    point, comma = (parse_numbers(cells, mark).reshape(shape) for mark in ".,")
    use_comma, ambiguous = _choose_marks(point, comma, missing, cells, layout, dialect)
    numbers = np.where(use_comma, comma, point)
    wrong = np.isnan(numbers) & ~missing
    spelled = kept | set(np.flatnonzero(wrong.any(axis=0) | ambiguous).tolist())
    text = {column: cells.gather_every(layout.width, column).to_numpy() for column in spelled}
    sheet = replace(sheet, numbers=numbers, text=text)
    faults = {}
    for column in spelled:
        if ambiguous[column]:
            row = int(np.argmax((point[:, column] != comma[:, column]) & ~missing[:, column]))
            faults[column] = (
                f"{sheet.place(row, column)}: {sheet.spelling(row, column)} is {point[row, column]:.15g} with "
                f"--decimal '.' and {comma[row, column]:.15g} with --decimal ',': say which"
            )
        elif wrong[:, column].any():
            faults[column] = _not_a_number(sheet, int(np.argmax(wrong[:, column])), column)
    return replace(sheet, faults=faults)


def _not_a_number(sheet: Sheet, row: int, column: int) -> str:
    cause = f"{sheet.place(row, column)}: {sheet.spelling(row, column)} is not a number"
    return f"{cause} with the decimal mark of the other cells" if is_number(sheet.cells(column)[row]) else cause


def _tokenise(blank: Sheet, content: bytes, layout: Layout) -> tuple[pl.Series, Sheet]:
    """All cells in one series, row after row, and `blank` with their lines. Empty rows are left out."""
    reader = split(islice(_lines(content), layout.first_line - 1, None), layout.separator)
    batches, batch, lines, doubtful = [], [], [], []
    start = layout.first_line
    for row in reader:
        line, start = start, layout.first_line + reader.line_num
        if not any(map(str.strip, row)):
            if max(len(row), 1) == layout.width:
                doubtful.append(line)
            continue
        if len(row) < layout.width or any(map(str.strip, row[layout.width :])):
            raise unreadable(blank.source, f"line {line} has {len(row)} cells, but the other rows have {layout.width}")
        if start > line + 1 and any(layout.separator in cell and "\n" in cell for cell in row):
            raise unreadable(blank.source, f"line {line} opens a quote that swallows the rows after it")
        lines.append(line)
        batch += row[: layout.width]
        if len(batch) > _BATCH_CELLS:
            batches.append(pl.Series(batch, dtype=pl.String))
            batch = []
    cells = pl.concat([*batches, pl.Series(batch, dtype=pl.String)]).str.strip_chars()
    inside = doubtful[0] if doubtful and doubtful[0] < lines[-1] else None
    return cells, replace(blank, lines=np.array(lines), doubtful_line=inside)


def _choose_marks(
    point: Floats, comma: Floats, missing: np.ndarray, cells: pl.Series, layout: Layout, dialect: Dialect
) -> tuple[np.ndarray, np.ndarray]:
    """For each column, whether its decimal mark is the comma, and whether nothing tells.

    A column speaks for itself if more of its cells are numbers with one mark than with the other. One that reads
    either way ("1.234") follows the columns that do speak, provided that they agree.
    """
    nowhere = np.zeros(layout.width, bool)
    if dialect.decimal:
        return np.full(layout.width, dialect.decimal == ","), nowhere
    bad_point, bad_comma = ((np.isnan(values) & ~missing).sum(axis=0) for values in (point, comma))
    says_point, says_comma = bad_point < bad_comma, bad_comma < bad_point
    either = (bad_point == bad_comma) & ((point < comma) | (point > comma)).any(axis=0)
    if layout.separator == "," or layout.width == 1 or (layout.separator != ";" and not says_comma.any()):
        # Only files with a sign of another convention put a plain "1.234" in doubt.
        either &= cells.str.contains(",", literal=True).to_numpy().reshape(missing.shape).any(axis=0)
    file_point, file_comma = (says_point & (bad_point == 0)).any(), (says_comma & (bad_comma == 0)).any()
    if file_point == file_comma:
        return says_comma, either & (bad_point == 0)
    return says_comma | (either & file_comma), nowhere
