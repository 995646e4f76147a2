"""Where the table lies in a text file: its separator, its names and its first row of data."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, pairwise

from calibrant.tables.sheet import Dialect, fold, real_names, unreadable
from calibrant.tables.spelling import is_date, is_missing, is_number

# A tie goes to the earlier one: "1,5;2,5" holds two numbers whether it is split at ";" or at ",".
_SEPARATORS = ";\t,|"
_LINE_SAMPLE = 4000
# The apostrophe that `calibrant predict` writes before a name that a spreadsheet would run.
_FORMULA_GUARD = re.compile(r"^'(?=\s*[-=+@])")
_SPOILT_NUMBER = re.compile(r"(?<!\w)\d+[.,．]\d|^#[A-Z/0]+[!?]$")


@dataclass(frozen=True)
class Record:
    line: int
    cells: list[str]
    comment: bool = False

    @cached_property
    def numbers(self) -> list[str]:
        return [cell for cell in self.cells if is_number(cell)]


@dataclass(frozen=True)
class Layout:
    separator: str
    names: tuple[str, ...] | None
    first_line: int
    sample: list[list[str]]
    """The first rows of data."""

    @property
    def width(self) -> int:
        return len(self.sample[0])


def split(lines: Iterable[str], separator: str) -> "csv.Reader":  # type: ignore[name-defined]
    return csv.reader(map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True)


def find_layout(source: str, lines: list[str], dialect: Dialect, wanted: Sequence[str], width: int | None) -> Layout:
    """The layout of a file that starts with `lines`. `wanted` and `width` are the model's, where they are known."""
    separator = _find_separator(lines)
    records = list(_records(lines, separator))
    if separator == "," and _is_one_comma_column(source, records, dialect, width):
        separator, records = ";", list(_records(lines, ";"))
    # A line with the model's names is the header even under --header 0, which may be meant for another file.
    line = dialect.header or next((record.line for record in records if _holds(record, wanted)), dialect.header)
    data = [record for record in records if record.line > line] if line else _from_first_data_row(records)
    if not any(record.numbers for record in data):
        raise unreadable(source, "it has no rows of numbers")
    above = records[: len(records) - len(data)]
    if line is None and _names_are_numbers(source, data, above):
        above, data, line = [data[0]], data[1:], data[0].line
    count = Counter(len(record.cells) for record in data).most_common(1)[0][0]
    sample = [record.cells for record in data if len(record.cells) == count]
    header = _find_header(source, above, data, line)
    return Layout(separator, _names(source, header, sample) if header else None, data[0].line, sample)


def _records(lines: list[str], separator: str) -> Iterator[Record]:
    reader, start = split(lines, separator), 1
    for row in reader:
        cells = [cell.strip() for cell in row]
        if comment := bool(cells) and cells[0].startswith("#") and not _SPOILT_NUMBER.fullmatch(cells[0]):
            # numpy.savetxt writes its header as a comment.
            cells = cells[1:] if separator == " " and cells[0] == "#" else [cells[0].lstrip("# "), *cells[1:]]
        # Excel's hint is not needed, and is no part of the table.
        if any(cells) and not (start == 1 and cells[0].startswith("sep=")):
            yield Record(start, cells, comment)
        start = reader.line_num + 1


def _find_separator(lines: list[str]) -> str:
    """The separator that frees the most numbers. Spaces count only if nothing else frees any."""
    last = [line[:_LINE_SAMPLE] for line in lines if any(map(str.isdigit, line))][-8:]

    def freed(separator: str) -> int:
        return sum(is_number(cell.strip()) for line in last for cell in line.replace('"', "").split(separator))

    def unquoted(separator: str) -> bool:
        return any(len(row) > 1 for row in split(last, separator))

    best = max(filter(unquoted, _SEPARATORS), key=freed, default=";")
    return best if freed(best) or not freed(" ") else " "


def _is_one_comma_column(source: str, records: list[Record], dialect: Dialect, width: int | None) -> bool:
    """Whether rows such as "1,5" are one number each. A single column has no separator to tell by."""
    data = list(dropwhile(lambda record: not record.numbers, records))
    rows = [",".join(record.cells) for record in data]
    if not rows or not all(is_missing(row) or re.fullmatch(r"[-−]?\d+(,\d+)?([eE][-+]?\d+)?", row) for row in rows):
        return False
    if dialect.decimal:
        return dialect.decimal == "," and len(records[max(len(records) - len(data) - 1, 0)].cells) <= 2
    if len(data) < len(records):
        return len(records[-len(data) - 1].cells) == 1
    if width is None:
        raise unreadable(
            source, f"line {data[0].line}: {rows[0]!r} is one number or two: say which with --decimal ',' or '.'"
        )
    return width == 1


def _is_word(cell: str) -> bool:
    return not (is_missing(cell) or is_number(cell) or is_date(cell))


