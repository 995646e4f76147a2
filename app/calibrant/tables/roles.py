"""Which columns are data, and which only label the rows."""

import re
from typing import Literal

import numpy as np

from calibrant.tables.sheet import Floats, Rows, Sheet, fold
from calibrant.tables.spelling import is_date, is_missing
from calibrant.tables.times import CALENDAR, calendar_columns

Role = Literal["data", "index", "time", "text", "empty", "ignored", "doubtful"]

_UNIT = r"(?:[ _]?[(\[].*[)\]]|[ _/](?:[mun]?s|secs?|seconds|min|minutes|h|hours|d|days|utc|local|index))?"
_UNNAMED = re.compile(r"|#|unnamed: \d+|__index_level_\d+__")
_ID = re.compile(r"(?:row[ _]?)?(?:index|idx|id)|.+[ _]id")
# These number the rows in some files, and in others are a grid's row, a tank's level or nitric oxide.
_SERIAL = re.compile(r"(?:case|sample|run|scenario|trial|obs|row)(?:[ _]?(?:no\.?|nr\.?|number|#))?|n[or]\.?|level_0")
_STAMP = re.compile(rf"(?:time[ _]?stamp|date|date[ _]?time|unix[ _]?time){_UNIT}")
_TIME = re.compile(rf"(?:time|step|time[ _]?step|epoch|elapsed(?:[ _]time)?){_UNIT}|.+_at")
# These name a time in some files, and a temperature or a calendar feature in others.
_MAYBE_TIME = re.compile(rf"(?:t|ts|(?:year|month|week|day|hour|minute|second)s?){_UNIT}")
# A quantity with a unit, a currency, brackets or a sign after it, or a flag, must not vanish as text.
_QUANTITY = r"[-−+(<>~$€£ ]*[.,]?\d[\d.,]*(?:[ \u00a0].{1,8}|\D{0,4})|true|false|yes|no|on|off"
# So must a number as a program prints it: 1.5D+00, (1.5+2j), [1.5] or tensor(1.5).
_PRINTED = r"[-+(]*\d*\.\d+(?:d[-+]\d+|\S*[-+]\S+[ij]\)?)|(?:[\w.]*\(|\[)\[*[-+]?\d.*[)\]]"
_MEANT_AS_DATA = re.compile(f"{_QUANTITY}|{_PRINTED}", re.IGNORECASE)
_FEWEST_COUNTED = 5
_ALL = slice(None)


def role(sheet: Sheet, column: int, *, series: bool, rows: Rows | slice = _ALL) -> Role:
    """What a column is, by its name and its cells in `rows`. The rows of a `series` are steps in time."""
    name, values = fold(sheet.name(column)), sheet.numbers[rows, column]
    unnamed = sheet.names is not None and _UNNAMED.fullmatch(name) is not None
    if np.isnan(sheet.numbers[:, column]).all():
        return _role_of_words(sheet, column, name, unnamed)
    if unnamed and (name or column == 0 or not sheet.is_file):
        return "index"
    if _ID.fullmatch(name) and _is_whole(values):
        return "index"
    if _SERIAL.fullmatch(name) and _is_whole(values):
        return "index" if len(np.unique(values)) == len(values) else "doubtful"
    steps = np.diff(values)
    ordered = len(values) > 2 and bool((steps > 0).all() or (steps < 0).all())
    if _STAMP.fullmatch(name) or (series and name in CALENDAR and column in calendar_columns(sheet).values()):
        return "time"
    if _TIME.fullmatch(name):
        return "time" if series or ordered else "doubtful"
    if _MAYBE_TIME.fullmatch(name):
        if series:
            one_way = len(values) > 2 and (steps > 0).any() != (steps < 0).any()
            return "time" if _ticks(steps) or (one_way and sheet.name(column) != "T") else "data"
        return "doubtful" if ordered else "data"
    if column in (0, sheet.numbers.shape[1] - 1) and sheet.numbers.shape[1] > 1 and len(values) >= _FEWEST_COUNTED:
        if values[0] in (0, 1) and (steps == 1).all():
            # Under another name, such as "angle", a count may as well be a sweep.
            return "doubtful" if name and not series else "index"
        if series and column == 0 and _ticks(steps):
            return "time"
    return "data"


def _role_of_words(sheet: Sheet, column: int, name: str, unnamed: bool) -> Role:
    cells = sheet.text.get(column, np.array([]))
    if cells.dtype.kind in "Mm":
        return "time"
    first = next((cell for cell in cells if not is_missing(cell)), None)
    if first is None:
        return "empty"
    if is_date(first) or _STAMP.fullmatch(name) or _TIME.fullmatch(name):
        return "time"
    if unnamed or _ID.fullmatch(name):
        return "index"
    return "data" if _MEANT_AS_DATA.fullmatch(first) else "text"


def _is_whole(values: Floats) -> bool:
    return not (values % 1 > 0).any()


def _ticks(steps: Floats) -> bool:
    """Whether most steps are the same to a millionth, as a clock's are and a measurement's are not."""
    steps = steps[np.isfinite(steps)]
    if len(steps) < 2:
        return False
    usual = np.sort(steps)[len(steps) // 2]
    return bool(np.mean(np.abs(steps - usual) < 1e-6 * abs(usual)) >= 2 / 3)
