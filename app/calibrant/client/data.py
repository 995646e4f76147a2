"""Arrays, data frames and tables as a request's array fields and column names."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibrant.columns import match_columns
from calibrant.errors import InvalidRequestError
from calibrant.names import quoted
from calibrant.tables import Dialect, Table, check_aligned
from calibrant.tables.frames import frame_sheet, library
from calibrant.tables.table import select, select_numeric
from calibrant.time_step import TimeStep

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
        self._indexes: dict[str, Any] = {}
        self._steps: list[tuple[str, TimeStep]] = []

    def add(self, field: str, data: Data | None, names_field: str, reading: Reading) -> None:
        if data is None:
            return
        if library(data) == "pandas":
            self._indexes[field] = cast(Any, data).index
        if _is_table(data):
            table = self._tables[field] = _read(field, data, reading)
            values, names = table.values, table.names
            if table.time_step:
                self._steps.append((table.sheet.source, table.time_step))
        elif isinstance(data, list | tuple) and data and _is_table(data[0]):
            values, names = self._stack(field, data, reading)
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
        if _is_table(several):
            raise InvalidRequestError("invalid_array", f"{field} must be a list, with a table for each trajectory")
        for position, data in enumerate(() if several is None else several):
            self.add(f"{field}.{position}", data, names_field, reading)

    def check_paired(self, first: str, second: str) -> None:
        if first in self._tables and second in self._tables:
            check_aligned(self._tables[first], self._tables[second])
        if first in self._indexes and second in self._indexes:
            # A default index labels nothing, unless the other frame's is a shuffle of it.
            ours, theirs = self._indexes[first], self._indexes[second]
            if not ours.equals(theirs) and set(ours) == set(theirs):
                raise InvalidRequestError(
                    "unpaired_rows",
                    f"the index of {first} is that of {second} in another order: "
                    "they must hold the same cases in the same order",
                )

    def time_step(self, given: float | str | None) -> TimeStep | None:
        """The step that the tables' times and any `given` one agree on. One with a unit says more than one without."""
        if given is None and not self._steps:
            return None
        first: dict[bool, tuple[str, TimeStep]] = {}
        for source, step in self._steps if given is None else [("time_step", TimeStep.read(given)), *self._steps]:
            owner, expected = first.setdefault(step.in_seconds, (source, step))
            step.check(source, expected, owner)
        return first[max(first)][1]

    @property
    def unsent(self) -> str:
        """Which of the frames' columns the service will not see, for when it misses one."""
        sheets = [table.sheet for table in self._tables.values() if table.left_out is None]
        names = [name for sheet in sheets for column in sheet.text if (name := sheet.name(column))]
        return f". Left out for not having a numeric type: {', '.join(map(quoted, names[:8]))}" if names else ""

    def _stack(
        self, field: str, tables: Sequence[Any], reading: Reading
    ) -> tuple[NDArray[Any], tuple[str, ...] | None]:
        """A batch of tables as one array, with the columns in the order of the first."""
        if reading != "series":
            raise InvalidRequestError(
                "invalid_array", f"{field} is a list of frames or series: join them into one frame"
            )
        batch = Arrays()
        batch.add_several(field, tables, "names", reading)
        self._steps += batch._steps
        batch.members.pop("names", None)
        return as_array(field, list(batch.members.values())), batch._names["names"]


def as_rows(data: Any) -> Any:
    """One row of a pandas frame, such as `frame.iloc[0]`, as a frame again. Anything else as it is."""
    if library(data) == "pandas" and data.ndim == 1 and data.index.inferred_type == "string":
        return data.to_frame().T.reset_index(drop=True)
    return data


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


def _is_table(data: object) -> bool:
    return isinstance(data, Table) or library(data) is not None


def _read(field: str, table: Any, reading: Reading) -> Table:
    if isinstance(table, Table):
        return table
    sheet = frame_sheet(field, table)
    if reading == "named":
        return select_numeric(sheet)
    return select(sheet, Dialect(), series=reading == "series")
