"""How numbers, dates and missing values are spelled in cells."""

import re
from typing import TYPE_CHECKING

import numpy as np

from calibrant.tables.sheet import Floats

if TYPE_CHECKING:
    import polars as pl

MISSING = frozenset({"", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none"})

_SPACERS = "\u00a0\u202f\u2009'’"
_OTHER_MARK = {".": ",", ",": "."}


def _number_pattern(mark: str) -> str:
    """Digits in groups of three never start with 0, so "0,125" can only have a decimal comma."""
    whole = f"[1-9][0-9]{{0,2}}(?:[{_OTHER_MARK[mark]}{_SPACERS}][0-9]{{3}})+|[0-9]+"
    return f"[-+−]?(?:(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+−]?[0-9]+)?|(?i:inf|infinity))"


_NUMBER = re.compile(f"{_number_pattern('.')}|{_number_pattern(',')}")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = rf"\d{{4}}-\d\d(?:-\d\d)?|\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|(?:\d\d?[- ])?{_MONTH}[- ]\d+"
_DATE = re.compile(rf"(?:{_DAY}|\d\d?:\d\d)(?:$|[ T:,].*)", re.IGNORECASE)


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def shows_mark(cell: str, mark: str) -> bool:
    """Whether a cell is a number only if `mark` is the decimal mark."""
    return is_number(cell) and not re.fullmatch(_number_pattern(_OTHER_MARK[mark]), cell)


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def parse_numbers(cells: "pl.Series", mark: str) -> Floats:
    """The value of each cell if `mark` is the decimal mark, and NaN where it then has none."""
    plain = cells.str.replace_many([mark, "−", _OTHER_MARK[mark], *_SPACERS], [".", "-", *[""] * (1 + len(_SPACERS))])
    values = plain.cast(float, strict=False).to_numpy()
    return np.where(cells.str.contains(f"^(?:{_number_pattern(mark)})$").to_numpy(), values, np.nan)
