"""A trajectory's rows must be evenly spaced in time, oldest first."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from calibrant.tables.sheet import Floats, Rows, Sheet, fold, unreadable

# Calendar months (28 to 31 days), days when the clocks change and rounded stamps are all within this of the usual step.
_STEP_TOLERANCE = 0.12
# Steps that are each nearly right must not add up to more than this fraction of one.
_DRIFT_TOLERANCE = 0.25

_DAYS = (
    "%Y-%m-%d",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%m-%y",
    "%m-%d-%y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%Y-%m",
    "%B %Y",
)
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_FORMATS = (*_DAYS, *_CLOCKS, *(f"{day} {clock}" for day, clock in product(_DAYS[:-2], _CLOCKS)))
_OFFSET = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$"


CALENDAR = ("year", "month", "day", "hour", "minute", "second")


def calendar_columns(sheet: Sheet) -> dict[str, int]:
    """The columns of a time that is spread over several, such as year and month, coarsest first."""
    numeric = {fold(name): column for column, name in enumerate(sheet.names or ()) if column not in sheet.text}
    found = {part: numeric[part] for part in CALENDAR if part in numeric}
    return found if len(found) > 1 else {}


def check_even(sheet: Sheet, columns: list[int], groups: list[Rows]) -> None:
    """Refuse the sheet unless, in each group of rows, the time `columns` advance evenly."""
    parts = {part: column for part, column in calendar_columns(sheet).items() if column in columns}
    readings = {column: list(_readings(sheet, column)) for column in columns if column not in parts.values()}
    if parts:
        readings[[*parts.values()][-1]] = list(_calendar_readings(sheet, parts))
    for column, found in readings.items():
        if not found:
            raise unreadable(
                sheet.source,
                f"{sheet.column_title(column)} has missing times, or times that cannot be read: write them like "
                f"2024-01-31 13:00, or pass {sheet.option('ignore', column)} if the rows are evenly spaced",
            )
    for rows in groups:
        # A date and a time of day are one time in two columns.
        if len(readings) == 2 and any(_fault((a + b)[rows]) is None for a, b in product(*readings.values())):
            continue
        for column, found in readings.items():
            faults = [_fault(times[rows]) for times in found]
            # "01/02/2024" has two readings. Only the spacing matters, so either may be the even one.
            if None not in faults:
                step, cause = max(fault for fault in faults if fault)
                before, after = rows[step], rows[step + 1]
                raise unreadable(
                    sheet.source,
                    f"{sheet.place(after, column)}: from {sheet.spelling(before, column)} to "
                    f"{sheet.spelling(after, column)}, {cause}. Pass {sheet.option('ignore', column)} to take the "
                    f"rows as even steps, or {sheet.option('keep', column)} if the column is a channel",
                )


def _fault(times: Floats) -> tuple[int, str] | None:
    """The first wrong step, and what is wrong with it."""
    steps = np.diff(times)
    if not len(steps):
        return None
    if (steps < 0).any():
        return int(np.argmax(steps < 0)), "time runs backwards: sort the rows oldest first, one series at a time"
    if (steps == 0).any():
        return int(np.argmax(steps == 0)), "time stands still: keep one row for each step"
    uneven = "the time step is uneven: add rows with empty values for missing steps, or resample the series"
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    if (odd := np.abs(steps - usual) > _STEP_TOLERANCE * usual).any():
        return int(np.argmax(odd)), uneven
    drift = np.abs(np.cumsum(steps - steps.mean()))
    return (int(np.argmax(drift)), uneven) if drift.max() > _DRIFT_TOLERANCE * usual else None


def _readings(sheet: Sheet, column: int) -> Iterator[Floats]:
    """Each way in which the whole column can be read as times, in any one unit."""
    cells = sheet.cells(column)
    if not np.isnan(sheet.numbers[:, column]).any():
        yield sheet.numbers[:, column]
        if all(len(digits := f"{value:.15g}") in (6, 8) and digits.isdecimal() for value in sheet.numbers[:50, column]):
            yield from _parse(sheet.numbers[:, column].astype(int).astype(str), ("%Y%m%d", "%Y%m"))
    elif cells.dtype.kind in "Mm":
        if not np.isnat(cells).any():
            yield _seconds(cells)
    elif cells.dtype.kind != "f":
        yield from _parse(cells, _FORMATS)


def _calendar_readings(sheet: Sheet, parts: dict[str, int]) -> Iterator[Floats]:
    none = np.zeros(len(sheet.numbers))
    year, month, day, hour, minute, second = (
        sheet.numbers[:, parts[part]] if part in parts else none for part in CALENDAR
    )
    months = 12 * (year - 1970) + month - 1
    clock = ((day * 24 + hour) * 60 + minute) * 60 + second
    if np.isfinite(months + clock).all():
        yield _seconds(months.astype(int).astype("datetime64[M]").astype("datetime64[s]")) + clock


def _parse(cells: np.ndarray, formats: tuple[str, ...]) -> Iterator[Floats]:
    import polars as pl

    text = pl.Series(cells.tolist(), dtype=pl.String)
    text = text.str.replace(r"^(\d+)[/.](\d+)[/.]", "$1-$2-").str.replace(r"(\d)T(\d)", "$1 $2")
    if text.str.contains(_OFFSET).all():
        text, formats = text.str.replace(r" ?UTC$", "Z"), tuple(f"%Y-%m-%d {clock}%#z" for clock in _CLOCKS[:2])
    for spelling in formats:
        if text.head(1).str.to_datetime(spelling, strict=False).null_count() == 0:
            times = text.str.to_datetime(spelling, strict=False)
            if times.null_count() == 0:
                yield _seconds(times.to_numpy())


def _seconds(times: np.ndarray) -> Floats:
    return np.asarray((times - times[0]) / np.timedelta64(1, "s"))
