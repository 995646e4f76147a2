"""The source data that a model is trained on or installed with, checked once."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike

from calibrant_models.errors import InvalidInputError

MAX_WIDTH = 65_536
_LARGEST = float(np.finfo(np.float32).max)


class Columns:
    """Samples (n, ...) as flat float64 `rows` (n, width), with one row's `shape` and the flat columns' `names`.

    `field` is what error messages call the data. A one-dimensional array is one column.
    """

    def __init__(self, values: ArrayLike, names: Sequence[str] | None = None, *, field: str = "data") -> None:
        array = np.asarray(values, dtype=np.float64)
        self.field = field
        self.shape: tuple[int, ...] = array.shape[1:] or (1,)
        self.width = math.prod(self.shape)
        self.names = None if names is None else tuple(names)
        if array.ndim == 0 or len(array) < 2:
            raise InvalidInputError("too_few_rows", f"{field} needs at least 2 rows, one for each sample")
        if not 1 <= self.width <= MAX_WIDTH:
            raise InvalidInputError("wrong_width", f"{field} has {self.width:,} columns: give 1 to {MAX_WIDTH:,}")
        self._check_names()
        rows = np.require(array.reshape(len(array), self.width), requirements=("C", "W"))
        if not (usable := abs(rows) <= _LARGEST).all():
            row, column = np.argwhere(~usable)[0]
            raise InvalidInputError(
                "not_finite",
                f"{field} has {rows[row, column]} in row {row} (counting from 0), {self.label(column)}: "
                f"every value must be a number within ±{_LARGEST:.1e}, so fill it in or drop the row",
            )
        self.rows = torch.from_numpy(rows)

    def label(self, column: int) -> str:
        return f"column {self.names[column]!r}" if self.names else f"column {column}"

    def _check_names(self) -> None:
        if self.names is None:
            return
        if len(self.names) != self.width:
            raise InvalidInputError("wrong_width", f"{self.field} has {self.width} columns but {len(self.names)} names")
        name, count = Counter(self.names).most_common(1)[0]
        if count > 1:
            raise InvalidInputError("repeated_column", f"{self.field} has {count} columns named {name!r}: rename them")


def check_paired(inputs: Columns, outputs: Columns) -> None:
    if len(inputs.rows) != len(outputs.rows):
        raise InvalidInputError(
            "row_mismatch",
            f"{inputs.field} has {len(inputs.rows):,} rows and {outputs.field} has {len(outputs.rows):,}: "
            "give one row of each for every sample",
        )