def _from_first_data_row(records: list[Record]) -> list[Record]:
    """The records from the first that has a number, and words only in columns where the later ones have words."""
    later = [record.cells for record in records[-16:] if record.numbers][-8:]
    later = later[len(later) // 2 :]
    worded = {column for cells in later for column, cell in enumerate(cells) if _is_word(cell)}
    ends_in_comments = bool(records) and records[-1].comment  # Then "#" starts a label, such as "#12".
    unfilled = {column for column, cells in enumerate(zip(*later, strict=False)) if not any(cells)}

    def is_data(record: Record) -> bool:
        words = {column for column, cell in enumerate(record.cells) if _is_word(cell)}
        if record.comment and not ends_in_comments:
            return False
        if not words:
            return any(record.cells) and (bool(record.numbers) or len(record.cells) == len(later[-1]))
        return bool(record.numbers) and words <= worded | unfilled and len(record.cells) >= len(later[-1])

    return list(dropwhile(lambda record: not is_data(record), records)) if later else []


def _stands_out(first: Record, rest: list[Record]) -> bool:
    """Whether a row's numbers look like labels, such as wavelengths or bus numbers, beside the rows below."""
    columns = [column for column, cell in enumerate(first.cells) if is_number(cell)]
    top = [first.cells[column] for column in columns]
    rows = [[record.cells[column] for column in columns] for record in rest if len(record.cells) == len(first.cells)]
    rows = [row for row in rows if all(map(is_number, row))]
    if not rows or len(set(top)) < len(top) or any(map(is_date, first.cells)):
        return False
    if all(map(str.isdecimal, top)) and not any(all(cell.lstrip("-").isdecimal() for cell in row) for row in rows):
        return True
    values = [_rough(cell) for cell in top]
    steps = [after - before for before, after in pairwise(values)]
    if len(steps) < 2 or len(rows) < 3 or min(steps) * max(steps) <= 0:
        return False
    spans = [(min(column), max(column)) for column in zip(*(map(_rough, row) for row in rows), strict=True)]
    far = sum(not 2 * low - high <= value <= 2 * high - low for value, (low, high) in zip(values, spans, strict=True))
    return far >= 0.8 * len(values)


def _looks_like_axis(first: Record, rest: list[Record]) -> bool:
    """Whether a row holds positions or frequencies: sorted, and evenly spaced or rounder than every row below."""

    def steps(record: Record) -> list[float]:
        return [after - before for before, after in pairwise(map(_rough, record.numbers))]

    def even(record: Record) -> bool:
        return len(found := steps(record)) > 1 and math.isclose(min(found), max(found), rel_tol=1e-3)

    def length(record: Record) -> int:
        return max(map(len, record.numbers), default=0)

    if len(steps(first)) < 2 or min(steps(first)) * max(steps(first)) <= 0 or any(map(is_date, first.cells)):
        return False
    return (even(first) and not any(map(even, rest))) or length(first) + 2 <= min(map(length, rest))


def _rough(cell: str) -> float:
    """A number's value, taking its last mark as the decimal one."""
    return float(re.sub(r"[^-\w.]|\.(?=.*\.)", "", cell.replace(",", ".").replace("−", "-")))


def _holds(record: Record, wanted: Sequence[str]) -> bool:
    return bool(wanted) and set(map(fold, wanted)) <= set(map(fold, record.cells))


def _names_are_numbers(source: str, data: list[Record], above: list[Record]) -> bool:
    """Whether the row that was taken for the first data is the header."""
    first, rest = data[0], data[1:]
    if not rest or (above and above[-1].line == first.line - 1 and _spans(above[-1], first)):
        return False
    indexed = first.cells[0] == "" and first.cells[1:] == first.numbers
    numbered = first.numbers == [str(position) for position in range(len(first.numbers))]
    if indexed and numbered:
        return True
    if _stands_out(first, rest) or (numbered and len(first.numbers) > 3):
        if any(map(_is_word, first.cells)) or (numbered and len(first.numbers) > 2):
            return True
    elif not _looks_like_axis(first, rest):
        return False
    raise unreadable(
        source,
        f"line {first.line} could be column names or the first row of data: "
        f"pass --header {first.line} if it is names, or --header 0 if the file has none",
    )


def _spans(record: Record, first: Record) -> bool:
    """Whether a record has a cell above each number of `first`, but for an unnamed index."""
    filled = {column for column, cell in enumerate(record.cells) if cell}
    return {column for column, cell in enumerate(first.cells) if column and is_number(cell)} <= filled


def _find_header(source: str, above: list[Record], data: list[Record], line: int | None) -> Record | None:
    if line == 0 or not above:
        return None
    last = above[-1]
    if line is not None:
        return last
    if last.comment:
        return last if len(last.cells) == len(data[0].cells) else None
    if len(above) > 1 and above[-2].line == last.line - 1 and not above[-2].comment and _spans(above[-2], data[0]):
        raise unreadable(
            source,
            f"lines {last.line - 1} and {last.line} both have text where numbers belong: correct line {last.line} "
            f"if it is data, delete it if it holds units, or pass --header {last.line} if it holds the column names",
        )
    alone = len(last.cells) == 1 and _SPOILT_NUMBER.search(last.cells[0])
    if alone or (last.numbers and not _stands_out(last, data)):
        word = next(filter(_is_word, last.cells), "")
        raise unreadable(
            source,
            f"line {last.line} has {word!r} among numbers: correct it, or pass --header {last.line} if these are names",
        )
    return last


def _names(source: str, header: Record, sample: list[list[str]]) -> tuple[str, ...] | None:
    names = [_FORMULA_GUARD.sub("", cell) for cell in header.cells]
    width = len(sample[0])
    used = max(column + 1 for row in sample for column, cell in enumerate(row) if cell)
    if len(names) < used or any(names[width:]):
        raise unreadable(
            source,
            f"line {header.line} has {len(names)} column names, but the rows below have {width} cells: "
            "name every column, or pass --header 0 if that line is a title",
        )
    return real_names((names + [""] * width)[:width])
