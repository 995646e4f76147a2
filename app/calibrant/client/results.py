"""What the client's calls return."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from calibrant.tables.sheet import Floats

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


class CalibrantWarning(UserWarning):
    """A caution from the service. If it is about `n_rows` of the rows, `rows` has the first ones, counted from 0."""

    def __init__(self, code: str, message: str, rows: Sequence[int] = (), n_rows: int = 0) -> None:
        super().__init__(code, message, rows, n_rows)
        self.code, self.message, self.rows, self.n_rows = code, message, tuple(rows), n_rows or len(rows)

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def read_warnings(items: Sequence[Mapping[str, Any]]) -> tuple[CalibrantWarning, ...]:
    return tuple(
        CalibrantWarning(item["code"], item["message"], item.get("rows", ()), item.get("n_rows", 0)) for item in items
    )


@dataclass(frozen=True, kw_only=True)
class _Answer:
    json: dict[str, Any] = field(repr=False, compare=False)
    """The answer as it came."""

    @classmethod
    def read(cls, answer: dict[str, Any], **replaced: Any) -> Self:
        """Fields that a newer service adds stay in `json`."""
        known = {spec.name: answer[spec.name] for spec in dataclasses.fields(cls) if spec.name in answer}
        return cls(**(known | replaced), json=answer)


@dataclass(frozen=True, kw_only=True)
class Calibration(_Answer):
    """A version of a domain. The fields after `warnings` are filled by `Client.domain` alone."""

    model: str
    domain: str
    version: int
    method: str
    n_samples: int
    diagnostics: dict[str, Any] = field(repr=False)
    warnings: tuple[CalibrantWarning, ...]
    options: dict[str, Any] | None = field(default=None, repr=False)
    input_names: list[str] | None = field(default=None, repr=False)
    output_names: list[str] | None = field(default=None, repr=False)
    outdated: bool = field(default=False, repr=False)
    parameters: dict[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Evaluation(_Answer):
    """Errors are root mean squares in standard deviations; `source_error` is the source model's, or persistence's."""

    model: str
    domain: str | None
    version: int | None
    n_samples: int
    error: float
    source_error: float
    rmse_by_output: list[float] = field(repr=False)
    source_rmse_by_output: list[float] = field(repr=False)
    interval: float | None = None
    coverage: float | None = None
    warnings: tuple[CalibrantWarning, ...]


@dataclass(frozen=True, kw_only=True)
class Model(_Answer):
    name: str
    kind: str | None
    fingerprint: str | None
    input_shape: list[int] | None
    output_shape: list[int] | None
    input_names: list[str] | None = field(repr=False)
    output_names: list[str] | None = field(repr=False)
    methods: list[str]
    error: str | None
    """Why the folder's newest content could not be loaded."""
    domains: int | None = None
    """How many it has; filled by `Client.model` alone."""


@dataclass(frozen=True, kw_only=True)
class Version(_Answer):
    domain: str
    version: int
    created: str
    active: bool
    pinned: bool
    outdated: bool
    """Whether it was fitted for other weights, and needs a refit."""
    method: str | None
    chosen: str | None
    n_samples: int | None
    warnings: list[str]
    figures: dict[str, float]
    evaluation: dict[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class Change(_Answer):
    model: str
    domain: str
    version: int | None


@dataclass(eq=False, slots=True)
class Prediction:
    """`outputs` is (rows, outputs), or for a forecast (steps, channels) with a leading axis for a batch of histories.

    `names` is known for forecasts and for inputs that came as a data frame, if the model or domain has names.
    """

    outputs: Floats
    lower: Floats | None = None
    upper: Floats | None = None
    paths: Floats | None = None
    version: int | None = None
    warnings: tuple[CalibrantWarning, ...] = ()
    names: tuple[str, ...] | None = field(default=None, repr=False)
    index: Any = field(default=None, repr=False)
    """The index of the pandas frame that was sent."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.outputs, dtype, copy=copy)

    def table(self) -> tuple[list[str], Floats]:
        """Column names and flat rows: the outputs, then any NAME_lower and NAME_upper."""
        named = self.names is not None and len(self.names) == self.outputs.shape[-1]
        width = self.outputs.shape[-1] if named else math.prod(self.outputs.shape[1:])
        names = list(self.names or ()) if named else [f"output_{column}" for column in range(width)]
        parts = {"": self.outputs, "_lower": self.lower, "_upper": self.upper}
        flat = {suffix: array.reshape(-1, width) for suffix, array in parts.items() if array is not None}
        return [name + suffix for suffix in flat for name in names], np.hstack(list(flat.values()))

    def to_pandas(self) -> "pd.DataFrame":
        """`table` as a frame, with the index of the inputs if they were a pandas frame."""
        import pandas as pd

        names, values = self.table()
        return pd.DataFrame(values, index=self.index, columns=names, copy=False)

    def to_polars(self) -> "pl.DataFrame":
        import polars as pl

        names, values = self.table()
        return pl.DataFrame(values, schema=names, orient="row")
