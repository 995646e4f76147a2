"""Reading a file, by its extension."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from calibrant.tables.frames import frame_sheet
from calibrant.tables.sheet import Dialect, Sheet, fold, unreadable
from calibrant.tables.table import Table, select

_PLAIN = Dialect()


def read_table(
    path: str | Path,
    dialect: Dialect = _PLAIN,
    *,
    wanted: Sequence[str] | None = None,
    width: int | None = None,
    series: bool = False,
    group: str | None = None,
) -> Table:
    """The rows of numbers in a CSV, Parquet or .npy file.

    wanted: the model's column names. They are matched in any order or letter case, and other columns are not read.
        Without them every column is data, except for indexes, times and text.
    width: how many columns of data there must be.
    series: the rows are steps in time. Values may then be missing, and a time column must advance evenly.
    group: a column whose values divide the rows into `Table.groups`, if the file has it.
    """
    path = Path(path)
    width = len(wanted) if wanted else width
    row_shape: tuple[int, ...] = ()
    if path.suffix.lower() == ".npy":
        sheet, row_shape = _read_array(path, width)
    elif path.suffix.lower() in (".parquet", ".pq"):
        sheet = _read_parquet(path, group)
    else:
        # Polars takes longer to import than a small .npy file takes to predict.
        from calibrant.tables.text import read_text

        sheet = read_text(path, dialect, wanted or (), width, group)
    if sheet.lines is None and sheet.names is None and width is None and not (dialect.ignore or group):
        # A bare array has nothing that could be an index.
        width = sheet.numbers.shape[1]
    if len(row_shape) < 2:
        return select(sheet, dialect, wanted=wanted, width=width, series=series, group=group)
    table = select(sheet, _PLAIN, width=math.prod(row_shape), series=series)
    return replace(table, values=table.values.reshape(-1, *row_shape))


def _read_array(path: Path, width: int | None) -> tuple[Sheet, tuple[int, ...]]:
    """The array as flat rows, and the shape of one. A vector is a column, unless it is just as long as a row."""
    try:
        array: np.ndarray = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise unreadable(str(path), f"it is not a whole .npy file of numbers ({error})") from None
    names = array.dtype.names
    if names and array.ndim == 1:
        array = np.column_stack([array[name] for name in names])
    if array.dtype.kind not in "fiub" or array.ndim == 0 or array.size == 0:
        raise unreadable(str(path), f"it must hold rows of real numbers, not {array.dtype} of shape {array.shape}")
    rows = 1 if array.shape == (width,) else len(array)
    return Sheet(str(path), names, np.array(array, np.float64).reshape(rows, -1)), array.shape[1:]


def _read_parquet(path: Path, verbatim: str | None) -> Sheet:
    import polars as pl

    try:
        with path.open("rb") as file:
            frame = pl.read_parquet(file)
        # As floats, long serial numbers would run together.
        frame = frame.cast({name: pl.String for name in frame.columns if verbatim and fold(name) == fold(verbatim)})
    except pl.exceptions.PolarsError as error:
        raise unreadable(str(path), f"it is not a whole Parquet file ({error})") from None
    return replace(frame_sheet(str(path), frame), is_file=True)
