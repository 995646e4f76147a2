"""pandas and polars data frames. Neither library is imported here: whoever holds a frame has done that."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibrant.tables.sheet import Floats, Sheet, real_names


def library(data: object) -> str | None:
    """The package, "pandas" or "polars", if `data` is one of their frames or series."""
    for kind in type(data).__mro__:
        if kind.__name__ in ("DataFrame", "Series"):
            package = kind.__module__.partition(".")[0]
            if package in ("pandas", "polars"):
                return package
    return None


def frame_sheet(source: str, frame: Any) -> Sheet:
    """The frame's columns. A pandas index that says more than the row's position becomes a last, unnamed one."""
    if len(frame.shape) == 1:
        frame = frame.to_frame()
    names = list(map(str, frame.columns.tolist() if library(frame) == "pandas" else frame.columns))
    read = _pandas_columns if library(frame) == "pandas" else _polars_columns
    numbers, text = read(frame)
    given = real_names(names) if any(names) else None
    if library(frame) == "pandas" and not _counts_rows(frame.index):
        index_numbers, index_text = _pandas_columns(frame.index.to_flat_index().to_frame(index=False))
        text |= {len(names): cells for cells in index_text.values()}
        numbers = np.hstack([numbers, index_numbers])
        given = (*(given or map(str, range(len(names)))), "")
    faults = {column: f"column {(*names, '')[column]!r} does not hold numbers" for column in text}
    return Sheet(source, given, numbers, text, faults, is_file=False)


def _counts_rows(index: Any) -> bool:
    return index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))


def _pandas_columns(frame: Any) -> tuple[Floats, dict[int, NDArray[Any]]]:
    others = [column for column, dtype in enumerate(frame.dtypes.tolist()) if dtype.kind not in "fiub"]
    if not others:
        return frame.to_numpy(np.float64, na_value=np.nan), {}
    numbers, text = np.full(frame.shape, np.nan), {}
    numeric = np.setdiff1d(np.arange(frame.shape[1]), others)
    numbers[:, numeric] = frame.iloc[:, numeric].to_numpy(np.float64, na_value=np.nan)
    for column in others:
        cells = frame.iloc[:, column]
        if cells.dtype.name.startswith("period"):
            cells = cells.dt.to_timestamp()
        if cells.dtype.kind in "Mm":
            text[column] = (cells.dt.tz_convert(None) if getattr(cells.dtype, "tz", None) else cells).to_numpy()
        elif cells.dtype == object and cells.infer_objects().dtype.kind in "fiub":
            numbers[:, column] = cells.to_numpy(np.float64)
        else:
            text[column] = np.array(["" if gap else str(cell) for cell, gap in zip(cells, cells.isna(), strict=True)])
    return numbers, text


def _polars_columns(frame: Any) -> tuple[Floats, dict[int, NDArray[Any]]]:
    if all(dtype.is_float() or dtype.is_integer() for dtype in frame.dtypes):
        return frame.to_numpy().astype(np.float64, copy=False), {}
    numbers, text = np.full(frame.shape, np.nan), {}
    for column, cells in enumerate(frame):
        if cells.dtype.is_numeric() or cells.dtype.to_python() is bool:
            numbers[:, column] = cells.cast(float).to_numpy()
        elif cells.dtype.is_temporal() and (stamps := cells.to_numpy()).dtype.kind in "Mm":
            text[column] = stamps
        else:
            text[column] = np.array(["" if cell is None else str(cell) for cell in cells.to_list()], object)
    return numbers, text
