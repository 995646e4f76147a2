"""Arrays, data frames and tables as a request's array fields and column names."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibrant.columns import match_columns
from calibrant.errors import InvalidRequestError
from calibrant.tables import Dialect, Table, check_aligned
from calibrant.tables.frames import frame_sheet, library
from calibrant.tables.table import select, select_numeric

Data: TypeAlias = ArrayLike | Table
"""Rows: anything that NumPy takes as an array, a pandas or polars frame or series, or a `read_table` result."""

Reading = Literal["named", "rows", "series"]
"""How a frame is read. "named": the service knows the columns and picks them, so all numeric ones are sent.
Otherwise the frame defines them, and its index and time columns are left out."""


class Arrays:
    """The arrays of one request. Those that share a names field, such as `input_names`, get one column order."""

    def __init__(self) -> None:
        self.members: dict[str, NDArray[Any]] = {}
        self._names: dict[str, tuple[str, ...] | None] = {}
        self._tables: dict[str, Table] = {}

    def add(self, field: str, data: Data | None, names_field: str, reading: Reading) -> None:
        if data is None:
            return
        if library(data):
            data = _read_frame(field, data, reading)
        if isinstance(data, Table):
            self._tables[field] = data
            values, names = data.values, data.names
        else:
            values, names = as_array(field, data), None
        first = self._names.setdefault(names_field, names)
        if first and names:
            self.members[names_field] = np.array(first)
            values = values if names == first else values[:, match_columns(names, first, field)]
        elif first or names:
            raise InvalidRequestError(
                "invalid_array", f"{field} and the table beside it must both have column names, or neither"
            )
        self.members[field] = values

    def add_several(self, field: str, several: Sequence[Data] | None, names_field: str, reading: Reading) -> None:
        for position, data in enumerate(() if several is None else several):
            self.add(f"{field}.{position}", data, names_field, reading)

    def check_paired(self, first: str, second: str) -> None:
        if first in self._tables and second in self._tables:
            check_aligned(self._tables[first], self._tables[second])


def as_array(field: str, data: Any) -> NDArray[Any]:
    try:
        array = np.ma.filled(data.astype(float), np.nan) if hasattr(data, "filled") else np.asarray(data)
        # Lists with None in them, which marks a missing value.
        array = array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidRequestError("invalid_array", f"{field} must be equally long rows of numbers: {error}") from None
    if array.dtype.kind not in "fiu" or array.ndim == 0:
        raise InvalidRequestError("invalid_array", f"{field} must be rows of real numbers, not {array!r:.60}")
    return array


def _read_frame(field: str, frame: Any, reading: Reading) -> Table:
    if reading != "series" and library(frame) == "pandas" and frame.ndim == 1 and frame.index.inferred_type == "string":
        frame = frame.to_frame().T.reset_index(drop=True)  # One row of a frame, such as `frame.iloc[0]`.
    sheet = frame_sheet(field, frame)
    if reading == "named":
        return select_numeric(sheet)
    return select(sheet, Dialect(), series=reading == "series")
