"""What every calibration method is: typed options, a pure fit, and a frozen result with typed diagnostics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from calibrant_models.arrays import Array
from calibrant_models.parts import Part, pack


@dataclass(frozen=True)
class Notice:
    """A warning for the user, with a stable code."""

    code: str
    message: str


class Options(BaseModel):
    """A method's `options`. This base class takes none."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Diagnostics(BaseModel):
    """A method's `diagnostics`. Top-level numbers are what listings and metrics can show; None is "not known"."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    chosen: str = Field(description="What is served: a method's name, or `source` for the unchanged model.")
    reason: str = Field(description="Why, in a sentence.")


class Calibration(Part):
    """The fitted arrays of one domain. Each family of methods adds the calls that apply them."""

    def parameters(self) -> dict[str, Array]:
        """The arrays that users may read back. They must not include calibration rows."""
        return pack(self)[1]


SamplesT = TypeVar("SamplesT")
CalibrationT = TypeVar("CalibrationT", bound=Calibration, covariant=True)


@dataclass(frozen=True)
class Fit(Generic[CalibrationT]):
    """`method` is the method that ran, never `auto`. `held_out` predicts each sample from the others, if known."""

    method: str
    calibration: CalibrationT
    diagnostics: Diagnostics
    warnings: tuple[Notice, ...] = ()
    held_out: Array | None = None


@dataclass(frozen=True)
class Method(Generic[SamplesT, CalibrationT]):
    """`fit(samples, options)` is deterministic and float64, on the samples' device. It raises InvalidInputError."""

    fit: Callable[[SamplesT, Any], Fit[CalibrationT]]
    options: type[Options]
