"""A trajectory's rows must be evenly spaced in time, oldest first."""

import re
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from calibrant.tables.sheet import Floats, Rows, Sheet, fold, unreadable
from calibrant.time_step import SECONDS, TimeStep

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

_WORDS = {"sec": 1.0, "second": 1.0, "minute": SECONDS["min"], "hour": SECONDS["h"]} | {
    word: days * SECONDS["d"] for word, days in (("day", 1), ("week", 7), ("month", 365.25 / 12), ("year", 365.25))
}
# "time_s", "t [min]" or "hours". A symbol alone, such as "h" or "s", is as likely a height or a distance.
_NAMED_UNIT = re.compile(rf"(?:[ _/(\[]({'|'.join(SECONDS)})|(?:^|[ _/(\[])({'|'.join(_WORDS)})s?)[)\]]?$")
_COUNT = re.compile(r"(?:time[ _]?)?step|epoch|.+[ _/]index")

CALENDAR = ("year", "month", "day", "hour", "minute", "second")


class _Reading(NamedTuple):
    """One way to read a column as times."""

    times: Floats
    in_seconds: bool = True
    counts: bool = False
    """Whether the column only numbers the steps."""


def calendar_columns(sheet: Sheet) -> dict[str, int]:
    """The columns of a time that is spread over several, such as year and month, coarsest first."""
    numeric = {fold(name): column for column, name in enumerate(sheet.names or ()) if column not in sheet.text}
    found = {part: numeric[part] for part in CALENDAR if part in numeric}
    return found if len(found) > 1 else {}


def even_steps(sheet: Sheet, columns: list[int], groups: list[Rows], *, indexes: bool) -> list[TimeStep | None]:
    """Each group's time step, where the time `columns` tell it. The sheet is refused unless they advance evenly.

    `indexes` says that the columns are indexes, standing in for a time.
    """
    parts = {part: column for part, column in calendar_columns(sheet).items() if column in columns}
    readings = {column: list(_readings(sheet, column, indexes)) for column in columns if column not in parts.values()}
    if parts:
        readings[[*parts.values()][-1]] = list(map(_Reading, _calendar_readings(sheet, parts)))
    for column, found in readings.items():
        if not found:
            raise unreadable(
                sheet.source,
                f"{sheet.column_title(column)} has missing times, or times that cannot be read: write them like "
                f"2024-01-31 13:00, or pass {sheet.option('ignore', column)} if the rows are evenly spaced",
            )
    return [_step(_even_readings(sheet, readings, rows)) for rows in groups]


def _even_readings(sheet: Sheet, readings: dict[int, list[_Reading]], rows: Rows) -> list[_Reading]:
    """The readings of `rows` that advance evenly. "01/02/2024" has two readings, and either may be the even one."""
    own = {column: [each._replace(times=each.times[rows]) for each in found] for column, found in readings.items()}
    even = {column: [each for each in found if _fault(each.times) is None] for column, found in own.items()}
    if all(even.values()):
        return [each for found in even.values() for each in found]
    if len(own) == 2:
        # A date and a time of day are one time in two columns.
        sums = [_Reading(a.times + b.times, a.in_seconds and b.in_seconds) for a, b in product(*own.values())]
        if joined := [each for each in sums if _fault(each.times) is None]:
            return joined
    column = next(column for column, found in even.items() if not found)
    step, cause = max(fault for each in own[column] if (fault := _fault(each.times)))
    before, after = rows[step], rows[step + 1]
    raise unreadable(
        sheet.source,
        f"{sheet.place(after, column)}: from {sheet.spelling(before, column)} to "
        f"{sheet.spelling(after, column)}, {cause}. Pass {sheet.option('ignore', column)} to take the "
        f"rows as even steps, or {sheet.option('keep', column)} if the column is a channel",
    )


def _step(readings: list[_Reading]) -> TimeStep | None:
    """The mean step by the most telling readings: a clock's, then a number's, then a count's. None if they disagree."""
    telling = (
        [each for each in readings if each.in_seconds]
        or [each for each in readings if not each.counts]
        or [each for each in readings if (np.diff(each.times) != 1).any()]
    )
    steps = [TimeStep(float(np.diff(each.times).mean()), each.in_seconds) for each in telling if len(each.times) > 1]
    return steps[0] if steps and not any(map(steps[0].conflicts, steps)) else None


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


def _readings(sheet: Sheet, column: int, is_index: bool) -> Iterator[_Reading]:
    """Each way in which the whole column can be read as times."""
    name, cells, numbers = fold(sheet.name(column)), sheet.cells(column), sheet.numbers[:, column]
    if not np.isnan(numbers).any():
        if unit := _NAMED_UNIT.search(name):
            yield _Reading(numbers * (SECONDS | _WORDS)[unit[1] or unit[2]])
        else:
            yield _Reading(numbers, in_seconds=False, counts=is_index or _COUNT.fullmatch(name) is not None)
        if all(len(digits := f"{value:.15g}") in (6, 8) and digits.isdecimal() for value in numbers[:50]):
            yield from map(_Reading, _parse(numbers.astype(int).astype(str), ("%Y%m%d", "%Y%m")))
    elif cells.dtype.kind in "Mm":
        if not np.isnat(cells).any():
            yield _Reading(_seconds(cells))
    elif cells.dtype.kind != "f":
        yield from map(_Reading, _parse(cells, _FORMATS))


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
