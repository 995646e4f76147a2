"""A table as its source holds it, before any column is given a role."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from calibrant.errors import InvalidRequestError

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """What a user can say about a file that leaves it open. A column is its name, or else its position from 1."""

    decimal: Literal[".", ","] | None = None
    header: int | None = None
    """The line of the column names, or 0 if there is none."""
    encoding: str = "utf-8"
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    """Columns that are data although they look like an index or a time."""


@dataclass(frozen=True)
class Sheet:
    source: str
    """The file or argument, for messages."""
    names: tuple[str, ...] | None
    numbers: Floats
    """(rows, columns), NaN where a cell is missing or not a number."""
    text: dict[int, NDArray[Any]] = field(default_factory=dict)
    """The cells of columns that are not plain numbers: strings ("" if missing) or datetime64."""
    faults: dict[int, str] = field(default_factory=dict)
    """Why a column cannot be read as numbers. It matters only if the column is used."""
    lines: Rows | None = None
    """Each row's line in a text file."""
    doubtful_line: int | None = None
    """An empty line that could be a step with no values."""
    is_file: bool = True

    def name(self, column: int) -> str:
        return self.names[column] if self.names else ""

    def cells(self, column: int) -> NDArray[Any]:
        return self.text.get(column, self.numbers[:, column])

    def row_title(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def column_title(self, column: int) -> str:
        return f"column {self.name(column)!r}" if self.name(column) else f"column {column + 1}"

    def place(self, row: int, column: int) -> str:
        return f"{self.row_title(row)}, {self.column_title(column)}"

    def spelling(self, row: int, column: int) -> str:
        cell = self.cells(column)[row]
        return f"{cell:.15g}" if isinstance(cell, float) else repr(str(cell)[:60])

    def option(self, flag: str, column: int) -> str:
        """What to pass so as to "ignore" or "keep" a column."""
        if not self.is_file:
            return f"a frame without {self.column_title(column)}" if flag == "ignore" else "a plain array"
        return f"--{flag} {self.name(column)!r}" if self.name(column) else f"--{flag} {column + 1}"

    def find(self, words: tuple[str, ...]) -> set[int]:
        """The columns that `words` name. Only a column with no name answers to its position."""
        wanted = set(map(fold, words))
        columns = range(self.numbers.shape[1] if wanted else 0)
        return {column for column in columns if (fold(self.name(column)) or str(column + 1)) in wanted}


def fold(name: str) -> str:
    return name.strip().casefold()


def real_names(names: list[str]) -> tuple[str, ...] | None:
    """`names`, unless they are only the numbers from 0 that pandas gives to unnamed columns."""
    return None if names == [str(position) for position in range(len(names))] else tuple(names)


def unreadable(source: str, cause: str) -> InvalidRequestError:
    return InvalidRequestError("invalid_table", f"{source}: {cause}")
